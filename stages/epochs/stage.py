"""The epochs stage writes the maps: the joined ids of each epoch's windows, in training order.

A base is a mix entry that every epoch uses whole, and a quota is one with a `share`. Joined ids number the windows of
all entries in one series. The bases' cropped targets are counted first, then what each quota takes, and the maps are
written only if every quota can be met. One task writes each map, and holds it in memory at 4 bytes a window.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from stages.epochs.portions import extra_windows, first_documents
from stages.epochs.quota import Payment, Quota, largest_budget, owed_beside_bases, owed_under_budget
from stages.epochs.requests import NO_CROP, Crop, EpochsRequest, Share
from stages.epochs.window_ranges import Ranges, kept_windows
from stages.errors import InputError
from stages.native.primitives import shuffling
from stages.stage import Stage, Work
from stages.store import npy
from stages.store.artifacts import Draft
from stages.store.manifests import EntryRecord, EpochRecord, EpochsManifest
from stages.store.pins import Pin
from stages.store.views import EpochMaps, Tiers, Tokens, WindowIndex
from stages.tiers.settings import PROBE

_ORDER_LABEL = 1 << 20
_MOST_QUOTA_PASSES, _MOST_QUOTA_WINDOWS = 10**6, 10**11  # each pass is shuffled, and all are held in memory
_WINDOWS_PER_TASK = 1 << 22


@dataclass(frozen=True)
class EntryInput:
    """What a mix entry reads. Its name is for messages, and its limit on passes changes no byte."""

    name: str
    windows: WindowIndex
    tiers: Tiers
    max_passes: int
    tokens: Tokens | None = None  # `documents` reads its ids

    def windows_up_to(self, tier: int) -> Ranges:
        return kept_windows(self.windows, self.tiers, PROBE, tier)


@dataclass(frozen=True)
class _CountTask:
    file: Path
    ranges: Ranges
    supervised: bool  # whether the file holds each window's targets, and not the windows
    crop: Crop
    seed: int
    epochs: range


def _count_targets(task: _CountTask) -> np.ndarray:
    """Count the targets before the crop, then after it in each epoch, as int64[1 + epochs]."""
    from stages.epochs.kernels import sum_cropped

    values, lost = npy.load(task.file), np.zeros(1 + len(task.epochs), np.int64)
    if task.supervised:
        return int(values[task.ranges.numbers()].sum()) - lost
    epochs = task.epochs if task.crop.probability else ()
    salts = np.array([task.crop.arguments(task.seed, epoch)[0] for epoch in epochs], np.uint64)
    _, below, minimum = task.crop.arguments(task.seed, 0)
    return sum_cropped(values, task.ranges.starts, task.ranges.ends, salts, below, minimum, lost[1:]) - lost


@dataclass(frozen=True)
class _MapTask:
    draft: Draft
    epoch: int
    seed: int
    dtype: str
    segments: list[tuple[int, Ranges | np.ndarray]]  # an offset, and the window numbers that it turns into joined ids


def _join(segments: Sequence[tuple[int, Ranges | np.ndarray]], dtype: str) -> np.ndarray:
    sizes = [numbers.count() if isinstance(numbers, Ranges) else len(numbers) for _, numbers in segments]
    ids = np.empty(sum(sizes), dtype)
    for (shift, numbers), size, end in zip(segments, sizes, np.cumsum(sizes), strict=True):
        if isinstance(numbers, Ranges):
            numbers.fill(ids[end - size : end], shift)
        else:
            np.add(numbers, ids.dtype.type(shift), out=ids[end - size : end], dtype=dtype)
    return ids


def _write_map(task: _MapTask) -> Pin:
    ids = _join(task.segments, task.dtype)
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
        bases = [index for index, entry in enumerate(entries) if entry.share is None]
        kept = [self._kept(index) for index in range(len(entries))]
        counted = [self._targets(at, kept[at], epochs if at in bases else range(0), work) for at in range(len(entries))]
        served = {index: self._serve_base(index, kept[index], counted[index][1:], work) for index in bases}
        base_targets = {index: [targets for _, targets in served[index]] for index in bases}
        by_epoch = [sum(base_targets[index][epoch] for index in bases) for epoch in epochs]
        payments = self._pay_quotas(kept, [targets[0] for targets in counted], by_epoch)

        sizes = [source.windows.manifest.counts["windows"] for source in self.sources]
        joined_order = [*bases, *payments]
        first_ids = {
            index: sum(sizes[earlier] for earlier in joined_order[:at]) for at, index in enumerate(joined_order)
        }
        base_ids, pass_ids = sum(sizes[index] for index in bases), sum(sizes[index] for index in payments)
        passes = {
            index: max((number + 1 for payment in paid for number, _ in payment.taken), default=0)
            for index, paid in payments.items()
        }
        dtype = "<u4" if base_ids + pass_ids * max(passes.values(), default=0) <= 1 << 32 else "<u8"

        def map_task(epoch: int) -> _MapTask:
            segments: list[tuple[int, Ranges | np.ndarray]] = [
                (first_ids[index], ranges) for index in bases for ranges in served[index][epoch][0]
            ]
            for index, paid in payments.items():
                segments += [(first_ids[index] + number * pass_ids, taken) for number, taken in paid[epoch].taken]
            return _MapTask(work.draft, epoch, self.request.seed, dtype, segments)

        def epoch_record(epoch: int) -> EpochRecord:
            record = EpochRecord(windows=[], targets=[], cursors=[])
            for index in range(len(entries)):
                paid = payments[index][epoch] if index in payments else None
                counts = (len(taken) for _, taken in paid.taken) if paid else map(Ranges.count, served[index][epoch][0])
                record.windows.append(sum(counts))
                record.targets.append(paid.targets if paid else base_targets[index][epoch])
                record.cursors.append(paid.cursor if paid else None)
            return record

        records = [epoch_record(epoch) for epoch in epochs]
        total, done = sum(sum(record.windows) for record in records), 0
        if not total:
            raise InputError("Its budget is too small for a single window.\nRaise `targets` or `passes`.")
        probe = [(first_ids[index], self.sources[index].windows_up_to(PROBE)) for index in bases]
        files = {EpochMaps.PROBE: work.draft.write(EpochMaps.PROBE, _join(probe, dtype))}
        for epoch, pin in enumerate(work.executor.map(_write_map, map(map_task, epochs))):
            files[EpochMaps.map_name(epoch)] = pin
            done += sum(records[epoch].windows)
            work.progress(done, total)
        entry_records = [
            EntryRecord(
                first_id=first_ids[index],
                windows=sizes[index],
                kept_windows=kept[index].count(),
                kept_targets=counted[index][0],
                passes=passes.get(index, math.ceil(len(epochs) * Fraction(entries[index].passes))),
            )
            for index in range(len(entries))
        ]
        counts = {"base_ids": base_ids, "pass_ids": pass_ids, "windows": total}
        return EpochsManifest(**self.header, counts=counts, files=files, entries=entry_records, epochs=records)

    def _kept(self, index: int) -> Ranges:
        source = self.sources[index]
        ranges = source.windows_up_to(self.request.entries[index].max_tier)
        if not ranges.count():
            raise InputError(
                f"The mix entry for {source.name} is empty: no window is left in it.\n"
                "Choose a larger pool, or hold out, filter or drop less."
            )
        if count := self.request.entries[index].documents:
            assert source.tokens is not None
            try:
                return first_documents(count, ranges, source.tokens, source.windows, source.tiers)
            except InputError as error:
                raise InputError(f"The mix entry for {source.name} {error}") from None
        return ranges

    def _serve_base(self, index: int, kept: Ranges, targets: list[int], work: Work) -> list[tuple[list[Ranges], int]]:
        """Return a base's windows and their targets for each epoch. `targets` counts one whole pass in each epoch."""
        entry, served = self.request.entries[index], []
        whole, fraction = divmod(Fraction(entry.passes), 1)
        for epoch, extra in enumerate(extra_windows(kept, fraction, entry.seed, len(targets))):
            more = self._targets(index, extra, range(epoch, epoch + 1), work)[1] if extra.count() else 0
            served.append(([*[kept] * whole, extra], whole * targets[epoch] + more))
        return served

    def _targets(self, index: int, kept: Ranges, epochs: range, work: Work) -> list[int]:
        """Count the windows' targets: first uncropped, then as cropped in each of the epochs."""
        entry, source = self.request.entries[index], self.sources[index]
        file = source.windows.folder / (WindowIndex.TARGETS if source.windows.supervised else WindowIndex.WORDS)
        tasks = (
            _CountTask(file, ranges, source.windows.supervised, entry.crop or NO_CROP, entry.seed, epochs)
            for ranges in kept.slices(_WINDOWS_PER_TASK)
        )
        return np.sum(list(work.executor.map(_count_targets, tasks)), axis=0).tolist()

    def _pay_quotas(self, kept: list[Ranges], sizes: list[int], base_targets: list[int]) -> dict[int, list[Payment]]:
        """Return what each quota supplies in each epoch. `sizes` has the targets in one pass over each entry."""
        request = self.request
        quotas: dict[int, tuple[Quota, Share]] = {}
        for index, (entry, source) in enumerate(zip(request.entries, self.sources, strict=True)):
            if entry.share is not None:
                windows = source.windows.words()
                supervised = source.windows.targets() if source.windows.supervised else np.frombuffer(b"", "<u4")
                quota = Quota(windows, supervised, kept[index], entry.seed, entry.crop or NO_CROP, source.max_passes)
                quotas[index] = quota, entry.share
        shares = [share for _, share in quotas.values()]
        if request.targets is None:
            owed = owed_beside_bases(shares, base_targets)
        else:
            owed = [owed_under_budget(share, request.targets, request.epochs) for share in shares]

        payments = {}
        for (index, (quota, _)), dues in zip(quotas.items(), owed, strict=True):
            self._check_size(index, dues[-1] // sizes[index], kept[index].count())
            paid = quota.pay(dues)
            if paid is None:
                way_out = "Lower its `share`"
                if request.targets is not None:
                    largest = largest_budget(list(quotas.values()), request.targets, request.epochs)
                    way_out = f"The largest budget that can be met is `targets = {largest}`. Use that"
                raise InputError(
                    f"The quota for {self.sources[index].name} owes {dues[-1]:,} targets, which would take more than "
                    f"`max_passes = {quota.max_passes}` over its windows.\n{way_out}, add data, or raise `max_passes`."
                )
            payments[index] = paid
        return payments

    def _check_size(self, index: int, passes: int, windows: int) -> None:
        """Refuse a quota that would take too many passes over its windows, before the first is shuffled."""
        if passes > _MOST_QUOTA_PASSES or passes * windows > _MOST_QUOTA_WINDOWS:
            raise InputError(
                f"The quota for {self.sources[index].name} would take {passes:,} passes over {windows:,} windows, and "
                f"the limit is {_MOST_QUOTA_PASSES:,} passes or {_MOST_QUOTA_WINDOWS:,} windows in all.\n"
                'Lower `targets` or its `share`, or set `draw = "chunks"`, which stores no order.'
            )

    def allows(self, manifest: EpochsManifest) -> bool:
        limits = zip(self.request.entries, self.sources, manifest.entries, strict=True)
        return all(entry.share is None or built.passes <= source.max_passes for entry, source, built in limits)
