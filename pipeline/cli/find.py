from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.asking import MARGIN, BatchSize, Layout, origin_line, quoted
from pipeline.cli.options import ArmUnlessRun, AsJson, Root, open_project
from pipeline.cli.output import print_json, say
from pipeline.cli.progress import Display
from pipeline.cli.runs import AskedRun, open_as_read, read_history, refuse_batching
from pipeline.text import counted
from stages.errors import InputError

if TYPE_CHECKING:
    from pipeline.inspect.answers import Match
    from pipeline.inspect.find_in_run import FoundInRun


def find(
    arm: ArmUnlessRun = None,
    wanted_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="A document's id.")] = None,
    text: Annotated[str | None, typer.Option(metavar="PHRASE", help="Text that a document holds.")] = None,
    file: Annotated[str | None, typer.Option(metavar="NAME", help="An input file's path, or the end of it.")] = None,
    batch_size: BatchSize = None,
    layout: Layout = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="List at most N documents. All are counted.")] = 20,
    run: AskedRun = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Find documents by id, text or file, with their tier and every step that trains on them."""
    from pipeline.inspect.find import find
    from pipeline.inspect.find_in_run import find_in_run
    from pipeline.inspect.seen import open_stages

    display = Display()
    search = partial(find, wanted_id=wanted_id, text=text, file=file, limit=limit, observer=display)
    asked = "comes from that file" if file is not None else "has that id" if text is None else "holds that text"
    history = read_history(run, root) if run else None
    if history and arm is None and (history.stages[-1].kept or history.stages[1:]):
        refuse_batching(batch_size, layout)
        in_run = find_in_run(open_stages(open_project(root), history, display), search, display)
        print_json(in_run) if as_json else _render_stages(in_run, asked, limit)
        return
    if history and (spans := history.stages[-1].spans)[1:]:
        sizes = ", ".join(f"{span.batch_size} from step {span.start:,}" for span in spans)
        raise InputError(f"The run {run} has several batch sizes: {sizes}.\nGive ARM and `--batch-size` in its place.")
    loaded, batch_size, layout, _ = open_as_read(arm, run, batch_size, layout, None, root)
    arm, found = loaded.name, search(loaded, batch_size=batch_size, layout=layout)
    if as_json:
        print_json(found)
        return
    for match in found.documents:
        _render(match)
        say()
    if not found.matches:
        say(f"No document of {arm} {asked}, so no step trains on it.")
        if text is not None and any(source.edit for source in loaded.locked.declared.sources.values()):
            say("Each document was searched as it is after its edits. The input files may still hold the text.")
        return
    summary = _count(found.matches, limit)
    if any(match.uses for match in found.documents):
        summary += f" Steps are of {found.layout} batches of {found.batch_size}."
    say(summary)


def _count(matches: int, limit: int) -> str:
    summary = "1 document matches." if matches == 1 else f"{matches:,} documents match."
    return summary + f" These are the first {limit:,}: raise `--limit` for more." * (matches > limit)


def _render_stages(found: "FoundInRun", asked: str, limit: int) -> None:
    for number, stage in enumerate(found.history):
        heading = f"Stage {number}, {counted(stage.steps, 'step')} of {stage.arm}: "
        if stage.matches is None:
            heading += "not searched."
        else:
            heading += _count(stage.matches, limit) if stage.matches else f"no document {asked}."
        say("\n" * bool(number) + heading, style="bold")
        for match in (match for match in found.documents if match.stage == number):
            say()
            _render(match)


def _render(match: "Match") -> None:
    say(f"{origin_line(match)}  tier {match.tier} ({match.tier_name})", style="bold")
    if match.excerpt is not None:
        say(MARGIN + quoted(match.excerpt))
    if match.uses:
        lines = [f"  {use.epoch:>5}  {use.position:>10}  {use.step:>8}" for use in match.uses]
        say("\n".join([f"  {'epoch':>5}  {'position':>10}  {'step':>8}", *lines]))
        if isinstance(match.withdrawn_at, int):
            say(f"  It is withdrawn from step {match.withdrawn_at:,} on.")
    else:
        say(f"  {'No steps can be listed' if match.trained is None else 'No step trains on it'}: {match.reason}.")
