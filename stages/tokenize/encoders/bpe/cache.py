"""Remember the ids of short texts, which are words or phrases, in a cache of fixed size.

Each text's *record* is appended to a *log*. Frequent texts come first, so they lie close together, and the processor's
own caches hold them. A full cache takes no more, and its owner replaces it by an empty one.

A record starts with a *key* of two uint64, which its ids follow. The key is the text, padded to 15 bytes with 0xFF,
which UTF-8 never has. Its last byte holds the size of the ids (7 bits), and whether the text is a word or a phrase. A
longer text has its hash and length as its key, and is stored after its ids.

The *index* finds a record by its key's hash. A *bucket* of the index has eight slots, and a slot holds further bits of
the hash, the *tag*, and the record's place. The index only suggests a record: a hit always compares the whole text.

Threads share a cache without a lock. Each claims a *page* of the log for its records, and enters a record in the index
only when it is complete. A record never changes after that, so whichever slot a thread reads leads to a whole record.
"""

from typing import NamedTuple

import numpy as np

from stages.native.jit import inlined_subroutine, subroutine
from stages.native.pointers import Pointer, claim, copy, int64, lowest_bit, prefetch, publish, read, tagged, uint64
from stages.tokenize.encoders.bpe.gaps import FIRST_WIDE_LEAD, LAST_WIDE_LEAD

BUCKET_BITS, PLACE_BITS = 18, 21
TAG_BITS, SLOTS, LAST_SLOT = 32 - PLACE_BITS, 8, uint64(1 << 7)
STEP = 4  # a record starts at a multiple of so many uint64
PAGE, LOG_END = 1 << 10, STEP << PLACE_BITS
KEY_BYTES, MOST_TEXT_BYTES, MOST_ID_BYTES = 15, 128, 254
PHRASE, WORD = uint64(0), uint64(1 << 56)
SIZE_SHIFT, WITHOUT_SIZE = uint64(56), uint64((1 << 57) - 1)  # the size is even, so its lowest bit is free for the kind
IS_LONG = uint64(0xFE)  # another byte that UTF-8 never has
MIX_LOW, MIX_HIGH = uint64(0x9E3779B97F4A7C15), uint64(0xD6E8FEB86659FD93)
# For each length, the padding of a key. A phrase that is too long is all padding, which no record's key is.
KEY_PADDING = np.frombuffer(b"".join(bytes(size % 16).ljust(16, b"\xff") for size in range(17)), uint64)
WITHOUT_LAST_BYTE = uint64((1 << 56) - 1)


class Cache(NamedTuple):
    slots: np.ndarray  # uint32[1 << BUCKET_BITS, SLOTS]. An empty one leads to the first record, which matches nothing
    log: np.ndarray  # uint64[LOG_END]
    claimed: np.ndarray  # int64[1]: where the next free page starts
    own_end: np.ndarray  # int64[1], one for each thread: where its next record goes

    @classmethod
    def new(cls) -> "Cache":
        # With `np.zeros`, each page would fault twice: when it is first read, and when it is first written.
        slots = _aligned(np.full((SLOTS << BUCKET_BITS) + 16, 0, np.uint32))[: SLOTS << BUCKET_BITS]
        log = _aligned(np.empty(LOG_END + 8, uint64))[:LOG_END]
        log[:STEP] = IS_LONG
        return cls(slots, log, np.array([PAGE]), np.empty(0, int64))

    def for_a_thread(self) -> "Cache":
        """Return the same cache, with a full page as the thread's own, so that its first record claims one."""
        return self._replace(own_end=np.array([PAGE - 1]))

    @property
    def is_full(self) -> bool:
        return bool(self.claimed[0] >= LOG_END)


