"""The windows of one source that a range of tiers keeps, as runs of numbers. A run spans at least a document, so
they take a small part of the memory that the numbers would."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from stages.store.views import Tiers, WindowIndex


@dataclass(frozen=True)
class Runs:
    starts: np.ndarray  # int64, ascending
    ends: np.ndarray

    @classmethod
    def where(cls, keep: np.ndarray, bounds: np.ndarray | None = None) -> "Runs":
        """The runs of kept items, or of what they span if item `i` spans `bounds[i]:bounds[i + 1]`."""
        edges = np.flatnonzero(np.diff(keep, prepend=False, append=False))
        if bounds is not None:
            edges = bounds[edges].astype(np.int64)
        starts, ends = edges[::2], edges[1::2]
        return cls(starts[starts < ends], ends[starts < ends])

    def count(self) -> int:
        return int((self.ends - self.starts).sum())

    def fill(self, out: np.ndarray, shift: int = 0) -> None:
        from stages.windows.kernels import number_runs

        number_runs(self.starts, self.ends, shift, out)

    def numbers(self, dtype: DTypeLike = np.int64, shift: int = 0) -> np.ndarray:
        out = np.empty(self.count(), dtype)
        self.fill(out, shift)
        return out

    def within(self, start: int, end: int) -> "Runs":
        inside = slice(np.searchsorted(self.ends, start, "right"), np.searchsorted(self.starts, end))
        return Runs(np.maximum(self.starts[inside], start), np.minimum(self.ends[inside], end))

    def slices(self, width: int) -> Iterator["Runs"]:
        last = int(self.ends[-1]) if len(self.ends) else 0
        return (self.within(start, start + width) for start in range(0, last, width))


def kept_windows(windows: WindowIndex, tiers: Tiers, lowest: int, highest: int) -> Runs:
    """The windows with a target whose documents have a tier from `lowest` to `highest`."""
    document_tiers, bounds = tiers.by_document(), windows.document_bounds()
    keep = (document_tiers >= lowest) & (document_tiers <= highest)
    if windows.supervised:
        return Runs.where(np.repeat(keep, np.diff(bounds).astype(np.int64)) & (windows.targets() > 0))
    return Runs.where(keep, bounds)
