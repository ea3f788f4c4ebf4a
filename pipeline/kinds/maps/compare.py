"""Where the rows of two arms with epoch maps first differ, whatever their names, files and digests.

Epochs that the pins show to be equal are passed over. The rest is compared as the loader serves it, up to the first
difference, which for most pairs of arms is in the first batch.
"""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from pipeline.inspect.answers import FirstDifference, MapPosition
from pipeline.inspect.diff.rows import first_differing_row, same_tokens
from pipeline.kinds.maps.rows import Arm
from stages.store.views import WindowIndex

_SLOTS_AT_ONCE = 1 << 18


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
    """How many rows from the start are equal by their pins alone."""
    epochs = zip(a.locked.lock.epochs, b.locked.lock.epochs, strict=False)
    alike, leading = next(groupby(epochs, lambda pair: pair[0].sha256 == pair[1].sha256))
    if alike and _meaning_of_ids(a) == _meaning_of_ids(b) and same_tokens(a, b):
        return sum(epoch.windows for epoch, _ in leading)
    return 0


def _position(arm: Arm, row: int) -> MapPosition | None:
    if row == len(arm.index):
        return None
    epochs, positions = arm.index.places_of(np.array([row]))
    return MapPosition(int(epochs[0]), int(positions[0]))


def first_difference(a: Arm, b: Arm, progress: Callable[[int, int], None]) -> FirstDifference | None:
    """None if they have the same rows in the same order."""
    size, row = max(1, _SLOTS_AT_ONCE // max(a.context, b.context)), min(len(a.index), len(b.index))
    ours, theirs = a.batches(size), b.batches(size)
    for step in range(_rows_pinned_alike(a, b) // size, min(len(ours), len(theirs))):
        if (differing := first_differing_row(ours[step], theirs[step])) is not None:
            row = step * size + differing
            break
        progress(step * size, row)
    return None if row == len(a.index) == len(b.index) else FirstDifference(row, _position(a, row), _position(b, row))
