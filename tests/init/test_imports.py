import hashlib
import json

import numpy as np
import pytest

import pipeline
from tests.init.starting import DECLARED, PROJECT, init, prepare_all, recipe, write_json
from tests.projects import dialogues, edit_recipe, web_records, write_jsonl

LICENCE = {
    "source": "a test",
    "origin": "synthetic",
    "license": "CC0-1.0",
    "license_url": "https://creativecommons.org/publicdomain/zero/1.0/",
    "redistribution": "allowed",
}


@pytest.fixture
def datasets(here):
    write_jsonl(here / "lists/data/a.jsonl", [*web_records(0, 30), {"prompt": "a", "completion": "river"}])
    write_jsonl(here / "lists/data/b.jsonl", dialogues(1, 20))
    return [{"id": "org/web.v1", "path": "data/a.jsonl"} | LICENCE, {"id": "talk", "path": "data/b.jsonl"} | LICENCE]


def import_registry(here, datasets, *arguments, status=0):
    write_json(here / "lists/registry.json", {"datasets": datasets})
    return init("--registry", "lists/registry.json", *arguments, status=status)


def test_a_registry_becomes_sources_with_their_licences(here, datasets):
    import_registry(here, datasets)
    counts = prepare_all()["12k-full"]["sources"]
    assert {name: source["documents"] for name, source in counts.items()} == {"org/web.v1": 31, "talk": 20}
    assert recipe()["sources"]["org/web.v1"].items() >= LICENCE.items()


def test_only_the_chosen_datasets_pass_the_gate(here, datasets):
    datasets[0]["license"] = "Proprietary"
    assert "`org/web.v1`" in import_registry(here, datasets, status=2).err
    assert "Did you mean `talk`" in import_registry(here, datasets, "--dataset", "tolk", status=2).err
    import_registry(here, datasets, "--dataset", "talk")
    assert list(recipe()["sources"]) == ["talk"]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"origin": None}, "`origin`"),
        ({"id": "talk"}, "twice"),
        ({"path": "data/gone.jsonl"}, "matches no file"),
        ({"path": 3}, "datasets[0].path"),
    ],
)
def test_a_wrong_registry(here, datasets, edit, words):
    assert words in import_registry(here, [datasets[0] | edit, datasets[1]], status=2).err


def write_shard(path, number, length):
    path.parent.mkdir(exist_ok=True)
    ((np.arange(length) * 40503 + number * 977) % 65536).astype("<u2").tofile(path)


@pytest.mark.parametrize("version", [1, 2])
def test_an_imported_mix_draws_the_golden_rows(here, shared, version):
    cases = json.loads((shared / "golden/stream.json").read_text())["cases"]
    case = next(case for case in cases if case["version"] == version and not case.get("aligned"))
    sources, number = {}, 0
    for source in case["sources"]:
        sources[source["name"]] = {"weight": source["weight"], "files": []}
        for length in source["shards"]:
            sources[source["name"]]["files"].append(f"{99 - number}.bin")  # the listed order counts, not the names'
            write_shard(here / f"old/{99 - number}.bin", number, length)
            number += 1
    write_json(here / "old/mix.json", {"sources": sources, "sampler_version": version})
    init("--mix", "old/mix.json", *DECLARED)
    edit_recipe(PROJECT, "seed = 1591996171", f"seed = {case['seed']}")
    edit_recipe(PROJECT, "context = 128", f"context = {case['context']}")
    prepare_all()
    arm = pipeline.open_arm("mix", root=PROJECT)
    for expected in case["batches"]:
        batch = arm.batch(**{key: expected[key] for key in ("step", "rank", "micro", "size")})
        rows = np.hstack([batch["input_ids"], batch["targets"][:, -1:]]).astype("<i8")
        assert hashlib.sha256(rows.tobytes()).hexdigest() == expected["sha256"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_short_shard_shortens_the_context(here, version):
    write_shard(here / "a.bin", 0, 40)
    write_json(
        here / "mix.json", {"sources": {"a": {"weight": 1, "files": "*.bin"} | LICENCE}, "sampler_version": version}
    )
    assert "only 40 tokens" in init("--mix", "mix.json").err
    assert list(prepare_all()) == ["mix"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"sources": {"a": {"weight": 0, "files": ["a.bin"]}}}', "positive, finite"),
        ('{"sources": {"a": {"weight": NaN, "files": ["a.bin"]}}}', "positive, finite"),
        ('{"sources": {"a": {"weight": 1, "files": ["a.bin", "a.*"]}}}', "matched twice"),
        ('{"sources": {"a": {"weight": 1, "files": ["odd.bin"]}}}', "odd size"),
        ('{"sources": {"a": {"weight": 1, "files": []}}}', "no files"),
        ('{"sources": {"a": {"weight": 1, "files": ["a.bin"]}}, "sampler_version": 3}', "sampler_version"),
        ('{"sources": {"a": {}, "a": {}}}', "comes twice"),
        ('{"sources": ', "cannot be imported"),
    ],
)
def test_a_wrong_mix(here, text, words):
    write_shard(here / "a.bin", 0, 400)
    (here / "odd.bin").write_bytes(bytes(401))
    (here / "mix.json").write_text(text)
    assert words in init("--mix", "mix.json", *DECLARED, status=2).err
