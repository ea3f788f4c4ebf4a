"""Special tokens that the data spells. They stay plain text unless the source's `allow_special` names them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import groupby
from os.path import commonprefix

import numpy as np

from stages.errors import InputError, nearest
from stages.native.spans import Spans
from stages.store.views import ANY_TOKEN
from stages.tokenize.encoders.base import Encoder, any_of
from stages.tokenize.encoders.extended import with_aliases


class _Finder:
    """Finds the texts that hold one of some tokens. Arrays rule out most texts, so few reach the regular expression."""

    def __init__(self, tokens: Collection[str]) -> None:
        spellings = [token.encode() for token in tokens]
        self.pattern = re.compile(any_of(tokens).pattern.encode())
        # For each byte that a token starts with, all that those tokens have in common.
        groups = groupby(sorted(spellings), lambda one: one[0])
        self._openings = [commonprefix(list(alike)) or b"" for _, alike in groups]  # noqa: RUF071
        shortest = min(map(len, spellings), default=1)
        self._may_stand = np.zeros((shortest, 256), bool)  # by place in a token, and byte
        for spelling in spellings:
            self._may_stand[np.arange(shortest), list(spelling[:shortest])] = True

    def candidates(self, texts: Spans) -> list[int]:
        if not len(texts) or not self._openings:
            return []
        from stages.documents.pieces_kernel import find_all

        low = texts.starts[0]
        data = texts.data[low : texts.ends[-1]]
        at = np.concatenate([find_all(data, opening) for opening in self._openings])
        for place, allowed in enumerate(self._may_stand[1:] if len(at) else (), 1):
            at = at[allowed[data.take(at + place, mode="clip")]]
        return sorted(set(np.searchsorted(texts.ends, low + at, "right").tolist()))


class SpelledTokens:
    """One tokenizer's special tokens, under one source's `allow_special`. Threads may share it."""

    def __init__(self, encoder: Encoder, allow: bool | Sequence[str]) -> None:
        aliased = with_aliases(encoder)
        self.encoder = aliased if allow else encoder  # encodes what `with_tokens` returns
        names = list(aliased.aliases) if allow is True else allow or ()
        if unknown := [name for name in names if name not in aliased.added]:
            raise InputError(
                f"`allow_special` names {unknown[0]!r}, which is no special token of the tokenizer.\n"
                f"Add it to the tokenizer's `special_tokens`. {nearest(unknown[0], list(aliased.aliases)[:20])}"
            )
        self.allowed = frozenset(aliased.aliases.keys() & names)
        self._aliases = {name.encode(): aliased.aliases[name].encode() for name in self.allowed}
        self._allowed, self._plain = _Finder(self.allowed), _Finder(aliased.aliases.keys() - self.allowed)

    def with_tokens(self, texts: Spans) -> Spans:
        """Replace each allowed token by its alias, which encodes as that token."""
        if not (changing := self._allowed.candidates(texts)):
            return texts
        view = texts.data.data
        parts: list[bytes | memoryview] = [view[start:end] for start, end in zip(texts.starts, texts.ends, strict=True)]
        for number in changing:
            parts[number] = self._allowed.pattern.sub(lambda token: self._aliases[token[0]], parts[number])
        sizes = np.fromiter(map(len, parts), np.int64, len(parts))
        ends = np.cumsum(sizes)
        return Spans(np.frombuffer(b"".join(parts), np.uint8), ends - sizes, ends)

    def with_tokens_in(self, text: str) -> str:
        return self.with_tokens(Spans.of([text])).strings()[0] if self.allowed else text

    def count(self, texts: Spans, bounds: np.ndarray) -> Counter[str]:
        """Count the documents that spell each token which stays text. Document `i` has `bounds[i:i + 2]` of `texts`."""
        found: set[tuple[int, bytes]] = set()
        numbers = self._plain.candidates(texts)
        for number, document in zip(numbers, np.searchsorted(bounds, numbers, "right").tolist(), strict=True):
            if tokens := self._plain.pattern.findall(texts.data.data[texts.starts[number] : texts.ends[number]]):
                found.update((document, token) for token in {*tokens, ANY_TOKEN.encode()})
        return Counter(token.decode() for _, token in found)


@lru_cache(maxsize=16)
def spelled_tokens(encoder: Encoder, allow: bool | tuple[str, ...]) -> SpelledTokens:
    return SpelledTokens(encoder, allow)
