"""Many transfers at once on threads, with one progress bar. The first to fail stops the others at their next chunk."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from pipeline.executors.pools import Threads
from pipeline.observer import Observer

T = TypeVar("T")
R = TypeVar("R")

WORKERS = 8  # they wait on the network, so cores have no say
_AHEAD = 4096  # so that one long transfer does not hold up the short ones behind it


class Transfers:
    def __init__(self, threads: Threads, progress: Callable[[int, int], None], total: int) -> None:
        self._threads = threads
        self._progress = progress
        self._total = total
        self._done = 0
        self._lock = threading.Lock()
        self.failure: BaseException | None = None

    def advance(self, count: int) -> None:
        if self.failure:
            raise self.failure
        with self._lock:
            self._done += count
            self._progress(min(self._done, self._total), self._total)

    def counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.advance(len(chunk))
            yield chunk

    def map(self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
        def run(task: T) -> R:
            try:
                self.advance(0)
                return function(task)
            except Exception as error:
                self.failure = self.failure or error
                raise self.failure from None

        return self._threads.map(run, tasks)


@contextmanager
def transferring(observer: Observer, label: str, total: int, workers: int | None = None) -> Iterator[Transfers]:
    with Threads(workers or WORKERS, ahead=_AHEAD) as threads, observer.task(label, "bytes") as progress:
        transfers = Transfers(threads, progress, total)
        try:
            yield transfers
        except BaseException as error:
            transfers.failure = transfers.failure or error
            raise
