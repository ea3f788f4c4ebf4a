"""The Justfile, with a real `just`, and `run` with a stand-in for pip."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("words", "passed"),
    [
        (["prepare", "ARM=12k-ep20"], ["prepare", "12k-ep20"]),
        (["prepare", "12k-ep20"], ["prepare", "12k-ep20"]),
        (["verify"], ["verify"]),
        (
            ["train", "ARM=a", "--out", "my run; $(x)", "--set", "a=b"],
            ["train", "a", "--out", "my run; $(x)", "--set", "a=b"],
        ),
        (["test", "-k", "a or b"], ["test", "-k", "a or b"]),
        (["lint"], ["lint"]),
        (["bench", "maps"], ["bench", "maps"]),
    ],
)
def test_just_hands_its_words_to_run(tmp_path, words, passed):
    shutil.copy(CHECKOUT / "Justfile", tmp_path)
    write_script(tmp_path / "run", r'printf "%s\n" "$@"')
    just = Path(sys.executable).with_name("just")
    assert subprocess.check_output([just, *words], cwd=tmp_path, text=True).splitlines() == passed


def test_run_installs_once_and_adds_an_extra_when_a_command_misses_it(tmp_path):
    for name in ("run", "pyproject.toml", "constraints.txt"):
        shutil.copy(CHECKOUT / name, tmp_path)
    venv, log = tmp_path / ".venv", tmp_path / "installed"
    write_script(venv / "bin/pip", f"# {venv}")
    write_script(venv / "bin/python", f'for last; do :; done; echo "$last" >>"{log}"')
    program = (
        "import pipeline.cli as cli, stages.errors as errors, sys;"
        f"ready = '[ray]' in open(r'{log}').read();"
        "cli.app.command('demo')(lambda: print('ran') if ready else "
        "errors.require('absent', extra='ray', purpose='It'));"
        "cli.main()"
    )
    write_script(venv / "bin/pipeline", f'exec "{sys.executable}" -c "{program}" "$@"')
    for _ in range(2):
        environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
        assert subprocess.check_output([tmp_path / "run", "demo"], env=environment, text=True) == "ran\n"
    assert log.read_text().split() == [".", ".[ray]"]
