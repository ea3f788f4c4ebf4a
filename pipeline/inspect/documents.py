"""From a token's number in a source to its document, and from a document to its file, record, id and tier.

Each look-up is a few binary searches in mapped files.
"""

from bisect import bisect_right
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from pipeline.project.locked_arm import LockedArm
from stages.store import npy
from stages.store.shards import DOCUMENT, Shard, shards_of
from stages.tiers.settings import EXCLUDED, PROBE, VALIDATION

if TYPE_CHECKING:
    from stages.tokenize.encoders.base import Encoder


class Origin(msgspec.Struct, kw_only=True):
    """Where a document comes from. Raw tokens have no record and no id."""

    source: str
    file: str
    record: int | None
    id: str | None
    tier: int


class SourceDocuments:
    def __init__(self, arm: LockedArm, source: str) -> None:
        self.arm = arm
        self.source = source
        self.settings = arm.declared.sources[source]
        self.shards = shards_of(arm.artifacts.tokens(source))
        self._array = lru_cache(256)(lambda folder, name: npy.load(folder / name, random=True))

    @cached_property
    def _names(self) -> list[str]:
        return self.arm.input_names(self.source)

    @cached_property
    def _tiers(self) -> np.ndarray:
        return self.arm.artifacts.tiers(self.source).by_document(random=True)

    def _shard_with_token(self, token: int) -> Shard:
        return self.shards[bisect_right(self.shards, token, key=lambda shard: shard.first_token) - 1]

    def _shard_with_document(self, document: int) -> Shard:
        return self.shards[bisect_right(self.shards, document, key=lambda shard: shard.first_document) - 1]

    def _table(self, shard: Shard) -> np.ndarray:
        return self._array(shard.folder, "documents.npy").view(DOCUMENT)

    def read(self, name: str, start: int, count: int) -> np.ndarray:
        """A part of `tokens.npy` or `mask.npy`, from token `start` of the source. It ends where its shard does."""
        shard = self._shard_with_token(start)
        return self._array(shard.folder, name)[start - shard.first_token :][:count]

    def document_at(self, token: int) -> int:
        shard = self._shard_with_token(token)
        sequence = bisect_right(self._array(shard.folder, "offsets.npy"), token - shard.first_token) - 1
        return shard.first_document + bisect_right(self._table(shard)["sequences_end"], sequence)

    def span(self, document: int) -> tuple[int, int]:
        """Its first token in the source, and the one after its last."""
        shard = self._shard_with_document(document)
        row, ends = document - shard.first_document, self._table(shard)["sequences_end"]
        offsets = self._array(shard.folder, "offsets.npy")
        return shard.first_token + int(offsets[ends[row - 1] if row else 0]), shard.first_token + int(
            offsets[ends[row]]
        )

    def origin(self, document: int) -> Origin:
        shard = self._shard_with_document(document)
        file, tier = self._names[shard.input], int(self._tiers[document])
        if self.settings.unit == "tokens":
            return Origin(source=self.source, file=file, record=None, id=None, tier=tier)
        row, table = document - shard.first_document, self._table(shard)
        name = self._array(shard.folder, "ids.npy")[table["id_end"][row - 1] if row else 0 : table["id_end"][row]]
        record = shard.first_record + int(table["record"][row])
        return Origin(source=self.source, file=file, record=record, id=name.tobytes().decode(), tier=tier)

    def tier_name(self, tier: int) -> str:
        pools = self.settings.pool_names
        names = {number: f"pool {pool}" for number, pool in enumerate(pools, 1)}
        names |= {PROBE: "probe", EXCLUDED: "excluded", VALIDATION: "validation"}
        return names.get(tier, "in no pool" if pools else "training")


class ArmDocuments:
    """The sources and the tokenizer of an arm, each opened when it is first asked for."""

    def __init__(self, arm: LockedArm) -> None:
        self.arm = arm
        self._sources: dict[str, SourceDocuments] = {}

    def of(self, source: str) -> SourceDocuments:
        if source not in self._sources:
            self._sources[source] = SourceDocuments(self.arm, source)
        return self._sources[source]

    @cached_property
    def encoder(self) -> "Encoder | None":
        return self.arm.encoder()
