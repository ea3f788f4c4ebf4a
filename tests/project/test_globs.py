"""Globs match as Python's do, and a folder that cannot be read never drops out in silence."""

import errno
import glob
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.recipe.globs import AbsentError, match
from tests.projects import cli, edit_recipe, web_records, write_jsonl

PARTS = ["*", "**", "a", "b*", ".*", ".h", "?.x", "[ab]", "*.x", "link", ".", "[c", "a**"]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for folder in ("", "a/", "a/a/", "a/b/", "b/", ".h/", "a/.h/", "[c/"):
        (root / folder).mkdir(exist_ok=True)
        for name in ("f.x", ".g.x", "bb"):
            (root / folder / name).touch()
    (root / "b/link").symlink_to(root / "a")
    return root


@settings(max_examples=300)
@given(parts=st.lists(st.sampled_from(PARTS), min_size=1, max_size=4))
def test_it_matches_what_pythons_glob_does(tree, parts):
    pattern = "/".join(parts)
    expected = sorted({name for name in glob.glob(pattern, root_dir=tree, recursive=True) if (tree / name).is_file()})
    try:
        assert list(match(pattern, tree)) == expected
    except AbsentError:
        assert not expected


@pytest.fixture
def forbid(monkeypatch):
    """Permissions do not bind root, so the refusal is injected."""

    def refusing(call):
        def checked(path=".", **options):
            below = str(path).partition("/data/")[2]
            if below.startswith("private/") or (below == "private" and call is scandir):
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return call(path, **options)

        return checked

    scandir = os.scandir
    return lambda: [monkeypatch.setattr(os, name, refusing(getattr(os, name))) for name in ("scandir", "lstat")]


@pytest.fixture(params=["data/**/web-*.jsonl", "data/*/*.jsonl", "data/*/web-0.jsonl"])
def nested(project, request):
    write_jsonl(project / "data/open/web-0.jsonl", web_records(5, 200))
    edit_recipe(project, "data/web-*.jsonl", request.param)
    return project


@pytest.mark.parametrize("locked", [False, True])
def test_a_folder_that_cannot_be_read_is_an_error(nested, forbid, locked):
    write_jsonl(nested / "data/private/web-0.jsonl", web_records(6, 50))
    if locked:
        cli(nested, "prepare", "main")
    forbid()
    told = cli(nested, "prepare", "main", status=2).err
    assert "data/private" in told and "Permission denied" in told


def test_a_lock_that_was_made_without_it_stands_with_a_warning(nested, forbid):
    cli(nested, "prepare", "main")
    write_jsonl(nested / "data/private/web-0.jsonl", web_records(6, 50))
    forbid()
    for command in (["prepare", "main"], ["verify", "--quick"]):
        assert "files may be missing" in cli(nested, *command).err
    cli(nested, "prepare", "main", "--update", status=2)
    cli(nested, "prepare", "fresh", status=2)


def test_an_absolute_glob_that_becomes_relative_is_a_change(project):
    edit_recipe(project, '"data/web-', f'"{project}/data/web-')
    cli(project, "prepare", "main")
    edit_recipe(project, f'"{project}/data/web-', '"data/web-')
    assert "${1}/web-0.jsonl is gone" in cli(project, "prepare", "main", status=1).err


def test_plan_names_absolute_files_as_the_recipe_does(project):
    (project / "ids.txt").write_text("doc-0-1\n")
    phases = f'phases = [{{ start = 64, withdraw = ["{project}/ids.txt"] }}]'
    arm = f'[arms.cut]\ndraw = "chunks"\ntargets = 640\nmix = [{{ source = "web" }}]\n{phases}\n'
    edit_recipe(project, "[arms.main]", f"{arm}[arms.main]")
    edit_recipe(project, "validation = 0.1", f'validation = 0.1\nexclude = ["{project}/data/web-1.jsonl"]')
    shown = cli(project, "plan", "cut", "--batch-size", 2).out
    assert f"{project}/ids.txt" in shown and "${" not in shown
