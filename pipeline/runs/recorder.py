"""`pipeline.Recorder`: the receipt of a training loop that is not ours.

Each step builds this rank's batch once more, to compare what the loop consumed with it. Only what a model learns from
is compared, so every style gives the same receipt.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from pipeline.loader.arguments import ArgumentError
from pipeline.loader.arm import RankBatches
from pipeline.loader.receipt import Receipt
from pipeline.loader.sequence import Batch, BatchSequence, unsliced
from pipeline.observer import Observer
from pipeline.runs import history
from pipeline.runs.after import stages_followed
from pipeline.runs.known import locate, remember
from pipeline.runs.recording import FORMAT, TRAIL_DIGITS, Leg, Recording, Share, Span, decode, file_name, read_folder
from pipeline.runs.replay import find_recorded_parting
from pipeline.runs.slots import deal_advice, misdealt_digests, scored_slots, wrong_rows_digest
from stages.errors import InputError, MismatchError
from stages.store.durable import replace_file

_SHARED_BY_SLICES = "layout", "rank", "world_size", "deal"
_NO_SLOTS = np.empty((0, 3), np.int32)


class _PythonWarnings(Observer):
    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=4)


class _Schedule(BatchSequence):
    """One sequence of batches, or the slices of a ramp end to end, as the steps of a run."""

    def __init__(self, given: Sequence[Any]) -> None:
        parts = [unsliced(part) for part in (given if isinstance(given, list | tuple) else [given])]
        if not parts or not all(isinstance(whole, RankBatches) and steps.step == 1 for whole, steps in parts):
            raise ArgumentError("Give a Recorder what `arm.batches(...)` returns, or a list of slices of such.")
        if len(parts) == 1:  # `batches[done:]` is a resumed run, whose steps still count from 0
            parts = [(parts[0][0], range(parts[0][1].stop))]
        self.first: RankBatches = parts[0][0]
        self._parts: list[tuple[Span, RankBatches, RankBatches]] = []  # the batches as given, and in the default style
        self._steps = rows = 0
        for whole, steps in parts:
            same = all(getattr(whole, key) == getattr(self.first, key) for key in _SHARED_BY_SLICES)
            if not same or whole.arm.digest != self.first.arm.digest or (rows and whole.layout == "bucketed"):
                raise ArgumentError(
                    "The slices of a ramp need one arm, rank, world size and deal, and `padded` or `packed`."
                )
            if steps.start * whole.batch_size != rows:
                raise ArgumentError(
                    f"The slice with batches of {whole.batch_size:,} starts at row {steps.start * whole.batch_size:,}, "
                    f"and the rows before it end at {rows:,}.\nStart each slice at the row where the last one ends."
                )
            span = Span(start=self._steps, batch_size=whole.batch_size, layout=whole.layout, first=steps.start)
            self._parts.append((span, whole, whole.in_style(None)))
            self._steps, rows = self._steps + len(steps), steps.stop * whole.batch_size

    def __len__(self) -> int:
        return self._steps

    def spans(self, done: int) -> list[Span]:
        """Return the spans that have begun after `done` steps."""
        return [span for span, *_ in self._parts if span.start < max(done, 1)]

    def _part_at(self, step: int) -> tuple[Span, RankBatches, RankBatches]:
        return [part for part in self._parts if part[0].start <= step][-1]

    def _batch(self, step: int) -> Batch:
        span, given, _ = self._part_at(step)
        return given[span.batch_number(step)]

    def expected(self, step: int) -> Batch | None:
        """Return the step's rows in the default style, or None past the end."""
        span, _, plain = self._part_at(step)
        return plain[span.batch_number(step)] if step < len(self) else None

    def advice(self, step: int, slots: np.ndarray) -> str:
        """Return a sentence to add to a warning if these wrong slots are those of the other deal, or else nothing."""
        span, _, plain = self._part_at(step)
        is_misdealt = step < len(self) and wrong_rows_digest(slots) in misdealt_digests(plain, span.batch_number(step))
        return f" {deal_advice(plain)}" if is_misdealt else ""


