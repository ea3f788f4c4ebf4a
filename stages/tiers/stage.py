"""Stage 3, tier filter: one byte for each document, in `tiers.npy`, from hashes of its id.

Tier 0 is the probe, 1 to n the nested pools, n + 1 the rest, 254 the excluded and 255 validation. It costs up to
three SHA-256 blocks for each document and one sort, and depends on neither tokenizer nor context.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stages.errors import InputError
from stages.native.primitives import WRAP, h
from stages.stage import Stage, Work
from stages.store.manifests import Record, TiersManifest
from stages.store.shards import Shard, shards_of
from stages.store.views import Tiers, Tokens
from stages.tiers.filters.base import Corpus, Filter, Readable
from stages.tiers.filters.duplicate import Duplicate, equal_to_validation
from stages.tiers.settings import EXCLUDED, PROBE, VALIDATION, Condition, Labels
from stages.tokenize.readers.settings import ReadSettings

_WORTH_A_KERNEL = 2000  # ids in one shard; a small project is spared the compiling


class PoolsRequest(Record, frozen=True, kw_only=True):
    divisors: list[int]  # descending, so tier 1 comes first
    threshold: str | None = None
    characters: int | None = None
    share: float | None = None
    probe: int = 0


class TiersRequest(Record, frozen=True, kw_only=True):
    validation_share: float = 0.0
    validation_count: int = 0
    pools: PoolsRequest | None = None
    labels: Labels | None = None
    where: list[Condition] = []
    dedup: bool = False
    exclude: list[ReadSettings] = []  # how each exclusion list is read


@dataclass(frozen=True)
class _HashIds:
    shard: Shard
    label: str
    wanted: np.ndarray  # bool[the shard's documents]

    @property
    def is_large(self) -> bool:
        """Whether it is worth handing to a worker."""
        return len(self.wanted) >= _WORTH_A_KERNEL


def _hash_ids(task: _HashIds) -> np.ndarray:
    if not task.wanted.any():
        return np.empty(0, np.uint64)
    ids = task.shard.id_spans().select(task.wanted)
    if len(ids) < _WORTH_A_KERNEL:
        return h(task.label, map(str.encode, ids.strings()))
    from stages.tiers.sha256_kernel import leading_words

    return leading_words(np.frombuffer(f"{task.label}\0".encode(), np.uint8), ids.data, ids.starts, ids.ends)


def _below(hashes: np.ndarray, limit: int) -> np.ndarray:
    return hashes < np.uint64(limit) if limit < WRAP else np.ones(len(hashes), bool)


def _smallest(hashes: np.ndarray, count: int) -> np.ndarray:
    return hashes <= np.partition(hashes, count - 1)[count - 1]


def _threshold(pools: PoolsRequest, hashes: np.ndarray, characters: np.ndarray) -> int:
    if pools.threshold is not None:
        return int(pools.threshold)
    total = int(characters.sum())
    budget = pools.characters if pools.share is None else math.ceil(pools.share * total)
    assert budget is not None
    if not 0 < budget <= total:
        raise InputError(
            f"Its pools ask for {budget:,} characters, but its training documents have {total:,}.\n"
            "Lower `pools.characters`, or add files."
        )
    order = np.argsort(hashes)  # documents of equal hash give the same threshold in any order
    return int(hashes[order[np.searchsorted(np.cumsum(characters[order]), np.uint64(budget))]]) + 1


def _no_documents(counts: dict[str, int]) -> str:
    if skipped := counts.get("skipped_records"):
        return f"Its files hold no good record, and {skipped:,} were skipped.\nRemove `on_error` to see what is wrong."
    return "Its files hold no document with any text.\nCheck `files`, `unit` and `text`."


@dataclass
class FilterTiers(Stage[TiersManifest]):
    NAME = "tiers"

    request: TiersRequest
    tokens: Tokens
    files: Sequence[Readable] = ()  # the training inputs, which `where` reads again
    exclusion_lists: Sequence[Readable] = ()

    def inputs(self) -> list[str]:
        return [self.tokens.pin.sha256, *(file.pin.sha256 for file, _ in self.exclusion_lists)]

    def build(self, work: Work) -> TiersManifest:
        shards = shards_of(self.tokens)
        training = [shard for shard in shards if not shard.validation]
        count = self.tokens.manifest.counts["documents"]
        if not count:
            raise InputError(_no_documents(self.tokens.manifest.counts))
        characters = np.concatenate([shard.documents()["characters"].copy() for shard in shards])
        digests = np.concatenate([shard.documents()["digest"].copy() for shard in shards])
        labels = self.request.labels or Labels()

        def hashes(label: str, wanted: np.ndarray) -> np.ndarray:
            tasks = [_HashIds(shard, label, wanted[shard.document_range]) for shard in training]
            large = iter(list(work.executor.map(_hash_ids, (task for task in tasks if task.is_large))))
            return np.concatenate([next(large) if task.is_large else _hash_ids(task) for task in tasks])

        pools = self.request.pools
        tiers = np.full(len(digests), VALIDATION, np.uint8)
        tiers[:count] = len(pools.divisors) + 1 if pools else 1
        if self.request.validation_share or self.request.validation_count:
            tiers[:count][self._held_out(hashes(labels.validation, tiers != VALIDATION))] = VALIDATION
        counts = self._exclude(Corpus(training, digests, tiers), work)

        threshold = None
        if pools:
            eligible = np.flatnonzero(tiers < EXCLUDED)
            pool_hashes = hashes(labels.pool, tiers < EXCLUDED)
            threshold = _threshold(pools, pool_hashes, characters[eligible])
            for tier, divisor in reversed(list(enumerate(pools.divisors, 1))):
                tiers[eligible[_below(pool_hashes, threshold // divisor)]] = tier
            if pools.probe:
                smallest_pool = np.flatnonzero(tiers == 1)
                if pools.probe > len(smallest_pool):
                    raise InputError(
                        f"Its probe asks for {pools.probe:,} documents, but its smallest pool has "
                        f"{len(smallest_pool):,}.\nLower `pools.probe`, or make the pools larger."
                    )
                tiers[smallest_pool[_smallest(hashes(labels.probe, tiers == 1), pools.probe)]] = PROBE

        members = {str(tier): tiers[:count] == tier for tier in np.flatnonzero(np.bincount(tiers[:count]))}
        return TiersManifest(
            **self.header,
            counts=counts,
            files={Tiers.BY_DOCUMENT: work.draft.write(Tiers.BY_DOCUMENT, tiers)},
            threshold=None if threshold is None else str(threshold),
            documents_by_tier={tier: int(member.sum()) for tier, member in members.items()},
            characters_by_tier={tier: int(characters[:count][member].sum()) for tier, member in members.items()},
        )

    def _held_out(self, hashes: np.ndarray) -> np.ndarray:
        wanted = self.request.validation_count
        if wanted > len(hashes):
            raise InputError(
                f"`validation` asks for {wanted:,} documents, but it has only {len(hashes):,}.\n"
                "Lower it, or give a share such as 0.01."
            )
        return _smallest(hashes, wanted) if wanted else _below(hashes, int(self.request.validation_share * WRAP))

    def _filters(self) -> Iterator[Filter]:
        """In the order in which they run. Those that read files are imported late, since the readers load slowly."""
        if self.request.where:
            from stages.tiers.filters.where import Where

            yield Where(self.request.where, self.files)
        if self.exclusion_lists:
            from stages.tiers.filters.exclude import Exclude

            yield Exclude(self.exclusion_lists)
        if self.request.dedup:
            yield Duplicate()

    def _exclude(self, corpus: Corpus, work: Work) -> dict[str, int]:
        """Move documents to tier 254, and count each under its first reason."""
        counts = {}
        for rule in self._filters():
            rejected = rule.rejects(corpus, work)
            rejected = rejected[corpus.tiers[rejected] < EXCLUDED]
            corpus.tiers[rejected] = EXCLUDED
            counts[rule.REASON] = len(rejected)
        if not self.request.dedup:
            counts["equal_to_validation"] = int(equal_to_validation(corpus).sum())
        return counts
