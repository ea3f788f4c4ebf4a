"""Kernels of the crop, and of counting and numbering windows. They cost a few nanoseconds a window.

`windows` is always a source's whole index, uint64[windows]. `salt`, `below` and `minimum` come from `Crop.arguments`.
"""

import numpy as np

from stages.native.jit import inline, kernel, subroutine
from stages.native.pointers import prefetch
from stages.native.primitives import G
from stages.windows.kernels import size_of

u64 = np.uint64
_G = u64(G)
_AHEAD = 32  # how many windows ahead to prefetch


@inline
def mix64(x: np.uint64) -> np.uint64:
    x = (x ^ x >> u64(30)) * u64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> u64(27)) * u64(0x94D049BB133111EB)
    return x ^ x >> u64(31)


@inline
def can_crop(window: np.uint64, minimum: np.uint64) -> np.bool_:
    return (window & u64(1) != 0) & (size_of(window) > minimum)


@inline
def wins_toss(bits: np.uint64, below: np.uint64) -> np.bool_:
    return bits >> u64(11) < below


@inline
def crop_length(window: np.uint64, bits: np.uint64, minimum: np.uint64) -> np.uint64:
    return u64(1) + mix64(bits + _G) % (size_of(window) - minimum)


@inline
def cropped(window: np.uint64, number: np.uint64, salt: np.uint64, below: np.uint64, minimum: np.uint64) -> np.uint64:
    """Count the tokens that the crop takes off the start of a window, which has this number in its source."""
    bits = mix64(salt + number)
    return crop_length(window, bits, minimum) if can_crop(window, minimum) & wins_toss(bits, below) else u64(0)


@kernel
def number_ranges(starts: np.ndarray, ends: np.ndarray, shift: int, out: np.ndarray) -> None:
    """Fill `out` with the numbers in the ranges, each raised by `shift`."""
    at = 0
    for which in range(len(starts)):
        first, count = starts[which] + shift, ends[which] - starts[which]
        for step in range(count):
            out[u64(at + step)] = first + step
        at += count


@subroutine
def _add_crops(
    windows: np.ndarray,
    numbers: np.ndarray,
    salts: np.ndarray,
    below: np.uint64,
    minimum: np.uint64,
    lost: np.ndarray,
    chosen: np.ndarray,
) -> None:
    # Whether a window is cropped is a coin toss, so the chosen ones are listed without a branch, then measured.
    for epoch, salt in enumerate(salts):
        count, total = u64(0), u64(0)
        for number in numbers:
            chosen[count] = number
            count += u64(wins_toss(mix64(salt + number), below))  # type: ignore[arg-type]
        for number in chosen[:count]:
            total += crop_length(windows[number], mix64(salt + number), minimum)
        lost[epoch] += np.int64(total)


def sum_cropped(
    windows: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    salts: np.ndarray,
    below: np.uint64,
    minimum: np.uint64,
    lost: np.ndarray,
) -> int:
    """Sum the uncropped targets of the windows in the ranges. Add to `lost[e]` what `salts[e]` crops off them."""
    croppable, chosen = np.empty((2, 1024), np.uint64)  # so few that their windows stay in the cache from salt to salt
    return _sum_cropped(windows, starts, ends, salts, below, minimum, lost, croppable, chosen)


@kernel
def _sum_cropped(
    windows: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    salts: np.ndarray,
    below: np.uint64,
    minimum: np.uint64,
    lost: np.ndarray,
    croppable: np.ndarray,
    chosen: np.ndarray,
) -> int:
    total, count = u64(0), u64(0)
    for which in range(len(starts)):
        prefetch(windows, starts[min(which + 4, len(starts) - 1)])
        for number in range(u64(starts[which]), u64(ends[which])):
            total += size_of(windows[number])
            croppable[count] = number
            count += u64(can_crop(windows[number], minimum))  # type: ignore[arg-type]
            if count == len(croppable):
                _add_crops(windows, croppable, salts, below, minimum, lost, chosen)
                count = u64(0)
    _add_crops(windows, croppable[:count], salts, below, minimum, lost, chosen)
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
    """Count the windows from the front of `order` that fit into `owed` targets, and the targets that they hold.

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
