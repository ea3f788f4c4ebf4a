import hashlib
import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import pipeline
from stages.streams.draws import Sampler, draw_below
from stages.tokenize import raw
from tests.loader import oracle
from tests.projects import LICENCE, cli, edit_recipe, make_project, write_jsonl

HERE = Path(__file__).parent
RULES = {1: "sampler_version = 1", 2: "", "aligned": "aligned = true"}


def shard_tokens(number, length):
    return ((np.arange(length) * 40503 + number * 977) % 65536).astype("<u2")


def raw_project(root, sources, settings, source_lines=""):
    """`sources` have a name, a weight and the lengths of their shards. The arm is `stream`."""
    (root / "manifests").mkdir()
    recipe, number = "format = 1\n", 0
    for source in sources:
        for length in source["shards"]:
            shard_tokens(number, length).tofile(root / f"{source['name']}-{number}.bin")
            number += 1
        recipe += f'[sources.{source["name"]}]\nfiles = ["{source["name"]}-*.bin"]\nunit = "tokens"\n'
        recipe += LICENCE + source_lines
    mix = ", ".join(f'{{ source = "{source["name"]}", weight = {source["weight"]} }}' for source in sources)
    (root / "manifests/recipe.toml").write_text(f'{recipe}[arms.stream]\ndraw = "stream"\nmix = [{mix}]\n{settings}\n')
    return root


def prepared(root):
    cli(root, "prepare", "stream")
    return pipeline.open_arm("stream", root)


def whole_rows(batch):
    np.testing.assert_array_equal(batch["input_ids"][:, 1:], batch["targets"][:, :-1])
    return np.column_stack([batch["input_ids"], batch["targets"][:, -1]])


@pytest.mark.parametrize("case", json.loads((HERE / "draws.json").read_text())["draws"])
def test_known_bounded_draws(case):
    words, state = np.random.PCG64(case["entropy"]).random_raw(100), np.zeros(3, np.uint64)
    assert [str(draw_below(words, state, np.uint64(int(case["below"])))) for _ in case["values"]] == case["values"]


@pytest.mark.parametrize(
    ("below", "words", "value"),
    [
        (3, [0xAAAAAAAB], 2),  # the product's low half is 1, the least that is accepted
        (3, [0xAAAAAAAB << 32], 2),  # 0 is rejected
        (2**32, [5 << 32 | 7], 7),  # the largest bound that takes a half
    ],
)
def test_bounded_draws_at_their_edges(below, words, value):
    assert draw_below(np.array([*words, 1 << 31], np.uint64), np.zeros(3, np.uint64), np.uint64(below)) == value


def test_a_pick_that_equals_a_running_share_takes_the_next_entry(monkeypatch):
    words = np.array([2**63 - 1, 0, 2**63, 0, 0, 0], np.uint64)
    monkeypatch.setattr(np.random, "PCG64", lambda entropy: SimpleNamespace(random_raw=lambda count: words))
    assert Sampler([1, 1], [[5], [5]], context=4, version=2, aligned=False).draw([0], 2)[0].tolist() == [0, 1]


LENGTHS = st.integers(6, 9) | st.integers(2**31, 2**32 + 9) | st.integers(6, 2**62)


