import sys

import pytest

from tests.faults.builds import Gate, make_wide_project, snapshot
from tests.projects import cli


@pytest.fixture(autouse=True)
def linux_only():
    if sys.platform != "linux":
        pytest.skip("needs /proc and namespaces")


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """What an undisturbed build of `wide` leaves."""
    root = make_wide_project(tmp_path_factory.mktemp("clean"))
    cli(root, "prepare", "--all")
    return snapshot(root)


@pytest.fixture
def wide(tmp_path):
    return make_wide_project(tmp_path / "project")


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
