from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.options import ArmName, AsJson, Root, open_project
from pipeline.cli.output import print_json, print_table, say, size
from pipeline.cli.progress import Display
from pipeline.text import counted


def export(
    arm: ArmName,
    format: Annotated[str, typer.Option("--format", metavar="F", help="parquet, megatron, uint16 or documents.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    full: Annotated[
        bool,
        typer.Option("--full", help="Parquet: add the validation split, `source`, `id`, `ids` and `attention_mask`."),
    ] = False,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Write a prepared arm in a format that other trainers read, with a manifest that pins each file."""
    from pipeline.export.run import export

    display = Display()
    result = export(open_project(root), arm, format, out, display, full)
    if as_json:
        print_json(result)
    else:
        count, total = len(result.files), sum(pin.size for pin in result.files.values())
        say(f"Wrote {counted(count, 'file')} ({size(total)}) and manifest.json to {out}.", style="bold")
        columns = list(next(iter(result.sources.values())))
        rows = [
            [source, *(f"{value:.6g}" if isinstance(value, float) else value for value in counts.values())]
            for source, counts in result.sources.items()
        ]
        print_table(["source", *(f">{column}" for column in columns)], rows)
    for note in result.notes:
        display.note(note)
