"""A cache of fixed size from short texts, words or phrases, to their ids.

Nearly all go into a table whose entry is four uint64: two of key, and two of ids. The key is up to 15 bytes of text,
then a byte with their count (4 bits), whether they are a word or a phrase (1), and the count of ids less one (3). A
text may have any of the four entries of its *bucket*, of which the most recently used comes first.

A longer text, or one with more ids, goes into a *log* that wraps around. Its record is a uint64 with the two sizes,
then the text, then the ids.
"""

from typing import NamedTuple

import numpy as np

from stages.native.pointers import Pointer, copy, fetch, int64, read, subroutine, uint64, write
from stages.tokenize.encoders.bpe.gaps import FIRST_WIDE_LEAD, LAST_WIDE_LEAD

BUCKET_BITS, INDEX_BITS, LOG_BYTES = 19, 18, 8 << 20
ENTRY, BUCKET = 4, 16  # in uint64
OVERFLOWS = 1 << 15
AHEAD = 32  # phrases whose buckets are on their way from memory
KEY_BYTES, ID_BYTES, LOGGED_BYTES = 15, 16, 96
PHRASE, WORD = uint64(0), uint64(1 << 60)
COUNT_SHIFT, WITHOUT_COUNT = uint64(61), uint64((1 << 61) - 1)
MIX_LOW, MIX_HIGH = uint64(0x9E3779B97F4A7C15), uint64(0xD6E8FEB86659FD93)
POSITION = (1 << 48) - 1
# By length, the bytes that count. Any longer text has the key of the empty word, which is never stored.
MASKS = np.frombuffer(b"".join((b"\xff" * (size % 16)).ljust(16, b"\0") for size in range(17)), uint64)


