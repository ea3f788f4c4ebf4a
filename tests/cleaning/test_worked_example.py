"""Runs the worked example of docs/filters.md on the real corpus, and checks the output that the page shows."""

import re
import subprocess
from pathlib import Path

from tests.projects import LICENCE, cli, make_golden

PAGE = (Path(__file__).parents[2] / "docs/filters.md").read_text(encoding="utf-8").split("## A worked example")[1]


def test_the_output_is_as_shown(shared, tmp_path):
    (recipe,), (shell,) = (re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL) for kind in ("toml", "sh"))
    root = make_golden(tmp_path, shared, re.sub(r"\[sources.*\n", lambda table: table[0] + LICENCE, recipe))
    subprocess.run(shell, shell=True, check=True, cwd=root)
    cli(root, "prepare", "clean")
    transcripts = re.findall(r"```console\n\$ pipeline (.*?)\n(.*?)```", PAGE, re.DOTALL)
    assert transcripts
    for command, shown in transcripts:
        lines = iter(line.rstrip() for line in cli(root, *command.split()).out.split("\n"))
        assert [line for line in shown.splitlines() if line != "..." and line not in lines] == []
