"""An arm's training batches: the layout plans the global batch, and one rank's rows of it are gathered."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.loader.arguments import ArgumentError, one_of, place_among, whole
from pipeline.loader.gather import packed_batch, padded_batch
from pipeline.loader.index import Located
from pipeline.loader.layouts import Bucketed, Layout, Packed, Padded, Plan
from pipeline.loader.sequence import Batch, BatchSequence

if TYPE_CHECKING:
    from pipeline.kinds.maps.rows import Arm

LAYOUTS = ("padded", "bucketed", "packed")
_BUCKET_MULTIPLE = 8


class Batches(BatchSequence):
    """Made by `Arm.batches`. Only what any sequence offers is public."""

    def __init__(
        self,
        arm: "Arm",
        batch_size: int,
        layout: str,
        rank: int,
        world_size: int,
        pad_to: int | None,
        style: str | None,
    ) -> None:
        self.arm = arm
        self.batch_size = whole("batch_size", batch_size, 1)
        self.layout = one_of("layout", layout, LAYOUTS)
        self.rank, self.world_size = whole("rank", rank, 0), whole("world_size", world_size, 1)
        self.pad_to = None if pad_to is None else whole("pad_to", pad_to, 1)
        self.style = None if style is None else one_of("style", style, ["hf"])
        if self.rank >= self.world_size:
            raise ArgumentError(f"`rank` is {rank}, but `world_size` is {world_size}. Ranks count from 0.")
        if layout == "packed" and pad_to is not None:
            raise ArgumentError("`pad_to` does not apply to the `packed` layout, which fills its rows. Leave it out.")
        self._multiple = self.pad_to or (_BUCKET_MULTIPLE if layout == "bucketed" else None)
        self._order = self._make_layout()

    def _make_layout(self) -> Layout:
        arm = self.arm
        if self.layout == "padded":
            return Padded(arm.index, self.batch_size)
        if self.layout == "bucketed":
            return Bucketed(arm.index, self.batch_size, arm.locked.declared.arm.seed)
        cache = arm.locked.project.store.folder("layouts", arm.digest) / "packed-rows.bin"
        return Packed(arm.index, self.batch_size, arm.context, cache)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batches, (self.arm, self.batch_size, self.layout, self.rank, self.world_size, self.pad_to, self.style)

    def __repr__(self) -> str:
        share = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        return f"<{len(self):,} {self.layout} batches of {self.batch_size:,} rows of arm {self.arm.name}{share}>"

    def __len__(self) -> int:
        return self._order.steps

    def _width(self, plan: Plan) -> int:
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
        return plan.rows, *self.arm.index.off_line(plan.places)

    def step_of(self, epoch: int, position: int) -> int:
        return self._order.step_of(self.arm.index.on_line(epoch, position))

    def totals(self) -> tuple[int, int, int]:
        """Steps, rows and slots of all global batches. No token is read."""
        order = self._order
        if self._multiple is None and self.style is None:
            return order.steps, order.rows, order.rows * self.arm.context
        if isinstance(order, Bucketed):
            slots = sum(int(rows @ self._rounded(sizes)) for rows, sizes in order.longest_rows())
            return order.steps, order.rows, slots
        return order.steps, order.rows, sum(plan.row_count * self._width(plan) for plan in order.plans())
