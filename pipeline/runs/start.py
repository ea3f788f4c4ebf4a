"""Where a run starts: from nothing, from its own or another run's checkpoint, or after an earlier stage."""

import math
import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from pipeline.loader.arm import Arm
from pipeline.loader.receipt import Receipt
from pipeline.observer import Observer
from pipeline.project.lock import Lock
from pipeline.project.locked_arm import LockedArm
from pipeline.recipe.train_settings import TrainSettings, with_preset
from pipeline.runs.after import Before, stages_followed
from pipeline.runs.folder import RunFolder, Saved
from pipeline.runs.history import FILE_NAME, Stage, check_same_past, stages_at
from pipeline.runs.records import FORMAT, Checkpoint, Evaluation, Parent, Step
from pipeline.runs.replay import find_parting
from pipeline.runs.schedule import learning_rate
from stages.errors import InputError, MismatchError
from stages.store.pins import digest_of

_STEP_SETTINGS = "schedule learning_rate final_learning_rate warmup_steps decay_steps weight_decay clip seed".split()


@dataclass(frozen=True)
class Origin:
    """All that is known of a run before its arm is opened."""

    folder: RunFolder
    saved: Saved | None  # the checkpoint to go on from
    branches: bool  # whether that is another run's
    overrides: dict[str, Any]
    settings: TrainSettings
    before: Before | None = None  # the run whose weights a new stage starts from, until that has a checkpoint


@dataclass(frozen=True)
class Start:
    state: Checkpoint
    steps: list[Step]
    evaluations: list[Evaluation]
    earlier: list[Stage]  # the model's stages before this run


def find_origin(
    folder: RunFolder, branch: Path | None, recipe: dict[str, Any], overrides: dict[str, Any], after: Path | None = None
) -> Origin:
    """Find the checkpoint to go on from, and the run's settings.

    Later settings win: the preset's, the recipe's, those of earlier command lines, then `overrides`.
    """
    if branch and after:
        raise InputError("`--branch` goes on with a run's steps, and `--after` starts a new stage.\nGive one of them.")
    own = folder.newest()
    if after and own:
        check_same_past(stages_at(own.path, own.state)[:-1], after, folder.path, "--after")
    elif after:
        before = Before.find(after, recipe, overrides)
        overrides = before.settings | overrides
        return Origin(folder, None, False, overrides, with_preset(recipe | overrides), before)
    if own and branch:
        parent = own.state.parent
        if not parent or not branch.resolve().is_relative_to((folder.path / parent.run).resolve()):
            raise InputError(
                f"{folder.path} already holds a run that is not a branch of {branch}.\n"
                "Name a new folder with `--out`, or leave out `--branch` to resume that run."
            )
    saved = own or (Saved.find(branch) if branch else None)
    overrides = (saved.state.overrides if saved else {}) | overrides
    return Origin(folder, saved, saved is not own, overrides, with_preset(recipe | overrides))


def _design(lock: Lock, ignored: Collection[str] = ()) -> str:
    """Digest an arm without its seeds and tasks, and without the `ignored` keys of its sources."""

    def unseeded(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if key != "seed"}

    arm = unseeded(lock.request["arm"]) | {"mix": list(map(unseeded, lock.request["arm"]["mix"]))}
    inputs = {name: source.inputs for name, source in lock.sources.items()}
    sources = {
        name: {key: value for key, value in source.items() if key not in ignored}
        for name, source in lock.request["sources"].items()
    }
    request = lock.request | {"arm": arm, "sources": sources}
    for table in (request, arm):
        table.pop("tasks", None)
    return digest_of([request, inputs, lock.tokenizer])


def weights_of(locked: LockedArm) -> dict[str, float]:
    """Return each source's share of an arm's targets.

    A slice that is only a `fraction` of its parent, as in a sweep, has its parent's name unless both are in the mix.
    """
    uses, weights = locked.kind.uses(locked.artifacts), dict[str, float]()
    for use in uses:
        parent = locked.declared.sources[use.source].sampled_parent
        name = parent if parent and all(other.source != parent for other in uses) else use.source
        weights[name] = weights.get(name, 0.0) + use.share
    return weights


def _total_steps(arm: Arm, settings: TrainSettings, world_size: int) -> int:
    available = arm.feed(settings, 0, world_size).available
    if available == 0:
        raise InputError(
            f"Arm `{arm.name}` has too few rows for one batch of {settings.batch_size:,}.\n"
            "Lower `--batch-size`, or make the arm longer."
        )
    steps = settings.steps or available
    if steps is None:
        raise InputError(f"The stream arm `{arm.name}` never ends.\nSay how long to train with `--steps N`.")
    if available is not None and steps > available:
        raise InputError(
            f"Arm `{arm.name}` has {available:,} {settings.layout} batches of {settings.batch_size}, "
            f"too few for {steps:,} steps.\nLower `--steps` or `--batch-size`, or make the arm longer."
        )
    return steps


