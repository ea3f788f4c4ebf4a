"""From places in the epoch maps to windows, without reading a token. Internal."""

from bisect import bisect_right
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from pipeline.loader.arguments import RangeError, place_among
from pipeline.loader.kernels import locate_windows
from pipeline.loader.page_cache import DiskWatch
from pipeline.loader.tokens import address_of, load_checked
from pipeline.project.locked_arm import LockedArm
from stages.epochs.crop import NO_CROP, pass_seed
from stages.epochs.stage import EntryRequest
from stages.native.primitives import WRAP, G
from stages.store.views import EpochMaps

# What the kernel needs of a mix entry. A window's salt is `salt + epoch * epoch_salt + pass * pass_salt`.
ENTRY = np.dtype(
    [(name, "i8") for name in ("place", "first_id", "base_ids", "pass_ids", "windows", "supervised")]
    + [(name, "u8") for name in ("salt", "epoch_salt", "pass_salt", "below", "minimum")],
    align=True,
)


class Located(NamedTuple):
    """One int64 for each window."""

    entry: np.ndarray  # its place in `mix`
    window: np.ndarray  # its number in its source
    pass_number: np.ndarray  # for a base, the epoch
    start: np.ndarray  # its first token in its source, after the crop
    size: np.ndarray  # one less than its tokens, after the crop
    cropped: np.ndarray  # the tokens that it lost
    targets: np.ndarray  # `size`, or for an example those that are supervised


class MapIndex:
    """The *line* is all maps end to end."""

    def __init__(self, locked: LockedArm) -> None:
        epochs = locked.artifacts.epochs
        self._folder = epochs.folder
        self.lengths = [sum(epoch.windows) for epoch in epochs.manifest.epochs]
        self.bounds = np.cumsum([0, *self.lengths])  # of the epochs, on the line
        self._edges: list[int] = self.bounds.tolist()
        self._disk = DiskWatch()
        self._maps: dict[int, np.ndarray] = {}
        self._arrays: list[np.ndarray] = []  # what the addresses in `_entries` point into
        entries = [self._entry(locked, place) for place in range(len(locked.declared.arm.mix))]
        self._entries = np.sort(np.array(entries, ENTRY), order="first_id")

    def _entry(self, locked: LockedArm, place: int) -> tuple[int, ...]:
        manifest = locked.artifacts.epochs.manifest
        request = msgspec.convert(manifest.request["entries"][place], EntryRequest)
        windows = locked.artifacts.windows(locked.declared.arm.mix[place].source)

        def address(name: str) -> int:
            if name not in windows.manifest.files:
                return 0
            self._arrays.append(windows.array(name, random=True))
            return address_of(self._arrays[-1])

        crop, is_quota = request.crop or NO_CROP, request.share is not None
        seed = pass_seed(request.seed, 0) if is_quota else request.seed
        salt, below, minimum = map(int, crop.arguments(seed, 0))
        epoch_salt = (int(crop.arguments(seed, 1)[0]) - salt) % WRAP
        ids = manifest.entries[place].first_id, manifest.counts["base_ids"], manifest.counts["pass_ids"]
        files = address("windows.npy"), address("targets.npy")
        return place, *ids, *files, salt, epoch_salt, G if is_quota else 0, below, minimum

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def ids(self, epoch: int) -> np.ndarray:
        """An epoch's map."""
        if epoch not in self._maps:
            self._maps[epoch] = load_checked(self._folder / EpochMaps.map_name(epoch), self.lengths[epoch])
        return self._maps[epoch]

    def locate(self, epoch: int, positions: ArrayLike) -> Located:
        epoch = place_among("epoch", epoch, len(self.lengths))
        try:
            ids = self.ids(epoch)[np.atleast_1d(np.asarray(positions, np.int64))]
        except (IndexError, OverflowError):
            raise RangeError(f"Epoch {epoch} has positions 0 to {self.lengths[epoch] - 1:,} only.") from None
        return Located(*self._columns(epoch, ids))

    def span(self, start: int, end: int) -> np.ndarray:
        """The columns of `Located`, for a stretch of the line that is not empty."""
        parts = []
        while start < end:
            epoch = bisect_right(self._edges, start) - 1
            ids = self.ids(epoch)[start - self._edges[epoch] : end - self._edges[epoch]]
            parts.append(self._columns(epoch, ids))
            start += len(ids)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def on_line(self, epoch: int, position: int) -> int:
        epoch = place_among("epoch", epoch, len(self.lengths))
        return int(self.bounds[epoch]) + place_among("position", position, self.lengths[epoch])

    def off_line(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The epochs and positions of places on the line."""
        epochs = self.bounds.searchsorted(places, "right") - 1
        return epochs, places - self.bounds[epochs]

    def _columns(self, epoch: int, ids: np.ndarray) -> np.ndarray:
        columns = np.empty((len(Located._fields), len(ids)), np.int64)
        locate_windows(ids.astype(np.int64), epoch, self._entries, self._disk.is_cold(len(ids)), columns)
        return columns
