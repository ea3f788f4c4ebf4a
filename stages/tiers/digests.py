"""Comparing documents by digest. A table of digests is uint64[documents, 2]: the high and low word of each XXH3-128."""

import numpy as np


def _as_keys(digests: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(digests).view("S16").ravel()


def among(digests: np.ndarray, others: np.ndarray) -> np.ndarray:
    """bool[len(digests)]: which are also in `others`."""
    found = np.zeros(len(digests), bool)
    if len(others):
        # One word sorts and searches far faster than two, and nearly always settles it.
        high = np.sort(others[:, 0])
        likely = np.flatnonzero(high[np.searchsorted(high, digests[:, 0]) % len(high)] == digests[:, 0])
        found[likely] = np.isin(_as_keys(digests[likely]), _as_keys(others)) if len(likely) else False
    return found


def repeats(digests: np.ndarray) -> np.ndarray:
    """bool[len(digests)]: which equal an earlier one."""
    order = np.lexsort((digests[:, 1], digests[:, 0]))
    ordered = digests[order]
    repeated = np.zeros(len(digests), bool)
    repeated[order[1:]] = (ordered[1:] == ordered[:-1]).all(axis=1)
    return repeated
