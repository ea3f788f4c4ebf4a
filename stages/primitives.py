"""The frozen functions behind every choice. None of them is left to a library's random generator."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

G = 0x9E3779B97F4A7C15
WRAP = 1 << 64
_WORDS_AT_ONCE = 1 << 14  # the words and their draws stay in the second-level cache


def h(label: str, ids: Iterable[bytes]) -> np.ndarray:
    """For each id, the first 8 bytes, big-endian, of SHA-256 over the label, a NUL and the id."""
    prefix, sha256 = label.encode() + b"\0", hashlib.sha256
    digests = b"".join([sha256(prefix + id).digest() for id in ids])
    return np.frombuffer(digests, ">u8")[::4].astype(np.uint64)


def shuffle(array: np.ndarray, entropy: Sequence[int]) -> None:
    """Fisher-Yates in place, from the top, with masked rejection on the words of PCG64."""
    from stages.kernels.shuffle import draw_partners, swap_down

    words = np.random.PCG64(list(entropy))
    partners = np.empty(2 * _WORDS_AT_ONCE, np.uint64)
    top = len(array) - 1
    while top > 0:
        count = draw_partners(words.random_raw(min(_WORDS_AT_ONCE, top + 8)), top, partners)
        swap_down(array, top, partners[:count])
        top -= count
