"""The commands of the README and the tutorial, run on a copy of the checkout's project, and the links between pages."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.projects import cli

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_commands_do_what_the_page_says(page, tmp_path, monkeypatch):
    for folder in ("manifests", "data"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    lines = "".join(re.findall(r"```sh\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)).splitlines()
    assert len(lines) > 3
    for line in lines:
        program, *words = shlex.split(line, comments=True)
        if program == "cd":
            monkeypatch.chdir(words[0])
        elif program not in ("pipeline", "./run"):
            subprocess.run(line, shell=True, check=True)
        elif words != ["test"]:
            cli(None, *words, status=int(line.endswith("# exits 1")))
    for example in re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL):
        exec(example, {})


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    pages = sorted((CHECKOUT / "docs").glob("*.md"))
    for page in [CHECKOUT / "README.md", *pages]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [page.name for page in pages if f"(docs/{page.name})" not in (CHECKOUT / "README.md").read_text()] == []
