"""A bounded, deterministic excerpt of the sources' training text, for training a tokenizer.

It reads at most `READ_BYTES` of text from each source, spread over its files, and keeps the documents whose ids
hash lowest until `KEPT_BYTES` are full. No validation document is kept, nor a copy of one that was read.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.observer import Observer
from pipeline.recipe.globs import match
from pipeline.recipe.schema import Source
from stages.conditions import Labels
from stages.documents import Documents, to_documents
from stages.errors import InputError
from stages.primitives import WRAP, h
from stages.readers.files import cut, read
from stages.readers.records import Records, Tally
from stages.readers.settings import resolve

READ_BYTES = 256 << 20
KEPT_BYTES = 8 << 20
_MOST_FILES = 64  # of a source whose files are larger than `READ_BYTES` in all
_LINE_CHARACTERS = 1000  # SentencePiece passes over a line of more than 4,192 bytes

Files = dict[str, Path]  # by name


class _Document(NamedTuple):
    rank: int
    digest: bytes
    text: bytes


def files_of(globs: Sequence[str], root: Path) -> Files:
    names: dict[Path, str] = {}
    for pattern in globs:
        for name, path in match(pattern, root).items():
            names.setdefault(path, name)
    return {name: path for path, name in names.items()}


def batches(name: str, path: Path, source: Source) -> Iterator[tuple[Records, Documents]]:
    for part in cut(path, name, resolve(source.read_settings, name)):
        for records in read(part, Tally()):
            yield records, to_documents(records, source.unit)


def spread_batches(files: Files, source: Source, limit: int) -> Iterator[tuple[Records, Documents]]:
    """About `limit` bytes of text at most, from the starts of files that are evenly spaced."""
    chosen = list(files.items())
    sizes = [path.stat().st_size for path in files.values()]
    step = max(1, min(sum(sizes) // limit, len(chosen) // _MOST_FILES))
    chosen, sizes = chosen[::step], sizes[::step]
    for number, (name, path) in enumerate(chosen):
        allowed = limit * sizes[number] // max(1, sum(sizes[number:])) if len(chosen) <= 4 * _MOST_FILES else limit
        for records, documents in batches(name, path, source):
            yield records, documents
            allowed -= len(documents.pieces.data)
            limit -= len(documents.pieces.data)
            if allowed <= 0:
                break
        if limit <= 0:
            return


def _lowest(documents: list[_Document]) -> list[_Document]:
    kept, room = [], KEPT_BYTES
    for document in sorted(documents):
        if room <= 0:
            break
        kept.append(document._replace(text=document.text[:room]))
        room -= len(document.text)
    return kept


def _held_out(source: Source, hashes: np.ndarray) -> np.ndarray:
    """Under a count, the lowest hashes of what was read include all of it that the whole source holds out."""
    if isinstance(source.validation, float):
        return hashes < np.uint64(int(source.validation * WRAP))
    if isinstance(source.validation, int) and source.validation:
        return hashes <= np.sort(hashes)[: source.validation][-1]
    return np.zeros(len(hashes), bool)


def _excerpt(source: Source, root: Path, advance: Callable[[int], None]) -> tuple[list[_Document], set[bytes]]:
    """Some of the source's documents, and the digests of those that must stay out."""
    label = (source.labels or Labels()).validation
    kept: list[_Document] = []
    hashes, digests, waiting = [], [], 0
    for _, documents in spread_batches(files_of(source.files, root), source, READ_BYTES):
        if not len(documents):
            continue
        pieces, bounds = documents.pieces, documents.bounds
        starts, ends = pieces.starts[bounds[:-1]].tolist(), pieces.ends[bounds[1:] - 1].tolist()
        ranks = h("tokenizer", documents.ids).tolist()
        for rank, digest, start, end in zip(ranks, documents.digests, starts, ends, strict=True):
            kept.append(_Document(rank, digest.tobytes(), pieces.data[start:end].tobytes()))
        hashes.append(h(label, documents.ids))
        digests.append(documents.digests)
        advance(len(pieces.data))
        waiting += len(pieces.data)
        if waiting > KEPT_BYTES:
            kept, waiting = _lowest(kept), 0
    barred = [np.concatenate(digests)[_held_out(source, np.concatenate(hashes))]] if hashes else []
    for name, path in files_of(source.validation_globs + source.exclude, root).items():
        barred += [documents.digests for _, documents in batches(name, path, source)]
    return kept, {digest.tobytes() for batch in barred for digest in batch}


def training_lines(sources: Mapping[str, Source], root: Path, observer: Observer) -> list[str]:
    """Each line once: repeated boilerplate would take up pieces, and slows SentencePiece badly."""
    kept: list[_Document] = []
    barred: set[bytes] = set()
    for name, source in sources.items():
        with observer.task(f"reading {name}", "bytes"):
            try:
                documents, digests = _excerpt(source, root, lambda size: None)
            except InputError as error:
                raise InputError(f"Source `{name}`: {error}") from None
        kept += documents
        barred |= digests
    lines = (
        line[start : start + _LINE_CHARACTERS]
        for document in _lowest([document for document in kept if document.digest not in barred])
        for line in document.text.decode(errors="ignore").split("\n")  # the last one may be cut in a character
        for start in range(0, len(line), _LINE_CHARACTERS)
    )
    return list(dict.fromkeys(lines))
