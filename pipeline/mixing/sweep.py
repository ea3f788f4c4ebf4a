"""`mix sweep`: write small arms whose weights lie around those of a real one, on sources that are cut down to match."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Context, Decimal
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.build.prepare import build_unlocked
from pipeline.init.toml_writing import table
from pipeline.mixing.real_arm import STRAY_ROWS, RealArm, measure_arm, weight_limits, writable
from pipeline.observer import Observer
from pipeline.project.drafts import draft, edited_recipe, save
from pipeline.project.folder import Project
from pipeline.recipe.reading import FILE_NAME
from pipeline.recipe.train_settings import with_preset
from stages.errors import InputError

RUNS_PER_SOURCE = 5
_HEADER = "# Written by `pipeline mix sweep`, which may replace it.\n"
_CONCENTRATION = 2  # for each source. Of three even sources, a weight is then 0.33 ± 0.18
_LEAST_ALPHA = 0.5  # or a source with a small weight would hardly ever be tried with a larger one
_TRIES = 1000
_LEAST_ROWS = 4 * STRAY_ROWS  # a slice must be able to give so many, or its limit would be mostly margin


@dataclass(frozen=True)
class Sweep:
    file: str
    targets: int
    fractions: dict[str, float]  # of each source, that the small arms have
    arms: dict[str, dict[str, float]]  # the weights of each, by the real source's name


@dataclass(frozen=True)
class _Sample:
    name: str
    fraction: Decimal
    text: str  # its table, unless it is the whole source
    rows_per_pass: int


def swept_arm(arm: str) -> str | None:
    """Return the arm from which a sweep made this one: `base` for `base-mix-3`."""
    found = re.fullmatch(r"(.+)-mix-[0-9]+", arm)
    return found[1] if found else None


def real_arm_of(project: Project, arms: Iterable[str]) -> str | None:
    """Return the arm of this project from which a sweep made all of these arms, if there is one."""
    names = set(map(swept_arm, arms))
    name = names.pop() if len(names) == 1 else None
    return name if name in project.recipe.arms or name in project.recipe.arm_tables else None


def warn_of_another_budget(project: Project, real: RealArm, observer: Observer) -> None:
    """Warn if the arm's sweep repeated its data unlike the arm, as it does after a change of `targets`."""
    small = project.recipe.arms.get(f"{real.name}-mix-1")
    if small and small.targets:
        sources = (project.recipe.sources.get(entry.source) for entry in small.mix)
        fraction = min((source and source.fraction) or 1 for source in sources)
        matching = small.targets / fraction
        if not 2 / 3 < matching / (real.rows * small.context) < 3 / 2:
            observer.warn(
                f"The small arms repeat their data as an arm of {matching:,.0f} targets would, and `{real.name}` has "
                f"{real.rows * small.context:,}. The best weight of a scarce source depends on that, so sweep again."
            )


def draw_weights(own: np.ndarray, limits: np.ndarray, rows: int, seed: int, run: int) -> np.ndarray:
    """Take the first Dirichlet draw that keeps the limits and gives each source a row. If none does, clip the first."""
    alphas = np.maximum(_CONCENTRATION * len(own) * own, _LEAST_ALPHA)
    draws = np.random.default_rng([seed, run]).dirichlet(alphas, _TRIES)
    fits = ((draws <= limits) & (draws * rows >= 1)).all(axis=1)
    return writable(draws[fits.argmax()], limits, rows)


