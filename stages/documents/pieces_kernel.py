"""Kernels that split UTF-8 into pieces and strip them, in one pass and with no Python string."""

import numpy as np
from numba import types

from stages.native.jit import inline, inlined_subroutine, kernel
from stages.native.pointers import between, copy, count_bits
from stages.native.spans import read_only

u64 = np.uint64
_memchr = types.ExternalFunction("memchr", types.uintp(types.uintp, types.intc, types.uintp))


@inlined_subroutine
def _space_width(data: np.ndarray, at: int) -> int:
    """The bytes of the character that starts here if stripping removes it, else 0."""
    lead = data[at]
    if lead < 0x80:
        return 1 if 0x09 <= lead <= 0x0D or 0x1C <= lead <= 0x20 else 0
    if lead == 0xC2:
        return 2 if data[at + 1] == 0x85 or data[at + 1] == 0xA0 else 0
    if 0xE1 <= lead <= 0xE3:
        point = (lead & 0x0F) << 12 | (data[at + 1] & 0x3F) << 6 | data[at + 2] & 0x3F
        if 0x2000 <= point <= 0x200A or point in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000):
            return 3
    return 0


@inlined_subroutine
def _strip(data: np.ndarray, start: int, end: int) -> tuple[int, int]:
    while start < end:
        width = _space_width(data, start)
        if not width:
            break
        start += width
    while start < end:
        last = end - 1
        while data[last] & 0xC0 == 0x80:
            last -= 1
        if not _space_width(data, last):
            break
        end = last
    return start, end


@inline
def line_end_at(data: np.ndarray, start: int, end: int) -> int:
    address = u64(data.ctypes.data)
    found = _memchr(address + u64(start), 10, u64(end - start))
    return np.int64(found - address) if found else end  # type: ignore[return-value]


@inlined_subroutine
def _code_points(data: np.ndarray, start: int, end: int) -> int:
    leads, whole = 0, end - (end - start) % 64
    for at in range(start, whole, 64):
        leads += 64 - count_bits(between(data, at, 0x80, 0xBF))
    for position in range(u64(whole), u64(end)):
        leads += data[position] & 0xC0 != 0x80
    return leads


def count_characters(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Count each text's code points, as int64[texts]. A text of which stripping would leave nothing gets 0."""
    characters = np.zeros(len(starts), np.int64)
    _count_characters(read_only(data), starts, ends, characters)
    return characters


@kernel
def _count_characters(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, characters: np.ndarray) -> None:
    for text in range(len(starts)):
        start, end = _strip(data, starts[text], ends[text])
        if start < end:
            characters[text] = _code_points(data, starts[text], ends[text])


def find_pieces(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, bounds: np.ndarray, split: bool, strip: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Copy the pieces out, each followed by LF, so that a record's pieces lie joined as its digest needs them.

    Record `i` owns the texts `bounds[i]` to `bounds[i + 1]`. With `split`, each line of a text is a piece. Returns:
      uint8[bytes]        the copy
      int64[pieces + 1]   where each piece starts in it, then its size
      int64[records + 1]  each record's first piece, then the number of pieces
      int64[records]      each record's code points
    """
    joined = np.empty((ends - starts).sum() + len(starts), np.uint8)
    first_pieces, characters = np.zeros(len(bounds), np.int64), np.zeros(len(bounds) - 1, np.int64)
    # A line takes at least two bytes. Pages that stay untouched cost nothing.
    offsets = np.empty((len(joined) // 2 if split else len(starts)) + 1, np.int64)
    pieces = copy_pieces(data, starts, ends, bounds, split, strip, joined, offsets, first_pieces, characters)
    offsets.resize(pieces + 1, refcheck=False)
    return joined[: offsets[-1]], offsets, first_pieces, characters


@kernel
def copy_pieces(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    bounds: np.ndarray,
    split: bool,
    strip: bool,
    joined: np.ndarray,
    offsets: np.ndarray,
    first_pieces: np.ndarray,
    characters: np.ndarray,
) -> int:
    """Fill the four arrays that `find_pieces` returns, and return the number of pieces."""
    pieces = size = offsets[0] = 0
    for record in range(len(bounds) - 1):
        record_start = size
        for text in range(bounds[record], bounds[record + 1]):
            at, stop = starts[text], ends[text]
            while at < stop:
                line_end = line_end_at(data, at, stop) if split else stop
                start, end = _strip(data, at, line_end)
                if start < end:
                    if not strip:
                        start, end = at, line_end
                    copy(joined, size, data, start, end - start)
                    size += end - start + 1
                    joined[size - 1] = 10
                    pieces += 1
                    offsets[pieces] = size
                at = line_end + 1
        first_pieces[record + 1] = pieces
        characters[record] = _code_points(joined, record_start, size) - (pieces - first_pieces[record])
    return pieces


def find_all(data: np.ndarray, needle: bytes) -> np.ndarray:
    """Return where `needle` starts in `data`, as int64. This is quick if the needle's first byte is rare."""
    positions = np.empty(1024, np.int64)
    while (count := list_matches(read_only(data), np.frombuffer(needle, np.uint8), positions)) > len(positions):
        positions = np.empty(count, np.int64)
    return positions[:count]


@kernel
def list_matches(data: np.ndarray, needle: np.ndarray, positions: np.ndarray) -> int:
    """Count the matches, and write as many of their positions as fit."""
    address, at, count = u64(data.ctypes.data), np.int64(0), 0
    while True:
        found = _memchr(address + u64(at), needle[0], u64(len(data) - at))
        if not found:
            return count
        at, matched = np.int64(found - address) + 1, 1
        while matched < len(needle) and at + matched <= len(data) and data[at + matched - 1] == needle[matched]:
            matched += 1
        if matched == len(needle):
            if count < len(positions):
                positions[count] = at - 1
            count += 1
