"""What every tokenizer back end offers, and the steps that they share."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stages.errors import InputError, nearest
from stages.files.lfs import refuse_lfs_pointer
from stages.native.spans import Spans
from stages.tokenize.encoders.canary import CANARY_TEXTS
from stages.tokenize.encoders.settings import Engine, TokenizerSpec, Vocabulary


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Compile a pattern with one group, which matches any of `texts` and prefers the longest."""
    return re.compile("(" + ("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)") + ")")


@dataclass(frozen=True)
class ChatFormat:
    """A tokenizer's chat templates, and the aliases through which their special tokens reach `encode`."""

    templates: Mapping[str, str]  # Jinja source by name: "default", and perhaps "tool_use"
    variables: Mapping[str, str]  # bos_token, eos_token and the like
    aliases: Mapping[str, str]  # for each special token's text, a secret text that does encode as that token
    added: Sequence[str]  # the tokens, special or not, that are matched whole before the model runs
    mid_text: str  # a text of one id, to put before a text that must get no prefix space; empty if none is added


@dataclass(frozen=True)
class LibraryUse:
    library: str  # its name and version
    reason: str  # a clause that says why no kernel covers the tokenizer


class Encoder(ABC):
    """A loaded tokenizer. Threads may share one.

    encoder = load_encoder(TokenizerSpec(path="/models/gpt2"))
    ids, offsets = encoder.encode(Spans.of(["Hello", "world"]))  # text i has ids[offsets[i]:offsets[i + 1]]
    """

    vocabulary: Vocabulary
    drops_meta_space = False  # true where U+2581 cannot be decoded back
    chat: ChatFormat | None = None
    aliases: Mapping[str, str] = {}  # `aliases` and `added` are as in `ChatFormat`, and also set without a template
    added: Sequence[str] = ()
    old_engines: tuple[Engine, ...] = ()  # engines to try when the kernel does not rebuild an old lock
    is_newly_covered = False  # true if the library may have made a lock of any revision

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("<u2" if self.vocabulary.size <= 1 << 16 else "<u4")

    def encode(self, spans: Spans, *, wrap: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return all ids end to end, and their offsets as int64[texts + 1]. `wrap` adds BOS, if any, and EOS."""
        if not wrap:
            return self._encode(spans, None, None)
        return self._encode(spans, self.vocabulary.bos, self.vocabulary.eos)

    @property
    def with_old_indents(self) -> "Encoder":
        """This encoder as it was before `TokensRevision.INDENTS`, which cut an indent in front of an added token."""
        return self

    def library_use(self) -> LibraryUse | None:
        """Say which library encodes and why, or return None if a kernel does."""
        return None

    def canary(self) -> str:
        """Hash the ids of the canary texts, to notice a library that starts to give other ids."""
        ids, _ = self.with_old_indents.encode(Spans.of(CANARY_TEXTS))  # no revision may change a canary
        return hashlib.sha256(ids.astype("<u4").tobytes()).hexdigest()

    @abstractmethod
    def _encode(self, spans: Spans, bos: int | None, eos: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Encode the texts, and put the given ids around each one."""

    @abstractmethod
    def decode(self, ids: Sequence[int] | np.ndarray, *, special: bool = False) -> str:
        """Return the text of `ids`. Special tokens other than the unknown one are spelled out only if `special`."""

    @abstractmethod
    def token_bytes(self) -> list[bytes]:
        """Return the UTF-8 text that each id stands for. Special tokens stand for none."""


def read_tokenizer_file(path: Path) -> bytes:
    try:
        refuse_lfs_pointer(path)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def foreign_format(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} is a vocabulary in the {name} format, which we cannot read.\n"
        "Use the model's tokenizer.json instead. Its Hugging Face version has one, which gives the same ids."
    )


def choose_vocabulary(
    spec: TokenizerSpec,
    *,
    size: int,
    declared: Mapping[str, str | None],
    find: Callable[[str], int | None],
    specials: Sequence[str],
) -> Vocabulary:
    """Choose BOS, EOS and pad: what the recipe names, or else what the tokenizer's files have `declared`."""

    def choose(role: str, wanted: str | bool | None) -> int | None:
        if wanted is False:
            return None
        text = wanted if isinstance(wanted, str) else declared.get(role)
        if text is None:
            if wanted is None:
                return None
            example = specials[-1] if specials else "</s>"
            raise InputError(
                f"The tokenizer {spec.path} does not say which token is its {role.upper()}.\n"
                f'Name it by its text in the tokenizer\'s table of the recipe, as in `{role} = "{example}"`.'
            )
        token = find(text)
        if token is None:
            raise InputError(
                f"The tokenizer {spec.path} has no token {text!r} to serve as `{role}`.\n"
                f"Set `{role}` to one of its special tokens. {nearest(text, specials[:20])}"
            )
        return token

    return Vocabulary(
        size=size,
        bos=choose("bos", spec.bos),
        eos=choose("eos", True if spec.eos is None else spec.eos),
        pad=choose("pad", spec.pad),
    )


def shared_length(ours: np.ndarray, theirs: np.ndarray) -> int:
    """Count the ids with which both arrays begin."""
    length = min(len(ours), len(theirs))
    return int(np.append(ours[:length] != theirs[:length], True).argmax())


def wrap_ids(flat: np.ndarray, lengths: np.ndarray, bos: int | None, eos: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Put `bos` and `eos` around each run of `lengths` ids in `flat`, and return the ids and offsets."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths + (bos is not None) + (eos is not None), out=offsets[1:])
    if offsets[-1] == len(flat):
        return flat, offsets
    ids = np.empty(offsets[-1], flat.dtype)
    is_text = np.ones(len(ids), bool)
    for token, positions in ((bos, offsets[:-1]), (eos, offsets[1:] - 1)):
        if token is not None:
            ids[positions] = token
            is_text[positions] = False
    ids[is_text] = flat
    return ids, offsets
