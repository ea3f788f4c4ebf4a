"""What `plan`, `show`, `find`, `diff`, `report` and `export` ask of a kind of arm.

Each kind has one subclass, which its `ArmKind.LOOKUPS` names. Making one reads nothing.

    lookups_of(open_arm("base")).step_rows(0, Batching(8, "padded"), None, None)
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from pipeline.inspect.answers import FirstDifference, Matches, RunPlan, ShownRow
from pipeline.inspect.blocks import Block, Cell
from pipeline.inspect.documents import ArmDocuments
from pipeline.loader.arguments import one_of
from pipeline.loader.base import BaseArm
from pipeline.loader.batches import LAYOUTS
from pipeline.project.kind import kind_of
from pipeline.project.lock import Lock
from pipeline.recipe.declared import Declared
from pipeline.recipe.train_settings import with_preset

A = TypeVar("A", bound=BaseArm)

SAMPLES_PER_SOURCE = 2


class Batching(NamedTuple):
    size: int
    layout: str


class RowGroup(NamedTuple):
    """Unpadded rows, end to end."""

    offsets: np.ndarray  # int64[rows + 1]: where each row starts, then the number of tokens
    input_ids: np.ndarray  # int64[tokens]
    labels: np.ndarray  # int64[tokens]: not shifted, and -100 at each token that is no target
    attention_mask: np.ndarray  # int64[tokens]: 0 at a withdrawn token
    sources: np.ndarray  # int64[rows]: an index into `arm.sources`


class Lookups(ABC, Generic[A]):
    HAS_LAYOUTS: ClassVar[bool] = True
    HAS_END: ClassVar[bool] = True  # and so `row_groups`
    ORDER_STAGE: ClassVar[str]  # what `diff` calls the step that orders the rows
    ORDER_PARTS: ClassVar[str]  # what an export of plain sequences loses, such as "its draws"
    SAMPLES_FROM: ClassVar[str] = "in training order"

    def __init__(self, arm: A) -> None:
        self.arm = arm
        self.locked = arm.locked
        self.documents = ArmDocuments(arm.locked)
        self.uses = arm.locked.kind.uses(arm.locked.artifacts)

    @classmethod
    def batching(cls, declared: Declared, batch_size: int | None, layout: str | None) -> Batching:
        """What was asked for, or else what `train` would use for this arm."""
        settings = with_preset(declared.train)
        return Batching(batch_size or settings.batch_size, one_of("layout", layout or settings.layout, LAYOUTS))

    # plan, show and find

    @abstractmethod
    def complete_plan(self, plan: RunPlan, batching: Batching) -> None:
        """Add what `ArmKind.uses` does not tell: steps, padding and repeats. It reads no token."""

    @abstractmethod
    def step_rows(self, step: int, batching: Batching, rank: int | None, micro: int | None) -> Sequence[ShownRow]: ...

    @abstractmethod
    def window(self, epoch: int, position: int) -> ShownRow: ...

    @abstractmethod
    def add_uses(self, matches: Matches, batching: Batching) -> None:
        """For documents that their tier keeps: say in each when it is trained on, or why it is not."""

    # diff

    @staticmethod
    def order_settings(declared: Declared) -> object:
        """The settings that decide the order and are in no stage's request."""
        return None

    @staticmethod
    @abstractmethod
    def locked_size(lock: Lock) -> object:
        """What a lock alone tells of the rows. Two arms that differ in it cannot have the same rows."""

    @abstractmethod
    def trained_documents(self, source: str) -> np.ndarray:
        """bool[documents]: whether training can meet each."""

    @abstractmethod
    def compare_rows(self, other: Self, progress: Callable[[int, int], None]) -> tuple[bool, FirstDifference | None]:
        """Whether both arms have the same rows in the same order, and where they first differ if that is known."""

    # report

    @abstractmethod
    def card_facts(self) -> dict[str, Cell]:
        """How long the run is, or how it draws."""

    @abstractmethod
    def card_mixture(self) -> Iterator[Block]: ...

    @abstractmethod
    def sample_rows(self) -> Sequence[ShownRow]:
        """The first `SAMPLES_PER_SOURCE` rows of each source, as far as they come early."""

    # export

    @abstractmethod
    def row_groups(self, most_tokens: int) -> Iterator[RowGroup]:
        """All rows in training order. A group has `most_tokens` at most, unless it is one row."""

    def first_tokens(self, rows: range) -> np.ndarray:
        """int64[rows]: where each of these rows of `row_groups` starts in its source. Only where `HAS_END`."""
        raise NotImplementedError

    def validation_first_tokens(self, source: str) -> np.ndarray:
        """The same for all rows of `arm.validation(source)`."""
        raise NotImplementedError

    def blend(self) -> dict[str, float]:
        """A weight for each source that is trained on: its share of the run's targets."""
        targets = dict.fromkeys(self.arm.sources, 0)
        for use in self.uses:
            targets[use.source] += use.targets or 0
        return {source: count / sum(targets.values()) for source, count in targets.items() if count}

    def exported_documents(self, source: str) -> np.ndarray:
        """bool[documents]: those that an export of plain sequences holds."""
        return self.locked.artifacts.tiers(source).by_document() <= self.locked.declared.highest_tier(source)

    def overflow_rule(self, source: str) -> str:
        """What becomes of a sequence that is longer than a row."""
        return "split"

    def raw_file_numbers(self, source: str) -> dict[int, int] | None:
        """Where the rows depend on how tokens are cut into files: the exported file for each input that is used."""
        return None

    def raw_export_notes(self) -> list[str]:
        return []


def lookups_type(declared: Declared) -> type[Lookups[Any]]:
    return pkgutil.resolve_name(kind_of(declared).LOOKUPS)


def lookups_of(arm: BaseArm) -> Lookups[Any]:
    return lookups_type(arm.locked.declared)(arm)
