"""The sequences that an arm keeps, in the order of their files, for the formats that hold neither order nor masks.

It goes one token shard at a time, so memory is a small multiple of a shard.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.export.job import Job, file_stems
from pipeline.project.locked_arm import LockedArm
from stages.errors import InputError
from stages.store.shards import Shard, shards_of


@dataclass(frozen=True)
class KeptShard:
    shard: Shard
    whole: np.ndarray  # int64[sequences]: the tokens in each
    kept: np.ndarray  # int64[sequences]: how many of them are kept, from its start

    def lengths(self) -> np.ndarray:
        return self.kept[self.kept > 0]

    def document_ends(self) -> np.ndarray:
        """Among the kept sequences, where each document that has one ends."""
        bounds = np.append(0, np.cumsum(self.kept > 0))[self.shard.document_bounds()]
        return bounds[1:][np.diff(bounds) > 0]

    def tokens(self) -> Iterator[tuple[int, np.ndarray]]:
        """The kept tokens of each part of an input file, with that file's number."""
        stretches = np.column_stack([self.kept, self.whole - self.kept]).ravel()
        tokens = self.shard.tokens()[np.repeat(np.tile([True, False], len(self.kept)), stretches)]
        by_document = np.diff(np.append(0, np.cumsum(self.kept))[self.shard.document_bounds()])
        for input, count in self.shard.sum_by_part(by_document):
            if count:
                yield input, tokens[:count]
            tokens = tokens[count:]


@dataclass(frozen=True)
class KeptSource:
    arm: LockedArm
    name: str
    stem: str  # of its files
    weight: float
    overflow: str  # its rule for sequences that are longer than a row
    documents: np.ndarray  # bool[documents]: those that are kept

    def shards(self) -> Iterator[KeptShard]:
        fitting = self.arm.declared.arm.context + 1
        for shard in shards_of(self.arm.artifacts.tokens(self.name)):
            whole = np.diff(shard.offsets().view(np.int64))
            kept = whole * np.repeat(self.documents[shard.document_range], np.diff(shard.document_bounds()))
            if self.overflow != "split":
                kept[kept > fitting] = fitting if self.overflow == "truncate" else 0
            if kept.any():
                yield KeptShard(shard, whole, kept)


def kept_sources(job: Job, format: str) -> list[KeptSource]:
    """Those that the arm trains on."""
    locked, weights = job.lookups.locked, job.lookups.blend()
    for name in weights:
        if locked.declared.sources[name].unit == "example":
            raise InputError(
                f"`{name}` holds examples, and the format `{format}` has no place for their masks: a model would be "
                "trained on the prompts too.\nUse `--format parquet`."
            )
    stems = file_stems(list(weights))
    return [
        KeptSource(
            locked,
            name,
            stems[name],
            weights[name],
            job.lookups.overflow_rule(name),
            job.lookups.exported_documents(name),
        )
        for name in weights
    ]


def tokens_of(job: Job, sources: list[KeptSource], source: KeptSource) -> Iterator[tuple[int, np.ndarray]]:
    """The kept tokens of one of the sources, by input file and part, with the job's progress through them all."""
    sizes = [job.lookups.locked.lock.sources[other.name].counts["tokens"] for other in sources]
    before = sum(sizes[: sources.index(source)])
    for kept in source.shards():
        job.progress((before + kept.shard.first_token) / sum(sizes))
        yield from kept.tokens()


def order_note(job: Job) -> str:
    return (
        "This format does not keep the arm's training order. It holds each kept sequence once, in the order of the "
        f"input files, without {job.lookups.ORDER_PARTS}."
    )
