"""Timing a loop over batches, for every loader alike."""

import json
import os
import resource
import time
from collections.abc import Iterable
from pathlib import Path

BATCH, CONTEXT = 512, 128
COLD_BATCHES = 16  # after many more, most of the data would be in the cache again


def evict(files: Iterable[Path]) -> None:
    """Pages that some process has mapped stay."""
    for file in files:
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(row_counts: Iterable[int], most_seconds: float = float("inf")) -> dict[str, float]:
    rows, blocks = 0, resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    started, cpu_started = time.perf_counter(), time.process_time()
    for count in row_counts:
        rows += count
        if time.perf_counter() - started > most_seconds:
            break
    return {
        "rows": rows,
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time() - cpu_started,
        "read_bytes": 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks),
    }


def report(result: dict[str, float]) -> None:
    print("\n" + json.dumps(result))
