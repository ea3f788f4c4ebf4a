"""What stands in for the window index in stream and chunk arms: a source's kept sequences, end to end.

Nothing is copied. `starts.npy` has the first token, in the source, of each run of kept documents, and no run crosses a
token shard. `offsets.npy` has where each run starts when all are laid end to end, and where the last ends. The
held-out runs come last. The manifest says where each input file's runs lie, since a stream draws by file.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stages.epochs.window_ranges import Ranges
from stages.errors import InputError
from stages.stage import Stage, Work
from stages.store.manifests import Record, StreamShard, StreamsManifest
from stages.store.shards import Shard, shards_of
from stages.store.views import Streams, Tiers, Tokens
from stages.tiers.settings import VALIDATION

_NO_RUNS = Ranges(np.empty(0, np.int64), np.empty(0, np.int64))


class StreamsRequest(Record, frozen=True, kw_only=True):
    min_tokens: int  # a file that keeps fewer is left out
    max_tier: int | None = None  # None for a source that is only evaluated


def _kept(shard: Shard, keep: np.ndarray) -> tuple[Ranges, list[tuple[int, int]]]:
    """The runs of the documents that `keep` marks, and their tokens by input file."""
    count, first, size = np.count_nonzero(keep), shard.first_token, shard.counts["tokens"]
    if count in (0, len(keep)) and not shard.shared:  # all or nothing, which needs none of the shard's files
        whole = Ranges(np.array([first]), np.array([first + size])) if count and size else _NO_RUNS
        return whole, [(shard.first_input, size if count else 0)]
    bounds = shard.offsets()[shard.document_bounds()].astype(np.int64) + first
    return Ranges.where(keep, bounds), shard.sum_by_part(np.diff(bounds) * keep)


@dataclass
class JoinStreams(Stage[StreamsManifest]):
    NAME = "streams"

    request: StreamsRequest
    tokens: Tokens
    tiers: Tiers
    raw_names: Sequence[str] | None  # the inputs' names if they are raw token files, which must not be too short

    def inputs(self) -> list[str]:
        return [self.tokens.pin.sha256, self.tiers.pin.sha256]

    def build(self, work: Work) -> StreamsManifest:
        tiers, max_tier = self.tiers.by_document(), self.request.max_tier
        shards = shards_of(self.tokens)
        runs = [_NO_RUNS]
        length = 0

        def lay_out(keeps: Callable[[np.ndarray], np.ndarray], shards: list[Shard]) -> list[StreamShard]:
            """One for each input file of these shards."""
            nonlocal length
            by_input: Counter[int] = Counter()
            for shard in shards:
                ranges, sizes = _kept(shard, keeps(tiers[shard.document_range]))
                runs.append(ranges)
                for input, tokens in sizes:
                    by_input[input] += tokens
            files = []
            for input, tokens in by_input.items():
                files.append(StreamShard(input=input, start=length, tokens=tokens))
                length += tokens
            return files

        training = []
        if max_tier is not None:
            training = lay_out(lambda tier: tier <= max_tier, [shard for shard in shards if not shard.validation])
        validation = [file for file in lay_out(lambda tier: tier == VALIDATION, shards) if file.tokens]
        offered = self._offering(training)

        starts, ends = np.concatenate([run.starts for run in runs]), np.concatenate([run.ends for run in runs])
        arrays = {Streams.STARTS: starts, Streams.OFFSETS: np.append(0, np.cumsum(ends - starts))}
        return StreamsManifest(
            **self.header,
            counts={"tokens": sum(shard.tokens for shard in offered), "short_files": len(training) - len(offered)},
            files={name: work.draft.write(name, array.astype("<u8")) for name, array in arrays.items()},
            training=offered,
            validation=validation,
        )

    def _offering(self, training: list[StreamShard]) -> list[StreamShard]:
        needed = self.request.min_tokens
        short = [shard for shard in training if shard.tokens < needed]
        if short and self.raw_names:
            raise InputError(
                f"{self.raw_names[short[0].input]} has {short[0].tokens:,} tokens, but a shard needs {needed:,} "
                "to offer a row.\nLower `context`, or take the file out of `files`."
            )
        if training and len(short) == len(training):
            raise InputError(
                f"None of its files keeps the {needed:,} tokens that a row needs.\n"
                "Lower `context`, choose a larger pool, or join its files."
            )
        return [shard for shard in training if shard.tokens >= needed]
