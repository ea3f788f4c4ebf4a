"""How a run reports to whoever started it. This one says nothing; the command line has one that draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeline.observer import Observer
from pipeline.runs.records import Evaluation, Step


class Watcher(Observer):
    @contextmanager
    def training(self, done: int, steps: int) -> Iterator[Callable[[Step], None]]:
        """Yields a function to call after each step."""
        yield lambda record: None

    def milestone(self, evaluation: Evaluation) -> None:
        """The model has been scored."""
