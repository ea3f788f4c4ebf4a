"""Epoch maps of 50 million synthetic windows beside the same rules in plain NumPy."""

import shutil

from bench.harness import Bench, check, contender
from bench.harness.report import goal, note, table
from bench.harness.synthetic import WINDOWS_PER_SEQUENCE, synthetic_store

SHAPES = {"1 epoch": (4, 1), "9 epochs of a pool": (2, 9)}  # the highest tier and the epochs, for 50 million each


def main(bench: Bench) -> None:
    store = synthetic_store(bench, 44.5e6 / WINDOWS_PER_SEQUENCE)
    for stage in ("windows", "tiers"):
        for source in ("web", "chat"):
            bench.time(stage, contender("stage", store, stage, source), repeats=1)
    for shape, arguments in SHAPES.items():
        ours = bench.time(
            "epochs stage",
            contender("stage", store, "epochs", *arguments),
            before=lambda: shutil.rmtree(store / "epochs", ignore_errors=True),
        )
        title = f"Maps of {ours.output['counts']['windows'] / 1e6:.1f} million windows in {shape}, hashed and synced"
        if bench.ours_only:
            table(title, [ours])
            continue
        command = contender("plain_maps", store, bench.scratch(), *arguments)
        plain = bench.time("plain NumPy", command, before=bench.scratch)
        check(plain.output["maps"] == ours.output["maps"], "plain NumPy gave other maps")
        table(title, [ours, plain])
        goal("times as fast, with the same bytes", plain.seconds / ours.seconds, at_least=4)
        inside = " against ".join(f"{run.output['seconds']:.2f} s" for run in (ours, plain))
        note(f"Without start-up, but with our loading of numba: {inside}.")
