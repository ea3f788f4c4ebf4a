"""A cache of fixed size from short texts to their ids.

An entry is four uint64: two of key, and two of ids. The key is up to 15 bytes of text, then a byte with their count
(4 bits), whether they are a word or a phrase (1), and the count of ids less one (3). A text has two entries to choose
from, which share a line of the processor's cache. The more recently used comes first.
"""

import numpy as np
from numpy import int64, uint64

from stages.native.pointers import Pointer, copy, read, subroutine

LINE_BITS = 18  # 16 MiB
KEY_BYTES, ID_BYTES = 15, 16
IS_WORD, COUNT_SHIFT = uint64(1 << 60), uint64(61)
WITHOUT_COUNT = uint64((1 << 61) - 1)
MIX_LOW, MIX_HIGH = uint64(0x9E3779B97F4A7C15), uint64(0xD6E8FEB86659FD93)
# By length, the bytes that count. Any longer text has the key of the empty word, which is never stored.
MASKS = np.frombuffer(b"".join((b"\xff" * (size % 16)).ljust(16, b"\0") for size in range(17)), uint64)


def new_cache() -> np.ndarray:
    words = np.zeros((8 << LINE_BITS) + 8, uint64)
    return words[-words.ctypes.data % 64 // 8 :][: 8 << LINE_BITS]


@subroutine
def key_of(text: Pointer, at: int, size: int) -> tuple[uint64, uint64]:
    """Reads 16 bytes."""
    size = min(size, KEY_BYTES + 1)
    low = read(text, at, uint64) & MASKS[uint64(2 * size)]
    return low, read(text, at + 8, uint64) & MASKS[uint64(2 * size + 1)] | uint64(size) << uint64(56)


@subroutine
def line_of(low: uint64, high: uint64) -> int:
    return int64((low * MIX_LOW + high * MIX_HIGH) >> uint64(64 - LINE_BITS)) * 8


@subroutine
def recall(cache: Pointer, line: int, low: uint64, high: uint64, width: int, ids: Pointer, out: int) -> int:
    """Write the text's ids at `ids[out]`, and perhaps junk up to ID_BYTES. Gives their end: `out` if there are none."""
    if (cache[line] ^ low) | (cache[line + 1] & WITHOUT_COUNT ^ high):
        if (cache[line + 4] ^ low) | (cache[line + 5] & WITHOUT_COUNT ^ high):
            return out
        for at in range(line, line + 4):
            cache[at], cache[at + 4] = cache[at + 4], cache[at]
    count = int64(cache[line + 1] >> COUNT_SHIFT) + 1
    copy(ids, out, cache, line + 2, ID_BYTES)
    return out + count * width


@subroutine
def remember(cache: Pointer, low: uint64, high: uint64, width: int, ids: Pointer, start: int, end: int) -> None:
    """Keep `ids[start:end]`, if they and their text are short enough."""
    if high & ~IS_WORD and 0 < end - start <= ID_BYTES:
        line = line_of(low, high)
        copy(cache, line + 4, cache, line, 32)
        cache[line], cache[line + 1] = low, high | uint64((end - start >> (width >> 1)) - 1) << COUNT_SHIFT
        copy(cache, line + 2, ids, start, ID_BYTES)
