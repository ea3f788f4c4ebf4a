"""The one record type that every reader yields."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stages.spans import Spans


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

    numbers: np.ndarray  # int64: each record's place in its part, from 0, skipped records counted
    texts: Spans
    bounds: np.ndarray  # int64, one more than there are records
    ids: Spans  # one for each record, and empty where it has none
    examples: list[Example] | None = None  # one for each record, under `unit = "example"`


@dataclass
class Tally:
    """What a reader learns on its way through a part. It goes into the shard's manifest."""

    records: int = 0  # skipped ones included
    skipped: int = 0
    found: dict[str, Any] = field(default_factory=dict)  # format, delimiter, header row, field names
