"""How the documents that two arms train on overlap. They are compared by their text, at 8 bytes of memory each."""

from typing import Any

import msgspec
import numpy as np

from pipeline.inspect.lookups import Lookups

_DIGESTS_AT_ONCE = 1 << 20


class Overlap(msgspec.Struct):
    both: int
    only_a: int
    only_b: int


def _trained_digests(lookups: Lookups[Any]) -> np.ndarray:
    """uint64[documents], ascending: half of the digest of each."""
    digests = []
    for source in dict.fromkeys(lookups.arm.sources):
        used = lookups.trained_documents(source)
        for shard in lookups.documents.of(source).shards:
            digests.append(shard.documents()["digest"][used[shard.document_range], 0])
    joined = np.concatenate(digests)
    joined.sort()
    return joined


def overlap(a: Lookups[Any], b: Lookups[Any]) -> Overlap:
    """A text that one arm has twice and the other once counts once for both, and once for the first."""
    ours = _trained_digests(a)
    if a.arm.digest == b.arm.digest:  # which spares the second pass over the run
        return Overlap(len(ours), 0, 0)
    theirs = _trained_digests(b)
    both = 0
    for start in range(0, len(ours), _DIGESTS_AT_ONCE):
        some = ours[start : start + _DIGESTS_AT_ONCE]
        copies_before = start + np.arange(len(some)) - np.searchsorted(ours, some)
        both += int((copies_before < np.searchsorted(theirs, some, "right") - np.searchsorted(theirs, some)).sum())
    return Overlap(both, len(ours) - both, len(theirs) - both)
