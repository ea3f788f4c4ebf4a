"""How the documents that two arms train on overlap. They are compared by their text, at 8 bytes of memory each."""

import msgspec
import numpy as np

from pipeline.inspect.uses import CHUNK, coverage, kept_by, places_of
from pipeline.kinds.maps.rows import Arm
from pipeline.kinds.stream.rows import StreamArm
from stages.store.shards import shards_of


class Overlap(msgspec.Struct):
    both: int
    only_a: int
    only_b: int


def _mapped(arm: Arm, source: str) -> np.ndarray:
    """For each document, whether any of its windows is in a map."""
    bounds = arm.locked.artifacts.windows(source).document_bounds().view(np.int64)
    used = np.zeros(len(bounds) - 1, bool)
    if all(entry.share is None for entry in arm.locked.declared.arm.mix if entry.source == source):
        for place in places_of(arm.locked, source):  # a base serves all that it keeps
            runs = kept_by(arm.locked, place)
            following = np.searchsorted(runs.ends, bounds[:-1], "right")
            used |= np.maximum(np.append(runs.starts, bounds[-1])[following], bounds[:-1]) < bounds[1:]
        return used
    for first, most in coverage(arm, source):
        inside = np.clip(bounds - first, 0, len(most))
        documents = np.flatnonzero(np.diff(inside))
        used[documents] |= np.maximum.reduceat(most, inside[documents]) > 0
    return used


def _drawable(arm: StreamArm, source: str) -> np.ndarray:
    streams = arm.locked.artifacts.streams(source).manifest
    used = arm.locked.artifacts.tiers(source).by_document() <= streams.request["max_tier"]
    files = {shard.input for shard in streams.training}
    for shard in shards_of(arm.locked.artifacts.tokens(source)):
        used[shard.document_range] &= shard.input in files
    return used


def _trained_digests(arm: Arm | StreamArm) -> np.ndarray:
    digests = []
    for source in dict.fromkeys(arm.sources):
        used = _drawable(arm, source) if isinstance(arm, StreamArm) else _mapped(arm, source)
        for shard in shards_of(arm.locked.artifacts.tokens(source)):
            digests.append(shard.documents()["digest"][used[shard.document_range], 0])
    joined = np.concatenate(digests)
    joined.sort()
    return joined


def overlap(a: Arm | StreamArm, b: Arm | StreamArm) -> Overlap:
    """A text that one arm has twice and the other once counts once for both, and once for the first."""
    ours, theirs = _trained_digests(a), _trained_digests(b)
    both = 0
    for start in range(0, len(ours), CHUNK):
        chunk = ours[start : start + CHUNK]
        copies_before = start + np.arange(len(chunk)) - np.searchsorted(ours, chunk)
        both += int((copies_before < np.searchsorted(theirs, chunk, "right") - np.searchsorted(theirs, chunk)).sum())
    return Overlap(both, len(ours) - both, len(theirs) - both)
