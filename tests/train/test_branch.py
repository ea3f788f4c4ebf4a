import numpy as np
import pytest

import pipeline
from tests.projects import cli
from tests.train.running import column, contents, metadata, train


@pytest.fixture
def parting(root):
    """The first step at which the two arms serve different rows."""
    trunk, anneal = (pipeline.open_arm(name, root).batches(4) for name in ("trunk", "anneal"))
    return next(
        step for step in range(len(trunk)) if not np.array_equal(trunk[step]["targets"], anneal[step]["targets"])
    )


def test_a_branch_equals_its_arm_trained_from_step_0(root, tmp_path, parting):
    trunk, branch, whole = tmp_path / "trunk", tmp_path / "branch", tmp_path / "whole"
    train(root, "trunk", trunk, "--stop-after", parting)
    before = contents(trunk)
    assert "warning" not in train(root, "anneal", branch, "--branch", trunk, "--stop-after", parting + 2).err
    train(root, "anneal", branch, "--branch", trunk)
    train(root, "anneal", whole)
    for key in ("step", "loss", "learning_rate", "receipt"):
        assert column(branch, key) == column(whole, key)
    assert metadata(branch)["files"] == metadata(whole)["files"]
    expected = {key: metadata(trunk)[key] for key in ("arm", "digest", "step", "receipt")}
    assert metadata(branch)["parent"] == expected | {"run": "../trunk"}
    assert contents(trunk) == before
    cli(root, "verify", "--run", branch)
    assert "not a branch of" in train(root, "anneal", whole, "--branch", trunk, status=2).err


def test_a_branch_after_the_arms_part_says_where_and_an_earlier_checkpoint_serves(root, tmp_path, parting):
    trunk, branch = tmp_path / "trunk", tmp_path / "branch"
    train(root, "trunk", trunk, "--stop-after", parting, milestones=1)
    train(root, "trunk", trunk, "--stop-after", parting + 3)
    assert f"They part at step {parting}." in train(root, "anneal", branch, "--branch", trunk, status=1).err
    assert not branch.exists()
    train(root, "anneal", branch, "--branch", trunk / f"checkpoints/step-{parting}")
    assert metadata(branch)["parent"]["step"] == parting


def test_a_branch_warns_where_its_schedule_has_another_past(root, tmp_path):
    train(root, "trunk", tmp_path / "trunk", "--stop-after", 6)
    result = train(root, "anneal", tmp_path / "branch", "--branch", tmp_path / "trunk", schedule="cosine")
    assert "will not equal a run's from step 0" in result.err
