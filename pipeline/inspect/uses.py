"""Reading the epoch maps backwards: where given windows come, and how much of each window the run trains on.

Both go through the maps in chunks, so their memory does not grow with the arm.
"""

from collections.abc import Iterator

import numpy as np

from pipeline.kinds.maps.rows import Arm
from pipeline.project.locked_arm import LockedArm
from stages.epochs.crop import NO_CROP, Crop
from stages.epochs.window_ranges import Ranges, kept_windows
from stages.tiers.settings import PROBE
from stages.windows.stage import sizes_of

CHUNK = 1 << 20
SLAB = 1 << 28  # windows whose coverage is held at once, in a byte or two each
_SIEVE_BITS = 20


def _chunks(arm: LockedArm) -> Iterator[tuple[int, int, np.ndarray]]:
    """An epoch, a position, and the ids from there on."""
    for epoch in range(len(arm.lock.epochs)):
        ids = arm.artifacts.epochs.map(epoch)
        for start in range(0, len(ids), CHUNK):
            yield epoch, start, ids[start : start + CHUNK]


def _id_ranges(arm: LockedArm, place: int, first: int, end: int) -> list[tuple[int, int]]:
    """The joined ids, one range for each pass, of a mix entry's windows from `first` up to `end`."""
    manifest = arm.artifacts.epochs.manifest
    entry, stride = manifest.entries[place], manifest.counts["pass_ids"]
    passes = 1 if arm.declared.arm.mix[place].share is None else entry.passes
    first, end = min(first, entry.windows), min(end, entry.windows)  # those of `validation` files have no ids
    shifts = [entry.first_id + number * stride for number in range(passes)]
    return [(shift + first, shift + end) for shift in shifts if first < end]


def _positions_of(arm: LockedArm, ranges: list[tuple[int, int]]) -> Iterator[tuple[int, np.ndarray]]:
    """An epoch and positions in it, in training order, of all ids in ranges that do not overlap."""
    if not ranges:
        return
    edges = np.array(sorted(ranges), np.uint64).ravel()
    # A table of the ids' leading bits, small enough for the cache, spares nearly all of them the binary search.
    shift = max(0, int(edges[-1]).bit_length() - _SIEVE_BITS)
    sieve = np.zeros((1 << _SIEVE_BITS) + 1, bool)
    for low, high in ranges:
        sieve[low >> shift : ((high - 1) >> shift) + 1] = True
    for epoch, start, ids in _chunks(arm):
        likely = np.flatnonzero(sieve.take((ids >> shift).astype(np.intp), mode="clip"))
        found = likely[np.searchsorted(edges, ids[likely], "right") & 1 == 1]
        if len(found):
            yield epoch, start + found


def places_of(arm: LockedArm, source: str) -> list[int]:
    return [place for place, entry in enumerate(arm.declared.arm.mix) if entry.source == source]


def positions_of_windows(arm: LockedArm, spans: list[tuple[str, int, int]]) -> Iterator[tuple[int, np.ndarray]]:
    """Every use of the windows in these spans, each a source, a first window and an end."""
    ranges = [
        ids
        for source, first, end in spans
        for place in places_of(arm, source)
        for ids in _id_ranges(arm, place, first, end)
    ]
    return _positions_of(arm, ranges)


def kept_by(arm: LockedArm, place: int) -> Ranges:
    entry = arm.declared.arm.mix[place]
    highest = arm.declared.sources[entry.source].max_tier(entry.pool)
    return kept_windows(arm.artifacts.windows(entry.source), arm.artifacts.tiers(entry.source), PROBE, highest)


def _longest_in_base(arm: LockedArm, place: int, numbers: np.ndarray) -> np.ndarray:
    from pipeline.inspect.kernels import longest_uses

    declared, entry = arm.declared, arm.declared.arm.mix[place]
    windows = arm.artifacts.windows(entry.source)
    if declared.sources[entry.source].unit == "example":
        return windows.targets()[numbers]
    settings = declared.crop_of(entry)
    crop = Crop(probability=settings.probability, minimum=settings.minimum) if settings else NO_CROP
    arguments = [crop.arguments(declared.seed_of(entry), epoch) for epoch in range(declared.arm.epochs)]
    salts = np.array([salt for salt, _, _ in arguments], np.uint64)
    return longest_uses(windows.words(), numbers, salts, *arguments[0][1:])


def coverage(arm: Arm, source: str) -> Iterator[tuple[int, np.ndarray]]:
    """A first window, and for it and those after it the most targets that any use has: 0 if it is never used.

    A crop drops only a prefix, so that is also how many of the window's targets are trained on at all.
    """
    locked = arm.locked
    count = locked.lock.sources[source].counts["windows"]
    for first in range(0, count, SLAB):
        end = min(first + SLAB, count)
        most = np.zeros(end - first, np.min_scalar_type(arm.context))
        quota_ids = []
        for place in places_of(locked, source):
            if locked.declared.arm.mix[place].share is not None:
                quota_ids += _id_ranges(locked, place, first, end)
                continue
            for runs in kept_by(locked, place).within(first, end).slices(CHUNK):
                numbers = runs.numbers()
                most[numbers - first] = np.maximum(most[numbers - first], _longest_in_base(locked, place, numbers))
        for epoch, positions in _positions_of(locked, quota_ids):
            located = arm.index.locate(epoch, positions)
            np.maximum.at(most, located.window - first, located.targets.astype(most.dtype))
        yield first, most


def input_tokens(arm: Arm, place: int) -> int:
    """The slots that a mix entry fills over the run. Only in examples is that more than its targets."""
    locked, entry = arm.locked, arm.locked.declared.arm.mix[place]
    if locked.declared.sources[entry.source].unit != "example":
        return sum(epoch.targets[place] for epoch in locked.artifacts.epochs.manifest.epochs)
    windows = locked.artifacts.windows(entry.source).words()
    if entry.share is None:
        slices = kept_by(locked, place).slices(CHUNK)
        return arm.epochs * sum(int(sizes_of(windows[runs.numbers()]).sum()) for runs in slices)
    uses = _positions_of(locked, _id_ranges(locked, place, 0, len(windows)))
    return sum(int(arm.index.locate(epoch, positions).size.sum()) for epoch, positions in uses)
