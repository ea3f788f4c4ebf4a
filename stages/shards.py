"""Reading token shards.

A shard has `tokens.npy`; `offsets.npy`, where each sequence starts and the last one ends; `documents.npy`, one
`DOCUMENT` of six words each; `ids.npy`, the documents' ids end to end; and for examples `mask.npy`, 1 at each
supervised token. A source's tokens and documents are numbered through all its shards in order.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stages import npy
from stages.manifests import TokensManifest
from stages.spans import Spans
from stages.store import Artifact

DOCUMENT = np.dtype(
    [
        ("record", "<u8"),  # its place in the part, empty and skipped records counted
        ("characters", "<u8"),
        ("sequences_end", "<u8"),
        ("id_end", "<u8"),
        ("digest", "<u8", 2),  # XXH3-128 of its pieces: the high word, then the low
    ]
)


@dataclass(frozen=True)
class Shard:
    folder: Path
    input: int  # the number of its file among the source's inputs
    validation: bool  # whether that file was given as `validation`
    counts: dict[str, int]
    first_token: int  # in the source
    first_document: int  # in the source
    first_record: int  # in its file

    def array(self, name: str, *, random: bool = False) -> np.ndarray:
        return npy.load(self.folder / name, random=random)

    def documents(self) -> np.ndarray:
        return self.array("documents.npy").view(DOCUMENT)

    def document_bounds(self) -> np.ndarray:
        """Each document's first sequence, and the number of sequences."""
        return np.append(0, self.documents()["sequences_end"].astype(np.int64))

    def id_spans(self) -> Spans:
        bounds = np.append(0, self.documents()["id_end"].astype(np.int64))
        return Spans(self.array("ids.npy"), bounds[:-1], bounds[1:])

    @property
    def document_range(self) -> slice:
        return slice(self.first_document, self.first_document + self.counts["documents"])


def shards_of(tokens: Artifact[TokensManifest]) -> list[Shard]:
    manifest = tokens.manifest
    training_files = len(manifest.inputs) - manifest.request.get("validation_files", 0)
    shards: list[Shard] = []
    token = document = record = 0
    for entry in manifest.shards:
        if shards and shards[-1].input != entry.input:
            record = 0
        folder = tokens.shard_folder(entry.key)
        shards.append(Shard(folder, entry.input, entry.input >= training_files, entry.counts, token, document, record))
        token += entry.counts["tokens"]
        document += entry.counts["documents"]
        record += entry.counts["records"]
    return shards
