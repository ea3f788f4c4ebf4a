"""The tokenize task: one part of one file in, one published shard out. Memory is a small multiple of the part."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from stages.files.inputs import InputFile
from stages.stage import header, key_of
from stages.store.artifacts import Draft, Store
from stages.store.manifests import Record, ShardManifest
from stages.store.pins import Pin
from stages.store.shards import DOCUMENT, DOCUMENTS, IDS, MASK, OFFSETS, TOKENS
from stages.store.views import Artifact
from stages.tokenize.documents import Documents, digest_words, to_documents, without_meta_spaces
from stages.tokenize.raw import RawPart
from stages.tokenize.readers.records import Records, Tally
from stages.tokenize.readers.settings import ReadSettings
from stages.tokenize.tokenizer import Tokenizer, TokenizerPin

if TYPE_CHECKING:
    from stages.tokenize.encoders.base import Encoder


class ShardRequest(Record, frozen=True, kw_only=True):
    read: ReadSettings
    tokenizer: TokenizerPin | None = None  # raw tokens need none
    template: str = "{instruction}\n"
    date: str = "2024-01-01"


@dataclass
class _Content:
    """A shard's arrays, gathered batch by batch."""

    dtype: np.dtype
    masked: bool = False
    tally: Tally = field(default_factory=Tally)
    counts: Counter[str] = field(default_factory=Counter)
    tokens: list[np.ndarray] = field(default_factory=list)
    masks: list[np.ndarray] = field(default_factory=list)
    offsets: list[np.ndarray] = field(default_factory=lambda: [np.zeros(1, np.int64)])
    documents: list[np.ndarray] = field(default_factory=list)
    ids: bytearray = field(default_factory=bytearray)

    def add_documents(
        self, records: np.ndarray, characters: np.ndarray, digests: np.ndarray, ids: list[bytes], ends: np.ndarray
    ) -> None:
        """Comes before `add_sequences`. `ends` count from the first sequence of the batch."""
        table = np.empty(len(ids), DOCUMENT)
        table["record"], table["characters"], table["digest"] = records, characters, digests
        table["sequences_end"] = self.counts["sequences"] + ends
        table["id_end"] = len(self.ids) + np.cumsum(np.fromiter(map(len, ids), np.int64, len(ids)))
        self.documents.append(table.view("<u8"))
        self.ids += b"".join(ids)
        self.counts.update(documents=len(ids), characters=int(characters.sum()))

    def add_sequences(self, tokens: np.ndarray, offsets: np.ndarray) -> None:
        self.tokens.append(tokens)
        self.offsets.append(offsets[1:] + self.counts["tokens"])
        self.counts.update(sequences=len(offsets) - 1, tokens=len(tokens))

    def final_counts(self) -> dict[str, int]:
        records, skipped = self.tally.records, self.tally.skipped
        always = {name: self.counts[name] for name in ("documents", "characters", "sequences", "tokens")}
        empty = records - skipped - always["documents"]
        rare = {**self.counts, "empty_records": empty, "skipped_records": skipped}
        return {name: count for name, count in rare.items() if count} | always | {"records": records}

    def write(self, draft: Draft) -> dict[str, Pin]:
        arrays: dict[str, tuple[Any, list[np.ndarray]]] = {
            TOKENS: (self.dtype, self.tokens),
            OFFSETS: ("<u8", self.offsets),
            DOCUMENTS: ("<u8", self.documents),
            IDS: ("u1", [np.frombuffer(self.ids, np.uint8)]),
        }
        if self.masked:
            arrays[MASK] = ("u1", self.masks)
        pins = {}
        for name, (dtype, chunks) in arrays.items():
            whole = np.concatenate([np.empty(0, dtype), *chunks], dtype=dtype, casting="unsafe")
            chunks.clear()
            pins[name] = draft.write(name, whole, bulk=name == TOKENS)
        return pins


@dataclass(frozen=True)
class EncodeFile:
    """Called with each part of one file."""

    request: ShardRequest
    file: InputFile
    tokenizer: Tokenizer | None
    store: Store
    revision: int

    @cached_property
    def header(self) -> dict[str, Any]:
        return header(self.revision, self.request, [self.file.pin.sha256])

    @cached_property
    def key(self) -> str:
        """A shard's key is this, a hyphen and the number of its part."""
        return key_of("shards", self.header)

    def __call__(self, part: Any) -> Artifact[ShardManifest]:
        content = _copy_raw(part) if self.tokenizer is None else self._encode(part, self.tokenizer.encoder())
        self.file.check_unchanged()
        with self.store.draft() as draft:
            manifest = ShardManifest(
                **self.header,
                part=part.index,
                last=part.last,
                found=content.tally.found,
                counts=content.final_counts(),
                files=content.write(draft),
            )
            pin = draft.seal(manifest)
            return Artifact(self.store.publish(draft, "shards", f"{self.key}-{part.index}"), manifest, pin)

    def _encode(self, part: Any, encoder: "Encoder") -> _Content:
        from stages.tokenize.readers.files import read

        unit = self.request.read.unit
        content = _Content(np.dtype(encoder.dtype), masked=unit == "example")
        for records in read(part, content.tally):
            documents = to_documents(records, unit)
            if unit == "example":
                self._add_examples(content, encoder, records, documents, part)
                continue
            pieces, bounds = documents.pieces, documents.bounds
            if unit != "document" and encoder.drops_meta_space:
                pieces, bounds = without_meta_spaces(documents)
                content.counts["dropped_pieces"] += len(documents.pieces) - len(pieces)
            numbers = records.numbers[documents.rows]
            content.add_documents(numbers, documents.characters, documents.digests, documents.ids, bounds[1:])
            content.add_sequences(*encoder.encode(pieces))
        return content

    def _add_examples(
        self, content: _Content, encoder: "Encoder", records: Records, documents: Documents, part: Any
    ) -> None:
        from stages.tokenize.chat.examples import encode_examples

        assert records.examples is not None
        examples = [records.examples[row] for row in documents.rows]
        encoded = encode_examples(encoder, examples, template=self.request.template, date=self.request.date)
        numbers = records.numbers[documents.rows]
        if encoded.bad and self.request.read.on_error != "skip":
            first = min(encoded.bad)
            raise part.bad_record(int(numbers[first]), encoded.bad[first])
        good = [row for row in range(len(examples)) if row not in encoded.bad]
        ids, ends = [documents.ids[row] for row in good], np.arange(1, len(good) + 1)
        content.add_documents(numbers[good], documents.characters[good], documents.digests[good], ids, ends)
        content.add_sequences(encoded.ids, encoded.offsets)
        content.masks.append(encoded.mask)
        content.tally.skipped += len(encoded.bad)


def _copy_raw(part: RawPart) -> _Content:
    """A part of a raw file is one document with one sequence."""
    tokens = part.read()
    digest = xxhash.xxh3_128_digest(tokens.data)
    content = _Content(tokens.dtype, tally=Tally(records=1))
    zero = np.zeros(1, np.int64)
    content.add_documents(zero, zero, digest_words([digest]), [digest.hex().encode()], zero + 1)
    content.add_sequences(tokens, np.array([0, len(tokens)]))
    content.counts["largest_id"] = int(tokens.max(initial=0))
    return content
