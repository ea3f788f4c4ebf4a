"""Stdout and stderr that fail: a full disk behind `>`, or a reader that has left, as `| head` does.

Typer and Rich would each end such a command with status 1, which here means a mismatch.
"""

import os
from typing import Any, TextIO


class StreamError(BaseException):
    """No `except OSError` on the way up may take this for a fault of the disk that holds the artifacts."""

    def __init__(self, cause: OSError) -> None:
        self.cause = cause


class Guarded:
    """After its first failure a stream discards all, so that nothing fails again at exit."""

    def __init__(self, stream: TextIO, *, fatal: bool) -> None:
        self._stream = stream
        self._fatal = fatal  # results must arrive, but a build need not end because its progress cannot be shown

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _failed(self, error: OSError) -> None:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())
        if self._fatal:
            raise StreamError(error)

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except OSError as error:
            self._failed(error)
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._failed(error)
