"""What `manifest.json` holds for each stage. Light to import.

A manifest names no path, source or arm: it knows its inputs by number and digest.
"""

from typing import Annotated, Any

import msgspec

from stages.store.pins import Pin, digest_of, to_json


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Stored data. Fields at their default are left out, so a new one changes no old digest."""


class Manifest(Record, frozen=True, kw_only=True, tag_field="stage"):
    format: int
    revision: int
    request: dict[str, Any]
    inputs: list[str]  # SHA-256 of each input file, or of each earlier stage's manifest
    counts: dict[str, int]
    files: dict[str, Pin]
    checksum: str = ""  # of all the rest, so that damage shows even where no lock pins the manifest


class ShardManifest(Manifest, frozen=True, kw_only=True, tag="shards"):
    part: int
    last: bool  # of its input file
    found: dict[str, Any]  # what the reader worked out for itself


class ShardEntry(Record, frozen=True, kw_only=True):
    key: str
    input: int
    counts: dict[str, int]
    files: dict[str, Pin]  # its manifest too


class TokensManifest(Manifest, frozen=True, kw_only=True, tag="tokens"):
    shards: list[ShardEntry]  # those of `validation` files come last
    found: list[dict[str, Any]]  # for each input


class WindowsManifest(Manifest, frozen=True, kw_only=True, tag="windows"):
    pass


SIGNATURES = "signatures"


class SignaturesManifest(Manifest, frozen=True, kw_only=True, tag=SIGNATURES):
    pass


class BenchmarkCounts(Record, frozen=True, kw_only=True):
    items: int
    too_short: int  # to look for
    found: int  # in some document of the source's `files`


class Item(Record, frozen=True, kw_only=True):
    """Of a benchmark."""

    file: int  # among the benchmark's
    record: int
    id: str
    text: str  # its start


class RemovalsManifest(Manifest, frozen=True, kw_only=True, tag="removals"):
    attribute_fields: list[str] = []  # the tested fields that `attributes` gave
    benchmarks: list[BenchmarkCounts] = []
    signatures: list[str] = []  # the keys of those that it used, which `clean` leaves


class TiersManifest(Manifest, frozen=True, kw_only=True, tag="tiers"):
    documents_by_tier: dict[str, int]
    characters_by_tier: dict[str, int]
    threshold: str | None = None  # a string, since it can pass what JSON readers hold exactly


class EntryRecord(Record, frozen=True, kw_only=True):
    """A mix entry's place among the joined ids: window `w` in pass `k` is `first_id + k * pass_ids + w`."""

    first_id: int
    windows: int  # all of its source's
    kept_windows: int
    kept_targets: int  # before the crop
    passes: int  # that a quota takes a window from; for a base, the epochs


class Cursor(Record, frozen=True, kw_only=True):
    pass_number: int = msgspec.field(name="pass")
    position: int


class EpochRecord(Record, frozen=True, kw_only=True):
    """One value for each mix entry."""

    windows: list[int]
    targets: list[int]
    cursors: list[Cursor | None]  # where a quota stands after this epoch


class EpochsManifest(Manifest, frozen=True, kw_only=True, tag="epochs"):
    entries: list[EntryRecord]
    epochs: list[EpochRecord]


class StreamShard(Record, frozen=True, kw_only=True):
    input: int
    start: int  # among the runs laid end to end
    tokens: int


class StreamsManifest(Manifest, frozen=True, kw_only=True, tag="streams"):
    training: list[StreamShard]
    validation: list[StreamShard]


class ChunkSource(Record, frozen=True, kw_only=True):
    tokens: int  # on its ring
    rows: int
    skipped_rows: int
    withdrawn_documents: int


class ChunksManifest(Manifest, frozen=True, kw_only=True, tag="chunks"):
    sources: list[ChunkSource]
    mixes: list[list[str]]  # each source's exact share, such as "7/10"


class RowsManifest(Manifest, frozen=True, kw_only=True, tag="rows"):
    """Of one file of a spool."""


class SpoolFile(Record, frozen=True, kw_only=True):
    key: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}-rows\Z")]  # it becomes a path
    rows: Pin
    manifest: Pin


class SpoolManifest(Manifest, frozen=True, kw_only=True, tag="spool"):
    training: list[SpoolFile]
    validation: list[list[SpoolFile]]  # by source
    validation_rows: list[int]


_DECODER: msgspec.json.Decoder[Manifest] = msgspec.json.Decoder(
    ShardManifest
    | TokensManifest
    | WindowsManifest
    | SignaturesManifest
    | RemovalsManifest
    | TiersManifest
    | EpochsManifest
    | StreamsManifest
    | ChunksManifest
    | RowsManifest
    | SpoolManifest
)


def _checksum(manifest: Manifest) -> str:
    return digest_of(msgspec.structs.replace(manifest, checksum=""))


def encode_manifest(manifest: Manifest) -> bytes:
    return to_json(msgspec.structs.replace(manifest, checksum=_checksum(manifest)))


def decode_manifest(data: bytes, *, pinned: bool) -> Manifest | None:
    """The manifest, or None if it is damaged. One whose bytes match a pin needs no check of its own."""
    try:
        manifest = _DECODER.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return manifest if pinned or encode_manifest(manifest) == data else None
