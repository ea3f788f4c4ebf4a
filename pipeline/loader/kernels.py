"""The loader's hot loops. A batch reads from many files, so these take addresses instead of arrays.

A *piece* is `counts[p]` values that go to `out[slots[p]:]`. Slots ascend, and what no piece covers is padding.
"""

import mmap
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from stages.epochs.kernels import cropped
from stages.native.jit import inline, kernel, memcpy, prefetch
from stages.windows.kernels import size_of, start_of

u64 = np.uint64
_AHEAD = 8  # pieces
_LINE_BYTES = 64


def _pointer_to(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(address), generate


_pointer: Callable[[Any], Any] = intrinsic(_pointer_to)
_madvise: Any = types.ExternalFunction("madvise", types.intc(types.intp, types.intp, types.intc))


@inline
def _request(address: int, size: int) -> None:
    """Start reading these bytes from the disk, and do not wait for them."""
    into_page = address % mmap.PAGESIZE
    _madvise(address - into_page, into_page + size, np.intc(mmap.MADV_WILLNEED))


@inline
def _copy(source: np.ndarray, out: np.ndarray, slot: int) -> None:
    for step in range(len(source)):
        out[u64(slot + step)] = source[u64(step)]


@inline
def _fill(out: np.ndarray, start: int, end: int, value: int) -> None:
    for slot in range(start, end):
        out[u64(slot)] = value


@inline
def _prefetch_piece(addresses: np.ndarray, widths: np.ndarray, counts: np.ndarray, piece: int) -> None:
    piece = min(piece, len(counts) - 1)
    last = counts[piece] * widths[piece]
    upcoming = numba.carray(_pointer(addresses[piece]), last + 1, np.uint8)
    for line in range(5):
        prefetch(upcoming, min(line * _LINE_BYTES, last))


@inline
def _lay_row(tokens: np.ndarray, size: int, pad: int, ignore: int, row: int, out: np.ndarray) -> None:
    inputs, targets, mask = out[0, row], out[1, row], out[2, row]
    for slot in range(u64(len(inputs))):
        token, following, inside = np.int64(tokens[slot]), np.int64(tokens[slot + u64(1)]), np.int64(slot) < size
        inputs[slot], targets[slot], mask[slot] = token if inside else pad, following if inside else ignore, inside


@kernel
def find_pieces(starts: np.ndarray, firsts: np.ndarray, table: np.ndarray, out: np.ndarray) -> bool:
    """For each start, its shard and its row of `table`, moved to that token. False if a shard is unmapped."""
    ready = True
    shards, among = out[0], len(firsts)
    shards[:] = 0
    while among > 1:  # a binary search, one step for all pieces at a time, so that none waits for another
        half = among // 2
        for piece in range(len(starts)):
            shards[piece] += half * (firsts[u64(shards[piece] + half)] <= starts[piece])
        among -= half
    for piece in range(len(starts)):
        shard = u64(shards[piece])
        offset, tokens, width, mask = starts[piece] - firsts[shard], table[shard, 0], table[shard, 1], table[shard, 2]
        ready &= min(tokens, width, mask) >= 0
        out[1, piece], out[2, piece] = tokens + offset * width, width
        out[3, piece] = mask + offset if mask else 0
    return ready


@kernel
def request_pieces(addresses: np.ndarray, sizes: np.ndarray) -> None:
    for piece in range(len(addresses)):
        if addresses[piece]:
            _request(addresses[piece], sizes[piece])


@kernel
def lay_tokens(
    addresses: np.ndarray, widths: np.ndarray, counts: np.ndarray, slots: np.ndarray, pad: int, out: np.ndarray
) -> None:
    """Piece `p` is read at `addresses[p]`, as tokens of `widths[p]` bytes."""
    end = 0
    for piece in range(len(counts)):
        _prefetch_piece(addresses, widths, counts, piece + _AHEAD)
        _fill(out, end, slots[piece], pad)
        if widths[piece] == 2:
            _copy(numba.carray(_pointer(addresses[piece]), counts[piece], np.uint16), out, slots[piece])
        else:
            _copy(numba.carray(_pointer(addresses[piece]), counts[piece], np.uint32), out, slots[piece])
        end = slots[piece] + counts[piece]
    _fill(out, end, len(out), pad)


@kernel
def lay_rows(
    addresses: np.ndarray, widths: np.ndarray, sizes: np.ndarray, pad: int, ignore: int, out: np.ndarray
) -> None:
    """Inputs, shifted targets and attention mask in one pass, for a window of `sizes[p] + 1` tokens in row `p`.

    A window is first copied aside, so that the loop may read past its end. It then has one length for all rows, and
    so no branch to mispredict.
    """
    wide = np.zeros(out.shape[2] + 1, np.uint32)
    narrow = wide.view(np.uint16)
    for row in range(len(sizes)):
        _prefetch_piece(addresses, widths, sizes, row + _AHEAD)
        memcpy(wide.ctypes.data, u64(addresses[row]), u64((sizes[row] + 1) * widths[row]))
        if widths[row] == 2:
            _lay_row(narrow, sizes[row], pad, ignore, row, out)
        else:
            _lay_row(wide, sizes[row], pad, ignore, row, out)


@kernel
def hide_unsupervised(
    addresses: np.ndarray, counts: np.ndarray, slots: np.ndarray, ignore: int, out: np.ndarray
) -> None:
    """Piece `p` has its mask at `addresses[p]`, or none if that is 0."""
    for piece in range(len(counts)):
        if addresses[piece]:
            mask = numba.carray(_pointer(addresses[piece]), counts[piece], np.uint8)
            for step in range(len(mask)):
                if not mask[step]:
                    out[slots[piece] + step] = ignore


@kernel
def lay_ramps(firsts: np.ndarray, rise: int, counts: np.ndarray, slots: np.ndarray, pad: int, out: np.ndarray) -> None:
    """Piece `p` starts at `firsts[p]` and grows by `rise` with each slot."""
    end = 0
    for piece in range(len(counts)):
        slot, first = slots[piece], firsts[piece]
        _fill(out, end, slot, pad)
        for step in range(counts[piece]):
            out[u64(slot + step)] = first + rise * step
        end = slot + counts[piece]
    _fill(out, end, len(out), pad)


@kernel
def locate_windows(ids: np.ndarray, epoch: int, entries: np.ndarray, cold: bool, out: np.ndarray) -> None:
    """From joined ids to the columns of `index.Located`. `entries` are `index.ENTRY`s, by ascending first id."""
    places, numbers, passes, starts, sizes, crops, targets = out[0], out[1], out[2], out[3], out[4], out[5], out[6]
    for at in range(len(ids)):
        joined, pass_number = np.int64(ids[at]), epoch
        last = entries[-1]
        if last.pass_ids and joined >= last.base_ids:
            pass_number = (joined - last.base_ids) // last.pass_ids
            joined -= pass_number * last.pass_ids
        found = 0
        for later in range(1, len(entries)):
            found += joined >= entries[later].first_id
        places[at], numbers[at], passes[at] = found, joined - entries[found].first_id, pass_number
        starts[at] = entries[found].windows + 8 * numbers[at]  # for now, the address of its word
        if cold:
            _request(starts[at], 8)
    for at in range(len(ids)):  # nothing but loads, so that many cache misses are under way at once
        starts[at] = numba.carray(_pointer(starts[at]), 1, np.int64)[0]
    for at in range(len(ids)):
        entry, number, window = entries[places[at]], numbers[at], u64(starts[at])
        salt = entry.salt + u64(epoch) * entry.epoch_salt + u64(passes[at]) * entry.pass_salt
        crops[at] = cropped(window, u64(number), salt, entry.below, entry.minimum)
        starts[at], sizes[at] = np.int64(start_of(window)) + crops[at], np.int64(size_of(window)) - crops[at]
        targets[at] = sizes[at]
        if entry.supervised:
            targets[at] = numba.carray(_pointer(entry.supervised), number + 1, np.uint32)[number]
        places[at] = entry.place


@kernel
def first_fit(sizes: np.ndarray, context: int, rows: np.ndarray) -> int:
    """Put each window in turn into the first row that has room. Gives the number of rows."""
    leaves = 1
    while leaves < len(sizes):
        leaves *= 2
    room = np.full(2 * leaves, context, np.int32)  # a tree: each node has the most room of any row below it
    used = 0
    for window in range(len(sizes)):
        node = u64(1)
        while node < leaves:
            node += node + u64(room[node + node] < sizes[window])
        rows[window] = np.int64(node) - leaves
        used = max(used, rows[window] + 1)
        room[node] -= sizes[window]
        most = room[node]
        while node > 1:
            most = max(most, room[node ^ u64(1)])
            node >>= u64(1)
            room[node] = most
    return used
