"""Each stage gets the executor that suits it, whichever arm came first."""

import os
import time

import pytest

from pipeline.executors import pools
from stages.store.artifacts import Store
from stages.tokenize.stage import Tokenize
from stages.tokenize.tokenizer import Tokenizer
from tests.projects import cli, edit_recipe, make_project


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


def _meet(folder):
    """Wait until another process has come too."""
    (folder / str(os.getpid())).touch()
    deadline = time.monotonic() + 60
    while len(os.listdir(folder)) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    return os.getpid()


def test_this_process_is_one_of_two_workers(tmp_path):
    with pools.Engine(workers=2).open(Store(tmp_path), 1 << 30, wants_processes=True) as executor:
        processes = set(executor.map(_meet, [tmp_path] * 6))
    assert len(processes) == 2 and os.getpid() in processes


def test_a_first_build_of_dialogues_starts_its_workers_before_the_tokenizer_is_open(tmp_path, monkeypatch):
    root, events = make_project(tmp_path), []
    edit_recipe(root, 'unit = "turn"', 'unit = "example"')

    def open_tokenizer(spec, open=Tokenizer.open):
        events.append("tokenizer")
        return open(spec)

    monkeypatch.setattr(pools, "Processes", lambda workers: events.append("workers") or pools.Threads(workers))
    monkeypatch.setattr(pools, "_WORTH_PROCESSES_UNDER_GIL_BYTES", 1)
    monkeypatch.setattr(Tokenizer, "open", open_tokenizer)
    cli(root, "prepare", "main", "--workers", 2)
    assert events == ["workers", "tokenizer"]
