"""All four stages on the real corpus, against results computed with SentencePiece and NumPy."""

import hashlib
import json

import numpy as np
import pytest

from tests.projects import cli


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "golden/expected.json").read_text())


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def folder(root, report, stage, source):
    return root / next(s["path"] for s in report["stages"] if (s["stage"], s["source"]) == (stage, source))


@pytest.mark.parametrize("arm", ["12k-fresh-s1", "12k-ep5", "12k-ep20", "chatty"])
def test_maps(golden, expected, arm):
    report, wanted = cli(golden, "prepare", arm, "--json").json, expected["arms"][arm]
    assert {name: counts["windows"] for name, counts in report["sources"].items()} == wanted["windows"]
    assert [sha256(golden / epoch.pop("file")) for epoch in report["epochs"]] == [e["sha256"] for e in wanted["epochs"]]
    assert report["epochs"] == wanted["epochs"]
    assert sha256(folder(golden, report, "epochs", None) / "probe-windows.npy") == wanted["probe_sha256"]


@pytest.mark.parametrize("source", ["web", "chat"])
def test_tokens(golden, expected, source):
    report = cli(golden, "prepare", "12k-ep20", "--json").json
    manifest = json.loads((folder(golden, report, "tokens", source) / "manifest.json").read_text())
    training_files = len(manifest["inputs"]) - manifest["request"].get("validation_files", 0)
    keys = [shard["key"] for shard in manifest["shards"] if shard["input"] < training_files]
    tokens = np.concatenate([np.load(golden / "artifacts/shards" / key / "tokens.npy") for key in keys])
    found = report["sources"][source] | {"tokens_sha256": hashlib.sha256(tokens.tobytes()).hexdigest()}
    assert {key: found[key] for key in expected["sources"][source]} == expected["sources"][source]


def test_tiers(golden, expected):
    tiers = folder(golden, cli(golden, "prepare", "12k-ep20", "--json").json, "tiers", "web")
    assert json.loads((tiers / "manifest.json").read_text())["threshold"] == expected["web_threshold"]
    values, counts = np.unique(np.load(tiers / "tiers.npy"), return_counts=True)
    assert dict(zip(map(str, values), counts.tolist(), strict=True)) == expected["web_documents_by_tier"]


def test_a_rebuild_gives_the_same_bytes(golden):
    assert [arm["ok"] for arm in cli(golden, "verify", "--json").json["arms"]] == [True] * 4