class Cache(NamedTuple):
    entries: np.ndarray  # uint64[1 << BUCKET_BITS, BUCKET]
    log: np.ndarray  # uint8[LOG_BYTES], and room for the last record to run on
    latest: np.ndarray  # int64[1 << INDEX_BITS]: by hash, 16 more bits of it and the position of a record
    overflowed: np.ndarray  # bool[OVERFLOWS]: by bucket, whether a short text may be in the log for its many ids
    logged: np.ndarray  # int64[1]: the position of the next record. It counts on where the log wraps

    @classmethod
    def new(cls) -> "Cache":
        words = np.zeros((BUCKET << BUCKET_BITS) + BUCKET, uint64)
        entries = words[-words.ctypes.data // 8 % BUCKET :][: BUCKET << BUCKET_BITS]  # aligned to a bucket
        log = np.empty(LOG_BYTES + 32 * LOGGED_BYTES, np.uint8)
        latest = np.zeros(1 << INDEX_BITS, int64)
        return cls(entries, log, latest, np.zeros(OVERFLOWS, bool), np.array([2 * LOG_BYTES]))


@subroutine
def _key(text: Pointer, at: int, size: int) -> tuple[int, int]:
    """Of a phrase of up to KEY_BYTES + 1. Reads 16 bytes."""
    low = read(text, at, uint64) & MASKS[uint64(2 * size)]
    return low, read(text, at + 8, uint64) & MASKS[uint64(2 * size + 1)] | uint64(size) << uint64(56)


@subroutine
def _bucket(low: int, high: int) -> int:
    """Its first uint64 in `entries`."""
    return int64((low * MIX_LOW + high * MIX_HIGH) >> uint64(64 - BUCKET_BITS)) * BUCKET


@subroutine
def _holds(entries: Pointer, entry: int, low: int, high: int) -> bool:
    return not (entries[entry] ^ low) | (entries[entry + 1] & WITHOUT_COUNT ^ high)


@subroutine
def _bring_forward(entries: Pointer, bucket: int, low: int, high: int) -> bool:
    """Make the text's entry the first of its bucket, if it is one of the others."""
    for entry in range(bucket + ENTRY, bucket + BUCKET, ENTRY):
        if _holds(entries, entry, low, high):
            found = entries[entry], entries[entry + 1], entries[entry + 2], entries[entry + 3]
            copy(entries, bucket + ENTRY, entries, bucket, 8 * (entry - bucket))
            entries[bucket], entries[bucket + 1], entries[bucket + 2], entries[bucket + 3] = found
            return True
    return False


@subroutine
def _put_first(entries: Pointer, bucket: int, width: int, ids: Pointer, out: int) -> int:
    """Write the ids of the bucket's first entry at `ids[out]`, and junk up to ID_BYTES. Gives the ids' end."""
    size = (int64(entries[bucket + 1] >> COUNT_SHIFT) + 1) * width
    copy(ids, out, entries, bucket + 2, ID_BYTES)
    return out + size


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
    """Not a long run of Han or kana, which seldom comes again."""
    return size <= KEY_BYTES or (size <= LOGGED_BYTES and not FIRST_WIDE_LEAD <= text[at + size - 3] <= LAST_WIDE_LEAD)


@subroutine
def fetch_phrases(cache: Cache, text: Pointer, cuts: Pointer, count: int, keys: Pointer) -> None:
    """Fill row `k` of `keys` for `text[cuts[k]:cuts[k + 1]]`, and start loading what the first ones will need."""
    for index in range(count):
        start, size = int64(cuts[index]), int64(cuts[index + 1] - cuts[index])
        if size > KEY_BYTES:
            fetch(cache.latest, _hash(text, start, size, PHRASE)[0])
            size = KEY_BYTES + 1
        low, high = _key(text, start, size)
        keys[3 * index], keys[3 * index + 1], keys[3 * index + 2] = low, high, _bucket(low, high)
        if index < AHEAD:
            fetch(cache.entries, int64(keys[3 * index + 2]))


@subroutine
def recall_phrases(
    entries: Pointer, keys: Pointer, index: int, count: int, width: int, ids: Pointer, out: int
) -> tuple[int, int]:
    """Write the ids of phrases from `index` on, up to one that the table lacks. Gives its index and the ids' end."""
    while index < count:
        fetch(entries, int64(keys[3 * (index + AHEAD) + 2]))
        low, high, bucket = keys[3 * index], keys[3 * index + 1], int64(keys[3 * index + 2])
        if not _holds(entries, bucket, low, high) and not _bring_forward(entries, bucket, low, high):
            break
        index, out = index + 1, _put_first(entries, bucket, width, ids, out)
    return index, out


@subroutine
def recall(cache: Cache, text: Pointer, at: int, size: int, kind: int, width: int, ids: Pointer, out: int) -> int:
    """Write the ids of `text[at:][:size]` at `ids[out]`. Gives their end, which is `out` if the cache lacks them."""
    if not _is_cached(text, at, size):
        return out
    if size <= KEY_BYTES:
        low, high = _key(text, at, size)
        entries, bucket = cache.entries, _bucket(low, high | kind)
        if _holds(entries, bucket, low, high | kind) or _bring_forward(entries, bucket, low, high | kind):
            return _put_first(entries, bucket, width, ids, out)
        if not cache.overflowed[bucket // BUCKET % OVERFLOWS]:
            return out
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
    low, high = _key(text, at, min(size, KEY_BYTES + 1))
    entries, bucket = cache.entries, _bucket(low, high | kind)
    if size <= KEY_BYTES and 0 < end - start <= ID_BYTES:
        copy(entries, bucket + ENTRY, entries, bucket, 8 * (BUCKET - ENTRY))
        count = uint64((end - start >> (width >> 1)) - 1) << COUNT_SHIFT
        entries[bucket], entries[bucket + 1] = low, high | kind | count
        copy(entries, bucket + 2, ids, start, ID_BYTES)
    else:
        cache.overflowed[bucket // BUCKET % OVERFLOWS] |= size <= KEY_BYTES
        slot, check = _hash(text, at, size, kind)
        cache.latest[slot], record = check | cache.logged[0], cache.logged[0] & LOG_BYTES - 1
        write(cache.log, record, kind | uint64(size << 16 | end - start))
        copy(cache.log, record + 8, text, at, size)
        copy(cache.log, record + 8 + size, ids, start, end - start)
        cache.logged[0] += 8 + size + end - start
