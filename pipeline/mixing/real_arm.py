"""The arm whose mix is to be chosen: its budget, its own weights, and the most that `max_passes` allows each source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgspec
import numpy as np

from pipeline.build.prepare import build_unlocked
from pipeline.init.toml_writing import table
from pipeline.observer import Observer
from pipeline.project.drafts import Draft, draft, edited_recipe, save
from pipeline.project.folder import Project
from pipeline.recipe.declared import Declared
from stages.errors import InputError
from stages.store.pins import without_defaults

_UNITS = 10**6  # weights are written with six decimals
STRAY_ROWS = 3  # a source is less than 3.4 rows from its share, so it takes at most 3 more than its share rounded up


def weight_limits(most_rows: Sequence[int], rows: int) -> np.ndarray:
    """Return the largest weight with which each source takes at most its `most_rows` of an arm's `rows`."""
    return np.array(
        [1.0 if most >= rows else max(most - STRAY_ROWS, 0) * _UNITS // rows / _UNITS for most in most_rows]
    )


def writable(weights: np.ndarray, limits: np.ndarray, rows: int = _UNITS) -> np.ndarray:
    """Round a mix to six decimals that sum to 1 and keep the limits. A weight of less than one row becomes 0.

    What a source has beyond its limit goes to the others, in proportion to their weights.
    """
    most = np.round(limits * _UNITS).astype(np.int64)
    units = np.minimum(np.where(weights * rows < 1, 0, weights * _UNITS).astype(np.int64), most)
    while (missing := _UNITS - units.sum()) > 0:
        claims = np.where(units < most, weights + 1e-12, 0)
        more = (missing * claims / claims.sum()).astype(np.int64)
        more[claims.argmax()] += missing - more.sum()
        units = np.minimum(units + more, most)
    return units / _UNITS


@dataclass(frozen=True)
class RealArm:
    name: str  # as the user gave it. An arm with `seeds` may be named without one
    table: str  # the arm of the recipe that others extend to be like it
    declared: Declared
    rows: int
    own: np.ndarray  # the shares of its first mix
    rows_per_pass: list[int]

    @property
    def sources(self) -> list[str]:
        return [entry.source for entry in self.declared.arm.mix]

    @property
    def max_passes(self) -> list[int]:
        return [entry.max_passes or self.declared.arm.max_passes for entry in self.declared.arm.mix]

    @property
    def limits(self) -> np.ndarray:
        most_rows = [passes * rows for passes, rows in zip(self.max_passes, self.rows_per_pass, strict=True)]
        return weight_limits(most_rows, self.rows)

    @property
    def validated(self) -> list[str]:
        """List the arm's sources that have a validation set."""
        return [name for name in self.declared.arm.source_names if self.declared.sources[name].validation]

    def mix(self, weights: np.ndarray, sources: Sequence[str]) -> list[dict[str, Any]]:
        """Spell the arm's mix with other weights, and with `sources` in place of its own."""
        return [
            {"source": source, "weight": Decimal(str(weight))}
            | {key: value for key, value in without_defaults(entry).items() if key in ("pool", "seed", "max_passes")}
            for entry, source, weight in zip(self.declared.arm.mix, sources, weights.tolist(), strict=True)
            if weight
        ]


def measure_arm(project: Project, name: str, observer: Observer) -> RealArm:
    """Build what the arm's sizes need. No lock is written, and no spool."""
    recipe = project.recipe
    seeded = (arm for arm, settings in recipe.arms.items() if arm == f"{name}-s{settings.seed}")
    declared = recipe.declare(next(seeded) if name not in recipe.arms and name in recipe.arm_tables else name)
    extended = name if name in recipe.arm_tables else name.rpartition("-s")[0]
    if declared.arm.draw != "chunks":
        raise InputError(
            f'Arm `{name}` has `draw = "{declared.arm.draw}"`, and only a chunk arm\'s mix can be chosen.\n'
            'Write an arm with `draw = "chunks"`, its budget as `targets`, and a `weight` for each source.'
        )
    if (count := len(declared.arm.mix)) < 2:
        raise InputError(f"Arm `{name}` has one source, so there is no mix to choose.\nAdd another to its `mix`.")
    arms = recipe.arms | {declared.name: msgspec.structs.replace(recipe.arms[declared.name], spool=False)}
    built = build_unlocked(Draft(project.root, replace(recipe, arms=arms)), declared.name, observer)
    manifest = built.artifacts.chunks.manifest
    own = np.array([float(Fraction(share)) for share in manifest.mixes[0][:count]])
    rows_per_pass = [source.tokens // declared.arm.context for source in manifest.sources[:count]]
    arm = RealArm(name, extended, declared, manifest.counts["rows"], own, rows_per_pass)
    if arm.limits.sum() <= 1:
        raise InputError(
            f"Arm `{name}` needs all the passes that `max_passes` allows, so there is no mix to choose.\n"
            "Raise `max_passes`, or shorten the arm."
        )
    return arm


def check_new_name(project: Project, name: str) -> None:
    if name in project.recipe.arms or name in project.recipe.arm_tables:
        raise InputError(f"The recipe already has an arm `{name}`.\nGive `--write` another name, or remove that arm.")


def add_arm(project: Project, real: RealArm, name: str, weights: np.ndarray, observer: Observer) -> None:
    """Append to the recipe an arm like the real one, with these weights from its first row to its last."""
    old, values = real.declared.arm, dict[str, Any](extends=real.table)
    if real.name != real.table:
        values["seed"] = old.seed
    if old.targets is None:
        values["targets"] = real.rows * old.context
    values["mix"] = real.mix(weights, real.sources)
    mixed = {entry["source"] for entry in values["mix"]}
    if unmixed := [source for source in real.validated if source not in mixed]:
        values["eval"] = unmixed
    if any(phase.mix or phase.skip for phase in old.phases):
        values["phases"] = [{"start": it.start, "withdraw": it.withdraw} for it in old.phases if it.withdraw]
        observer.warn(
            f"`{name}` has the proposed mix throughout. Of the phases of `{real.name}`, it keeps only `withdraw`."
        )
    files = edited_recipe(project, append=table("arms", name, values=values, above="Proposed by `pipeline mix fit`."))
    recipe = draft(project, files).recipe
    for arm in recipe.arms.keys() - project.recipe.arms.keys():
        recipe.declare(arm)
    save(files)
