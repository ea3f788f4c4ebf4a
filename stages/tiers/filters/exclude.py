"""The `exclude` filter: a document goes if it equals one in the listed files. It costs one reading of those files."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stages.stage import Work
from stages.tiers.digests import among
from stages.tiers.filters.base import Corpus, Readable
from stages.tokenize.documents import to_documents
from stages.tokenize.readers.files import Part, read
from stages.tokenize.readers.records import Tally
from stages.tokenize.scheduling import FileJob, map_parts


def _digests(part: Part) -> list[np.ndarray]:
    return [to_documents(records, part.file.settings.unit).digests for records in read(part, Tally())]


@dataclass(frozen=True)
class Exclude:
    REASON = "listed"

    lists: Sequence[Readable]

    def rejects(self, corpus: Corpus, work: Work) -> np.ndarray:
        jobs = [FileJob(file, settings, _digests) for file, settings in self.lists]
        batches = [batch for parts in map_parts(jobs, work) for part in parts for batch in part]
        return np.flatnonzero(among(corpus.digests, np.concatenate([np.empty((0, 2), np.uint64), *batches])))
