"""Ties and limits of the frozen rules of tokenizing, as docs/format.md states them. Random data seldom meets these."""

import struct

import numpy as np
import pytest

from stages.store.pins import Pin
from stages.tokenize import sharing
from tests.chat import building as chat
from tests.project import test_raw_tokens as raw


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
