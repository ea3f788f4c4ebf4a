"""Opening an arm. It costs a `stat` of each artifact, and a hash of those that changed since they were last hashed."""

import os
import pkgutil
from typing import TYPE_CHECKING

from pipeline.project.folder import Project
from pipeline.project.locked_arm import LockedArm, open_locked, require_lock
from stages.errors import MismatchError

if TYPE_CHECKING:
    from pipeline.kinds.maps.rows import Arm
    from pipeline.kinds.stream.rows import StreamArm


def open_arm(name: str, root: str | os.PathLike[str] | None = None) -> "Arm | StreamArm":
    """A prepared arm of the project at `root`, or else of the nearest one at or above the current folder.

    Raises `MismatchError` if its recipe or artifacts do not match its lock, and `InputError` if it is not prepared.
    """
    return load_arm(open_locked(Project.find(root), name))


def load_arm(locked: LockedArm) -> "Arm | StreamArm":
    """Internal."""
    return pkgutil.resolve_name(locked.kind.ROWS)(locked)


def reopen(root: str, name: str, digest: str) -> "Arm | StreamArm":
    """Internal: what a pickled arm calls."""
    project = Project.find(root)
    found = require_lock(project, name).digest
    if found != digest:
        raise MismatchError(
            f"Arm `{name}` has changed since it was opened: its digest was {digest[:12]}, and is now {found[:12]}.\n"
            "Restore its recipe and lock, or open it again to read the new data."
        )
    return load_arm(open_locked(project, name))
