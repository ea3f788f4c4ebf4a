"""A task may run twice, and the run that was given up for dead may go on at any later time."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from stages.store.artifacts import Store
from stages.store.durable import replace_file
from stages.store.npy import ArrayWriter

MAP = np.arange(1000, dtype="<u4")


def publish(store, array):
    with store.draft() as draft:
        draft.write("tokens.npy", array)
        return store.publish(draft, "shards", "key") / "tokens.npy"


def test_an_equal_artifact_is_left_alone_and_a_damaged_one_is_replaced(tmp_path):
    store = Store(tmp_path)
    with publish(store, MAP).open("r+b") as first:
        assert publish(store, MAP).stat().st_ino == os.fstat(first.fileno()).st_ino
        first.write(b"damage")
    assert np.array_equal(np.load(publish(store, MAP)), MAP)
    assert not list(store.tmp.iterdir())


def test_a_late_run_that_dies_in_mid_write_leaves_the_finished_map(tmp_path, monkeypatch):
    store, seen = Store(tmp_path), {}
    with store.draft() as draft:
        draft.write("epoch-0.npy", MAP)

        def die_halfway(writer, array, write=ArrayWriter.write):
            write(writer, array[:500])
            seen.update({path.name: np.load(path) for path in draft.folder.iterdir()})
            raise SystemExit

        monkeypatch.setattr(ArrayWriter, "write", die_halfway)
        with pytest.raises(SystemExit):
            draft.write("epoch-0.npy", MAP)
    assert list(seen) == ["epoch-0.npy"] and np.array_equal(seen["epoch-0.npy"], MAP)


def test_a_task_of_an_earlier_build_cannot_publish_a_half_cleared_draft(tmp_path, monkeypatch):
    store = Store(tmp_path)
    with store.draft() as draft:
        draft.write("tokens.npy", MAP)
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "rmtree", lambda folder, **_: next(folder.glob("tokens.npy")).unlink())
            store.clear_tmp()
        with pytest.raises(FileNotFoundError):
            store.publish(draft, "shards", "key")


def test_two_writers_of_one_file_both_succeed(tmp_path, monkeypatch):
    def overtaken(temporary, path):
        monkeypatch.undo()
        replace_file(path, b"second")
        temporary.replace(path)

    monkeypatch.setattr(Path, "replace", overtaken)
    replace_file(tmp_path / "lock.json", b"first")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"lock.json": b"first"}
