"""For any respelling of a recipe, `prepare`, `status`, `verify` and a fresh clone agree."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipeline.recipe.spelling import meaning
from tests.projects import LICENCE, cli, edit_recipe, make_project, snapshot

# Each list holds spellings of one thing.
SPELLINGS = {
    "bound": ["min = 1", "min = 1.0", "min = 1e0", "min = 0x1"],
    "among": ["[1, 2, 4]", "[4.0, 2, 1.0]"],
    "quoting": ["", "quoting = true"],
    "id": ["", 'id = "id"'],
    "encoding": ["", 'encoding = "UTF-8"', 'encoding = "utf8"'],
    "format": ["", 'format = "jsonl"', 'format = "NDJSON"'],
    "overflow": ["", 'overflow = "split"'],
    "labels": ["", 'labels = { pool = "pool" }'],
    "defaults": ["", 'unit = "document"\ndedup = false\nheader = true\nexclude = []\non_error = "error"'],
    "validation": ["", "validation = 0", "validation = 0.0"],
    "pools": ["share = 1, divisors = { A = 1, B = 2 }", "divisors = { B = 2, A = 1 }, share = 1.0, probe = 0"],
    "share": ["0.2", "0.200", "2e-1"],
    "inherited": ["", ", seed = 7, max_passes = 8", ", crop = { probability = 0.50, minimum = 4 }"],
    "arm": ["", 'epochs = 1\ndraw = "maps"\nmax_passes = 8\neval = []'],
}
RECIPE = """format = 1
[tokenizers.small]
path = "manifests/tokenizers/small.model"
[sources.web]
files = ["data/web-0.jsonl"]
where = [{{ field = "score", {bound} }}, {{ field = "score", in = {among} }}]
pools = {{ {pools} }}
{id}
{quoting}
{encoding}
{format}
{overflow}
{labels}
{defaults}
{validation}
{licence}
[arms.main]
tokenizer = "small"
context = 32
seed = 7
crop = {{ probability = 0.5, minimum = 4 }}
mix = [{{ source = "web" }}, {{ source = "web", pool = "B", share = {share}{inherited} }}]
{arm}
"""
recipes = st.fixed_dictionaries({key: st.sampled_from(options) for key, options in SPELLINGS.items()})
FIRST, LAST = ({key: options[at] for key, options in SPELLINGS.items()} for at in (0, -1))
SECOND = {key: options[1] for key, options in SPELLINGS.items()}


def text(spelling):
    return RECIPE.format(licence=LICENCE, **spelling)


@settings(max_examples=3)
@given(recipes, recipes)
@example(FIRST, SECOND)
@example(LAST, FIRST)
def test_all_commands_agree_on_a_respelling(locked, respelled):
    with tempfile.TemporaryDirectory() as folder:
        root = make_project(Path(folder, "project"), recipe=text(locked))
        cli(root, "prepare", "main")
        before = snapshot(root)
        (root / "manifests/recipe.toml").write_text(text(respelled))
        assert "Matches" in cli(root, "prepare", "main").out
        assert cli(root, "status", "--json").json["arms"][0]["state"] == "ready"
        assert cli(root, "plan", "main", "--json").json["lock"] == "same"
        cli(root, "verify")
        clone = shutil.copytree(root, Path(folder, "clone"), ignore=shutil.ignore_patterns("artifacts"))
        cli(clone, "verify", "--locks")
        cli(clone, "prepare", "main")
        assert "nothing to build" in cli(root, "prepare", "main", "--update").out
        assert snapshot(clone) == snapshot(root) == before


@pytest.mark.parametrize(
    "old, new",
    [
        ("min = 1", "min = 1.5"),
        ("[1, 2, 4]", '["1", 2, 4]'),
        ("[1, 2, 4]", "[true, 2, 4]"),
        ("pools =", 'id = "score"\npools ='),
        ("pools =", 'encoding = "cp1252"\npools ='),
        ("pools =", 'format = "txt"\npools ='),
        ("pools =", 'overflow = "drop"\npools ='),
        ("share = 0.2", "share = 0.2, seed = 0"),
        ("share = 0.2", "share = 0.2, crop = false"),
    ],
)
def test_a_change_of_meaning_is_still_a_change(tmp_path, old, new):
    root = make_project(tmp_path, recipe=text(FIRST))
    cli(root, "prepare", "main")
    edit_recipe(root, old, new)
    for command in (["prepare", "main"], ["verify", "--locks"]):
        assert "recipe changed" in cli(root, *command, status=1).err
    before = snapshot(root, "manifests")
    assert cli(root, "prepare", "main", "--update", status=None).status or snapshot(root, "manifests") != before


def test_a_default_that_settles_a_doubt_is_taken_as_written(project):
    cli(project, "prepare", "main")
    edit_recipe(project, '"data/web-*.jsonl"]', '"data/web-*.jsonl", "data/*.txt"]')
    (project / "data/more.txt").write_text("a river\n")
    cli(project, "prepare", "main", "--update")
    (project / "data/more.txt").write_bytes("the river moves\n".encode("utf-16-le"))
    assert '`encoding = "utf-8"`' in cli(project, "prepare", "main", "--update", status=2).err
    edit_recipe(project, "validation = 0.1", 'validation = 0.1\nencoding = "utf-8"')
    cli(project, "prepare", "main", "--update")
    cli(project, "verify")


def test_to_a_template_one_is_not_one_point_zero():
    def request(value):
        source = {"files": ["chat.jsonl"], "unit": "example", "template_args": {"level": value}}
        return json.dumps(meaning({"arm": {"mix": [{"source": "a"}], "context": 8}, "sources": {"a": source}}))

    assert '"level": "1.0"' in request(1.0) and request(1) != request(1.0)


def test_a_benchmarks_reader_keys_have_spellings_too():
    def request(**keys):
        source = {"files": ["a.csv"], "header": False, "text": 0, "where": [{"field": "0", "in_file": "b.txt"}]}
        source |= keys | {"decontaminate": [{"files": ["c.csv"], **keys}]}
        return meaning({"arm": {"mix": [{"source": "a"}], "context": 8}, "sources": {"a": source}})

    assert request() == request(format="CSV", encoding="UTF-8") != request(encoding="cp1252")


def test_a_format_is_a_spelling_only_where_the_extension_says_the_same():
    def request(glob, **keys):
        return meaning({"arm": {"mix": [{"source": "a"}], "context": 8}, "sources": {"a": {"files": [glob], **keys}}})

    assert request("*.txt") == request("*.txt", format="txt")
    assert request("*") != request("*", format="txt")


def test_a_source_with_other_files_is_locked_as_now_written(tmp_path):
    root = make_project(tmp_path, recipe=text(FIRST))
    cli(root, "prepare", "main")
    edit_recipe(root, "min = 1", "min = 1.0")
    shutil.copy(root / "data/web-1.jsonl", root / "data/web-0.jsonl")
    cli(root, "prepare", "main", "--update")
    assert '"min": 1.0' in (root / "manifests/locks/main.json").read_text()


def test_one_pass_goes_without_saying_only_with_maps():
    def request(draw, **keys):
        return meaning({"arm": {"draw": draw, "mix": [{"source": "a", **keys}], "context": 8}, "sources": {}})

    assert request("maps") == request("maps", passes="1")
    assert request("chunks") != request("chunks", passes="1")
