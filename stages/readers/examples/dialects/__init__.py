"""Rewrites a record that is in some maker's dialect into the shapes that `turns.py` reads.

    row, names = translate(row, names)

Each other module here is one dialect: a subclass of `base.Dialect` that recognizes its own turns and gives ours for
them. To add a dialect, write such a module and list it in `DIALECTS`. That changes how old files are read, so it also
takes a new revision of `tokens`.

Most dialects give reasoning, text and each call as items of their own. `_joined` makes one turn of them afterwards.
"""

from contextlib import suppress
from typing import Any

from stages.readers.examples.dialects.base import Dialect, Example, Turn
from stages.readers.examples.dialects.bedrock import Bedrock
from stages.readers.examples.dialects.harmony import Harmony
from stages.readers.examples.dialects.repeated_thought import RepeatedThought
from stages.readers.examples.dialects.responses import Responses
from stages.readers.examples.dialects.swift import Swift
from stages.readers.examples.dialects.system_parts import separate_system_parts
from stages.readers.examples.dialects.vertex import Vertex
from stages.readers.examples.turns import TRAIN_FLAGS
from stages.readers.examples.values import as_list, as_number, as_object, decoded, is_blank
from stages.readers.fields import FieldNames
from stages.readers.parts import BadRecord
from stages.readers.records import REASONING

DIALECTS: tuple[Dialect, ...] = (Vertex(), Responses(), Harmony(), Bedrock(), Swift(), RepeatedThought())

_PARTS_WITH_TURNS = ("messages", "history", "prompt", "response", "chosen", "rejected")
_PLAIN_ROLES = frozenset(("system", "user", "assistant", "human", "gpt"))
_SAID = ("content", REASONING, "tool_calls")

Row = dict[str, Any] | list[Any]


def translate(row: Row, names: FieldNames) -> tuple[Row, FieldNames]:
    """Return the record in our shapes, and the names of its parts. A record in no dialect is returned itself."""
    example = Example(row, names) if isinstance(row, dict) else Example({"messages": row}, {"messages": "messages"})
    speaks: set[Dialect] = set()
    for part in _PARTS_WITH_TURNS:
        if part in example.names and (turns := _unusual_turns(example, part)):
            changed = False
            for dialect in DIALECTS:
                if any(dialect.has(turn) for turn in turns if isinstance(turn, dict)):
                    turns, changed = _through(dialect, turns, example), True
                    speaks.add(dialect)
            if changed:
                example.set(part, _joined(turns))
    if len(example.row) > len(example.names) or speaks or "system" in example.names:
        for dialect in DIALECTS:
            dialect.read_fields(example, dialect in speaks)
        separate_system_parts(example)
    return (example.row, example.names) if example.is_changed else (row, names)


def _unusual_turns(example: Example, part: str) -> list[Any]:
    """Return a part's turns without their null keys, or nothing if it holds text or only plain turns."""
    value = example.get(part)
    if isinstance(value, str):
        is_text = part not in ("messages", "history") and not isinstance(decoded(example.get("prompt")), list | dict)
        value = None if is_text else decoded(value)
    if isinstance(value, dict):
        with suppress(BadRecord):  # the reader of examples reports it
            value = as_list(value, part)
    if not isinstance(value, list) or _are_plain(value):
        return []
    objects = [parsed if _has_speaker(parsed := as_object(turn)) else turn for turn in value]
    return [_without_nulls(turn) if isinstance(turn, dict) else turn for turn in objects]


def _are_plain(turns: list[Any]) -> bool:
    for turn in turns:
        if type(turn) is not dict or len(turn) != 2:
            return False
        role, text = turn.get("role") or turn.get("from"), turn.get("content") or turn.get("value")
        if type(text) is not str or type(role) is not str or role not in _PLAIN_ROLES:
            return False
    return True


def _has_speaker(turn: Any) -> bool:
    return isinstance(turn, dict) and not turn.keys().isdisjoint(("role", "from", "author", "type"))


def _without_nulls(turn: Turn) -> Turn:
    return {key: value for key, value in turn.items() if value is not None}


def _through(dialect: Dialect, turns: list[Any], example: Example) -> list[Any]:
    ours: list[Any] = []
    for number, turn in enumerate(turns, 1):
        try:
            is_own = isinstance(turn, dict) and dialect.has(turn)
            ours += map(_without_nulls, dialect.turns(turn, example)) if is_own else [turn]
        except BadRecord as cause:
            raise BadRecord(f"turn {number} {cause}") from None
    return ours


def _joined(turns: list[Any]) -> list[Any]:
    """Join reasoning to the answer after it, and a call to the answer before it."""
    joined: list[Any] = []
    for turn in turns:
        if joined and _continues(joined[-1], turn):
            last = joined.pop()
            both = last | {key: value for key, value in turn.items() if not is_blank(value)}
            if REASONING in last and REASONING in turn:
                both[REASONING] = f"{last[REASONING]}\n\n{turn[REASONING]}".strip("\n")
            if "tool_calls" in last:
                both["tool_calls"] = [call for one in (last, turn) for call in as_list(one["tool_calls"], "a call")]
            turn = both
        joined.append(turn)
    return joined


def _continues(last: Any, turn: Any) -> bool:
    if not all(isinstance(one, dict) and one.get("role") == "assistant" for one in (last, turn)):
        return False
    before, after = ([key for key in _SAID if not is_blank(one.get(key))] for one in (last, turn))
    only_reasons = REASONING in last and before in ([], [REASONING])
    return (only_reasons or after == ["tool_calls"]) and _flags(last) == _flags(turn)


def _flags(turn: Turn) -> dict[str, Any]:
    """Return the turn's flags, less those that only say to train on it in full."""
    given = {key: as_number(turn[key]) for key in (*TRAIN_FLAGS, "masked") if key in turn}
    return {key: number for key, number in given.items() if number != (key != "masked")}
