"""The sequences that an arm keeps, in the order of their files, for the formats that hold neither order nor masks.

It goes one token shard at a time, so memory is a small multiple of a shard.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.export.job import Job, file_stems
from pipeline.kinds.stream.rows import StreamArm
from pipeline.project.locked_arm import LockedArm
from stages.errors import InputError
from stages.store.shards import Shard, shards_of


@dataclass(frozen=True)
class KeptShard:
    shard: Shard
    whole: np.ndarray  # the tokens in each of the shard's sequences
    kept: np.ndarray  # and how many of them are kept, from its start

    def lengths(self) -> np.ndarray:
        return self.kept[self.kept > 0]

    def document_ends(self) -> np.ndarray:
        """Among the kept sequences, where each document that has one ends."""
        bounds = np.append(0, np.cumsum(self.kept > 0))[self.shard.document_bounds()]
        return bounds[1:][np.diff(bounds) > 0]

    def tokens(self) -> np.ndarray:
        stretches = np.column_stack([self.kept, self.whole - self.kept]).ravel()
        return self.shard.tokens()[np.repeat(np.tile([True, False], len(self.kept)), stretches)]


@dataclass(frozen=True)
class KeptSource:
    arm: LockedArm
    name: str
    stem: str  # of its files
    weight: float

    def shards(self) -> Iterator[KeptShard]:
        declared, settings = self.arm.declared, self.arm.declared.sources[self.name]
        highest = max(settings.max_tier(entry.pool) for entry in declared.arm.mix if entry.source == self.name)
        overflow = "split" if declared.is_stream else settings.overflow_rule
        tiers, fitting = self.arm.artifacts.tiers(self.name).by_document(), declared.arm.context + 1
        for shard in shards_of(self.arm.artifacts.tokens(self.name)):
            whole = np.diff(shard.offsets().view(np.int64))
            kept = whole * np.repeat(tiers[shard.document_range] <= highest, np.diff(shard.document_bounds()))
            if overflow != "split":
                kept[kept > fitting] = fitting if overflow == "truncate" else 0
            if kept.any():
                yield KeptShard(shard, whole, kept)


def kept_sources(job: Job, format: str) -> list[KeptSource]:
    """Those that the arm trains on. The weight is a stream's own, or else the share of all targets of the run."""
    locked = job.arm.locked
    if isinstance(job.arm, StreamArm):
        weights = {entry.source: entry.weight or 0.0 for entry in locked.declared.arm.mix}
    else:
        targets = {name: sum(epoch.targets[name] for epoch in locked.lock.epochs) for name in job.arm.sources}
        weights = {name: count / sum(targets.values()) for name, count in targets.items() if count}
    for name in weights:
        if locked.declared.sources[name].unit == "example":
            raise InputError(
                f"`{name}` holds examples, and the format `{format}` has no place for their masks: a model would be "
                "trained on the prompts too.\nUse `--format parquet`."
            )
    return [KeptSource(locked, name, stem, weights[name]) for name, stem in file_stems(list(weights)).items()]


def tokens_of(job: Job, sources: list[KeptSource], source: KeptSource) -> Iterator[tuple[Shard, np.ndarray]]:
    """The kept tokens of one of the sources, shard by shard, with the job's progress through them all."""
    sizes = [job.arm.locked.lock.sources[other.name].counts["tokens"] for other in sources]
    before = sum(sizes[: sources.index(source)])
    for kept in source.shards():
        job.progress((before + kept.shard.first_token) / sum(sizes))
        yield kept.shard, kept.tokens()


def order_note(job: Job) -> str:
    lost = "its draws" if isinstance(job.arm, StreamArm) else "its shuffle, windows, crops, passes and phases"
    return (
        "This format does not keep the arm's training order. It holds each kept sequence once, in the order of the "
        f"input files, without {lost}."
    )
