"""Kernels that cut sequences into windows and read one. A window is one word: `start << 22 | size << 1 | first`."""

import numpy as np

from stages.native.jit import inline, kernel

u64 = np.uint64


@inline
def start_of(window: np.uint64) -> np.uint64:
    return window >> u64(22)


@inline
def size_of(window: np.uint64) -> np.uint64:
    return window >> u64(1) & u64(0x1FFFFF)


@kernel
def cut_windows(offsets: np.ndarray, counts: np.ndarray, base: int, context: int, windows: np.ndarray) -> None:
    """Write the first `counts[s]` windows of each sequence of a shard that starts at token `base`."""
    at = 0
    for sequence in range(len(counts)):
        start, last = np.int64(offsets[sequence]), np.int64(offsets[sequence + 1]) - 1
        for k in range(counts[sequence]):
            size = np.minimum(context, last - start)
            windows[at] = u64(base + start) << u64(22) | u64(size) << u64(1) | u64(k == 0)
            start += context
            at += 1


@kernel
def count_supervised(mask: np.ndarray, windows: np.ndarray, base: int, counts: np.ndarray) -> None:
    """Write how many targets of each window the mask marks, in a shard that starts at token `base`."""
    for at in range(len(windows)):
        first, count = start_of(windows[at]) - u64(base) + u64(1), 0
        for step in range(size_of(windows[at])):
            count += mask[first + step]
        counts[at] = count
