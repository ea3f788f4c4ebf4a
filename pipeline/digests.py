"""Hashing many files on all cores, and remembering the results.

As in git, a digest is trusted while the file's size, inode, mtime and ctime stand. `verify` trusts none, but saves
what it finds, so that the next `prepare` also sees damage that left no trace in those.
"""

import contextlib
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from pipeline.executors import Threads, core_count
from pipeline.observer import SILENT, Observer
from stages.durable import replace_file
from stages.pins import Pin, pin_file, stamp_of
from stages.store import Store

Known = dict[str, tuple[str, Pin]]  # by path: a stamp, and the pin that went with it
_BATCH_BYTES = 1 << 22


def _is_settled(stamp: str) -> bool:
    """Whether a later write must change the stamp. One within the same tick of the file system's clock would not."""
    changed = int(stamp.rpartition(":")[2])
    tick = 2_000_000_000 if changed % 1_000_000_000 == 0 else 20_000_000
    return time.time_ns() - changed > tick


def _hash(batch: list[tuple[Path, str]]) -> list[tuple[Path, str, bool, Pin]]:
    return [(path, stamp, _is_settled(stamp), pin_file(path)) for path, stamp in batch]


def _batches(files: dict[Path, str]) -> Iterable[list[tuple[Path, str]]]:
    """The largest first, so that no core is left with a long last file, and small ones many to a task."""
    batch, size = [], 0
    for path, stamp in sorted(files.items(), key=lambda item: _size(item[1]), reverse=True):
        batch.append((path, stamp))
        size += _size(stamp) + 8192
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _size(stamp: str) -> int:
    return int(stamp.partition(":")[0])


class Digests:
    def __init__(self, store: Store, *, trust: bool = True, observer: Observer = SILENT) -> None:
        self._file = store.root / "digests.json"
        self._observer = observer
        self._known = self._read() if trust else {}
        self._learned: Known = {}
        self.hashed_files = self.hashed_bytes = 0

    def _read(self) -> Known:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=Known)
        except (OSError, ValueError, msgspec.DecodeError):
            return {}

    def of(self, paths: Iterable[Path], label: str = "hashing") -> dict[Path, tuple[str, Pin]]:
        """The stamp and pin of each of the files that exists."""
        found, unknown = {}, {}
        for path in paths:
            try:
                stamp = stamp_of(path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            known = self._known.get(os.fspath(path))
            if known and known[0] == stamp:
                found[path] = known
            else:
                unknown[path] = stamp
        if unknown:
            total, before = sum(map(_size, unknown.values())), self.hashed_bytes
            with Threads(core_count(), ahead=len(unknown)) as threads, self._observer.task(label, "bytes") as progress:
                for batch in threads.map(_hash, _batches(unknown)):
                    for path, stamp, settled, pin in batch:
                        found[path] = stamp, pin
                        if settled:
                            self._learn(path, stamp, pin)
                        self.hashed_files += 1
                        self.hashed_bytes += pin.size
                    progress(self.hashed_bytes - before, total)
        return found

    def differing(self, pins: Mapping[Path, Pin], label: str = "checking artifacts") -> list[Path]:
        """Those of the files that are missing or do not match their pins."""
        found = self.of(pins, label)
        return [path for path, pin in pins.items() if path not in found or found[path][1] != pin]

    def remember(self, pins: Mapping[Path, Pin]) -> None:
        """For files that were hashed as they were written."""
        for path, pin in pins.items():
            self._learn(path, stamp_of(path), pin)

    def _learn(self, path: Path, stamp: str, pin: Pin) -> None:
        if self._known.get(os.fspath(path)) != (stamp, pin):
            self._known[os.fspath(path)] = self._learned[os.fspath(path)] = stamp, pin

    def save(self) -> None:
        """Only a saving of time, so it neither makes the folder nor minds a read-only one."""
        if self._learned and self._file.parent.is_dir():
            with contextlib.suppress(OSError, UnicodeError):
                replace_file(self._file, msgspec.json.encode(self._read() | self._learned))
            self._learned = {}
