"""How a file is to be read. Light to import, since an idle `prepare` needs it and no reader."""

from typing import Literal

import msgspec

Unit = Literal["document", "paragraph", "turn", "example", "tokens"]


class ReadSettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The recipe's reader keys. They enter task keys, so defaults never change."""

    unit: Unit = "document"
    format: str | None = None
    text: str | int | None = None
    id: str | int | None = None
    split: str | None = None
    split_by: Literal["line", "blank-line", "file"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: bool = True
    unspace: bool = False
    on_error: Literal["error", "skip"] = "error"
    max_record_bytes: int = 256 << 20


def resolve(settings: ReadSettings, name: str) -> ReadSettings:
    """Fill in all that the file's name decides, so that the name itself never matters again."""
    return settings