class Recorder:
    """Records the rows that a loop consumed, for `pipeline verify --run FOLDER`. It resumes from what `folder` holds.

        batches = arm.batches(512, rank=rank, world_size=world_size)
        recorder = pipeline.Recorder(batches, "out")
        for batch in batches[recorder.step :]:
            train_on(batch)
            recorder.update(batch)
        recorder.save()  # on every rank

    For a batch size that grows, pass a list of slices, such as `[small[:100], large[50:]]`.
    If the weights come from an earlier run, name it as `after`, and this run carries that one's history.
    """

    def __init__(
        self,
        batches: Sequence[Any],
        folder: str | os.PathLike[str] | None = None,
        *,
        after: str | os.PathLike[str] | None = None,
    ) -> None:
        self._schedule = _Schedule(batches)
        self._folder = None if folder is None else Path(folder).absolute()
        self._earlier: list[Leg] = []
        self.step = 0  # how many are done
        self._start = 0  # the step at which this leg began
        self._receipt, self._trail = Receipt(), bytearray()
        self._pending = _NO_SLOTS  # of a step whose micro-batches have not all come
        self._expected: tuple[int, np.ndarray | None, bytes] = -1, None, b""  # a step, its slots, its rows' digests
        self._warned = False
        self._project = self._schedule.first.arm.locked.project
        self._after = None if after is None else locate(self._project, Path(after))
        self._stages: list[history.Stage] = []  # those before this run
        self._history: bytes | None = None
        if self._folder and (recording := read_folder(self._folder)):
            self.resume(history.stages_at(self._folder, recording), self._folder)
        elif self._after:
            before = history.History.read(self._after)
            self._stages = stages_followed(before, self._schedule.first.arm, _PythonWarnings())

    def __repr__(self) -> str:
        return f"<recorder of arm {self._schedule.first.arm.name}, {self.step:,} steps done>"

    @property
    def remaining(self) -> BatchSequence:
        """Return the batches from `step` on."""
        return self._schedule[self.step :]

    def update(self, *batches: Mapping[str, Any]) -> None:
        """Add this rank's batch of one step, or its micro-batches in order, in one call or in several.

        They may be in any style, and hold arrays or tensors on any device.
        """
        slots = np.concatenate([_NO_SLOTS, *map(scored_slots, batches)])
        if len(self._pending) and not self._fits(np.concatenate([self._pending, slots])):
            self.add_step()  # the step before lost its last rows
        self._pending = np.concatenate([self._pending, slots])
        expected, _ = self._expect()
        if not self._fits(self._pending) or (expected is not None and len(self._pending) == len(expected)):
            self.add_step()

    def save(self, folder: str | os.PathLike[str] | None = None) -> None:
        """Write this rank's receipt into the recorder's folder, or into another, such as a checkpoint's."""
        target = self._folder if folder is None else Path(folder)
        if target is None:
            raise ArgumentError("This Recorder has no folder.\nPass one to `save`.")
        path = target / file_name(self._schedule.first.rank)
        if path.exists():
            decode(path.read_bytes(), path)  # never replace a file that is not a receipt
        if self._schedule.first.rank == 0 or not (target / history.FILE_NAME).exists():
            self._save_history(target)
        replace_file(path, msgspec.json.encode(self.recording()) + b"\n")

    # Internal from here on.

    def history_content(self) -> bytes:
        """Return the arm's lock and input lists and the earlier stages, as they are stored beside the receipt."""
        self._history = self._history or history.encode(self._schedule.first.arm, self._stages)
        return self._history

    def _save_history(self, folder: Path) -> None:
        path = folder / history.FILE_NAME
        present = path.read_bytes() if path.exists() else None
        if present != self.history_content():
            if present is not None:
                history.decode(present, path)  # never replace a file that is not ours
            replace_file(path, self.history_content())
        remember(self._project, folder)

    def _expect(self) -> tuple[np.ndarray | None, bytes]:
        if self._expected[0] != self.step:
            batch = self._schedule.expected(self.step)
            slots, digests = (scored_slots(batch), Receipt.hash_rows(batch)) if batch else (None, b"")
            self._expected = self.step, slots, digests
        return self._expected[1:]

    def _fits(self, slots: np.ndarray) -> bool:
        """Check that this step's slots start with these. A step past the arm's end has no slots."""
        expected, _ = self._expect()
        return np.array_equal(slots, _NO_SLOTS if expected is None else expected[: len(slots)])

    def _next_receipt(self, slots: np.ndarray) -> tuple[Receipt, bool]:
        """Return the receipt after a step that consumed these slots, and whether they are the step's own."""
        expected, digests = self._expect()
        sound = expected is not None and np.array_equal(slots, expected)
        receipt = Receipt(self._receipt.digest)
        receipt.update_from([digests if sound else wrong_rows_digest(slots)])
        return receipt, sound

    def add_step(self, *batches: Mapping[str, Any]) -> None:
        """Add these batches and end the step, whether or not all its rows have come."""
        slots = np.concatenate([self._pending, *map(scored_slots, batches)])
        self._receipt, sound = self._next_receipt(slots)
        self._trail += self._receipt.digest[:TRAIL_DIGITS].encode()
        self.step, self._pending = self.step + 1, _NO_SLOTS
        if not sound and not self._warned:
            self._warned = True
            warnings.warn(
                f"Step {self.step - 1:,} did not consume the rows that arm `{self._schedule.first.arm.name}` serves "
                f"there, so `pipeline verify --run` will fail.{self._schedule.advice(self.step - 1, slots)}",
                stacklevel=3,
            )

    def recording(self) -> Recording:
        """Return what `save` stores. An unfinished step counts as a step that lost its other rows."""
        batches, digest, trail = self._schedule.first, self._receipt.digest, self._trail.decode()
        if len(self._pending):
            digest = self._next_receipt(self._pending)[0].digest
            trail += digest[:TRAIL_DIGITS]
        share = Share(steps=len(trail) // TRAIL_DIGITS, receipt=digest, trail=trail)
        leg = Leg(start=self._start, world_size=batches.world_size, shares={batches.rank: share}, deal=batches.deal)
        spans, legs = self._schedule.spans(leg.end), [*self._earlier, leg]
        arm, after = batches.arm, history.digest_of_stages(self._stages)
        return Recording(format=FORMAT, arm=arm.name, digest=arm.digest, spans=spans, legs=legs, after=after)

    def resume(self, stages: list[history.Stage], origin: Path | str) -> None:
        """Go on from the last of these stages, which is a recording."""
        self._stages, self._history, recording = stages[:-1], None, stages[-1].recording
        assert recording
        if self._after:
            history.check_same_past(self._stages, self._after, origin, "after")
        batches, last = self._schedule.first, recording.legs[-1]
        arm = batches.arm
        if recording.spans != self._schedule.spans(recording.step):
            sizes = " then ".join(f"{span.batch_size:,}" for span in recording.spans)
            raise MismatchError(
                f"The run in {origin} was recorded with {recording.spans[0].layout} batches of {sizes}.\n"
                "Use the same batch size and layout, or start a new run in another folder."
            )
        if recording.digest != batches.arm.digest and (parting := find_recorded_parting(recording, arm, Receipt())):
            raise MismatchError(
                f"Arm `{batches.arm.name}` does not serve the rows of the run in {origin}, whose digest was "
                f"{recording.digest[:12]}.\n{parting.explanation}\n"
                "Restore that arm, or start a new run in another folder."
            )
        goes_on = last.split == (batches.world_size, batches.deal)  # with the last leg, or else a new one starts
        own = last.shares.get(batches.rank) if goes_on else None
        # Another rank may be ahead, having saved since this process started. One that is behind has lost steps.
        is_torn = any(share.steps < own.steps for share in last.shares.values()) if own else not goes_on and last.gap()
        if is_torn:
            raise InputError(f"The receipts in {origin} are not whole. {last.gap()}\nResume from another checkpoint.")
        self._earlier = recording.legs[:-1] if goes_on or last.end == last.start else recording.legs
        self._start = last.start if goes_on else last.end
        self.step = self._start + (own.steps if own else 0)
        if own:
            self._receipt, self._trail = Receipt(own.receipt), bytearray(own.trail.encode())
