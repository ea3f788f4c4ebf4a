import json
import sys

import pytest

from tests.cluster.nodes import free_port, listening_addresses
from tests.faults.builds import PIPELINE, assert_resumes, snapshot, wait_for
from tests.projects import cli

LOCAL = [*PIPELINE, "prepare", "--all", "--json", "--ray", "local", "--workers", 1]
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}


def assert_no_cluster_is_left(job, network):
    wait_for(lambda: not job.living())
    assert not list(network.folder.glob("ray-*"))


def test_a_local_cluster_keeps_to_loopback_and_gives_the_same_bytes(network, wide, clean, gate):
    gate.close(after=0)
    with network.run(LOCAL, wide, gate.environment) as job:
        assert set(wait_for(gate.held, job)) < set(job.living()) - {job.pid}
        addresses = listening_addresses(job)
        assert addresses and addresses <= LOOPBACK
        gate.open()
        assert len(json.loads(job.finish().out)["arms"]) == 3
        assert_no_cluster_is_left(job, network)
    assert snapshot(wide) == clean


def test_ctrl_c_ends_a_local_cluster(network, wide, clean, gate):
    gate.close(after=2)
    with network.run(LOCAL, wide, gate.environment) as job:
        wait_for(gate.held, job)
        job.press_ctrl_c()
        assert job.finish(130).err.endswith("Interrupted. Finished work is kept.\n") and "Traceback" not in job.err
        assert_no_cluster_is_left(job, network)
    assert_resumes(wide, clean)


def test_a_mismatch_in_a_worker_keeps_its_exit_status_and_ends_a_local_cluster(network, wide):
    other_canary = "from stages.tokenize import tokenizer; tokenizer._canary = lambda encoder: 'other'"
    command = [sys.executable, "-c", f"{other_canary}; from pipeline import cli; cli.main()", *LOCAL[len(PIPELINE) :]]
    with network.run(command, wide, {}) as job:
        assert json.loads(job.finish(1).out)["error"].startswith("A worker's tokenizer library gives other ids")
        assert_no_cluster_is_left(job, network)


@pytest.mark.parametrize(("address", "cause"), [("127.0.0.1:{}", "Connection refused"), ("loacl", "HOST:PORT.")])
def test_an_address_with_no_cluster(network, wide, address, cause):
    with network.run([*PIPELINE, "prepare", "main", "--ray", address.format(free_port())], wide, {}) as job:
        assert job.finish(2).err.startswith("error: Cannot join the Ray cluster")
        assert cause in job.err.splitlines()[0]


def test_without_the_extra(wide, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "needs the `ray` extra" in cli(wide, "prepare", "main", "--ray", "local", status=2).err
