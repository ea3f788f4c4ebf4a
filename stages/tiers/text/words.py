"""What a word is, by frozen Unicode tables, so that no Python release changes it.

A word is a run of letters, marks and digits, with its case folded. In a script that is written without spaces, each
character is a word. All else only parts words.

>>> len(words_of(Spans.of(["It's 3.5 公里!"])).values)  # it, s, 3, 5, 公, 里
6
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from stages.native import unicode
from stages.native.spans import Spans, read_only
from stages.tiers.text import kernels

SIMILARITY_RUN = 5  # words

_UNSPACED_SCRIPTS = (
    "Han Hiragana Katakana Bopomofo Yi Thai Lao Khmer Myanmar Tai_Le New_Tai_Lue Tai_Tham Tai_Viet Javanese Balinese"
)
_KANA_LENGTH_MARKS = [0x30FC, 0xFF70]  # they belong to no one script
_VARIATION_SELECTORS = [*range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)]  # marks that only choose a glyph


@cache
def folding_table() -> np.ndarray:
    """uint64[code points]: 0 outside words, and else up to three folded code points of 21 bits, the first lowest. The
    top bit marks a character that is a word by itself."""
    in_word = unicode.table(["L", "M", "N"]) > 0
    in_word[_VARIATION_SELECTORS] = False
    alone = unicode.table([f"Script={script}" for script in _UNSPACED_SCRIPTS.split()]) > 0
    alone[_KANA_LENGTH_MARKS] = True
    points = np.flatnonzero(in_word)
    table = np.zeros(len(in_word), np.uint64)
    table[points] = points.astype(np.uint64) | alone[points].astype(np.uint64) << np.uint64(63)
    for point, folded in unicode.mapping("casefold").items():
        if in_word[point]:
            table[point] = sum(part << 21 * at for at, part in enumerate(folded))
    return table


@dataclass(frozen=True)
class Hashes:
    """Those of text `i` are `values[bounds[i]:bounds[i + 1]]`."""

    values: np.ndarray  # uint64
    bounds: np.ndarray  # int64[texts + 1]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.bounds)

    def select(self, texts: np.ndarray) -> "Hashes":
        """`texts` is bool[texts]."""
        return Hashes(self.values[np.repeat(texts, self.sizes)], np.append(0, np.cumsum(self.sizes[texts])))


def words_of(texts: Spans) -> Hashes:
    words = np.empty(int((texts.ends - texts.starts).sum()) // 2 + len(texts) + 1, np.uint64)
    bounds = np.zeros(len(texts) + 1, np.int64)
    kernels.hash_words(read_only(texts.data), texts.starts, texts.ends, folding_table(), words, bounds)
    return Hashes(words[: bounds[-1]], bounds)


def runs_of(words: Hashes, n: int) -> Hashes:
    runs, bounds = np.empty_like(words.values), np.zeros_like(words.bounds)
    kernels.hash_runs(words.values, words.bounds, n, runs, bounds)
    return Hashes(runs[: bounds[-1]], bounds)


def distinct_runs(words: Hashes) -> Hashes:
    """The sets that similarity compares."""
    runs = runs_of(words, SIMILARITY_RUN)
    kernels.drop_repeats(runs.values, runs.bounds, kernels.table_for(runs.sizes))
    return Hashes(runs.values[: runs.bounds[-1]], runs.bounds)
