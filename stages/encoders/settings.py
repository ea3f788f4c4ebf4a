"""Which tokenizer, as plain data that can travel to a worker. Light to import."""

from pathlib import Path

import msgspec


class TokenizerSpec(msgspec.Struct, frozen=True, kw_only=True):
    path: str  # absolute: a SentencePiece model, or a tokenizer.json or its folder
    bos: str | bool | None = None  # a token's text, or False for no BOS
    eos: str | None = None
    pad: str | None = None


class Vocabulary(msgspec.Struct, frozen=True, kw_only=True):
    """What later stages and the loader need to know of a tokenizer."""

    size: int  # one more than the largest id
    bos: int | None
    eos: int | None  # None only for raw token shards
    pad: int | None


def tokenizer_files(path: Path) -> dict[str, Path]:
    """Every file that decides the ids, by its role."""
    return {"model": path}
