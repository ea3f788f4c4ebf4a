"""A source's keys for laying out examples. They enter task keys, so defaults never change. Light to import."""

from typing import Any, Literal

from stages.store.manifests import Record

# What a template is always given, and no argument may replace.
RESERVED_ARGUMENTS = ("messages", "tools", "add_generation_prompt")

TrainOn = Literal["assistant", "last", "all"]


class ChatSettings(Record, frozen=True, kw_only=True):
    as_chat: bool = False
    system: str = ""
    train_on: TrainOn = "assistant"
    template_args: dict[str, Any] = {}
