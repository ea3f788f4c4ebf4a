"""The folder of artifacts. Each is written in `tmp/`, synced, and then renamed to `STAGE/KEY`. Light to import.

A cluster runs a task again when its node seems dead, and the first run may still be going. So two runs never write to
the same file, and the one that comes second changes nothing.
"""

import errno
import filecmp
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stages.store.durable import sync_folder, write_synced
from stages.store.manifests import Manifest, decode_manifest, encode_manifest
from stages.store.pins import Pin, pin_bytes
from stages.store.views import MANIFEST, Artifact, view_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike

    from stages.store.npy import ArrayWriter


@dataclass(frozen=True)
class Draft:
    """An artifact in the making. Workers may write into it."""

    folder: Path
    rehearsal: bool

    def writer(self, name: str, dtype: "DTypeLike", length: int, *, bulk: bool = False) -> "ArrayWriter":
        """`bulk` marks a large file that no later stage reads. A rehearsal hashes it and stores nothing."""
        from stages.store.npy import ArrayWriter

        return ArrayWriter(None if bulk and self.rehearsal else self.folder / name, dtype, length)

    def write(
        self, name: str, array: "np.ndarray", *, bulk: bool = False, settling: Iterable[int] | None = None
    ) -> Pin:
        """For tasks: the file enters the draft whole or not at all. For `settling`, see `write_settling`."""
        from stages.store.npy import ArrayWriter, write_settling

        stored = not (bulk and self.rehearsal)
        partial = self.folder.with_name(secrets.token_hex(8))
        try:
            if settling is None:
                writer = ArrayWriter(partial if stored else None, array.dtype.newbyteorder("<"), len(array))
                writer.write(array)
                pin = writer.finish()
            else:
                pin = write_settling(partial if stored else None, array, settling)
            if stored:
                partial.replace(self.folder / name)
            return pin
        finally:
            partial.unlink(missing_ok=True)

    def seal(self, manifest: Manifest) -> Pin:
        data = encode_manifest(manifest)
        write_synced(self.folder / MANIFEST, data)
        return pin_bytes(data)


def _holds_the_same(folder: Path, draft: Draft) -> bool:
    names = [path.name for path in draft.folder.iterdir()]
    return filecmp.cmpfiles(draft.folder, folder, names, shallow=False)[0] == names


@dataclass(frozen=True)
class Store:
    root: Path
    rehearsal: bool = False  # true of the scratch store of `verify`, which hashes bulk files and does not keep them

    @property
    def tmp(self) -> Path:
        return self.root / "tmp"

    @property
    def incoming(self) -> Path:
        """Where `pull` gathers its downloads."""
        return self.root / "incoming"

    def folder(self, stage: str, key: str) -> Path:
        return self.root / stage / key

    def keys(self, stage: str) -> list[str]:
        folder = self.root / stage
        return sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []

    def read(self, stage: str, key: str, sha256: str | None = None) -> Artifact[Manifest] | None:
        """The artifact, if its manifest is whole and has the given digest. Its other files are not looked at."""
        folder = self.folder(stage, key)
        try:
            data = (folder / MANIFEST).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        pin = pin_bytes(data)
        if sha256 not in (None, pin.sha256):
            return None
        manifest = decode_manifest(data, pinned=sha256 is not None)
        return None if manifest is None else view_of(folder, manifest, pin)

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        folder = self.tmp / secrets.token_hex(8)
        folder.mkdir(parents=True)
        try:
            yield Draft(folder, self.rehearsal)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, draft: Draft, stage: str, key: str) -> Path:
        """Move a sealed draft into place. An equal artifact there stays, as it may be in use. Any other is replaced."""
        folder = self.folder(stage, key)
        sync_folder(draft.folder)
        folder.parent.mkdir(exist_ok=True)
        while True:
            try:
                draft.folder.rename(folder)
                break
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                    raise
            if _holds_the_same(folder, draft):
                break
            self.discard(folder)
        sync_folder(folder.parent)
        return folder

    def discard(self, folder: Path) -> None:
        """Remove an artifact in one step, so that a crash cannot leave a part of it."""
        if os.path.lexists(folder):
            with self.draft() as trash, suppress(FileNotFoundError):
                folder.rename(trash.folder / folder.name)

    def clear_tmp(self) -> None:
        """Remove what killed builds left. A draft is renamed first, so that a task that outlived its build cannot
        publish what remains of it."""
        for leftover in list(self.tmp.iterdir()) if self.tmp.is_dir() else ():
            with suppress(OSError):
                leftover.rename(self.tmp / secrets.token_hex(8))
        shutil.rmtree(self.tmp, ignore_errors=True)
