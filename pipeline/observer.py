"""How long work reports to whoever started it. This one says nothing; the command line has one that draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Observer:
    @contextmanager
    def task(self, label: str, unit: str) -> Iterator[Callable[[int, int], None]]:
        """Yields a function to call with the amount done and the total. `unit` is `bytes` or any plural noun."""
        yield lambda done, total: None

    def note(self, message: str) -> None:
        """Something worth knowing."""

    def warn(self, message: str) -> None:
        """Something that is probably not meant."""


SILENT = Observer()
