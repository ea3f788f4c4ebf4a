"""A source's filters with the files that they read, and running them in order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from stages.errors import InputError
from stages.stage import Work
from stages.store.artifacts import Store
from stages.store.views import Tiers, Tokens
from stages.tiers.corpus import Corpus, Readable
from stages.tiers.filters.base import Benchmark, Filter, Findings
from stages.tiers.filters.duplicate import Duplicate
from stages.tiers.settings import COUNTED_AS, EXCLUDED, REASONS, VALIDATION, Condition
from stages.tiers.spill import scratch_of


def require_documents(tokens: Tokens) -> None:
    counts = tokens.manifest.counts
    if counts["documents"]:
        return
    if skipped := counts.get("skipped_records"):
        raise InputError(
            f"Its files hold no good record, and {skipped:,} were skipped.\nRemove `on_error` to see what is wrong."
        )
    raise InputError("Its files hold no document with any text.\nCheck `files`, `unit` and `text`.")


@dataclass(frozen=True)
class Rival:
    """A source that `against` names."""

    tokens: Tokens
    tiers: Tiers
    files: Sequence[Readable]


@dataclass(frozen=True)
class Rules:
    files: Sequence[Readable] = ()  # the source's own, `validation` files last
    where: Sequence[Condition] = ()
    value_lists: dict[int, list[Readable]] = field(default_factory=dict)  # by the index of the test that names them
    attributes: Sequence[Readable] = ()
    exclusion_lists: Sequence[Readable] = ()
    benchmarks: Sequence[Benchmark] = ()
    dedup: bool = False
    similarity: float | None = None
    rivals: Sequence[Rival] = ()
    store: Store | None = None  # where signatures are kept

    def _filters(self) -> Iterator[Filter]:
        """In the order in which they run. Most are imported late, since readers and kernels load slowly."""
        if self.where or self.attributes:
            from stages.tiers.filters.where import Where

            yield Where(self.where, self.value_lists, self.attributes)
        if self.exclusion_lists:
            from stages.tiers.filters.exclude import Exclude

            yield Exclude(self.exclusion_lists)
        if self.benchmarks:
            from stages.tiers.filters.contaminated import Contaminated

            yield Contaminated(self.benchmarks)
        if self.similarity is not None:
            from stages.tiers.filters.near_duplicate import NearDuplicate

            assert self.store is not None
            rivals = [Corpus(rival.tokens, rival.files, rival.tiers.by_document()) for rival in self.rivals]
            yield NearDuplicate(self.similarity, rivals, self.store)
        elif self.dedup:
            yield Duplicate()

    def apply(self, corpus: Corpus, work: Work, record: Callable[[np.ndarray], None] = lambda rows: None) -> Findings:
        """Move documents to tier 254, each for its first reason. `record` is handed the removals, in batches."""
        findings = Findings()
        counts = findings.counts
        for rule in self._filters():
            counts.update({COUNTED_AS[reason]: 0 for reason in rule.REASONS})
            with scratch_of(work) as scratch:
                for removed in rule.removals(corpus, findings, scratch, work):
                    removed = removed[corpus.tiers[removed["document"]] != EXCLUDED]
                    held_out = corpus.tiers[removed["document"]] == VALIDATION
                    if failed := int(held_out.sum()):  # only `where` can reach validation documents
                        counts["validation_failed_where"] = counts.get("validation_failed_where", 0) + failed
                    for reason in rule.REASONS:
                        counts[COUNTED_AS[reason]] += int((removed["reason"][~held_out] == REASONS.index(reason)).sum())
                    corpus.tiers[removed["document"]] = EXCLUDED
                    record(removed)
        return findings
