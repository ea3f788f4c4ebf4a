"""A synthetic project with an arm of every kind, and plain readers of its input files to check answers against."""

import json
import random

import numpy as np

from tests.projects import LICENCE, make_project, sentence, write_jsonl

HOSTILE = "[bold red]loud[/] :smile: \x1b[2J\x1b]0;title\x07 \x9b31m \u202e end"

EXTRA = f"""
[sources.tasks]
files = ["data/tasks.jsonl"]
unit = "example"
{LICENCE}
[sources.odd]
files = ["data/odd*.jsonl"]
dedup = true
where = [{{ field = "score", min = 1 }}]
on_error = "skip"
overflow = "drop"
{LICENCE}
[sources.raw]
files = ["data/raw-*.bin"]
unit = "tokens"
{LICENCE}
[arms.passes]
epochs = 2
mix = [
    {{ source = "web", pool = "P3" }},
    {{ source = "chat", share = 0.45 }},
    {{ source = "web", pool = "P1", share = 0.2 }},
]

[arms.tuning]
epochs = 2
mix = [{{ source = "tasks" }}, {{ source = "chat", share = 0.3 }}]

[arms.budget]
epochs = 2
targets = 4000
mix = [{{ source = "web", share = [0.9, 0.1] }}, {{ source = "tasks", share = [0.1, 0.9] }}]

[arms.odd]
context = 100
crop = false
mix = [{{ source = "odd" }}]

[arms.stream]
draw = "stream"
mix = [{{ source = "web", pool = "P1", weight = 3 }}, {{ source = "raw", weight = 1 }}]
"""

MAPPED = ["main", "passes", "tuning", "budget"]
LAYOUTS = ["padded", "bucketed", "packed"]


def make_arms(root):
    make_project(root, EXTRA)
    rng = random.Random(5)
    tasks = [{"id": n, "instruction": sentence(rng, 45), "response": sentence(rng, 10)} for n in range(120)]
    write_jsonl(root / "data/tasks.jsonl", tasks)
    odd = [
        {"id": "empty", "text": " ", "score": 1},
        {"id": f"{HOSTILE}\nrow 9", "text": f"{HOSTILE}\nrow 9 is forged", "score": 1},
        {"id": "bad", "text": 5, "score": 1},
        {"id": "twin", "text": "aab aaab", "score": 1},
        {"id": "twin", "text": "aab aaab", "score": 1},
        {"id": "low", "text": "a river", "score": 0},
        {"id": "long", "text": "stone " * 200, "score": 1},
    ]
    write_jsonl(root / "data/odd[b]\x1b[1m.jsonl", odd)
    for part in range(2):
        np.random.default_rng(part).integers(262, 280, 300, dtype="<u2").tofile(root / f"data/raw-{part}.bin")
    return root


def records(root, file):
    return [json.loads(line) for line in (root / file).read_text(encoding="utf-8").split("\n")[:-1]]


def text_of(record):
    if isinstance(record, list):
        return "\n".join(record)
    return record["text"] if "text" in record else f"{record['instruction']}\n{record['response']}"
