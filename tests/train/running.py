"""Very small runs, and reading what they leave."""

import json
import os
import sys

from tests.projects import cli

SETTINGS = """
[train]
preset = "tiny"
width = 16
feed_forward = 32
layers = 1
batch_size = 16
warmup_steps = 2
milestones = 2
eval_rows = 8
device = "cpu"
"""

ARMS = """
[arms.reseeded]
seed = 8
mix = [{ source = "web", pool = "P1" }, { source = "chat", share = 0.2 }]

[arms.stream]
draw = "stream"
crop = false
mix = [{ source = "web", weight = 3 }, { source = "chat", weight = 1 }]

[arms.web-only]
mix = [{ source = "web", pool = "P3" }]
eval = ["chat"]

[arms.withdrawn]
draw = "chunks"
targets = 512
mix = [{ source = "web", weight = 1 }]
phases = [{ start = 256, withdraw = ["all.txt"] }]

[arms.trunk]
targets = 1500
epochs = 3
mix = [{ source = "web", share = 0.8 }, { source = "chat", share = 0.2 }]
train = { schedule = "wsd", decay_steps = 0, batch_size = 4 }

[arms.anneal]
targets = 1500
epochs = 3
mix = [{ source = "web", share = [0.8, 0.8, 0.4] }, { source = "chat", share = [0.2, 0.2, 0.6] }]
train = { schedule = "wsd", decay_steps = 5, batch_size = 4 }
"""

ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def assignments(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def train(root, arm, out, *flags, status=0, **settings):
    return cli(root, "train", arm, "--out", out, *flags, *assignments(settings), status=status)


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def column(run, key):
    return [line[key] for line in lines(run / "metrics.jsonl")]


def checkpoints(run):
    return sorted((run / "checkpoints").glob("step-*"), key=lambda path: int(path.name[5:]))


def metadata(run):
    return json.loads((checkpoints(run)[-1] / "checkpoint.json").read_text(encoding="utf-8"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
