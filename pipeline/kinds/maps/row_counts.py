"""The packed layout's cached index: the number of rows in each block. It only saves time, so no lock pins it.

The file is the counts as little-endian uint16, then a SHA-256 of its folder's name (the arm's digest) and the counts.
"""

import contextlib
import hashlib
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np

from pipeline.executors.pools import Threads, scan_threads
from stages.store.durable import replace_file

_DTYPE = np.dtype("<u2")
_BLOCKS_PER_TASK = 32


def _sealed(path: Path, counts: bytes) -> bytes:
    return counts + hashlib.sha256(path.parent.name.encode() + counts).digest()


def cached_counts(path: Path, blocks: int, count_rows: Callable[[int], int]) -> np.ndarray:
    """Processes that race write the same bytes, each in one step."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        counts = stored[: blocks * _DTYPE.itemsize]
        if stored == _sealed(path, counts):
            return np.frombuffer(counts, _DTYPE).astype(np.int64)
    with Threads(scan_threads()) as threads:
        runs = (range(first, min(first + _BLOCKS_PER_TASK, blocks)) for first in range(0, blocks, _BLOCKS_PER_TASK))
        counted = threads.map(lambda run: list(map(count_rows, run)), runs)
        built = np.fromiter(chain.from_iterable(counted), _DTYPE, blocks)
    with contextlib.suppress(OSError):  # a read-only or full disk
        replace_file(path, _sealed(path, built.tobytes()))
    return built.astype(np.int64)
