"""An idle `prepare --all` and `status` with 200 arms over 2,000 synthetic files, beside the same for one arm."""

import json
import random
import shutil
from pathlib import Path

from bench.harness import Bench, check, pipeline
from bench.harness.report import goal, table

ARMS, FILES = 200, 2000
RECIPE = """format = 1
[tokenizers.model]
path = "manifests/tokenizer.model"
[sources.web]
files = ["data/*.jsonl"]
source = "a benchmark"
origin = "synthetic"
license = "CC0-1.0"
license_url = "https://creativecommons.org/publicdomain/zero/1.0/"
redistribution = "allowed"
[defaults]
tokenizer = "model"
context = 128
mix = [{ source = "web" }]
"""


def main(bench: Bench) -> None:
    def make(root: Path) -> None:
        rng, words = random.Random(0), "the river moves under a quiet green stone and finds light".split()
        for folder in ("manifests", "data"):
            (root / folder).mkdir()
        shutil.copyfile(bench.model, root / "manifests/tokenizer.model")
        (root / "manifests/recipe.toml").write_text(RECIPE + "".join(f"[arms.a{n}]\nseed = {n}\n" for n in range(ARMS)))
        for number in range(FILES):
            (root / f"data/{number}.jsonl").write_text(json.dumps({"text": " ".join(rng.choices(words, k=40))}) + "\n")

    root = bench.data(f"arms-{ARMS}-{FILES}", make)
    bench.time("build", pipeline(root, "prepare", "--all"), repeats=1)
    arms = bench.time("status", pipeline(root, "status", "--json"), repeats=1).output["arms"]
    check([arm["state"] for arm in arms] == ["ready"] * ARMS, "not every arm is ready")
    for command, every_arm in (("prepare", ["--all"]), ("status", [])):
        every = bench.time(f"{ARMS} arms", pipeline(root, command, *every_arm))
        one = bench.time("one arm", pipeline(root, command, "a0"))
        table(f"`{command}` with nothing to do", [every, one], ratios=False)
        goal("times as long", every.seconds / one.seconds, at_most=5)
