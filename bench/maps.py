"""Epoch maps of 50 million synthetic windows beside the same rules in plain NumPy."""

import shutil
from functools import partial
from pathlib import Path

from bench.harness import Bench, Run, check, contender
from bench.harness.report import goal, note, table
from bench.harness.synthetic import WINDOWS_PER_SEQUENCE, synthetic_store

SHAPES = {"1 epoch": (4, 1), "9 epochs of a pool": (2, 9)}  # the highest tier and the epochs, for 50 million each


def _ours(bench: Bench, store: Path, arguments: tuple[int, int]) -> Run:
    shutil.rmtree(store / "epochs", ignore_errors=True)
    return bench.time("epochs stage", contender("stage", store, "epochs", *arguments))


def _plain(bench: Bench, store: Path, arguments: tuple[int, int]) -> Run:
    return bench.time("plain NumPy", contender("plain_maps", store, bench.scratch(), *arguments))


def main(bench: Bench) -> None:
    store = synthetic_store(bench, 44.5e6 / WINDOWS_PER_SEQUENCE)
    for stage in ("windows", "tiers"):
        for source in ("web", "chat"):
            bench.time(stage, contender("stage", store, stage, source), repeats=1)
    for shape, arguments in SHAPES.items():
        sides = [_ours] if bench.ours_only else [_ours, _plain]
        ours, *others = bench.in_turns(*(partial(side, store=store, arguments=arguments) for side in sides))
        title = f"Maps of {ours.output['counts']['windows'] / 1e6:.1f} million windows in {shape}, hashed and synced"
        table(title, [ours, *others])
        if not others:
            continue
        (plain,) = others
        check(plain.output["maps"] == ours.output["maps"], "plain NumPy gave other maps")
        goal("times as fast, with the same bytes", plain.seconds / ours.seconds, at_least=4)
        inside = " against ".join(f"{run.output['seconds']:.2f} s" for run in (ours, plain))
        note(f"Without start-up, but with our loading of numba: {inside}.")
