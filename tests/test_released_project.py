"""A wide project as release 0.1.0 stored it, faults included. Every later release must open it and rebuild it.

Never regenerate the fixture or its `expected.json`: a failure here means that a user's lock has broken.
"""

import hashlib
import json
import pickle
import shlex
import shutil
from itertools import product
from pathlib import Path

import pytest

import pipeline
from tests.projects import cli, snapshot

STORED = Path(__file__).parent / "fixtures/format-1-wide"
EXPECTED = json.loads((STORED / "expected.json").read_text(encoding="utf-8"))
ARRAYS = ("input_ids", "targets", "labels", "source", "attention_mask", "position_ids", "segment_ids")
ATTRIBUTES = ("name", "digest", "context", "sources", "vocab_size", "pad_id")


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(STORED, tmp_path / "project")


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    """The project with every arm built anew from its lock and inputs."""
    root = shutil.copytree(STORED, tmp_path_factory.mktemp("released") / "project")
    shutil.rmtree(root / "artifacts")
    cli(root, "prepare", "--all", "--workers", 1)
    return root


@pytest.fixture
def unpickle(root, monkeypatch):
    monkeypatch.chdir(root)  # the pickles name their project as "."
    return lambda name: pickle.loads((root / f"pickles/{name}.pickle").read_bytes())


def digest_of(batches):
    """Covers the names, types, shapes and values of the released arrays."""
    digest = hashlib.sha256()
    for batch in batches:
        for name in ARRAYS:
            if name in batch:
                digest.update(f"{name} {batch[name].dtype.str} {batch[name].shape}".encode())
                digest.update(batch[name].tobytes())
    return digest.hexdigest()[:16]


def digest_of_ranks(arm, layout, world_size, **options):
    batch_size = 6 if arm.context > 2 else 512  # the arm of very short windows has thousands
    ranks = (arm.batches(batch_size, layout, rank, world_size, **options) for rank in range(world_size))
    return digest_of(batch for batches in ranks for batch in batches)


def served_by(arm):
    """All that the public API gives for an arm, as `expected.json` holds it."""
    served = {name: getattr(arm, name) for name in ATTRIBUTES}
    if arm.name.startswith("stream"):
        draws = product((0, 1, 2**33), (0, 3), (0, 1))
        served["draws"] = digest_of(arm.batch(step, rank, micro, size=9) for step, rank, micro in draws)
    else:
        served["epochs"] = arm.epochs
        served["windows"] = digest_of(arm.window(epoch, at) for epoch in range(arm.epochs) for at in (0, -1))
        for layout, style, world_size in product(("padded", "bucketed", "packed"), (None, "hf"), (1, 4)):
            served[f"{layout} {style or 'plain'} {world_size}"] = digest_of_ranks(arm, layout, world_size, style=style)
        for layout in ("padded", "bucketed"):
            served[f"{layout} pad_to"] = digest_of_ranks(arm, layout, 2, pad_to=5)
    for source, kind in product(arm.licenses, ("validation", "probe")):
        if rows := getattr(arm, kind)(source):
            digests = digest_of(rows.batches(3)), digest_of(rows.head(2).batches(3))
            served[f"{kind} {source}"] = [len(rows), rows.targets, rows.characters, rows.bytes, *digests]
    return served


def released_part(found, released):
    """`found` without the fields that later releases have added, at any depth."""
    if isinstance(found, dict) and isinstance(released, dict):
        return {key: released_part(found[key], value) for key, value in released.items() if key in found}
    if isinstance(found, list) and isinstance(released, list) and len(found) == len(released):
        return [released_part(*pair) for pair in zip(found, released, strict=True)]
    return found


def test_its_locks_rebuild_to_the_same_bytes(rebuilt):
    assert sorted(path.stem for path in (STORED / "manifests/locks").iterdir()) == sorted(EXPECTED["arms"])
    assert snapshot(rebuilt, "manifests") == snapshot(STORED, "manifests")
    built = snapshot(rebuilt)
    assert [name for name, stored in snapshot(STORED).items() if built.get(name) != stored] == []
    cli(rebuilt, "verify", "--workers", 1)


@pytest.mark.parametrize("name", EXPECTED["arms"])
def test_its_arms_serve_the_same_batches(rebuilt, name):
    assert served_by(pipeline.open_arm(name, rebuilt)) == EXPECTED["arms"][name]


def test_its_stored_artifacts_serve_without_the_inputs(root):
    shutil.rmtree(root / "data")
    for name in EXPECTED["with_artifacts"]:
        assert served_by(pipeline.open_arm(name, root)) == EXPECTED["arms"][name]


@pytest.mark.parametrize("command", EXPECTED["commands"])
def test_every_released_json_field_keeps_its_value(rebuilt, command):
    """Warnings, advice, times and sizes on disk were left out of the stored answers."""
    released = EXPECTED["commands"][command]
    found = cli(rebuilt, *shlex.split(command), "--json", status=released["status"]).json
    assert released_part(found, released["json"]) == released["json"]


@pytest.mark.parametrize("name", ["main", "stream"])
def test_its_pickled_arms_load(unpickle, name):
    assert served_by(unpickle(name)) == EXPECTED["arms"][name]


@pytest.mark.parametrize("name", EXPECTED["pickled"])
def test_its_pickled_batches_load(unpickle, name):
    assert digest_of(unpickle(name)) == EXPECTED["pickled"][name]


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_its_checkpoints_resume(root, name):
    run = root / "runs" / name
    before = (run / "metrics.jsonl").read_text()
    cli(root, "verify", "--run", run)
    cli(root, "train", name, "--out", run)
    after = (run / "metrics.jsonl").read_text()
    assert after.startswith(before)
    steps, released = [json.loads(line) for line in after.splitlines()], EXPECTED["runs"][name]
    assert [step["receipt"] for step in steps] == released["receipts"]
    assert [step["loss"] for step in steps] == pytest.approx(released["losses"], abs=1e-3)
    cli(root, "verify", "--run", run)
