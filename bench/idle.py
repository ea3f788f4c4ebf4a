"""`prepare` with nothing to do, beside importing NumPy and Arrow."""

import sys

from bench.harness import Bench, check, pipeline
from bench.harness.corpus import ARM, built_project, enlarged
from bench.harness.report import goal, table


def main(bench: Bench) -> None:
    root, repeats = built_project(bench, enlarged(bench)), 4 * bench.repeats
    stages = bench.time("prepare", pipeline(root, "prepare", ARM, "--json"), repeats=1).output["stages"]
    check(all(stage["status"] == "reused" for stage in stages), "it built something again")
    ours = bench.time("prepare", pipeline(root, "prepare", ARM), repeats=repeats)
    imports = bench.time("import numpy, pyarrow", [sys.executable, "-c", "import numpy, pyarrow"], repeats=repeats)
    table("`prepare` with nothing to do", [ours, imports], ratios=False)
    goal("times as long", ours.seconds / imports.seconds, at_most=3)
