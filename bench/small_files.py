"""A cold `prepare` of a folder of small files, beside one of the same text in a single file."""

import json
import os
from functools import partial
from pathlib import Path

from bench.harness import Bench, Run, check, pipeline
from bench.harness.corpus import LICENCE, unbuild
from bench.harness.report import goal, note, table

FILES, FILE_BYTES = 20_000, 500
RECIPE = """format = 1

[tokenizers.12k]
path = "{model}"

[sources.code]
{files}
validation = 0.01
{licence}
[arms.code]
tokenizer = "12k"
context = 1024
mix = [{{ source = "code" }}]
"""
GLOBS = {
    "text": 'files = ["data/**/*.py"]\nformat = "txt"\nsplit_by = "file"',
    "json": 'files = ["data/**/*.json"]',
    "joined": 'files = ["all.jsonl"]',
}


def _text(number: int) -> str:
    """Synthetic, and distinct from all others."""
    lines = (f"def step_{number}_{line}(value):\n    return value * {number + line}\n\n" for line in range(12))
    return "".join(lines)[:FILE_BYTES]


def _make(bench: Bench, layout: str, count: int, root: Path) -> None:
    (root / "manifests").mkdir()
    (root / "manifests/recipe.toml").write_text(RECIPE.format(model=bench.model, files=GLOBS[layout], licence=LICENCE))
    if layout == "joined":
        (root / "all.jsonl").write_text("".join(json.dumps({"text": _text(n)}) + "\n" for n in range(count)))
        return
    for number in range(count):
        path = root / f"data/{number // 100:05}/{number:07}.{'py' if layout == 'text' else 'json'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_text(number) if layout == "text" else json.dumps({"text": _text(number)}))


def _allocated(folder: Path) -> int:
    """In whole blocks, as `du` counts."""
    return sum(512 * os.lstat(path).st_blocks for path in folder.rglob("*"))


def main(bench: Bench) -> None:
    count = round(FILES * bench.scale)
    apart, as_json, joined = (bench.data(f"small-{name}-{count}", partial(_make, bench, name, count)) for name in GLOBS)

    def prepare(once: Bench, name: str, root: Path) -> Run:
        command = pipeline(root, "prepare", "code", "--json")
        return once.time(name, command, amount=count * FILE_BYTES, before=partial(unbuild, root))

    runs = bench.in_turns(
        partial(prepare, name="text files", root=apart),
        partial(prepare, name="JSON files", root=as_json),
        partial(prepare, name="one file of JSON Lines", root=joined),
    )
    maps = [[epoch["sha256"] for epoch in run.output["epochs"]] for run in runs]
    check(maps[0] == maps[1] == maps[2], "the layouts gave other maps")
    table(f"Cold `prepare` of {count:,} texts of {FILE_BYTES} bytes", runs)
    goal("seconds for the text files", runs[0].seconds, at_most=10)
    stored = _allocated(apart / "artifacts") + _allocated(apart / "manifests")
    goal("times the text on disk, locks and remembered digests included", stored / runs[0].amount, at_most=3)

    shards, added = set(os.listdir(apart / "artifacts/shards")), apart / "data/00000/added.py"
    added.write_text(_text(count))
    try:
        again = bench.time("one more", pipeline(apart, "prepare", "code", "--update"), repeats=1)
    finally:
        added.unlink()
    new = set(os.listdir(apart / "artifacts/shards")) - shards
    note(f"With one file added, it took {again.seconds:.2f} s and built {len(new)} of {len(shards)} shards.")
