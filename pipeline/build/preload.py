"""Loading numba, Arrow and the stages takes one core most of a second. Before a build that is sure to come, it can do
that while the others hash the inputs."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def _load() -> None:
    with suppress(Exception):  # the import that follows in earnest reports it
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
