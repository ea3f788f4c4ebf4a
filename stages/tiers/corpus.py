"""A source's documents as the tier filter sees them: a tier for each in memory, and all else read a block at a time."""

import copy
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from stages.documents.identity import DocumentFile
from stages.documents.scheduling import FileJob, map_parts
from stages.native.primitives import h
from stages.native.spans import Spans
from stages.stage import Work
from stages.store.shards import Shard, shards_of
from stages.store.views import Tokens
from stages.tiers.settings import EXCLUDED, VALIDATION
from stages.tiers.spill import Scratch, Table, run_tasks

if TYPE_CHECKING:
    from stages.documents.reading import Documents

R = TypeVar("R")

BLOCK_DOCUMENTS = 1 << 17
KEPT, HELD_OUT, ANY_TIER = range(EXCLUDED), range(VALIDATION, VALIDATION + 1), range(VALIDATION + 1)
_WORTH_A_KERNEL = 500  # ids in one call
_ids_before_compiling = 50_000  # that this process still leaves to `hashlib`, so that a small project compiles nothing


@dataclass(frozen=True)
class ShardSlice:
    """Documents that follow each other in one shard."""

    shard: Shard
    documents: slice  # numbered in the source

    @property
    def _rows(self) -> slice:
        return slice(self.documents.start - self.shard.first_document, self.documents.stop - self.shard.first_document)

    def column(self, name: str) -> np.ndarray:
        """Return one field of `shards.DOCUMENT` for these documents."""
        return self.shard.documents()[name][self._rows]

    def ids(self) -> Spans:
        return self.shard.id_spans().select(self._rows)


@dataclass(frozen=True)
class Selection:
    """Some of the documents in one block, as a task gets them."""

    slices: list[ShardSlice]
    chosen: np.ndarray  # bool[documents of the block]

    @property
    def block(self) -> slice:
        return slice(self.slices[0].documents.start, self.slices[-1].documents.stop)

    def numbers(self) -> np.ndarray:
        return self.block.start + np.flatnonzero(self.chosen)

    def _by_slice(self) -> Iterator[tuple[ShardSlice, np.ndarray]]:
        first = self.block.start
        for some in self.slices:
            chosen = self.chosen[some.documents.start - first : some.documents.stop - first]
            if chosen.any():
                yield some, chosen

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([some.column(name)[chosen] for some, chosen in self._by_slice()])

    def ids(self) -> Iterator[Spans]:
        return (some.ids().select(chosen) for some, chosen in self._by_slice())

    def id_hashes(self, label: str) -> np.ndarray:
        """Return `h(label, id)` of each chosen document, as uint64."""
        return np.concatenate([hash_ids(label, ids) for ids in self.ids()])


def hash_ids(label: str, ids: Spans) -> np.ndarray:
    """Return `h(label, id)` of each id, as uint64."""
    global _ids_before_compiling
    _ids_before_compiling -= len(ids)
    if len(ids) >= _WORTH_A_KERNEL and (_ids_before_compiling <= 0 or _is_kernel_at_hand()):
        from stages.tiers.sha256_kernel import leading_words

        return leading_words(np.frombuffer(f"{label}\0".encode(), np.uint8), ids.data, ids.starts, ids.ends)
    return h(label, map(str.encode, ids.strings()))


@cache
def _is_kernel_at_hand() -> bool:
    """Tell whether the kernel that hashes ids would need neither an import of numba nor compiling."""
    if "numba" not in sys.modules:
        return False
    from stages.native.jit import is_cached
    from stages.tiers.sha256_kernel import hash_spans

    return is_cached(hash_spans)


def _digest_table(scratch: Scratch, base: int, selection: Selection) -> Table:
    return scratch.table(*selection.column("digest").T, base + selection.numbers())


@dataclass(frozen=True)
class FilePart(ShardSlice):
    """The documents that came from one part of an input file."""

    file: DocumentFile
    input: int  # the number of the file
    index: int  # of the part in its file

    def read_again(self, part: Any, wanted: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, "Documents"]]:
        """Read these documents again from the reader's `part`, or only those that the mask `wanted` marks.

        Yields batches of their indices in this part, and the documents.
        """
        from stages.documents.reading import read_documents

        records = self.column("record").astype(np.int64)
        for documents in read_documents(part, only=records if wanted is None else records[wanted]):
            yield records.searchsorted(documents.records), documents


