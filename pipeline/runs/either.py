"""Opening a run of either kind: one of `pipeline train`, or one that a `Recorder` recorded."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.runs.folder import METADATA, RunFolder, Saved
from pipeline.runs.recording import Recording, find_recording
from pipeline.runs.records import Checkpoint
from stages.errors import InputError


def find_run(run: Path) -> tuple[Path, Checkpoint | Recording]:
    """The newest checkpoint or recording at this path, and where it is."""
    if found := find_recording(run):
        return found
    if not (run / METADATA).is_file() and not RunFolder(run).newest():
        raise InputError(
            f"There is no checkpoint and no receipt in {run}.\n"
            "Name the folder of a run, such as artifacts/runs/ARM, or one that a `pipeline.Recorder` saved to."
        )
    saved = Saved.find(run)
    return saved.path, saved.state


@dataclass(frozen=True)
class Reading:
    """How a run read its arm, in the terms of `show` and `find`."""

    arm: str
    digest: str
    batch_size: int
    layout: str | None
    step: int | None  # among batches of this size


def reading_of(run: Path, step: int | None = None) -> Reading:
    """At one step, or throughout."""
    _, state = find_run(run)
    if isinstance(state, Checkpoint):
        layout: str | None
        size, layout = state.settings.batch_size, state.settings.layout
        if state.sampler_version is not None:  # each micro-batch is drawn by itself
            size, layout = size // (state.world_size * state.settings.accumulation), None
        return Reading(state.arm, state.digest, size, layout, step)
    if step is None and state.spans[1:]:
        sizes = ", ".join(f"{span.batch_size} from step {span.start:,}" for span in state.spans)
        raise InputError(f"The run {run} has several batch sizes: {sizes}.\nGive ARM and `--batch-size` in its place.")
    span = state.span_at(max(step or 0, 0))
    return Reading(state.arm, state.digest, span.batch_size, span.layout, step and span.batch_number(step))
