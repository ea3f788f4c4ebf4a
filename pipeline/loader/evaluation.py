"""Validation and probe rows, and how much text they score."""

from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from pipeline.loader.arguments import whole
from pipeline.loader.sequence import UNSCORED, Batch, BatchSequence
from pipeline.loader.styles import checked_style
from stages.native.spans import Spans

if TYPE_CHECKING:
    from stages.tokenize.encoders.base import Encoder

NOT_IN_MIX = -1  # the `source` of a row of a task, or of a source that is only in `eval`
_SLOTS_AT_ONCE = 1 << 18


class TextSizes:
    """How much text each token stands for. A character counts at its first byte."""

    def __init__(self, encoder: "Encoder") -> None:
        texts = encoder.token_bytes()
        self._bytes = np.array([len(text) for text in texts])
        self._characters = np.array([sum(byte & 0xC0 != 0x80 for byte in text) for text in texts])
        # Some tokenizers put a space before every text, and that space is no part of the data.
        sample, _ = encoder.encode(Spans.of(["a"]), wrap=False)
        adds_space = b"".join(texts[token] for token in sample).startswith(b" ")
        self._may_be_added = np.array([adds_space and text.startswith(b" ") for text in texts])
        self._bos = encoder.vocabulary.bos

    def of(self, batch: Batch) -> np.ndarray:
        """Count the characters and the bytes that the batch's targets spell, as int64[2]."""
        scored = batch["targets"] != UNSCORED
        targets = batch["targets"][scored]
        added = self._may_be_added[targets[batch["input_ids"][scored] == self._bos]].sum()
        return np.array([self._characters[targets].sum(), self._bytes[targets].sum()]) - added


class Evaluated(Protocol):
    """What evaluation rows need from their arm."""

    name: str
    context: int

    @property
    def text_sizes(self) -> TextSizes | None: ...

    def styled_evaluation_batch(self, source: str, rows: np.ndarray, style: str | None) -> Batch: ...


class EvalRows:
    """Uncropped rows of one source, in the order of its files. Each count reads all the rows once.

    rows = arm.validation("web")
    nats = sum(summed_loss(batch) for batch in rows.batches(32))
    bits_per_byte = nats / math.log(2) / rows.bytes
    """

    def __init__(self, arm: Evaluated, source: str, rows: np.ndarray) -> None:
        self._arm, self._source, self._rows = arm, source, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} evaluation rows of {self._source} in arm {self._arm.name}>"

    @property
    def numbers(self) -> np.ndarray:
        """Return the integers by which the kind of arm names these rows. Internal."""
        return self._rows

    def head(self, n: int) -> "EvalRows":
        """Return at most `n` of the rows, evenly spaced."""
        return EvalRows(self._arm, self._source, self._rows[self._evenly_spaced(n)])

    def _evenly_spaced(self, n: int) -> np.ndarray:
        n = min(whole("n", n, 0), len(self))
        return np.arange(n) * len(self) // max(n, 1)

    def batches(self, size: int, style: str | None = None) -> BatchSequence:
        """Return `padded` batches of `size` rows in this style. The last batch may have fewer rows."""
        return _EvalBatches(self._arm, self._source, self._rows, whole("size", size, 1), checked_style(style))

    def _all(self) -> BatchSequence:
        return self.batches(max(_SLOTS_AT_ONCE // self._arm.context, 1))

    @cached_property
    def targets(self) -> int:
        """Count the scored targets."""
        return sum(int((batch["targets"] != UNSCORED).sum()) for batch in self._all())

    @cached_property
    def _text(self) -> list[int] | list[None]:
        sizes = self._arm.text_sizes
        return [None, None] if sizes is None else sum(map(sizes.of, self._all()), np.zeros(2, np.int64)).tolist()

    @property
    def characters(self) -> int | None:
        """Count the characters that the targets spell. Return None if the arm has no tokenizer."""
        return self._text[0]

    @property
    def bytes(self) -> int | None:
        """Count the UTF-8 bytes that the targets spell. Return None if the arm has no tokenizer."""
        return self._text[1]


class _EvalBatches(BatchSequence):
    _style: str | None = None  # older pickles have none

    def __init__(self, arm: Evaluated, source: str, rows: np.ndarray, size: int, style: str | None) -> None:
        self._arm, self._source, self._rows, self._size, self._style = arm, source, rows, size, style

    def __len__(self) -> int:
        return -(-len(self._rows) // self._size)

    def _batch(self, step: int) -> Batch:
        rows = self._rows[step * self._size : (step + 1) * self._size]
        return self._arm.styled_evaluation_batch(self._source, rows, self._style)
