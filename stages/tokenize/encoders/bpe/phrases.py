"""Run the main loop of the BPE kernel: cut text into phrases, and look each one up in the cache.

Vector instructions find the cuts, which are places where every covered split ends a word:

- before a space that follows no white space;
- before the last space of an indent, unless what follows is a digit or may start an added token;
- within ASCII, after a run of letters, unless an apostrophe or the end of a special token's alias follows;
- at both ends of a run of digits, unless white space precedes, and between digits that the tokenizer keeps apart;
- before a letter or digit that starts a line, if the line before ends in no white space.

`gaps` adds the cuts in Chinese and Japanese. A phrase that the cache lacks goes to `exact`, which also says whether the
cut after it holds: an added token might span it, for example. If it does not hold, the phrase is extended. Text is cut
a block at a time, so that many look-ups wait for memory together.
"""

import numpy as np

from stages.native.jit import kernel, subroutine
from stages.native.nfc import GROWTH
from stages.native.pointers import Pointer, between, borrow, copy, count_bits, int64, lowest_bit, uint64
from stages.native.spans import Spans, read_only
from stages.native.utf8 import SPACE
from stages.tokenize.encoders.bpe.cache import PHRASE, prepare_keys, recall, recall_phrases, remember
from stages.tokenize.encoders.bpe.exact import encode_exactly
from stages.tokenize.encoders.bpe.gaps import FIRST_WIDE_LEAD, LAST_WIDE_LEAD, is_wide_cut
from stages.tokenize.encoders.bpe.merges import NONE, put_id
from stages.tokenize.encoders.bpe.splits import APOSTROPHE, LF
from stages.tokenize.encoders.bpe.tables import BLOCK, PADDING, Scratch, Tables

ONE, TOP = uint64(1), uint64(63)