def _with_documents(function: Callable[[Any, FilePart], R], stored: list[FilePart], part: Any) -> R:
    return function(part, stored[part.index])


class Corpus:
    """A source's documents and their tiers. `files` are its inputs, `validation` files last; `parts` needs them."""

    def __init__(self, tokens: Tokens, files: Sequence[DocumentFile] = (), tiers: np.ndarray | None = None) -> None:
        self.files = files
        self.shards = shards_of(tokens)
        self.training = tokens.manifest.counts["documents"]  # so many come from `files`, and they come first
        if tiers is None:
            tiers = np.full(sum(shard.counts["documents"] for shard in self.shards), VALIDATION, np.uint8)
            tiers[: self.training] = 1
        self.tiers = tiers  # uint8[documents]

    def __len__(self) -> int:
        return len(self.tiers)

    @property
    def is_edited(self) -> bool:
        return any(shard.edited for shard in self.shards)

    def unedited(self) -> "Corpus":
        """Return the same documents, which share their tiers with these, as they were before any edit."""
        view = copy.copy(self)
        vars(view).pop("parts", None)
        view.files = [file.unedited for file in self.files]
        view.shards = [replace(shard, unedited=True) for shard in self.shards]
        return view

    def versions(self) -> list["Corpus"]:
        """List the documents before the edits, if there are any, and as they are. A leak is looked for in each."""
        return [self.unedited(), self] if self.is_edited else [self]

    def id_of(self, document: int) -> str:
        shard = self.shards[bisect_right(self.shards, document, key=lambda shard: shard.first_document) - 1]
        return ShardSlice(shard, slice(document, document + 1)).ids().strings()[0]

    def select(self, tiers: range) -> Iterator[Selection]:
        """Yield the documents that are now in these tiers, block by block."""
        starts = [shard.first_document for shard in self.shards]
        for start in range(0, len(self), BLOCK_DOCUMENTS):
            block = self.tiers[start : start + BLOCK_DOCUMENTS]
            chosen, end = (block >= tiers[0]) & (block <= tiers[-1]), start + len(block)
            if chosen.any():
                shards = self.shards[bisect_right(starts, start) - 1 : bisect_left(starts, end)]
                spans = (slice(max(start, s.first_document), min(end, s.document_range.stop)) for s in shards)
                yield Selection(list(map(ShardSlice, shards, spans)), chosen)

    def digest_tables(self, tiers: range, scratch: Scratch, work: Work, base: int = 0) -> list[Table]:
        """Spill the digests of the documents in these tiers for `spill.repeats`, adding `base` to their numbers."""
        return list(run_tasks(work, partial(_digest_table, scratch, base), self.select(tiers)))

    @cached_property
    def parts(self) -> list[FilePart]:
        parts: list[FilePart] = []
        for shard in self.shards:
            for part in shard.parts():
                index = parts[-1].index + 1 if parts and parts[-1].input == part.input else 0
                parts.append(FilePart(shard, part.documents, self.files[part.input], part.input, index))
        return parts

    def reread(
        self, function: Callable[[Any, FilePart], R], wanted: Callable[[FilePart], object], work: Work
    ) -> list[tuple[FilePart, R]]:
        """Run a function on the wanted parts of the input files. It gets a reader's part and its `FilePart`."""
        by_file: dict[int, list[FilePart]] = {}
        for part in self.parts:
            by_file.setdefault(part.input, []).append(part)
        jobs, done = [], list[FilePart]()
        for number, parts in by_file.items():
            skip = frozenset(part.index for part in parts if not wanted(part))
            if len(skip) < len(parts):
                jobs.append(FileJob(self.files[number], partial(_with_documents, function, parts), skip))
                done += (part for part in parts if part.index not in skip)
        return list(zip(done, (result for results in map_parts(jobs, work) for result in results), strict=True))
