"""Follows the worked run of docs/pretraining.md on the real corpus, and checks the output that the page shows."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from pipeline import Receipt, open_arm
from tests.projects import LICENCE, cli, edit_recipe

PAGE = (Path(__file__).parents[2] / "docs/pretraining.md").read_text(encoding="utf-8")
SOURCES = f"""
[sources.english]
files = ["data/web-en/*.jsonl.zst"]
validation = 0.01
{LICENCE}
[sources.maths]
files = ["data/instruct/*.jsonl.gz"]
unit = "example"
{LICENCE}"""


def run(command, shown):
    program, *words = shlex.split(command, comments=True)
    if program != "pipeline":
        subprocess.run(command, shell=True, check=True)
        return
    result = cli(None, *words, status=int(command.endswith("# exits 1")))
    lines = iter(line.split() for line in result.out.splitlines())
    assert [line for line in shown if line.split() not in lines] == [], result.out
    assert "changes earlier steps" not in result.err


def test_a_run_that_is_changed_three_times_has_one_receipt(golden, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    root = shutil.copytree(golden, tmp_path / "copy", symlinks=True)
    monkeypatch.chdir(root)
    recipe = root / "manifests/recipe.toml"
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGE.partition("## A worked run")[2], re.DOTALL)
    for language, text in [("toml", SOURCES), *blocks]:
        if language == "toml":
            recipe.write_text(f"{recipe.read_text()}\n{text}")
        elif language == "diff":
            edit_recipe(root, *(line[1:] for line in text.splitlines()))
        else:
            for command, *shown in map(str.splitlines, re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]):
                run(command, shown)

    receipt = Receipt()
    for batch in open_arm("base").batches(4, "packed"):
        receipt.update(batch)
    steps = [json.loads(line) for line in (root / "runs/extended/metrics.jsonl").read_text().splitlines()]
    assert len(steps) == 30 and steps[-1]["receipt"] == receipt.digest
    assert "They part at step 10" in cli(None, "verify", "--run", "runs/first", status=1).err
