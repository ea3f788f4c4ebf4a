"""Look-ups in an arm with epoch maps. A row costs a few reads, and a document's uses one pass over the maps."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Self

import msgspec
import numpy as np

from pipeline.inspect.answers import FirstDifference, Match, Matches, RunPlan, Use, Window
from pipeline.inspect.blocks import Bars, Block, Cell, Paragraph, Table
from pipeline.inspect.lookups import SAMPLES_PER_SOURCE, Batching, Lookups, RowGroup
from pipeline.inspect.ranges import check_range, refuse_ranks
from pipeline.kinds.maps.compare import first_difference
from pipeline.kinds.maps.index import Located
from pipeline.kinds.maps.rows import Arm
from pipeline.kinds.maps.scans import coverage, entries_of, input_tokens, mapped_documents, positions_of_windows
from pipeline.project.lock import Lock
from stages.windows.words import starts_of

_POSITIONS_SAMPLED = 4096  # at the start of each epoch
_MOST_BARS = 50
_MOST_GROUP_ROWS = 1 << 15


class MapLookups(Lookups[Arm]):
    ORDER_STAGE = "epochs"
    ORDER_PARTS = "its shuffle, windows, crops, passes and phases"

    def complete_plan(self, plan: RunPlan, batching: Batching) -> None:
        arm, built = self.arm, self.locked.artifacts.epochs.manifest.entries
        for name, source in plan.sources.items():
            entries = entries_of(self.locked, name)
            if len(entries) > 1:  # the passes of all are counted over the largest pool
                source.passes = (source.windows or 0) / max(built[entry].kept_windows for entry in entries)
            if len(entries) == 1 and (source.passes or 0) <= 1:
                source.unique_targets = source.targets
            else:
                source.unique_targets = sum(int(most.sum()) for _, most in coverage(arm, name))
        plan.epochs = arm.epochs
        plan.steps, plan.rows, plan.slots = map(int, arm.batches(batching.size, layout=batching.layout).totals())
        plan.padding = 1 - sum(input_tokens(arm, entry) for entry in range(len(arm.sources))) / plan.slots

    def step_rows(self, step: int, batching: Batching, rank: int | None, micro: int | None) -> list[Window]:
        refuse_ranks(self.arm.name, rank, micro)
        batches = self.arm.batches(batching.size, layout=batching.layout)
        check_range("step", step, len(batches), f"`{self.arm.name}` in {batching.layout} batches of {batching.size}")
        rows, epochs, positions = batches.places(step)
        windows: dict[int, Window] = {}
        for epoch in np.unique(epochs).tolist():
            chosen = np.flatnonzero(epochs == epoch)
            for at, window in zip(chosen.tolist(), self._windows(epoch, positions[chosen]), strict=True):
                window.row = int(rows[at])
                windows[at] = window
        return [windows[at] for at in sorted(windows)]

    def window(self, epoch: int, position: int) -> Window:
        name = self.arm.name
        check_range("epoch", epoch, self.arm.epochs, f"`{name}`")
        check_range("position", position, self.locked.lock.epochs[epoch].windows, f"epoch {epoch} of `{name}`")
        return next(self._windows(epoch, np.array([position])))

    def _windows(self, epoch: int, positions: np.ndarray) -> Iterator[Window]:
        located, encoder = self.arm.index.locate(epoch, positions), self.documents.encoder
        assert encoder is not None
        for at, position in enumerate(positions.tolist()):
            source = self.documents.of(self.arm.sources[located.entry[at]])
            start, count = int(located.start[at]), int(located.size[at]) + 1
            tokens, supervised = source.tokens(start, count), source.supervised(start, count)
            supervised[0] = False  # nothing comes before it to predict it from
            yield Window(
                **msgspec.structs.asdict(source.origin(source.document_at(start))),
                epoch=epoch,
                position=position,
                pass_number=int(located.pass_number[at]),
                crop=int(located.cropped[at]),
                targets=int(located.targets[at]),
                tokens=tokens.tolist(),
                text=encoder.decode(tokens),
                stretches=self.documents.stretches(tokens, supervised),
            )

    def add_uses(self, matches: Matches, batching: Batching) -> None:
        arm, batches = self.arm, self.arm.batches(batching.size, layout=batching.layout)
        spans: list[tuple[str, int, int]] = []
        owners: dict[str, list[tuple[int, Match]]] = {}  # by source, ascending by first window
        for (source, document), match in matches.items():
            windows = self.locked.artifacts.windows(source)
            first, end = windows.document_bounds()[document : document + 2].tolist()
            if first == end:
                match.reason = "its text was dropped, and has no window"
            elif windows.supervised and not windows.targets()[first:end].any():
                match.reason = "none of its windows has a supervised target"
            else:
                spans.append((source, first, end))
                owners.setdefault(source, []).append((first, match))
        for epoch, positions in positions_of_windows(self.locked, spans):
            located = arm.index.locate(epoch, positions)
            for entry, window, position in np.stack([located.entry, located.window, positions], 1).tolist():
                listed = owners[arm.sources[entry]]
                match = listed[bisect_right(listed, window, key=lambda owner: owner[0]) - 1][1]
                match.uses.append(Use(epoch, position, int(batches.step_of(epoch, position))))
        for (source, _), match in matches.items():
            match.trained = bool(match.uses)
            if not match.uses and not match.reason:
                entries = (entry for entry in self.locked.declared.arm.mix if entry.source == source)
                limited = any(entry.documents or entry.passes for entry in entries)
                match.reason = f"its {'`documents` or `passes`' if limited else 'quota'} is met before its turn comes"

    @staticmethod
    def locked_size(lock: Lock) -> object:
        return sum(epoch.windows for epoch in lock.epochs), sum(sum(epoch.targets.values()) for epoch in lock.epochs)

    def trained_documents(self, source: str) -> np.ndarray:
        return mapped_documents(self.arm, source)

    def compare_rows(self, other: Self, progress: Callable[[int, int], None]) -> tuple[bool, FirstDifference | None]:
        difference = first_difference(self.arm, other.arm, progress)
        return difference is None, difference

    def card_facts(self) -> dict[str, Cell]:
        rows, targets = sum(use.windows or 0 for use in self.uses), sum(use.targets or 0 for use in self.uses)
        facts: dict[str, Cell] = {"Epochs": self.arm.epochs, "Rows": rows, "Targets": targets}
        if crop := self.locked.lock.request["arm"].get("crop"):
            facts["Crop"] = f"probability {crop['probability']:g}, leaving at least {crop['minimum']} targets"
        return facts

    def card_mixture(self) -> Iterator[Block]:
        yield Paragraph(
            "A target is a token that the model learns to predict. A base gives each of its rows once in every epoch, "
            "and a quota gives a set share of the targets. Passes say how often a row comes, on average."
        )
        yield Table(
            ["source", "pool", ">share", "role", ">rows", ">targets", ">passes"],
            [
                [u.source, u.pool or "all", f"{u.share:.2%}", u.role, u.windows or 0, u.targets or 0, f"{u.passes:.2f}"]
                for u in self.uses
            ],
        )
        epochs = self.locked.lock.epochs
        width = -(-len(epochs) // _MOST_BARS)
        groups = [range(first, min(first + width, len(epochs))) for first in range(0, len(epochs), width)]
        labels = [f"{group[0]}–{group[-1]}" if len(group) > 1 else str(group[0]) for group in groups]
        series = {
            source: [sum(epochs[epoch].targets[source] for epoch in group) for group in groups]
            for source in self.arm.sources
        }
        yield Bars("Targets by epoch", "epoch", labels, series, list(range(len(series))))

    def sample_rows(self) -> list[Window]:
        arm = self.arm
        seen: dict[str, list[tuple[int, int]]] = {source: [] for source in arm.sources}  # epochs and positions
        for epoch, length in enumerate(arm.index.lengths):
            if all(len(found) >= SAMPLES_PER_SOURCE for found in seen.values()):
                break
            entries = arm.index.locate(epoch, np.arange(min(length, _POSITIONS_SAMPLED))).entry
            for position, entry in enumerate(entries.tolist()):
                seen[arm.sources[entry]].append((epoch, position))
        chosen = sorted(pair for found in seen.values() for pair in found[:SAMPLES_PER_SOURCE])
        return [self.window(epoch, position) for epoch, position in chosen]

    def row_groups(self, most_tokens: int) -> Iterator[RowGroup]:
        arm, row = self.arm, 0
        while row < len(arm.index):
            upcoming = arm.index.span(row, min(row + _MOST_GROUP_ROWS, len(arm.index)))
            ends = np.cumsum(Located(*upcoming).size + 1)
            count = max(1, int(np.searchsorted(ends, most_tokens, "right")))
            located, offsets = Located(*upcoming[:, :count]), np.append(0, ends[:count])
            (input_ids, labels), tokens = np.empty((2, offsets[-1]), np.int64), arm.gather(located).tokens
            tokens.lay(located.size + 1, offsets[:-1], arm.pad_id, input_ids)
            tokens.lay_targets(located.size, offsets[:-1] + 1, labels)  # which leaves -100 at each row's first token
            yield RowGroup(offsets, input_ids, labels, np.ones_like(labels), located.entry)
            row += count

    def first_tokens(self, rows: range) -> np.ndarray:
        return Located(*self.arm.index.span(rows.start, rows.stop)).start

    def validation_first_tokens(self, source: str) -> np.ndarray:
        return starts_of(self.arm.validation(source).numbers)

    def overflow_rule(self, source: str) -> str:
        return self.locked.declared.sources[source].overflow_rule

    def exported_documents(self, source: str) -> np.ndarray:
        if any(entry.documents for entry in self.locked.declared.arm.mix if entry.source == source):
            return self.trained_documents(source)
        return super().exported_documents(source)
