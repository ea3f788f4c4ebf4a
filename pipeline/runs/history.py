"""A model's history: the stages of training that it went through, each with its lock and its receipt.

`data-history.json` lies beside every receipt. It holds the run's own lock and input lists, and the earlier stages
whole, so that no other run's folder is needed. The format is frozen, like the formats in `records`.
"""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.loader.arm import Arm, load_arm
from pipeline.observer import SILENT, Observer
from pipeline.project.folder import Project
from pipeline.project.kept_arm import KeptArm
from pipeline.project.locked_arm import open_locked, require_lock
from pipeline.runs.folder import Saved
from pipeline.runs.recording import Recording, Span, read_embedded
from pipeline.runs.records import Checkpoint
from pipeline.runs.replay import find_run, replay
from stages.errors import InputError, MismatchError
from stages.store.pins import digest_of, pin_bytes, to_json

FORMAT = 1
FILE_NAME = "data-history.json"
EMBEDDED_HISTORY = b"pipeline history\n"  # opens the file's content where it is a tensor of bytes in a `.ckpt` file


class Stage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run in a model's history. It has either a checkpoint of `pipeline train`, or a `Recorder`'s recording."""

    kept: KeptArm | None  # None only for the last stage, if an earlier release wrote it
    checkpoint: Checkpoint | None = None
    recording: Recording | None = None

    @classmethod
    def of(cls, state: Checkpoint | Recording, kept: KeptArm | None) -> "Stage":
        return cls(kept=kept, checkpoint=state) if isinstance(state, Checkpoint) else cls(kept=kept, recording=state)

    @property
    def state(self) -> Checkpoint | Recording:
        state = self.checkpoint or self.recording
        assert state
        return state

    @property
    def spans(self) -> list[Span]:
        """List the stretches of steps that had one batch size. In a stream, that is the size of a micro-batch."""
        state = self.state
        if isinstance(state, Recording):
            return state.spans
        size = state.settings.batch_size
        if state.sampler_version is not None:  # each micro-batch is drawn by itself
            size //= state.world_size * state.settings.accumulation
        return [Span(start=0, batch_size=size, layout=state.settings.layout, first=0)]

    def batch_numbers(self) -> list[tuple[Span, range]]:
        """Return each span with the numbers of the batches that the stage really trained on."""
        ends = [span.start for span in self.spans[1:]] + [self.state.step]
        return [(span, range(span.first, span.batch_number(end))) for span, end in zip(self.spans, ends, strict=True)]

    @property
    def identity(self) -> list[object]:
        """Return what tells this stage's rows from any others. No setting is in it, since releases add settings."""
        state = self.state
        if isinstance(state, Checkpoint):
            return [state.digest, state.step, state.receipt]
        return [
            state.digest,
            state.step,
            *(leg.shares[rank].receipt for leg in state.legs for rank in sorted(leg.shares)),
        ]


def digest_of_stages(stages: list[Stage]) -> str | None:
    """Return what a recording holds as `after`, so that no earlier stage can go missing unnoticed."""
    return digest_of([stage.identity for stage in stages]) if stages else None


class _Versioned(msgspec.Struct):
    format: int