def encode_spans(
    tables: Tables, scratch: Scratch, spans: Spans, bos: int | None, eos: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Encode the texts into a buffer sized for the worst case. Pages that stay untouched cost nothing."""
    sizes, growth = spans.ends - spans.starts, GROWTH if tables.rules.nfc else 1
    # A normalized byte gives at most one id, and at most one prefix space comes before it.
    most = (growth + tables.has_prefix) * int(sizes.sum()) + 2 * len(spans)
    ids, offsets = np.empty(most + PADDING, f"<u{tables.merges.width}"), np.zeros(len(spans) + 1, np.int64)
    if (room := growth * int(sizes.max(initial=0)) + PADDING) > len(scratch.normalized):
        scratch = scratch._replace(normalized=np.empty(room, np.uint8), spare=np.empty(room, np.uint8))
    data, starts, ends = map(read_only, (spans.data, spans.starts, spans.ends))
    before, after = (NONE if token is None else token for token in (bos, eos))
    _encode(tables, scratch, data, starts, ends, before, after, ids.view(np.uint8), offsets)
    ids.resize(offsets[-1], refcheck=False)
    return ids, offsets


@kernel
def _encode(
    owned_tables: Tables,
    owned_scratch: Scratch,
    owned_data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    bos: int,
    eos: int,
    owned_ids: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Write the ids of all texts as bytes into `owned_ids`, and where each text's ids end into `offsets`."""
    tables, scratch, data, ids = borrow(owned_tables), borrow(owned_scratch), borrow(owned_data), borrow(owned_ids)
    cache, block, cuts, keys, width = scratch.cache, scratch.block, scratch.cuts, scratch.keys, tables.merges.width
    out = int64(0)
    for number in range(len(starts)):
        if bos != NONE:
            out = put_id(tables.merges, ids, out, bos)
        at, end = starts[number], ends[number]
        while at < end:
            base, count = at, _cut_block(tables, scratch, data, at, end)
            prepare_keys(cache, block, cuts, count, keys)
            index, first = int64(0), tables.has_prefix and at == starts[number]
            while True:
                if not first:
                    index, out = recall_phrases(cache.log, keys, index, count, ids, out)
                at = base + cuts[index]
                if count and index == count:
                    break

                stop = base + cuts[index + 1] if count else _next_cut(tables, data, at + 1, end)
                cached = count > 0 and not first
                after = recall(cache, block, at - base, stop - at, PHRASE, ids, out) if cached else out
                while after == out:
                    after, settled = encode_exactly(tables, scratch, data, at, stop, first, ids, out)
                    if settled and cached:
                        remember(cache, block, at - base, stop - at, PHRASE, ids, out, after)
                    if settled or stop == end:
                        break
                    # Doubling keeps the time linear.
                    stop, cached, after = _next_cut(tables, data, 2 * stop - at, end), False, out
                at, out, first = stop, after, False
                while index < count and base + cuts[index] < at:
                    index += 1
                if base + cuts[index] != at:
                    break
        if eos != NONE:
            out = put_id(tables.merges, ids, out, eos)
        offsets[number + 1] = out >> (width >> 1)


@subroutine
def _cut_block(tables: Tables, scratch: Scratch, data: Pointer, at: int, end: int) -> int:
    """Copy up to BLOCK bytes into `block`, and count its whole phrases. Phrase `k` is `block[cuts[k]:cuts[k + 1]]`."""
    block, cuts, size = scratch.block, scratch.cuts, min(end - at, BLOCK)
    copied = min(end - at, BLOCK + 2)  # with all of a wide letter that starts in the block
    copy(block, 0, data, at, copied)
    short_cuts = ~uint64(0) if tables.has_short_cuts else uint64(0)
    indents = ~uint64(0) if tables.cuts_indents else uint64(0)
    between_digits = ~uint64(0) if tables.cuts_digits else uint64(0)
    count = 0
    letters = digits = visible = plain = wide = line_ends = uint64(0)  # masks of the previous 64 bytes
    cuts[0] = block[copied] = 0
    for start in range(0, size, 64):
        after_letter, letters = _shifted(letters, between(block, start, 0x41, 0x5A) | between(block, start, 0x61, 0x7A))
        after_digit, digits = _shifted(digits, between(block, start, 0x30, 0x39))
        after_visible, visible = _shifted(visible, between(block, start, SPACE + 1, 0xFF))
        after_plain, plain = _shifted(plain, between(block, start, 0, 0x7F))
        found = after_letter & plain & ~letters & ~between(block, start, APOSTROPHE, APOSTROPHE)
        found &= ~between(block, start, tables.alias_end, tables.alias_end)
        found |= (after_digit ^ digits) & plain & after_plain & after_visible
        ends_indent = between(block, start + 1, SPACE + 1, 0x7F) & ~between(block, start + 1, 0x30, 0x39) & indents
        ends_indent &= ~between(block, start + 1, tables.first_opener, tables.last_opener)
        found = found & short_cuts | (after_visible | ends_indent) & between(block, start, SPACE, SPACE)
        after_line_end, line_ends = _shifted(line_ends, between(block, start, LF, LF) & after_visible)
        found |= after_line_end & (letters | digits) & indents
        found |= after_digit & digits & between_digits
        inside = (ONE << uint64(size - start)) - ONE if size - start < 64 else ~uint64(0)
        found &= inside & ~uint64(start == 0)
        beside_wide, wide = wide >> uint64(61), between(block, start, FIRST_WIDE_LEAD, LAST_WIDE_LEAD)
        beside_wide = (beside_wide | wide | wide << uint64(3)) & inside & ~uint64(7 * (start == 0))
        while beside_wide:
            bit = lowest_bit(beside_wide)
            found |= uint64(is_wide_cut(tables.gaps, block, start + bit)) << uint64(bit)
            beside_wide &= beside_wide - ONE
        written, count = count, count + count_bits(found)
        while written < count:  # 16 at a time, of which the last may be junk, so that the branch is predictable
            for _ in range(16):
                written += 1
                cuts[written] = start + lowest_bit(found)
                found &= found - ONE
    cuts[count + 1] = size
    return count + (at + size == end)


@subroutine
def _shifted(before: int, bits: int) -> tuple[int, int]:
    """Return a mask in which each byte has its predecessor's bit, and `bits` itself for the next round."""
    return bits << ONE | before >> TOP, bits


@subroutine
def _next_cut(tables: Tables, data: Pointer, at: int, end: int) -> int:
    """Return the first cut from `at` on, or `end`."""
    while at < end and not tables.is_cut[data[at - 1] << 8 | data[at]]:
        at += 1
    return min(at, end)
