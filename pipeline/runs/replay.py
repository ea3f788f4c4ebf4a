"""Replaying a run's receipt on an arm's rows. It costs what the loader and the receipt cost, and needs no torch."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.loader.base import BaseArm
from pipeline.loader.open import load_arm
from pipeline.loader.receipt import Receipt
from pipeline.observer import SILENT, Observer
from pipeline.project.folder import Project
from pipeline.project.locked_arm import open_locked
from pipeline.runs.folder import Saved


@dataclass(frozen=True)
class Parting:
    step: int | None  # the first whose rows differ, where the run's log tells
    explanation: str


def find_parting(saved: Saved, arm: BaseArm, observer: Observer = SILENT) -> Parting | None:
    """None if the arm serves the rows that the run consumed up to the checkpoint."""
    state = saved.state
    world_size = 1 if arm.HAS_GLOBAL_BATCH else state.world_size
    feeds = [arm.feed(state.settings, rank, world_size) for rank in range(world_size)]
    logged = {record.step: record.receipt for record in saved.run.steps()}
    receipt = Receipt()
    with observer.task(f"replay {arm.name}", "steps") as report:
        for step in range(state.step):
            if step == feeds[0].available:
                return Parting(step, f"They part at step {step:,}, where the arm has no rows left.")
            receipt.update_from([Receipt.hash_rows(*feed.micro_batches(step)) for feed in feeds])
            if logged.get(step, receipt.digest) != receipt.digest:
                command = feeds[0].show_command(step)
                return Parting(step, f"They part at step {step:,}. The arm's rows there: `{command}`.")
            report(step + 1, state.step)
    if receipt.digest != state.receipt:
        return Parting(
            None,
            f"After {state.step:,} steps the arm gives the receipt {receipt.digest[:12]}, "
            f"and the checkpoint holds {state.receipt[:12]}.",
        )
    return None


@dataclass(frozen=True)
class RunVerdict:
    ok: bool
    checkpoint: str
    arm: str
    digest: str  # of the arm as it is locked now
    trained_digest: str
    steps: int
    receipt: str
    parts_at: int | None
    error: str | None


def verify_run(project: Project, run: Path, arm_name: str | None = None, observer: Observer = SILENT) -> RunVerdict:
    """Check a run against the arm that it names, or against another."""
    saved = Saved.find(run)
    state = saved.state
    arm = load_arm(open_locked(project, arm_name or state.arm, observer))
    parting = find_parting(saved, arm, observer)
    error = None
    if parting:
        error = f"The run {run} did not consume the rows that arm `{arm.name}` serves.\n{parting.explanation}"
        if arm.digest != state.digest:
            error += f"\nThe run was trained on the digest {state.digest[:12]}, and the lock has {arm.digest[:12]}."
    return RunVerdict(
        ok=parting is None,
        checkpoint=str(saved.path),
        arm=arm.name,
        digest=arm.digest,
        trained_digest=state.digest,
        steps=state.step,
        receipt=state.receipt,
        parts_at=parting.step if parting else None,
        error=error,
    )
