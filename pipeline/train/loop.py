"""The training loop. A step's rows, rate and random numbers follow from its number, so to resume is to count on."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from pipeline.build.prepare import prepare_for_use
from pipeline.loader.arm import Arm, load_arm
from pipeline.loader.receipt import ROW_BYTES, Receipt
from pipeline.observer import Observer
from pipeline.project.folder import Project
from pipeline.runs import history
from pipeline.runs.known import remember
from pipeline.runs.plots import draw_losses
from pipeline.runs.records import Checkpoint, Evaluation, Step
from pipeline.runs.schedule import is_milestone, learning_rate
from pipeline.runs.start import Origin, Start, plan_start
from pipeline.text import counted
from pipeline.train.evaluate import Evaluator
from pipeline.train.learner import Learner, Measured
from pipeline.train.model import Decoder, LanguageModel
from pipeline.train.stops import deferred_signals, explaining_memory, slow_stop_warning, writing_to
from pipeline.train.world import World, join_world
from stages.errors import InputError
from stages.store.pins import digest_of


class Watcher(Observer):
    """Receives a run's progress. This one ignores it, and the command line has one that draws it."""

    @contextmanager
    def training(self, done: int, steps: int) -> Iterator[Callable[[Step], None]]:
        """Yield a function to call after each step."""
        yield lambda record: None

    def milestone(self, evaluation: Evaluation) -> None:
        """Report the model's scores at a milestone."""


@dataclass(frozen=True)
class Trained:
    state: Checkpoint
    last: Step
    evaluation: Evaluation | None  # the newest
    signal: int | None  # that stopped the run
    leads: bool


def _seed(*parts: object) -> None:
    torch.manual_seed(int(digest_of(parts)[:15], 16))


def _model(arm: Arm, state: Checkpoint, origin: Origin, world: World) -> LanguageModel:
    _seed(state.settings.seed)
    saved = origin.before.checkpoint if origin.before else origin.saved
    if state.settings.model:
        from pipeline.train.pretrained import Pretrained

        return Pretrained(arm, state.settings, saved.path if saved else None, world, grows=bool(origin.before))
    if saved:
        return Decoder.load(saved.path, state.settings, arm.vocab_size, arm.context)
    return Decoder(state.settings, arm.vocab_size, arm.context)


