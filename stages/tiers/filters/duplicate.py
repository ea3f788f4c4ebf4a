"""The `dedup` filter: a document goes if it equals a validation document, or an earlier one that is kept. It costs one
sort of the digests."""

import numpy as np

from stages.stage import Work
from stages.tiers.digests import among, repeats
from stages.tiers.filters.base import Corpus
from stages.tiers.settings import EXCLUDED, VALIDATION


def equal_to_validation(corpus: Corpus) -> np.ndarray:
    """bool[kept documents]."""
    return among(corpus.digests[corpus.tiers < EXCLUDED], corpus.digests[corpus.tiers == VALIDATION])


class Duplicate:
    REASON = "duplicates"

    def rejects(self, corpus: Corpus, work: Work) -> np.ndarray:
        kept = np.flatnonzero(corpus.tiers < EXCLUDED)
        return kept[equal_to_validation(corpus) | repeats(corpus.digests[kept])]
