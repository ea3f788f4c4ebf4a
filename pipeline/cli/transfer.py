"""The commands `push` and `pull`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.options import ArmNames, AsJson, Root, named_arms, open_project
from pipeline.cli.output import print_json, say, size
from pipeline.cli.progress import Display
from pipeline.text import counted

if TYPE_CHECKING:
    from pipeline.transfer.contents import Moved

Url = Annotated[str, typer.Argument(metavar="URL", help="Such as s3://bucket/folder, or the path of a folder.")]
Transfers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Transfers to run at once. Default: 8.")]


def push(
    url: Url,
    arms: ArmNames = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Read back the objects that are there, and replace corrupted ones.")
    ] = False,
    workers: Transfers = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Upload the artifacts that a store lacks. No ARM: all that are built."""
    from pipeline.transfer.push import push

    project = open_project(root)
    moved = push(project, url, named_arms(project, arms), repair=repair, workers=workers, observer=Display())
    print_json(moved) if as_json else _render(moved, "Pushed", "to", "there")


def pull(
    url: Url, arms: ArmNames = None, workers: Transfers = None, root: Root = None, as_json: AsJson = False
) -> None:
    """Download missing or damaged artifacts, and check every byte against the lock. No ARM: all that have locks."""
    from pipeline.transfer.pull import pull

    project = open_project(root)
    moved = pull(project, url, named_arms(project, arms), workers=workers, observer=Display())
    print_json(moved) if as_json else _render(moved, "Pulled", "from", "here")


def _render(moved: "Moved", verb: str, direction: str, side: str) -> None:
    line = f"{verb} {', '.join(moved.arms)} {direction} {moved.url}: "
    line += f"{counted(moved.files, 'file')} ({size(moved.bytes)})"
    if moved.repaired_files:
        line += f", {moved.repaired_files:,} to repair damage"
    if moved.skipped_files:
        line += f"; already {side}: {counted(moved.skipped_files, 'file')} ({size(moved.skipped_bytes)})"
    say(f"{line}.")
