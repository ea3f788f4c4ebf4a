"""The rows of an arm with epoch maps: each is a window, or several packed ones, in the order of the maps."""

import numpy as np

from pipeline.kinds.maps.batches import Batches
from pipeline.kinds.maps.index import Located, MapIndex
from pipeline.loader.arguments import place_among
from pipeline.loader.base import FiniteArm
from pipeline.loader.gather import Windows, padded_batch
from pipeline.loader.sequence import Batch
from pipeline.project.locked_arm import LockedArm
from stages.epochs.window_ranges import kept_windows
from stages.tiers.settings import PROBE, VALIDATION
from stages.windows.words import sizes_of, starts_of


class Arm(FiniteArm[Batches]):
    BATCHES = Batches

    def __init__(self, locked: LockedArm) -> None:
        super().__init__(locked)
        self.index = MapIndex(locked)  # internal
        self.epochs = len(self.index.lengths)
        self._first_tokens = np.array([self._tokens.first_of[source] for source in self.sources], np.int64)

    def window(self, epoch: int, position: int) -> Batch:
        """`input_ids` and `targets` of one window, cropped as in training and not padded.

        arm.window(epoch=0, position=7)["input_ids"]  # int64[the window's size]
        """
        epoch = place_among("epoch", epoch, self.epochs)
        located = self.index.locate(epoch, place_among("position", position, self.index.lengths[epoch]))
        batch = padded_batch(self.gather(located), int(located.size[0]), self.pad_id)
        return {name: batch[name][0] for name in ("input_ids", "targets")}

    # Internal from here on. An evaluation row is a word of the window index.

    def gather(self, located: Located) -> Windows:
        starts = located.start + self._first_tokens.take(located.entry)
        return Windows(self._tokens.find(starts), located.size, located.entry)

    def _validation_rows(self, source: str) -> np.ndarray:
        return self._tier(source, VALIDATION)

    def _probe_rows(self, source: str) -> np.ndarray:
        return self._tier(source, PROBE)

    def _tier(self, source: str, tier: int) -> np.ndarray:
        windows, tiers = self.locked.artifacts.windows(source), self.locked.artifacts.tiers(source)
        return windows.words(random=True)[kept_windows(windows, tiers, tier, tier).numbers()]

    def _evaluation_windows(self, source: str, rows: np.ndarray) -> Windows:
        tokens = self._tokens.find(starts_of(rows) + self._tokens.first_of[source])
        return Windows(tokens, sizes_of(rows), self._entries_of(source, len(rows)))

    def evaluation_batch(self, source: str, rows: np.ndarray) -> Batch:
        return padded_batch(self._evaluation_windows(source, rows), self.context, self.pad_id)

    def styled_evaluation_batch(self, source: str, rows: np.ndarray, style: str | None) -> Batch:
        if style == "hf":  # with an example's last token, even if that is not scored
            return padded_batch(self._evaluation_windows(source, rows), self.context + 1, self.pad_id, hf=True)
        return super().styled_evaluation_batch(source, rows, style)
