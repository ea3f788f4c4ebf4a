"""`dedup = true`: a document goes if it equals a validation document, or an earlier one that is kept. It costs two
sorts of the digests, and reads no input."""

from collections.abc import Iterator

import numpy as np

from stages.stage import Work
from stages.tiers.corpus import HELD_OUT, KEPT, Corpus
from stages.tiers.filters.base import Filter, Findings, removed
from stages.tiers.settings import VALIDATION
from stages.tiers.spill import Scratch, Table, repeats, scratch_of


def _copies(
    corpus: Corpus, held_out: list[Table], scratch: Scratch, work: Work, leading: int | None = None
) -> Iterator[np.ndarray]:
    """Yield batches of int64[2, copies]: a training document, and the document that it repeats.

    `leading` is passed on to `repeats`.
    """
    for pairs in repeats(held_out + corpus.digest_tables(KEPT, scratch, work), work, leading):
        yield pairs[:, corpus.tiers[pairs[0]] != VALIDATION]


def _leaks(corpus: Corpus, held_out: list[Table], scratch: Scratch, work: Work) -> Iterator[np.ndarray]:
    """Yield those of `_copies` that repeat a validation document."""
    for pairs in _copies(corpus, held_out, scratch, work, len(held_out)) if held_out else ():
        yield pairs[:, corpus.tiers[pairs[1]] == VALIDATION]


def equal_to_validation(corpus: Corpus, work: Work) -> int:
    """Count the kept documents that equal a validation document, or did before they were edited."""
    with scratch_of(work) as scratch:
        held_out = corpus.digest_tables(HELD_OUT, scratch, work)
        found = [pairs[0] for version in corpus.versions() for pairs in _leaks(version, held_out, scratch, work)]
    return len(np.unique(np.concatenate(found))) if found else 0


class Duplicate(Filter):
    REASONS = ("duplicate",)

    def removals(self, corpus: Corpus, findings: Findings, scratch: Scratch, work: Work) -> Iterator[np.ndarray]:
        held_out = corpus.digest_tables(HELD_OUT, scratch, work)
        for unedited in corpus.versions()[:-1]:
            for documents, firsts in _leaks(unedited, held_out, scratch, work):
                yield removed("duplicate", documents, match=firsts)
        for documents, firsts in _copies(corpus, held_out, scratch, work):
            yield removed("duplicate", documents, match=firsts)
