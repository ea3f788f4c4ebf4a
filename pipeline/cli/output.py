"""Printing. Results go to stdout, and progress and messages to stderr. Text from data or recipe is never markup, and
its control characters are spelled out so that they cannot steer the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from pipeline.text import CONTROLS, inert

if TYPE_CHECKING:
    from rich.console import Console


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    # A pipe or a log has no width to fit, and a cut digest or path is of no use.
    width = None if stream.isatty() else 1000
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width)


def say(text: str = "", *, style: str | None = None, stderr: bool = False) -> None:
    stream = sys.stderr if stderr else sys.stdout
    if style and stream.isatty():
        console(stderr=stderr).print(inert(text), style=style, soft_wrap=True)
    else:
        print(inert(text), file=stream)


def print_error(message: str) -> None:
    say(f"error: {message}", style="red", stderr=True)


def print_json(value: Any) -> None:
    text = json.dumps(msgspec.to_builtins(value), indent=1, ensure_ascii=(sys.stdout.encoding or "").lower() != "utf-8")
    print(CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Whole numbers get thousands separators. A header that starts with `>` has its column aligned right."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(inert(header.lstrip(">")), justify="right" if header[:1] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else inert(str(cell)) for cell in row))
    console().print(table)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"
