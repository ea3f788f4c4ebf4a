"""The two scans that NumPy cannot do in one pass."""

import numpy as np

from stages.epochs.kernels import cropped
from stages.native.jit import inline, kernel
from stages.windows.kernels import size_of

_NEWLINE = 10


@kernel
def longest_uses(
    windows: np.ndarray, numbers: np.ndarray, salts: np.ndarray, below: np.uint64, minimum: np.uint64
) -> np.ndarray:
    """For each of these windows, its targets under the salt that crops it least."""
    longest = np.empty(len(numbers), np.int64)
    for at in range(len(numbers)):
        number = np.uint64(numbers[at])
        window = windows[number]
        least = size_of(window)
        for salt in salts:
            least = min(least, cropped(window, number, salt, below, minimum))
            if least == 0:
                break
        longest[at] = size_of(window) - least
    return longest


@inline
def _advance(needle: np.ndarray, borders: np.ndarray, matched: int, byte: int) -> int:
    """One step of Knuth, Morris and Pratt's search. A whole match stays."""
    if matched == len(needle):
        return matched
    while matched and needle[matched] != byte:
        matched = borders[matched - 1]
    return matched + 1 if needle[matched] == byte else 0


@kernel
def phrase_tables(needle: np.ndarray, text: np.ndarray, text_bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The needle's borders, and how much of it each token matches when nothing is matched before it."""
    borders, openings = np.zeros(len(needle), np.int64), np.zeros(len(text_bounds) - 1, np.int32)
    for at in range(1, len(needle)):
        borders[at] = _advance(needle, borders, borders[at - 1], needle[at])
    for token in range(len(openings)):
        for at in range(text_bounds[token], text_bounds[token + 1]):
            openings[token] = _advance(needle, borders, np.int64(openings[token]), text[at])  # type: ignore[arg-type]
    return borders, openings


@kernel
def find_phrase(
    tokens: np.ndarray,
    offsets: np.ndarray,
    document_bounds: np.ndarray,
    needle: np.ndarray,
    text: np.ndarray,
    text_bounds: np.ndarray,
    borders: np.ndarray,
    openings: np.ndarray,
) -> np.ndarray:
    """For each document of a shard, the token in which the needle first ends, or -1.

    Token `t` stands for `text[text_bounds[t]:text_bounds[t + 1]]`, and a newline joins a document's sequences.
    """
    ends = np.full(len(document_bounds) - 1, -1, np.int64)
    for document in range(len(ends)):
        matched = 0
        for sequence in range(document_bounds[document], document_bounds[document + 1]):
            for at in range(offsets[sequence], offsets[sequence + 1]):
                token = tokens[at]
                if matched == 0:
                    matched = openings[token]
                else:
                    for byte in range(text_bounds[token], text_bounds[token + 1]):
                        matched = _advance(needle, borders, matched, text[byte])
                if matched == len(needle):
                    ends[document] = at
                    break
            if matched == len(needle):
                break
            matched = _advance(needle, borders, matched, _NEWLINE)
    return ends
