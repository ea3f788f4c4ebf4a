from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.asking import MARGIN, BatchSize, Layout, one_line, origin_line, quoted
from pipeline.cli.options import ArmUnlessRun, AsJson, Root
from pipeline.cli.output import print_json, say
from pipeline.cli.runs import AskedRun, open_as_read
from pipeline.cli.stretches import render_stretches
from stages.errors import InputError

if TYPE_CHECKING:
    from pipeline.inspect.answers import Chunk, Draw, ShownRow, Window
    from pipeline.inspect.show import Step


def show(
    arm: ArmUnlessRun = None,
    step: Annotated[int | None, typer.Option(metavar="N", help="Show every row of this step, from 0.")] = None,
    batch_size: BatchSize = None,
    layout: Layout = None,
    epoch: Annotated[int | None, typer.Option(metavar="E", help="The epoch of `--position`. Default: 0.")] = None,
    position: Annotated[int | None, typer.Option(metavar="P", help="Show this one window of an epoch.")] = None,
    rank: Annotated[int | None, typer.Option(min=0, metavar="R", help="A stream's rank. Default: 0.")] = None,
    micro: Annotated[int | None, typer.Option(min=0, metavar="M", help="A stream's micro-batch. Default: 0.")] = None,
    run: AskedRun = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Show the rows of a step, or one window, with their text and where they come from."""
    from pipeline.inspect.show import describe_step, describe_window

    loaded, batch_size, layout, step = open_as_read(arm, run, batch_size, layout, step, root)
    if step is not None and {epoch, position} == {None}:
        found = describe_step(loaded, step, batch_size, layout, rank=rank, micro=micro)
        (print_json if as_json else _render_step)(found)
    elif position is not None and {step, batch_size, layout, rank, micro} == {None}:
        (print_json if as_json else _render_row)(describe_window(loaded, epoch or 0, position))
    else:
        raise InputError("Give either `--step N` with `--batch-size B` or `--run DIR`, or `--epoch E --position P`.")


def _render_window(window: "Window") -> None:
    row = "" if window.row is None else f"row {window.row}  "
    say(f"{row}{origin_line(window)}", style="bold")
    say(
        f"  epoch {window.epoch}  position {window.position}  pass {window.pass_number}  crop {window.crop}  "
        f"targets {window.targets}"
    )
    render_stretches(window.stretches)


def _render_draw(draw: "Draw") -> None:
    say(f"row {draw.row}  {origin_line(draw)}  offset {draw.offset}", style="bold")
    for origin in draw.documents[1:]:
        if origin.record is not None:
            say(one_line(f"  then record {origin.record}  id {origin.id}"))
    say(MARGIN + (" ".join(map(str, draw.tokens)) if draw.text is None else quoted(draw.text)))


def _render_chunk(chunk: "Chunk") -> None:
    row = "" if chunk.row is None else f"row {chunk.row}  "
    say(
        f"{row}position {chunk.position}  phase {chunk.phase}  pass {chunk.pass_number}  targets {chunk.targets}",
        style="bold",
    )
    for origin in chunk.documents:
        say(f"  {origin_line(origin)}" + "  (withdrawn)" * (origin in chunk.withdrawn))
    if chunk.stretches:
        render_stretches(chunk.stretches)
    else:
        say(MARGIN + (" ".join(map(str, chunk.tokens)) if chunk.text is None else quoted(chunk.text)))


def _render_row(row: "ShownRow") -> None:
    from pipeline.inspect.answers import Draw, Window

    if isinstance(row, Window):
        _render_window(row)
    elif isinstance(row, Draw):
        _render_draw(row)
    else:
        _render_chunk(row)


def _render_step(step: "Step") -> None:
    for row in step.rows:
        _render_row(row)
        say()
    sources = ", ".join(f"{source} {targets:,}" for source, targets in step.targets_by_source.items())
    say(
        f"Step {step.step} of {step.arm}, in {step.layout or 'stream'} batches of {step.batch_size}: "
        f"{step.targets:,} targets ({sources}).",
        style="bold",
    )
