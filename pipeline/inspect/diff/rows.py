"""Where the rows of two built arms first differ, whatever their names, files and digests.

Epochs that the pins show to be equal are passed over. The rest is compared as the loader serves it, up to the first
difference, which for most pairs of arms is in the first batch.
"""

from collections.abc import Callable, Iterator
from itertools import groupby

import msgspec
import numpy as np

from pipeline.kinds.maps.rows import Arm
from pipeline.kinds.stream.rows import StreamArm
from pipeline.loader.sequence import Batch
from pipeline.project.locked_arm import LockedArm
from stages.store.shards import MASK, TOKENS, shards_of
from stages.store.views import WindowIndex

_SLOTS_AT_ONCE = 1 << 18
_TOKENS_AT_ONCE = 1 << 24
_STREAM_STEPS, _STREAM_ROWS = 64, 64  # how far draws are compared, to say where streams part


class Place(msgspec.Struct):
    epoch: int
    position: int


class Parting(msgspec.Struct, omit_defaults=True):
    """For maps, how many rows agree and the next place in each arm that has one. For streams, a step and its row."""

    row: int
    a: Place | None = None
    b: Place | None = None
    step: int | None = None


def _pieces(arm: LockedArm, source: str, name: str) -> Iterator[np.ndarray]:
    for shard in shards_of(arm.artifacts.tokens(source)):
        if not shard.validation and shard.counts["tokens"]:
            array = shard.tokens() if name == TOKENS else shard.mask()
            yield from (array[start : start + _TOKENS_AT_ONCE] for start in range(0, len(array), _TOKENS_AT_ONCE))


def _equal_end_to_end(ours: Iterator[np.ndarray], theirs: Iterator[np.ndarray]) -> bool:
    left, right = next(ours, None), next(theirs, None)
    while left is not None and right is not None:
        count = min(len(left), len(right))
        if not np.array_equal(left[:count], right[:count]):
            return False
        left = left[count:] if count < len(left) else next(ours, None)
        right = right[count:] if count < len(right) else next(theirs, None)
    return left is None and right is None


def _same_tokens(a: Arm | StreamArm, b: Arm | StreamArm) -> bool:
    """Whether each mix entry has the same training tokens and masks in both, however they are cut into shards."""
    for ours, theirs in dict.fromkeys(zip(a.sources, b.sources, strict=True)):
        shards = a.locked.artifacts.tokens(ours).manifest.shards, b.locked.artifacts.tokens(theirs).manifest.shards
        for name in (TOKENS, MASK):
            pins = [[shard.files.get(name) for shard in listed] for listed in shards]
            counts = a.locked.lock.sources[ours].counts["tokens"], b.locked.lock.sources[theirs].counts["tokens"]
            if counts[0] != counts[1] or any(pins[0]) != any(pins[1]):
                return False
            unsettled = any(pins[0]) and pins[0] != pins[1]
            if unsettled and not _equal_end_to_end(_pieces(a.locked, ours, name), _pieces(b.locked, theirs, name)):
                return False
    return True


def _meaning_of_ids(arm: Arm) -> list[object]:
    """All but the tokens that turns a joined id into a row."""
    declared, artifacts = arm.locked.declared, arm.locked.artifacts
    manifest = artifacts.epochs.manifest
    return [
        (
            record.first_id,
            entry.share is None,
            declared.crop_of(entry) and (declared.crop_of(entry), declared.seed_of(entry)),
            artifacts.windows(entry.source).manifest.files[WindowIndex.WORDS],
            manifest.counts["pass_ids"],
        )
        for entry, record in zip(declared.arm.mix, manifest.entries, strict=True)
    ]


def _rows_pinned_alike(a: Arm, b: Arm) -> int:
    epochs = zip(a.locked.lock.epochs, b.locked.lock.epochs, strict=False)
    alike, leading = next(groupby(epochs, lambda pair: pair[0].sha256 == pair[1].sha256))
    if alike and _meaning_of_ids(a) == _meaning_of_ids(b) and _same_tokens(a, b):
        return sum(epoch.windows for epoch, _ in leading)
    return 0


def _first_differing_row(ours: Batch, theirs: Batch) -> int | None:
    """Among the rows that both have. Padding does not count."""
    rows, width = np.minimum(ours["input_ids"].shape, theirs["input_ids"].shape)
    masks = [batch.get("attention_mask", np.ones_like(batch["targets"]))[:rows] for batch in (ours, theirs)]
    differs = masks[0].sum(axis=1) != masks[1].sum(axis=1)
    for name in ("input_ids", "targets"):
        differs |= ((ours[name][:rows, :width] != theirs[name][:rows, :width]) & (masks[0][:, :width] > 0)).any(axis=1)
    return int(differs.argmax()) if differs.any() else None


def _place(arm: Arm, row: int) -> Place | None:
    if row == len(arm.index):
        return None
    epochs, positions = arm.index.off_line(np.array([row]))
    return Place(int(epochs[0]), int(positions[0]))


def where_maps_part(a: Arm, b: Arm, progress: Callable[[int, int], None]) -> Parting | None:
    """None if they have the same rows in the same order."""
    size, row = max(1, _SLOTS_AT_ONCE // max(a.context, b.context)), min(len(a.index), len(b.index))
    ours, theirs = a.batches(size), b.batches(size)
    for step in range(_rows_pinned_alike(a, b) // size, min(len(ours), len(theirs))):
        if (differing := _first_differing_row(ours[step], theirs[step])) is not None:
            row = step * size + differing
            break
        progress(step * size, row)
    return None if row == len(a.index) == len(b.index) else Parting(row, _place(a, row), _place(b, row))


def _draw_rule(arm: StreamArm) -> list[object]:
    """All but the tokens that decides a stream's rows. Runs that only a cut between shards divides are joined."""
    settings = arm.locked.declared.arm
    weights = [entry.weight or 0.0 for entry in settings.mix]
    rule: list[object] = [settings.context, settings.seed, "aligned" if settings.aligned else settings.sampler_version]
    for source, weight in zip(arm.sources, weights, strict=True):
        streams = arm.locked.artifacts.streams(source)
        shards, starts, offsets = streams.manifest.training, streams.starts(), streams.offsets()
        runs = int(np.searchsorted(offsets, np.uint64(shards[-1].start + shards[-1].tokens)))
        gaps = starts[:runs] - offsets[:runs]  # the tokens that were left out before each run
        opens = np.append(True, np.diff(gaps) > 0)
        extents = [(shard.start, shard.tokens) for shard in shards]
        rule += [weight / sum(weights), extents, gaps[opens].tobytes(), offsets[:runs][opens].tobytes()]
    return rule


def same_streams(a: StreamArm, b: StreamArm) -> bool:
    return _draw_rule(a) == _draw_rule(b) and _same_tokens(a, b)


def where_streams_part(a: StreamArm, b: StreamArm) -> Parting | None:
    """On rank 0. None if the first steps agree."""
    for step in range(_STREAM_STEPS):
        row = _first_differing_row(a.batch(step, size=_STREAM_ROWS), b.batch(step, size=_STREAM_ROWS))
        if row is not None:
            return Parting(row, step=step)
    return None
