import hashlib
import json
from collections import Counter

import numpy as np
import pytest

import pipeline
from tests.loader import oracle

LAYOUTS = ["padded", "bucketed", "packed"]


def expected_steps(arm, run, layout, size):
    if layout == "packed":
        return oracle.packed(run, size, arm.context)
    return oracle.padded(run, size) if layout == "padded" else oracle.bucketed(run, size, seed=7)


def expected_width(arm, rows, layout, pad_to, hf):
    longest, full = max(sum(len(window.targets) + hf for window in row) for row in rows), arm.context + hf
    if layout == "packed":
        return max(longest, full)
    multiple = pad_to or (8 if layout == "bucketed" else full)
    return min(-(-longest // multiple) * multiple, full)


def as_lists(batch):
    square = [name for name, array in batch.items() if array.ndim == 4]
    assert all(array.dtype == np.int64 and array.flags.c_contiguous for n, array in batch.items() if n not in square)
    return {name: array.tolist() for name, array in batch.items() if name not in square}


@pytest.mark.parametrize("name", ["main", "mixed"])
def test_windows_are_those_of_the_maps(load, name):
    arm, run = load(name)
    for window in run[::3]:
        found = as_lists(arm.window(window.epoch, window.position))
        assert found == {"input_ids": window.tokens[:-1], "targets": window.targets}
    assert arm.window(-1, -1)["targets"].tolist() == run[-1].targets


def test_locate_gives_the_counts_of_the_manifest(load):
    arm, run = load("mixed")
    for epoch, record in enumerate(arm.locked.artifacts.epochs.manifest.epochs):
        located = arm.index.locate(epoch, range(sum(record.windows)))
        assert np.bincount(located.entry, located.targets).tolist() == record.targets
        assert located.size.tolist() == [len(window.targets) for window in run if window.epoch == epoch]
        assert np.bincount(located.entry, located.cropped).astype(bool).tolist() == [False, True, True, False]
        assert located.pass_number[located.entry == 2].max() == record.cursors[2].pass_number


@pytest.mark.parametrize("style", [None, "hf"])
@pytest.mark.parametrize(
    ("name", "size", "layout", "pad_to"),
    [
        *((name, size, layout, None) for name, size in [("mixed", 7), ("main", 1000)] for layout in LAYOUTS),
        ("main", 2, "padded", 8),
        ("main", 3, "bucketed", 1),
    ],
)
def test_batches_are_the_oracles(load, name, size, layout, pad_to, style):
    arm, run = load(name)
    batches, steps = arm.batches(size, layout, pad_to=pad_to, style=style), expected_steps(arm, run, layout, size)
    hf, slots = style == "hf", 0
    for batch, rows in zip(batches, steps, strict=True):
        width = expected_width(arm, rows, layout, pad_to, hf)
        assert as_lists(batch) == oracle.arrays(rows, width, arm.pad_id, is_packed=layout == "packed", hf=hf)
        slots += len(rows) * width
    assert batches.totals() == (len(steps), sum(map(len, steps)), slots)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_order_across_blocks_and_epochs_is_the_oracles(load, layout):
    arm, run = load("long")
    assert min(arm.index.lengths) > 8192
    batches, served = arm.batches(50, layout), []
    for step, rows in enumerate(expected_steps(arm, run, layout, 50)):
        places = list(zip(*(array.tolist() for array in batches.places(step)), strict=True))
        assert places == [(at, window.epoch, window.position) for at, row in enumerate(rows) for window in row]
        assert batches.step_of(*places[0][1:]) == batches.step_of(*places[-1][1:]) == step
        served += [place[1:] for place in places]
    assert sorted(served) == [(window.epoch, window.position) for window in run]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_target_is_served_once(load, layout):
    arm, run = load("mixed")
    served = Counter()
    for batch in arm.batches(64, layout):
        scored = batch["targets"] != -100
        sources = np.broadcast_to(batch["source"].reshape(len(scored), -1), scored.shape)
        served.update(zip(sources[scored].tolist(), batch["targets"][scored].tolist(), strict=True))
    assert served == Counter((window.entry, token) for window in run for token in window.targets if token != -100)
    assert served.total() == sum(sum(epoch.targets.values()) for epoch in arm.locked.lock.epochs)


@pytest.mark.parametrize("style", [None, "hf"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("world_size", [2, 5, 13])
def test_every_world_size_sees_the_same_global_batch(load, layout, world_size, style):
    arm, _ = load("mixed")
    whole = arm.batches(12, layout, style=style)
    ranks = [arm.batches(12, layout, rank, world_size, style=style) for rank in range(world_size)]
    for step in [*range(0, len(whole), 11), -1]:
        for rank, share in enumerate(ranks):
            assert len(share) == len(whole)
            assert share[step].keys() == whole[step].keys()
            for name, array in whole[step].items():
                np.testing.assert_array_equal(share[step][name], array[rank::world_size], strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_step_can_come_first(load, built, layout):
    in_order = [as_lists(batch) for batch in load("main")[0].batches(2, layout)]
    fresh = pipeline.open_arm("main", built).batches(2, layout)
    for step in np.random.RandomState(0).permutation(len(in_order)):
        batch = fresh[step]
        assert as_lists(batch) == in_order[step]
        for array in batch.values():
            array[...] = -1  # a batch is the caller's own
    assert [as_lists(batch) for batch in fresh[100:]] == in_order[100:]
    assert [as_lists(batch) for batch in fresh[::-7][1:]] == in_order[::-7][1:]


def test_golden_windows(golden, shared):
    for name, expected in json.loads((shared / "golden/expected.json").read_text())["arms"].items():
        arm = pipeline.open_arm(name, golden)
        for sample in expected["samples"]:
            window = as_lists(arm.window(sample["epoch"], sample["position"]))
            assert window == {"input_ids": sample["tokens"][:-1], "targets": sample["tokens"][1:]}
            assert arm.sources[arm.index.locate(sample["epoch"], [sample["position"]]).entry[0]] == sample["source"]


@pytest.mark.parametrize(("layout", "most"), [("bucketed", 0.20), ("packed", 0.03)])
def test_golden_padding(golden, layout, most):
    arm = pipeline.open_arm("12k-fresh-s1", golden)
    counts = [(np.sum(batch["targets"] != -100), batch["targets"].size) for batch in arm.batches(512, layout)]
    targets, slots = np.sum(counts, axis=0)
    assert targets == sum(arm.locked.lock.epochs[0].targets.values())
    assert 1 - targets / slots <= most


# Checkpoints resume by step number, so these must never change.
FROZEN = {
    "padded": "400b134347e9990ff34d2d160a6c2f9f712a477404993a5deff6716a4064ee03",
    "bucketed": "caef91ba791e2b80b16ce62465084f896c581f5125c67d37d179e85327f37eb6",
    "packed": "d9a0670a80170253075e5c96947526677adc152b81b5a1748ce322d929931998",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_orders_are_frozen(golden, layout):
    digest = hashlib.sha256()
    for batch in pipeline.open_arm("12k-ep5", golden).batches(200, layout):
        for name in sorted(batch):
            digest.update(f"{name}{batch[name].shape}".encode() + batch[name].astype("<i4").tobytes())
    assert digest.hexdigest() == FROZEN[layout]
