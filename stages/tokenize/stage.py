"""Stage 1, tokenize: input files to shards of token ids.

A file is cut into parts of about 16 MiB. Each part becomes a shard with a key of its own, and this stage's manifest
only lists the shards. So after a crash or an added file, only what is missing is encoded, and no token is copied.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stages.files.inputs import InputFile
from stages.stage import Stage, Work
from stages.store.artifacts import Store
from stages.store.manifests import ShardEntry, ShardManifest, TokensManifest
from stages.store.views import MANIFEST, Artifact
from stages.tokenize.request import TokensRequest
from stages.tokenize.scheduling import FileJob, map_parts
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

    def inputs(self) -> list[str]:
        return [file.pin.sha256 for file in self.files]

    def build(self, work: Work) -> TokensManifest:
        tasks = [
            EncodeFile(self.request.for_input(number), file, self.tokenizer, self.store, self.revision)
            for number, file in enumerate(self.files)
        ]
        distinct = {task.key: task for task in tasks}  # equal files share their shards
        shards = self.finished({key: task.file for key, task in distinct.items()})
        pending = [task for key, task in distinct.items() if not _is_whole(shards[key])]
        jobs = [FileJob(todo.file, todo.request.read, todo, frozenset(shards[todo.key])) for todo in pending]
        for task, built in zip(pending, map_parts(jobs, work), strict=True):
            shards[task.key].update((shard.manifest.part, shard) for shard in built)

        entries: list[ShardEntry] = []
        found: list[dict[str, Any]] = []
        for number, task in enumerate(tasks):
            parts = [shard for _, shard in sorted(shards[task.key].items())]
            entries += [_entry(shard, number) for shard in parts]
            found.append({key: value for shard in reversed(parts) for key, value in shard.manifest.found.items()})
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
