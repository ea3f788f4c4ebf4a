"""Is repeated text worse than fresh text? Three fresh seeds, 5 epochs and 20 epochs, with the tiny preset.

    python bench/experiment.py --out /tmp/experiment

All five runs take the same number of steps. An interrupted experiment goes on where it stopped.
"""

import argparse
import shutil
import sys
from pathlib import Path

from pipeline import open_arm
from pipeline.cli import run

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


def lay_out(root: Path, shared: Path, share: float, probe: int) -> None:
    (root / "manifests/tokenizers").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(shared / "golden/12k.model", root / "manifests/tokenizers/12k.model")
    if not (root / "data").exists():
        (root / "data").symlink_to(shared.resolve() / "corpus")
    arms = [ARM.format(name=name, pool=pool, epochs=epochs, seed=seed) for name, (pool, epochs, seed) in ARMS.items()]
    recipe = RECIPE.format(share=share, probe=probe, batch_size=BATCH_SIZE) + "".join(arms)
    (root / "manifests/recipe.toml").write_text(recipe, encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the project, its runs and compare.png")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    parser.add_argument("--share", type=float, default=0.095, help="of the web text, in the largest pool")
    parser.add_argument("--probe", type=int, default=30, help="documents, which the smallest pool must hold")
    options = parser.parse_args()
    if not (options.shared / "corpus").is_dir():
        parser.error(f"{options.shared} holds no corpus/. Name the folder that does with --shared.")

    lay_out(options.out, options.shared, options.share, options.probe)
    root = ["--root", str(options.out)]
    runs = [str(options.out / "artifacts/runs" / name) for name in ARMS]
    if status := run([*root, "prepare", "--all"]):
        return status
    # Small pools are only roughly a fifth and a twentieth of the largest, and a longer run would win by its length.
    steps = min(len(open_arm(name, options.out).batches(BATCH_SIZE, "packed")) for name in ARMS)
    commands = [
        *([*root, "train", name, "--steps", str(steps)] for name in ARMS),
        ["compare", *runs, "--plot", str(options.out / "compare.png")],
    ]
    for command in commands:
        if status := run(command):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
