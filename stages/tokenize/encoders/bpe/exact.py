"""Encode any text by the steps of `tokenizers`.

1. Find the added tokens that are matched in raw text, and normalize the text between them.
2. Find the added tokens that are matched in normalized text.
3. Split what is left into words, and merge each word.
"""

from stages.native.jit import inlined_subroutine, subroutine
from stages.native.nfc import Nfc, normalize
from stages.native.pointers import Pointer, between, copy, int64, lowest_bit
from stages.native.utf8 import SPACE, before, decode
from stages.tokenize.encoders.bpe.cache import KEY_BYTES, WORD, recall, remember
from stages.tokenize.encoders.bpe.gaps import is_spanned
from stages.tokenize.encoders.bpe.merges import (
    BITS,
    ID_MASK,
    MODEL,
    NONE,
    NORMALIZED_ADDED,
    RAW_ADDED,
    get_id,
    longest_token,
    merge,
    prefetch_path,
    put_id,
)
from stages.tokenize.encoders.bpe.rules import ALWAYS, FIRST
from stages.tokenize.encoders.bpe.splits import LF, WHITE, skip, word_end
from stages.tokenize.encoders.bpe.tables import STRIPS_LEFT, STRIPS_RIGHT, Scratch, Tables

START = int64(1)  # where normalized text starts in its buffer, which leaves room for a prefix space


@subroutine
def encode_exactly(
    tables: Tables, scratch: Scratch, data: Pointer, at: int, end: int, first: bool, ids: Pointer, out: int
) -> tuple[int, bool]:
    """Write the ids of `data[at:end]` at `ids[out]`. `first` says that `at` is the start of a text, and not a cut.

    Return the end of the ids, and whether they are *settled*, which means that no following phrase could change them.
    """
    rules, text = tables.rules, scratch.normalized
    # `phrases` takes white space beyond ASCII for visible text. So a cut after it, or after it and an LF, is unsafe.
    last = end - (data[end - 1] == LF and end - at > 1)
    settled = data[last - 1] < 0x80 or not tables.classes[decode(data, before(data, last))[0]] & WHITE
    fresh = first  # true at the start of the text and just after an added token
    while at < end:
        raw_token, stop, resume, reaches_end = _find_added(tables, RAW_ADDED, data, at, end)
        settled &= not reaches_end
        if raw_token != NONE and tables.strips[raw_token] & STRIPS_LEFT:
            while stop > at and tables.classes[decode(data, before(data, stop))[0]] & WHITE:
                stop = before(data, stop)
        if raw_token != NONE and tables.strips[raw_token] & STRIPS_RIGHT:
            resume = skip(tables.classes, data, resume, end, WHITE)

        low, size = START, _normalize(tables, tables.nfc, scratch, data, at, stop, fresh) if stop > at else START
        settled &= raw_token != NONE or not tables.merges_with_space[text[size - 1]]
        while low < size:
            token, high, after, reaches_end = _find_added(tables, NORMALIZED_ADDED, text, low, size)
            settled &= raw_token != NONE or not reaches_end
            wants_prefix = fresh and (rules.prefix == ALWAYS or (rules.prefix == FIRST and first))
            if wants_prefix and low < high and text[low] != SPACE:
                low -= 1
                text[low] = SPACE
            while low < high:
                word = word_end(rules, tables.long_split, tables.classes, text, low, high)
                # A phrase of one word is about to be cached as a phrase.
                alone = low == START and word == size and not fresh
                low, out = word, _encode_word(tables, scratch, low, word, not alone, ids, out)
            if token != NONE:
                out, fresh, first = put_id(tables.merges, ids, out, token), True, False
            low = after

        if raw_token != NONE:
            out, fresh, first = put_id(tables.merges, ids, out, raw_token), True, False
        at = resume
    return out, settled


@subroutine
def _find_added(tables: Tables, root: int, text: Pointer, at: int, end: int) -> tuple[int, int, int, bool]:
    """Find the leftmost added token, and the longest of those that start there.

    Return its id, its start and its end, or NONE and `end` twice; and whether some added token might reach `end`.
    """
    reaches_end, row = False, (root - RAW_ADDED) * 258
    least, most = tables.starts_added[row + 256], tables.starts_added[row + 257]
    while at < end and least <= most:
        skipped = lowest_bit(between(text, at, least, most)) if at + 64 <= end else 0
        if not skipped and tables.starts_added[row + text[at]]:
            token, stop, node = longest_token(tables.merges, root, text, at, end)
            reaches_end |= node != NONE
            if token != NONE:
                return token, at, stop, reaches_end
        at += max(skipped, 1)
    return NONE, end, end, reaches_end


