"""What `plan`, `show` and `find` share: their options for batches, and printing text from the data."""

from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.text import inert

if TYPE_CHECKING:
    from pipeline.inspect.answers import Origin

MARGIN = "  | "  # before every line of data, so that none can pass for one of ours

BatchSize = Annotated[
    int | None,
    typer.Option(min=1, max=1 << 31, metavar="N", help="Rows in a step. Default: the arm's `batch_size` for training."),
]
Layout = Annotated[
    str | None,
    typer.Option(metavar="L", help="padded, bucketed or packed. Default: the arm's `layout` for training."),
]


def one_line(text: str) -> str:
    return inert(text).replace("\n", "\\n")


def quoted(text: str) -> str:
    return inert(text).replace("\n", f"\n{MARGIN}")


def origin_line(origin: "Origin") -> str:
    record = "" if origin.record is None else f"  record {origin.record}  id {origin.id}"
    return one_line(f"{origin.source}  {origin.file}{record}")
