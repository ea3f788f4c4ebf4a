"""Recognizes the small pointer that a clone holds in place of a file kept in Git LFS. Light to import."""

import re
from pathlib import Path

from stages.errors import InputError

_POINTER = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n(ext-.*\n)*oid ")


def refuse_lfs_pointer(path: Path, name: str | None = None) -> None:
    """Raise if the file is a pointer. The message calls it `name`, or else by its path."""
    with open(path, "rb") as stream:
        if _POINTER.match(stream.read(512)):
            raise InputError(
                f"{name or path} is a Git LFS pointer, not the file itself.\nFetch it with `git lfs pull`."
            )
