"""What `arm.batches` returns, whatever the kind of arm: one rank's share of every step."""

from typing import Any, Protocol

from pipeline.loader.arguments import ArgumentError, one_of, whole
from pipeline.loader.sequence import BatchSequence

LAYOUTS = ("padded", "bucketed", "packed")
STYLES = ("hf",)


class Served(Protocol):
    """What batches know of their arm."""

    name: str
    digest: str
    context: int
    pad_id: int


class RankBatches(BatchSequence):
    """Rows `rank::world_size` of each global batch. A kind of arm adds `__len__` and `_batch`."""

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
        self.style = None if style is None else one_of("style", style, STYLES)
        if self.rank >= self.world_size:
            raise ArgumentError(f"`rank` is {rank}, but `world_size` is {world_size}. Ranks count from 0.")
        if layout == "packed" and pad_to is not None:
            raise ArgumentError("`pad_to` does not apply to the `packed` layout, which fills its rows. Leave it out.")

    def __reduce__(self) -> tuple[Any, ...]:
        options = self.batch_size, self.layout, self.rank, self.world_size, self.pad_to, self.style
        return type(self), (self.arm, *options)

    def __repr__(self) -> str:
        share = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        return f"<{len(self):,} {self.layout} batches of {self.batch_size:,} rows of arm {self.arm.name}{share}>"
