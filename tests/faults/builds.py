"""A project with many tasks, and ways to stop a build at a known point and to judge what it left."""

import contextlib
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from stages.tokenize.shard_task import EncodeFile
from tests.projects import cli, make_project, web_records, write_jsonl

PATIENCE = 240  # seconds; only a test that is failing waits so long
STREAM_ARM = """
[arms.stream]
draw = "stream"
mix = [{ source = "web", weight = 3 }, { source = "chat", weight = 1 }]
"""
PIPELINE = [sys.executable, "-m", "pipeline"]
# The same, but with worker processes however small the build.
PIPELINE_ON_PROCESSES = [
    sys.executable,
    "-c",
    "import pipeline.cli, pipeline.executors.pools as e\n"
    "e._MOST_THREADS = e._WORTH_PROCESSES_BYTES = 0; pipeline.cli.main()",
]
# The same, but this process is one of the workers.
PIPELINE_AMONG_PROCESSES = [
    sys.executable,
    "-c",
    "import pipeline.cli, pipeline.executors.pools as e\n"
    "e.Engine.uses_processes = lambda *_: True; pipeline.cli.main()",
]


def make_wide_project(root):
    """Ten input files, and arms that between them have every stage."""
    make_project(root, STREAM_ARM)
    for number in range(2, 8):
        write_jsonl(root / f"data/web-{number}.jsonl", web_records(number + 10, 30))
    return root


def snapshot(root):
    """The digest of every artifact, lock and leftover."""
    paths = [path for top in ("artifacts", "manifests") for path in (root / top).rglob("*") if path.is_file()]
    return {
        path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in paths
        if path.name not in ("digests.json", "build.lock")
    }


def shard_keys(files):
    return {name.split("/")[2] for name in files if name.startswith("artifacts/shards/")}


def assert_only_whole_artifacts(root, clean):
    visible = {name: digest for name, digest in snapshot(root).items() if "/tmp/" not in name and "/." not in name}
    folders = {Path(name).parent for name in visible if name.startswith("artifacts/")}
    assert visible == {
        name: digest for name, digest in clean.items() if name in visible or Path(name).parent in folders
    }


def assert_resumes(root, clean):
    """The next `prepare` gives the clean bytes, and encodes just the shards that are missing or damaged."""
    before = snapshot(root)
    wanting = shard_keys(name for name in clean if before.get(name) != clean[name])
    with mock.patch.object(EncodeFile, "__call__", autospec=True, side_effect=EncodeFile.__call__) as encode:
        cli(root, "prepare", "--all")
    assert sorted(f"{call.args[0].key}-{call.args[1].index}" for call in encode.call_args_list) == sorted(wanting)
    assert snapshot(root) == clean


def wait_for(condition, *processes):
    """Its first true value. Fails at once if one of the processes ends first."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        for process in processes:
            assert process.poll() is None, process.describe()
        time.sleep(0.02)
    return value


class Gate:
    """Processes with its environment log each shard and map that they are about to publish, and can be held there."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        path = [str(Path(__file__).with_name("hooks")), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment = {"TEST_GATE": str(folder), "PYTHONPATH": os.pathsep.join(path)}

    def close(self, *, after):
        (self.folder / f"closed-after-{len(self.log()) + after}").touch()

    def open(self):
        for path in [*self.folder.glob("closed-*"), *self.folder.glob("held-*")]:
            path.unlink()

    def held(self):
        """Process ids."""
        return [int(path.name.removeprefix("held-")) for path in self.folder.glob("held-*")]

    def log(self):
        return (self.folder / "log").read_text().split() if (self.folder / "log").exists() else []


class Job(subprocess.Popen):
    """A command in a session of its own, by which all its descendants can be found. On exit it kills what is left."""

    def __init__(self, command, folder, environment):
        self._out, self._err = (tempfile.NamedTemporaryFile("w") for _ in range(2))  # noqa: SIM115
        super().__init__(
            ["env", "--default-signal=INT", *map(str, command)],  # a shell's background jobs ignore it
            cwd=folder,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            start_new_session=True,
        )

    @property
    def out(self):
        return Path(self._out.name).read_text()

    @property
    def err(self):
        return Path(self._err.name).read_text()

    def describe(self):
        return f"{self.args}: exit {self.returncode}\n{self.out}\n{self.err}"

    def finish(self, status=0):
        assert self.wait(PATIENCE) == status, self.describe()
        return self

    def living(self):
        """The ids of the session's processes."""
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                state, _, _, session = (path / "stat").read_text().rpartition(")")[2].split()[:4]
                if int(session) == self.pid and state != "Z":
                    found.append(int(path.name))
        return found

    def press_ctrl_c(self):
        os.killpg(self.pid, signal.SIGINT)

    def kill_all(self):
        while living := self.living():
            for pid in living:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.wait()

    def __exit__(self, *_):
        self.kill_all()
        self._out.close()
        self._err.close()
