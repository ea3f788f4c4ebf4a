"""`compare`: the final scores of runs, and how far apart they lie beside the spread across seeds."""

import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

import msgspec

from pipeline.runs.folder import Saved
from pipeline.runs.records import Checkpoint, Evaluation, common_measure
from stages.errors import InputError
from stages.store.pins import digest_of

# Settings that leave a run the same experiment.
_INCIDENTAL = "preset seed accumulation milestones keep_checkpoints device compile attention".split()


@dataclass(frozen=True)
class Scores:
    """A run's scores, by source or task."""

    validation: dict[str, float]
    gap: dict[str, float]  # validation less probe
    tasks: dict[str, float] = field(default_factory=dict)  # bits per byte of the right answers
    accuracy: dict[str, float] = field(default_factory=dict)

    def get(self, column: tuple[str, str]) -> float | None:
        return getattr(self, column[0]).get(column[1])


@dataclass(frozen=True)
class RunResult:
    run: str
    arm: str
    seed: int | None
    step: int  # of the newest evaluation
    steps: int
    scores: Scores
    curves: dict[str, dict[int, float]]  # the validation scores, by source and step
    task_curves: dict[str, dict[int, float]] = field(default_factory=dict)  # bits per byte, by task and step


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seeds alone."""

    runs: list[RunResult]
    mean: Scores
    spread: Scores | None  # the sample standard deviation, given two seeds or more

    @property
    def name(self) -> str:
        return self.runs[0].run + (f" and {len(self.runs) - 1} more" if self.runs[1:] else "")


@dataclass(frozen=True)
class Comparison:
    measure: str  # "bits_per_character", or "loss" where a run has no tokenizer
    groups: list[Group]  # the one with the most seeds first: the others are measured against it
    warnings: list[str]

    @property
    def columns(self) -> list[tuple[str, str]]:
        """List the pairs of a field of `Scores` and a source or task that any group has."""
        kinds = [kind.name for kind in fields(Scores)]
        found = ((kind, source) for kind in kinds for group in self.groups for source in getattr(group.mean, kind))
        return list(dict.fromkeys(found))


def _names(folders: list[Path]) -> list[str]:
    """Name the runs by their folders, as briefly as tells them apart."""
    names = [folder.name for folder in folders]
    if len(set(names)) == len(set(folders)):
        return names
    return [str(folder.relative_to(os.path.commonpath(folders).rpartition(os.sep)[0] or os.sep)) for folder in folders]


def distinct_checkpoints(paths: Sequence[Path]) -> dict[str, Saved]:
    """Find each run's newest checkpoint, once, under a name that no other has."""
    found = list({saved.path.resolve(): saved for saved in map(Saved.find, paths)}.values())
    names = _names([saved.run.path for saved in found])
    return {
        name if names.count(name) == 1 else f"{name}/{saved.path.name}": saved
        for name, saved in zip(names, found, strict=True)
    }


def _evaluations(saved: Saved) -> list[Evaluation]:
    """Return the evaluations up to the checkpoint. Raise unless the last has validation or task scores."""
    evaluations = [record for record in saved.run.evaluations() if record.step <= saved.state.step]
    if not evaluations:
        raise InputError(f"The run {saved.run.path} has not reached a milestone yet.\nTrain it further.")
    if not (evaluations[-1].validation or evaluations[-1].tasks):
        raise InputError(
            f"The run {saved.run.path} has no validation scores.\nSet `validation` on a source, and train again."
        )
    return evaluations


def _scores(evaluation: Evaluation, measure: str) -> Scores:
    validation = {source: getattr(score, measure) for source, score in evaluation.validation.items()}
    probe = {source: getattr(score, measure) for source, score in evaluation.probe.items() if source in validation}
    return Scores(
        validation,
        {source: validation[source] - value for source, value in probe.items()},
        {task: score.bits_per_byte for task, score in evaluation.tasks.items()},
        {task: score.accuracy for task, score in evaluation.tasks.items() if score.accuracy is not None},
    )


