"""From windows to the arrays of a batch. Each slot of each array is written once."""

from typing import NamedTuple

import numpy as np

from pipeline.loader.kernels import lay_ramps
from pipeline.loader.sequence import Batch
from pipeline.loader.tokens import Stretches


class Windows(NamedTuple):
    """The windows of a batch, in row order and within a row from left to right."""

    tokens: Stretches
    sizes: np.ndarray  # int64[windows]: the targets in each, which is one less than its tokens
    entries: np.ndarray  # int64[windows]: the index of each one's entry in `mix`


def _allocate(names: tuple[str, ...], rows: int, width: int) -> Batch:
    # One block, which malloc reuses. It would hand several back to the system, to be faulted in again each step.
    return dict(zip(names, np.empty((len(names), rows, width), np.int64), strict=True))


def _lay_tokens(batch: Batch, windows: Windows, slots: np.ndarray, pad: int) -> np.ndarray:
    """Fill the inputs and the targets or labels, window `w` from `slots[w]` on. Returns each window's length there."""
    hf = "labels" in batch
    lengths = windows.sizes + hf
    windows.tokens.lay(lengths, slots, pad, batch["input_ids"])
    windows.tokens.lay_targets(windows.sizes, slots + hf, batch["labels" if hf else "targets"])
    return lengths


def padded_batch(windows: Windows, width: int, pad: int, hf: bool = False) -> Batch:
    """One window in each row. `source` is int64[rows], and the other arrays are int64[rows, width]."""
    rows = len(windows.sizes)
    if not hf:
        block = np.empty((3, rows, width), np.int64)
        windows.tokens.lay_rows(windows.sizes, pad, block)
        return {
            "input_ids": block[0],
            "targets": block[1],
            "attention_mask": block[2],
            "source": windows.entries.copy(),
        }
    batch = _allocate(("input_ids", "labels", "attention_mask"), rows, width)
    slots = np.arange(0, rows * width, width)
    lengths = _lay_tokens(batch, windows, slots, pad)
    lay_ramps(np.ones(rows, np.int64), 0, lengths, slots, 0, batch["attention_mask"].reshape(-1))
    return batch


def packed_batch(windows: Windows, rows: np.ndarray, width: int, pad: int, hf: bool) -> Batch:
    """Window `w` goes into `rows[w]`, right after those before it. The arrays are int64[rows, width]."""
    names = ("labels",) if hf else ("targets", "source")
    opens_row = np.diff(rows, prepend=-1) > 0
    batch = _allocate(("input_ids", *names, "position_ids", "segment_ids"), int(opens_row.sum()), width)
    first_in_row = np.flatnonzero(opens_row)[rows]
    before = np.cumsum(windows.sizes + hf) - (windows.sizes + hf)
    slots = rows * width + before - before[first_in_row]
    lengths = _lay_tokens(batch, windows, slots, pad)
    lay_ramps(np.zeros(len(rows), np.int64), 1, lengths, slots, 0, batch["position_ids"].reshape(-1))
    lay_ramps(np.arange(len(rows)) - first_in_row + 1, 0, lengths, slots, 0, batch["segment_ids"].reshape(-1))
    if hf:
        batch["attention_mask"] = additive_mask(batch.pop("segment_ids"))
    else:
        lay_ramps(np.ascontiguousarray(windows.entries), 0, lengths, slots, 0, batch["source"].reshape(-1))
    return batch


def additive_mask(segments: np.ndarray) -> np.ndarray:
    """float32[rows, 1, width, width], which keeps attention within each window.

    transformers can also find windows from `position_ids`, but only in some models, and not while it keeps a cache.
    """
    segments = segments.astype(np.int32)
    visible = (segments[:, None, :, None] == segments[:, None, None, :]) & np.tri(segments.shape[1], dtype=bool)
    return np.where(visible, np.float32(0), np.finfo(np.float32).min)
