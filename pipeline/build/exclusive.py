"""One build at a time in a store."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.observer import Observer
from stages.store.artifacts import Store
from stages.store.file_lock import file_lock

BUILD_LOCK = "build.lock"


@contextmanager
def exclusive(store: Store, observer: Observer) -> Iterator[None]:
    """Hold this to add to the store or remove from it. It clears away what killed builds and workers left."""
    store.root.mkdir(exist_ok=True)
    with file_lock(store.root / BUILD_LOCK, lambda: observer.note("Waiting for another build in this project to end.")):
        store.clear_tmp()
        yield
        store.clear_tmp()
