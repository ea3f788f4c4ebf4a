"""How much of a window survives its mildest crop, in one pass that holds no array for each epoch."""

import numpy as np

from stages.epochs.kernels import cropped
from stages.native.jit import kernel
from stages.windows.kernels import size_of


@kernel
def longest_uses(
    windows: np.ndarray, numbers: np.ndarray, salts: np.ndarray, below: np.uint64, minimum: np.uint64
) -> np.ndarray:
    """int64[len(numbers)]: the targets of each of these windows, under the salt that crops it least."""
    longest = np.empty(len(numbers), np.int64)
    for at in range(len(numbers)):
        number = np.uint64(numbers[at])
        window = windows[number]
        least = size_of(window)
        for salt in salts:
            least = min(least, cropped(window, number, salt, below, minimum))
            if least == 0:
                break
        longest[at] = size_of(window) - least
    return longest
