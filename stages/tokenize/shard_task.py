"""The tokenize tasks. Each publishes one shard, from one part of a file or from a group of small files.

Memory is a small multiple of the text in that shard.
"""

import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stages.cores import core_count
from stages.documents.edits.settings import Editing
from stages.documents.identity import DocumentFile
from stages.documents.scheduling import FileJob, GroupJob
from stages.files.inputs import InputFile
from stages.readers.settings import at_revision
from stages.revisions import TokensRevision
from stages.stage import header, key_of
from stages.store.artifacts import Store
from stages.store.manifests import ShardManifest
from stages.store.sealed import write_sealed
from stages.store.views import SPELLED, SPELLED_FILE, Artifact
from stages.tokenize.encoders.base import Encoder
from stages.tokenize.raw import parts as raw_parts
from stages.tokenize.raw.files import CutAsUint16, CutTokens
from stages.tokenize.request import ShardRequest, TokensRequest
from stages.tokenize.shard_content import ShardContent
from stages.tokenize.spelled import spelled_tokens
from stages.tokenize.tokenizer import Tokenizer

BuiltShard = Artifact[ShardManifest]
# A spare thread starts to encode only when another goes on to write. Threads that shared the cores evenly would finish
# together, and then all wait for the disk together.
_encoding = threading.Semaphore(core_count())


def _fill_with_text(content: ShardContent, parts: Iterable[Any], encoder: Encoder, request: ShardRequest) -> None:
    """Encode each piece of each document as one sequence."""
    from stages.documents.reading import read_joined

    unit, special = request.read.unit, spelled_tokens(encoder, request.allow_special)
    for documents, part_numbers in read_joined(parts, unit, content.end_part):
        pieces, bounds = documents.pieces, documents.bounds
        if unit != "document" and encoder.drops_meta_space:
            pieces, bounds = documents.without_meta_spaces()
            content.counts["dropped_pieces"] += len(documents.pieces) - len(pieces)
        records, characters = documents.records, documents.characters
        content.add_documents(records, characters, documents.digests, documents.ids, bounds[1:], part_numbers)
        content.add_edits(documents.edited, np.arange(len(documents)))
        content.add_sequences(*special.encoder.encode(special.with_tokens(pieces)))
        content.spelled += special.count(pieces, bounds)


def _encoded(parts: Iterable[Any], request: ShardRequest, tokenizer: Tokenizer, revision: int) -> ShardContent:
    encoder, unit = tokenizer.encoder(), request.read.unit
    if revision < TokensRevision.INDENTS:
        encoder = encoder.with_old_indents
    content = ShardContent(encoder.dtype, masked=request.read.has_dialogues, with_fields=request.read.serves_records)
    if request.read.serves_records:
        from stages.tokenize.fill_records import fill_with_records

        for part in parts:
            fill_with_records(content, part, encoder, request, revision)
    elif unit == "example":
        from stages.tokenize.fill_examples import fill_with_examples

        for part in parts:
            fill_with_examples(content, part, encoder, request, revision)
    else:
        _fill_with_text(content, parts, encoder, request)
    return content


def _publish(store: Store, key: str, content: ShardContent, part: int, **fields: Any) -> BuiltShard:
    """Publish a shard. Its key is its task's key, a hyphen and the number of its part."""
    with store.draft() as draft:
        manifest = ShardManifest(**fields, part=part, counts=content.manifest_counts(), files=content.write(draft))
        pin = draft.seal(manifest)
        if content.spelled:
            counts = json.dumps(content.spelled, sort_keys=True).encode()
            write_sealed(store.folder(SPELLED, f"{key}-{part}") / SPELLED_FILE, counts)
        return Artifact(store.publish(draft, "shards", f"{key}-{part}"), manifest, pin)


@dataclass(frozen=True)
class EncodeFile:
    """Encodes one file. It is called with each part, and publishes a shard for each."""

    request: ShardRequest
    file: InputFile
    tokenizer: Tokenizer | None
    store: Store
    revision: int
    index: InputFile | None = None  # the `.idx` of a Megatron `.bin`
    editing: Editing | None = None

    @cached_property
    def header(self) -> dict[str, Any]:
        return header(self.revision, self.request, [self.file.pin.sha256])

    @cached_property
    def key(self) -> str:
        return key_of("shards", self.header)

    def job(self, done: frozenset[int] = frozenset()) -> FileJob[BuiltShard]:
        cut = CutAsUint16 if self.revision < TokensRevision.RAW_FORMATS else CutTokens
        cutter = None if self.tokenizer else cut(self.request, self.index, self.revision)
        file = DocumentFile(self.file, at_revision(self.request.read, self.revision), self.editing)
        return FileJob(file, self, done, cutter)

    def __call__(self, part: Any) -> BuiltShard:
        if self.tokenizer is None:
            content = raw_parts.content_of(part, self.request.eos_id)
        else:
            with _encoding:
                content = _encoded([part], self.request, self.tokenizer, self.revision)
        self.file.check_unchanged()
        found = content.tallies[0].found
        return _publish(self.store, self.key, content, part.index, last=part.last, found=found, **self.header)

    def found(self, shards: list[BuiltShard]) -> list[dict[str, Any]]:
        """Return what the reader worked out about the file, such as its delimiter, in a list of one."""
        return [_first_found([shard.manifest.found for shard in shards])]


@dataclass(frozen=True)
class EncodeGroup:
    """Encodes some small files. It is called once with all their parts, and publishes one shard."""

    request: TokensRequest
    files: Sequence[InputFile]
    tokenizer: Tokenizer
    store: Store
    revision: int
    editings: Sequence[Editing | None]

    @cached_property
    def header(self) -> dict[str, Any]:
        return header(self.revision, self.request, [file.pin.sha256 for file in self.files])

    @cached_property
    def key(self) -> str:
        return key_of("shards", self.header)

    def job(self, done: frozenset[int] = frozenset()) -> GroupJob[BuiltShard]:
        settings = [at_revision(self.request.for_input(n).read, self.revision) for n in range(len(self.files))]
        return GroupJob(list(map(DocumentFile, self.files, settings, self.editings)), self)

    def __call__(self, numbered_parts: Iterable[tuple[int, Any]]) -> BuiltShard:
        inputs: list[int] = []

        def parts() -> Iterator[Any]:
            for number, part in numbered_parts:
                inputs.append(number)
                yield part

        content = _encoded(parts(), self.request.kinds[0], self.tokenizer, self.revision)
        content.inputs = inputs
        for file in self.files:
            file.check_unchanged()
        by_input: list[list[dict[str, Any]]] = [[] for _ in self.files]
        for number, tally in zip(inputs, content.tallies, strict=True):
            by_input[number].append(tally.found)
        found = {"inputs": [_first_found(each) for each in by_input]}
        return _publish(self.store, self.key, content, 0, last=True, found=found, **self.header)

    def found(self, shards: list[BuiltShard]) -> list[dict[str, Any]]:
        """Return what the reader worked out about each file."""
        return list(shards[0].manifest.found["inputs"])


def _first_found(by_part: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: value for found in reversed(by_part) for key, value in found.items()}
