"""What `.ci/matrix` runs under each set of versions, beside the sample and the golden project."""

import hashlib
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.encoders.made import write_byte_level, write_metaspace
from tests.projects import LICENCE, cli, dialogues, web_records, write_jsonl

ROOT = Path(__file__).parents[1]

RECIPE = f"""format = 1

[tokenizers.json]
path = "manifests/tokenizers/json"

[sources.web]
files = ["web.jsonl"]
{LICENCE}
[sources.chat]
files = ["chat.jsonl"]
unit = "example"
{LICENCE}
[arms.main]
tokenizer = "json"
context = 128
seed = 1
mix = [{{ source = "web" }}, {{ source = "chat" }}]
"""
MERGES = [
    ("t", "h"),
    ("th", "e"),
    ("Ġ", "the"),
    ("e", "r"),
    ("v", "er"),
    ("Ġ", "s"),
    ("e", "e"),
    ("å", "¤"),
    ("4", "2"),
]


def versions(lines):
    """The one version that each requirement names, on Python 3.11."""
    found = [Requirement(line) for line in lines if line and not line.startswith("#")]
    active = [item for item in found if not item.marker or item.marker.evaluate({"python_version": "3.11"})]
    return {item.name: Version(specifier.version) for item in active for specifier in item.specifier}


def test_the_oldest_set_is_the_floors_of_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors = versions(project["dependencies"])
    floors["tokenizers"] = versions(project["optional-dependencies"]["hf"])["tokenizers"]
    assert versions((ROOT / ".ci/oldest.txt").read_text().splitlines()) == floors


@pytest.mark.parametrize(
    ("write", "recorded"),
    [
        (lambda folder: write_byte_level(folder, MERGES), "ed50953402aee419de08f7cadff960a4"),
        (write_metaspace, "aa1e0918b151429062763a4853a45595"),
    ],
    ids=["bpe", "unigram"],
)
def test_a_tokenizer_json_gives_the_lock_recorded_under_tokenizers_0_23(tmp_path, write, recorded):
    (tmp_path / "manifests/tokenizers").mkdir(parents=True)
    write(tmp_path / "manifests/tokenizers/json")
    (tmp_path / "manifests/recipe.toml").write_text(RECIPE)
    write_jsonl(tmp_path / "web.jsonl", web_records(0, 200))
    write_jsonl(tmp_path / "chat.jsonl", dialogues(1, 50))
    cli(tmp_path, "prepare", "main")
    assert hashlib.sha256((tmp_path / "manifests/locks/main.json").read_bytes()).hexdigest()[:32] == recorded
