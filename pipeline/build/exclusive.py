"""The file lock that keeps builds apart. The system releases it when its holder dies, however that happens."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.observer import Observer
from stages.store.artifacts import Store

BUILD_LOCK = "build.lock"


@contextmanager
def exclusive(store: Store, observer: Observer) -> Iterator[None]:
    """Hold this to add to the store or remove from it. It clears away what killed builds and workers left."""
    from filelock import FileLock, Timeout

    store.root.mkdir(exist_ok=True)
    lock = FileLock(store.root / BUILD_LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        observer.note("Waiting for another build in this project to end.")
        lock.acquire()
    try:
        store.clear_tmp()
        yield
        store.clear_tmp()
    finally:
        lock.release()
