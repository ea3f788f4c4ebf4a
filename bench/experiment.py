"""Is repeated text worse than fresh text? Three fresh seeds, 5 epochs and 20 epochs, with the tiny preset.

It takes about a quarter of an hour on one core, times `--scale`. With `--keep` it goes on where it was interrupted.
"""

import shutil
from pathlib import Path

from bench.harness import WORK, Bench, check
from pipeline import open_arm
from pipeline.cli import run

SHARE = 0.095  # of the web text, in the largest pool
PROBE = 30  # documents, which the smallest pool must hold
BATCH_SIZE = 4

ARMS = {  # pool, epochs, seed
    "fresh-s1": ("P1", 1, 1591996171),
    "ep5": ("P5", 5, 1591996171),
    "ep20": ("P20", 20, 1591996171),
    "fresh-s2": ("P1", 1, 136617650),
    "fresh-s3": ("P1", 1, 1137767227),
}

RECIPE = """format = 1

[tokenizers.12k]
path = "manifests/tokenizers/12k.model"

[sources.web]
files = ["data/web-zh/*.parquet"]
unit = "paragraph"
validation = 0.01
pools = {{ share = {share}, divisors = {{ P1 = 1, P5 = 5, P20 = 20 }}, probe = {probe} }}
source = "ten public repositories, listed in data/SOURCES.md"
origin = "documentation, encyclopedia passages and novels, written by people"
license = "CC-BY-SA-4.0 AND CC-BY-SA-3.0 AND CC-BY-4.0 AND Apache-2.0 AND MIT AND Unlicense"
license_url = "https://creativecommons.org/licenses/by-sa/4.0/"
redistribution = "allowed with credit, share-alike"

[sources.chat]
files = ["data/chat-zh/train.jsonl.gz"]
unit = "turn"
validation = ["data/chat-zh/valid.jsonl.gz"]
source = "thu-coai/KdConv and thu-coai/CrossWOZ"
origin = "dialogues written by people"
license = "Apache-2.0"
license_url = "https://www.apache.org/licenses/LICENSE-2.0"
redistribution = "allowed with credit"

[defaults]
tokenizer = "12k"
context = 128
crop = {{ probability = 0.30, minimum = 8 }}

[train]
preset = "tiny"
layout = "packed"
batch_size = {batch_size}
warmup_steps = 50
milestones = 1
eval_rows = 0
"""

ARM = """
[arms.{name}]
epochs = {epochs}
seed = {seed}
mix = [{{ source = "web", pool = "{pool}" }}, {{ source = "chat", share = 0.05 }}]
"""


def lay_out(root: Path, bench: Bench) -> None:
    (root / "manifests/tokenizers").mkdir(parents=True)
    shutil.copyfile(bench.model, root / "manifests/tokenizers/12k.model")
    (root / "data").symlink_to(bench.corpus)
    share, probe = min(1.0, SHARE * bench.scale), max(1, int(PROBE * bench.scale))
    arms = [ARM.format(name=name, pool=pool, epochs=epochs, seed=seed) for name, (pool, epochs, seed) in ARMS.items()]
    recipe = RECIPE.format(share=share, probe=probe, batch_size=BATCH_SIZE) + "".join(arms)
    (root / "manifests/recipe.toml").write_text(recipe, encoding="utf-8")


def main(bench: Bench) -> None:
    root = bench.data(f"experiment-{bench.scale}", lambda folder: lay_out(folder, bench))

    def command(*words: object) -> None:
        check(run(["--root", str(root), *map(str, words)]) == 0, f"`{words[0]}` did not succeed")

    command("prepare", "--all")
    # Small pools are only roughly a fifth and a twentieth of the largest, and a longer run would win by its length.
    steps = min(len(open_arm(name, root).batches(BATCH_SIZE, "packed")) for name in ARMS)
    for name in ARMS:
        command("train", name, "--steps", steps)
    command("compare", *(root / "artifacts/runs" / name for name in ARMS), "--plot", WORK / "experiment.png")
