"""A histogram of a source's sequence lengths. Of a large source it reads only some evenly spaced blocks."""

import msgspec
import numpy as np

from stages.store.shards import Shard

BLOCK = 4096  # sequences
MOST_BLOCKS = 512
_UPPER_EDGES = np.unique([round(2 ** (half / 2)) for half in range(80)])  # two bins for each doubling


class Bin(msgspec.Struct):
    lowest: int
    highest: int
    sequences: int


class Lengths(msgspec.Struct):
    """In tokens, with BOS and EOS."""

    measured: int  # sequences
    median: int
    percentile_99: int
    longest: int
    bins: list[Bin]


def _sample(shards: list[Shard]) -> np.ndarray:
    total = sum(shard.counts["sequences"] for shard in shards)
    stride = max(BLOCK, total // MOST_BLOCKS)
    blocks, first = [], 0
    for shard in shards:
        count = shard.counts["sequences"]
        # A block that began in the shard before goes on in this one.
        starts = [start for start in range(-(first % stride), count, stride) if start + BLOCK > 0]
        if starts:
            offsets = shard.offsets().view(np.int64)
            blocks += [np.diff(offsets[max(start, 0) : start + BLOCK + 1]) for start in starts]
        first += count
    return np.concatenate(blocks)


def lengths_of(shards: list[Shard]) -> Lengths | None:
    training = [shard for shard in shards if not shard.validation and shard.counts["sequences"]]
    if not training:
        return None
    lengths = _sample(training)
    counts, edges = np.bincount(_UPPER_EDGES.searchsorted(lengths)).tolist(), [0, *_UPPER_EDGES.tolist()]
    first = int(np.flatnonzero(counts)[0])
    bins = [Bin(edges[at] + 1, edges[at + 1], counts[at]) for at in range(first, len(counts))]
    median, percentile_99, longest = map(int, np.quantile(lengths, [0.5, 0.99, 1], method="inverted_cdf"))
    return Lengths(len(lengths), median, percentile_99, longest, bins)
