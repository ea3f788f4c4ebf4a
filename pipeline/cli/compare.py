from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from pipeline.cli.options import AsJson, Root, open_project
from pipeline.cli.output import from_here, print_json, print_table, say
from pipeline.cli.progress import Display

if TYPE_CHECKING:
    from pipeline.runs.compare import Comparison, Group, Scores


def compare(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Folders of runs, or arms that ran in the default one.")
    ],
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The PNG to draw. Default: compare.png beside the first run.")
    ] = None,
    table: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Also write each run's weights and losses to this CSV.")
    ] = None,
    root: Root = None,
    as_json: AsJson = False,
) -> None:
    """Set the final scores of runs side by side, with the spread across seeds, and draw their curves."""
    from pipeline.cli.runs import check_plot_name, locate_runs
    from pipeline.project.outputs import check_output
    from pipeline.runs.compare import compare
    from pipeline.runs.folder import Saved
    from pipeline.runs.table import run_table
    from stages.errors import InputError, require

    check_plot_name(plot)
    if table and table.suffix.lower() != ".csv":
        raise InputError(
            f"`--csv {table}` does not name a CSV file.\nGive a name that ends in .csv, as in `--csv runs.csv`."
        )
    runs = locate_runs(runs, root)
    comparison = compare(runs)
    require("matplotlib", extra="train", purpose="Drawing the comparison")
    from pipeline.runs.plots import draw_comparison

    plot = plot or Saved.find(runs[0]).run.path.parent / "compare.png"
    project = None
    with suppress(InputError):  # runs can be compared outside any project
        project = open_project(root)
    check_output(project, plot, "--plot")
    if table:
        check_output(project, table, "--csv")
        run_table(runs, project, comparison).write_csv(table)
    draw_comparison(plot, comparison)
    for warning in comparison.warnings:
        Display().warn(warning)
    if as_json:
        print_json(msgspec.to_builtins(comparison) | {"plot": str(plot)} | ({"csv": str(table)} if table else {}))
    else:
        _render(comparison)
        say(f"Drew {from_here(plot)}" + (f", and wrote {from_here(table)}" if table else ""))


def _render(comparison: "Comparison") -> None:
    of_sources = [column for column in comparison.columns if column[0] in ("validation", "gap")]
    if of_sources:
        _print_scores(comparison, of_sources)
        say(f"Validation {comparison.measure.replace('_', ' ')}: lower is better. A gap is validation less probe.")
    if of_tasks := [column for column in comparison.columns if column not in of_sources]:
        if of_sources:
            say()
        _print_scores(comparison, of_tasks)
        say("Tasks: bits per byte of the right answer, where lower is better. It is steadier than accuracy.")
    if not comparison.groups[0].spread:
        say("No two runs differ in their seed alone, so nothing here shows how large noise is.")
    elif comparison.groups[1:]:
        say("Differences are from the first mean. With few seeds, one under about 3 sd may be noise.")


def _print_scores(comparison: "Comparison", columns: list[tuple[str, str]]) -> None:
    reference = comparison.groups[0]

    def cells(scores: "Scores") -> list[str]:
        return ["-" if (value := scores.get(column)) is None else f"{value:.4f}" for column in columns]

    def difference(group: "Group", column: tuple[str, str]) -> str:
        value, base = group.mean.get(column), reference.mean.get(column)
        if value is None or base is None:
            return "-"
        spread = reference.spread and reference.spread.get(column)
        return f"{value - base:+.4f}" + (f" ({abs(value - base) / spread:.1f} sd)" if spread else "")

    rows: list[list[object]] = []
    for group in comparison.groups:
        rows += [[run.run, run.step, *cells(run.scores)] for run in group.runs]
        if group.spread:
            rows += [["  mean", "", *cells(group.mean)], ["  sd of seeds", "", *cells(group.spread)]]
        if group is not reference:
            rows.append(["  difference", "", *(difference(group, column) for column in columns)])
    headers = [f">{name}" if kind in ("validation", "tasks") else f">{name} {kind}" for kind, name in columns]
    print_table(["run", ">steps", *headers], rows)
