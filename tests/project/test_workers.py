"""Each stage gets the executor that suits it, whichever arm came first."""

import pytest

from pipeline.executors import pools
from stages.tokenize.stage import Tokenize
from tests.projects import cli, make_project


@pytest.mark.parametrize(
    "workers, wants_processes, on_processes", [(8, False, True), (2, True, True), (2, False, False)]
)
def test_the_executor_follows_each_stages_input(tmp_path, monkeypatch, workers, wants_processes, on_processes):
    root = make_project(tmp_path, '[arms.small]\nmix = [{ source = "chat" }]\n')
    chosen, started = [], []

    class Processes(pools.Threads):
        def __init__(self, workers):
            super().__init__(workers)
            started.append(self)

    def build(stage, work, build=Tokenize.build):
        chosen.append(isinstance(work.executor, Processes | pools.Joined))
        return build(stage, work)

    monkeypatch.setattr(pools, "Processes", Processes)
    monkeypatch.setattr(Tokenize, "build", build)
    monkeypatch.setattr(Tokenize, "wants_processes", wants_processes)
    for limit in ("_WORTH_PROCESSES_BYTES", "_WORTH_PROCESSES_UNDER_GIL_BYTES"):
        monkeypatch.setattr(pools, limit, (root / "data/web-0.jsonl").stat().st_size)
    cli(root, "prepare", "small", "main", "--workers", workers)
    assert chosen == [False, on_processes] and len(started) == on_processes
