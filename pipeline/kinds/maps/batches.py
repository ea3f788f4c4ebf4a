"""The batches of an arm with maps: the layout plans the global batch, and one rank's rows of it are gathered."""

from typing import Any, Protocol

import numpy as np

from pipeline.kinds.maps.index import Located, MapIndex
from pipeline.kinds.maps.layouts import BatchLayout, Bucketed, Packed, Padded, StepPlan
from pipeline.loader.arguments import place_among
from pipeline.loader.batches import RankBatches, Served
from pipeline.loader.gather import Windows, packed_batch, padded_batch
from pipeline.loader.sequence import Batch
from pipeline.project.locked_arm import LockedArm

_BUCKET_MULTIPLE = 8


class _MapArm(Served, Protocol):
    locked: LockedArm
    index: MapIndex

    def gather(self, located: Located) -> Windows: ...


class Batches(RankBatches):
    """Made by `Arm.batches`. Only what any sequence offers is public."""

    arm: _MapArm

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._multiple = self.pad_to or (_BUCKET_MULTIPLE if self.layout == "bucketed" else None)  # of a batch's width
        self._order = self._make_layout()

    def _make_layout(self) -> BatchLayout:
        arm = self.arm
        if self.layout == "padded":
            return Padded(arm.index, self.batch_size)
        if self.layout == "bucketed":
            return Bucketed(arm.index, self.batch_size, arm.locked.declared.arm.seed)
        cache = arm.locked.project.store.folder("layouts", arm.digest) / "packed-rows.bin"
        return Packed(arm.index, self.batch_size, arm.context, cache)

    def __len__(self) -> int:
        return self._order.steps

    def _width(self, plan: StepPlan) -> int:
        """Of the global batch, so that all ranks agree."""
        hf = self.style == "hf"
        full = self.arm.context + hf
        if self.layout == "packed" and hf:
            return max(full, int(np.bincount(plan.rows, plan.sizes + 1).max()))
        if self._multiple is None:
            return full
        return int(self._rounded(plan.sizes.max()))

    def _rounded(self, sizes: np.ndarray) -> np.ndarray:
        """The width of a batch whose largest window has such a size."""
        hf = self.style == "hf"
        full = self.arm.context + hf
        multiple = min(self._multiple or full, full)
        return np.minimum(-(-(sizes + hf) // multiple) * multiple, full)

    def _batch(self, step: int) -> Batch:
        plan = self._order.plan(step)
        rows, columns = plan.rows, plan.columns
        if self.world_size > 1:
            mine = np.flatnonzero(rows % self.world_size == self.rank)
            rows, columns = rows[mine] // self.world_size, columns.take(mine, axis=1)
        windows, width, hf = self.arm.gather(Located(*columns)), self._width(plan), self.style == "hf"
        if self.layout == "packed":
            return packed_batch(windows, rows, width, self.arm.pad_id, hf)
        return padded_batch(windows, width, self.arm.pad_id, hf)

    # Internal: what the commands that answer questions need.

    def places(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, epoch and position of each window of the global batch, in row order."""
        plan = self._order.plan(place_among("step", step, len(self)))
        return plan.rows, *self.arm.index.places_of(plan.ordinals)

    def step_of(self, epoch: int, position: int) -> int:
        return self._order.step_of(self.arm.index.ordinal_of(epoch, position))

    def totals(self) -> tuple[int, int, int]:
        """Steps, rows and slots of all global batches. No token is read."""
        order = self._order
        if self._multiple is None and self.style is None:
            return order.steps, order.rows, order.rows * self.arm.context
        if isinstance(order, Bucketed):
            slots = sum(int(rows @ self._rounded(sizes)) for rows, sizes in order.longest_rows())
            return order.steps, order.rows, slots
        return order.steps, order.rows, sum(plan.row_count * self._width(plan) for plan in order.plans())
