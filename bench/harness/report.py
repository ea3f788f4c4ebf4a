"""Printing results, as Markdown that reads well in a terminal too."""

import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from bench.harness.measure import Run
from bench.harness.venvs import versions


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} GiB, "
        f"load {os.getloadavg()[0]:.1f}. Python {platform.python_version()}, "
        f"{versions(sys.executable, 'numpy', 'numba', 'pyarrow', 'sentencepiece')}.\n"
        "Times are of whole processes, with the input in the page cache. Memory is the peak of the process tree."
    )


def table(title: str, runs: Sequence[Run], *, unit: str = "MB/s", per: float = 1e6, ratios: bool = True) -> None:
    """`ratios` adds how many times as fast as each run the first one is. A rate is in `per` of the amount a second."""
    rows = [["", "seconds", unit, "cores busy", "private MiB", "resident MiB", "the first is faster by"]]
    for run in runs:
        rate = f"{run.rate / per:,.1f}" if run.amount else ""
        ratio = f"{runs[0].rate / run.rate:.2f}×" if ratios and run is not runs[0] else ""
        memory = [f"{size >> 20:,}" for size in (run.private, run.resident)]
        rows.append([run.name, f"{run.seconds:.3f}", rate, f"{run.cpu_seconds / run.seconds:.2f}", *memory, ratio])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    print(f"\n## {title}\n")
    for number, (name, *cells) in enumerate(zip(*columns, strict=True)):
        print("| " + " | ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) + " |")
        if not number:
            print("|" + "|".join(["-" * (widths[0] + 2), *("-" * (width + 1) + ":" for width in widths[1:])]) + "|")
    print(flush=True)


def goal(claim: str, value: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    limit = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
    note(f"{claim}: {value:.2f} ({limit}: {'met' if met else 'MISSED'})")


def note(text: str) -> None:
    print(f"- {text}", flush=True)
