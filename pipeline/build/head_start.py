"""Use the cores that would idle while a build starts.

Nothing here changes a result. The build does whatever is missing, and reports any failure.
"""

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.executors.pools import Workers
from pipeline.project.inputs import Inputs
from pipeline.recipe.declared import Declared
from stages.tokenize.encoders.settings import TokenizerSpec

# A thread that hashes needs the GIL twice for each megabyte. At the usual interval it would wait longer than it hashes.
_SWITCH_SECONDS = 0.0005


def _get_ready_to_tokenize(spec: TokenizerSpec | None) -> None:
    for module in ("stages.tokenize.stage", "stages.native.jit"):
        importlib.import_module(module)
    from stages.tokenize.tokenizer import read_ahead

    if spec:
        read_ahead(spec)


def _preload(arms: Iterable[Declared], root: Path) -> None:
    with suppress(Exception):
        importlib.import_module("pipeline.build.builder")
        _get_ready_to_tokenize(next(filter(None, (arm.tokenizer_spec(root) for arm in arms)), None))


@contextmanager
def preloading(arms: Iterable[Declared], root: Path, wanted: bool) -> Iterator[None]:
    """Import numba and parse a tokenizer on another thread, while the caller hashes the inputs."""
    if not wanted:
        yield
        return
    thread, interval = threading.Thread(target=_preload, args=(arms, root)), sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    thread.start()
    try:
        yield
    finally:
        if not isinstance(sys.exception(), KeyboardInterrupt):
            thread.join()
        sys.setswitchinterval(interval)


def start_workers(workers: Workers, declared: Declared, inputs: Inputs, root: Path) -> None:
    """Start the processes that an arm's dialogues will need, so that they get ready while this one does."""
    sources = (inputs[name] for name in inputs if name in declared.sources and declared.sources[name].has_dialogues)
    largest = max((sum(file.pin.size for file in source.files) for source in sources), default=0)
    with suppress(Exception):
        workers.start_processes(largest, _get_ready_to_tokenize, declared.tokenizer_spec(root))
