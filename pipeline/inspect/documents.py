"""From a token's number in a source to its document, and from a document to its file, record, id and tier.

Each look-up is a few binary searches in mapped files.
"""

from bisect import bisect_right
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from pipeline.inspect.answers import Origin, Stretch
from pipeline.inspect.stretches import stretch_of
from pipeline.project.locked_arm import LockedArm
from stages.store.shards import Shard, shards_of
from stages.tiers.settings import EXCLUDED, PROBE, VALIDATION
from stages.tokenize import raw

if TYPE_CHECKING:
    from stages.tokenize.encoders.base import Encoder

_MOST_OPEN_SHARDS = 64


class _OpenShard:
    """Maps each of a shard's files when it is first needed."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard

    tokens = cached_property(lambda self: self.shard.tokens(random=True))
    mask = cached_property(lambda self: self.shard.mask(random=True))
    offsets = cached_property(lambda self: self.shard.offsets())
    documents = cached_property(lambda self: self.shard.documents())
    ids = cached_property(lambda self: self.shard.ids())


class SourceDocuments:
    """Tokens and documents are numbered through all shards of the source."""

    def __init__(self, arm: LockedArm, source: str) -> None:
        self.arm = arm
        self.source = source
        self.settings = arm.declared.sources[source]
        self.shards = shards_of(arm.artifacts.tokens(source))
        self._open = lru_cache(_MOST_OPEN_SHARDS)(lambda number: _OpenShard(self.shards[number]))

    @cached_property
    def file_names(self) -> list[str]:
        return self.arm.input_names(self.source)

    @cached_property
    def _tiers(self) -> np.ndarray:
        return self.arm.artifacts.tiers(self.source).by_document(random=True)

    def _with_token(self, token: int) -> _OpenShard:
        return self._open(bisect_right(self.shards, token, key=lambda shard: shard.first_token) - 1)

    def _with_document(self, document: int) -> _OpenShard:
        return self._open(bisect_right(self.shards, document, key=lambda shard: shard.first_document) - 1)

    def tokens(self, start: int, count: int) -> np.ndarray:
        """uint16 or uint32[count], or fewer where the shard ends."""
        found = self._with_token(start)
        return found.tokens[start - found.shard.first_token :][:count]

    def supervised(self, start: int, count: int) -> np.ndarray:
        """bool[count], for tokens of one shard. Only in examples is any false."""
        found = self._with_token(start)
        return found.mask[start - found.shard.first_token :][:count] > 0 if found.shard.masked else np.ones(count, bool)

    def document_at(self, token: int) -> int:
        found = self._with_token(token)
        sequence = bisect_right(found.offsets, token - found.shard.first_token) - 1
        return found.shard.first_document + bisect_right(found.documents["sequences_end"], sequence)

    def span(self, document: int) -> tuple[int, int]:
        """Its first token, and the one after its last."""
        found = self._with_document(document)
        row, ends = document - found.shard.first_document, found.documents["sequences_end"]
        start, end = found.offsets[ends[row - 1] if row else 0], found.offsets[ends[row]]
        return found.shard.first_token + int(start), found.shard.first_token + int(end)

    @property
    def has_ids(self) -> bool:
        """Plain files of uint16 have no documents to name."""
        revision = self.arm.artifacts.tokens(self.source).manifest.revision
        return self.settings.unit != "tokens" or revision >= raw.REVISION

    def origin(self, document: int) -> Origin:
        found = self._with_document(document)
        input, record = found.shard.origin(document)
        file, tier = self.file_names[input], int(self._tiers[document])
        if not self.has_ids:
            return Origin(source=self.source, file=file, record=None, id=None, tier=tier)
        row, table = document - found.shard.first_document, found.documents
        name = found.ids[table["id_end"][row - 1] if row else 0 : table["id_end"][row]]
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

    def stretches(self, tokens: np.ndarray, supervised: np.ndarray) -> list[Stretch]:
        """A row's text, cut wherever targets begin or end. Both arrays have one value for each token."""
        assert self.encoder is not None
        cuts = [0, *(np.flatnonzero(np.diff(supervised)) + 1).tolist(), len(tokens)]
        return [stretch_of(self.encoder, tokens[start:end], bool(supervised[start])) for start, end in pairwise(cuts)]