def _curves(history: list[Evaluation], kind: str, measure: str) -> dict[str, dict[int, float]]:
    return {
        name: {past.step: getattr(score, measure) for past in history if (score := getattr(past, kind).get(name))}
        for name in getattr(history[-1], kind)
    }


def _experiment(design: str, state: Checkpoint, evaluation: Evaluation) -> str:
    """Digest what runs share if they differ only in their seeds. The length of a whole arm varies with its seed."""
    settings = {key: value for key, value in msgspec.structs.asdict(state.settings).items() if key not in _INCIDENTAL}
    reached = None if evaluation.step == state.steps else evaluation.step
    return digest_of([design, settings, reached, state.parent and state.parent.step])


def _group(runs: list[RunResult], distinct: list[Scores]) -> Group:
    def summary(of: Callable[[list[float]], float], fewest: int) -> Scores:
        """Sum up each score over the seeds that have it. A task may have been added after some of them ran."""
        by_kind = []
        for kind in fields(Scores):
            tables = [getattr(scores, kind.name) for scores in distinct]
            values = {name: [table[name] for table in tables if name in table] for some in tables for name in some}
            by_kind.append({name: of(found) for name, found in values.items() if len(found) >= fewest})
        return Scores(*by_kind)

    return Group(runs, summary(statistics.fmean, 1), summary(statistics.stdev, 2) if distinct[1:] else None)


def _warnings(results: list[RunResult], evaluations: list[Evaluation], measure: str) -> list[str]:
    warnings = [
        f"{result.run} is unfinished: its scores are from step {result.step:,} of {result.steps:,}."
        for result in results
        if result.step < result.steps
    ]
    for source in dict.fromkeys(source for evaluation in evaluations for source in evaluation.validation):
        scores = [evaluation.validation[source] for evaluation in evaluations if source in evaluation.validation]
        if len({score.targets if measure == "loss" else score.characters for score in scores}) > 1:
            warnings.append(f"The runs scored different validation text of `{source}`, so its figures do not compare.")
    for task in dict.fromkeys(task for evaluation in evaluations for task in evaluation.tasks):
        if len({evaluation.tasks[task].digest for evaluation in evaluations if task in evaluation.tasks}) > 1:
            warnings.append(f"The runs scored different items of the task `{task}`, so its figures do not compare.")
    if any(score.rows < score.total_rows for evaluation in evaluations for score in evaluation.scores):
        warnings.append(
            "Only a sample of the rows was scored. To score all, repeat each run's `train` command with "
            "`--set eval_rows=0`."
        )
    return warnings


def compare(paths: Sequence[Path]) -> Comparison:
    named = distinct_checkpoints(paths)
    checkpoints = named.values()
    histories = [_evaluations(saved) for saved in checkpoints]
    evaluations = [history[-1] for history in histories]
    measure = common_measure(evaluations)

    # A corrected licence changes `design`, which is all that an older checkpoint has.
    designs = {saved.state.design: saved.state.data_design for saved in checkpoints if saved.state.data_design}
    results = []
    runs: dict[str, list[RunResult]] = {}
    distinct: dict[str, dict[object, Scores]] = {}  # a repeat of a run is no new seed
    for name, saved, history in zip(named, checkpoints, histories, strict=True):
        state, seed, evaluation = saved.state, saved.state.settings.seed, history[-1]
        curves = _curves(history, "validation", measure), _curves(history, "tasks", "bits_per_byte")
        result = RunResult(name, state.arm, seed, evaluation.step, state.steps, _scores(evaluation, measure), *curves)
        experiment = _experiment(designs.get(state.design, state.design), state, evaluation)
        results.append(result)
        runs.setdefault(experiment, []).append(result)
        distinct.setdefault(experiment, {})[state.digest, seed] = result.scores
    order = sorted(runs, key=lambda experiment: -len(distinct[experiment]))
    groups = [_group(runs[experiment], list(distinct[experiment].values())) for experiment in order]
    return Comparison(measure, groups, _warnings(results, evaluations, measure))
