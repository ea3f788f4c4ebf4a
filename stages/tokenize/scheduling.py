"""Running a function on every part of some input files, on an executor.

Where parts begin is a fixed rule. Which process finds them affects only speed: a file that is small beside the work
still to do goes to one worker whole, and a larger one is cut here, so that all workers share it.

A file behind a URL is fetched by the process that cuts it, and the copy is removed once its parts are done.
"""

import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from stages.errors import InputError
from stages.files.inputs import InputFile, RemoteFile
from stages.stage import Work
from stages.tokenize.readers.settings import ReadSettings

R = TypeVar("R")
_SMALL_FILE_BYTES = 1 << 20
_SMALL_OBJECT_BYTES = 16 << 20
_FILES_PER_WORKER = 8


@dataclass(frozen=True)
class FileJob(Generic[R]):
    file: InputFile
    settings: ReadSettings
    function: Callable[[Any], R]  # takes a part
    skip: frozenset[int] = frozenset()  # parts that are done already
    cutter: Callable[[InputFile], Iterator[Any]] | None = None  # in place of the readers

    def parts(self) -> Iterator[Any]:
        if self.cutter:
            parts = self.cutter(self.file)
        else:
            from stages.tokenize.readers.files import cut

            parts = cut(self.file.path, self.file.name, self.settings)
        return (part for part in parts if part.index not in self.skip)

    def local(self, folder: Path) -> "FileJob[R]":
        """Itself, or for a file behind a URL the same job on a new copy in `folder`."""
        if not isinstance(self.file, RemoteFile):
            return self
        folder.mkdir(exist_ok=True)
        return replace(self, file=self.file.fetch(folder / secrets.token_hex(8)))


@dataclass(frozen=True)
class _Task(Generic[R]):
    number: int  # of the job
    job: FileJob[R]
    part: Any | None  # None for the whole file
    copies: Path  # the folder for fetched files


def _run(task: _Task[R]) -> tuple[int, float, list[R]]:
    """The job's number, the fraction of its file that is now done, and a result for each part."""
    job = task.job.local(task.copies)
    results = [job.function(part) for part in (job.parts() if task.part is None else [task.part])]
    job.file.check_unchanged()
    if job is not task.job:
        job.file.path.unlink()
    return task.number, 1.0 if task.part is None or task.part.last else task.part.progress, results


def _tasks(jobs: Sequence[FileJob[R]], workers: int, copies: Path, fetched: dict[int, Path]) -> Iterator[_Task[R]]:
    """Records in `fetched`, by job number, the copies that this process makes."""
    total = bytes_left = sum(job.file.pin.size for job in jobs)
    for number, job in enumerate(jobs):
        size = job.file.pin.size
        if isinstance(job.file, RemoteFile):  # workers fetch in parallel, but this process one file at a time
            whole = size <= max(_SMALL_OBJECT_BYTES, total // workers)
        else:
            whole = size <= max(_SMALL_FILE_BYTES, bytes_left // (_FILES_PER_WORKER * workers))
        if whole:
            yield _Task(number, job, None, copies)
        else:
            local = job.local(copies)
            if local is not job:
                fetched[number] = local.file.path
            yield from (_Task(number, local, part, copies) for part in local.parts())
        bytes_left -= size


def map_parts(jobs: Sequence[FileJob[R]], work: Work) -> list[list[R]]:
    """For each job, the results of its parts in order. Progress is counted in bytes of input."""
    results: list[list[R]] = [[] for _ in jobs]
    starts = [0]
    for job in jobs:
        starts.append(starts[-1] + job.file.pin.size)
    work.progress(0, starts[-1])
    copies = work.draft.folder.with_suffix(".inputs")  # beside the draft, so that no leftover is published with it
    fetched: dict[int, Path] = {}
    try:
        for number, fraction, done in work.executor.map(_run, _tasks(jobs, work.executor.workers, copies, fetched)):
            results[number] += done
            for earlier in [key for key in fetched if key < number]:
                fetched.pop(earlier).unlink()
            work.progress(starts[number] + int(fraction * jobs[number].file.pin.size), starts[-1])
    except (InputError, OSError):
        for job in jobs:  # a file that is being rewritten looks damaged, and that is the wrong thing to report
            job.file.check_unchanged()
        raise
    finally:
        shutil.rmtree(copies, ignore_errors=True)
    return results
