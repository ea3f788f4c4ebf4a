"""Writing files so that neither a crash nor a power cut leaves half of one visible."""

import errno
import glob
import os
import secrets
from contextlib import suppress
from pathlib import Path

# How mounts such as SMB, WSL's and many of FUSE say that they cannot sync a folder. A full or failing disk is not here.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EBADF, errno.EACCES, errno.EPERM)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder last, where the mount can."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def write_synced(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        while True:
            write_synced(temporary, data)
            with suppress(FileNotFoundError):  # another writer of this file took ours for a leftover
                temporary.replace(path)
                break
    finally:
        temporary.unlink(missing_ok=True)
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):  # of writers that were killed
        leftover.unlink(missing_ok=True)
    sync_folder(path.parent)
