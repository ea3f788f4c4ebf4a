"""The empty store in which `verify` rebuilds. It lies in `artifacts/`, so that a cluster's nodes see it."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from stages.store.artifacts import Store
from stages.store.file_lock import file_lock

IN_USE = "in-use.lock"  # held for as long as the folder is needed, so that `clean` can tell it from a leftover
SCRATCH = re.compile(r"verify-\w{8}")


@contextlib.contextmanager
def scratch_store(store: Store) -> Iterator[Store]:
    parent = store.scratch
    made = [folder for folder in (parent, parent.parent, store.root) if not folder.exists()]
    try:
        parent.mkdir(parents=True, exist_ok=True)
        temporary = tempfile.TemporaryDirectory(prefix="verify-", dir=parent, ignore_cleanup_errors=True)
    except OSError:  # a read-only project can be verified too
        temporary = tempfile.TemporaryDirectory(prefix="pipeline-verify-", ignore_cleanup_errors=True)
    try:
        with temporary as folder, file_lock(Path(folder, IN_USE), if_busy=lambda: None):
            yield Store(Path(folder), rehearsal=True)
    finally:
        for empty in made:
            with contextlib.suppress(OSError):
                empty.rmdir()
