"""Which tokenizer, as plain data that can travel to a worker. Light to import."""

from pathlib import Path
from typing import Literal

import msgspec

from stages.errors import InputError

# What is read beside a tokenizer.json, by role.
COMPANIONS = {"config": "tokenizer_config.json", "chat_template": "chat_template.jinja"}

# Who encodes. A kernel falls back on the library for what it does not cover, and the other two serve only old locks.
Engine = Literal["kernel", "kernel-0.23", "library"]


class TokenizerSpec(msgspec.Struct, frozen=True, kw_only=True):
    path: str  # absolute: a SentencePiece model, or a tokenizer.json or its folder
    bos: str | bool | None = None  # a token's text, or False for no BOS
    eos: str | None = None
    pad: str | None = None
    chat_template: str | None = None  # absolute: a file that replaces the tokenizer's own templates
    special_tokens: tuple[str, ...] = ()
    locked_roles: frozenset[str] | None = None  # of the files that a lock pins. An old lock lacks some
    engine: Engine = "kernel"


class Vocabulary(msgspec.Struct, frozen=True, kw_only=True):
    """What later stages and the loader need to know of a tokenizer."""

    size: int  # one more than the largest id
    bos: int | None
    eos: int | None  # None only for raw token shards
    pad: int | None


def tokenizer_files(path: Path) -> dict[str, Path]:
    """The main files by role: `folder.files_of` has all. The first is the tokenizer, and its role names the kind."""
    if path.is_dir():
        if not (path / "tokenizer.json").is_file():
            raise InputError(
                f"The folder {path} holds no tokenizer.json.\n"
                "Set `path` to a SentencePiece model, or to a tokenizer.json or its folder."
            )
        path = path / "tokenizer.json"
    if not path.is_file():
        raise InputError(
            f"The tokenizer {path} does not exist.\n"
            "Correct its `path`, or make it with `pipeline tokenizer train` or `pipeline tokenizer add`."
        )
    if path.suffix.lower() != ".json":
        return {"model": path}
    beside = {role: path.with_name(name) for role, name in COMPANIONS.items()}
    return {"tokenizer": path} | {role: file for role, file in beside.items() if file.is_file()}
