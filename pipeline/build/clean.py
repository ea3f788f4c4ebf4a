"""`clean`: remove the artifacts that no lock needs, and what killed commands left.

It reads locks and manifests, hashes nothing, and holds the build lock throughout.
"""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from pipeline.build.exclusive import BUILD_LOCK
from pipeline.build.scratch import IN_USE, scratch_root
from pipeline.project.disk_use import LAYOUTS, Needs, bytes_under
from pipeline.project.folder import Project
from pipeline.project.lock import read_lock_file
from pipeline.recipe.globs import AbsentError, expand, match
from stages.errors import InputError
from stages.stage import STAGES
from stages.store.artifacts import Store
from stages.store.durable import replace_file
from stages.store.file_lock import file_lock

Kind = Literal["unlocked", "leftover"]

_KEY = re.compile(r"[0-9a-f]{32}(-\d+)?|[0-9a-f]{64}")
_SETTLED_SECONDS = 60  # something younger may belong to a command that is just starting


class Removal(msgspec.Struct):
    path: str
    kind: Kind
    bytes: int


class Cleaned(msgspec.Struct):
    dry_run: bool
    removed: list[Removal]
    bytes: int


def _needed(project: Project) -> set[Path]:
    needs, folders = Needs(project), set()
    for arm in project.locked_arms():
        try:
            folders |= needs.of(read_lock_file(project.lock_path(arm)))
        except (InputError, OSError) as error:
            raise InputError(
                f"Nothing was removed, since a lock cannot be read to see what it needs.\n{error}"
            ) from None
    return folders


def _inputs_and_their_folders(project: Project) -> set[Path]:
    """Each file that the recipe names, both as named and with links resolved, and all folders above these."""
    files: list[Path] = []
    for source in project.recipe.sources.values():
        for pattern in (pattern for globs in source.globs.values() for pattern in globs):
            with contextlib.suppress(AbsentError):
                files += match(pattern, project.root).values()
    for tokenizer in project.recipe.tokenizers.values():
        with contextlib.suppress(AbsentError):
            files.append(project.root / expand(tokenizer.path))
    places = {place for file in files for place in (file.parent.resolve() / file.name, file.resolve())}
    return places | {parent for place in places for parent in place.parents}


def _children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.is_symlink()) if folder.is_dir() else []


def _is_settled(path: Path) -> bool:
    return time.time() - path.stat().st_mtime > _SETTLED_SECONDS


def _is_abandoned(scratch: Path) -> bool:
    """Whether the `verify` that made this folder has died."""
    try:
        names = os.listdir(scratch)
        if set(names) <= {IN_USE} and not _is_settled(scratch):
            return False
        if IN_USE in names:
            with file_lock(scratch / IN_USE, BlockingIOError()):
                pass
    except OSError:
        return False
    return True


def _candidates(store: Store, needed: set[Path]) -> Iterator[tuple[Path, Kind]]:
    for stage in (LAYOUTS, *reversed(STAGES), "shards"):  # an artifact goes before those that it reads
        for folder in _children(store.root / stage):
            if _KEY.fullmatch(folder.name) and folder.is_dir() and folder not in needed:
                yield folder, "unlocked"
    for draft in _children(store.tmp):
        yield draft, "leftover"
    for download in _children(store.incoming):  # a live `pull` would hold the build lock
        if _KEY.fullmatch(download.name):
            yield download, "leftover"
    for scratch in _children(scratch_root(store)):
        if scratch.name.startswith("tmp") and _is_abandoned(scratch):
            yield scratch, "leftover"
    for file in store.root.glob(".digests.json.*.tmp"):
        with contextlib.suppress(FileNotFoundError):
            if _is_settled(file):
                yield file, "leftover"


def _remove(store: Store, path: Path, kind: Kind) -> None:
    if kind == "unlocked":
        store.discard(path)
    elif path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _forget_removed_files(store: Store) -> None:
    file = store.root / "digests.json"
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):  # it only saves time
        known = msgspec.json.decode(file.read_bytes(), type=dict[str, msgspec.Raw])
        ours = f"{store.root}{os.sep}"
        kept = {path: entry for path, entry in known.items() if not path.startswith(ours) or os.path.exists(path)}
        if len(kept) < len(known):
            replace_file(file, msgspec.json.encode(kept))


def clean(project: Project, *, dry_run: bool = False) -> Cleaned:
    store, inputs = project.store, _inputs_and_their_folders(project)
    if not store.root.is_dir():
        return Cleaned(dry_run, [], 0)
    removed = []
    busy = "A build is in progress in this project, so nothing was removed.\nRun `pipeline clean` when it has ended."
    # Not `exclusive`, which would wait, and would clear `tmp/` even in a dry run.
    with file_lock(store.root / BUILD_LOCK, InputError(busy)):
        for path, kind in list(_candidates(store, _needed(project))):
            if path.resolve() not in inputs:
                removed.append(Removal(project.relative(path), kind, bytes_under(path)))
                if not dry_run:
                    _remove(store, path, kind)
        if not dry_run:
            _forget_removed_files(store)
    return Cleaned(dry_run, removed, sum(removal.bytes for removal in removed))
