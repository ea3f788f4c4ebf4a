"""`show`: what a row holds and where it comes from. It takes the lock and the artifacts, and reads only that row."""

import msgspec

from pipeline.inspect.answers import ShownRow
from pipeline.inspect.lookups import lookups_of
from pipeline.loader.base import BaseArm


class Step(msgspec.Struct, kw_only=True):
    arm: str
    step: int
    batch_size: int
    layout: str | None  # None for a stream
    targets: int
    targets_by_source: dict[str, int]
    rows: list[ShownRow]  # in `packed`, several windows have the same `row`


def describe_window(arm: BaseArm, epoch: int, position: int) -> ShownRow:
    return lookups_of(arm).window(epoch, position)


def describe_step(
    arm: BaseArm,
    step: int,
    batch_size: int | None = None,
    layout: str | None = None,
    *,
    rank: int | None = None,
    micro: int | None = None,
) -> Step:
    """The whole global batch, or for a stream what one rank draws for one micro-batch."""
    lookups = lookups_of(arm)
    batching = lookups.batching(arm.locked.declared, batch_size, layout)
    rows = list(lookups.step_rows(step, batching, rank, micro))
    targets = {source: sum(row.targets for row in rows if row.source == source) for source in arm.sources}
    return Step(
        arm=arm.name,
        step=step,
        batch_size=batching.size,
        layout=batching.layout if lookups.HAS_LAYOUTS else None,
        targets=sum(targets.values()),
        targets_by_source=targets,
        rows=rows,
    )
