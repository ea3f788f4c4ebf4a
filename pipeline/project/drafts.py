"""Changing the recipe: a change is read back, and can be built from, before it is saved. Other lines stay as typed."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import tomlkit

from pipeline.project.folder import RECIPE, Project
from pipeline.recipe.reading import Recipe, read_recipe
from stages.errors import InputError
from stages.store.durable import replace_file


@dataclass(frozen=True)
class Draft(Project):
    """A project as it would be with another recipe."""

    drafted: Recipe = field(compare=False)

    @property
    def recipe(self) -> Recipe:
        return self.drafted


def draft(project: Project, files: dict[Path, bytes]) -> Draft:
    """Read the project's recipe as if these files had been written."""
    recipe = read_recipe(project.root / RECIPE, lambda path: files[path] if path in files else path.read_bytes())
    return Draft(project.root, replace(recipe, root=project.root))


def save(files: dict[Path, bytes]) -> None:
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path.resolve(), content)


def edited_recipe(project: Project, *, include: str | None = None, append: str = "") -> dict[Path, bytes]:
    """Return the recipe with a path added to `include`, or with tables appended. It keeps its encoding."""
    path = project.root / RECIPE
    content = path.read_bytes()
    encoding = json.detect_encoding(content)
    text = content.decode(encoding)
    newline = found[0] if (found := re.search("\r\n?|\n", text)) else "\n"
    text = text.replace(newline, "\n")
    if include:
        quoted = tomlkit.item(include).as_string()
        if listed := re.search(r"""^[ \t]*["']?include["']?[ \t]*=[ \t]*\[""", text, re.MULTILINE):
            text = f"{text[: listed.end()]}{quoted}, {text[listed.end() :]}"
        elif first := re.search(r"""^[ \t]*["']?format["']?[ \t]*=.*""", text, re.MULTILINE):
            text = f"{text[: first.end()]}\ninclude = [{quoted}]{text[first.end() :]}"
        else:
            raise InputError(f"The recipe's `format` line was not found.\nAdd `include = [{quoted}]` below it.")
    if append:
        text = text.removesuffix("\n") + "\n\n" + append
    return {path: text.replace("\n", newline).encode(encoding)}
