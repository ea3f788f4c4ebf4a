import json

import pytest
import zstandard

from tests.readers.reading import AWKWARD, jsonl, read, refusal

ROWS = [{"id": i, "text": text, "meta": {"text": [i, "]},"]}} for i, text in enumerate(AWKWARD)]
LAYOUTS = {
    "lines": jsonl(ROWS, ensure_ascii=False),
    "escaped": jsonl(ROWS),
    "untidy": b"\r\n \r\n" + jsonl(ROWS).replace(b"\n", b"\r\n\t\r\n").rstrip(),
    "joined": b"".join(b"\xef\xbb\xbf" + jsonl([row]) for row in ROWS),
    "array": json.dumps(ROWS, ensure_ascii=False),
    "indented": json.dumps(ROWS, indent=2),
    "objects": jsonl(ROWS, indent=2),
}


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_records(write, small, layout, name, tiny):
    if tiny:
        small(chunk=23)
    result = read(write(name, LAYOUTS[layout]))
    assert (result.flat, result.numbers) == (AWKWARD, list(range(len(ROWS))))
    assert result.ids == [str(row["id"]) for row in ROWS]
    assert result.found["format"] == ("json" if layout in ("array", "indented", "objects") else "jsonl")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('["a", "b"]', [["a", "b"]]),
        ('["a", "b"]\n["c"]', [["a", "b"], ["c"]]),
        ('[]\n["c"]', [[], ["c"]]),
        ('[["a", "b"], ["c"]]', [["a", "b"], ["c"]]),
        ('[["a", "b"]\n, ["c"]]', [["a", "b"], ["c"]]),
        ('[{"role": "user", "content": "a"}]\n[{"role": "user", "content": "b"}]', [["a"], ["b"]]),
        (" [ ] ", []),
    ],
)
def test_bare_arrays_are_told_from_an_array_of_records(write, content, expected):
    assert read(write("a.json", content), unit="turn").texts == expected


@pytest.mark.parametrize("indent", [None, 1])
def test_split_picks_one_array(write, small, indent):
    small(chunk=7)
    data = {"about": {"train": 1, "s": '"train": ['}, "n": 3, "valid": [["v"]], "train": [["a", "b"], ["c"]], "z": []}
    path = write("a.json", json.dumps(data, indent=indent))
    assert read(path, unit="turn", split="train").texts == [["a", "b"], ["c"]]
    assert read(path, unit="turn", split="z").texts == []
    assert "`about`, `n`, `valid`, `train`, `z`" in refusal(path, unit="turn", split="test")
    assert "does not hold an array" in refusal(path, unit="turn", split="n")
    assert '`split = "NAME"`' in refusal(path, unit="turn")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[["a"]]', "Remove `split`"),
        ('{"train": [], "train": []}', "twice"),
        ('{"train": []}\n{"train": []}', "line 2"),
    ],
)
def test_split_is_never_ignored(write, content, words):
    assert words in refusal(write("a.json", content), unit="turn", split="train", on_error="skip")


@pytest.mark.parametrize("split", [None, "train"])
def test_an_array_cut_anywhere_is_an_error_even_when_skipping(write, split):
    rows = [{"text": "a]"}, {"text": "b"}]
    whole = json.dumps({"train": rows, "valid": rows} if split else rows)
    for size in range(1, len(whole)):
        assert "truncated" in refusal(write("a.json", whole[:size]), split=split, on_error="skip")


@pytest.mark.parametrize("pack", [bytes, zstandard.compress])
def test_a_last_line_cut_short_is_an_error_even_when_skipping(write, pack):
    whole = '{"text": "a"}\n{"text": "二", "n": 1}'.encode()
    for size in range(15, len(whole)):
        message = refusal(write("a.jsonl", pack(whole[:size])), on_error="skip")
        assert "truncated" in message and "line 2" in message


@pytest.mark.parametrize("content", ['[{"text": "a"} {"text": "b"}]', '[{"text": "a"}] x', '[{"text": "a"}}'])
def test_a_broken_array_cannot_be_skipped(write, content):
    assert "not valid JSON" in refusal(write("a.json", content), on_error="skip")


@pytest.mark.parametrize("pack", [bytes, zstandard.compress])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"text": "a"', "not valid JSON"),
        ('{"text": "a"}{"text": "b"}', "not valid JSON"),
        ('{"body": "a", "url": 1}', "Fields found: `body`, `url`"),
        ('{"text": 7}', "an integer, not a string"),
        ('{"text": NaN}', "not a string"),
        ('{"text": "\\ud800"}', "lone surrogate"),
        ('{"text": "a", "id": 1.5}', "not a string or an integer"),
        ('{"Text": "a", "TEXT": "b"}', "could each be `text`"),
        ('"text"', "not an object"),
    ],
)
def test_a_bad_record_is_named_by_its_line_in_a_later_part(write, small, pack, line, words):
    small()
    good = b'{"text": "good"}\n\n' * 40
    path = write("a.jsonl", pack(good + line.encode() + b"\n" + good))
    message = refusal(path)
    assert "a.jsonl, line 81:" in message and words in message and 'on_error = "skip"' in message
    result = read(path, on_error="skip")
    assert (result.numbers, result.skipped) == ([i for i in range(81) if i != 40], 1)


def test_lines_that_end_in_cr_alone_are_explained(write):
    assert "CR alone" in refusal(write("a.jsonl", '{"text": "a"}\r{"text": "b"}\r'), on_error="skip")


def test_a_bad_element_is_named_by_line_and_record(write, small):
    small()
    rows = [{"text": "good"}] * 30 + [{"text": 1}]
    assert "a.json, line 92, record 31:" in refusal(write("a.json", json.dumps(rows, indent=1)))


def test_unused_fields_may_hold_anything_and_change_type(write):
    values = ["1", '"a"', "NaN", "-Infinity", "null", "[{}]", "1e999", "9" * 5000, '"\\udc00"']
    for chosen in (values[:-1], values):  # the last takes the whole batch off the fast path
        lines = "".join(f'{{"x": {value}, "text": "t"}}\n' for value in chosen)
        assert read(write("a.jsonl", lines)).flat == ["t"] * len(chosen)


def test_the_real_corpus_equals_the_standard_library(shared):
    path = shared / "corpus/web-en/part-0.jsonl.zst"
    with zstandard.open(path) as stream:
        rows = [json.loads(line) for line in stream.read().splitlines()]
    result = read(path)
    assert (result.flat, result.ids) == ([row["text"] for row in rows], [row["id"] for row in rows])
