"""The worked recipes of docs/mixtures.md, as the page has them, on the real corpus."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipeline
from tests.projects import LICENCE, cli, make_golden

PAGE = (Path(__file__).parents[2] / "docs/mixtures.md").read_text()


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(scope="module")
def root(shared, tmp_path_factory):
    root = make_golden(tmp_path_factory.mktemp("mixtures"), shared)
    (root / "manifests/recipe.toml").write_text(blocks("toml").replace("# and the five licence keys", LICENCE))
    (root / "data").unlink()
    (root / "data").mkdir()
    for folder in (shared / "corpus").iterdir():
        (root / "data" / folder.name).symlink_to(folder)
    table = pq.read_table(shared / "corpus/web-zh/part-0.parquet")
    pq.write_table(table.append_column("score", [np.arange(len(table)) % 6]), root / "data/scored.parquet")
    return root


def test_the_budget_is_met_to_within_a_window(root):
    (epoch,) = cli(root, "prepare", "blend", "--json").json["epochs"]
    for source, owed in {"zh": 1_400_000, "en": 400_000, "chat": 200_000}.items():
        assert 0 <= owed - epoch["targets"][source] < 128
    assert len(np.unique(np.load(root / epoch["file"]))) == epoch["windows"]
    cli(root, "prepare", "no-chat")
    assert len(pipeline.open_arm("no-chat", root=root).validation("chat")) > 1000


def test_the_sweep_shares_tokens_and_validation(root):
    loose, strict = cli(root, "prepare", "score-2", "score-4", "--json").json["arms"]
    assert [stage["stage"] for stage in strict["stages"] if stage["status"] == "built"] == ["tiers", "epochs"]
    first, second = (np.load(root / arm["stages"][2]["path"] / "tiers.npy") for arm in (loose, strict))
    assert np.array_equal(first == 255, second == 255)
    assert set(np.flatnonzero(first == 1) % 6) == {2, 3, 4, 5}
    assert set(np.flatnonzero(second == 1) % 6) == {4, 5}


def test_the_branch_has_the_losses_of_an_unbroken_run(root, monkeypatch):
    monkeypatch.chdir(root)
    for line in blocks("sh").splitlines():
        cli(root, *shlex.split(line)[1:])
    cli(root, "train", "anneal", "--out", "whole")
    branch, whole = (
        {
            line["step"]: line["loss"]
            for line in map(json.loads, (root / run / "metrics.jsonl").read_text().splitlines())
        }
        for run in ("branch", "whole")
    )
    assert max(branch) == max(whole) > 50
    assert branch == {step: whole[step] for step in branch}