@subroutine
def _normalize(tables: Tables, nfc: Nfc | None, scratch: Scratch, data: Pointer, at: int, end: int, fresh: bool) -> int:
    """Normalize text into `scratch.normalized[START:]`, and return its end. U+2581 becomes a plain space."""
    text, out = scratch.normalized, START
    if nfc is not None:  # for an argument that is None, numba leaves this branch out
        return normalize(nfc, data, at, end, scratch.spare, text, out)
    if not tables.rules.meta_space:
        copy(text, out, data, at, end - at)
        return out + end - at
    if fresh and tables.rules.prepends:
        text[out] = SPACE
        out += 1
    while at < end:
        if data[at] == 0xE2 and data[at + 1] == 0x96 and data[at + 2] == 0x81:
            text[out], at = SPACE, at + 3
        else:
            text[out], at = data[at], at + 1
        out += 1
    return out


@inlined_subroutine
def _encode_word(tables: Tables, scratch: Scratch, at: int, end: int, cached: bool, ids: Pointer, out: int) -> int:
    merges, text = tables.merges, scratch.normalized
    if end - at == 1 and merges.atoms_are_bytes and merges.byte_ids[text[at]] != NONE:
        return put_id(merges, ids, out, int64(merges.byte_ids[text[at]]))
    after = recall(scratch.cache, text, at, end - at, WORD, ids, out) if cached else out
    if after > out:
        return after
    node = NONE
    if tables.ignore_merges:
        prefetch_path(merges, text, at, end)
        node = longest_token(merges, MODEL, text, at, end)[2]
    if node != NONE and merges.edges[2 * node + 1]:
        after = put_id(merges, ids, out, int64(merges.edges[2 * node + 1] >> 1) - 1)
    elif tables.lacks_bytes and _has_unknown_byte(merges.byte_ids, text, at, end):
        # The library leaves out a byte that has no token, and merges across the gap.
        kept = at
        for index in range(at, end):
            scratch.spare[kept] = text[index]
            kept += merges.byte_ids[text[index]] != NONE
        after = merge(merges, scratch.workspace, scratch.spare, at, kept, ids, out)
    else:
        after = _merge_fragments(tables, scratch, text, at, end, ids, out)
    if cached:
        remember(scratch.cache, text, at, end - at, WORD, ids, out, after)
    return after


@subroutine
def _has_unknown_byte(byte_ids: Pointer, text: Pointer, at: int, end: int) -> bool:
    signs = 0
    for index in range(at, end):
        signs |= byte_ids[text[index]]
    return signs < 0


@inlined_subroutine
def _merge_fragments(tables: Tables, scratch: Scratch, text: Pointer, at: int, end: int, ids: Pointer, out: int) -> int:
    """Merge a long word in *fragments*, which are the parts between the gaps that no token spans.

    In a script that the vocabulary hardly knows, most fragments are one character with at most three ids.
    `scratch.characters` caches those ids, each plus one, packed into an int64.
    """
    merges = tables.merges
    if end - at <= KEY_BYTES and text[end - 1] < 0x80:
        return merge(merges, scratch.workspace, text, at, end, ids, out)
    while at < end:
        point, second = decode(text, at)
        left, stop = point, second
        while stop < end and merges.crossed[text[stop - 1] << 8 | text[stop]]:
            right, after = decode(text, stop)
            if not is_spanned(tables.gaps, text, stop, left, right):
                break
            left, stop = right, after
        is_character = stop == second and point < 0x10000
        packed = scratch.characters[point] if is_character else 0
        if packed:
            for _ in range(3):  # without a branch
                out = put_id(merges, ids, out, (packed & ID_MASK) - 1) - (packed == 0) * merges.width
                packed >>= BITS
        else:
            after = merge(merges, scratch.workspace, text, at, stop, ids, out)
            if is_character:
                for place in range(after - merges.width, out - 1, -merges.width):
                    packed = packed << BITS | get_id(merges, ids, place) + 1
                scratch.characters[point] = packed
            out = after
        at = stop
    return out
