"""Finds the shards that an earlier build finished, so that only the rest is encoded. It lists `shards/` once."""

import shutil
from dataclasses import dataclass, field
from typing import Any

from pipeline.observer import Observer
from pipeline.project.digest_cache import DigestCache
from stages.store.artifacts import Store
from stages.store.views import MANIFEST, Artifact
from stages.tokenize.stage import ShardsByPart


def _file_key(shard_key: str) -> str:
    return shard_key.partition("-")[0]


@dataclass
class FinishedShards:
    store: Store
    digests: DigestCache
    observer: Observer
    locked: Artifact[Any] | None  # the locked `tokens` artifact, if it is here: a shard must then match its pin
    _reused: dict[str, set[str]] = field(default_factory=dict)  # shard keys by file key

    def __call__(self, files: dict[str, int]) -> dict[str, ShardsByPart]:
        """`files` has the bytes of input by file key. A group of small files has one key."""
        entries = self.locked.manifest.shards if self.locked else []
        pinned = {entry.key: entry.files[MANIFEST].sha256 for entry in entries}
        keys = [key for key in self.store.keys("shards") if _file_key(key) in files]
        shards: list[Artifact[Any]] = [s for key in keys if (s := self.store.read("shards", key, pinned.get(key)))]
        if not self.store.rehearsal:
            pins = {path: pin for shard in shards for path, pin in shard.files().items()}
            damaged = {path.parent for path in self.digests.differing(pins)}
            shards = [shard for shard in shards if shard.folder not in damaged]

        found: dict[str, ShardsByPart] = {key: {} for key in files}
        for shard in shards:
            found[_file_key(shard.key)][shard.manifest.part] = shard
        self._reused = {key: {shard.key for shard in parts.values()} for key, parts in found.items()}
        self._warn_of_small_disk(sum(size for key, size in files.items() if not found[key]))
        return found

    def discard_newer(self) -> None:
        """Remove the shards of a build that differed from the lock, so that the next build does not reuse them."""
        for key in self.store.keys("shards"):
            if key not in self._reused.get(_file_key(key), {key}):
                self.store.discard(self.store.folder("shards", key))

    def _warn_of_small_disk(self, input_bytes: int) -> None:
        # Tokens take about half the room of plain text, and more than all that of compressed text. It is no error,
        # since a file may be mostly columns that are never read.
        needed, free = input_bytes // 2, shutil.disk_usage(self.store.root).free
        if needed > free and not self.store.rehearsal:
            self.observer.warn(
                f"The disk is too small: the tokens will take about {needed / 1e6:,.0f} MB or more, and "
                f"{self.store.root} has {free / 1e6:,.0f} MB free. Make room, or link it to a larger disk."
            )
