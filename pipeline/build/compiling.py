"""Compile kernels ahead of their first use, in a process of its own, since numba compiles one function at a time.

A *job* calls some kernels on next to nothing, with the types that a build passes. The build then finds their code in
numba's cache. Whatever a job misses, the build compiles itself.

    python -m pipeline.build.compiling JOB...

`run` starts this while it installs, so the sample's jobs import nothing but numba and NumPy.
"""

import gc
import importlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from stages.native.spans import Spans, read_only


def _compile_unigram() -> None:
    from stages.tokenize.encoders.model_file import META_SPACE, NORMAL, UNKNOWN, ModelFile
    from stages.tokenize.encoders.trie import build_trie
    from stages.tokenize.encoders.unigram import encode_unigram

    model = ModelFile(
        ["?", META_SPACE, "ab"], [0, 0, 0], [UNKNOWN, NORMAL, NORMAL], True, False, True, False, False, b""
    )
    if trie := build_trie(model, np.dtype("<u2")):
        encode_unigram(trie, Spans.of(["ab"]), None, None)


def _compile_bpe_tables() -> None:
    from stages.tokenize.encoders.bpe.definitions import Model
    from stages.tokenize.encoders.bpe.rules import UNICODE, Rules
    from stages.tokenize.encoders.bpe.tables import build_tables

    build_tables(Model(Rules(), ["a"], np.array([-1]), [], []), np.dtype("<u2"), UNICODE["kernel"])


def _compile_pieces() -> None:
    from stages.documents.pieces_kernel import count_characters, find_all, find_pieces

    texts = Spans.of(["a"])
    find_all(texts.data, b"a")
    count_characters(texts.data, texts.starts, texts.ends)
    find_pieces(texts.data, texts.starts, texts.ends, np.arange(2), False, False)


def _compile_maps() -> None:
    from stages.epochs.kernels import number_ranges
    from stages.native.primitives import shuffle
    from stages.windows.kernels import count_supervised, cut_windows

    nothing = np.empty(0, np.int64)
    cut_windows(read_only(np.zeros(1, np.uint64)), nothing, 0, 1, np.empty(0, np.uint64))
    count_supervised(read_only(np.zeros(1, np.uint8)), np.empty(0, np.uint64), 0, nothing)
    for dtype in (np.int64, np.uint32):
        number_ranges(nothing, nothing, 0, np.empty(0, dtype))
    shuffle(np.zeros(2, np.uint32), [0])


def _compile_targets() -> None:
    from stages.epochs.kernels import sum_cropped, take_fitting

    nothing, zero = np.empty(0, np.int64), np.uint64(0)
    windows, numbers = read_only(np.empty(0, np.uint64)), read_only(np.empty(0, np.uint32))
    sum_cropped(windows, nothing, nothing, np.empty(0, np.uint64), zero, zero, nothing)
    take_fitting(windows, numbers, np.empty(0, np.uint32), 0, zero, zero, zero)


# Each job, with the module and the name of the last kernel that it compiles.
JOBS: dict[str, tuple[Callable[[], None], str, str]] = {
    "unigram": (_compile_unigram, "stages.tokenize.encoders.unigram", "_encode"),
    "bpe-tables": (_compile_bpe_tables, "stages.tokenize.encoders.bpe.gaps", "_mark_spanned"),
    "pieces": (_compile_pieces, "stages.documents.pieces_kernel", "copy_pieces"),
    "maps": (_compile_maps, "stages.native.shuffle_kernel", "swap_down"),
    "targets": (_compile_targets, "stages.epochs.kernels", "take_fitting"),
}


def _is_due(job: str) -> bool:
    from stages.native.jit import awaits_caching

    _, module, kernel = JOBS[job]
    return awaits_caching(getattr(importlib.import_module(module), kernel))


@contextmanager
def compiling_aside(jobs: Sequence[str]) -> Iterator[Callable[[], object]]:
    """Start those jobs that are not yet cached, and yield a function that waits for them. Leaving stops them."""
    with ExitStack() as stack:
        wait: Callable[[], object] = int
        if due := list(filter(_is_due, jobs)):
            path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
            command, quiet = [sys.executable, "-P", "-m", __name__, *due], subprocess.DEVNULL
            with suppress(OSError):
                process = subprocess.Popen(
                    command, stdin=quiet, stdout=quiet, stderr=quiet, env=os.environ | {"PYTHONPATH": path}
                )
                stack.enter_context(process)
                stack.callback(process.kill)
                wait = process.wait
        yield wait


if __name__ == "__main__":
    gc.disable()
    for name in sys.argv[1:]:
        JOBS[name][0]()
    os._exit(0)  # the build may be waiting, and numba takes a while to shut down