@dataclass(frozen=True)
class _Writer:
    project: Project
    real: RealArm
    rows: int
    path: Path
    recipe_edit: dict[Path, bytes]
    observer: Observer

    def files(self, *tables: str) -> dict[Path, bytes]:
        """Return the sweep's file, and after it the recipe that includes it."""
        return {self.path: "\n".join([_HEADER, *filter(None, tables)]).encode()} | self.recipe_edit

    def arm(self, number: int, rows: int, mix: list[dict[str, Any]]) -> str:
        real, settings = self.real, with_preset(self.real.declared.train)
        values = {"extends": real.table, "seed": real.declared.arm.seed, "targets": rows * real.declared.arm.context}
        values |= {"phases": [], "spool": False, "eval": real.validated, "mix": mix}
        if settings.steps:
            values["train"] = {"steps": max(rows // settings.batch_size, 1)}
        return table("arms", f"{real.name}-mix-{number}", values=values)

    def sample(self, number: int) -> _Sample:
        """Cut one source down by the ratio of the budgets, or by less where that would leave next to nothing."""
        real = self.real
        entry, name = real.declared.arm.mix[number], f"{real.name}-mix-{real.sources[number]}"
        settings, whole = real.declared.sources[entry.source], real.rows_per_pass[number]
        can_be_cut = settings.unit != "tokens" or settings.eos_id is not None
        fraction = ratio = Context(prec=6).divide(self.rows, real.rows)
        while can_be_cut and fraction < 1:
            text = table("sources", name, values={"from": entry.source, "fraction": fraction})
            mix = [{"source": name} | ({"pool": entry.pool} if entry.pool else {})]
            trial = draft(self.project, self.files(text, self.arm(1, 1, mix)))
            try:
                built = build_unlocked(trial, f"{real.name}-mix-1", self.observer)
                rows = built.artifacts.chunks.manifest.sources[0].tokens // real.declared.arm.context
            except InputError:  # the whole source has been built, so the slice is shorter than a row
                rows = 0
            if rows * real.max_passes[number] >= min(_LEAST_ROWS, self.rows):
                sample = _Sample(name, fraction, text, rows)
                break
            fraction *= 2
        else:
            sample = _Sample(entry.source, Decimal(1), "", whole)
        if sample.fraction != ratio:
            cause = "is too small to cut down that far" if can_be_cut else "has no `eos_id`, so it cannot be cut down"
            self.observer.warn(
                f"`{entry.source}` {cause}. The small arms have {sample.fraction:.2%} of it and not {ratio:.2%}, so "
                "they repeat it less than the real arm will, and a fit may favour it."
            )
        return sample


def _check_replaceable(project: Project, name: str, path: Path, content: bytes) -> None:
    """Allow a sweep to grow. Refuse to change arms that have locks, or a file that is not ours."""
    old = path.read_bytes().replace(b"\r\n", b"\n") if path.exists() else None
    if old is not None and not old.startswith(_HEADER.encode()):
        raise InputError(f"{project.relative(path)} was not written by a sweep.\nMove it to another name.")
    has_locks = any(swept_arm(arm) == name for arm in project.locked_arms())
    if old is not None and has_locks and not content.startswith(old):
        raise InputError(
            f"{project.relative(path)} holds another sweep of `{name}`, with locks, so only `--runs` may grow.\n"
            f'Add an arm with `extends = "{name}"` and sweep that, or delete the locks and runs of `{name}-mix-*`.'
        )


def _warn_of_short_runs(real: RealArm, rows: int, observer: Observer) -> None:
    settings = with_preset(real.declared.train)
    steps = rows // settings.batch_size
    if steps < 2 * settings.warmup_steps or not steps:
        observer.warn(
            f"With the arm's settings, a small run has {steps:,} steps of {settings.batch_size:,} rows, and the "
            f"warm-up takes {settings.warmup_steps:,}. Raise `--targets`, or lower `batch_size` and `warmup_steps`."
        )


def sweep(project: Project, name: str, runs: int | None, targets: int, observer: Observer) -> Sweep:
    if not FILE_NAME.fullmatch(name):
        project.recipe.declare(name)  # raises, since no arm has such a name
    path = project.root / "manifests" / "sweeps" / f"{name}.toml"
    before = draft(project, {path: b""})  # without an earlier sweep, whose file may have been deleted
    real = measure_arm(before, name, observer)
    context = real.declared.arm.context
    rows = targets // context
    if not 1 <= rows <= real.rows:
        raise InputError(
            f"`--targets` is {targets:,}. Give a number from one row of {context:,} to the {real.rows * context:,} "
            f"targets of `{name}`."
        )
    if not real.validated and not real.declared.arm.tasks:
        raise InputError(f"Nothing would score the runs.\nSet `validation` on the sources of `{name}`.")
    edit = {} if path in before.recipe.included else edited_recipe(project, include=project.relative(path))
    writer = _Writer(project, real, rows, path, edit, observer)

    samples = [writer.sample(number) for number in range(len(real.sources))]
    most_rows = [passes * sample.rows_per_pass for passes, sample in zip(real.max_passes, samples, strict=True)]
    limits = np.minimum(real.limits, weight_limits(most_rows, rows))
    if limits.sum() <= 1:
        raise InputError(
            f"Cut down for {targets:,} targets, the sources leave no choice within `max_passes`.\nRaise `--targets`."
        )
    numbers = range(1, 1 + (runs or RUNS_PER_SOURCE * len(samples)))
    mixes = {run: draw_weights(real.own, limits, rows, real.declared.arm.seed, run) for run in numbers}
    names = [sample.name for sample in samples]
    arms = [writer.arm(run, rows, real.mix(weights, names)) for run, weights in mixes.items()]
    files = writer.files(*(sample.text for sample in samples), *arms)
    _check_replaceable(project, name, path, files[path])
    draft(project, files).recipe.declare(f"{name}-mix-1")
    save(files)
    _warn_of_short_runs(real, rows, observer)
    return Sweep(
        project.relative(path),
        rows * context,
        {source: float(sample.fraction) for source, sample in zip(real.sources, samples, strict=True)},
        {f"{name}-mix-{run}": dict(zip(real.sources, mix.tolist(), strict=True)) for run, mix in mixes.items()},
    )
