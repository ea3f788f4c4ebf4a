"""The memory of the tier filter with near-duplicates, from synthetic digests and signatures. It takes 750 bytes of disk
for each document, and `--scale 10` gives 100 million."""

import json
import shutil

from bench.harness import Bench, check, contender
from bench.harness.report import goal, table

DOCUMENTS = 10e6


def main(bench: Bench) -> None:
    runs = []
    for documents in (round(DOCUMENTS * bench.scale / 4), round(DOCUMENTS * bench.scale)):
        store = bench.scratch()
        bench.time("synthetic store", contender("synthetic_tiers", store, documents, "write"), repeats=1)
        for rule in ("exact", "near"):
            command = contender("synthetic_tiers", store, documents, rule)
            runs.append(bench.time(f"{documents:,} documents, {rule}", command, amount=documents, repeats=1))
            counts = runs[-1].output["counts"]
            check(counts["duplicates"] > documents / 25, f"too few planted copies were found: {json.dumps(counts)}")
        shutil.rmtree(store)
    table("The tier filter with validation, `dedup` and pools", runs, unit="million/s", ratios=False)
    goal("GiB resident at the peak, in its one process", max(run.resident for run in runs) / 2**30, at_most=2)
