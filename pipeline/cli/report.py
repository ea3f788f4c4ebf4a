from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.options import ArmName, AsJson, Root, open_project
from pipeline.cli.output import print_json, say
from pipeline.cli.progress import Display


def report(
    arm: ArmName,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An .html or .md file. Default: print Markdown.")
    ] = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Write a data card: sources, licences, counts, plots, sample rows, digests and how to rebuild."""
    from pipeline.inspect.report import report

    card, text = report(open_project(root), arm, out, Display())
    if as_json:
        print_json(card)
    else:
        say(f"Wrote {out}." if out else text.rstrip())
