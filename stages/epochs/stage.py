"""Stage 4, epoch maps: the joined ids of each epoch's windows, in training order.

First all is planned: the bases' cropped targets, then what each quota takes. Only a plan that can be met is written,
one task for each epoch. A task holds its map in memory, at 4 bytes a window.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stages.epochs.crop import NO_CROP, Crop
from stages.epochs.quota import Payment, Quota, Share, largest_budget, owed_beside_bases, owed_under_budget
from stages.epochs.window_ranges import Runs, kept_windows
from stages.errors import InputError
from stages.native.primitives import shuffling
from stages.stage import Stage, Work
from stages.store import npy
from stages.store.artifacts import Draft
from stages.store.manifests import EntryRecord, EpochRecord, EpochsManifest, Record
from stages.store.pins import Pin
from stages.store.views import EpochMaps, Tiers, WindowIndex
from stages.tiers.settings import PROBE

_ORDER_LABEL = 1 << 20
_WINDOWS_PER_TASK = 1 << 22


class EntryRequest(Record, frozen=True, kw_only=True):
    max_tier: int
    seed: int
    share: Share | None = None  # None for a base
    crop: Crop | None = None


class EpochsRequest(Record, frozen=True, kw_only=True):
    entries: list[EntryRequest]
    epochs: int
    seed: int
    targets: int | None = None


@dataclass(frozen=True)
class EntryInput:
    """What a mix entry reads. Its name is for messages, and its limit on passes changes no byte."""

    name: str
    windows: WindowIndex
    tiers: Tiers
    max_passes: int


@dataclass(frozen=True)
class _CountTask:
    file: Path
    runs: Runs
    supervised: bool  # whether the file holds each window's targets, and not the windows
    crop: Crop
    seed: int
    epochs: int


def _count_targets(task: _CountTask) -> np.ndarray:
    """Uncropped, and then in each epoch."""
    from stages.windows.kernels import sum_cropped

    values, lost = npy.load(task.file), np.zeros(1 + task.epochs, np.int64)
    if task.supervised:
        return int(values[task.runs.numbers()].sum()) - lost
    epochs = range(task.epochs if task.crop.probability else 0)
    salts = np.array([task.crop.arguments(task.seed, epoch)[0] for epoch in epochs], np.uint64)
    _, below, minimum = task.crop.arguments(task.seed, 0)
    return sum_cropped(values, task.runs.starts, task.runs.ends, salts, below, minimum, lost[1:]) - lost


@dataclass(frozen=True)
class _MapTask:
    draft: Draft
    epoch: int
    seed: int
    dtype: str
    parts: list[tuple[int, Runs | np.ndarray]]  # window numbers, and what makes them joined ids


def _join(parts: Sequence[tuple[int, Runs | np.ndarray]], dtype: str) -> np.ndarray:
    sizes = [numbers.count() if isinstance(numbers, Runs) else len(numbers) for _, numbers in parts]
    ids = np.empty(sum(sizes), dtype)
    for (shift, numbers), size, end in zip(parts, sizes, np.cumsum(sizes), strict=True):
        if isinstance(numbers, Runs):
            numbers.fill(ids[end - size : end], shift)
        else:
            np.add(numbers, ids.dtype.type(shift), out=ids[end - size : end], dtype=dtype)
    return ids


def _write_map(task: _MapTask) -> Pin:
    ids = _join(task.parts, task.dtype)
    steps = shuffling(ids, [task.seed, _ORDER_LABEL, task.epoch])
    return task.draft.write(EpochMaps.map_name(task.epoch), ids, bulk=True, settling=steps)


@dataclass
class MapEpochs(Stage[EpochsManifest]):
    NAME = "epochs"

    request: EpochsRequest
    sources: Sequence[EntryInput]

    def inputs(self) -> list[str]:
        return [artifact.pin.sha256 for source in self.sources for artifact in (source.windows, source.tiers)]

    def build(self, work: Work) -> EpochsManifest:
        entries, epochs = self.request.entries, range(self.request.epochs)
        bases = [place for place, entry in enumerate(entries) if entry.share is None]
        kept = [self._kept(place) for place in range(len(entries))]
        counted = [self._targets(place, kept[place], work) for place in range(len(entries))]
        base_targets = {place: counted[place][1:] for place in bases}
        payments = self._pay_quotas(kept, [sum(base_targets[place][epoch] for place in bases) for epoch in epochs])

        sizes = [source.windows.manifest.counts["windows"] for source in self.sources]
        joined_order = [*bases, *payments]
        first_ids = {place: sum(sizes[p] for p in joined_order[:at]) for at, place in enumerate(joined_order)}
        base_ids, pass_ids = sum(sizes[place] for place in bases), sum(sizes[place] for place in payments)
        passes = {
            place: max((number + 1 for payment in paid for number, _ in payment.taken), default=0)
            for place, paid in payments.items()
        }
        dtype = "<u4" if base_ids + pass_ids * max(passes.values(), default=0) <= 1 << 32 else "<u8"

        def map_task(epoch: int) -> _MapTask:
            parts: list[tuple[int, Runs | np.ndarray]] = [(first_ids[place], kept[place]) for place in bases]
            for place, paid in payments.items():
                parts += [(first_ids[place] + number * pass_ids, taken) for number, taken in paid[epoch].taken]
            return _MapTask(work.draft, epoch, self.request.seed, dtype, parts)

        def epoch_record(epoch: int) -> EpochRecord:
            record = EpochRecord(windows=[], targets=[], cursors=[])
            for place in range(len(entries)):
                paid = payments[place][epoch] if place in payments else None
                record.windows.append(sum(len(taken) for _, taken in paid.taken) if paid else kept[place].count())
                record.targets.append(paid.targets if paid else base_targets[place][epoch])
                record.cursors.append(paid.cursor if paid else None)
            return record

        records = [epoch_record(epoch) for epoch in epochs]
        total, done = sum(sum(record.windows) for record in records), 0
        if not total:
            raise InputError("Its budget is too small for a single window.\nRaise `targets`.")
        probe = [
            (first_ids[p], kept_windows(self.sources[p].windows, self.sources[p].tiers, PROBE, PROBE)) for p in bases
        ]
        files = {EpochMaps.PROBE: work.draft.write(EpochMaps.PROBE, _join(probe, dtype))}
        for epoch, pin in enumerate(work.executor.map(_write_map, map(map_task, epochs))):
            files[EpochMaps.map_name(epoch)] = pin
            done += sum(records[epoch].windows)
            work.progress(done, total)
        placed = [
            EntryRecord(
                first_id=first_ids[place],
                windows=sizes[place],
                kept_windows=kept[place].count(),
                kept_targets=counted[place][0],
                passes=passes.get(place, len(epochs)),
            )
            for place in range(len(entries))
        ]
        counts = {"base_ids": base_ids, "pass_ids": pass_ids, "windows": total}
        return EpochsManifest(**self.header, counts=counts, files=files, entries=placed, epochs=records)

    def _kept(self, place: int) -> Runs:
        source = self.sources[place]
        runs = kept_windows(source.windows, source.tiers, PROBE, self.request.entries[place].max_tier)
        if not runs.count():
            raise InputError(
                f"The mix entry for {source.name} is empty: no window is left in it.\n"
                "Choose a larger pool, or hold out, filter or drop less."
            )
        return runs

    def _targets(self, place: int, kept: Runs, work: Work) -> list[int]:
        """The kept windows' targets: uncropped, and for a base then in each epoch."""
        entry, source = self.request.entries[place], self.sources[place]
        file = source.windows.folder / (WindowIndex.TARGETS if source.windows.supervised else WindowIndex.WORDS)
        epochs = self.request.epochs if entry.share is None else 0
        tasks = (
            _CountTask(file, runs, source.windows.supervised, entry.crop or NO_CROP, entry.seed, epochs)
            for runs in kept.slices(_WINDOWS_PER_TASK)
        )
        return np.sum(list(work.executor.map(_count_targets, tasks)), axis=0).tolist()

    def _pay_quotas(self, kept: list[Runs], base_targets: list[int]) -> dict[int, list[Payment]]:
        request = self.request
        quotas: dict[int, tuple[Quota, Share]] = {}
        for place, (entry, source) in enumerate(zip(request.entries, self.sources, strict=True)):
            if entry.share is not None:
                windows = source.windows.words()
                supervised = source.windows.targets() if source.windows.supervised else np.frombuffer(b"", "<u4")
                quota = Quota(windows, supervised, kept[place], entry.seed, entry.crop or NO_CROP, source.max_passes)
                quotas[place] = quota, entry.share
        shares = [share for _, share in quotas.values()]
        if request.targets is None:
            owed = owed_beside_bases(shares, base_targets)
        else:
            owed = [owed_under_budget(share, request.targets, request.epochs) for share in shares]

        payments = {}
        for (place, (quota, _)), dues in zip(quotas.items(), owed, strict=True):
            paid = quota.pay(dues)
            if paid is None:
                way_out = "Lower its `share`"
                if request.targets is not None:
                    largest = largest_budget(list(quotas.values()), request.targets, request.epochs)
                    way_out = f"The largest budget that can be met is `targets = {largest}`. Use that"
                raise InputError(
                    f"The quota for {self.sources[place].name} owes {dues[-1]:,} targets, which would take more than "
                    f"`max_passes = {quota.max_passes}` over its windows.\n{way_out}, add data, or raise `max_passes`."
                )
            payments[place] = paid
        return payments

    def allows(self, manifest: EpochsManifest) -> bool:
        limits = zip(self.request.entries, self.sources, manifest.entries, strict=True)
        return all(entry.share is None or built.passes <= source.max_passes for entry, source, built in limits)
