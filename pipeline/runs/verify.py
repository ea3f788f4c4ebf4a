"""`verify --run`: replay every stage of a run on the arm that it was trained on."""

from dataclasses import dataclass, replace
from typing import Any

from pipeline.loader.arm import Arm, load_arm
from pipeline.observer import SILENT, Observer
from pipeline.project.folder import Project
from pipeline.project.lock import read_lock
from pipeline.project.locked_arm import open_locked
from pipeline.runs.history import History
from pipeline.runs.replay import replay
from stages.errors import InputError


@dataclass(frozen=True)
class StageVerdict:
    ok: bool
    arm: str
    digest: str  # of the arm that it was checked against
    trained_digest: str
    steps: int
    receipt: str
    parts_at: int | None
    error: str | None


@dataclass(frozen=True)
class RunVerdict(StageVerdict):
    """`ok` and `error` cover all stages, and the other fields are the last stage's."""

    checkpoint: str
    history: list[StageVerdict]  # oldest first, ending with this run


def is_locked_now(project: Project, arm: str, digest: str) -> bool:
    """Tell whether the project's lock of an arm has this digest."""
    try:
        lock = read_lock(project, arm)
    except InputError:
        return False
    return lock is not None and lock.digest == digest


def verify_stage(history: History, number: int, arm: Arm, observer: Observer = SILENT) -> StageVerdict:
    state, project = history.stages[number].state, arm.locked.project
    parting, receipt = replay(state, arm, history.logged_receipts(number), observer)
    error = None
    if parting:
        subject = f"Stage {number} of the run" if history.stages[1:] else "The run"
        error = f"{subject} {project.relative(history.run)} did not consume the rows that arm `{arm.name}` serves.\n"
        if parting.command and not is_locked_now(project, arm.name, arm.digest):
            parting = replace(parting, command=f"{history.command('show')} --stage {number} --step {parting.step}")
        error += parting.explanation
        if arm.digest != state.digest:
            error += f"\nThe run was trained on the digest {state.digest[:12]}, and the lock has {arm.digest[:12]}."
    return StageVerdict(
        ok=parting is None,
        arm=arm.name,
        digest=arm.digest,
        trained_digest=state.digest,
        steps=state.step,
        receipt=receipt,
        parts_at=parting.step if parting else None,
        error=error,
    )


def verify_run(project: Project, history: History, other: str | None = None, observer: Observer = SILENT) -> RunVerdict:
    """Check each stage against its own arm. With `other`, check the last against that arm of the project instead."""
    arms = [history.open(project, number, observer) for number in range(len(history.stages) - bool(other))]
    if other:
        arms.append(load_arm(open_locked(project, other, observer)))
    stages = [verify_stage(history, number, arm, observer) for number, arm in enumerate(arms)]
    errors = [stage.error for stage in stages if stage.error]
    overall: dict[str, Any] = vars(stages[-1]) | {"ok": not errors, "error": "\n".join(errors) or None}
    return RunVerdict(**overall, checkpoint=str(history.place), history=stages)
