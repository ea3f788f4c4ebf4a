"""`init`: a new project from the sample, from a user's files, from a registry or from a mix of raw shards.

Everything is worked out first and written last, so a failure leaves nothing behind.
"""

import os
import tempfile
import tomllib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from pipeline.init.git_files import git_files
from pipeline.init.licences import Ask
from pipeline.init.new_files import refuse_existing, write_new
from pipeline.init.request import Request
from pipeline.init.sample import sample_files
from pipeline.observer import Observer
from pipeline.project.folder import RECIPE
from pipeline.recipe.json_schema import SCHEMA_FILE, recipe_schema

_WAY_OUT = "Give `init` another folder, or move that file away."


@dataclass(frozen=True)
class NewProject:
    root: str
    files: list[str]
    arms: list[str]


def _sample_project() -> dict[str, bytes]:
    """Its tokenizers are packaged, since another version of SentencePiece would train other bytes."""
    packaged = resources.files("pipeline.init") / "packaged"
    models = {f"manifests/tokenizers/{name}": (packaged / name).read_bytes() for name in ("12k.model", "8k.model")}
    return sample_files() | models | {RECIPE.as_posix(): (packaged / "recipe.toml").read_bytes()}


def init(request: Request, ask: Ask | None, observer: Observer) -> NewProject:
    request.check()
    root = request.root
    refuse_existing(root, [RECIPE.as_posix()], _WAY_OUT)
    if request.is_sample:
        files = _sample_project()
    else:
        from pipeline.init.own_data import own_project

        with tempfile.TemporaryDirectory() as scratch:
            files = own_project(request, ask, Path(scratch), observer)
    if not os.path.lexists(root / SCHEMA_FILE):
        files[SCHEMA_FILE] = recipe_schema()
    for_git, warnings = git_files(root)
    files = for_git | files
    write_new(root, files, _WAY_OUT)
    for warning in warnings:
        observer.warn(warning)
    return NewProject(str(root), list(files), list(tomllib.loads(files[RECIPE.as_posix()].decode())["arms"]))
