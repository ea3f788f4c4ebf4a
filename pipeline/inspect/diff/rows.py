"""Comparing the tokens and batches of two built arms, whatever their names, files and digests."""

from collections.abc import Iterator

import numpy as np

from pipeline.loader.base import BaseArm
from pipeline.loader.sequence import Batch
from pipeline.project.locked_arm import LockedArm
from stages.store.shards import MASK, TOKENS, shards_of

_TOKENS_AT_ONCE = 1 << 24


def _slices(arm: LockedArm, source: str, name: str) -> Iterator[np.ndarray]:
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


def same_tokens(a: BaseArm, b: BaseArm) -> bool:
    """Whether each mix entry has the same training tokens and masks in both, however they are cut into shards.

    It reads them only where their pins differ.
    """
    for ours, theirs in dict.fromkeys(zip(a.sources, b.sources, strict=True)):
        shards = a.locked.artifacts.tokens(ours).manifest.shards, b.locked.artifacts.tokens(theirs).manifest.shards
        for name in (TOKENS, MASK):
            pins = [[shard.files.get(name) for shard in listed] for listed in shards]
            counts = a.locked.lock.sources[ours].counts["tokens"], b.locked.lock.sources[theirs].counts["tokens"]
            if counts[0] != counts[1] or any(pins[0]) != any(pins[1]):
                return False
            must_read = any(pins[0]) and pins[0] != pins[1]
            if must_read and not _equal_end_to_end(_slices(a.locked, ours, name), _slices(b.locked, theirs, name)):
                return False
    return True


def first_differing_row(ours: Batch, theirs: Batch) -> int | None:
    """Among the rows that both have. Padding does not count."""
    rows, width = np.minimum(ours["input_ids"].shape, theirs["input_ids"].shape)
    masks = [batch.get("attention_mask", np.ones_like(batch["targets"]))[:rows] for batch in (ours, theirs)]
    differs = masks[0].sum(axis=1) != masks[1].sum(axis=1)
    for name in ("input_ids", "targets"):
        differs |= ((ours[name][:rows, :width] != theirs[name][:rows, :width]) & (masks[0][:, :width] > 0)).any(axis=1)
    return int(differs.argmax()) if differs.any() else None
