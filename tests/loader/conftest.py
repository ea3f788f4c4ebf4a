import random
from functools import cache

import pytest

import pipeline
from tests.loader import oracle
from tests.projects import LICENCE, cli, make_project, sentence, write_jsonl

ARMS = f"""
[sources.tasks]
files = ["data/tasks-*.jsonl"]
unit = "example"
validation = 0.2
{LICENCE}
[sources.exam]
files = ["data/web-0.jsonl"]
validation = ["data/web-1.jsonl"]
{LICENCE}
# A quota comes first, so joined ids are not in the order of the mix.
[arms.mixed]
epochs = 2
context = 30
max_passes = 30
eval = ["exam"]
mix = [
    {{ source = "tasks", share = 0.1 }},
    {{ source = "web", pool = "P3", seed = 5 }},
    {{ source = "chat", share = 0.4, crop = {{ probability = 0.9, minimum = 2 }} }},
    {{ source = "web", pool = "P3", crop = false }},
]

[arms.drawn]
draw = "stream"
crop = false
mix = [{{ source = "web", weight = 1 }}]

# Each epoch has more than one block of the packed layout.
[arms.long]
epochs = 2
context = 3
mix = [{{ source = "web" }}, {{ source = "chat" }}, {{ source = "web" }}]
"""


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    """A synthetic project with all arms built. Tests must leave it as it is."""
    root, rng = make_project(tmp_path_factory.mktemp("loader"), ARMS), random.Random(1)
    for part in range(2):
        tasks = [{"instruction": sentence(rng, 24), "response": sentence(rng, 9)} for _ in range(40)]
        write_jsonl(root / f"data/tasks-{part}.jsonl", tasks)
    cli(root, "prepare", "--all")
    return root


@pytest.fixture(scope="package")
def load(built):
    """By its name, an arm and the oracle's list of its windows."""

    @cache
    def load(name):
        arm = pipeline.open_arm(name, built)
        return arm, oracle.run_windows(arm.locked)

    return load
