"""The one record type that every reader yields."""

import enum
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from stages.native.spans import Spans


@dataclass(frozen=True)
class Instruction:
    prompt: str  # with a non-empty `input` after a blank line, and before any template
    response: str


@dataclass(frozen=True)
class Dialogue:
    # OpenAI's shape: `role`, `content` as one string, and `tool_calls` and the like where the record has them.
    messages: list[dict[str, Any]]
    tools: list[Any] | None = None


Example = Instruction | Dialogue


@dataclass(frozen=True)
class Records:
    """A run of good records. Record `i` owns `texts[bounds[i]:bounds[i + 1]]`, not yet split or stripped.

    A text record owns one text, or none if it is null. A dialogue owns one for each turn, and an instruction two.
    """

    numbers: np.ndarray  # int64[records]: each one's number in its part, from 0, skipped records counted
    texts: Spans
    bounds: np.ndarray  # int64[records + 1]
    ids: Spans  # one for each record, and empty where it has none
    examples: list[Example] | None = None  # one for each record, under `unit = "example"`


@dataclass
class Tally:
    """What a reader learns on its way through a part. It goes into the shard's manifest."""

    records: int = 0  # skipped ones included
    skipped: int = 0
    found: dict[str, Any] = field(default_factory=dict)  # format, delimiter, header row, field names


class Missing(enum.Enum):
    MISSING = enum.auto()


MISSING = Missing.MISSING  # stands for a field that a record does not have


class Cell(str):
    """A cell of a CSV file: text that a filter may read as a number."""

    __slots__ = ()


Shape = Literal["text", "dialogue", "instruction"]


@dataclass(frozen=True)
class Description:
    """What the start of a file shows."""

    format: str
    compression: str | None
    shape: Shape | None  # None if the file has no record, or none that any unit could read
    fields: tuple[str, ...]
    text: str | None = None  # the likely value for `text`, if the records have none of the usual fields
    split: str | None = None  # the likely value for `split`, if the file is an object of arrays
