"""Batches of 512 rows at context 128 in one process, beside other loaders, and from a cold page cache.

The peers get an easier job: our rows, already cropped, padded and stored at a fixed width. They serve one int64 array
where we serve three. Times are of the loop alone, after a warm-up.
"""

import dataclasses
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from bench.harness import Bench, Run, check, contender
from bench.harness.corpus import built_project, enlarged
from bench.harness.report import goal, note, table
from bench.harness.venvs import python_of, versions
from pipeline import open_arm

ARM = "12k-fresh-s1"
PEER_BATCHES = 600  # 80 MB, more than a processor's cache
PEERS = {
    "memmap": "torch DataLoader over a memmap",
    "datatrove": "datatrove, reading in order",
    "datasets": "datasets, Arrow format",
    "litdata": "litdata, TokensLoader",
    "grain": "grain",
}
LIMITS = {"gather": "bare NumPy gather, the limit", "gather_loader": "that gather inside a torch DataLoader"}


def _loop(bench: Bench, name: str, command: list[object]) -> Run:
    run = bench.time(name, command, repeats=1)
    loop = run.output
    return dataclasses.replace(run, amount=loop["rows"], seconds=loop["seconds"], cpu_seconds=loop["cpu_seconds"])


def _write_rows(root: Path, folder: Path) -> None:
    with (folder / "rows.ds").open("wb") as file:
        for batch in islice(open_arm(ARM, root).batches(512, style="hf"), PEER_BATCHES):
            batch["input_ids"].astype(np.uint16).tofile(file)


def _table(title: str, runs: list[Run], *, ratios: bool = True) -> None:
    table(title, runs, unit="thousand rows/s", per=1e3, ratios=ratios)


def main(bench: Bench) -> None:
    text = enlarged(bench)
    root = built_project(bench, text, ARM)
    rows = bench.data(f"rows-{text.folder.name}", lambda folder: _write_rows(root, folder)) / "rows.ds"
    layouts = [
        partial(_loop, name=f"ours, {layout}", command=contender("our_loader", root, ARM, layout))
        for layout in ("padded", "bucketed", "packed")
    ]
    ours = bench.in_turns(*layouts)
    check(all(run.output["right"] for run in ours), "a layout did not serve the targets of the lock")
    _table("Our layouts, over a whole epoch", ours, ratios=False)
    note(", ".join(f"{run.name}: {run.output['targets'] / run.seconds / 1e6:.0f}M targets/s" for run in ours))
    cold = [_loop(bench, "ours, padded", contender("our_loader", root, ARM, "padded", "cold"))]
    if not bench.ours_only:
        python = python_of()

        def peer(bench: Bench, kind: str, name: str, *options: str) -> Run:
            run = _loop(bench, name, contender("peer_loaders", kind, rows, bench.scratch(), *options, python=python))
            check(run.output["right"], f"{name} served other rows")
            return run

        padded, *others = bench.in_turns(
            layouts[0], *(partial(peer, kind=kind, name=name) for kind, name in (PEERS | LIMITS).items())
        )
        _table("Batches of 512 rows at context 128", [padded, *others])
        goal("times the fastest peer", padded.rate / max(run.rate for run in others[: len(PEERS)]), at_least=10)
        note(versions(python, "torch", "datatrove", "datasets", "litdata", "grain"))
        cold.append(peer(bench, "memmap", PEERS["memmap"], "cold"))
    _table("The first batches from a cold page cache", cold)
    note("Read from the disk: " + ", ".join(f"{run.output['read_bytes'] / 1e6:.0f} MB by {run.name}" for run in cold))
