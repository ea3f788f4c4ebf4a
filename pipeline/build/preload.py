"""Starts a build on a thread while its inputs are hashed: imports numba and Arrow, and parses a tokenizer."""

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.recipe.declared import Declared

# A thread that hashes needs the GIL twice for each megabyte, and would wait longer for it than the megabyte takes.
_SWITCH_SECONDS = 0.0005


def _load(arms: Iterable[Declared], root: Path) -> None:
    with suppress(Exception):  # the build does it all again, and reports any failure
        for module in ("pipeline.build.builder", "stages.tokenize.stage", "stages.native.jit", "pyarrow"):
            importlib.import_module(module)
        from stages.tokenize.tokenizer import read_ahead

        if spec := next(filter(None, (arm.tokenizer_spec(root) for arm in arms)), None):
            read_ahead(spec)


@contextmanager
def preloading(arms: Iterable[Declared], root: Path, wanted: bool = True) -> Iterator[None]:
    if not wanted:
        yield
        return
    thread, interval = threading.Thread(target=_load, args=(arms, root)), sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    thread.start()
    try:
        yield
    finally:
        if not isinstance(sys.exception(), KeyboardInterrupt):
            thread.join()
        sys.setswitchinterval(interval)