class Trainer:
    def __init__(self, arm: Arm, origin: Origin, start: Start, world: World, watcher: Watcher) -> None:
        self.arm, self.folder, self.world, self.watcher = arm, origin.folder, world, watcher
        self.state, self.settings = start.state, start.state.settings
        self.steps, self.evaluations = start.steps, start.evaluations
        self.saved_step = 0 if origin.branches else start.state.step
        self.history = history.encode(arm, start.earlier)
        self.drawn_step, self.has_warned = 0, False
        self.feed = arm.feed(self.settings, world.rank, world.size)
        self.evaluator = Evaluator(arm, self.settings, world)
        self.learner = Learner(_model(arm, self.state, origin, world), self.settings, len(arm.sources), world)
        if origin.saved:
            self.learner.load_optimizer(origin.saved.path)

    def run(self, stop_after: int | None) -> Trained:
        end = min(self.state.steps, stop_after or self.state.steps)
        last = self.evaluations[-1] if self.evaluations else None
        if last and last.step == self.state.step and self._at_milestone() and not self.evaluator.is_covered_by(last):
            self.evaluations.pop()  # so that it is made again, with the new task or rows
        self.world.anyone(False)  # every rank has read what the leader is about to change
        if self.world.leads:
            self.folder.start_logs(self.steps, self.evaluations)
        with deferred_signals() as interruption, self.watcher.training(self.state.step, self.state.steps) as report:
            # An evaluation follows its checkpoint, so a kill may have come between them.
            if self._at_milestone() and not (self.evaluations and self.evaluations[-1].step == self.state.step):
                self._evaluate()
            stopped = False
            while self.state.step < end and not stopped:
                report(self._step())
                stopped = self.world.anyone(interruption.number is not None) and self.state.step < self.state.steps
                if self._at_milestone() and not stopped:
                    self._save()
                    self._evaluate()
            self._save()
            self._draw()
            self.world.anyone(False)  # torchrun ends all ranks once one of them has left
        number = (interruption.number or signal.SIGTERM) if stopped else None
        evaluation = self.evaluations[-1] if self.evaluations else None
        return Trained(self.state, self.steps[-1], evaluation, number, self.world.leads)

    def _step(self) -> Step:
        started, step = time.perf_counter(), self.state.step
        if self.settings.model:
            _seed(self.settings.seed, step, self.world.rank)  # for dropout
        micro_batches = self.feed.micro_batches(step)
        self.learner.accumulate(micro_batches)
        share = Receipt.hash_rows(*micro_batches)  # while a GPU is still busy with them
        measured = self.learner.reduce()
        self._check_finite(measured, step)
        receipt = Receipt(self.state.receipt)
        receipt.update_from(self.world.gather(share, ROW_BYTES * math.ceil(self.settings.batch_size / self.world.size)))
        rate = learning_rate(self.settings, step, self.state.steps)
        self.learner.update(rate)
        record = Step(
            step=step,
            loss=sum(measured.losses) / max(sum(measured.targets), 1),
            source_loss=measured.by_source(self.arm.sources),
            targets=sum(measured.targets),
            learning_rate=rate,
            gradient_norm=measured.gradient_norm,
            seconds=round(time.perf_counter() - started, 6),
            receipt=receipt.digest,
        )
        self.state = msgspec.structs.replace(self.state, step=step + 1, receipt=receipt.digest)
        self.steps.append(record)
        if self.world.leads:
            self.folder.log(record)
        return record

    def _check_finite(self, measured: Measured, step: int) -> None:
        for name, value in (("loss", sum(measured.losses)), ("gradient", measured.gradient_norm)):
            if not math.isfinite(value):
                raise InputError(
                    f"The {name} at step {step:,} is not finite, so the run stopped before that update.\n"
                    f"See its rows with `{self.feed.show_command(step)}`.\n"
                    "If they look sound, lower the rate with `--set learning_rate=...`."
                )

    def _at_milestone(self) -> bool:
        return is_milestone(self.settings, self.state.step, self.state.steps)

    def _write_checkpoint(self, folder: Path) -> None:
        self.learner.save(folder)
        (folder / history.FILE_NAME).write_bytes(self.history)

    def _save(self) -> None:
        if self.world.leads and self.saved_step != self.state.step:
            started = time.perf_counter()
            with writing_to(self.folder.checkpoints):
                self.folder.save(self.state, self._write_checkpoint)
            self.saved_step = self.state.step
            warning = slow_stop_warning(self.steps[-1].seconds + time.perf_counter() - started)
            if warning and not self.has_warned:
                self.has_warned = True
                self.watcher.warn(warning)
        self.world.anyone(False)  # the others wait here, where they have time, and not in their next sum

    def _evaluate(self) -> None:
        evaluation = self.evaluator.evaluate(self.learner.model, self.state.step)
        losses = [score.loss for score in evaluation.scores] + [it.bits_per_byte for it in evaluation.tasks.values()]
        if not all(map(math.isfinite, losses)):
            raise InputError(
                f"After step {self.state.step - 1:,} the loss on held-out rows is not finite, so the run stopped.\n"
                f"See that step's rows with `{self.feed.show_command(self.state.step - 1)}`.\n"
                "Delete the newest checkpoint, and lower the rate with `--set learning_rate=...`."
            )
        self.evaluations.append(evaluation)
        if self.world.leads:
            self.folder.log(evaluation)
            self.watcher.milestone(evaluation)
        self._draw()

    def _draw(self) -> None:
        if self.world.leads and self.drawn_step != self.state.step:
            draw_losses(self.folder.plot_file, self.state, self.steps, self.evaluations)
            self.drawn_step = self.state.step


def train(
    project: Project,
    name: str,
    origin: Origin,
    stop_after: int | None,
    watcher: Watcher,
    streamed: Arm | None = None,
) -> Trained:
    """Train on an arm. Pass it as `streamed` if it comes from a bucket; otherwise it is prepared here."""
    arm = streamed or load_arm(prepare_for_use(project, name, watcher))
    with join_world(origin.settings.device) as world, explaining_memory(origin.settings), ExitStack() as held:
        watcher = watcher if world.leads else Watcher()
        start = plan_start(origin, arm, world.size, watcher)
        trainer = Trainer(arm, origin, start, world, watcher)
        if world.leads:
            held.enter_context(
                origin.folder.claim(None if origin.branches else origin.saved, bool(origin.settings.model))
            )
            remember(project, origin.folder.path)
        state, weights = start.state, sum(weight.numel() for weight in trainer.learner.model.parameters())
        if origin.saved:
            verb = "Branching" if origin.branches else "Resuming"
            watcher.note(f"{verb} from {project.relative(origin.saved.path)}.")
        if origin.before:
            place = project.relative(origin.before.history.place)
            watcher.note(f"Starting stage {len(start.earlier)} from the weights of {place}, with a new optimizer.")
        watcher.note(
            f"{name}: {counted(state.steps, 'step')} of {state.settings.batch_size:,} {state.settings.layout} rows, "
            f"{weights:,} parameters, on {world.size} × {world.device.type}."
        )
        return trainer.run(stop_after)
