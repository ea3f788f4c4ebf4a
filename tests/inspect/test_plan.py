import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.kinds.maps import scans
from pipeline.loader.open import open_arm
from tests.inspect.arms import LAYOUTS, MAPPED
from tests.projects import cli, edit_recipe


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", MAPPED)
@settings(max_examples=3)
@given(size=st.integers(2, 200))
def test_the_numbers_are_what_the_loader_serves(arms, name, layout, size):
    plan = cli(arms, "plan", name, "--batch-size", size, "--layout", layout, "--json").json
    arm = open_arm(name, arms)
    batches = list(arm.batches(size, layout=layout))
    targets, slots, filled = Counter(), 0, 0
    for batch in batches:
        entries = np.broadcast_to(batch["source"].T, batch["targets"].T.shape).T
        targets.update(arm.sources[entry] for entry in entries[batch["targets"] != -100].tolist())
        slots += batch["input_ids"].size
        filled += np.count_nonzero(batch.get("segment_ids", batch.get("attention_mask")))
    assert (plan["steps"], plan["slots"], plan["targets"]) == (len(batches), slots, targets.total())
    assert plan["rows"] == sum(len(batch["input_ids"]) for batch in batches)
    assert plan["padding"] == pytest.approx(1 - filled / slots)
    assert plan["targets_per_step"] == pytest.approx(targets.total() / len(batches))
    for source, count in targets.items():
        assert (plan["sources"][source]["targets"], plan["sources"][source]["share"]) == (
            count,
            count / targets.total(),
        )


@pytest.mark.parametrize("name", MAPPED)
def test_unique_targets_are_the_distinct_tokens_that_are_scored(arms, name, monkeypatch):
    monkeypatch.setattr(scans, "IDS_AT_ONCE", 70)
    monkeypatch.setattr(scans, "WINDOWS_AT_ONCE", 300)
    arm = open_arm(name, arms)
    scored = {source: [] for source in arm.sources}
    for epoch, length in enumerate(arm.index.lengths):
        located = arm.index.locate(epoch, np.arange(length))
        for position, (entry, start) in enumerate(zip(located.entry, located.start, strict=True)):
            scored[arm.sources[entry]] += (start + np.flatnonzero(arm.window(epoch, position)["targets"] >= 0)).tolist()
    plan = cli(arms, "plan", name, "--json").json
    for source, tokens in scored.items():
        counts = plan["sources"][source]
        assert (counts["unique_targets"], counts["repeated_targets"]) == (len({*tokens}), len(tokens) - len({*tokens}))
    assert plan["repeated_targets"] > 0


def test_it_says_what_was_left_out(arms):
    assert cli(arms, "plan", "odd", "--json").json["sources"]["odd"]["left_out"] == {
        "empty_records": 1,
        "skipped_records": 1,
        "documents_failing_where": 1,
        "duplicate_documents": 1,
        "dropped_sequences": 1,
    }
    assert "Left out of tasks: truncated sequences" in cli(arms, "plan", "tuning").out
    assert cli(arms, "plan", "main", "--json").json["sources"]["web"]["passes"] == 3


def test_a_stream_has_expected_shares_and_no_end(arms):
    plan = cli(arms, "plan", "stream", "--batch-size", 5, "--json").json
    assert (plan["steps"], plan["targets_per_step"], plan["sources"]["raw"]["share"]) == (None, 5 * 32, 0.25)
    assert plan["sources"]["raw"]["steps_per_pass"] == 600 / (0.25 * 5 * 32)
    assert "has no end" in cli(arms, "plan", "stream").out


def test_it_writes_no_lock_and_follows_the_recipe(project):
    def committed():
        return {path: path.read_bytes() for path in (project / "manifests").rglob("*.json")}

    first = cli(project, "plan", "main", "--json").json
    assert first["lock"] == "none" and not committed()
    prepared = cli(project, "prepare", "main", "--json").json
    assert prepared["digest"] == first["digest"] and {stage["status"] for stage in prepared["stages"]} == {"reused"}
    before = committed()
    edit_recipe(project, "epochs = 3", "epochs = 4")
    moved = cli(project, "plan", "main", "--json").json
    assert (moved["lock"], moved["epochs"]) == ("differs", 4) and committed() == before
    edit_recipe(project, "epochs = 4", "epochs = 3")
    shutil.rmtree(project / "data")
    assert cli(project, "plan", "main", "--json").json == first | {"lock": "same"}
    assert "matches no file" in cli(project, "plan", "fresh", status=2).err
