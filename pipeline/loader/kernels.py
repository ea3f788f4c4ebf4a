"""The loader's hot loops. A batch reads from many files, so these take addresses instead of arrays.

A *stretch* is `counts[s]` values that go to `out[slots[s]:]`. Slots ascend, and what no stretch covers is padding.

Files may be overwritten while they are mapped, so a kernel checks each index that came from one before it follows it.
"""

import numba
import numpy as np

from stages.native.addresses import pointer, request_pages
from stages.native.jit import inline, kernel, memcpy, prefetch

u64 = np.uint64
_AHEAD = 8  # stretches
_CACHE_LINE_BYTES = 64


@inline
def _copy(source: np.ndarray, out: np.ndarray, slot: int) -> None:
    for step in range(len(source)):
        out[u64(slot + step)] = source[u64(step)]


@inline
def _fill(out: np.ndarray, start: int, end: int, value: int) -> None:
    for slot in range(start, end):
        out[u64(slot)] = value


@inline
def _prefetch_stretch(addresses: np.ndarray, widths: np.ndarray, counts: np.ndarray, stretch: int) -> None:
    stretch = min(stretch, len(counts) - 1)
    last = counts[stretch] * widths[stretch]
    upcoming = numba.carray(pointer(addresses[stretch]), last + 1, np.uint8)
    for line in range(5):
        prefetch(upcoming, min(line * _CACHE_LINE_BYTES, last))


@inline
def _lay_row(tokens: np.ndarray, size: int, pad: int, ignore: int, row: int, out: np.ndarray) -> None:
    inputs, targets, mask = out[0, row], out[1, row], out[2, row]
    for slot in range(u64(len(inputs))):
        token, following, inside = np.int64(tokens[slot]), np.int64(tokens[slot + u64(1)]), np.int64(slot) < size
        inputs[slot], targets[slot], mask[slot] = token if inside else pad, following if inside else ignore, inside


@kernel
def find_stretches(starts: np.ndarray, firsts: np.ndarray, table: np.ndarray, out: np.ndarray) -> bool:
    """Fill `out`, [5, stretches], with each start's shard, address, token width, mask address and room.

    The *room* is the tokens from there to the shard's end, or -1 if the start is in no shard. `firsts` has each shard's
    first token, then the number of tokens. `table` is `tokens._Mapped.table`. False if a shard is not mapped yet.
    """
    ready = True
    shards, among = out[0], len(firsts) - 1
    shards[:] = 0
    while among > 1:  # a binary search, one step for all stretches at a time, so that none waits for another
        half = among // 2
        for stretch in range(len(starts)):
            shards[stretch] += half * (firsts[u64(shards[stretch] + half)] <= starts[stretch])
        among -= half
    for stretch in range(len(starts)):
        shard = u64(shards[stretch])
        offset, tokens, width, mask = starts[stretch] - firsts[shard], table[shard, 0], table[shard, 1], table[shard, 2]
        ready &= min(tokens, width, mask) >= 0
        out[1, stretch], out[2, stretch] = tokens + offset * width, width
        out[3, stretch] = mask + offset if mask else 0
        out[4, stretch] = firsts[shard + u64(1)] - starts[stretch] if offset >= 0 else -1
    return ready


@kernel
def all_fit(room: np.ndarray, counts: np.ndarray, beyond: int, slots: np.ndarray, length: int) -> bool:
    """Whether each stretch, and `beyond` tokens more, lies in its shard, and ends before the next slot or `length`."""
    fits, end = True, 0
    for stretch in range(len(counts)):
        fits &= (counts[stretch] >= 0) & (counts[stretch] + beyond <= room[stretch]) & (slots[stretch] >= end)
        end = slots[stretch] + counts[stretch]
    return fits and end <= length


@kernel
def request_stretches(addresses: np.ndarray, sizes: np.ndarray) -> None:
    for stretch in range(len(addresses)):
        if addresses[stretch]:
            request_pages(addresses[stretch], sizes[stretch])


@kernel
def lay_tokens(
    addresses: np.ndarray, widths: np.ndarray, counts: np.ndarray, slots: np.ndarray, pad: int, out: np.ndarray
) -> None:
    """Stretch `s` is read at `addresses[s]`, as tokens of `widths[s]` bytes."""
    end = 0
    for stretch in range(len(counts)):
        _prefetch_stretch(addresses, widths, counts, stretch + _AHEAD)
        _fill(out, end, slots[stretch], pad)
        if widths[stretch] == 2:
            _copy(numba.carray(pointer(addresses[stretch]), counts[stretch], np.uint16), out, slots[stretch])
        else:
            _copy(numba.carray(pointer(addresses[stretch]), counts[stretch], np.uint32), out, slots[stretch])
        end = slots[stretch] + counts[stretch]
    _fill(out, end, len(out), pad)


@kernel
def lay_rows(
    addresses: np.ndarray,
    widths: np.ndarray,
    room: np.ndarray,
    sizes: np.ndarray,
    pad: int,
    ignore: int,
    out: np.ndarray,
) -> bool:
    """Inputs, shifted targets and attention mask in one pass, for a window of `sizes[s] + 1` tokens in row `s`.

    A window is first copied aside, so that the loop may read past its end. It then has one length for all rows, and
    so no branch to mispredict. False if a window does not fit its shard or its row.
    """
    fits = len(sizes) <= out.shape[1]
    for row in range(len(sizes)):
        fits &= (u64(sizes[row]) <= u64(out.shape[2])) & (sizes[row] < room[row])
    if not fits:
        return False
    wide = np.zeros(out.shape[2] + 1, np.uint32)
    narrow = wide.view(np.uint16)
    for row in range(len(sizes)):
        _prefetch_stretch(addresses, widths, sizes, row + _AHEAD)
        memcpy(wide.ctypes.data, u64(addresses[row]), u64((sizes[row] + 1) * widths[row]))
        if widths[row] == 2:
            _lay_row(narrow, sizes[row], pad, ignore, row, out)
        else:
            _lay_row(wide, sizes[row], pad, ignore, row, out)
    return True


@kernel
def hide_unsupervised(
    addresses: np.ndarray, counts: np.ndarray, slots: np.ndarray, ignore: int, out: np.ndarray
) -> None:
    """Stretch `s` has its mask at `addresses[s]`, or none if that is 0."""
    for stretch in range(len(counts)):
        if addresses[stretch]:
            mask = numba.carray(pointer(addresses[stretch]), counts[stretch], np.uint8)
            for step in range(len(mask)):
                if not mask[step]:
                    out[slots[stretch] + step] = ignore


@kernel
def lay_ramps(firsts: np.ndarray, rise: int, counts: np.ndarray, slots: np.ndarray, pad: int, out: np.ndarray) -> None:
    """Stretch `s` starts at `firsts[s]` and grows by `rise` with each slot."""
    end = 0
    for stretch in range(len(counts)):
        slot, first = slots[stretch], firsts[stretch]
        _fill(out, end, slot, pad)
        for step in range(counts[stretch]):
            out[u64(slot + step)] = first + rise * step
        end = slot + counts[stretch]
    _fill(out, end, len(out), pad)
