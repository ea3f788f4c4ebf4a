import importlib.util
import tempfile
from pathlib import Path

import pytest

from tests.cluster.nodes import Cluster, Network
from tests.faults.builds import Gate
from tests.faults.conftest import clean, gate, linux_only, wide

__all__ = ["clean", "gate", "linux_only", "wide"]


@pytest.fixture(scope="module")
def network():
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the `ray` extra")
    # Not under pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, Network(Path(folder)) as network:
        yield network


@pytest.fixture(scope="module")
def cluster(network):
    cluster = Cluster(network, Gate(network.folder / "gate"))
    with cluster.head:
        yield cluster
