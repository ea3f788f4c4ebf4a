"""Finding a run, whether `pipeline train` or a `Recorder` wrote it, and replaying its receipt on an arm's rows.

A replay costs what the loader and the receipt cost, and needs no torch.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.loader.arm import Arm, SplitFeed
from pipeline.loader.deal import share_of
from pipeline.loader.receipt import Receipt, split_rows
from pipeline.observer import SILENT, Observer
from pipeline.runs.folder import METADATA, RunFolder, Saved
from pipeline.runs.recording import TRAIL_DIGITS, Leg, Recording, find_recording
from pipeline.runs.records import Checkpoint
from pipeline.runs.slots import deal_advice, misdealt_digests
from pipeline.text import counted
from stages.errors import InputError


def find_run(run: Path) -> tuple[Path, Checkpoint | Recording]:
    """Find the newest checkpoint or recording at this path. Return where it is, and its content."""
    found = find_recording(run)
    if found and not (found[1].after and found[0] != run and RunFolder(run).metrics_file.is_file()):
        return found  # unless it is a later stage that was saved inside a run of `pipeline train`
    if not (run / METADATA).is_file() and not RunFolder(run).newest():
        raise InputError(
            f"There is no checkpoint and no receipt in {run}.\n"
            "Name the folder of a run, such as artifacts/runs/ARM, or one that a `pipeline.Recorder` saved to."
        )
    saved = Saved.find(run)
    return saved.path, saved.state


@dataclass(frozen=True)
class Parting:
    """Where a run's rows first differ from an arm's."""

    step: int | None  # the first whose rows differ, where the run's log tells
    cause: str
    command: str | None = None  # shows the arm's rows at that step
    hint: str = ""

    @property
    def explanation(self) -> str:
        return self.cause + (f" The arm's rows there: `{self.command}`." if self.command else "") + self.hint


def _past_the_end(step: int) -> Parting:
    return Parting(step, f"They part at step {step:,}, where the arm has no rows left.")


def _other_rows(step: int, command: str, rank: int | None = None) -> Parting:
    where = f"step {step:,}" + ("" if rank is None else f", on rank {rank}")
    return Parting(step, f"They part at {where}.", command)


def find_parting(state: Checkpoint, arm: Arm, logged: dict[int, str], observer: Observer = SILENT) -> Parting | None:
    """Replay a checkpoint's run. Return None if the arm serves the rows that the run consumed.

    `logged` has the receipt after each step, as far as the run's log is at hand.
    """
    world_size = 1 if arm.HAS_GLOBAL_BATCH else state.world_size
    feeds = [arm.feed(state.settings, rank, world_size) for rank in range(world_size)]
    receipt = Receipt()
    with observer.task(f"replay {arm.name}", "steps") as report:
        for step in range(state.step):
            if step == feeds[0].available:
                return _past_the_end(step)
            receipt.update_from([Receipt.hash_rows(*feed.micro_batches(step)) for feed in feeds])
            if logged.get(step, receipt.digest) != receipt.digest:
                return _other_rows(step, feeds[0].show_command(step))
            report(step + 1, state.step)
    if receipt.digest != state.receipt:
        return Parting(
            None,
            f"After {counted(state.step, 'step')} the arm gives the receipt {receipt.digest[:12]}, "
            f"and the checkpoint holds {state.receipt[:12]}.",
        )
    return None


def _deal_hint(recording: Recording, leg: Leg, step: int, arm: Arm, before: dict[int, str]) -> str:
    """Return a line of advice if a rank's wrong rows at this step are those of the other deal, or else nothing.

    `before` has each rank's receipt before the step.
    """
    span, at = recording.span_at(step), (step - leg.start) * TRAIL_DIGITS
    for rank in (rank for rank in before if rank < leg.world_size):
        batches = arm.batches(span.batch_size, span.layout, rank, leg.world_size, deal=leg.deal)
        for digest in misdealt_digests(batches, span.batch_number(step)):
            receipt = Receipt(before[rank])
            receipt.update_from([digest])
            if receipt.digest[:TRAIL_DIGITS] == leg.shares[rank].trail[at : at + TRAIL_DIGITS]:
                return f"\n{deal_advice(batches)}"
    return ""


def find_recorded_parting(
    recording: Recording, arm: Arm, receipt: Receipt, observer: Observer = SILENT
) -> Parting | None:
    """Replay every rank of a `Recorder`'s run. The global batches are added to `receipt` as far as they agree."""
    if not arm.HAS_GLOBAL_BATCH:
        return Parting(0, "They part at step 0: the run read batches in order, and this arm has none.")
    sequences, done = {span: arm.batches(span.batch_size, span.layout) for span in recording.spans}, 0
    with observer.task(f"replay {arm.name}", "steps") as report:
        for leg in recording.legs:
            if leg.start != done:
                return Parting(None, f"It has no receipt of step {done:,}.")
            ranks, done = {rank: Receipt() for rank in sorted(leg.shares)}, leg.end
            for step in range(leg.start, leg.end):
                span = recording.span_at(step)
                batches, number = sequences[span], span.batch_number(step)
                if number >= len(batches):
                    return _past_the_end(step)
                digests = Receipt.hash_rows(batches[number])
                rows, at = split_rows(digests), (step - leg.start) * TRAIL_DIGITS
                before = {rank: own.digest for rank, own in ranks.items()}
                for rank, own in ranks.items():
                    own.update_from([b"".join(rows[share_of(len(rows), rank, leg.world_size, leg.deal)])])
                    if leg.shares[rank].trail[at : at + TRAIL_DIGITS] not in ("", own.digest[:TRAIL_DIGITS]):
                        command = SplitFeed(batches, 1).show_command(number)
                        found = _other_rows(step, command, rank if leg.world_size > 1 else None)
                        return replace(found, hint=_deal_hint(recording, leg, step, arm, before))
                receipt.update_from([digests])
                report(step + 1, recording.step)
            if gap := leg.gap():
                return Parting(None, gap)
            for rank, own in ranks.items():
                if own.digest != (held := leg.shares[rank].receipt):
                    gives = f"After {counted(leg.end, 'step')} the arm gives rank {rank} the receipt {own.digest[:12]}"
                    return Parting(None, f"{gives}, and the run holds {held[:12]}.")
    return None


def replay(
    state: Checkpoint | Recording, arm: Arm, logged: dict[int, str], observer: Observer = SILENT
) -> tuple[Parting | None, str]:
    """Replay a run of either kind. Return where it parts from the arm, and the receipt of its global batches."""
    if isinstance(state, Checkpoint):
        return find_parting(state, arm, logged, observer), state.receipt
    receipt = Receipt()
    return find_recorded_parting(state, arm, receipt, observer), receipt.digest
