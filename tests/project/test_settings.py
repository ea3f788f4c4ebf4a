"""That each of the recipe's settings reaches its rule: whole builds against SentencePiece and the plain oracle."""

import json

import numpy as np
import pytest
import sentencepiece

from tests import oracle
from tests.projects import cli, dialogues, edit_recipe, small_model, web_records, write_jsonl

MIXES = {
    "own seeds and crops": (
        'mix = [{ source = "chat", share = 0.1, seed = 0 }, { source = "web", pool = "P3", seed = 3, crop = false }]',
        [("chat", 1, 0, (0.3, 4), "0.1"), ("web", 1, 3, None, None)],
    ),
    "one source as base and quota, in phases": (
        'mix = [{ source = "web", pool = "P3" }, { source = "web", share = [0, 0.50000000000000000001] }]'
        "\ncrop = false",
        [("web", 1, 7, None, None), ("web", 3, 7, None, ["0", "0.50000000000000000001"])],
    ),
    "a budget": (
        'targets = 4001\nmix = [{ source = "web", pool = "P1", share = 0.7 }, { source = "chat", share = 0.3 }]',
        [("web", 2, 7, (0.3, 4), "0.7"), ("chat", 1, 7, (0.3, 4), "0.3")],
    ),
}


def encoded(text):
    return [2, *sentencepiece.SentencePieceProcessor(model_proto=small_model()).encode(text), 3]


@pytest.mark.parametrize("case", MIXES)
def test_a_recipe_gives_the_oracles_maps(project, case):
    lines, wanted = MIXES[case]
    edit_recipe(project, "[arms.main]", f"[arms.it]\nepochs = 2\n{lines}\n[arms.main]")
    edit_recipe(project, "validation = 0.1", 'validation = 12\nlabels = { pool = "mine" }\noverflow = "truncate"')
    web = web_records(0, 100) + web_records(1, 100)
    pieces = {"web": [oracle.pieces([record["text"]], "paragraph") for record in web], "chat": dialogues(2, 60)}
    documents = [(record["id"], len("".join(own))) for record, own in zip(web, pieces["web"], strict=True)]
    tiers = {
        "web": oracle.tiers(documents, validation=12, divisors=[1, 3], budget=0.6, probe=5, labels={"pool": "mine"}),
        "chat": [1] * 60,
    }
    entries = []
    for source, max_tier, seed, crop, share in wanted:
        owners = [number for number, own in enumerate(pieces[source]) for _ in own]
        lengths = [len(encoded(piece)) for own in pieces[source] for piece in own]
        windows = oracle.windows(lengths, 32, "truncate" if source == "web" else "split")
        kept = [number for number, window in enumerate(windows) if tiers[source][owners[window[0]]] <= max_tier]
        entries.append({"windows": windows, "kept": kept, "seed": seed, "crop": crop, "share": share, "max_passes": 8})
    expected = oracle.maps(entries, 2, 7, 4001 if "targets" in lines else None)
    epochs = cli(project, "prepare", "it", "--json").json["epochs"]
    assert [np.load(project / epoch["file"]).tolist() for epoch in epochs] == [ids for ids, _ in expected]
    assert [sum(epoch["targets"].values()) for epoch in epochs] == [sum(targets) for _, targets in expected]


@pytest.mark.parametrize(("unit", "texts"), [("document", [" a▁b \nc"]), ("paragraph", ["c"])])
def test_only_paragraphs_and_turns_are_stripped_or_dropped_for_u2581(project, unit, texts):
    edit_recipe(project, 'unit = "turn"\nvalidation = ["data/held-out.jsonl"]', f'unit = "{unit}"')
    edit_recipe(project, "[arms.main]", '[arms.it]\nmix = [{ source = "chat" }]\n[arms.main]')
    write_jsonl(project / "data/chat.jsonl", [{"text": " a▁b \nc"}])
    stage = cli(project, "prepare", "it", "--json").json["stages"][0]
    (shard,) = json.loads((project / stage["path"] / "manifest.json").read_text())["shards"]
    tokens = np.load(project / "artifacts/shards" / shard["key"] / "tokens.npy")
    assert tokens.tolist() == [token for text in texts for token in encoded(text)]
