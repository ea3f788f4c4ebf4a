"""Opening an arm. It costs a `stat` of each artifact, and a hash of those that changed since they were last hashed."""

import os
from typing import Any

from pipeline.loader.arguments import ArgumentError
from pipeline.loader.base import BaseArm, rows_class
from pipeline.loader.from_url import open_from_url
from pipeline.project.folder import Project
from pipeline.project.locked_arm import LockedArm, open_locked


def open_arm(
    name: str,
    root: str | os.PathLike[str] | None = None,
    *,
    url: str | os.PathLike[str] | None = None,
    cache_bytes: int | None = None,
) -> Any:
    """A prepared arm of the project at `root`, or else of the nearest one at or above the current folder.

        arm = pipeline.open_arm("base")
        for batch in arm.batches(32):
            batch["input_ids"], batch["targets"]  # int64[32, arm.context]

    The recipe's `draw` decides the arm's class: a stream has `batch(step, size=32)` in place of `batches`.
    Raises `MismatchError` if its recipe or artifacts do not match its lock, and `InputError` if it is not prepared.

    With `url`, an arm with `spool = true` is streamed from where `push` put it, and needs no artifacts here. The
    processes of this project share a cache of at most `cache_bytes` on disk, by default 1 GiB.
    """
    if url is not None:
        return open_from_url(Project.find(root), name, os.fspath(url), cache_bytes)
    if cache_bytes is not None:
        raise ArgumentError("`cache_bytes` limits what is fetched from `url`. Give that too, or leave it out.")
    return load_arm(open_locked(Project.find(root), name, for_rows=True))


def load_arm(locked: LockedArm) -> BaseArm:
    return rows_class(locked)(locked)
