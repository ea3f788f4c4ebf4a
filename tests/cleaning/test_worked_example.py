"""Runs the worked example of docs/filters.md on the sample, and checks the output that the page shows."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.projects import LICENCE, cli

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs/filters.md").read_text(encoding="utf-8").split("## A worked example")[1]


def test_the_output_is_as_shown(tmp_path):
    (recipe,), (shell,) = (re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL) for kind in ("toml", "sh"))
    for folder in ("manifests", "data"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    with (tmp_path / "manifests/recipe.toml").open("a", encoding="utf-8") as file:
        file.write("\n" + re.sub(r"\[sources.*\n", lambda table: table[0] + LICENCE, recipe))
    subprocess.run(shell, shell=True, check=True, cwd=tmp_path)
    cli(tmp_path, "prepare", "clean")
    (console,) = re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL)
    transcripts = console.split("$ pipeline ")[1:]
    assert transcripts
    for command, *shown in map(str.splitlines, transcripts):
        lines = iter(line.rstrip() for line in cli(tmp_path, *command.split()).out.split("\n"))
        assert [line for line in shown if line != "..." and line not in lines] == []
