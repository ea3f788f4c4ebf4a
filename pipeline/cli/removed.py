from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.asking import one_line
from pipeline.cli.options import ArmName, AsJson, Root, open_project
from pipeline.cli.output import console, print_json, print_table, say
from pipeline.cli.progress import Display
from pipeline.text import inert

if TYPE_CHECKING:
    from pipeline.inspect.answers import Cleaning, Removal

_SAMPLE_COLUMNS = 44


def removed(
    arm: ArmName,
    source: Annotated[str | None, typer.Option(metavar="S", help="Only those of this source.")] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="R", help="Only where, exclude, duplicate, near-duplicate or contaminated.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write them to a .jsonl, .csv or .json file.")
    ] = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """List the documents that filters left out, each with its reason and the evidence."""
    from pipeline.inspect.removed import in_words, removed, write_removals
    from pipeline.project.locked_arm import open_locked

    display, counts = Display(), Counter[str]()

    def counted(removals: Iterable["Removal"]) -> Iterator["Removal"]:
        for removal in removals:
            counts[removal.reason] += 1
            yield removal

    removals: Iterable[Removal] = counted(
        removed(open_locked(open_project(root), arm, display), source, reason, display)
    )
    if as_json:
        removals = list(removals)
    if out:
        write_removals(removals, out)
    if as_json:
        print_json({"arm": arm, "counts": dict(counts), "removed": removals})
        return
    for found in removals:
        origin = f"{found.source}  {found.file}  record {found.record}  id {found.id}"
        say(one_line(f"{origin}  {found.reason}: {in_words(found)}"))
    by_reason = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
    summary = f"Removed documents: {counts.total():,} ({by_reason})." if counts else "No such document was removed."
    say(summary + (f" The list is in {out}." if out else ""), style="bold")


def print_cleaning(source: str, cleaning: "Cleaning") -> None:
    """For `plan`."""
    from rich.text import Text

    def wrapped(id: str, text: str) -> str:
        lines = Text(inert(f"id {one_line(id)}\n{text}\n")).wrap(console(), _SAMPLE_COLUMNS)
        return "\n".join(line.plain for line in lines)

    say(f"\nFilters of {source}", style="bold")
    for rule in cleaning.rules:
        say(one_line(f"  {rule}"))
    say("  removed: " + ", ".join(f"{reason} {count:,}" for reason, count in cleaning.removed.items()))
    for found in cleaning.benchmarks:
        short = f"; {found.too_short:,} are too short to look for" if found.too_short else ""
        say(one_line(f"  {found.files}: {found.found:,} of {found.items:,} items found ({found.share:.1%}){short}"))
    if cleaning.samples:
        say()
        print_table(
            ["reason", ">score", "removed", "its match"],
            [
                (pair.reason, f"{pair.score:.3f}", wrapped(pair.id, pair.text), wrapped(pair.match_id, pair.match_text))
                for pair in cleaning.samples
            ],
        )
