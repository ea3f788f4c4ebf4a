"""Turn a word into its tokens, in linear time and with no memory but the ids.

BPE merges the best-ranked pair, leftmost first, until none is left. Say that a token *fits* the one before it if BPE,
run on the text of those two alone, gives those two. The result of BPE is the only spelling of the word in which every
token fits. So we take the longest token that fits, and step back when there is none. No position is reached twice.

An *atom* is what merging starts from: a byte, or a character in a model with byte fallback.
"""

from typing import NamedTuple

import numpy as np

from stages.native.jit import kernel, subroutine
from stages.native.pointers import Pointer, borrow, copy, int64, prefetch, read, uint32, uint64, write
from stages.native.utf8 import decode

BITS = 21  # of a token's id
RANK_BITS = 64 - 2 * BITS
NO_RANK, ID_MASK = (1 << RANK_BITS) - 1, (1 << BITS) - 1
LONGEST = 1024  # bytes in a token
NONE, IRREGULAR = int64(-1), int64(-2)
VERDICT_BITS, FETCHED_BYTES = 12, 9
# The roots of the three tries. Any other node is numbered by the slot of the edge that leads to it.
MODEL, RAW_ADDED, NORMALIZED_ADDED = (int64((1 << 23) + root) for root in range(3))
MIX = uint64(0x9E3779B97F4A7C15)


class Merges(NamedTuple):
    text: np.ndarray  # uint8[bytes]: token `t` is `text[starts[t]:starts[t + 1]]`
    starts: np.ndarray  # int32[tokens + 1]
    # int64[tokens]: the rank of the merge that makes a token, then that merge's left and right token. The rank is NONE
    # for an atom, and IRREGULAR if the merges that lead up to the token do not come in the order of their ranks.
    origins: np.ndarray
    shorter: np.ndarray  # int32[tokens]: the longest other token that a token starts with
    # Hash tables with linear probing, in which 0 is an empty slot.
    edges: np.ndarray  # uint32[slots, 2]: `(node << 8 | byte) + 1`, and `(token + 1) << 1 | whether BPE can make it`
    edge_bits: int
    pairs: np.ndarray  # uint64[slots]: `left + 1`, `right` and the merge's rank
    merged: np.ndarray  # int32[slots]: the token that the pair in this slot makes
    maybe_pair: np.ndarray  # a Bloom filter of `pairs`, small enough for the nearest processor cache
    pair_bits: int
    crossed: np.ndarray  # bool[256, 256]: whether any merge joins these two bytes
    byte_ids: np.ndarray  # int32[256]: the id of each byte, which spells a character that has no token
    atoms_are_bytes: bool
    width: int  # bytes of a stored id


class Workspace(NamedTuple):
    text: np.ndarray  # uint8[2 * LONGEST]
    symbols: np.ndarray  # int32[2 * LONGEST]
    ranks: np.ndarray  # int32[2 * LONGEST]: the rank of the pair that starts at each symbol
    verdicts: np.ndarray  # uint64[1 << VERDICT_BITS]: recent pairs, and in the lowest bit whether they fit

    @classmethod
    def new(cls) -> "Workspace":
        symbols, ranks = np.empty((2, 2 * LONGEST), np.int32)
        return cls(np.empty(2 * LONGEST, np.uint8), symbols, ranks, np.zeros(1 << VERDICT_BITS, uint64))


@subroutine
def _extend(prefix: int, byte: int) -> int:
    """Extend the hash of a text by one byte."""
    return (prefix + uint64(byte + 1)) * MIX


@subroutine
def _edge_slot(merges: Merges, prefix: int, node: int, byte: int) -> int:
    """Return the slot of the trie's edge from `node` by `byte`, or the empty slot where that edge would go.

    The search starts at the hash of the whole path, so that all of a path's slots can be prefetched.
    """
    key, slot = (node << 8 | byte) + 1, int64(prefix >> uint64(64 - merges.edge_bits))
    while merges.edges[2 * slot] != key and merges.edges[2 * slot]:
        slot = slot + 1 & (1 << merges.edge_bits) - 1
    return slot


@subroutine
def prefetch_path(merges: Merges, text: Pointer, at: int, end: int) -> None:
    prefix = uint64(MODEL)
    for index in range(at, min(end, at + FETCHED_BYTES)):
        prefix = _extend(prefix, int64(text[index]))
        prefetch(merges.edges, 2 * int64(prefix >> uint64(64 - merges.edge_bits)))


@subroutine
def _pair_key(left: int, right: int) -> int:
    return uint64(left + 1 << BITS | right)


