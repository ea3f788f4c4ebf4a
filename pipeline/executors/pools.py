"""Thread and process pools, and the choice among the executors. All run the same tasks, so the choice changes no byte.

with Engine(workers=4).open(store, input_bytes) as executor:
    results = list(executor.map(function, tasks))  # in the order of `tasks`
"""

import atexit
import gc
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Self, TypeVar

from stages.cores import core_count
from stages.errors import PipelineError
from stages.stage import Executor
from stages.store.artifacts import Store

T = TypeVar("T")
R = TypeVar("R")

# Kernels, Arrow and hashing release the GIL, so a few threads keep their cores busy and start at once. Many would
# queue for the little that holds it, and then processes repay their second of start-up.
_MOST_THREADS = 4
_SPARE_THREADS = 2  # they run while others wait for the disk
_WORTH_PROCESSES_BYTES = 256 << 20
_WORTH_PROCESSES_UNDER_GIL_BYTES = 8 << 20  # for work that holds the GIL, where threads share one core


def scan_threads() -> int:
    """Return how many threads suit a scan that is made of many short kernel calls."""
    return min(core_count(), _MOST_THREADS)


class _Pool:
    def __init__(self, pool: futures.Executor, workers: int, ahead: int | None = None) -> None:
        self._pool = pool
        self.workers = workers
        self._ahead = ahead or 2 * workers  # a task may hold 16 MiB of text, so only a few are submitted ahead

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown(wait=kind is not KeyboardInterrupt, cancel_futures=True)

    def _submit(self, function: Callable[[T], R], task: T) -> futures.Future[R]:
        return self._pool.submit(function, task)

    def warm_up(self, function: Callable[[T], object], task: T) -> None:
        """Submit a task once for each worker. Nobody waits for it, or learns whether it failed."""
        for _ in range(self.workers):
            self._submit(function, task)

    def map(self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
        running: deque[futures.Future[R]] = deque()
        try:
            for task in tasks:
                running.append(self._submit(function, task))
                while running and (len(running) > self._ahead or running[0].done()):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except Exception as error:
            # No task may still be writing when the caller clears up.
            futures.wait([future for future in running if not future.cancel()])
            if isinstance(error, futures.BrokenExecutor):
                raise PipelineError(
                    "A worker died, perhaps for lack of memory.\n"
                    "Run the command again, with fewer `--workers` if it recurs. Finished tasks are kept."
                ) from None
            raise


class Threads(_Pool):
    def __init__(self, workers: int, ahead: int | None = None) -> None:
        super().__init__(futures.ThreadPoolExecutor(workers), workers, ahead)


def _start_worker() -> None:
    """Make a worker process exit when its parent does, and look for garbage as seldom as the command line does."""
    import multiprocessing

    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    def wait_and_exit() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()


class Processes(_Pool):
    def __init__(self, workers: int) -> None:
        import multiprocessing

        pool = futures.ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_start_worker)
        super().__init__(pool, workers)
        self._processes = pool._processes  # the public way to kill them needs Python 3.14
        self._starter = futures.ThreadPoolExecutor(
            1, initializer=signal.pthread_sigmask, initargs=(signal.SIG_BLOCK, [signal.SIGINT])
        )

    def _submit(self, function: Callable[[T], R], task: T) -> futures.Future[R]:
        """Submit on a thread that blocks SIGINT, because workers start here.

        They inherit the mask, so Ctrl-C reaches only this process, and it never leaves a worker half started.
        """
        return self._starter.submit(self._pool.submit, function, task).result()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._starter.shutdown(cancel_futures=True)
        if kind is not KeyboardInterrupt:
            return super().__exit__(kind)
        for process in list(self._processes.values()):
            process.kill()
        # Shutting down frees the pool's semaphores, but never ends if a worker was halfway through sending a result.
        closing = threading.Thread(target=self._pool.shutdown, daemon=True)
        closing.start()
        closing.join(1)


class Joined(_Pool):
    """Worker processes, and this process as one more. It has started already, so it works while they start."""

    def __init__(self, others: _Pool) -> None:
        super().__init__(futures.ThreadPoolExecutor(others.workers + 1), others.workers + 1)
        self._others, self._working_here = others, threading.Lock()

    def warm_up(self, function: Callable[[T], object], task: T) -> None:
        self._others.warm_up(function, task)

    def _run(self, function: Callable[[T], R], task: T) -> R:
        if not self._working_here.acquire(blocking=False):
            return self._others._submit(function, task).result()
        try:
            return function(task)
        finally:
            self._working_here.release()

    def _submit(self, function: Callable[[T], R], task: T) -> futures.Future[R]:
        return self._pool.submit(self._run, function, task)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        super().__exit__(kind)
        self._others.__exit__(kind)


@dataclass(frozen=True)
class Engine:
    """Where the user wants tasks to run."""

    workers: int | None = None  # all cores unless given
    ray: str | None = None  # the address of a cluster, or `local` to start one

    def uses_processes(self, input_bytes: int, wants_processes: bool = False) -> bool:
        """Tell whether a stage of this size repays starting processes on this machine."""
        workers = self.workers or core_count()
        return self.ray is None and (
            (workers > _MOST_THREADS and input_bytes >= _WORTH_PROCESSES_BYTES)
            or (workers > 1 and wants_processes and input_bytes >= _WORTH_PROCESSES_UNDER_GIL_BYTES)
        )

    def open(self, store: Store, input_bytes: int, wants_processes: bool = False) -> AbstractContextManager[Executor]:
        if self.ray is not None:
            from pipeline.executors.ray_cluster import open_cluster

            return open_cluster(self.ray, store, self.workers or (core_count() if self.ray == "local" else None))
        workers = self.workers or core_count()
        if self.uses_processes(input_bytes, wants_processes):
            # Many workers would wait for their tasks while this process holds its GIL for one of its own.
            return Joined(Processes(workers - 1)) if 1 < workers <= _MOST_THREADS else Processes(workers)
        return Threads(self.workers or workers + _SPARE_THREADS)


@dataclass(frozen=True)
class Workers:
    """The executors of one command. Each starts when a stage first needs it, and then serves the later stages too."""

    engine: Engine
    store: Store
    resources: ExitStack  # stops them
    _started: dict[bool, Executor] = field(default_factory=dict)  # by whether it uses processes

    def for_stage(self, input_bytes: int, wants_processes: bool) -> Executor:
        kind = self.engine.uses_processes(input_bytes, wants_processes)
        if kind not in self._started:
            executor = self.engine.open(self.store, input_bytes, wants_processes)
            self._started[kind] = self.resources.enter_context(executor)
        return self._started[kind]

    def start_processes(self, input_bytes: int, function: Callable[[T], object], task: T) -> None:
        """If a stage of this size that wants processes would get them, start them now and warm them up with a task."""
        pool = self.for_stage(input_bytes, True) if self.engine.uses_processes(input_bytes, True) else None
        if isinstance(pool, _Pool):
            pool.warm_up(function, task)