class Carried(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `data-history.json`."""

    format: int
    kept: KeptArm
    earlier: list[Stage]  # oldest first


def encode(arm: Arm, earlier: list[Stage]) -> bytes:
    """Return the content of the file for a run on this arm."""
    return to_json(Carried(format=FORMAT, kept=KeptArm.of(arm.locked.project, arm.locked.lock), earlier=earlier))


def decode(content: bytes, origin: Path | str) -> Carried:
    try:
        if (found := msgspec.json.decode(content, type=_Versioned).format) > FORMAT:
            raise InputError(
                f"{origin} has format {found}, and this release reads up to {FORMAT}.\nUse a newer release."
            )
        carried = msgspec.json.decode(content, type=Carried)
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        raise InputError(
            f"{origin} is not a run's history that this release reads: {error}.\nRestore it, or name another folder."
        ) from None
    carried.kept.check(str(origin))
    for stage in carried.earlier:
        if not (stage.kept and (stage.checkpoint or (stage.recording and stage.recording.is_whole))):
            raise InputError(f"{origin} is damaged.\nRestore it, or name another checkpoint.")
        stage.kept.check(str(origin))
    return carried


def stages_of(state: Checkpoint | Recording, content: bytes | None, origin: Path | str) -> list[Stage]:
    """Return the stages of a run, oldest first, from its receipt and the content of the file beside it, if any."""
    lost = MismatchError(f"{origin} is missing, or is not this run's.\nRestore it: it holds the run's locks.")
    pin = None if content is None else pin_bytes(content)
    if isinstance(state, Checkpoint) and state.files.get(FILE_NAME) != pin:
        raise lost
    carried = None if content is None else decode(content, origin)
    earlier = carried.earlier if carried else []
    if isinstance(state, Recording) and state.after != digest_of_stages(earlier):
        raise lost
    # An earlier release may have resumed the run on another arm, and left the file as it was.
    kept = carried.kept if carried and carried.kept.lock.digest == state.digest else None
    return [*earlier, Stage.of(state, kept)]


def stages_at(place: Path, state: Checkpoint | Recording) -> list[Stage]:
    """Read the stages of the run whose receipt was found at this place."""
    if place.is_file():
        return stages_of(state, read_embedded(place, EMBEDDED_HISTORY), place)
    path = place / FILE_NAME
    return stages_of(state, path.read_bytes() if path.is_file() else None, path)


class Reading(NamedTuple):
    """How a stage read its arm, in the terms of `show` and `find`."""

    batch_size: int
    layout: str | None  # None for a stream
    step: int | None  # among batches of this size


@dataclass(frozen=True)
class History:
    """The stages of the run at a path. The last stage is that run itself."""

    run: Path  # as it was named
    place: Path  # where its newest receipt is
    stages: list[Stage]

    @classmethod
    def read(cls, run: Path) -> "History":
        place, state = find_run(run)
        return cls(run, place, stages_at(place, state))

    def number_of(self, stage: int | None) -> int:
        """Check the number of a stage. None stands for the last."""
        if stage is not None and not 0 <= stage < len(self.stages):
            listed = ", ".join(f"{number} ({each.state.arm})" for number, each in enumerate(self.stages))
            raise InputError(f"There is no stage {stage} in {self.run}.\nIts stages are: {listed}.")
        return len(self.stages) - 1 if stage is None else stage

    def command(self, name: str) -> str:
        return f"pipeline {name} --run {shlex.quote(str(self.run))}"

    def open(self, project: Project, stage: int | None = None, observer: Observer = SILENT) -> Arm:
        """Open the arm that a stage was trained on. A run that kept no lock gets the project's arm of that name."""
        found = self.stages[self.number_of(stage)]
        if found.kept is None:
            return load_arm(open_locked(project, found.state.arm, observer))
        return load_arm(found.kept.open(project, self.command("prepare"), observer))

    def reading(self, step: int | None = None, stage: int | None = None) -> Reading:
        """Return how a stage read its arm at one step, or at its start if `step` is None."""
        found = self.stages[self.number_of(stage)]
        span = [span for span in found.spans if span.start <= max(step or 0, 0)][-1]
        is_stream = found.checkpoint is not None and found.checkpoint.sampler_version is not None
        return Reading(span.batch_size, None if is_stream else span.layout, step and span.batch_number(step))

    def with_logs(self, stage: int) -> Saved | None:
        """Return a stage's checkpoint if its logs are here. Only a last stage that `pipeline train` ran has them."""
        state = self.stages[stage].checkpoint
        return Saved(self.place, state) if state and stage == len(self.stages) - 1 else None

    def logged_receipts(self, stage: int) -> dict[int, str]:
        """Return the receipt after each of a stage's steps, as far as its log is at hand."""
        return saved.logged_receipts() if (saved := self.with_logs(stage)) else {}

    def with_every_lock(self, project: Project, observer: Observer = SILENT) -> list[Stage]:
        """Return the stages. A run that kept no lock is given the project's, if that serves the run's rows."""
        *earlier, last = self.stages
        if last.kept:
            return self.stages
        state = last.state
        lock = require_lock(project, state.arm)
        if lock.digest != state.digest and replay(state, self.open(project, None, observer), {}, observer)[0]:
            raise MismatchError(
                f"The run {self.run} keeps no lock of its own, and arm `{state.arm}` no longer serves its rows.\n"
                f"Restore the recipe and the lock with the digest {state.digest[:12]} for this one command."
            )
        return [*earlier, Stage.of(state, KeptArm.of(project, lock))]


def check_same_past(earlier: list[Stage], after: Path, origin: Path | str, flag: str) -> None:
    """Refuse to resume a run that did not follow `after`. That folder may be gone, since the run carries its stages."""
    if earlier and not after.exists():
        return
    if not earlier or digest_of_stages(earlier) != digest_of_stages(History.read(after).stages):
        raise MismatchError(
            f"The run in {origin} did not start from {after} as it now stands.\n"
            f"Leave out `{flag}` to resume that run, or start a new one in another folder."
        )
