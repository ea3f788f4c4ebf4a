"""What a filter is: one reason to leave a document out, and one method that says which documents it applies to."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from stages.files.inputs import InputFile
from stages.stage import Work
from stages.store.shards import Shard
from stages.tokenize.readers.settings import ReadSettings

Readable = tuple[InputFile, ReadSettings]


@dataclass(frozen=True)
class Corpus:
    """A source's documents, as the filters before this one left them."""

    training: list[Shard]  # the shards of its `files`
    digests: np.ndarray  # uint64[documents, 2]
    tiers: np.ndarray  # uint8[documents]


class Filter(Protocol):
    REASON: ClassVar[str]  # the name of its count in the manifest

    def rejects(self, corpus: Corpus, work: Work) -> np.ndarray:
        """int64: the numbers of the documents that it would leave out."""