def _pinned(state: Checkpoint, arm: Arm) -> dict[str, object]:
    """Return the settings that must not change when a checkpoint is continued."""
    settings = state.settings
    pins: dict[str, object] = {"batch size": settings.batch_size, "layout": settings.layout}
    pins |= {"context": state.context, "model": settings.model or "built-in"}
    if not settings.model:
        pins["vocabulary size"] = state.vocab_size
        pins |= {key: getattr(settings, key) or "unset" for key in ("width", "heads", "feed_forward", "layers")}
    if not arm.HAS_GLOBAL_BATCH:
        pins |= {"sampler version": state.sampler_version, "world size": state.world_size}
        pins["accumulation"] = settings.accumulation
        pins["micro-batch"] = settings.batch_size // (state.world_size * settings.accumulation)
    return pins


def _check_pins(origin: Origin, arm: Arm, old: Checkpoint, new: Checkpoint) -> None:
    before, now = _pinned(old, arm), _pinned(new, arm)
    lines = [
        f"{key}: {before[key]} there, {now[key]} here" for key in before if now.get(key, before[key]) != before[key]
    ]
    if old.digest != new.digest and not origin.branches:
        lines.insert(
            0, f"data: `{old.arm}` with digest {old.digest[:12]} there, `{new.arm}` with {new.digest[:12]} here"
        )
    if lines:
        assert origin.saved
        way_out = "Use the same values" + ("." if origin.branches else ", or start a new run with `--out DIR`.")
        heading = f"This run differs from the checkpoint {origin.saved.path}:"
        raise MismatchError("\n".join([heading, *(f"  {line}" for line in lines), way_out]))


def _warn_of_another_history(old: Checkpoint, new: Checkpoint, history: list[Step], observer: Observer) -> None:
    """Report changed settings, with a warning if they would have changed the steps already taken."""
    before, now = (
        {"steps": state.steps} | {key: getattr(state.settings, key) for key in _STEP_SETTINGS} for state in (old, new)
    )
    changes = ", ".join(f"{key} {before[key]} to {now[key]}" for key in before if before[key] != now[key])
    if not changes:
        return
    same_past = all(before[key] == now[key] for key in ("weight_decay", "clip", "seed")) and all(
        math.isclose(record.learning_rate, learning_rate(new.settings, record.step, new.steps)) for record in history
    )
    message = f"Changed since the checkpoint: {changes.replace('None', 'unset')}."
    if same_past:
        observer.note(message)
    else:
        observer.warn(f"{message} That changes earlier steps too, so the losses will not equal a run's from step 0.")


def _stages_before(before: Before, arm: Arm, observer: Observer) -> list[Stage]:
    stages = stages_followed(before.history, arm, observer)
    if saved := before.checkpoint:
        saved.check_files()
        if saved.state.step < saved.state.steps:
            observer.warn(f"The stage before has done only {saved.state.step:,} of its {saved.state.steps:,} steps.")
    return stages


def plan_start(origin: Origin, arm: Arm, world_size: int, observer: Observer) -> Start:
    """Check that the run may start, and return its state. Nothing in the run's folder is changed yet."""
    settings, saved = origin.settings, origin.saved
    state = Checkpoint(
        format=FORMAT,
        arm=arm.name,
        digest=arm.digest,
        design=_design(arm.locked.lock),
        data_design=_design(arm.locked.lock, {key for licence in arm.licenses.values() for key in licence}),
        weights=weights_of(arm.locked),
        licenses=arm.licenses,
        sampler_version=arm.locked.lock.sampler_version,
        context=arm.context,
        vocab_size=arm.vocab_size,
        world_size=world_size,
        settings=msgspec.structs.replace(
            settings, seed=arm.locked.declared.arm.seed if settings.seed is None else settings.seed
        ),
        overrides=origin.overrides,
        parent=None,
        steps=0,
        step=0,
        receipt=Receipt().digest,
        files={},
    )
    if saved is None:
        state = msgspec.structs.replace(state, steps=_total_steps(arm, settings, world_size))
        if origin.before:
            return Start(state, [], [], _stages_before(origin.before, arm, observer))
        if settings.model and os.path.isfile(Path(settings.model, FILE_NAME)):
            observer.warn(
                f"The model `{settings.model}` comes from a run, whose history this one will not carry. "
                f"To keep it, start again with `--after {shlex.quote(settings.model)}` in place of `--set model=...`."
            )
        return Start(state, [], [], [])

    old, parent = saved.state, saved.state.parent
    _check_pins(origin, arm, old, state)
    if origin.branches:
        if parting := find_parting(old, arm, saved.logged_receipts(), observer):
            raise MismatchError(
                f"Arm `{arm.name}` would not have served the rows that {saved.path} was trained on.\n"
                f"{parting.explanation}\nBranch from a checkpoint no later than that, or train the arm from step 0."
            )
        run = os.path.relpath(saved.run.path, origin.folder.path.resolve())
        parent = Parent(run=run, arm=old.arm, digest=old.digest, step=old.step, receipt=old.receipt)
    steps = _total_steps(arm, settings, world_size)
    if steps < old.step + origin.branches:
        raise InputError(
            f"The checkpoint {saved.path} has done {old.step:,} steps, and this run has {steps:,} in all.\n"
            "Raise `--steps`, or start from an earlier checkpoint."
        )
    saved.check_files()
    state = msgspec.structs.replace(state, parent=parent, steps=steps, step=old.step, receipt=old.receipt)
    start = Start(state, *saved.run.history(old.step), stages_at(saved.path, old)[:-1])
    _warn_of_another_history(old, state, start.steps, observer)
    return start
