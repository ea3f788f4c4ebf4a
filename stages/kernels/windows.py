"""Cutting sequences into windows, and the crop. A window is one word: `start << 22 | size << 1 | first`."""

import numpy as np

from stages.jit import inline, kernel, prefetch
from stages.primitives import G

u64 = np.uint64
_G = u64(G)
_AHEAD = 32


@inline
def start_of(window: np.uint64) -> np.uint64:
    return window >> u64(22)


@inline
def size_of(window: np.uint64) -> np.uint64:
    return window >> u64(1) & u64(0x1FFFFF)


@inline
def mix64(x: np.uint64) -> np.uint64:
    x = (x ^ x >> u64(30)) * u64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> u64(27)) * u64(0x94D049BB133111EB)
    return x ^ x >> u64(31)


@inline
def is_cropped(window: np.uint64, bits: np.uint64, below: np.uint64, minimum: np.uint64) -> np.bool_:
    return (window & u64(1) != 0) & (size_of(window) > minimum) & (bits >> u64(11) < below)


@inline
def crop_length(window: np.uint64, bits: np.uint64, minimum: np.uint64) -> np.uint64:
    return u64(1) + mix64(bits + _G) % (size_of(window) - minimum)


@inline
def cropped(window: np.uint64, number: np.uint64, salt: np.uint64, below: np.uint64, minimum: np.uint64) -> np.uint64:
    """How many tokens the window with this number in its source loses. See `Crop.arguments` for the rest."""
    bits = mix64(salt + number)
    return crop_length(window, bits, minimum) if is_cropped(window, bits, below, minimum) else u64(0)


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
def number_runs(starts: np.ndarray, ends: np.ndarray, shift: int, out: np.ndarray) -> None:
    """Fill `out` with the numbers in the runs, each raised by `shift`."""
    at = 0
    for run in range(len(starts)):
        first, count = starts[run] + shift, ends[run] - starts[run]
        for step in range(count):
            out[u64(at + step)] = first + step
        at += count


@kernel
def sum_cropped(
    windows: np.ndarray, starts: np.ndarray, ends: np.ndarray, salt: np.uint64, below: np.uint64, minimum: np.uint64
) -> int:
    """The cropped targets of all windows in the runs."""
    # Whether a window is cropped is a coin toss, so the chosen ones are listed without a branch, then measured.
    chosen = np.empty(1024, np.uint64)
    total, count = u64(0), u64(0)
    for run in range(len(starts)):
        for number in range(u64(starts[run]), u64(ends[run])):
            window = windows[number]
            total += size_of(window)
            chosen[count] = number
            count += u64(is_cropped(window, mix64(salt + number), below, minimum))  # type: ignore[arg-type]
            if count == len(chosen):
                for listed in chosen:
                    total -= crop_length(windows[listed], mix64(salt + listed), minimum)
                count = u64(0)
    for listed in chosen[:count]:
        total -= crop_length(windows[listed], mix64(salt + listed), minimum)
    return np.int64(total)  # type: ignore[return-value]


@kernel
def take_fitting(
    windows: np.ndarray,
    supervised: np.ndarray,
    order: np.ndarray,
    owed: int,
    salt: np.uint64,
    below: np.uint64,
    minimum: np.uint64,
) -> tuple[int, int]:
    """How many windows from the front of `order` fit into `owed` targets, and the targets that they hold.

    `supervised` has each window's targets for a source of examples, and is empty for any other.
    """
    total = 0
    for at in range(len(order)):
        number = u64(order[at])
        if len(supervised):
            targets = supervised[number]
        else:
            prefetch(windows, u64(order[min(at + _AHEAD, len(order) - 1)]))
            window = windows[number]
            targets = size_of(window) - cropped(window, number, salt, below, minimum)
        if total + np.int64(targets) > owed:
            return at, total
        total += np.int64(targets)  # type: ignore[assignment]
    return len(order), total
