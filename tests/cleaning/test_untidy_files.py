"""Lists and attributes as Windows, spreadsheets and failed exports leave them."""

import pytest

from pipeline import open_arm
from tests.cleaning.projects import build, prose, removed

PAGES = [{"id": at, "text": prose(at)} for at in range(4)]
BLOCKING = 'where = [{ field = "id", not_in_file = "ids.txt" }]'
WITHDRAWING = """draw = "chunks"
targets = 1024
mix = [{ source = "web", weight = 1 }]
phases = [{ start = 512, withdraw = ["ids.txt"] }]"""


@pytest.mark.parametrize("data", ["\ufeff1\r\n\ufeff3\r\n".encode(), "1\xa0\r\n\r\n \t3".encode("utf-16")])
def test_marks_and_padding_are_no_part_of_a_listed_value(tmp_path, data):
    (tmp_path / "ids.txt").write_bytes(data)
    assert "removes nothing" not in build(tmp_path, BLOCKING, PAGES).err
    assert list(removed(tmp_path)) == ["1", "3"]
    assert "belong to no" not in build(tmp_path, "", arm=WITHDRAWING).err
    assert len(open_arm("main", tmp_path).locked.artifacts.chunks.withdrawn()) == 2


def test_a_list_in_an_unmarked_encoding_is_refused(tmp_path):
    (tmp_path / "ids.txt").write_bytes("1\n3\n".encode("utf-16-le"))
    assert "give it as UTF-8" in build(tmp_path, BLOCKING, PAGES, status=2).err
    assert "ids.txt is not UTF-8" in build(tmp_path, "", arm=WITHDRAWING, status=2).err


def test_a_pointer_of_git_lfs_is_no_list_of_ids(tmp_path):
    (tmp_path / "ids.txt").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 4\n")
    assert "ids.txt is a Git LFS pointer" in build(tmp_path, "", PAGES, arm=WITHDRAWING, status=2).err


@pytest.mark.parametrize("text", ["", '"1"\n"3"\n', "1,3"])
def test_a_list_that_blocks_nothing_is_warned_of(tmp_path, text):
    (tmp_path / "ids.txt").write_text(text)
    assert "no document's `id` is in its `not_in_file` list" in build(tmp_path, BLOCKING, PAGES).err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"id": 0, "score": 1}\n{"id": 1, "score": 1,}\n', "a.jsonl, line 2: this is not valid JSON"),
        ("a.csv", "id,score\n0,1\n2,1\n1,0,9\n3,1\n", "a.csv, line 4"),
        ("a.csv", "id,score\n0.0,1\n1.0,1\n", "No document has a row in `attributes`. The first has the id '0'"),
    ],
)
def test_attributes_that_would_remove_documents_by_mistake_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    keys = f'attributes = ["{name}"]\nwhere = [{{ field = "score", min = 0.5 }}]'
    assert message in build(tmp_path, keys, PAGES, status=2).err


def test_an_empty_attribute_leaves_the_field_to_another_file(tmp_path):
    (tmp_path / "a.csv").write_text("id,score\n0,\n1,\n2,1\n3,0\n")
    (tmp_path / "b.csv").write_text("id,score\n0,1\n")
    build(tmp_path, 'attributes = ["*.csv"]\nwhere = [{ field = "score", min = 0.5 }]', PAGES)
    assert list(removed(tmp_path)) == ["1", "3"]


def test_space_around_a_value_does_not_hide_it_from_a_list(tmp_path):
    (tmp_path / "ids.txt").write_text("a\n")
    build(tmp_path, BLOCKING, [{"id": " a\t", "text": prose(0)}, {"id": "b", "text": prose(1)}])
    assert list(removed(tmp_path)) == [" a\t"]
