"""One build at a time in a store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipeline.observer import Observer
from stages.errors import InputError
from stages.store.artifacts import Store
from stages.store.file_lock import file_lock

BUILD_LOCK = "build.lock"


@contextmanager
def exclusive(store: Store, observer: Observer) -> Iterator[None]:
    """Hold this to add to the store or remove from it. It clears away what killed builds and workers left."""
    if store.root.is_symlink() and not store.root.exists():
        raise InputError(
            f"{store.root} is a link to {store.root.readlink()}, which does not exist.\n"
            "Mount that disk or make that folder, or remove the link."
        )
    store.root.mkdir(exist_ok=True)
    waiting = "Waiting for another build in this project to end."
    with file_lock(store.root / BUILD_LOCK, lambda: observer.note(waiting)) as held:
        if held:
            store.clear_tmp()
        else:  # builds side by side are safe, as long as none takes another's drafts for leftovers
            observer.warn(f"{store.root} is on a mount without file locks, so builds at one time repeat their work.")
        yield
        if held:
            store.clear_tmp()


def tidy(store: Store) -> None:
    """Clear away what a killed build left, even if nothing is left to build. It waits for no other build."""
    if store.tmp.is_dir():
        with suppress(InputError, OSError), file_lock(store.root / BUILD_LOCK, InputError("busy")) as held:
            if held:
                store.clear_tmp()