@subroutine
def _pair_bit(merges: Merges, key: int) -> int:
    return int64(key * MIX >> uint64(62 - merges.pair_bits))


@subroutine
def _pair_slot(merges: Merges, key: int) -> int:
    slot = _pair_bit(merges, key) >> 2
    while merges.pairs[slot] >> uint64(RANK_BITS) != key and merges.pairs[slot]:
        slot = slot + 1 & (1 << merges.pair_bits) - 1
    return slot


@subroutine
def _rank(merges: Merges, left: int, right: int) -> int:
    key = _pair_key(left, right)
    bit = _pair_bit(merges, key)
    if not merges.maybe_pair[bit >> 3] >> (bit & 7) & 1:
        return NO_RANK
    pair = merges.pairs[_pair_slot(merges, key)]
    return int64(pair) & NO_RANK if pair else NO_RANK


@subroutine
def _origin_rank(merges: Merges, token: int) -> int:
    return merges.origins[token] >> 2 * BITS


@subroutine
def longest_token(merges: Merges, node: int, text: Pointer, at: int, end: int) -> tuple[int, int, int]:
    """Find the longest token that starts at `text[at]`, in the trie whose root is `node`.

    Return the token or NONE, its end, and the node that all of `text[at:end]` leads to or NONE.
    """
    token, stop, prefix = NONE, at, uint64(node)
    while at < end:
        prefix = _extend(prefix, int64(text[at]))
        node = _edge_slot(merges, prefix, node, int64(text[at]))
        if not merges.edges[2 * node]:
            return token, stop, NONE
        at += 1
        value = int64(merges.edges[2 * node + 1])
        if value & 1:
            token, stop = (value >> 1) - 1, at
    return token, stop, node


@subroutine
def _merge_plainly(merges: Merges, workspace: Workspace, size: int) -> int:
    """Run plain, quadratic BPE on `workspace.text`. Return the number of `symbols`, or 0 if an atom is unknown."""
    text, symbols, ranks = workspace.text, workspace.symbols, workspace.ranks
    count, at = 0, int64(0)
    while at < size:
        symbols[count], at, _ = longest_token(
            merges, MODEL, text, at, at + 1 if merges.atoms_are_bytes else decode(text, at)[1]
        )
        if symbols[count] == NONE:
            return 0
        count += 1
    low, high = 0, count - 1  # the pairs to look up
    while count > 1:
        for index in range(max(low, 0), min(high, count - 1)):
            ranks[index] = _rank(merges, int64(symbols[index]), int64(symbols[index + 1]))
        best, best_rank = 0, NO_RANK
        for index in range(count - 1):
            if ranks[index] < best_rank:
                best, best_rank = index, ranks[index]
        if best_rank == NO_RANK:
            break
        symbols[best] = merges.merged[_pair_slot(merges, _pair_key(int64(symbols[best]), int64(symbols[best + 1])))]
        count -= 1
        copy(symbols, best + 1, symbols, best + 2, 4 * (count - best - 1))
        copy(ranks, best + 1, ranks, best + 2, 4 * (count - best - 1))
        low, high = best - 1, best + 1
    return count


@subroutine
def _length(merges: Merges, token: int) -> int:
    return merges.starts[token + 1] - merges.starts[token]


@subroutine
def _fits(merges: Merges, workspace: Workspace, left: int, right: int) -> bool:
    """Tell whether BPE would leave these two tokens side by side.

    It undoes their merges, the latest first, and looks for a merge across the gap that would have come sooner.
    """
    if _origin_rank(merges, left) == IRREGULAR or _origin_rank(merges, right) == IRREGULAR:
        size = _length(merges, left)
        copy(workspace.text, 0, merges.text, merges.starts[left], size)
        copy(workspace.text, size, merges.text, merges.starts[right], _length(merges, right))
        return _merge_plainly(merges, workspace, size + _length(merges, right)) == 2 and workspace.symbols[0] == left
    limit = int64(NO_RANK)
    while _rank(merges, left, right) >= limit:
        if _origin_rank(merges, left) > _origin_rank(merges, right):
            limit, left = _origin_rank(merges, left), merges.origins[left] & ID_MASK
        elif _origin_rank(merges, right) != NONE:  # a tie goes to the gap, which lies further left
            limit, right = _origin_rank(merges, right) + 1, merges.origins[right] >> BITS & ID_MASK
        else:
            return True
    return False


@subroutine
def put_id(merges: Merges, ids: Pointer, out: int, token: int) -> int:
    """Write an id at `ids[out]`, and return where the next goes.

    `ids` is bytes, so that one kernel serves both widths. A 2-byte id also writes two zeros after itself.
    """
    write(ids, out, uint32(token))
    return out + merges.width


