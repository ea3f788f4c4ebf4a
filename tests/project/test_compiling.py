"""The first build, with no kernel compiled."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

from pipeline.build.compiling import JOBS
from tests.projects import make_project

# Runs a command, and prints the module of each function that this process compiles.
PROGRAM = (
    "import pipeline.cli, pipeline.cli.progress as p; emit = p._CompilingNotes.emit;"
    "p._CompilingNotes.emit = lambda self, record: (print(record.getMessage()), emit(self, record));"
    "pipeline.cli.main()"
)


def test_a_first_build_compiles_on_two_cores_and_says_so(tmp_path):
    make_project(tmp_path / "project")
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, "--root", tmp_path / "project", "prepare", "--all", "--workers", "2"],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")},
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal as an error
            while more := os.read(screen, 1 << 16):
                shown += more
        os.close(screen)
        lines = process.communicate()[0].splitlines()
    assert process.returncode == 0, shown
    assert shown.count(b"Compiling the kernels that tokenize. This happens once") == 1
    assert b"Compiling the kernels that split documents." in shown
    compiled = {line.split()[-1] for line in lines if line.startswith("Compiling a function of stages.")}
    assert compiled == {
        "stages.tokenize.encoders.trie",
        "stages.tokenize.encoders.unigram",
        "stages.documents.pieces_kernel",
    }


def test_every_job_runs():
    """A build would not tell, since it compiles whatever a job has missed."""
    subprocess.run([sys.executable, "-m", "pipeline.build.compiling", *JOBS], check=True)


def test_the_jobs_that_run_starts_need_only_the_packages_that_it_installs_first():
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['pyarrow', 'sentencepiece', 'xxhash', 'zstandard', 'msgspec']));"
        "from pipeline.build.compiling import JOBS, _is_due; jobs = set(JOBS) - {'bpe-tables'};"
        "[JOBS[job][0]() for job in jobs];"
        "print(list(filter(_is_due, jobs)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
