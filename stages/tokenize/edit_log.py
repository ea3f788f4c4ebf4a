"""What a shard records of a source's edits: each document as it was, the rejections, counts and a few samples."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from stages.documents.edits.samples import where_they_differ
from stages.documents.edits.settings import SAMPLES_PER_EDIT, count_name
from stages.documents.edits.steps import CHARACTERS, REJECTED_BY, history
from stages.documents.reading import Edited
from stages.store.shards import DOCUMENT, REJECTED, SAMPLES, UNEDITED, StoredSample


@dataclass
class EditLog:
    counts: Counter[str]  # those of the shard
    _documents: int = 0
    _characters: list[np.ndarray] = field(default_factory=list)
    _digests: list[np.ndarray] = field(default_factory=list)
    _rejected: list[np.ndarray] = field(default_factory=list)
    _samples: dict[int, list[StoredSample]] = field(default_factory=dict)  # by edit

    def add(self, edited: Edited, rows: np.ndarray) -> None:
        """Record these rows of a batch, which are the shard's next documents."""
        first, outcomes = self._documents, edited.outcomes[rows]
        self._documents += len(rows)
        self._characters.append(edited.before.characters[rows])
        self._digests.append(edited.before.digests[rows])
        rejected = np.flatnonzero(outcomes[:, REJECTED_BY])
        self._rejected.append(np.column_stack([first + rejected, outcomes[rejected, :CHARACTERS] - [1, 0, 0]]))
        for edit, characters in enumerate(outcomes[:, CHARACTERS:].T):
            changed, samples = np.flatnonzero(characters), self._samples.setdefault(edit, [])
            self.counts[count_name(edit, "documents")] += len(changed)
            self.counts[count_name(edit, "characters")] += int(characters.sum())
            self.counts[count_name(edit, "removed")] += int((outcomes[:, REJECTED_BY] == edit + 1).sum())
            for row in changed[: SAMPLES_PER_EDIT - len(samples)].tolist():
                versions = history(edited.texts, rows[row], edited.editing)[edit : edit + 2]
                samples.append(StoredSample(edit, first + row, *where_they_differ(*versions)))

    def arrays(self, documents: list[np.ndarray]) -> dict[str, tuple[DTypeLike, list[np.ndarray]]]:
        """Return the shard's further files, given the batches of its table of documents."""
        unedited = np.concatenate(documents).view(DOCUMENT)
        unedited["characters"], unedited["digest"] = np.concatenate(self._characters), np.concatenate(self._digests)
        samples = msgspec.json.encode([sample for samples in self._samples.values() for sample in samples])
        return {
            UNEDITED: ("<u8", [unedited.view("<u8")]),
            REJECTED: ("<u8", [np.concatenate(self._rejected).astype("<u8").ravel()]),
            SAMPLES: ("u1", [np.frombuffer(samples, np.uint8)]),
        }
