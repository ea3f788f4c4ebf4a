import hashlib
import shutil
from contextlib import contextmanager

import numpy as np

from pipeline.observer import Observer
from tests.projects import LICENCE

RAW_RECIPE = f"""format = 1

[sources.raw]
files = ["data/*.bin"]
unit = "tokens"
{LICENCE}
[arms.stream]
draw = "stream"
context = 16
seed = 1
mix = [{{ source = "raw", weight = 1 }}]
"""


def make_raw_project(root, sizes):
    """Large artifacts at little cost: one file of random tokens for each size in bytes."""
    (root / "manifests").mkdir(parents=True)
    (root / "data").mkdir()
    (root / "manifests/recipe.toml").write_text(RAW_RECIPE)
    for number, size in enumerate(sizes):
        (root / f"data/{number:02}.bin").write_bytes(np.random.default_rng(number).bytes(size))
    return root


def clone(root, target):
    """What version control would bring to another machine."""
    shutil.copytree(root / "manifests", target / "manifests")
    return target


def read_from(root, prefix):
    """Make the recipe's globs start with `prefix` in place of `data`."""
    recipe = root / "manifests/recipe.toml"
    recipe.write_text(recipe.read_text().replace('"data/', f'"{prefix}/'))


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def published(root):
    """The digest of each file of each artifact."""
    files = [path for path in (root / "artifacts").glob("*/*/*") if path.parts[-3] not in (".epochmap", "layouts")]
    return {str(path.relative_to(root)): sha256(path) for path in files}


def object_name(digest):
    return f"sha256/{digest[:2]}/{digest}"


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


class When(Observer):
    """Does something, once, when a task with this label has got so far."""

    def __init__(self, label, done, action):
        self.label, self.done, self.action = label, done, action

    @contextmanager
    def task(self, label, unit):
        def progress(done, total):
            if label == self.label and done >= self.done and self.action:
                action, self.action = self.action, None
                action()

        yield progress
