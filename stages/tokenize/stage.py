"""Stage 1, tokenize: input files to shards of token ids.

A file is cut into parts of about 16 MiB. Each part becomes a shard with a key of its own, and this stage's manifest
only lists the shards. So after a crash or an added file, only what is missing is encoded, and no token is copied.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from stages.files.inputs import InputFile
from stages.stage import Stage, Work, header
from stages.store.artifacts import Store
from stages.store.manifests import ShardEntry, ShardManifest, TokensManifest
from stages.store.views import MANIFEST, Artifact
from stages.tokenize import raw
from stages.tokenize.request import TokensRequest
from stages.tokenize.scheduling import map_parts
from stages.tokenize.shard_task import EncodeFile
from stages.tokenize.tokenizer import Tokenizer

ShardsByPart = dict[int, Artifact[ShardManifest]]


@dataclass
class Tokenize(Stage[TokensManifest]):
    NAME = "tokens"

    request: TokensRequest
    files: Sequence[InputFile]
    tokenizer: Tokenizer | None
    store: Store
    finished: Callable[[dict[str, InputFile]], dict[str, ShardsByPart]]  # the whole shards in the store, by file key
    indexes: Mapping[int, InputFile] = field(default_factory=dict)  # Megatron's, by the number of their input

    def inputs(self) -> list[str]:
        return [file.pin.sha256 for file in self.files]

    @cached_property
    def _used_indexes(self) -> Mapping[int, InputFile]:
        return self.indexes if self.revision >= raw.REVISION else {}

    @cached_property
    def _request(self) -> TokensRequest:
        digests = {str(number): index.pin.sha256 for number, index in self._used_indexes.items()}
        return replace(self.request, indexes=digests)

    @cached_property
    def header(self) -> dict[str, Any]:
        return header(self.revision, self._request, self.inputs())

    def _tasks(self) -> dict[int, EncodeFile]:
        """By the number of their input. An index that the globs match too has none: it is read with its `.bin`."""
        indexes, request = self._used_indexes, self._request
        index_pins = {index.pin for index in indexes.values()}
        return {
            number: EncodeFile(
                request.for_input(number), file, self.tokenizer, self.store, self.revision, indexes.get(number)
            )
            for number, file in enumerate(self.files)
            if file.pin not in index_pins
        }

    def build(self, work: Work) -> TokensManifest:
        tasks = self._tasks()
        distinct = {task.key: task for task in tasks.values()}  # equal files share their shards
        shards = self.finished({key: task.file for key, task in distinct.items()})
        pending = [task for key, task in distinct.items() if not _is_whole(shards[key])]
        jobs = [task.job(frozenset(shards[task.key])) for task in pending]
        for task, built in zip(pending, map_parts(jobs, work), strict=True):
            shards[task.key].update((shard.manifest.part, shard) for shard in built)

        entries: list[ShardEntry] = []
        found: list[dict[str, Any]] = [{} for _ in self.files]
        for number, task in tasks.items():
            parts = [shard for _, shard in sorted(shards[task.key].items())]
            entries += [_entry(shard, number) for shard in parts]
            found[number] = {key: value for shard in reversed(parts) for key, value in shard.manifest.found.items()}
        return TokensManifest(**self.header, files={}, shards=entries, found=found, counts=self._totals(entries))

    def _totals(self, entries: list[ShardEntry]) -> dict[str, int]:
        totals: dict[str, int] = {}
        for entry in entries:
            prefix = "validation_" if entry.input >= len(self.files) - self.request.validation_files else ""
            for name, count in entry.counts.items():
                if name == "largest_id":
                    totals[name] = max(totals.get(name, 0), count)
                else:
                    totals[prefix + name] = totals.get(prefix + name, 0) + count
        return totals


def _is_whole(parts: ShardsByPart) -> bool:
    return len(parts) - 1 in parts and parts[len(parts) - 1].manifest.last


def _entry(shard: Artifact[ShardManifest], number: int) -> ShardEntry:
    files = shard.manifest.files | {MANIFEST: shard.pin}
    return ShardEntry(key=shard.key, input=number, counts=shard.manifest.counts, files=files)
