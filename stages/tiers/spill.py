"""Grouping more rows by a hash than memory holds.

Each task of a first round sorts its rows by their hash into a scratch file. Each task of a second round takes one range
of hashes from all those files. So memory depends on the size of a task alone, and any executor can run both rounds.
"""

import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from stages.native.primitives import WRAP
from stages.stage import Work
from stages.store.durable import naming

T = TypeVar("T")
R = TypeVar("R")

ROWS_PER_RANGE = 1 << 21


@dataclass(frozen=True)
class Spilled:
    """An array in a scratch file."""

    path: Path
    dtype: np.dtype
    shape: tuple[int, ...]

    def load(self) -> np.ndarray:
        """Map the array, read-only. Its memory is freed with its last view."""
        if 0 in self.shape:
            return np.frombuffer(b"", self.dtype).reshape(self.shape)
        return np.asarray(np.memmap(self.path, self.dtype, "r", shape=self.shape))


@dataclass(frozen=True)
class Scratch:
    """A folder that all workers reach. Each file gets a new name, since a cluster may run a task twice."""

    folder: Path

    def new_path(self) -> Path:
        return self.folder / secrets.token_hex(8)

    def save(self, array: np.ndarray) -> Spilled:
        path = self.new_path()
        with naming(path):
            path.write_bytes(np.ascontiguousarray(array).ravel().view(np.uint8).data)
        return Spilled(path, array.dtype, array.shape)

    def table(self, keys: np.ndarray, *columns: np.ndarray) -> "Table":
        order, table = np.argsort(keys), np.empty((1 + len(columns), len(keys)), np.uint64)
        for row, column in zip(table, (keys, *columns), strict=True):
            row[:] = column[order]
        return Table(self.save(table))


@contextmanager
def scratch_of(work: Work) -> Iterator[Scratch]:
    """Make a scratch folder beside the draft, so that nothing in it is published, and remove it afterwards."""
    folder = work.draft.folder.with_name(secrets.token_hex(8))
    folder.mkdir()
    try:
        with naming(folder):
            yield Scratch(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def run_tasks(work: Work, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
    """Map a function over tasks on the executor. A lone task runs here, since it is not worth waking a worker."""
    tasks = iter(tasks)
    first = list(islice(tasks, 2))
    return work.executor.map(function, chain(first, tasks)) if len(first) > 1 else map(function, first)


@dataclass(frozen=True)
class Table:
    """uint64[columns, rows], ascending in the first column, which is the key."""

    spilled: Spilled
    base: int = 0  # added to the last column as it is read

    def __len__(self) -> int:
        return self.spilled.shape[1]


@dataclass(frozen=True)
class KeyRange:
    """The rows of some tables whose keys lie from `lowest` to `highest`."""

    tables: Sequence[Table]
    lowest: int
    highest: int

    def _mapped(self, table: Table) -> np.ndarray:
        rows = table.spilled.load()
        start = rows[0].searchsorted(np.uint64(self.lowest))
        return rows[:, start : rows[0].searchsorted(np.uint64(self.highest), "right")]

    def by_table(self, keys: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield uint64[columns, rows] for each table: all its rows, or those with one of the ascending `keys`."""
        for table in self.tables:
            rows = self._mapped(table)
            rows = rows.copy() if keys is None else rows[:, among(rows[0], keys)]
            rows[-1] += np.uint64(table.base)
            yield rows

    def repeated_keys(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys that several rows have, ascending, and their rows' count, up to `most`. A key that fills
        whole tables takes no more memory than `most` rows of each."""
        clipped = [np.empty(0, np.uint64)]
        for table in self.tables:
            keys = self._mapped(table)[0]
            clipped += [keys[:most].copy(), keys[most:][keys[most:] != keys[:-most]]]
        keys = np.concatenate(clipped)
        keys.sort()
        repeated, further = np.unique(keys[1:][keys[1:] == keys[:-1]], return_counts=True)
        return repeated, np.minimum(further + 1, most)


def key_ranges(tables: Sequence[Table], scale: int = 1) -> list[KeyRange]:
    """Divide all hashes into even ranges, each with about `scale * ROWS_PER_RANGE` rows."""
    count = 1 + sum(map(len, tables)) // (scale * ROWS_PER_RANGE)
    return [KeyRange(tables, low, end - 1) for low, end in pairwise(WRAP * n // count for n in range(count + 1))]


def among(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Return a mask of the values that are in `ascending`."""
    if not len(ascending):
        return np.zeros(len(values), bool)
    return ascending[np.minimum(ascending.searchsorted(values), len(ascending) - 1)] == values


def wide_keys(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Join the halves of 128-bit digests into S16[rows], which NumPy can sort and compare."""
    return np.stack([high, low], axis=1).astype(">u8").view("S16").ravel()


def _first_of_each(rows: np.ndarray) -> np.ndarray:
    """Keep the first row with each digest. The rows are sorted by digest."""
    first = np.ones(rows.shape[1], bool)
    first[1:] = (rows[:2, 1:] != rows[:2, :-1]).any(axis=0)
    return rows[:, first]


def _repeats_in(leading: int | None, task: KeyRange) -> np.ndarray:
    keys, _ = task.repeated_keys(2)
    if leading and len(keys):
        keys = np.unique(np.concatenate([rows[0] for rows in islice(task.by_table(keys), leading)]))
    if not len(keys):
        return np.empty((2, 0), np.int64)
    firsts = np.hstack([_first_of_each(rows[:, np.lexsort(rows[::-1])]) for rows in task.by_table(keys)])
    firsts = _first_of_each(firsts[:, np.lexsort(firsts[1::-1])])
    digests, pairs = wide_keys(*firsts[:2]), []
    for rows in task.by_table(keys):
        first = firsts[2, digests.searchsorted(wide_keys(*rows[:2]))]
        pairs.append(np.stack([rows[2], first])[:, rows[2] != first])
    return np.hstack(pairs).view(np.int64)


def repeats(tables: Sequence[Table], work: Work, leading: int | None = None) -> Iterator[np.ndarray]:
    """Find the rows that repeat a digest. A table's columns are its high word, its low word and a unique row number.

    Yields batches of int64[2, repeats]: the number of such a row, and that of the first row with its digest. An earlier
    table comes first, and within a table a lower number. If only the digests in the `leading` first tables are of
    interest, saying so saves the work on most others.
    """
    return run_tasks(work, partial(_repeats_in, leading), key_ranges(tables))
