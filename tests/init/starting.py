"""Running `init` as a user would, from the current folder into `project`."""

import json
import tomllib
from pathlib import Path

from tests.projects import cli

DECLARED = ("--license", "CC0-1.0", "--origin", "synthetic")
PROJECT = Path("project")


def init(*arguments, status=0):
    result = cli(PROJECT, "init", *arguments, status=status)
    assert PROJECT.exists() == (status == 0)
    return result


def recipe():
    return tomllib.loads((PROJECT / "manifests/recipe.toml").read_text(encoding="utf-8"))


def prepare_all():
    """The reports by arm."""
    return {report["arm"]: report for report in cli(PROJECT, "prepare", "--all", "--json").json["arms"]}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