def _aligned(array: np.ndarray) -> np.ndarray:
    """Skip to the start of a line of the processor's cache."""
    return array[-array.ctypes.data % 64 // array.itemsize :]


@subroutine
def _short_key(text: Pointer, at: int, size: int) -> tuple[int, int]:
    """Return the two halves of the key of a phrase of up to KEY_BYTES + 1 bytes. This reads 16 bytes."""
    low = read(text, at, uint64) | KEY_PADDING[uint64(2 * size)]
    return low, (read(text, at + 8, uint64) | KEY_PADDING[uint64(2 * size + 1)]) & WITHOUT_LAST_BYTE


@subroutine
def _eight(text: Pointer, at: int, left: int) -> int:
    """Read eight bytes of a text of which `left` bytes remain, padded."""
    return read(text, at, uint64) | KEY_PADDING[uint64(2 * min(left, 8))]


@subroutine
def _key(text: Pointer, at: int, size: int) -> tuple[int, int]:
    """Return the two halves of the key of any phrase."""
    if size <= KEY_BYTES:
        return _short_key(text, at, size)
    mixed = uint64(0)
    for start in range(0, size, 8):
        mixed = (mixed ^ mixed >> uint64(29) ^ _eight(text, at + start, size - start)) * MIX_LOW
    return mixed, uint64(size << 8) | IS_LONG


@subroutine
def _hash(low: int, high: int) -> int:
    """Return a key's bucket and tag, as one number."""
    return int64((low * MIX_LOW + high * MIX_HIGH) >> uint64(64 - BUCKET_BITS - TAG_BITS))


@subroutine
def _bucket(hashed: int) -> int:
    return (hashed >> TAG_BITS) * SLOTS


@subroutine
def _likely_record(slots: Pointer, hashed: int) -> int:
    """Return the start of the only record that may have a key with this hash. This does not branch."""
    found = tagged(slots, _bucket(hashed), PLACE_BITS, hashed & (1 << TAG_BITS) - 1)
    return (int64(slots[_bucket(hashed) + lowest_bit(found | LAST_SLOT)]) & (1 << PLACE_BITS) - 1) * STEP


@subroutine
def _holds(log: Pointer, record: int, low: int, high: int) -> bool:
    return not (log[record] ^ low) | (log[record + 1] & WITHOUT_SIZE ^ high)


@subroutine
def _id_bytes(log: Pointer, record: int) -> int:
    return int64(log[record + 1] >> SIZE_SHIFT) & MOST_ID_BYTES


@subroutine
def _text_words(size: int) -> int:
    """Count the uint64 that a text takes after its record's ids."""
    return size + 7 >> 3 if size > KEY_BYTES else 0


@subroutine
def _write_ids(log: Pointer, record: int, ids: Pointer, out: int) -> int:
    """Write a record's ids at `ids[out]`, and return their end. It writes at least 16 bytes."""
    size = _id_bytes(log, record)
    copy(ids, out, log, record + 2, 16)
    if size > 16:
        copy(ids, out, log, record + 2, size)
    return out + size


@subroutine
def _is_cacheable(text: Pointer, at: int, size: int) -> bool:
    """Tell whether a text is worth caching. A long run of Han or kana seldom comes again."""
    return size <= KEY_BYTES or (
        size <= MOST_TEXT_BYTES and not FIRST_WIDE_LEAD <= text[at + size - 3] <= LAST_WIDE_LEAD
    )


@inlined_subroutine
def prepare_keys(cache: Cache, text: Pointer, cuts: Pointer, count: int, keys: Pointer) -> None:
    """Write each phrase's key and likely record into a row of `keys`. Each loop prefetches what the next one reads."""
    slots, log = cache.slots, cache.log
    for index in range(count):
        start, size = int64(cuts[index]), int64(cuts[index + 1] - cuts[index])
        low, high = _short_key(text, start, min(size, KEY_BYTES + 1))
        hashed = _hash(low, high) if size <= KEY_BYTES else _hash(*_key(text, start, size))
        keys[3 * index], keys[3 * index + 1], keys[3 * index + 2] = low, high, hashed
        prefetch(slots, _bucket(hashed))
    for index in range(count):
        keys[3 * index + 2] = record = _likely_record(slots, int64(keys[3 * index + 2]))
        prefetch(log, record)


@subroutine
def recall_phrases(log: Pointer, keys: Pointer, index: int, count: int, ids: Pointer, out: int) -> tuple[int, int]:
    """Write the ids of the phrases from `index` on. Return the index of the first miss, and the end of the ids."""
    while index < count and _holds(log, int64(keys[3 * index + 2]), keys[3 * index], keys[3 * index + 1]):
        index, out = index + 1, _write_ids(log, int64(keys[3 * index + 2]), ids, out)
    return index, out


@subroutine
def recall(cache: Cache, text: Pointer, at: int, size: int, kind: int, ids: Pointer, out: int) -> int:
    """Write the cached ids of `text[at:][:size]` at `ids[out]`. Return their end, which is `out` on a miss."""
    if not _is_cacheable(text, at, size):
        return out
    low, high = _key(text, at, size)
    log, record = cache.log, _likely_record(cache.slots, _hash(low, high | kind))
    if not _holds(log, record, low, high | kind):
        return out
    stored = record + 2 + (_id_bytes(log, record) + 7 >> 3)
    for word in range(_text_words(size)):
        if log[stored + word] != _eight(text, at + 8 * word, size - 8 * word):
            return out
    return _write_ids(log, record, ids, out)


@subroutine
def remember(cache: Cache, text: Pointer, at: int, size: int, kind: int, ids: Pointer, start: int, end: int) -> None:
    """Store `ids[start:end]` as the ids of `text[at:][:size]`, if that text is worth caching and there is room."""
    if not _is_cacheable(text, at, size) or end - start > MOST_ID_BYTES:
        return
    slots, log, before_text = cache.slots, cache.log, 2 + (end - start + 7 >> 3)
    words, record = before_text + _text_words(size) + STEP - 1 & -STEP, cache.own_end[0]
    if record % PAGE + words >= PAGE:
        record = claim(cache.claimed, PAGE)
        if record >= LOG_END:
            return
    cache.own_end[0] = record + words
    low, high = _key(text, at, size)
    log[record], log[record + 1] = low, high | kind | uint64(end - start) << SIZE_SHIFT
    copy(log, record + 2, ids, start, end - start)
    for word in range(_text_words(size)):
        log[record + before_text + word] = _eight(text, at + 8 * word, size - 8 * word)
    hashed = _hash(low, high | kind)
    bucket, tag = _bucket(hashed), hashed & (1 << TAG_BITS) - 1
    usable = tagged(slots, bucket, PLACE_BITS, tag) | tagged(slots, bucket, PLACE_BITS, 0) | LAST_SLOT
    publish(slots, bucket + lowest_bit(usable), tag << PLACE_BITS | record // STEP)
