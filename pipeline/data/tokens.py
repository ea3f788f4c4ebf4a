"""The token shards of all of an arm's sources, numbered as one line of tokens.

A shard is mapped when a row first needs it, with read-ahead off and no descriptor kept. Threads may share one line.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.data.kernels import hide_unsupervised, lay_tokens
from stages import npy
from stages.errors import MismatchError
from stages.shards import Shard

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
    """By shard: the addresses of its tokens and mask, or 0, and the bytes in a token."""

    def __init__(self, shards: int) -> None:
        self.tokens, self.masks, self.widths = np.zeros((3, shards), np.int64)
        self.arrays: list[np.ndarray] = []

    def add(self, number: int, shard: Shard, masked: bool) -> None:
        tokens = load_checked(shard.folder / "tokens.npy", shard.counts["tokens"], random=True)
        self.arrays.append(tokens)
        if masked:
            mask = load_checked(shard.folder / "mask.npy", len(tokens), random=True)
            self.arrays.append(mask)
            self.masks[number] = address_of(mask)
        self.widths[number] = tokens.itemsize
        self.tokens[number] = address_of(tokens)  # last, since it tells other threads that the shard is ready


@dataclass(frozen=True)
class Pieces:
    """Where some runs of tokens start in memory."""

    addresses: np.ndarray
    widths: np.ndarray
    masks: np.ndarray
    owner: _Mapped  # keeps that memory mapped

    def lay(self, counts: np.ndarray, slots: np.ndarray, pad: int, out: np.ndarray) -> None:
        lay_tokens(self.addresses, self.widths, counts, slots, pad, out.reshape(-1))

    def lay_targets(self, counts: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
        """The tokens after each first one, as far as they are supervised."""
        lay_tokens(self.addresses + self.widths, self.widths, counts, slots, IGNORE, out.reshape(-1))
        if self.masks.any():
            hide_unsupervised(self.masks + (self.masks != 0), counts, slots, IGNORE, out.reshape(-1))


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

    def find(self, starts: np.ndarray) -> Pieces:
        """For runs that start at these tokens, and each end within their shard."""
        numbers = self._firsts.searchsorted(starts, "right") - 1
        mapped = self._mapped
        if not mapped.tokens[numbers].all():
            if len(mapped.arrays) > _MOST_FILES:
                mapped = self._mapped = _Mapped(len(self._shards))
            for number in set(numbers[mapped.tokens[numbers] == 0].tolist()):
                mapped.add(number, *self._shards[number])
        offsets, widths, masks = starts - self._firsts[numbers], mapped.widths[numbers], mapped.masks[numbers]
        return Pieces(mapped.tokens[numbers] + offsets * widths, widths, masks + offsets * (masks != 0), mapped)
