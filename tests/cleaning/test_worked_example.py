"""Runs the worked examples of docs/filters.md, and checks the output that the page shows."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.projects import LICENCE, cli, make_golden

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs/filters.md").read_text(encoding="utf-8")


def follow(heading, root):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    (shell,), (recipe,), (console,) = (
        re.findall(rf"```{kind}\n(.*?)```", section, re.DOTALL) for kind in ("sh", "toml", "console")
    )
    with (root / "manifests/recipe.toml").open("a", encoding="utf-8") as file:
        file.write("\n" + re.sub(r"\[sources.*\n", lambda table: table[0] + LICENCE, recipe))
    subprocess.run(shell, shell=True, check=True, cwd=root)
    cli(root, "prepare", "clean")
    transcripts = console.split("$ pipeline ")[1:]
    assert transcripts
    for command, *shown in map(str.splitlines, transcripts):
        lines = iter(line.rstrip() for line in cli(root, *command.split()).out.split("\n"))
        assert [line for line in shown if line != "..." and line not in lines] == []


def test_the_sample_is_cleaned_as_shown(tmp_path):
    for folder in ("manifests", "data"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    follow("A worked example", tmp_path)


def test_the_real_corpus_is_cleaned_as_shown(shared, tmp_path):
    follow("On real text", make_golden(tmp_path, shared))
