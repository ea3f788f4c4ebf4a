import pytest

from tests.inspect.arms import make_arms
from tests.projects import cli


@pytest.fixture(scope="package")
def arms(tmp_path_factory):
    """The project of `arms.py`, built. Tests must leave it as it is."""
    root = make_arms(tmp_path_factory.mktemp("arms") / "project")
    cli(root, "prepare", "--all")
    return root


@pytest.fixture
def built(project):
    cli(project, "prepare", "--all")
    return project
