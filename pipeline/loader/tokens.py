"""The token shards of all of an arm's sources, numbered as one line of tokens.

A shard is mapped when a row first needs it, with read-ahead off and no descriptor kept. Threads may share one line.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.loader.kernels import find_pieces, hide_unsupervised, lay_rows, lay_tokens, request_pieces
from pipeline.loader.page_cache import DiskWatch
from stages.errors import MismatchError
from stages.store import npy
from stages.store.shards import Shard

IGNORE = -100
_MOST_FILES = 30_000  # Linux allows a process some 65,000 maps


def load_checked(path: Path, length: int, *, random: bool = False) -> np.ndarray:
    """Kernels check no bounds, and a file may have been removed or replaced since the arm was opened."""
    try:
        array = npy.load(path, random=random)
    except FileNotFoundError:
        array = None
    if array is None or len(array) != length:
        raise MismatchError(f"{path} has changed or gone since the arm was opened.\nRun `pipeline prepare` again.")
    return array


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


class _Mapped:
    def __init__(self, shards: int) -> None:
        # By shard: the address of its tokens, the bytes in one, and the address of its mask or 0. -1 until mapped.
        self.table = np.full((shards, 3), -1, np.int64)
        self.arrays: list[np.ndarray] = []

    def add(self, number: int, shard: Shard, masked: bool) -> None:
        names = ("tokens.npy", "mask.npy") if masked else ("tokens.npy",)
        arrays = [load_checked(shard.folder / name, shard.counts["tokens"], random=True) for name in names]
        self.arrays += arrays
        self.table[number] = address_of(arrays[0]), arrays[0].itemsize, address_of(arrays[1]) if masked else 0


class Pieces(NamedTuple):
    """Where some runs of tokens start in memory."""

    addresses: np.ndarray
    widths: np.ndarray
    masks: np.ndarray | None  # None if no source has any
    cold: bool
    owner: _Mapped  # keeps that memory mapped

    def _request(self, counts: np.ndarray) -> None:
        request_pieces(self.addresses, counts * self.widths)
        if self.masks is not None:
            request_pieces(self.masks, counts)

    def _hide(self, counts: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
        if self.masks is not None:
            hide_unsupervised(self.masks + (self.masks != 0), counts, slots, IGNORE, out.reshape(-1))

    def lay_rows(self, sizes: np.ndarray, pad: int, out: np.ndarray) -> None:
        """`lay` and `lay_targets` at once, with each run in a row of its own. `out` has inputs, targets and mask."""
        if self.cold:
            self._request(sizes + 1)
        lay_rows(self.addresses, self.widths, sizes, pad, IGNORE, out)
        if self.masks is not None:
            self._hide(sizes, np.arange(len(sizes)) * out.shape[2], out[1])

    def lay(self, counts: np.ndarray, slots: np.ndarray, pad: int, out: np.ndarray) -> None:
        if self.cold:
            self._request(counts)
        lay_tokens(self.addresses, self.widths, counts, slots, pad, out.reshape(-1))

    def lay_targets(self, counts: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
        """The tokens after each first one, as far as they are supervised."""
        lay_tokens(self.addresses + self.widths, self.widths, counts, slots, IGNORE, out.reshape(-1))
        self._hide(counts, slots, out)


class TokenLine:
    def __init__(self, sources: Mapping[str, Sequence[Shard]], masked: set[str]) -> None:
        self.first_of: dict[str, int] = {}  # each source's first token
        self._shards: list[tuple[Shard, bool]] = []
        firsts, length = [], 0
        for name, shards in sources.items():
            self.first_of[name] = length
            for shard in shards:
                self._shards.append((shard, name in masked))
                firsts.append(length)
                length += shard.counts["tokens"]
        self._firsts = np.array(firsts, np.int64)
        self._mapped = _Mapped(len(firsts))
        self._any_masked = bool(masked)
        self._disk = DiskWatch()

    def find(self, starts: np.ndarray) -> Pieces:
        """For runs that start at these tokens, and each end within their shard."""
        if len(self._mapped.arrays) > _MOST_FILES:
            self._mapped = _Mapped(len(self._shards))
        mapped, found = self._mapped, np.empty((4, len(starts)), np.int64)
        while not find_pieces(starts, self._firsts, mapped.table, found):
            for number in np.unique(found[0]).tolist():
                if mapped.table[number, 0] < 0:
                    mapped.add(number, *self._shards[number])
        masks = found[3] if self._any_masked else None
        return Pieces(found[1], found[2], masks, self._disk.is_cold(len(starts)), mapped)
