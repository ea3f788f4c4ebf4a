"""Stage 1, tokenize: input files to shards of token ids.

Each part of each file becomes a shard under a key of its own, and this stage's manifest only lists them. So after a
crash or an added file only the rest is encoded, and no token is copied.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stages.files.inputs import InputFile
from stages.stage import Stage, Work
from stages.store.artifacts import Store
from stages.store.manifests import Record, ShardEntry, ShardManifest, TokensManifest
from stages.store.views import MANIFEST, Artifact
from stages.tokenize.scheduling import FileJob, map_parts
from stages.tokenize.shard_task import EncodeFile, ShardRequest
from stages.tokenize.tokenizer import Tokenizer

ShardsByPart = dict[int, Artifact[ShardManifest]]


class TokensRequest(Record, frozen=True, kw_only=True):
    kinds: list[ShardRequest]  # the distinct ways in which its files are read
    kind_of_input: list[int] = []  # left out where there is one kind
    validation_files: int = 0  # so many of the inputs, at the end, were given as `validation`

    @classmethod
    def of(cls, requests: Sequence[ShardRequest], validation_files: int) -> "TokensRequest":
        kinds = list({request.read: request for request in requests}.values())
        numbers = [kinds.index(request) for request in requests] if len(kinds) > 1 else []
        return cls(kinds=kinds, kind_of_input=numbers, validation_files=validation_files)

    def for_input(self, number: int) -> ShardRequest:
        return self.kinds[self.kind_of_input[number] if self.kind_of_input else 0]


@dataclass
class Tokenize(Stage[TokensManifest]):
    NAME = "tokens"

    request: TokensRequest
    files: Sequence[InputFile]
    tokenizer: Tokenizer | None
    store: Store
    finished: Callable[[dict[str, InputFile]], dict[str, ShardsByPart]]  # by each file's key, its good shards

    def inputs(self) -> list[str]:
        return [file.pin.sha256 for file in self.files]

    def build(self, work: Work) -> TokensManifest:
        encoders = [
            EncodeFile(self.request.for_input(number), file, self.tokenizer, self.store, self.revision)
            for number, file in enumerate(self.files)
        ]
        distinct = {encoder.key: encoder for encoder in encoders}  # equal files share their shards
        shards = self.finished({key: encoder.file for key, encoder in distinct.items()})
        pending = [encoder for key, encoder in distinct.items() if not _is_whole(shards[key])]
        jobs = [FileJob(todo.file, todo.request.read, todo, frozenset(shards[todo.key])) for todo in pending]
        for encoder, built in zip(pending, map_parts(jobs, work), strict=True):
            shards[encoder.key].update((shard.manifest.part, shard) for shard in built)

        entries: list[ShardEntry] = []
        found: list[dict[str, Any]] = []
        for number, encoder in enumerate(encoders):
            parts = [shard for _, shard in sorted(shards[encoder.key].items())]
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
