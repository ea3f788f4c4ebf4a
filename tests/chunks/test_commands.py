"""`plan`, `show`, `find`, `diff`, `report`, `export` and `verify` on chunk arms, against what the loader serves."""

import gzip
import json
import shutil
from collections import Counter, defaultdict

import numpy as np
import pyarrow.parquet as pq
import pytest

from pipeline import open_arm
from pipeline.inspect.find import find
from pipeline.inspect.show import describe_step
from tests.chunks.conftest import WITHDRAWN, make_chunks
from tests.projects import cli, edit_recipe


@pytest.fixture(scope="module")
def steps(built):
    arm = open_arm("changed", built)
    return [describe_step(arm, step, 30, "packed") for step in range(33)]


def trained(row):
    return [origin for origin in row.documents if origin not in row.withdrawn]


def test_plan_counts_full_batches_and_gives_the_step_of_each_phase(built):
    plan, arm = cli(built, "plan", "changed", "--batch-size", 30, "--json").json, open_arm("changed", built)
    served = Counter(arm.sources[source] for batch in arm.batches(30) for source in batch["source"])
    assert {name: source["windows"] for name, source in plan["sources"].items()} == served
    assert (plan["steps"], plan["targets"]) == (33, 990 * 32)
    assert [(phase["step"], phase["skip"]) for phase in plan["phases"]] == [(0, 0), (6, 512), (10, 0), (16, 64)]
    assert "web 70.0%, books 30.0%" in cli(built, "plan", "changed", "--batch-size", 30).out
    assert "too few for one batch" in cli(built, "plan", "first", "--batch-size", 201, status=2).err


def test_show_gives_the_rows_that_are_served(built, steps):
    for step, batch in zip(steps, open_arm("changed", built).batches(30, "packed"), strict=True):
        assert [row.tokens[:-1] for row in step.rows] == batch["input_ids"].tolist()
        assert step.targets == (batch["targets"] != -100).sum()
    row = next(row for step in steps for row in step.rows if row.withdrawn)
    assert f"id {row.withdrawn[0].id}  (withdrawn)" in cli(built, "show", "changed", "--position", row.position).out
    assert "Step 3 of changed" in cli(built, "show", "changed", "--step", 3, "--batch-size", 4).out


