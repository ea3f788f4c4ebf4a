"""Full and read-only disks: real ones in a mount namespace where the machine allows one, and an injected error."""

import ctypes
import errno
import fcntl
import itertools
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stages.store.artifacts import Store
from tests.faults.builds import (
    PIPELINE,
    Job,
    assert_only_whole_artifacts,
    assert_resumes,
    make_wide_project,
    shard_keys,
    snapshot,
)
from tests.projects import cli

CLONE_NEWNS = 0x20000
NUMBER_WINDOWS = """
import numpy as np
from stages.epochs.window_ranges import Ranges
print(Ranges(np.array([2]), np.array([5])).numbers())
"""


def mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


def make_read_only(folder):
    mount("--bind", "-o", "ro", folder, folder)


def with_private_mounts(function):
    """Calls it in a thread with a mount namespace of its own, which ends with the thread."""

    def isolated():
        if ctypes.CDLL(None).unshare(CLONE_NEWNS) or subprocess.run(["mount", "--make-rprivate", "/"]).returncode:
            pytest.skip("needs the right to make a mount namespace")
        function()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(isolated).result()


def assert_disk_full(result):
    assert result.status == 2
    assert "error: No space left on device" in result.err and "Make room" in result.err


def test_a_full_disk(wide, clean, tmp_path):
    def fill_at_each_tenth():
        cli(wide, "prepare", "--all")
        pages = sum(-(-path.stat().st_size // 4096) for path in wide.rglob("*") if path.is_file())
        finished = set()
        for spare in range(0, pages, pages // 10):
            disk = tmp_path / f"disk-{spare}"
            disk.mkdir()
            mount("-t", "tmpfs", "tmpfs", disk)
            root = make_wide_project(disk / "project")
            mount("-o", f"remount,size={shutil.disk_usage(disk).used + spare * 4096}", disk)
            result = cli(root, "prepare", "--all", status=None)
            if result.status:
                assert_disk_full(result)
                finished.add(len(shard_keys(snapshot(root))))
            assert_only_whole_artifacts(root, clean)
            mount("-o", "remount,size=16m", disk)
            assert_resumes(root, clean)
        assert len(finished) > 3

    with_private_mounts(fill_at_each_tenth)


@pytest.mark.parametrize("syncs", [0, 25, 63, 90, 105])
def test_a_disk_that_says_it_is_full_only_when_synced(wide, clean, monkeypatch, syncs):
    """As network file systems do."""
    calls = itertools.count()

    def fsync(descriptor):
        if next(calls) >= syncs:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert_disk_full(cli(wide, "prepare", "--all", status=None))
    assert_only_whole_artifacts(wide, clean)
    assert_resumes(wide, clean)


def test_a_mount_that_can_neither_lock_nor_sync_a_folder(wide, clean, monkeypatch):
    def flock(descriptor, operation):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(os, "fsync", fsync)
    with Store(wide / "artifacts").draft() as rival:
        assert "without file locks" in cli(wide, "prepare", "--all").err
        cli(wide, "verify", "main")
        cli(wide, "clean")
        assert rival.folder.is_dir()
    assert snapshot(wide) == clean


def test_a_read_only_project(wide, clean, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cli(wide, "prepare", "main")
    before = snapshot(wide)

    def use():
        make_read_only(wide)
        assert "nothing to build" in cli(wide, "prepare", "main").out
        for mode in ([], ["--quick"], ["--sample", 1]):
            assert cli(wide, "verify", "--json", *mode).json["ok"]
        assert cli(wide, "plan", "main", "--json").json["lock"] == "same"
        refusal = cli(wide, "prepare", "fresh", status=2).err
        assert "Read-only file system" in refusal and "a copy that you can write to" in refusal

    with_private_mounts(use)
    assert snapshot(wide) == before
    assert_resumes(wide, clean)


def test_a_read_only_install_caches_its_kernels_elsewhere(wide, tmp_path, monkeypatch):
    install, cache = tmp_path / "install", tmp_path / "cache"
    for package in ("pipeline", "stages"):
        source = Path(__file__).parents[2] / package
        shutil.copytree(source, install / package, ignore=shutil.ignore_patterns("*.nbi", "*.nbc"))
    cli(wide, "prepare", "main")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)

    def run(*command):
        with Job(command, wide, {"PYTHONPATH": str(install), "XDG_CACHE_HOME": str(cache)}) as job:
            return job.finish().out

    def run_a_kernel():
        """One stands for all, which take long to compile."""
        assert run(sys.executable, "-c", NUMBER_WINDOWS) == "[2 3 4]\n"
        return {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}

    def use():
        make_read_only(install)
        make_read_only(wide)
        assert "nothing to build" in run(*PIPELINE, "prepare", "main")
        compiled = run_a_kernel()
        assert compiled and run_a_kernel() == compiled

    with_private_mounts(use)
