"""Many texts as ranges of one buffer, so that kernels read them with no copy and no Python object for each."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only, contiguous view. numba would compile a kernel again for any other kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class Spans:
    """Text `i` is `data[starts[i]:ends[i]]`, valid UTF-8. Spans ascend and may leave gaps.

    >>> Spans.of(["ab", "", "é"]).ends.tolist()
    [2, 2, 4]
    """

    data: np.ndarray  # uint8[bytes], often a read-only view of an Arrow buffer
    starts: np.ndarray  # int64[texts]
    ends: np.ndarray  # int64[texts]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Spans":
        encoded = list(map(str.encode, texts))
        sizes = np.fromiter(map(len, encoded), np.int64, len(encoded))
        ends = np.cumsum(sizes)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), ends - sizes, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def select(self, which: np.ndarray | slice) -> "Spans":
        return Spans(self.data, self.starts[which], self.ends[which])

    def strings(self) -> list[str]:
        view = self.data.data
        return [
            str(view[start:end], "utf-8") for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        ]
