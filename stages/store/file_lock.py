"""The lock that keeps two processes out of one folder. The system releases it when its holder dies, however that
happens, so there is never a stale one."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def file_lock(path: Path, if_busy: Exception | Callable[[], None]) -> Iterator[None]:
    """Lock a folder, or a file that is made if need be and never written.

    If another holds the lock, `if_busy` is raised, or else it is called and we wait:

        with file_lock(folder / ".lock", InputError("Another process is writing here.")):
            ...
    """
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if isinstance(if_busy, Exception):
                raise if_busy from None
            if_busy()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough while a forked child has it open
    finally:
        os.close(descriptor)
