"""What `arm.batches` returns, whatever the kind of arm: one rank's share of every step."""

from typing import Any, ClassVar, Protocol, Self

from pipeline.loader.arguments import ArgumentError, one_of, whole
from pipeline.loader.sequence import Batch, BatchSequence
from pipeline.loader.styles import checked_style, varlen_batch

LAYOUTS = ("padded", "bucketed", "packed")


class Served(Protocol):
    """What batches know of their arm."""

    name: str
    digest: str
    context: int
    pad_id: int


class RankBatches(BatchSequence):
    """Rows `rank::world_size` of each global batch. A kind of arm adds `__len__` and `_batch`.

    `_batch` answers for the style "hf" and for the default, from which "varlen" is made here.
    """

    FULL_ROWS: ClassVar[bool] = False  # whether rows are cut to the context in every layout

    def __init__(
        self,
        arm: Served,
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
        self.style = checked_style(style)
        if self.rank >= self.world_size:
            raise ArgumentError(f"`rank` is {rank}, but `world_size` is {world_size}. Ranks count from 0.")
        if layout == "packed" and pad_to is not None:
            raise ArgumentError("`pad_to` does not apply to the `packed` layout, which fills its rows. Leave it out.")

    def _served(self, step: int) -> Batch:
        batch = self._batch(step)
        if self.style != "varlen":
            return batch
        is_fixed = self.layout == "packed" or self.FULL_ROWS
        return varlen_batch(batch, self.arm.pad_id, max(batch["input_ids"].size, 1) if is_fixed else self.pad_to or 1)

    def in_style(self, style: str | None) -> Self:
        """Internal: the same rows."""
        options = self.batch_size, self.layout, self.rank, self.world_size, self.pad_to
        return self if style == self.style else type(self)(self.arm, *options, style)

    def __reduce__(self) -> tuple[Any, ...]:
        options = self.batch_size, self.layout, self.rank, self.world_size, self.pad_to, self.style
        return type(self), (self.arm, *options)

    def __repr__(self) -> str:
        share = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        return f"<{len(self):,} {self.layout} batches of {self.batch_size:,} rows of arm {self.arm.name}{share}>"