@subroutine
def get_id(merges: Merges, ids: Pointer, at: int) -> int:
    return int64(read(ids, at, uint32)) & (1 << 8 * merges.width) - 1


@subroutine
def merge(merges: Merges, workspace: Workspace, text: Pointer, at: int, end: int, ids: Pointer, out: int) -> int:
    """Write the ids of the word `text[at:end]` at `ids[out]`, and return their end."""
    previous, floor = NONE, out  # nothing before `floor` can change
    prefetch_path(merges, text, at, end)
    while at < end:
        token, stop, _ = longest_token(merges, MODEL, text, at, end)
        prefetch_path(merges, text, stop, end)
        if token == NONE:
            stop = decode(text, at)[1]
            for index in range(at, stop):
                out = put_id(merges, ids, out, int64(merges.byte_ids[text[index]]))
            previous, floor, at = NONE, out, stop
            continue
        prefetch(merges.origins, token)
        while previous != NONE and merges.crossed[text[at - 1] << 8 | text[at]]:
            key = _pair_key(previous, token)
            slot = int64(key * MIX >> uint64(64 - VERDICT_BITS))
            if workspace.verdicts[slot] >> uint64(1) != key:
                workspace.verdicts[slot] = key << uint64(1) | uint64(_fits(merges, workspace, previous, token))
            if workspace.verdicts[slot] & uint64(1):
                break
            token = int64(merges.shorter[token])
            while token == NONE:
                out, at, token = out - merges.width, at - _length(merges, previous), int64(merges.shorter[previous])
                previous = get_id(merges, ids, out - merges.width) if out > floor else NONE
            stop = at + _length(merges, token)
        previous, at, out = token, stop, put_id(merges, ids, out, token)
    return out


@kernel
def fill_trie(owned: Merges, root: int, text: np.ndarray, starts: np.ndarray, values: np.ndarray, room: int) -> int:
    """Add each `text[starts[k]:starts[k + 1]]` to a trie, with `values[k]`. Earlier texts get the quickest slots.

    `room` is how many nodes may be added. Return how many still may be, or a negative number if it was too few.
    """
    merges = borrow(owned)
    for number in range(len(values)):
        node, prefix = root, uint64(root)
        for at in range(starts[number], starts[number + 1]):
            prefix = _extend(prefix, int64(text[at]))
            parent, node = node, _edge_slot(merges, prefix, node, int64(text[at]))
            room -= merges.edges[2 * node] == 0
            if room < 0:
                return room
            merges.edges[2 * node] = (parent << 8 | text[at]) + 1
        if node != root:
            merges.edges[2 * node + 1] = values[number]
    return room


@kernel
def find_merges(owned: Merges, owned_workspace: Workspace, shortest_first: np.ndarray, ranks: np.ndarray) -> None:
    """Find the merge that makes each token, and fill every table of `Merges` other than the tries.

    `ranks` has, for each byte of `text`, the rank of the merge whose right half starts there. BPE makes a token in only
    one way, whatever surrounds it, so no other merge is kept.
    """
    merges, workspace = borrow(owned), borrow(owned_workspace)
    text, zero = workspace.text, int64(0)
    for token in shortest_first:
        start, size = merges.starts[token], _length(merges, token)
        copy(text, 0, merges.text, start, size)
        prefetch_path(merges, text, zero, size)
        shorter, _, node = longest_token(merges, MODEL, text, zero, size)
        merges.shorter[token] = shorter
        if size > (1 if merges.atoms_are_bytes else decode(text, zero)[1]):
            if _merge_plainly(merges, workspace, size) != 2:
                continue
            left, right = int64(workspace.symbols[0]), int64(workspace.symbols[1])
            gap = start + _length(merges, left)
            rank = ranks[gap]
            if rank == NO_RANK:
                continue
            key = _pair_key(left, right)
            slot, bit = _pair_slot(merges, key), _pair_bit(merges, key)
            merges.pairs[slot], merges.merged[slot] = key << uint64(RANK_BITS) | uint64(rank), token
            merges.maybe_pair[bit >> 3] |= 1 << (bit & 7)
            rises = IRREGULAR < _origin_rank(merges, left) < rank and IRREGULAR < _origin_rank(merges, right) < rank
            merges.origins[token] = ((rank if rises else IRREGULAR) << BITS | left) << BITS | right
            merges.crossed[merges.text[gap - 1] << 8 | merges.text[gap]] = True
        merges.edges[2 * node + 1] |= 1
