"""SHA-256 of many short messages at once (FIPS 180-4). Each step runs across a row of messages, which the compiler
turns into vector instructions. Calling hashlib for each document id would hold the GIL and cost far more."""

import math

import numpy as np

from stages.native.jit import inline, kernel
from stages.native.spans import read_only

u32, u64 = np.uint32, np.uint64
_LANES = 64
_PRIMES = [n for n in range(2, 312) if all(n % divisor for divisor in range(2, n))]
# The first 32 bits of the fractions of the primes' square and cube roots. Float64 holds 17 bits more than these need.
_START = np.array([int(math.sqrt(prime) % 1 * 2**32) for prime in _PRIMES[:8]], u32)
_ROUND = np.array([int(math.cbrt(prime) % 1 * 2**32) for prime in _PRIMES], u32)


@inline
def _rotate(x: np.uint32, by: int) -> np.uint32:
    return u32(u32(x) >> u32(by) | u32(x) << u32(32 - by))


@inline
def _compress(state: np.ndarray, schedule: np.ndarray, rounds: np.ndarray) -> None:
    """All are flat tables with a row of `_LANES` values for each word. `schedule` starts with the block."""
    for t in range(16, 64):
        for lane in range(_LANES):
            at = t * _LANES + lane
            x, y = schedule[u64(at - 15 * _LANES)], schedule[u64(at - 2 * _LANES)]
            low = _rotate(x, 7) ^ _rotate(x, 18) ^ u32(x >> u32(3))
            high = _rotate(y, 17) ^ _rotate(y, 19) ^ u32(y >> u32(10))
            schedule[u64(at)] = schedule[u64(at - 16 * _LANES)] + low + schedule[u64(at - 7 * _LANES)] + high
    # A round makes a new `a` and a new `e`, and the other six are older ones. So `rounds` keeps the history of both:
    # `a` in its even rows and `e` in its odd ones.
    for word in range(8):
        for lane in range(_LANES):
            rounds[u64((6 - word % 4 * 2 + word // 4) * _LANES + lane)] = state[u64(word * _LANES + lane)]
    for t in range(64):
        row = rounds[2 * t * _LANES :]
        words = schedule[t * _LANES :]
        for lane in range(_LANES):
            d, h, c, g = row[lane], row[_LANES + lane], row[2 * _LANES + lane], row[3 * _LANES + lane]
            b, f, a, e = row[4 * _LANES + lane], row[5 * _LANES + lane], row[6 * _LANES + lane], row[7 * _LANES + lane]
            first = h + (_rotate(e, 6) ^ _rotate(e, 11) ^ _rotate(e, 25)) + (g ^ e & (f ^ g)) + _ROUND[t] + words[lane]
            second = (_rotate(a, 2) ^ _rotate(a, 13) ^ _rotate(a, 22)) + (a & b | c & (a | b))
            row[8 * _LANES + lane], row[9 * _LANES + lane] = first + second, d + first
    for word in range(8):
        for lane in range(_LANES):
            state[u64(word * _LANES + lane)] += rounds[u64((134 - word % 4 * 2 + word // 4) * _LANES + lane)]


def leading_words(prefix: np.ndarray, data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Hash `prefix` followed by each span of `data`. Return each digest's first 8 bytes, big-endian, as uint64."""
    result = np.empty(len(starts), np.uint64)
    state, schedule, rounds = (np.zeros(rows * _LANES, u32) for rows in (8, 64, 136))
    hash_spans(prefix, read_only(data), starts, ends, state, schedule, rounds, result)
    return result


@kernel
def hash_spans(
    prefix: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    state: np.ndarray,
    schedule: np.ndarray,
    rounds: np.ndarray,
    result: np.ndarray,
) -> None:
    """Fill the `result` of `leading_words`. The three arrays before it are those that `_compress` works in."""
    for first in range(0, len(starts), _LANES):
        lanes, most_blocks = min(_LANES, len(starts) - first), 1
        for at in range(8 * _LANES):
            state[at] = _START[at // _LANES]
        block = 0
        while block < most_blocks:
            for at in range(16 * _LANES):
                schedule[at] = 0
            for lane in range(lanes):
                start = starts[first + lane] - len(prefix)
                size = ends[first + lane] - start
                for at in range(64 * block, min(64 * block + 64, size + 1)):
                    byte = 0x80 if at == size else prefix[at] if at < len(prefix) else data[start + at]
                    schedule[u64((at & 63) // 4 * _LANES + lane)] |= byte << 24 - 8 * (at & 3)
                most_blocks = max(most_blocks, (size + 72) // 64)
                if block + 1 == (size + 72) // 64:
                    schedule[14 * _LANES + lane], schedule[15 * _LANES + lane] = size >> 29, size << 3
            _compress(state, schedule, rounds)
            block += 1
            for lane in range(lanes):
                if block == (len(prefix) + ends[first + lane] - starts[first + lane] + 72) // 64:
                    result[first + lane] = u64(state[lane]) << u64(32) | u64(state[_LANES + lane])
