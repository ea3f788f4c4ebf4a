"""Imports numba, Arrow and the stages on a thread while the inputs are hashed, which saves most of a second."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def _load() -> None:
    with suppress(Exception):  # the build imports them again, and reports any failure
        for module in ("pipeline.build.builder", "stages.tokenize.stage", "stages.native.jit", "pyarrow"):
            importlib.import_module(module)


@contextmanager
def preloading(wanted: bool = True) -> Iterator[None]:
    if not wanted:
        yield
        return
    thread = threading.Thread(target=_load)
    thread.start()
    try:
        yield
    finally:
        thread.join()
