"""Faults that take whole processes: rival builds, Ctrl-C and dying workers."""

import json
import os
import signal
from contextlib import ExitStack

import pytest

from tests.faults.builds import (
    PIPELINE,
    PIPELINE_AMONG_PROCESSES,
    PIPELINE_ON_PROCESSES,
    Job,
    assert_only_whole_artifacts,
    assert_resumes,
    shard_keys,
    snapshot,
    wait_for,
)

PREPARE = ["prepare", "--all", "--workers", "2"]


def test_three_builds_at_once(wide, clean, gate):
    gate.close(after=2)
    with ExitStack() as stack:
        jobs = [stack.enter_context(Job([*PIPELINE, *PREPARE, "--json"], wide, gate.environment)) for _ in range(3)]
        wait_for(lambda: sum("Waiting for another build" in job.err for job in jobs) == 2, *jobs)
        gate.open()
        digests = [[arm["digest"] for arm in json.loads(job.finish().out)["arms"]] for job in jobs]
    assert digests[0] == digests[1] == digests[2]
    assert snapshot(wide) == clean
    assert sorted(name for name in gate.log() if not name.startswith("epoch")) == sorted(shard_keys(clean))


@pytest.mark.parametrize(
    "command", [PIPELINE, PIPELINE_ON_PROCESSES, PIPELINE_AMONG_PROCESSES], ids=["threads", "processes", "joined"]
)
def test_ctrl_c_does_not_wait_for_tasks(wide, clean, gate, command):
    gate.close(after=3)
    with Job([*command, *PREPARE], wide, gate.environment) as job:
        wait_for(gate.held, job)
        job.press_ctrl_c()
        job.finish(130)
        wait_for(lambda: not job.living())
        assert (job.out, job.err) == ("", "Interrupted. Finished work is kept.\n")
    assert_only_whole_artifacts(wide, clean)
    assert_resumes(wide, clean)


def test_ctrl_c_while_workers_start(wide, gate):
    gate.close(after=0)
    with Job([*PIPELINE_ON_PROCESSES, *PREPARE], wide, gate.environment) as job:
        wait_for(lambda: len(job.living()) == 4, job)  # with Python's resource tracker
        job.press_ctrl_c()
        job.finish(130)
        wait_for(lambda: not job.living())
        assert job.err == "Interrupted. Finished work is kept.\n"


def test_a_worker_dies(wide, clean, gate):
    gate.close(after=3)
    with Job([*PIPELINE_ON_PROCESSES, *PREPARE], wide, gate.environment) as job:
        os.kill(wait_for(gate.held, job)[0], signal.SIGKILL)
        job.finish(2)
        wait_for(lambda: not job.living())
        assert job.err.startswith("error: A worker died") and len(job.err.splitlines()) == 2
    assert_only_whole_artifacts(wide, clean)
    assert_resumes(wide, clean)


def test_workers_do_not_outlive_a_killed_build(wide, clean, gate):
    gate.close(after=3)
    with Job([*PIPELINE_ON_PROCESSES, *PREPARE], wide, gate.environment) as job:
        wait_for(gate.held, job)
        job.kill()
        wait_for(lambda: not job.living())
    assert_resumes(wide, clean)
