"""The ties and limits of frozen rules, as docs/format.md states them. Random data seldom meets these."""

import struct
from fractions import Fraction

import numpy as np
import pytest

from pipeline import open_arm
from stages.epochs.portions import extra_windows
from stages.epochs.window_ranges import Ranges
from stages.store.pins import Pin
from stages.tokenize import sharing
from tests.chat import building as chat
from tests.chunks import oracle
from tests.chunks.test_order import order_of
from tests.cleaning import projects as cleaning
from tests.project import test_raw_tokens as raw
from tests.projects import cli, edit_recipe


@pytest.mark.parametrize("weights", [(1, 1, 2), (1, 1, 1, 1), (2, 1, 1, 2, 2)])
def test_equal_shares_are_joined_in_the_oracles_order(weights):
    sizes = [1000] * len(weights)
    expected = oracle.order(0, 5, sizes, [(0, dict(enumerate(weights)), 0)], 40)
    assert order_of(weights, sizes, context=5).locate(np.arange(40)).source.tolist() == [row[0] for row in expected]


def test_max_passes_may_be_reached_and_counts_the_skipped_rows_of_a_stored_order(tmp_path):
    arm = 'draw = "chunks"\ntargets = 80\nphases = [{ start = 8, skip = 80 }]\nmax_passes = 2'
    cli(raw.project(tmp_path, raw.npy(np.arange(80)), draw=arm), "prepare", "arm")
    edit_recipe(tmp_path, "max_passes = 2", "max_passes = 1")
    assert "would need 2.00 passes" in cli(tmp_path, "prepare", "arm", "--update", status=2).err


def test_a_document_that_is_listed_again_stays_withdrawn_from_its_first_phase(tmp_path):
    phases = ", ".join(f'{{ start = {start}, withdraw = ["ids.txt"] }}' for start in (16, 64))
    (tmp_path / "ids.txt").write_text("d0\n")
    arm = f'draw = "chunks"\ncontext = 8\ntargets = 80\nmix = [{{ source = "web" }}]\nphases = [{phases}]'
    cleaning.build(tmp_path, "", [cleaning.prose(0)], arm=arm)
    scored = [bool((batch["targets"] != -100).any()) for batch in open_arm("main", tmp_path).batches(1)]
    assert scored == [True] * 2 + [False] * 8


def test_of_two_items_that_are_held_whole_the_earlier_is_the_match(tmp_path):
    items = [cleaning.prose(0, 6), cleaning.prose(1, 20), cleaning.prose(2, 5)]
    texts = [" ".join(items[:2]), " ".join(items[1:]), items[2], "unrelated"]
    files = {"eval.jsonl": cleaning.records(items)}
    cleaning.build(tmp_path, 'decontaminate = [{ files = ["eval.jsonl"] }]', texts, files=files)
    assert [row["match"]["record"] for row in cleaning.removed(tmp_path).values()] == [0, 1, 2]


def test_a_system_prompt_from_the_recipe_moves_no_mask(tmp_path):
    question = {"role": "user", "content": "Name a tree."}
    wrong, right = ({"role": "assistant", "content": text} for text in ("Moss.", "Oak."))
    flagged = {"messages": [question, wrong | {"weight": 0}, question, right]}
    completed = {"prompt": [question, wrong], "completion": [right]}
    for row in chat.build(tmp_path, [flagged, completed], 'system = "Be brief."').rows:
        assert row.startswith("<|im_start|>system\nBe brief.") and row.count("⟦") == 1 and "⟦Oak.<|im_end|>⟧" in row


def test_space_that_opens_an_answer_does_not_merge_with_the_prompt(tmp_path):
    turns = [{"role": "user", "content": "Name a tree."}, {"role": "assistant", "content": "\n\nOak."}]
    (row,) = chat.build(tmp_path, [{"messages": turns}]).rows  # the tokenizer merges two newlines
    assert "assistant\n⟦\n\nOak.<|im_end|>⟧" in row


def megatron_without_document_bounds(rows):
    lengths = np.array(list(map(len, rows)), "<i4")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 4, len(rows), 1)
    index = header + lengths.tobytes() + (4 * (np.cumsum(lengths, dtype="<i8") - lengths)).tobytes() + bytes(8)
    return {"a.bin": raw.flat(rows, "<i4").tobytes(), "a.idx": index}


@pytest.mark.parametrize(
    ("rows", "files"),
    [
        ([[*range(20), 65_536]], raw.npy(np.array([*range(20), 65_536]))),
        ([raw.LARGE[0] * 9], raw.llmc([raw.LARGE[0] * 9], dtype="<u4")),
        (raw.LARGE, megatron_without_document_bounds(raw.LARGE)),
    ],
    ids=["the first id past uint16", "uint32 under the llm.c header of uint16", "megatron that closes no document"],
)
def test_raw_tokens_are_stored_as_written(tmp_path, rows, files):
    assert raw.stored(raw.project(tmp_path, files)) == rows


def test_small_files_are_grouped_by_the_frozen_numbers():
    def files(*sizes, digest="000fffff"):
        return [Pin(size=size, sha256=digest.ljust(64, "0")) for size in sizes]

    def lengths(files, first_validation=-1):
        return list(map(len, sharing.groups_of(files, first_validation)))

    small = 256 * 1024
    assert sharing.has_many_small(files(*[small] * 100))
    assert not sharing.has_many_small(files(*[small] * 99, small + 1))
    assert lengths(files(*[4096] * 600)) == [512, 88]
    assert lengths(files(1, small, small + 1, 1, 1)) == [2, 1, 2]
    assert lengths(files(1, 1, 1), first_validation=2) == [2, 1]
    assert lengths(files(0, 1, 0, 0, digest="fff01000")) == [2, 2]


def test_a_fraction_of_a_pass_is_rounded_half_to_even():
    extra = extra_windows(Ranges.where(np.ones(3, bool)), Fraction(1, 2), seed=0, epochs=4)
    assert [len(epoch.numbers()) for epoch in extra] == [2, 1, 1, 2]


def test_bounds_are_inclusive_and_a_mark_counts_as_a_letter(tmp_path):
    pages = [{"id": f"{score}", "text": "e\u0301 12", "score": score} for score in range(4)]
    tests = '{ field = "score", min = 1, max = 2 }, { measure = "letter_share", min = 0.5, max = 0.5 }'
    cleaning.build(tmp_path, f"where = [{tests}]", pages)
    assert list(cleaning.removed(tmp_path)) == ["0", "3"]
