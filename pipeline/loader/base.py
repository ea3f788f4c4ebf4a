"""The interface for an arm's rows. Each kind of arm implements it in `pipeline/kinds/KIND/rows.py`.

Making an arm reads manifests and no token. A pickle of one holds only its project, its name and its digest.
"""

import pkgutil
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from pipeline.loader.arguments import one_of
from pipeline.loader.batches import RankBatches
from pipeline.loader.evaluation import EvalRows, TextSizes
from pipeline.loader.feed import Feed, SplitFeed
from pipeline.loader.sequence import Batch
from pipeline.loader.styles import styled
from pipeline.loader.tokens import TokenReader
from pipeline.project.folder import Project
from pipeline.project.locked_arm import LockedArm, open_locked, require_lock
from pipeline.recipe.train_settings import TrainSettings
from stages.errors import MismatchError
from stages.store.shards import shards_of

NOT_IN_MIX = -1  # the `source` of a row whose source is only in `eval`
_TRAINING_PAD_TO = 8

B = TypeVar("B", bound=RankBatches)


class BaseArm(ABC):
    # Internal: whether a step has the same rows however it is split among ranks and micro-batches.
    HAS_GLOBAL_BATCH: ClassVar[bool] = False

    def __init__(self, locked: LockedArm) -> None:
        declared, lock = locked.declared, locked.lock
        self.locked = locked  # internal
        self.name = declared.name
        self.digest = lock.digest
        self.context = declared.arm.context
        self.sources = [entry.source for entry in declared.arm.mix]
        self.licenses = {name: declared.sources[name].licence for name in declared.arm.source_names}

        self.vocab_size = max(source.counts.get("largest_id", 0) for source in lock.sources.values()) + 1
        self.pad_id = 0
        if lock.tokenizer:
            vocabulary = lock.tokenizer.vocabulary
            self.vocab_size = max(self.vocab_size, vocabulary.size)
            self.pad_id = (vocabulary.eos or 0) if vocabulary.pad is None else vocabulary.pad

    @cached_property
    def _tokens(self) -> TokenReader:
        names = self.locked.declared.arm.source_names
        return TokenReader({name: shards_of(self.locked.artifacts.tokens(name)) for name in names})

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (str(self.locked.project.root), self.name, self.digest)

    def __repr__(self) -> str:
        return f"<arm {self.name}, digest {self.digest[:12]}>"

    def validation(self, source: str) -> EvalRows:
        """The held-out rows of a source of `mix` or `eval`.

        for batch in arm.validation("web").head(256).batches(32): ...
        """
        return EvalRows(self, source, self._validation_rows(one_of("source", source, self.licenses)))

    def probe(self, source: str) -> EvalRows:
        """The rows of a source's probe, which every pool trains on. Score them as you score `validation(source)`."""
        return EvalRows(self, source, self._probe_rows(one_of("source", source, self.licenses)))

    # Internal from here on. Each kind of arm names an evaluation row by one integer of its own choice.

    @abstractmethod
    def feed(self, settings: TrainSettings, rank: int = 0, world_size: int = 1) -> Feed:
        """What our trainer reads."""

    @abstractmethod
    def _validation_rows(self, source: str) -> np.ndarray: ...

    def _probe_rows(self, source: str) -> np.ndarray:
        """None, unless the kind of arm is sure to train on given documents."""
        return np.empty(0, np.int64)

    @abstractmethod
    def evaluation_batch(self, source: str, rows: np.ndarray) -> Batch:
        """`input_ids`, `targets` and `attention_mask`, int64[rows, context], and `source`, int64[rows]."""

    def styled_evaluation_batch(self, source: str, rows: np.ndarray, style: str | None) -> Batch:
        return styled(self.evaluation_batch(source, rows), style, self.pad_id)

    def _entries_of(self, source: str, rows: int) -> np.ndarray:
        return np.full(rows, self.sources.index(source) if source in self.sources else NOT_IN_MIX, np.int64)

    @cached_property
    def text_sizes(self) -> TextSizes | None:
        """None unless a tokenizer can spell all ids."""
        encoder = self.locked.encoder()
        return TextSizes(encoder) if encoder and encoder.vocabulary.size == self.vocab_size else None


class FiniteArm(BaseArm, Generic[B]):
    """An arm whose rows have one fixed order, and an end."""

    HAS_GLOBAL_BATCH = True
    BATCHES: type[B]

    def batches(
        self,
        batch_size: int,
        layout: str = "padded",
        rank: int = 0,
        world_size: int = 1,
        pad_to: int | None = None,
        style: str | None = None,
    ) -> B:
        """All steps of the run, as a picklable sequence of dicts of arrays.

            batches = arm.batches(512, layout="packed", rank=rank, world_size=8)
            for batch in batches[resumed_at:]:
                batch["input_ids"]  # int64[64, arm.context]

        `batch_size` counts the rows of the global batch, of which this rank gets `rank::world_size`. `layout` is
        "padded", "bucketed" or "packed". `pad_to` pads only to the longest row, rounded up to that multiple.
        `style="hf"` gives whole windows with unshifted `labels`, as Hugging Face models take them.
        `style="varlen"` gives this rank's rows as one row with no mask, as their padding-free path takes it.
        """
        return self.BATCHES(self, batch_size, layout, rank, world_size, pad_to, style)

    def feed(self, settings: TrainSettings, rank: int = 0, world_size: int = 1) -> Feed:
        pad_to = None if settings.layout == "packed" else _TRAINING_PAD_TO
        batches = self.batches(settings.batch_size, settings.layout, rank, world_size, pad_to)
        return SplitFeed(batches, settings.accumulation)


def rows_class(locked: LockedArm) -> type[BaseArm]:
    return pkgutil.resolve_name(locked.kind.ROWS)


def unchanged_project(root: str, name: str, digest: str) -> Project:
    project = Project.find(root)
    found = require_lock(project, name).digest
    if found != digest:
        raise MismatchError(
            f"Arm `{name}` has changed since it was opened: its digest was {digest[:12]}, and is now {found[:12]}.\n"
            "Restore its recipe and lock, or open it again to read the new data."
        )
    return project


def reopen(root: str, name: str, digest: str) -> BaseArm:
    """What a pickled arm calls."""
    locked = open_locked(unchanged_project(root, name, digest), name, for_rows=True)
    return rows_class(locked)(locked)
