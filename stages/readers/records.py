"""What the readers give: batches of `Records`, the `Dialogue` of an example, and facts about a file."""

import enum
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from stages.native.spans import Spans

# A turn in OpenAI's shape. It has `role`, `content` as one string, and perhaps `REASONING`, `tool_calls` and more.
Message = dict[str, Any]
REASONING = "reasoning_content"
_SPEAKERS = ["user", "assistant"]
_as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False, default=str).encode


class ChangedArguments(dict[str, Any]):
    """A call's arguments that lost a null, or had a float such as 2.0 made whole, on their way out of a table."""


@dataclass
class Dialogue:
    """An example, whatever its shape in the file."""

    TEXT_KEYS: ClassVar[tuple[str, ...]] = (REASONING, "content")

    messages: list[Message]
    tools: list[Any] | None = None
    arguments: dict[str, Any] | None = None  # for the chat template
    untrained: frozenset[int] = frozenset()  # the messages that a flag keeps from being targets
    prompt_turns: int = 0  # the first so many messages were given as the prompt, so none of them is a target
    is_instruction: bool = False  # the record had a prompt and a response, and no roles
    notes: frozenset[str] = frozenset()  # its entries in the source's account
    in_dialect: bool = False  # one of `examples/dialects` rewrote its record
    is_plain: bool = field(init=False)  # it is only the user's and the assistant's texts, in turn

    def __post_init__(self) -> None:
        roles = [message["role"] for message in self.messages if len(message) == 2]
        alternate = roles == (_SPEAKERS * len(self.messages))[: len(self.messages)]
        self.is_plain = alternate and not (self.tools or self.arguments or self._skipped_answers())

    def texts(self) -> list[str]:
        if self.is_plain:
            return [message["content"] for message in self.messages]
        return [message[key] for message in self.messages for key in self.TEXT_KEYS if key in message]

    def with_texts(self, texts: Iterator[str]) -> "Dialogue":
        """Copy the dialogue, with the next of `texts` in place of each of its own."""
        keys = self.TEXT_KEYS
        messages = [message | {key: next(texts) for key in keys if key in message} for message in self.messages]
        return replace(self, messages=messages)

    def prompt(self) -> list[Message]:
        """Return the turns that were given as the prompt, or else those before the last answer."""
        answers = [turn for turn, message in enumerate(self.messages) if message["role"] == "assistant"]
        return self.messages[: self.prompt_turns or (answers[-1] if answers else None)]

    @property
    def has_changed_arguments(self) -> bool:
        calls = (call for message in self.messages for call in message.get("tool_calls", ()))
        return any(isinstance(call["function"]["arguments"], ChangedArguments) for call in calls)

    def _skipped_answers(self) -> list[int]:
        skipped = self.untrained.union(range(self.prompt_turns))
        return sorted(turn for turn in skipped if self.messages[turn]["role"] == "assistant") if skipped else []

    def structure(self) -> bytes:
        """Serialize all that the joined texts do not show, for hashing: their lengths, the roles, calls and tools."""
        lengths = str(list(map(len, self.texts())))
        if self.is_plain:
            return lengths.encode()
        rest = [message | {"content": None, REASONING: REASONING in message} for message in self.messages]
        whole = [rest, self.tools, self.arguments, self._skipped_answers()]
        return (lengths + _as_json(whole)).encode()


@dataclass(frozen=True)
class Records:
    """A batch of good records. Record `i` owns `texts[bounds[i]:bounds[i + 1]]`, not yet split or stripped.

    A text record owns one text, or none if it is null. A dialogue owns each turn's reasoning and content.
    """

    numbers: np.ndarray  # int64[records]: each one's number in its part, from 0, skipped records counted
    texts: Spans
    bounds: np.ndarray  # int64[records + 1]
    ids: Spans  # one for each record, and empty where it has none
    examples: list[Dialogue] | None = None  # one for each record, under `unit = "example"`


@dataclass
class Tally:
    """What a reader learns on its way through a part. It goes into the shard's manifest."""

    records: int = 0  # this includes the skipped records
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
