"""A run's progress on stderr: a live line at a terminal, an occasional one in a log, and a few at each milestone."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from pipeline.cli.output import console, say
from pipeline.cli.progress import LOG_EVERY_SECONDS, Display
from pipeline.runs.records import Evaluation, Step
from pipeline.text import counted
from pipeline.train.loop import Watcher

_RECENT_STEPS = 50


class _Meter:
    """Speed is that of the latest steps. Time left goes by the clock, so it includes the milestones."""

    def __init__(self, done: int, steps: int) -> None:
        self.first, self.steps = done, steps
        self.started = time.monotonic()
        self.recent: deque[Step] = deque(maxlen=_RECENT_STEPS)

    def status(self, record: Step) -> str:
        self.recent.append(record)
        done = record.step + 1
        speed = sum(step.targets for step in self.recent) / sum(step.seconds for step in self.recent)
        left = timedelta(seconds=round((time.monotonic() - self.started) * (self.steps - done) / (done - self.first)))
        return (
            f"{done:,}/{self.steps:,} steps  loss {record.loss:.4f}  rate {record.learning_rate:.1e}  "
            f"{speed:,.0f} targets/s  {left} left"
        )


class TrainingDisplay(Display, Watcher):
    @contextmanager
    def training(self, done: int, steps: int) -> Iterator[Callable[[Step], None]]:
        meter = _Meter(done, steps)
        if not sys.stderr.isatty():
            due = 0.0

            def log(record: Step) -> None:
                nonlocal due
                status = meter.status(record)
                if time.monotonic() >= due or record.step + 1 == steps:
                    due = time.monotonic() + LOG_EVERY_SECONDS
                    say(status, stderr=True)

            yield log
            return

        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(None), TextColumn("{task.description}")
        screen = console(stderr=True)
        screen.width -= 3  # the ^C that a terminal echoes would wrap a full line, and leave it behind
        with Progress(*columns, console=screen, transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
            task = bar.add_task("", completed=done, total=steps)
            yield lambda record: bar.update(task, completed=record.step + 1, description=meter.status(record))

    def milestone(self, evaluation: Evaluation) -> None:
        named = evaluation.validation | {f"{source} probe": score for source, score in evaluation.probe.items()}
        in_bits = all(score.bits_per_character for score in named.values())
        scores = ", ".join(
            f"{name} {score.bits_per_character if in_bits else score.loss:.4f}" for name, score in named.items()
        )
        summary = f"{scores} ({'bits per character' if in_bits else 'loss'})" if named else "no validation rows"
        say(f"after {counted(evaluation.step, 'step')}: {summary}", stderr=True)
        for name, task in evaluation.tasks.items():
            accuracy = "" if task.accuracy is None else f", accuracy {task.accuracy:.4f}"
            say(f"  task {name}: {task.bits_per_byte:.4f} bits per byte{accuracy}", stderr=True)
        if evaluation.sample is not None:
            say(f"  {(evaluation.prompt or '')[-60:]!r} → {evaluation.sample!r}", stderr=True)
