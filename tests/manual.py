"""Follows a page of the manual as its reader would, in the current folder."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.projects import cli, edit_recipe

CHECKOUT = Path(__file__).parents[1]


def _run(command, shown=()):
    """`shown` are lines that the command must print, in this order."""
    program, *words = shlex.split(command, comments=True)
    if program == "cd":
        os.chdir(words[0])
    elif program not in ("pipeline", "./run"):
        subprocess.run(command, shell=True, check=True)
    elif words != ["test"]:
        result = cli(None, *words, status=int(command.endswith("# exits 1")))
        printed = iter(line.split() for line in result.out.splitlines())
        assert [line for line in shown if line.split() not in printed] == [], result.out
        assert "changes earlier steps" not in result.err


def _lines_without(mark, diff):
    return "\n".join(line[1:] for line in diff.splitlines() if not line.startswith(mark))


def follow(page, folder, replacing=None):
    """Copies the sample project into `folder`, and takes the page's blocks in turn. Ends in the page's last `cd`.

    `sh`, `console` and `python` blocks are run. A `toml` block is added to the recipe, and a `diff` block edits it.
    `replacing` maps words of the page to their stand-ins.
    """
    for name in ("manifests", "data"):
        shutil.copytree(CHECKOUT / name, folder / name)
    os.chdir(folder)
    text = (CHECKOUT / page).read_text(encoding="utf-8").replace("\\\n", "")
    for words, stand_in in (replacing or {}).items():
        text = text.replace(words, str(stand_in))
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        match language:
            case "sh":
                for command in block.splitlines():
                    _run(command)
            case "console":
                for command, *shown in map(str.splitlines, re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]):
                    _run(command, shown)
            case "python":
                exec(block, {})
            case "toml":
                with open("manifests/recipe.toml", "a", encoding="utf-8") as recipe:
                    recipe.write(f"\n{block}")
            case "diff":
                edit_recipe(Path.cwd(), _lines_without("+", block), _lines_without("-", block))
            case _:
                raise AssertionError(f"{page} has a block of {language}, which no test follows")
    return Path.cwd()