def test_find_lists_exactly_the_steps_that_show_a_document(built, steps):
    shown = defaultdict(set)
    for step in steps:
        for row in step.rows:
            for origin in trained(row):
                shown[origin.file, origin.record].add((row.position, step.step))
    matches = find(open_arm("changed", built), text="e", batch_size=30, limit=1000).documents
    assert len(matches) > 300
    for match in matches:
        assert [(use.position, use.step) for use in match.uses] == sorted(shown[match.file, match.record])
        assert match.trained == bool(match.uses) != bool(match.reason)
    gone = {match.reason for match in matches if match.id in WITHDRAWN and match.tier < 254}
    assert gone == {None, "it is withdrawn before its turn comes"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("targets = 32_000", "targets = 33_000"),
        ("skip = 500", "skip = 600"),
        ("start = 9610", "start = 12_000"),
        ("weight = 0.3", "weight = 0.4"),
        ("seed = 7", "seed = 8"),
        ('weight = 0.3 }, { source = "web", weight = 0.7', 'weight = 3 }, { source = "web", weight = 7'),
        ("start = 16_000, skip = 64", 'start = 16_000, skip = 64, withdraw = ["lists/takedown.txt"]'),
    ],
)
def test_diff_gives_the_first_step_that_differs(built, tmp_path, old, new):
    root = shutil.copytree(built, tmp_path / "copy")
    edit_recipe(root, old, new)
    cli(root, "prepare", "changed", "--update")
    pairs = zip(*(open_arm("changed", at).batches(1, style="hf") for at in (built, root)), strict=False)
    row = next((n for n, (a, b) in enumerate(pairs) if any((a[key] != b[key]).any() for key in a)), None)
    row = 1000 if "targets" in new else row
    command = ("diff", built / "manifests/locks/changed.json", "changed", "--batch-size", 8)
    first = cli(root, *command, "--json", status=int(row is not None)).json["first_difference"]
    assert (first and (first["row"], first["step"])) == (None if row is None else (row, row // 8))


def test_diff_counts_the_documents_that_rows_hold(built):
    def documents(name, rows):
        return {(o.file, o.record) for row in describe_step(open_arm(name, built), 0, rows).rows for o in trained(row)}

    a, b = documents("first", 200), documents("changed", 1000)
    out = cli(built, "diff", "first", "changed", "--batch-size", 8, status=1).out
    assert f"Documents: {len(a)} in both, 0 only in A, {len(b - a)} only in B." in out
    assert "At step 25, in batches of 8, they part, since A ends." in out


def test_the_card_has_the_phases_and_no_withdrawn_text(built):
    card = cli(built, "report", "changed", "--json").json
    assert Counter(row["source"] for row in card["samples"]) == dict.fromkeys(["web", "chat", "tasks", "books"], 2)
    assert not {origin["id"] for row in card["samples"] for origin in row["documents"]} & set(WITHDRAWN)
    assert card["sources"]["web"]["left_out"]["withdrawn_documents"] == 25
    assert "takedown" in cli(built, "report", "changed").out


def test_parquet_holds_the_rows_in_order(built, tmp_path):
    cli(built, "export", "changed", "--format", "parquet", "--out", tmp_path / "out")
    table, batch = (
        pq.read_table(tmp_path / "out/train-00000.parquet"),
        open_arm("changed", built).batches(1000, style="hf")[0],
    )
    assert table.to_pydict() == {name: batch[name].tolist() for name in ("input_ids", "labels")}


def test_a_spool_changes_no_export(built, tmp_path):
    root = shutil.copytree(built, tmp_path / "copy")
    edit_recipe(root, "targets = 32_000", "targets = 32_000\nspool = true")
    cli(root, "prepare", "changed", "--update")
    plain, spooled = (
        cli(
            at, "export", "changed", "--format", "parquet", "--full", "--out", tmp_path / f"out-{at.name}", "--json"
        ).json
        for at in (built, root)
    )
    assert len(plain["files"]) > 1 and spooled == plain


def test_a_list_may_be_compressed_and_an_empty_one_is_warned_of(tmp_path):
    arm = '[arms.plain]\ndraw = "chunks"\ntargets = 640\nmix = [{ source = "web" }]\n'
    root = make_chunks(tmp_path, arm + 'phases = [{ start = 64, withdraw = ["ids.gz", "none.txt"] }]')
    (root / "ids.gz").write_bytes(gzip.compress((root / "lists/takedown.txt").read_bytes()))
    (root / "none.txt").touch()
    told = cli(root, "prepare", "plain").err
    assert "1 of the 26 ids" in told and "finds no id in none.txt" in told


def test_exports_of_sequences_leave_out_withdrawn_documents(tmp_path):
    arm = '[arms.plain]\ndraw = "chunks"\nmix = [{ source = "books", passes = 1 }]\n'
    root = make_chunks(tmp_path / "project", arm + 'phases = [{ start = 64, withdraw = ["lists/takedown.txt"] }]')
    assert "25 of the 26 ids under `withdraw` belong to no document" in cli(root, "prepare", "plain").err
    cli(root, "export", "plain", "--format", "uint16", "--out", tmp_path / "raw")
    cli(root, "export", "plain", "--format", "megatron", "--out", tmp_path / "indexed")
    tokens = np.fromfile(tmp_path / "raw/books-00000.bin", "<u2")
    assert (tmp_path / "indexed/books.bin").read_bytes() == tokens.tobytes()
    records = [json.loads(line) for file in sorted(root.glob("data/books-*")) for line in file.read_text().splitlines()]
    text = "".join(record["text"] for record in records if record.get("id") != "doc-5-1")
    assert open_arm("plain", root).locked.encoder().decode(tokens) == text


def test_a_changed_list_is_drift_and_the_arm_rebuilds(built, tmp_path):
    root = shutil.copytree(built, tmp_path / "copy")
    cli(root, "verify", "changed")
    cli(root, "clean")
    assert "nothing to build" in cli(root, "prepare", "changed").out
    (root / "lists/takedown.txt").write_text("doc-1-1\n")
    assert "lists/takedown.txt has other content" in cli(root, "prepare", "changed", status=1).err
