from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from pipeline.cli.asking import BatchSize, Layout, one_line
from pipeline.cli.options import ArmName, AsJson, Root, open_project
from pipeline.cli.output import console, print_json, print_table, say
from pipeline.cli.progress import Display
from pipeline.cli.runs import read_history
from pipeline.text import counted, inert
from stages.tokenize.chat.account import describe

if TYPE_CHECKING:
    from pipeline.inspect.answers import Cleaning, PlanAfter, RunPlan

_SAMPLE_COLUMNS = 44
_LOCK_NOTES = {
    "none": "It has no lock yet. `pipeline prepare {arm}` writes one.",
    "same": "This is what its lock pins.",
    "differs": "This has moved away from its lock. `pipeline prepare {arm} --update` accepts it.",
    "unreadable": "Its lock cannot be read. See `pipeline status {arm}`.",
}


def plan(
    arm: ArmName,
    batch_size: BatchSize = None,
    layout: Layout = None,
    after: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Also count what ARM would repeat of this run's history.")
    ] = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Say what a run will consume: steps, targets, padding, shares and repeats. It writes no lock."""
    from pipeline.inspect.plan import plan

    display = Display()
    result = plan(open_project(root), arm, batch_size, layout, display, read_history(after, root) if after else None)
    for warning in result.warnings:
        display.warn(warning)
    if as_json:
        print_json(result)
        return
    (_render_records if result.unit else _render_stream if result.steps is None else _render_run)(result)
    if result.overlaps:
        say("\n" + "\n".join(one_line(overlap.sentence) for overlap in result.overlaps))
    if result.after is not msgspec.UNSET:
        _render_after(result.after, "records" if result.unit else "targets")
    for name, cleaning in result.parents.items():
        _render_cleaning(name, cleaning)
    for name, source in result.sources.items():
        if source.cleaning:
            _render_cleaning(name, source.cleaning)
    say()
    for name, source in result.sources.items():
        counts = ", ".join(f"{what.replace('_', ' ')} {count:,}" for what, count in source.left_out.items())
        say(f"Left out of {name}: {counts or 'nothing'}. Kept after filtering: {source.kept_tokens:,} tokens.")
        for entry, count in source.account.items():
            say(f"  examples with {describe(entry)[0]}: {count:,}")
    for name, task in result.tasks.items():
        say(one_line(f"Task {name}: {task.items:,} items, scored by {task.scores}. Left out: {task.left_out:,}."))
    say(_LOCK_NOTES[result.lock].format(arm=arm))


def _render_after(after: "PlanAfter", noun: str) -> None:
    say(f"\nAfter {', then '.join(after.history)}", style="bold")
    say(f"{after.share:.1%} of this arm's {noun} lie in documents that the model has already trained on.")
    for overlap in after.overlaps:
        say(one_line(overlap.sentence))


def _render_run(plan: "RunPlan") -> None:
    say(f"{plan.arm}: {counted(plan.steps or 0, 'step')} in {plan.layout} batches of {plan.batch_size}", style="bold")
    if isinstance(plan.phases, list):
        say(f"context {plan.context}, rows {plan.rows:,}, {plan.targets_per_step:,.0f} targets per step\n")
        print_table(
            [">phase", ">step", ">start", "mix", ">skip", "withdraw"],
            [(n, p.step, p.start, p.mix_text, p.skip or "", ", ".join(p.withdraw)) for n, p in enumerate(plan.phases)],
        )
        say()
    else:
        say(f"epochs {plan.epochs}, context {plan.context}, rows {plan.rows:,}")
        say(f"{plan.targets_per_step:,.0f} real targets per step, {plan.padding:.1%} padding\n")
    rows = [
        (name, f"{s.share:.2%}", f"{s.passes:.2f}", s.windows, s.targets, s.unique_targets, s.repeated_targets)
        for name, s in plan.sources.items()
    ]
    windows = sum(source.windows or 0 for source in plan.sources.values())
    print_table(
        ["source", ">share", ">passes", ">windows" if plan.epochs else ">rows", ">targets", ">unique", ">repeated"],
        [*rows, ("all", "", "", windows, plan.targets, plan.unique_targets, plan.repeated_targets)],
    )


def _render_records(plan: "RunPlan") -> None:
    from pipeline.inspect.answers import describe_answers

    say(f"{plan.arm}: {counted(plan.steps or 0, 'step')} in batches of {plan.batch_size}", style="bold")
    say(f"unit {plan.unit}, epochs {plan.epochs}, context {plan.context}, records {plan.rows:,}\n")
    rows = [
        (name, f"{s.share:.2%}", f"{s.passes:.2f}", s.targets, s.unique_targets, s.repeated_targets)
        for name, s in plan.sources.items()
    ]
    print_table(
        ["source", ">share", ">passes", ">records", ">unique", ">repeated"],
        [*rows, ("all", "", "", plan.targets, plan.unique_targets, plan.repeated_targets)],
    )
    for name, source in plan.sources.items():
        for said in describe_answers(source.answers or {}):
            say(f"In {name}, {said}")


def _render_stream(plan: "RunPlan") -> None:
    say(f"{plan.arm}: a stream in batches of {plan.batch_size}, context {plan.context}", style="bold")
    say(f"{plan.targets_per_step:,.0f} real targets per step, no padding")
    say("It draws with replacement and has no end, so shares are expected values and there are no totals.\n")
    print_table(
        ["source", ">share", ">tokens", ">steps per pass"],
        [
            (name, f"{source.share:.2%}", source.available_targets, f"{source.steps_per_pass:,.1f}")
            for name, source in plan.sources.items()
        ],
    )


def _render_cleaning(source: str, cleaning: "Cleaning") -> None:
    from rich.text import Text

    def wrapped(id: str, text: str) -> str:
        lines = Text(inert(f"id {one_line(id)}\n{text}\n")).wrap(console(), _SAMPLE_COLUMNS)
        return "\n".join(line.plain for line in lines)

    say(f"\nFilters of {source}", style="bold")
    shown = cleaning.annotated_rules(with_idle_presets=False)
    for rule in shown:
        say(one_line(f"  {rule}"))
    if idle := len(cleaning.rules) - len(shown):
        say(f"  {idle} other " + ("rule of a preset removes" if idle == 1 else "rules of presets remove") + " nothing")
    say("  removed: " + ", ".join(f"{reason} {count:,}" for reason, count in cleaning.removed.items()))
    for found in cleaning.benchmarks:
        short = f"; {found.too_short:,} are too short to look for" if found.too_short else ""
        say(one_line(f"  {found.files}: {found.found:,} of {found.items:,} items found ({found.share:.1%}){short}"))
    changes = [(number, sample) for number, edit in enumerate(cleaning.edits, 1) for sample in edit.samples]
    if changes:
        say()
        rows = [(n, wrapped(it.id, it.before), wrapped(it.id, it.after)) for n, it in changes]
        print_table([">edit", "before", "after"], rows)
    if cleaning.samples:
        say()
        print_table(
            ["reason", ">score", "removed", "its match"],
            [
                (
                    pair.reason,
                    f"{pair.score:.3f}",
                    wrapped(pair.id, pair.excerpt),
                    wrapped(pair.match_id, pair.match_excerpt),
                )
                for pair in cleaning.samples
            ],
        )
