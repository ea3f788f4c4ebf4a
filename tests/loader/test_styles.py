from itertools import accumulate, pairwise

import numpy as np
import pytest

import pipeline
from pipeline.loader.styles import hf_batch
from tests.loader.test_layouts import LAYOUTS, expected_steps


def segments(batch):
    """The inputs and targets of each, once the batch's arrays are seen to agree about them."""
    bounds, (positions,) = batch["cu_seq_lens_q"].tolist(), batch["position_ids"].tolist()
    assert batch["cu_seq_lens_k"].tolist() == bounds and bounds[-1] == len(positions)
    assert {batch[key].dtype for key in ("cu_seq_lens_q", "cu_seq_lens_k", "seq_idx")} == {np.dtype(np.int32)}
    assert type(batch["max_length_q"]) is int
    assert batch["max_length_q"] == batch["max_length_k"] == max(np.diff(bounds), default=0)
    assert [at for at, position in enumerate(positions) if position == 0] == bounds[:-1]
    found = []
    for number, (start, end) in enumerate(pairwise(bounds)):
        ids, labels, targets, numbers = (
            batch[key][0, start:end].tolist() for key in ("input_ids", "labels", "shift_labels", "seq_idx")
        )
        assert labels == [-100, *targets[:-1]] and set(numbers) == {number}
        found.append((ids, targets))
    return found


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("size", "rank", "world_size"), [(64, 0, 1), (7, 1, 3), (2, 2, 3)])
def test_varlen_has_each_window_as_a_segment(load, layout, size, rank, world_size):
    arm, run = load("mixed")
    batches = arm.batches(size, layout, rank, world_size, style="varlen")
    for batch, step in zip(batches[:20], expected_steps(arm, run, layout, size)[:20], strict=True):
        rows = step[rank::world_size]
        expected = [(window.tokens[:-1], window.targets) for row in rows for window in row]
        sizes = [len(ids) for ids, _ in expected]
        if layout == "packed" and (padding := len(rows) * arm.context - sum(sizes)):
            expected.append(([arm.pad_id] * padding, [-100] * padding))
        assert segments(batch) == expected
        assert batch["position_ids"][0, : sum(sizes)].tolist() == [at for size in sizes for at in range(size)]
        assert batch["position_ids"].max(initial=0) < arm.context
        assert "attention_mask" not in batch


def test_pad_to_rounds_up_a_varlen_row(load):
    arm, _ = load("mixed")
    for plain, rounded in zip(*(arm.batches(5, pad_to=to, style="varlen")[:9] for to in (None, 64)), strict=True):
        bounds = plain["cu_seq_lens_q"].tolist()
        assert rounded["cu_seq_lens_q"].tolist() == sorted({*bounds, -(-bounds[-1] // 64) * 64})


def test_evaluation_rows_take_a_style(load):
    rows = load("mixed")[0].validation("tasks")
    for plain, hf, varlen in zip(*(rows.batches(5, style) for style in (None, "hf", "varlen")), strict=True):
        lengths = plain["attention_mask"].sum(axis=1)
        expected = [
            (ids[:n].tolist(), targets[:n].tolist())
            for ids, targets, n in zip(plain["input_ids"], plain["targets"], lengths, strict=True)
        ]
        assert segments(varlen) == expected
        assert hf["attention_mask"].sum(axis=1).tolist() == (lengths + 1).tolist()
        assert hf["labels"][:, 1:].tolist() == plain["targets"].tolist()
        assert [ids[:n].tolist() for ids, n in zip(hf["input_ids"], lengths, strict=True)] == [
            ids for ids, _ in expected
        ]


def test_a_stream_takes_a_style(built):
    arm = pipeline.open_arm("drawn", built)
    for ask in (
        lambda style: arm.batch(3, size=4, style=style),
        lambda style: arm.validation("web").batches(4, style)[0],
    ):
        plain, hf, varlen = map(ask, (None, "hf", "varlen"))
        assert segments(varlen) == list(zip(plain["input_ids"].tolist(), plain["targets"].tolist(), strict=True))
        assert varlen["cu_seq_lens_q"].tolist() == [0, *accumulate([arm.context] * len(plain["targets"]))]
        assert hf["input_ids"].tolist() == np.hstack([plain["input_ids"], plain["targets"][:, -1:]]).tolist()
        assert hf["labels"][:, 1:].tolist() == plain["targets"].tolist() and hf["attention_mask"].all()


def test_a_last_token_that_is_not_scored_stays_padding():
    rows = {"input_ids": [[5, 6], [5, 6]], "targets": [[6, 7], [6, -100]], "attention_mask": [[1, 1], [1, 1]]}
    found = hf_batch({key: np.array(values) for key, values in rows.items()}, pad=9)
    assert {key: array.tolist() for key, array in found.items()} == {
        "input_ids": [[5, 6, 7], [5, 6, 9]],
        "labels": [[-100, 6, 7], [-100, 6, -100]],
        "attention_mask": [[1, 1, 1], [1, 1, 0]],
    }
