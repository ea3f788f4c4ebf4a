"""A cold `prepare` of the same records as JSON Lines with zstd and as Parquet."""

from bench.harness import Bench, check
from bench.harness.corpus import cold_prepare, enlarged
from bench.harness.report import goal, table


def main(bench: Bench) -> None:
    parquet = cold_prepare(bench, "Parquet, 16 files", enlarged(bench))
    many, one = (
        cold_prepare(bench, f"JSON Lines with zstd, {name}", enlarged(bench, files=files, kind="jsonl.zst"))
        for name, files in (("16 files", 16), ("1 file", 1))
    )
    maps = [[epoch["sha256"] for epoch in run.output["epochs"]] for run in (parquet, many)]
    check(maps[0] == maps[1] and parquet.output["sources"] == many.output["sources"], "the formats gave other arms")
    table(f"Cold `prepare` of {parquet.amount / 1e6:.0f} MB of text", [parquet, many, one])
    goal("share of Parquet's rate, in 16 files", many.rate / parquet.rate, at_least=0.7)
    goal("share of Parquet's rate, in 1 file", one.rate / parquet.rate, at_least=0.7)
