"""The later three stages at the size of the published VimeML run, from synthetic lengths. It takes 9 GB of disk."""

import shutil

from bench.harness import Bench, contender
from bench.harness.report import goal, note, table
from bench.harness.synthetic import synthetic_store
from stages.store.artifacts import Store


def main(bench: Bench) -> None:
    store = synthetic_store(bench, 330e6)
    for stage in ("windows", "tiers"):
        bench.time(stage, contender("stage", store, stage, "chat"), repeats=1)
    steps = {
        "window index": ("windows", "web"),
        "tier filter": ("tiers", "web"),
        "maps, 1 epoch of every tier": ("epochs", 4, 1),
        "maps, 20 epochs of P20": ("epochs", 1, 20),
    }
    runs = [bench.time(name, contender("stage", store, *arguments), repeats=1) for name, arguments in steps.items()]
    tokens = Store(store).read("tokens", "web")
    assert tokens is not None
    counts = tokens.manifest.counts | runs[0].output["counts"]
    sizes = ", ".join(f"{counts[name] / 1e6:,.0f} million {name}" for name in ("tokens", "sequences", "windows"))
    table(f"The later stages for {sizes}", runs, ratios=False)
    goal("GiB resident at the peak", max(run.resident for run in runs) / 2**30, at_most=12)
    note(f"The maps hold {' and '.join(format(run.output['counts']['windows'], ',') for run in runs[2:])} windows.")
    for stage in ("windows", "tiers", "epochs"):
        shutil.rmtree(store / stage)
