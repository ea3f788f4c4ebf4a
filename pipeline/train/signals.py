"""Putting off SIGTERM and Ctrl-C until a checkpoint has been written."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_ECHO_SECONDS = 1  # a wrapper such as `timeout` passes on the signal that the terminal has sent already


@dataclass
class Interruption:
    number: int | None = None  # of the first signal
    time: float = 0.0

    def handle(self, number: int, frame: object) -> None:
        if self.number is None:
            self.number, self.time = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self.time > _ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def deferred_signals() -> Iterator[Interruption]:
    """A second Ctrl-C interrupts at once."""
    interruption = Interruption()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, interruption.handle) for number in numbers}
    try:
        yield interruption
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
