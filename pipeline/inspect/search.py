"""Which documents of a source have an id, or hold a phrase. Each is one pass over the shards, and reads no input.

A phrase's tokens depend on what stands around it, so the search goes through the bytes that the tokens stand for.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stages.errors import InputError
from stages.native.spans import Spans
from stages.store.shards import Shard
from stages.tokenize.encoders.base import Encoder

_NO_TOKEN = -1


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InputError("What you search for is not valid UTF-8.\nCheck the terminal's encoding.") from None


def with_id(shard: Shard, wanted: str) -> np.ndarray:
    """The numbers, within the shard, of the documents with this id."""
    needle, ends, ids = _utf8(wanted), shard.documents()["id_end"].astype(np.int64), shard.ids()
    rows = np.flatnonzero(np.diff(ends, prepend=0) == len(needle))
    for back, byte in enumerate(reversed(needle), 1):  # ids mostly share their start and differ at the end
        if not len(rows):
            break
        rows = rows[ids[ends[rows] - back] == byte]
    return rows


def _as_stored(encoder: Encoder, texts: list[bytes], pieces: list[str]) -> Iterator[bytes]:
    """Each piece as it comes back from the tokenizer, which may normalize it and put a space before it."""
    ids, offsets = encoder.encode(Spans.of(pieces), wrap=False)
    for piece in np.split(ids, offsets[1:-1]):
        parts = [texts[token] for token in piece]
        if not all(parts):
            raise InputError(
                "The phrase has a character that the arm's tokenizer does not know, so no token spells it.\n"
                "Search for a part without it."
            )
        yield b"".join(parts)


@dataclass(frozen=True)
class Phrase:
    needle: np.ndarray  # uint8[bytes]
    text: np.ndarray  # uint8: what each token stands for, end to end
    text_bounds: np.ndarray  # int64[vocabulary + 1]
    tables: tuple[np.ndarray, np.ndarray]  # from `phrase_tables`

    @classmethod
    def of(cls, phrase: str, encoder: Encoder, *, in_lines: bool) -> "Phrase":
        """`in_lines` is for sources whose pieces are stripped lines or turns."""
        from pipeline.inspect.phrase_kernel import phrase_tables

        _utf8(phrase)
        pieces = [line.strip() for line in phrase.split("\n") if line.strip()] if in_lines else [phrase]
        texts = encoder.token_bytes()
        stored = b"\n".join(_as_stored(encoder, texts, pieces)).strip()
        if not stored:
            raise InputError("The phrase is blank.\nGive `--text` something to search for.")
        needle, text = np.frombuffer(stored, np.uint8), np.frombuffer(b"".join(texts), np.uint8)
        bounds = np.append(0, np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))))
        return cls(needle, text, bounds, phrase_tables(needle, text, bounds))

    def search(self, shard: Shard) -> tuple[np.ndarray, np.ndarray]:
        """The documents that hold it, numbered within the shard, and the source's token where it first ends in each."""
        from pipeline.inspect.phrase_kernel import find_phrase

        tokens, offsets, bounds = shard.tokens(), shard.offsets(), shard.document_bounds()
        ends = find_phrase(tokens, offsets, bounds, self.needle, self.text, self.text_bounds, *self.tables)
        rows = np.flatnonzero(ends != _NO_TOKEN)
        return rows, ends[rows] + shard.first_token
