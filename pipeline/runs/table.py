"""The table of runs that `compare --csv` writes and `mix fit` reads: each run's weights and its final losses."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.project.folder import Project
from pipeline.project.locked_arm import open_locked
from pipeline.runs.compare import Comparison, compare, distinct_checkpoints
from pipeline.runs.folder import Saved
from pipeline.runs.start import weights_of
from pipeline.text import as_cell
from stages.errors import InputError, PipelineError
from stages.store.durable import replace_file


@dataclass(frozen=True)
class TableRow:
    run: str
    arm: str
    seed: int | None
    weights: dict[str, float]  # each source's share of the arm's targets. All rows of a table have the same keys
    losses: dict[str, float]  # by source or task. A task that has a source's name is `task:NAME`


@dataclass(frozen=True)
class RunTable:
    rows: list[TableRow]  # in the order in which the runs were named
    measure: str  # of the validation losses. A task's loss is always in bits per byte
    warnings: list[str]

    def write_csv(self, path: Path) -> None:
        """Write a line for each run. A loss that a run lacks is an empty cell."""
        sources = list(self.rows[0].weights)
        losses = list(dict.fromkeys(name for row in self.rows for name in row.losses))
        text = io.StringIO()
        writer = csv.writer(text)
        header = ["run", *(f"weight:{name}" for name in sources), *(f"loss:{name}" for name in losses)]
        writer.writerow(map(as_cell, header))
        writer.writerows([as_cell(row.run), *row.weights.values(), *map(row.losses.get, losses)] for row in self.rows)
        replace_file(path, text.getvalue().encode())


def _weights(saved: Saved, project: Project | None) -> dict[str, float]:
    """Return a run's weights. An older checkpoint has none, so they come from its arm, if that is unchanged."""
    state = saved.state
    if state.weights is not None:
        return state.weights
    try:
        locked = project and open_locked(project, state.arm)
    except PipelineError:
        locked = None
    if locked and locked.lock.digest == state.digest:
        return weights_of(locked)
    raise InputError(
        f"The run {saved.run.path} is from a release that did not record its weights.\nRun the command in its project, "
        f"with the arm `{state.arm}` prepared as it was for that run."
    )


def run_table(paths: Sequence[Path], project: Project | None = None, comparison: Comparison | None = None) -> RunTable:
    """Read the weights and newest losses of the runs in these folders. Give their `comparison` if it is at hand."""
    comparison, checkpoints = comparison or compare(paths), distinct_checkpoints(paths)
    results = {result.run: result for group in comparison.groups for result in group.runs}
    weights = {name: _weights(saved, project) for name, saved in checkpoints.items()}
    unused = {source: 0.0 for by_source in weights.values() for source in by_source}
    validated = {source for result in results.values() for source in result.scores.validation}
    rows = []
    for name in checkpoints:
        result = results[name]
        tasks = {f"task:{task}" if task in validated else task: bits for task, bits in result.scores.tasks.items()}
        rows.append(TableRow(name, result.arm, result.seed, unused | weights[name], result.scores.validation | tasks))
    return RunTable(rows, comparison.measure, comparison.warnings)
