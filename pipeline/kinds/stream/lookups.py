"""Look-ups in a stream arm. It draws with replacement and has no end, so it can list the rows of a step, but not the
steps of a document."""

from collections.abc import Callable, Iterator
from typing import Self

import msgspec
import numpy as np

from pipeline.inspect.answers import Draw, FirstDifference, Matches, RunPlan, Window
from pipeline.inspect.blocks import Bars, Block, Cell, Paragraph, Table
from pipeline.inspect.diff.rows import first_differing_row, same_tokens
from pipeline.inspect.lookups import SAMPLES_PER_SOURCE, Batching, Lookups, RowGroup
from pipeline.kinds.stream.kind import sampler_of
from pipeline.kinds.stream.rows import StreamArm
from pipeline.project.lock import Lock
from pipeline.recipe.declared import Declared
from stages.errors import InputError

_SAMPLED_ROWS = 32
_COMPARED_STEPS, _COMPARED_ROWS = 64, 64  # how far `diff` looks for the first draw that differs


class StreamLookups(Lookups[StreamArm]):
    HAS_LAYOUTS = HAS_END = False
    ORDER_STAGE = "draws"
    ORDER_PARTS = "its draws"
    SAMPLES_FROM = f"in step 0, at a batch size of {_SAMPLED_ROWS}"

    @classmethod
    def batching(cls, declared: Declared, batch_size: int | None, layout: str | None) -> Batching:
        if layout not in (None, "padded"):
            raise InputError(f"`{declared.name}` is a stream, whose rows are all full.\nLeave out `--layout`.")
        return super().batching(declared, batch_size, layout)

    def complete_plan(self, plan: RunPlan, batching: Batching) -> None:
        for source in plan.sources.values():
            source.steps_per_pass = source.available_targets / (source.share * batching.size * plan.context)

    def step_rows(self, step: int, batching: Batching, rank: int | None, micro: int | None) -> list[Draw]:
        if step < 0:
            raise InputError(f"There is no step {step}: steps count from 0.\nThe nearest is `--step 0`.")
        draws, encoder = self.arm.draws(step, rank or 0, micro or 0, batching.size), self.documents.encoder
        streams = [self.locked.artifacts.streams(source) for source in self.arm.sources]
        runs = [(stream.starts(), stream.offsets().view(np.int64)) for stream in streams]
        file_starts = [{file.input: file.start for file in stream.manifest.training} for stream in streams]
        rows = []
        for row, (entry, file, offset) in enumerate(zip(draws.entry, draws.input, draws.offset.tolist(), strict=True)):
            source, (starts, offsets) = self.documents.of(self.arm.sources[entry]), runs[entry]
            at = file_starts[entry][file] + offset
            end, tokens, origins = at + self.arm.context + 1, [], []
            while at < end:
                run = int(np.searchsorted(offsets, at, "right")) - 1
                token = int(starts[run]) + at - int(offsets[run])
                document = source.document_at(token)
                count = min(end - at, source.span(document)[1] - token)
                tokens += source.tokens(token, count).tolist()
                origins.append(source.origin(document))
                at += count
            rows.append(
                Draw(
                    **msgspec.structs.asdict(origins[0]),
                    row=row,
                    offset=offset,
                    targets=self.arm.context,
                    tokens=tokens,
                    text=encoder.decode(tokens, special=True) if encoder else None,
                    documents=origins,
                )
            )
        return rows

    def window(self, epoch: int, position: int) -> Window:
        raise InputError(
            f"`{self.arm.name}` is a stream, which has no epochs or positions.\nAsk for `--step N --batch-size B`."
        )

    def add_uses(self, matches: Matches, batching: Batching) -> None:
        for (source, _), match in matches.items():
            names = self.documents.of(source).file_names
            if any(names[file] == match.file for file in self.raw_file_numbers(source)):
                match.trained = None
                match.reason = "a stream draws with replacement and has no end, so any step may train on it"
            else:
                match.reason = "its file is too short for a row"

    @staticmethod
    def order_settings(declared: Declared) -> object:
        arm = declared.arm
        return [entry.weight for entry in arm.mix], arm.context, arm.seed, sampler_of(arm)

    @staticmethod
    def locked_size(lock: Lock) -> object:
        return lock.request["arm"]["context"]

    def trained_documents(self, source: str) -> np.ndarray:
        kept = self.locked.artifacts.tiers(source).by_document() <= self.locked.declared.highest_tier(source)
        files = self.raw_file_numbers(source)
        for shard in self.documents.of(source).shards:
            for part in shard.parts():
                kept[part.documents] &= part.input in files
        return kept

    def _draw_rule(self) -> list[object]:
        """All but the tokens that decides the rows. Runs that only the end of a shard divides are joined."""
        declared = self.locked.declared
        rule: list[object] = [declared.arm.context, declared.arm.seed, sampler_of(declared.arm)]
        for use in self.uses:
            streams = self.locked.artifacts.streams(use.source)
            files, starts, offsets = streams.manifest.training, streams.starts(), streams.offsets()
            runs = int(np.searchsorted(offsets, np.uint64(files[-1].start + files[-1].tokens)))
            gaps = starts[:runs] - offsets[:runs]  # the tokens that were left out before each run
            opens = np.append(True, np.diff(gaps) > 0)
            extents = [(file.start, file.tokens) for file in files]
            rule += [use.share, extents, gaps[opens].tobytes(), offsets[:runs][opens].tobytes()]
        return rule

    def compare_rows(self, other: Self, progress: Callable[[int, int], None]) -> tuple[bool, FirstDifference | None]:
        if self._draw_rule() == other._draw_rule() and same_tokens(self.arm, other.arm):
            return True, None
        for step in range(_COMPARED_STEPS):
            row = first_differing_row(*(arm.batch(step, size=_COMPARED_ROWS) for arm in (self.arm, other.arm)))
            if row is not None:
                return False, FirstDifference(row, step=step)
        return False, None

    def card_facts(self) -> dict[str, Cell]:
        arm = self.locked.declared.arm
        rule = "aligned" if arm.aligned else f"sampler version {arm.sampler_version}"
        return {"Draws": f"a stream with replacement, {rule}"}

    def card_mixture(self) -> Iterator[Block]:
        yield Paragraph("A stream has no epochs. Each row comes from a source that is picked by its share.")
        yield Table(
            ["source", "pool", ">share", ">tokens"],
            [[use.source, use.pool or "all", f"{use.share:.2%}", use.available_targets] for use in self.uses],
        )
        series = {use.source: [round(use.share * 10_000)] for use in self.uses}
        yield Bars("Expected rows in 10,000", "step", ["any"], series, list(range(len(series))))

    def sample_rows(self) -> list[Draw]:
        rows = self.step_rows(0, Batching(_SAMPLED_ROWS, "padded"), None, None)
        by_source = ([row for row in rows if row.source == source] for source in self.arm.sources)
        return sorted((row for found in by_source for row in found[:SAMPLES_PER_SOURCE]), key=lambda row: row.row)

    def row_groups(self, most_tokens: int) -> Iterator[RowGroup]:
        raise InputError(
            f"`{self.arm.name}` is a stream, which has no last row and no order apart from its batches.\n"
            "Use `--format uint16` or `--format megatron`."
        )

    def blend(self) -> dict[str, float]:
        """The weights as written, so that a stream over the export draws the same rows."""
        return {entry.source: entry.weight or 0.0 for entry in self.locked.declared.arm.mix}

    def raw_file_numbers(self, source: str) -> dict[int, int]:
        files = self.locked.artifacts.streams(source).manifest.training
        return {file.input: number for number, file in enumerate(files)}

    def raw_export_notes(self) -> list[str]:
        arm = self.locked.declared.arm
        same = f"`context = {arm.context}`, `seed = {arm.seed}`" + ", `aligned = true`" * arm.aligned
        return [f"A stream arm over this mix.json draws the same rows, given {same}."]
