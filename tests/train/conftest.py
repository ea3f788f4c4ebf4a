import pytest
import torch

from tests.hf_models import plain_flash_kernels  # noqa: F401
from tests.projects import cli, make_project
from tests.train.running import ARMS, SETTINGS


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """Exact repeats need the same thread count as the subprocesses, and these models are too small to share out."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def no_plots(request, monkeypatch):
    """Drawing would take most of each of these short runs."""
    if "plots" not in request.fixturenames:
        monkeypatch.setattr("pipeline.train.loop.draw_losses", lambda *arguments: None)


@pytest.fixture
def plots():
    """Ask for this to have `loss.png` drawn."""


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """A built synthetic project that trains a very small model. Tests put their runs elsewhere."""
    root = make_project(tmp_path_factory.mktemp("train") / "project", ARMS + SETTINGS)
    (root / "all.txt").write_text("".join(f"doc-{part}-{number}\n" for part in range(2) for number in range(100)))
    cli(root, "prepare", "--all")
    return root
