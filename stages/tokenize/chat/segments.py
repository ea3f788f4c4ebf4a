"""From laid-out examples to ids and masks, with one call to the encoder for a whole batch.

An example's text is made of *sections*, each supervised or not. It is encoded in *segments*, which give the ids that
the whole text would. Where a section ends in a special token, the text is cut there, since that changes no id. Any
other edge is cut only if it is marked `apart` and the tokenizer adds nothing to the start of a text. Otherwise one
segment spans the edge. The text before the edge is then encoded a second time, alone, and the mask changes at the first
id that reaches past it.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from stages.native.spans import Spans
from stages.tokenize.encoders.base import Encoder, any_of, shared_length


class Segment(msgspec.Struct, frozen=True, gc=False):
    text: str  # with the alias of each special token
    supervised: bool  # whether its first token is
    has_lead: bool = False  # it repeats the token before it, which may swallow white space. That id is dropped
    changes: tuple[str, ...] = ()  # the mask flips after each of these prefixes of `text`
    token: int = -1  # if not negative, this id follows the text

    @property
    def is_supervised_at_end(self) -> bool:
        return self.supervised != (len(self.changes) % 2 == 1)


class Section(NamedTuple):
    text: str  # with the alias of each special token
    supervised: bool
    apart: bool  # whether to encode it apart from the text before it, as an answer is from its prompt at inference


class Segmenter:
    def __init__(self, encoder: Encoder) -> None:
        self._aliases = encoder.aliases
        self._special = any_of(encoder.aliases)
        self._alias = any_of(encoder.aliases.values())
        self._encoder = encoder

    @cached_property
    def _may_cut(self) -> bool:
        """Whether the tokenizer adds nothing to the start of a text. To ask may load a library, so it is put off."""
        texts = ["a ", "b", " c"]
        return self._encoder.decode(self._encoder.encode(Spans.of(texts), wrap=False)[0]) == "".join(texts)

    def aliased(self, text: str) -> str:
        """Replace each special token in a recipe's or a template's text by its alias, which encodes as that token."""
        return self._special.sub(lambda token: self._aliases[token[0]], text)

    def segments(self, sections: Iterable[Section]) -> list[Segment]:
        """Cut and join an example's sections into the segments that are encoded."""
        segments: list[Segment] = []
        for text, supervised, apart in sections:
            if not text:
                continue
            if not segments:
                segments.append(Segment(text, supervised))
                continue
            last = segments.pop()
            tokens = list(self._alias.finditer(last.text, len(last.changes[-1]) if last.changes else 0))
            lead, rest = (tokens[-1][0], last.text[tokens[-1].end() :]) if tokens else ("", last.text)
            if not rest or (apart and self._may_cut):
                segments += [last, Segment(text if rest else lead + text, supervised, has_lead=not rest)]
                continue
            if tokens and not (last.has_lead and tokens[-1].start() == 0):  # so that the prefix to encode is short
                segments.append(replace(last, text=last.text[: tokens[-1].end()]))
                last = Segment(lead + rest, last.is_supervised_at_end, has_lead=True)
            flips = supervised != last.is_supervised_at_end
            segments.append(replace(last, text=last.text + text, changes=last.changes + (last.text,) * flips))
        return segments


class Encoded(NamedTuple):
    ids: np.ndarray  # [tokens]
    offsets: np.ndarray  # int64[examples + 1]
    mask: np.ndarray  # uint8[tokens]
    texts: Spans  # for each example, the texts of its segments end to end


def encode_segments(encoder: Encoder, examples: list[list[Segment]]) -> Encoded:
    segments = list(chain.from_iterable(examples))
    if not segments:
        offsets, nothing = np.zeros(len(examples) + 1, np.int64), Spans.of([""] * len(examples))
        return Encoded(np.empty(0, encoder.dtype), offsets, np.empty(0, np.uint8), nothing)
    texts, supervised, leads, changes, tokens = zip(*map(astuple, segments), strict=True)
    spans = Spans.of(texts)
    ids, bounds = encoder.encode(spans, wrap=False)
    mask = np.repeat(np.array(supervised, np.uint8), np.diff(bounds))
    if any(changes):
        _flip_masks(encoder, changes, ids, bounds, mask)

    has_lead, closers = np.array(leads), np.array(tokens)
    has_token = closers >= 0
    edges = np.concatenate([[0], np.cumsum(np.diff(bounds) - has_lead + has_token)])
    if has_lead.any():
        kept = np.ones(len(ids), bool)
        kept[bounds[:-1][has_lead]] = False
        ids, mask = ids[kept], mask[kept]
    if has_token.any():
        before = (edges[1:] - np.cumsum(has_token))[has_token]
        at_end = [segment.is_supervised_at_end for segment in segments if segment.token >= 0]
        ids, mask = np.insert(ids, before, closers[has_token]), np.insert(mask, before, at_end)
    firsts = np.cumsum([0, *map(len, examples)])
    places = np.append(0, spans.ends)[firsts]
    return Encoded(ids, edges[firsts], mask, Spans(spans.data, places[:-1], places[1:]))


def _flip_masks(
    encoder: Encoder, changes: Sequence[tuple[str, ...]], ids: np.ndarray, bounds: np.ndarray, mask: np.ndarray
) -> None:
    """Flip `mask`, in place, from each of a segment's `changes` to that segment's end."""
    prefixes = list(chain.from_iterable(changes))
    numbers = {prefix: number for number, prefix in enumerate(dict.fromkeys(prefixes))}  # most are the same
    which = np.array(list(map(numbers.__getitem__, prefixes)))
    flat, offsets = encoder.encode(Spans.of(numbers), wrap=False)
    owners = np.repeat(np.arange(len(changes)), list(map(len, changes)))
    starts, ends, firsts, sizes = bounds[owners], bounds[owners + 1], offsets[which], np.diff(offsets)[which]

    # Nearly every segment starts with the ids of its prefix, and all of them are compared at once.
    compared = np.minimum(sizes, ends - starts)
    change = np.repeat(np.arange(len(which)), compared)
    step = np.arange(len(change)) - (np.cumsum(compared) - compared)[change]
    differs = compared < sizes
    differs[change[flat[firsts[change] + step] != ids[starts[change] + step]]] = True
    for at in np.flatnonzero(differs).tolist():
        sizes[at] = _ids_within(encoder, flat[firsts[at] : firsts[at] + sizes[at]], ids[starts[at] : ends[at]])

    flips = np.concatenate([[0, len(ids)], starts + sizes, ends])
    lengths = np.diff(np.sort(flips))  # the first run is left alone, the next is flipped, and so on
    mask ^= np.repeat((np.arange(len(lengths)) % 2).astype(np.uint8), lengths)


def _ids_within(encoder: Encoder, prefix: np.ndarray, whole: np.ndarray) -> int:
    """Count the ids of a text that lie wholly within a prefix of it. Encoded alone, the prefix may end in other ids."""
    first = count = shared_length(prefix, whole)
    rest = encoder.decode(prefix[first:], special=True)
    while count < len(whole) and rest.startswith(encoder.decode(whole[first : count + 1], special=True)):
        count += 1
    return count
