"""Projects that share one folder of artifacts."""

import shutil

import pytest

from pipeline import open_arm
from tests.projects import cli, make_project, web_records, write_jsonl


@pytest.fixture(params=["both link", "ours is the folder", "theirs is the folder"])
def projects(tmp_path, request):
    ours, theirs = make_project(tmp_path / "ours"), make_project(tmp_path / "theirs")
    write_jsonl(theirs / "data/web-1.jsonl", web_records(8, 100))
    disk = tmp_path / "disk" if request.param == "both link" else tmp_path / request.param.split()[0] / "artifacts"
    disk.mkdir()
    for root in (theirs, ours):
        if not (root / "artifacts").exists():
            (root / "artifacts").symlink_to(disk)
        cli(root, "prepare", "main")
    return ours, theirs


def assert_built(root):
    assert cli(root, "status", "main", "--json").json["arms"][0]["state"] == "ready"


@pytest.mark.parametrize("records", [True, False], ids=["records", "built by a release without records"])
def test_clean_frees_only_what_neither_needs(projects, records):
    ours, theirs = projects
    write_jsonl(ours / "data/web-1.jsonl", web_records(9, 100))
    cli(ours, "prepare", "main", "--update")
    if not records:
        shutil.rmtree(ours / "artifacts/.epochmap")
    cleaned = cli(ours, "clean", "--json").json
    assert cleaned["removed"] and cleaned["shared_with"] == [{"root": str(theirs), "record": None}]
    assert_built(ours)
    assert_built(theirs)
    (theirs / "manifests/locks/main.json").unlink()
    assert cli(ours, "clean", "--json").json["removed"]
    assert_built(ours)


@pytest.mark.parametrize("projects", ["both link"], indirect=True)
@pytest.mark.parametrize("records", [True, False], ids=["records", "built by a release without records"])
def test_a_project_that_cannot_be_seen_keeps_its_artifacts_until_its_record_is_deleted(projects, records):
    ours, theirs = projects
    if not records:
        shutil.rmtree(ours / "artifacts/.epochmap")
    elsewhere = theirs.rename(theirs.with_name("on another machine"))
    cleaned = cli(ours, "clean", "--json").json
    assert cleaned["removed"] == []
    record = cleaned["shared_with"][0]["record"]
    assert f"if it is gone, delete {record}" in cli(ours, "clean").out
    assert_built(elsewhere)
    shutil.rmtree(elsewhere)
    (ours / record).unlink()
    assert cli(ours, "clean", "--json").json["removed"]
    assert_built(ours)


@pytest.mark.parametrize("projects", ["both link"], indirect=True)
def test_a_clone_that_only_trains_counts_too(projects, tmp_path):
    ours, theirs = projects
    clone = shutil.copytree(theirs, tmp_path / "clone", symlinks=True)
    open_arm("main", clone)
    (theirs / "manifests/locks/main.json").unlink()
    assert cli(ours, "clean", "--json").json["removed"] == []
    (clone / "manifests/locks/main.json").write_text("{")
    assert "clone/manifests/locks/main.json is not a valid lock" in cli(ours, "clean", status=2).err


def test_a_copy_of_a_project_shares_nothing(project, tmp_path):
    cli(project, "prepare", "main")
    copy = shutil.copytree(project, tmp_path / "copy")
    (copy / "manifests/locks/main.json").unlink()
    cleaned = cli(copy, "clean", "--json").json
    assert cleaned["removed"] and not cleaned["shared_with"]
    assert_built(project)
