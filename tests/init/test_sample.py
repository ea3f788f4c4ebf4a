import shutil
from pathlib import Path

import pytest
import sentencepiece

from pipeline.project.folder import Project
from tests.init.starting import contents
from tests.projects import cli

CHECKOUT = Path(__file__).resolve().parents[2]


def committed(root):
    return {f"{top}/{name}": data for top in ("data", "manifests") for name, data in contents(root / top).items()}


def test_a_bare_init_and_prepare_give_the_checkout(tmp_path):
    cli(tmp_path, "init")
    assert "warning" not in cli(tmp_path, "prepare", "--all").err
    made, expected = committed(tmp_path), committed(CHECKOUT)
    assert sorted(made) == sorted(expected)
    assert [name for name in made if made[name] != expected[name]] == []
    assert sum(len(data) for name, data in made.items() if name.startswith("data/")) <= 3_000_000


def test_a_fresh_clone_verifies_and_stays_clean(tmp_path):
    for top in ("data", "manifests"):
        shutil.copytree(CHECKOUT / top, tmp_path / top)
    assert cli(tmp_path, "verify").out.count("to the locked bytes") == 8
    assert committed(tmp_path) == committed(CHECKOUT)
    assert {path.name for path in tmp_path.iterdir()} <= {"data", "manifests", "artifacts"}


@pytest.mark.parametrize(
    ("name", "pieces", "pool", "epochs", "seed"),
    [
        ("12k-fresh-s1", 12288, "P1", 1, 1591996171),
        ("12k-fresh-s2", 12288, "P1", 1, 136617650),
        ("12k-fresh-s3", 12288, "P1", 1, 1137767227),
        ("12k-ep5", 12288, "P5", 5, 1591996171),
        ("12k-ep20", 12288, "P20", 20, 1591996171),
        ("8k-fresh", 8192, "P1", 1, 1591996171),
        ("8k-ep5", 8192, "P5", 5, 1591996171),
        ("8k-ep20", 8192, "P20", 20, 1591996171),
    ],
)
def test_the_standard_arms(name, pieces, pool, epochs, seed):
    declared = Project(CHECKOUT).recipe.declare(name)
    arm, (web, chat) = declared.arm, declared.arm.mix
    assert sentencepiece.SentencePieceProcessor(str(CHECKOUT / declared.tokenizer.path)).vocab_size() == pieces
    assert (web.pool, arm.epochs, arm.seed) == (pool, epochs, seed)
    assert (arm.context, arm.crop.probability, arm.crop.minimum, str(chat.share)) == (128, 0.3, 8, "0.05")
    assert all("synthetic" in source.origin for source in declared.sources.values())


@pytest.mark.parametrize("name", ["manifests/recipe.toml", "data/chat.jsonl"])
def test_init_overwrites_nothing(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_bytes(b"mine")
    assert name in cli(tmp_path, "init", status=2).err
    assert contents(tmp_path) == {name: b"mine"}


def test_a_failed_write_is_undone(tmp_path):
    (tmp_path / "manifests").write_bytes(b"a file where a folder must go")
    cli(tmp_path, "init", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["manifests"]
