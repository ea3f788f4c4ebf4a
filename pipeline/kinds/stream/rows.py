"""An arm with `draw = "stream"`: each batch is drawn with replacement, from a generator seeded for that batch."""

from typing import NamedTuple

import numpy as np

from pipeline.loader.arguments import whole
from pipeline.loader.base import BaseArm
from pipeline.loader.sequence import Batch
from pipeline.project.locked_arm import LockedArm
from stages.streams.draws import Sampler


class Draws(NamedTuple):
    """One int64 for each row."""

    entry: np.ndarray  # its place in `mix`
    input: np.ndarray  # the number of its file in its source
    offset: np.ndarray  # in that file's kept tokens
    start: np.ndarray  # its first token in its source


class StreamArm(BaseArm):
    """The *stream* is the kept runs of tokens of all sources, end to end."""

    def __init__(self, locked: LockedArm) -> None:
        super().__init__(locked)
        settings = locked.declared.arm
        self._first_of: dict[str, int] = {}  # where each source starts in the stream
        starts, offsets, length = [], [], 0
        for source in locked.declared.sources:
            streams = locked.artifacts.streams(source)
            self._first_of[source], bounds = length, streams.offsets().view(np.int64)
            starts.append(streams.starts().view(np.int64) + self._tokens.first_of[source])
            offsets.append(bounds[:-1] + length)
            length += int(bounds[-1])
        self._run_starts = np.concatenate(starts)  # among all tokens
        self._run_bounds = np.append(np.concatenate(offsets), length)  # in the stream

        shards = {source: locked.artifacts.streams(source).manifest.training for source in self.sources}
        listed = [(self._first_of[source] + shard.start, shard.input) for source in shards for shard in shards[source]]
        self._shard_starts, self._shard_inputs = np.array(listed, np.int64).T
        self._sampler = Sampler(
            [entry.weight or 0.0 for entry in settings.mix],
            [[shard.tokens for shard in shards[source]] for source in self.sources],
            context=self.context,
            version=settings.sampler_version,
            aligned=settings.aligned,
        )

    def batch(self, step: int, rank: int = 0, micro: int = 0, size: int | None = None) -> Batch:
        """`input_ids`, `targets` and `source` of `size` full rows. Each step, rank and `micro` has its own draws."""
        entries, shards, offsets = self._draw(step, rank, micro, size)
        return self._read(self._shard_starts[shards] + offsets) | {"source": entries}

    # Internal from here on. An evaluation row is a place in the stream.

    def draws(self, step: int, rank: int, micro: int, size: int) -> Draws:
        entries, shards, offsets = self._draw(step, rank, micro, size)
        places = self._shard_starts[shards] + offsets
        runs = self._run_bounds.searchsorted(places, "right") - 1
        starts = self._run_starts[runs] + places - self._run_bounds[runs]
        firsts = np.array([self._tokens.first_of[source] for source in self.sources])
        return Draws(entries, self._shard_inputs[shards], offsets, starts - firsts[entries])

    def _draw(self, step: int, rank: int, micro: int, size: int | None) -> np.ndarray:
        seed = self.locked.declared.arm.seed
        entropy = [seed, whole("step", step, 0), whole("rank", rank, 0), whole("micro", micro, 0)]
        return self._sampler.draw(entropy, whole("size", size, 1))

    def _read(self, places: np.ndarray) -> Batch:
        batch = np.empty((2, len(places), self.context), np.int64)
        self._lay(places, batch[0])
        self._lay(places + 1, batch[1])
        return {"input_ids": batch[0], "targets": batch[1]}

    def _lay(self, places: np.ndarray, out: np.ndarray) -> None:
        """Fill each row from its place in the stream. It has one piece for each run that it touches."""
        bounds, ends = self._run_bounds, places + self.context
        first_runs = bounds.searchsorted(places, "right") - 1
        pieces = bounds.searchsorted(ends) - first_runs
        rows = np.repeat(np.arange(len(places)), pieces)
        runs = np.arange(len(rows)) + (first_runs - (np.cumsum(pieces) - pieces))[rows]
        starts = np.maximum(bounds[runs], places[rows])
        counts = np.minimum(bounds[runs + 1], ends[rows]) - starts
        tokens = self._tokens.find(self._run_starts[runs] + starts - bounds[runs])
        tokens.lay(counts, np.cumsum(counts) - counts, self.pad_id, out)

    def _validation_rows(self, source: str) -> np.ndarray:
        length, most = self.context + 1, self.locked.declared.arm.holdout_windows
        rows = [
            self._first_of[source] + shard.start + length * np.arange(min(shard.tokens // length, most))
            for shard in self.locked.artifacts.streams(source).manifest.validation
        ]
        return np.concatenate([np.empty(0, np.int64), *rows])

    def _probe_rows(self, source: str) -> np.ndarray:
        """Draws may never reach a given document, so a stream has no probe."""
        return np.empty(0, np.int64)

    def evaluation_batch(self, source: str, rows: np.ndarray) -> Batch:
        batch = self._read(rows)
        return batch | {"attention_mask": np.ones_like(batch["targets"]), "source": self._entries_of(source, len(rows))}
