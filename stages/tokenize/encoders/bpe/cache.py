"""A cache of fixed size from short texts, words or phrases, to their ids.

Nearly all go into a table whose entry is four uint64: two of key, and two of ids. The key is up to 15 bytes of text,
then a byte with their count (4 bits), whether they are a word or a phrase (1), and the count of ids less one (3). A
text has two entries to choose from, which share a line of the processor's cache. The more recently used comes first.

A longer text, or one with more ids, goes into a *log* that wraps around. Its record is a uint64 with the two sizes,
then the text, then the ids.
"""

from typing import NamedTuple

import numpy as np

from stages.native.pointers import Pointer, copy, fetch, int64, read, subroutine, uint64, write

LINE_BITS, INDEX_BITS, LOG_BYTES = 19, 18, 8 << 20
OVERFLOWS = 1 << 15
KEY_BYTES, ID_BYTES, LOGGED_BYTES = 15, 16, 96
PHRASE, WORD = uint64(0), uint64(1 << 60)
COUNT_SHIFT, WITHOUT_COUNT = uint64(61), uint64((1 << 61) - 1)
MIX_LOW, MIX_HIGH = uint64(0x9E3779B97F4A7C15), uint64(0xD6E8FEB86659FD93)
POSITION = (1 << 48) - 1
# By length, the bytes that count. Any longer text has the key of the empty word, which is never stored.
MASKS = np.frombuffer(b"".join((b"\xff" * (size % 16)).ljust(16, b"\0") for size in range(17)), uint64)


class Cache(NamedTuple):
    lines: np.ndarray  # uint64[1 << LINE_BITS, 8]
    log: np.ndarray  # uint8[LOG_BYTES], and room for the last record to run on
    latest: np.ndarray  # int64[1 << INDEX_BITS]: by hash, 16 more bits of it and the position of a record
    overflowed: np.ndarray  # bool[OVERFLOWS]: by line, whether a short text may be in the log for its many ids
    logged: np.ndarray  # int64[1]: the position of the next record. It counts on where the log wraps

    @classmethod
    def new(cls) -> "Cache":
        words = np.zeros((8 << LINE_BITS) + 8, uint64)
        lines = words[-words.ctypes.data % 64 // 8 :][: 8 << LINE_BITS]
        log = np.empty(LOG_BYTES + 32 * LOGGED_BYTES, np.uint8)
        return cls(lines, log, np.zeros(1 << INDEX_BITS, int64), np.zeros(OVERFLOWS, bool), np.array([2 * LOG_BYTES]))


@subroutine
def key_of(text: Pointer, at: int, size: int) -> tuple[int, int]:
    """Of a phrase. Reads 16 bytes."""
    size = min(size, KEY_BYTES + 1)
    low = read(text, at, uint64) & MASKS[uint64(2 * size)]
    return low, read(text, at + 8, uint64) & MASKS[uint64(2 * size + 1)] | uint64(size) << uint64(56)


@subroutine
def line_of(low: int, high: int) -> int:
    return int64((low * MIX_LOW + high * MIX_HIGH) >> uint64(64 - LINE_BITS)) * 8


@subroutine
def recall_short(lines: Pointer, line: int, low: int, high: int, width: int, ids: Pointer, out: int) -> int:
    """Write the text's ids at `ids[out]`, and perhaps junk up to ID_BYTES. Gives their end: `out` if there are none."""
    if (lines[line] ^ low) | (lines[line + 1] & WITHOUT_COUNT ^ high):
        if (lines[line + 4] ^ low) | (lines[line + 5] & WITHOUT_COUNT ^ high):
            return out
        for at in range(line, line + 4):
            lines[at], lines[at + 4] = lines[at + 4], lines[at]
    count = int64(lines[line + 1] >> COUNT_SHIFT) + 1
    copy(ids, out, lines, line + 2, ID_BYTES)
    return out + count * width


@subroutine
def _hash(text: Pointer, at: int, size: int, kind: int) -> tuple[int, int]:
    """A slot of `latest`, and the bits that it holds above POSITION."""
    mixed = kind + uint64(size)
    for start in range(0, size, 8):
        mixed = (mixed ^ mixed >> uint64(29) ^ read(text, at + start, uint64) & _mask(size - start)) * MIX_LOW
    return int64(mixed >> uint64(64 - INDEX_BITS)), int64(mixed << uint64(INDEX_BITS)) & ~POSITION


@subroutine
def _mask(size: int) -> int:
    return MASKS[uint64(2 * min(size, 8))]


@subroutine
def _is_cached(text: Pointer, at: int, size: int) -> bool:
    """Not a run of Han or kana, which seldom comes again."""
    return size <= 6 or (size <= LOGGED_BYTES and not 0xE3 <= text[at + size - 3] <= 0xE9)


@subroutine
def fetch_long(cache: Cache, text: Pointer, at: int, size: int) -> None:
    """Make a coming `recall` of a phrase quicker."""
    if _is_cached(text, at, size):
        fetch(cache.latest, _hash(text, at, size, PHRASE)[0])


@subroutine
def recall(cache: Cache, text: Pointer, at: int, size: int, kind: int, width: int, ids: Pointer, out: int) -> int:
    """As `recall_short`, for any `text[at:][:size]`."""
    if not _is_cached(text, at, size):
        return out
    if size <= KEY_BYTES:
        low, high = key_of(text, at, size)
        line = line_of(low, high | kind)
        after = recall_short(cache.lines, line, low, high | kind, width, ids, out)
        if after > out or not cache.overflowed[line >> 3 & OVERFLOWS - 1]:
            return after
    slot, check = _hash(text, at, size, kind)
    position = cache.latest[slot] & POSITION
    if cache.latest[slot] & ~POSITION != check or position < cache.logged[0] - LOG_BYTES:
        return out
    record = position & LOG_BYTES - 1
    sizes = read(cache.log, record, uint64)
    differs = sizes & ~uint64(0xFFFF) ^ (kind | uint64(size << 16))
    for start in range(0, size, 8):
        differs |= (read(text, at + start, uint64) ^ read(cache.log, record + 8 + start, uint64)) & _mask(size - start)
    if differs:
        return out
    copy(ids, out, cache.log, record + 8 + size, int64(sizes) & 0xFFFF)
    return out + (int64(sizes) & 0xFFFF)


@subroutine
def remember(
    cache: Cache, text: Pointer, at: int, size: int, kind: int, width: int, ids: Pointer, start: int, end: int
) -> None:
    """Keep `ids[start:end]` for `text[at:][:size]`, if that is short enough."""
    if not _is_cached(text, at, size):
        return
    low, high = key_of(text, at, size)
    lines, line = cache.lines, line_of(low, high | kind)
    if size <= KEY_BYTES and 0 < end - start <= ID_BYTES:
        copy(lines, line + 4, lines, line, 32)
        lines[line], lines[line + 1] = low, high | kind | uint64((end - start >> (width >> 1)) - 1) << COUNT_SHIFT
        copy(lines, line + 2, ids, start, ID_BYTES)
    else:
        cache.overflowed[line >> 3 & OVERFLOWS - 1] |= size <= KEY_BYTES
        slot, check = _hash(text, at, size, kind)
        cache.latest[slot], record = check | cache.logged[0], cache.logged[0] & LOG_BYTES - 1
        write(cache.log, record, kind | uint64(size << 16 | end - start))
        copy(cache.log, record + 8, text, at, size)
        copy(cache.log, record + 8 + size, ids, start, end - start)
        cache.logged[0] += 8 + size + end - start