@given(
    st.lists(st.tuples(st.floats(1e-9, 1e9), st.lists(LENGTHS, min_size=1, max_size=12)), min_size=1, max_size=12),
    st.sampled_from(list(RULES)),
    st.integers(0, 2**64 - 1),
)
@example([(1.0, [2**64 // 3 + 9])], 2, 0)  # a third of its words are rejected, so the first supply runs out
def test_draws_are_the_oracles(entries, rule, seed):
    weights, shards = zip(*entries, strict=True)
    sampler = Sampler(weights, shards, context=4, version=1 if rule == 1 else 2, aligned=rule == "aligned")
    firsts = np.cumsum([0, *map(len, shards)])
    found = [(entry, shard - firsts[entry], offset) for entry, shard, offset in sampler.draw([seed, 1], 20).T.tolist()]
    assert found == oracle.stream_draws(weights, shards, 4, rule, [seed, 1], 20)


@pytest.mark.parametrize("case", json.loads((HERE / "stream.json").read_text())["cases"])
def test_known_batches(tmp_path, monkeypatch, case):
    monkeypatch.setattr(raw, "PART_TOKENS", 15_000)  # so that some rows cross the parts of a file
    settings = f"context = {case['context']}\nseed = {case['seed']}\n{RULES[case['version']]}"
    arm = prepared(raw_project(tmp_path, case["sources"], settings))
    for known in case["batches"]:
        rows = whole_rows(arm.batch(known["step"], known["rank"], known["micro"], size=known["size"]))
        assert rows[: len(known["first_tokens"]), 0].tolist() == known["first_tokens"]
        assert hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest() == known["sha256"]
    assert arm.locked.lock.sampler_version == case["version"]
    cli(tmp_path, "verify", "stream")


def kept_tokens(opened, source, keep):
    """For each input file, the tokens of the documents whose tier passes."""
    shards = opened.artifacts.tokens(source).manifest.shards
    inputs = [shard.input for shard in shards for _ in range(shard.counts["documents"])]
    tiers, files = opened.artifacts.tiers(source).by_document(), {}
    for number, tier, document in zip(inputs, tiers, oracle.sequences(opened, source), strict=True):
        if keep(tier):
            files.setdefault(number, []).extend(token for ids, _ in document for token in ids)
    return files


@pytest.mark.parametrize("rule", RULES)
def test_text_and_raw_shards_together(tmp_path, rule):
    lines = f"""
[sources.raw]
files = ["raw.bin"]
unit = "tokens"
{LICENCE}
[arms.stream]
draw = "stream"
context = 100
holdout_windows = 3
{RULES[rule]}
mix = [
    {{ source = "web", pool = "P1", weight = 2.5 }},
    {{ source = "raw", weight = 1 }},
    {{ source = "chat", weight = 1 }},
]
"""
    root = make_project(tmp_path, lines)
    (np.arange(999) % 200).astype("<u2").tofile(root / "raw.bin")
    write_jsonl(root / "data/web-00.jsonl", [{"text": "too short"}])
    arm = prepared(root)
    assert arm.locked.artifacts.streams("web").manifest.counts["short_files"] == 1

    files = [
        [item for item in kept_tokens(arm.locked, source, lambda tier: tier <= 2).items() if len(item[1]) > 101]
        for source in arm.sources
    ]
    lengths = [[len(tokens) for _, tokens in source] for source in files]
    expected = oracle.stream_draws([2.5, 1, 1], lengths, 100, rule, [7, 5, 1, 2], 200)
    batch, draws = pickle.loads(pickle.dumps(arm)).batch(step=5, rank=1, micro=2, size=200), arm.draws(5, 1, 2, 200)
    assert whole_rows(batch).tolist() == [files[entry][shard][1][at : at + 101] for entry, shard, at in expected]
    assert batch["source"].tolist() == [entry for entry, _, _ in expected]
    assert np.transpose(draws[:3]).tolist() == [[entry, files[entry][shard][0], at] for entry, shard, at in expected]
    lines = [
        [t for document in oracle.sequences(arm.locked, s) for ids, _ in document for t in ids] for s in arm.sources
    ]
    assert [lines[e][start] for e, start in zip(draws.entry, draws.start, strict=True)] == list(
        batch["input_ids"][:, 0]
    )

    for source in "web", "chat":
        held_out = kept_tokens(arm.locked, source, lambda tier: tier == 255).values()
        rows = [row for tokens in held_out for row in oracle.chunks(tokens, 101)[:3] if len(row) == 101]
        holdout = arm.validation(source)
        assert whole_rows(holdout.batches(99)[0]).tolist() == rows
        assert holdout.targets == 100 * len(rows) > 0
        assert holdout.bytes == sum(len(arm.locked.encoder().token_bytes()[t]) for row in rows for t in row[1:])
    assert len(arm.validation("raw")) == len(arm.probe("web")) == 0


ONE = [{"name": "one", "weight": 1, "shards": [40, 17]}]


def test_a_raw_holdout_needs_no_tokenizer(tmp_path):
    raw_project(tmp_path, ONE, "context = 4", 'validation = ["val-*.bin"]\n')
    files = [shard_tokens(7, 1000), shard_tokens(8, 4), shard_tokens(9, 14)]
    for number, tokens in enumerate(files):
        tokens.tofile(tmp_path / f"val-{number}.bin")
    arm = prepared(tmp_path)
    holdout = arm.validation("one")
    expected = np.concatenate([files[0][: 64 * 5], files[2][:10]]).reshape(-1, 5)
    np.testing.assert_array_equal(whole_rows(holdout.batches(100)[0]), expected)
    assert (holdout.targets, holdout.characters, holdout.bytes) == (66 * 4, None, None)
    assert arm.vocab_size == 1 + max(int(np.fromfile(file, "<u2").max()) for file in tmp_path.glob("*.bin"))
    for arguments in [{"step": -1, "size": 2}, {"step": 0, "size": 0}, {"step": 0, "rank": 0.5, "size": 2}]:
        with pytest.raises(pipeline.InputError, match="Give"):
            arm.batch(**arguments)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (bytes(35), "odd size"),
        (bytes(32), "needs 17"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "LFS"),
    ],
)
def test_bad_raw_shards(tmp_path, content, message):
    (raw_project(tmp_path, ONE, "context = 16") / "one-1.bin").write_bytes(content)
    error = cli(tmp_path, "prepare", "stream", "--json", status=2).out
    assert "one-1.bin" in error and message in error
    assert not (tmp_path / "manifests/locks/stream.json").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("context = 16", "context = 16\nsampler_version = 1", "needs 18"),
        ("context = 16", "context = 16\nsampler_version = 3", "sampler_version"),
        ('"one-*.bin"', '"one-*.bin", "one-0.bin"', "twice"),
        *(("weight = 1", f"weight = {weight}", "weight") for weight in ("0", "-1", "nan", "inf")),
    ],
)
def test_bad_recipes(tmp_path, old, new, message):
    edit_recipe(raw_project(tmp_path, ONE, "context = 16"), old, new)
    assert message in cli(tmp_path, "prepare", "stream", "--json", status=2).out


def test_the_lock_pins_shards_and_version(tmp_path):
    digest = prepared(raw_project(tmp_path, ONE, "context = 8")).digest
    edit_recipe(tmp_path, "context = 8", "context = 8\nsampler_version = 1")
    with pytest.raises(pipeline.MismatchError, match="sampler_version"):
        pipeline.open_arm("stream", tmp_path)
    assert cli(tmp_path, "prepare", "stream", "--update", "--json").json["digest"] != digest
    shard_tokens(5, 17).tofile(tmp_path / "one-1.bin")
    assert "one-1.bin" in cli(tmp_path, "prepare", "stream", status=1).err
