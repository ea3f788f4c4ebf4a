"""What arms with maps and stream arms share. A pickle holds only the project, the name and the digest."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.loader.arguments import one_of
from pipeline.loader.evaluation import EvalRows, TextSizes
from pipeline.loader.open import reopen
from pipeline.loader.sequence import Batch
from pipeline.loader.tokens import TokenLine
from pipeline.project.locked_arm import LockedArm
from stages.store.shards import shards_of

NOT_IN_MIX = -1


class BaseArm(ABC):
    def __init__(self, locked: LockedArm) -> None:
        declared, lock = locked.declared, locked.lock
        self.locked = locked  # internal
        self.name = declared.name
        self.digest = lock.digest
        self.context = declared.arm.context
        self.sources = [entry.source for entry in declared.arm.mix]
        self.licenses = {name: source.licence for name, source in declared.sources.items()}

        self.vocab_size = max(source.counts.get("largest_id", 0) for source in lock.sources.values()) + 1
        self.pad_id = 0
        if lock.tokenizer:
            vocabulary = lock.tokenizer.vocabulary
            self.vocab_size = max(self.vocab_size, vocabulary.size)
            self.pad_id = (vocabulary.eos or 0) if vocabulary.pad is None else vocabulary.pad

        shards = {name: shards_of(locked.artifacts.tokens(name)) for name in declared.sources}
        self._tokens = TokenLine(shards, {name for name in shards if declared.sources[name].unit == "example"})

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (str(self.locked.project.root), self.name, self.digest)

    def __repr__(self) -> str:
        return f"<arm {self.name}, digest {self.digest[:12]}>"

    def validation(self, source: str) -> EvalRows:
        """The held-out rows of a source of `mix` or `eval`."""
        return EvalRows(self, source, self._validation_rows(one_of("source", source, self.licenses)))

    def probe(self, source: str) -> EvalRows:
        """The rows of a source's probe, which every pool trains on."""
        return EvalRows(self, source, self._probe_rows(one_of("source", source, self.licenses)))

    # Internal from here on. Each kind of arm names an evaluation row by one number.

    @abstractmethod
    def _validation_rows(self, source: str) -> np.ndarray: ...

    @abstractmethod
    def _probe_rows(self, source: str) -> np.ndarray: ...

    @abstractmethod
    def evaluation_batch(self, source: str, rows: np.ndarray) -> Batch: ...

    def _entries_of(self, source: str, rows: int) -> np.ndarray:
        return np.full(rows, self.sources.index(source) if source in self.sources else NOT_IN_MIX, np.int64)

    @cached_property
    def text_sizes(self) -> TextSizes | None:
        """None unless a tokenizer can spell all ids."""
        encoder = self.locked.encoder()
        return TextSizes(encoder) if encoder and encoder.vocabulary.size == self.vocab_size else None
