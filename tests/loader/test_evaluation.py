import io
import json
import random

import numpy as np
import pytest
import sentencepiece

import pipeline
from tests.loader import oracle
from tests.projects import cli, sentence


def held_out_turns(root):
    return [
        turn for line in (root / "data/held-out.jsonl").read_text("utf-8").splitlines() for turn in json.loads(line)
    ]


@pytest.mark.parametrize(
    ("kind", "source", "entry"),
    [
        ("validation", "web", 1),
        ("validation", "chat", 2),
        ("validation", "tasks", 0),
        ("validation", "exam", -1),
        ("probe", "web", 1),
    ],
)
def test_rows_are_the_uncropped_windows_of_their_tier(load, kind, source, entry):
    arm, _ = load("mixed")
    expected = [
        [oracle.Window(0, 0, entry, tokens, targets)]
        for tier, tokens, targets, _ in oracle.source_windows(arm.locked, source)
        if tier == (255 if kind == "validation" else 0) and max(targets) >= 0
    ]
    rows = getattr(arm, kind)(source)
    assert len(rows) == len(expected) > 5
    assert rows.targets == sum(token >= 0 for (window,) in expected for token in window.targets)
    for batch, chunk in zip(rows.batches(5), oracle.chunks(expected, 5), strict=True):
        assert {name: array.tolist() for name, array in batch.items()} == oracle.arrays(chunk, 30, 0)
    spaced = oracle.arrays([expected[at * len(expected) // 3] for at in range(3)], 30, 0)
    assert rows.head(3).batches(5)[0]["targets"].tolist() == spaced["targets"]
    assert (len(rows.head(10**9)), len(rows.head(0))) == (len(rows), 0)


def test_no_rows(load):
    rows = load("mixed")[0].probe("chat")
    assert (len(rows), list(rows.batches(4)), rows.targets, rows.characters, rows.bytes) == (0, [], 0, 0, 0)
    with pytest.raises(pipeline.InputError, match="Did you mean `chat`"):
        load("mixed")[0].validation("chta")


def test_text_counts_are_those_of_the_input(load, built):
    text, rows = "".join(held_out_turns(built)), load("long")[0].validation("chat")
    assert (rows.characters, rows.bytes) == (len(text), len(text.encode()))


def test_only_responses_count_in_examples(load):
    arm, _ = load("mixed")
    rows, encoder = arm.validation("tasks"), arm.locked.encoder()
    text = "".join(encoder.decode(row[row >= 0]) for batch in rows.batches(8) for row in batch["targets"])
    assert (rows.characters, rows.bytes) == (len(text), len(text.encode()))


def test_an_added_space_is_no_text_and_eos_pads_where_there_is_no_pad(project):
    rng, model = random.Random(0), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(sentence(rng) for _ in range(100)),
        model_writer=model,
        vocab_size=320,
        hard_vocab_limit=False,
        byte_fallback=True,
        add_dummy_prefix=True,
        minloglevel=2,
    )
    (project / "manifests/tokenizers/small.model").write_bytes(model.getvalue())
    cli(project, "prepare", "fresh")
    arm, turns = pipeline.open_arm("fresh", project), held_out_turns(project)
    rows, eos = arm.validation("chat"), sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).eos_id()
    assert (rows.characters, rows.bytes) == (len("".join(turns)), len("".join(turns).encode()))
    batch = rows.batches(1000)[0]
    assert np.unique(batch["input_ids"][batch["attention_mask"] == 0]).tolist() == [eos] == [arm.pad_id]
    assert np.sum(batch["targets"] == eos) == len(turns)


def test_golden_characters_are_those_that_the_tiers_count(golden):
    arm = pipeline.open_arm("chatty", golden)
    by_tier = arm.locked.artifacts.tiers("web").manifest.characters_by_tier
    assert (arm.probe("web").characters, arm.validation("web").characters) == (by_tier["0"], by_tier["255"])
