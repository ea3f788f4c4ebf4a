import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import open_arm
from tests.cleaning.projects import build, prose, records, removed
from tests.projects import cli

PAGES = [
    {"id": 1, "text": "one", "url": "a.org"},
    {"id": 2, "text": "two", "url": "b.org"},
    {"id": 3, "text": "three", "url": None},
    {"id": 4, "text": "four", "url": "中.org"},
]


@pytest.mark.parametrize(
    ("test", "gone"),
    [
        ('field = "url", not_in = ["a.org"]', "13"),
        ('field = "url", in_file = "list.txt"', "13"),
        ('field = "url", not_in_file = "list.txt"', "234"),
        ('field = "id", not_in_file = "ids.gz"', "4"),
        ('field = "id", not_in = [1]', "1"),
    ],
)
def test_lists(tmp_path, test, gone):
    (tmp_path / "list.txt").write_bytes("\ufeffb.org \r\n\r\n中.org".encode())
    (tmp_path / "ids.gz").write_bytes(gzip.compress(b"4\n"))
    build(tmp_path, f"where = [{{ {test} }}]", PAGES)
    assert "".join(removed(tmp_path)) == gone


def test_a_value_matches_its_own_line_whatever_white_space_ends_it(tmp_path):
    spaces = [chr(point) for point in range(0x3001) if chr(point).isspace()]
    pages = [{"id": str(n), "text": "words", "url": f"{space}{n}.org{space}"} for n, space in enumerate(spaces)]
    (tmp_path / "list.txt").write_bytes("\n".join(page["url"] for page in pages).encode())
    build(tmp_path, 'where = [{ field = "url", not_in_file = "list.txt" }]', [*pages, {"text": "kept", "url": "a"}])
    assert list(removed(tmp_path)) == [page["id"] for page in pages]


def test_a_list_is_pinned_by_content_and_not_by_name(tmp_path):
    digests = []
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("a.org\n")
        build(tmp_path, f'where = [{{ field = "url", not_in_file = "{name}" }}]', PAGES)
        digests.append(open_arm("main", root=tmp_path).digest)
    assert digests[0] == digests[1]
    assert removed(tmp_path)["1"]["test"] == {"field": "url", "not_in_file": "b.txt"}
    (tmp_path / "b.txt").write_text("b.org\n")
    assert "b.txt has other content" in cli(tmp_path, "verify", "main", status=1).err


@pytest.mark.parametrize("keys", ['id = "url"', 'id = ""', 'format = "txt"', ""])
def test_the_id_can_be_tested_wherever_it_comes_from(tmp_path, keys):
    pages = [{"text": page["text"], "url": page["url"]} | ({} if keys else {"id": ""}) for page in PAGES]
    build(tmp_path, keys, pages)
    (document,) = cli(tmp_path, "find", "main", "--text", "two", "--json").json["documents"]
    (tmp_path / "ids.txt").write_text(document["id"])
    build(tmp_path, keys + '\nwhere = [{ field = "id", not_in_file = "ids.txt" }]')
    assert [row["record"] for row in removed(tmp_path).values()] == [1]


@pytest.mark.parametrize(
    ("measure", "text", "value"),
    [
        ("characters", "山 and 水", 7),
        ("words", "It's 3.5 公里!", 6),
        ("letter_share", "ab 12\n山!?.", 3 / 8),
        ("repeated_line_share", "a\n\n b\na \nc", 1 / 4),
        ("repeated_ngram_share", "a b c d e A B C D E f g", 1 / 8),
    ],
)
def test_measures(tmp_path, measure, text, value):
    build(tmp_path, f'where = [{{ measure = "{measure}", min = {value}, max = {value} }}]', [prose(0), text, "?"])
    assert list(removed(tmp_path)) == ["d0", "d2"]


@pytest.mark.parametrize("validation", ["20", '["held.jsonl"]'])
def test_a_test_reaches_the_validation_set_only_if_it_says_so(tmp_path, validation):
    pages = [{"id": at, "text": f"{at}", "language": "en" if at % 3 else "zh"} for at in range(80)]
    held_out = []
    for flag in ("false", "true"):
        keys = f'validation = {validation}\nwhere = [{{ field = "language", in = ["en"], validation = {flag} }}]'
        build(tmp_path, keys, pages[:60], files={"held.jsonl": pages[60:]})
        held_out.append(len(open_arm("main", root=tmp_path).validation("web")))
        gone = removed(tmp_path)
        assert all(int(id) % 3 == 0 for id in gone)
    assert len(gone) == (20 if validation == "20" else 27)
    left_out = cli(tmp_path, "plan", "main", "--json").json["sources"]["web"]["left_out"]
    assert held_out[0] == 20 > held_out[1] == 20 - left_out["validation_documents_failing_where"]


def test_attributes_are_joined_by_id_from_files_of_any_format(tmp_path):
    (tmp_path / "scores").mkdir()
    quality = pa.table({"id": [4, 3, 1, 2, 99], "quality": pa.array([0.7, None, 0.7, 0.2, 0], pa.float32())})
    pq.write_table(quality, tmp_path / "scores/quality.parquet")
    (tmp_path / "scores/toxic.csv").write_text("id,toxic\n1,false\n2,false\n3,false\n4,true\n6,false\n")
    files = {"scores/late.jsonl": [{"id": "6", "quality": 1}]}
    keys = """attributes = ["scores/*"]
where = [{ field = "url", not_in = ["c"] }, { field = "quality", min = 0.7 }, { field = "toxic", in = [false] }]"""
    pages = [{"id": at, "text": prose(at), "url": "c" if at == 6 else "a"} for at in range(1, 7)]
    assert "documents with no row in `attributes`: 1." in build(tmp_path, keys, pages, files=files).err
    failed = {id: row["test"]["field"] for id, row in removed(tmp_path).items()}
    assert failed == {"2": "quality", "3": "quality", "4": "toxic", "5": "quality", "6": "url"}
    assert "no row in `attributes`" in cli(tmp_path, "prepare", "main").err
    for row, message in [
        ({"id": 1, "quality": 0}, "several rows for the id '1'"),
        ({"quality": 1}, "has no field `id`"),
    ]:
        assert message in build(tmp_path, keys, files={"scores/late.jsonl": [row]}, status=2).err


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("min = 1", "either a `field` or a `measure`"),
        ('measure = "word", min = 1', "words"),
        ('measure = "words", in = [1]', "a measure is a number"),
        ('measure = "letter_share", min = 50', "it is a share"),
        ('field = "a", in = [1], not_in = [2]', "both `in` and `not_in`"),
        ('field = "a", not_in = []', "tests nothing"),
        ('field = "a", in_file = "none.txt"', "none.txt"),
        ('field = "a", not_in = [1]', "No record has the field `a`"),
    ],
)
def test_a_bad_test_is_refused(tmp_path, test, message):
    assert message in build(tmp_path, f"where = [{{ {test} }}]", records(["a"]), status=2).err


def test_bounds_are_inclusive_and_a_mark_counts_as_a_letter(tmp_path):
    pages = [{"id": f"{score}", "text": "e\u0301 12", "score": score} for score in range(4)]
    tests = '{ field = "score", min = 1, max = 2 }, { measure = "letter_share", min = 0.5, max = 0.5 }'
    build(tmp_path, f"where = [{tests}]", pages)
    assert list(removed(tmp_path)) == ["0", "3"]
