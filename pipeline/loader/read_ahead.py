"""Numbered files that are mostly read in order: while one is in use, threads load the next few into memory."""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

_THREAD_NAME = "epochmap-read-ahead"
_FORK_SECONDS = 10


def _finish_loading() -> None:
    """A child that is forked while a thread imports a module or holds a library's lock would wait for it for ever."""
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME and thread is not threading.current_thread():
            thread.join(_FORK_SECONDS)


@functools.cache
def _guard_forks() -> None:
    os.register_at_fork(before=_finish_loading)


class ReadAhead(Generic[T]):
    """`load(number, needed)` is told whether a caller waits for it. If none does, its errors are dropped: they come
    again when the file is needed.

    After a jump it loads one file ahead, and one more with each step forward, up to `depth`.
    """

    def __init__(self, load: Callable[[int, bool], T], count: int, depth: int) -> None:
        self._load, self._count, self._depth = load, count, depth
        _guard_forks()
        self._reset()

    def _reset(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._files: dict[int, Future[T]] = {}
        self._last, self._ahead = -2, 0

    def __getitem__(self, number: int) -> T:
        if self._process != os.getpid():  # a forked worker has none of its parent's threads
            self._reset()
        with self._lock:
            if number != self._last:
                self._move_to(number)
            if number in self._files:
                with suppress(Exception):
                    return self._files[number].result()
            file = self._load(number, True)
            self._files[number] = Future()
            self._files[number].set_result(file)
            return file

    def _move_to(self, number: int) -> None:
        self._ahead = min(self._ahead + 1, self._depth) if abs(number - self._last) == 1 else 1
        self._last = number
        self._files = {at: file for at, file in self._files.items() if number - 1 <= at <= number + self._depth}
        for at in range(number + 1, min(number + 1 + self._ahead, self._count)):
            if at not in self._files:
                self._files[at] = Future()
                # Not a pool, whose threads would hold up the exit of the process while a store is away.
                threading.Thread(target=self._fill, args=(at, self._files[at]), name=_THREAD_NAME, daemon=True).start()

    def _fill(self, number: int, file: Future[T]) -> None:
        try:
            file.set_result(self._load(number, False))
        except Exception as error:
            file.set_exception(error)
