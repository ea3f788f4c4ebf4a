"""Runs the commands of docs/inspecting.md on the real corpus, and checks the output that the page shows."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.projects import cli, edit_recipe, write_jsonl

PAGE = (Path(__file__).parents[2] / "docs/inspecting.md").read_text(encoding="utf-8")
TRAIN, DIFF, PLAN = (line.split()[1:] for line in re.findall(r"^pipeline .*", PAGE, re.MULTILINE))
TRANSCRIPTS = re.findall(r"```console\n\$ pipeline (.*?)\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize(("command", "shown"), TRANSCRIPTS, ids=[command for command, _ in TRANSCRIPTS])
def test_the_output_is_as_shown(golden, command, shown):
    lines = iter(line.rstrip() for line in cli(golden, *command.split()).out.split("\n"))
    assert [line for line in shown.splitlines() if line != "..." and line not in lines] == []


def test_the_loss_jumps_where_the_page_says(golden, tmp_path):
    pytest.importorskip("torch")
    root = shutil.copytree(golden, tmp_path / "copy", symlinks=True)
    cli(root, *TRAIN)
    metrics = (root / "artifacts/runs/12k-ep20/metrics.jsonl").read_text().splitlines()
    rises = np.diff([json.loads(line)["loss"] for line in metrics])
    assert (rises.argmax() + 1, round(rises.max())) == (38, 1)


def test_the_document_can_be_excluded(golden, tmp_path, monkeypatch):
    root = shutil.copytree(golden, tmp_path / "copy", symlinks=True)
    monkeypatch.chdir(root)
    row = cli(root, "show", "12k-ep20", "--position", 154, "--json").json
    record = pq.read_table(root / row["file"], columns=["id", "text"]).slice(row["record"], 1).to_pylist()[0]
    assert record["id"] == row["id"] and row["text"] in record["text"]
    write_jsonl(root / "unwanted.jsonl", [record])
    edit_recipe(root, "validation = 0.01", 'validation = 0.01\nexclude = ["unwanted.jsonl"]')
    assert "The first stage that differs is `tiers` of `web`." in cli(root, *DIFF, status=1).out
    assert "documents on exclusion list 1," in cli(root, *PLAN).out
