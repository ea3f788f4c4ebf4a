"""What `overflow = "drop"` does to validation, which is chosen before the context has a say. Light to import."""

import mmap
from collections.abc import Iterator
from contextlib import ExitStack

from pipeline.project.artifacts import ArmArtifacts
from stages.store.pins import HEADER_BYTES
from stages.store.views import Tiers, WindowIndex
from stages.tiers.settings import VALIDATION


def dropped_validation_warnings(artifacts: ArmArtifacts, source: str) -> Iterator[str]:
    """It reads two words for each validation document, and without NumPy, since an idle `prepare` asks."""
    paths = (
        artifacts.tiers(source).folder / Tiers.BY_DOCUMENT,
        artifacts.windows(source).folder / WindowIndex.DOCUMENT_BOUNDS,
    )
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in paths]
        tiers, bounds = (stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)) for file in files)
        held = empty = 0
        position = HEADER_BYTES - 1
        while (position := tiers.find(bytes([VALIDATION]), position + 1)) >= 0:
            word = HEADER_BYTES + 8 * (position - HEADER_BYTES)
            held, empty = held + 1, empty + (bounds[word : word + 8] == bounds[word + 8 : word + 16])
    if empty:
        yield (
            f'In `{source}`, `overflow = "drop"` drops {empty:,} of the {held:,} validation documents, so only '
            f"{held - empty:,} can be scored. Raise `validation` or `context`."
        )


def dropped_from_training(artifacts: ArmArtifacts, source: str, highest_tier: int) -> int:
    """The sequences that are dropped from documents which are not left out anyway. Each other one has one window."""
    import numpy as np

    from stages.store.shards import shards_of

    sequences = np.concatenate([np.diff(shard.document_bounds()) for shard in shards_of(artifacts.tokens(source))])
    windows = np.diff(artifacts.windows(source).document_bounds())
    kept = artifacts.tiers(source).by_document() <= highest_tier
    return int(sequences[kept].sum()) - int(windows[kept].sum())
