"""From records to documents: their text, pieces, characters, digest and id. docs/format.md states the rules."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from stages.documents.edits.settings import Editing
from stages.native.spans import Spans, read_only
from stages.readers.files import read
from stages.readers.parts import BATCH_BYTES, Part
from stages.readers.records import Dialogue, Message, Records, Tally
from stages.readers.settings import ReadSettings, Unit
from stages.readers.whole_text import WholeText

if TYPE_CHECKING:
    from stages.documents.edits.steps import Texts
    from stages.documents.edits.stored import PartEditor

_JOINED_BYTES = BATCH_BYTES // 2


@dataclass(frozen=True)
class Edited:
    """What edits did to a batch. A document that they reject keeps its text, and so does one that is held out."""

    before: "Documents"
    texts: "Texts"  # as the first edit saw them
    outcomes: np.ndarray  # as `edits.steps` describes them. Those of a held-out document are all 0
    editing: Editing


@dataclass(frozen=True)
class Documents:
    """The records of one batch that have a piece. Document `i` owns `pieces[bounds[i]:bounds[i + 1]]`."""

    records: np.ndarray  # int64[documents]: the number of each document's record in its part
    pieces: Spans  # one line feed lies between two pieces of a document
    bounds: np.ndarray  # int64[documents + 1]
    characters: np.ndarray  # int64[documents]
    digests: np.ndarray  # uint64[documents, 2]: XXH3-128 of the joined pieces, high word first
    ids: list[bytes]
    examples: list[Dialogue] | None  # one for each document, under `unit = "example"`
    edited: Edited | None = None

    def __len__(self) -> int:
        return len(self.records)

    @property
    def texts(self) -> Spans:
        """Each document's pieces, joined by line feeds."""
        return _joined_pieces(self.pieces, self.bounds)

    @property
    def texts_with_calls(self) -> Spans:
        """What filters and measures see: each text, followed by a line of JSON for each of its tool calls."""
        calls = [calls_as_text(example.messages) for example in self.examples or ()]
        return Spans.of(map(str.__add__, self.texts.strings(), calls)) if any(calls) else self.texts

    @property
    def unedited(self) -> "Documents":
        return self.edited.before if self.edited else self

    def texts_to_edit(self, unit: Unit) -> tuple[Spans, np.ndarray]:
        """Return the texts that edits see of plain documents, and the index of each document's first."""
        return (self.texts, np.arange(len(self) + 1)) if unit == "paragraph" else (self.pieces, self.bounds)

    def without_meta_spaces(self) -> tuple[Spans, np.ndarray]:
        """Return `pieces` and `bounds` less each piece that holds U+2581, which SentencePiece decodes as a space."""
        from stages.documents.pieces_kernel import find_all

        positions = find_all(self.pieces.data, "\u2581".encode())
        if not len(positions):
            return self.pieces, self.bounds
        keep = np.ones(len(self.pieces), bool)
        keep[np.searchsorted(self.pieces.ends, positions, "right")] = False
        return self.pieces.select(keep), np.append(0, np.cumsum(keep))[self.bounds]


def read_documents(
    part: Part | WholeText, tally: Tally | None = None, only: np.ndarray | None = None
) -> Iterator[Documents]:
    """Yield a part's documents in batches. `only` limits them to the records with these numbers."""
    unit, records = _settings_of(part).unit, _records(part, tally or Tally())
    batches = (to_documents(batch if only is None else _select(batch, only), unit) for batch in records)
    if not part.editing:
        yield from batches
        return
    from stages.documents.edits.stored import PartEditor

    editor = PartEditor(part.editing, getattr(part, "index", 0))
    held_out = part.editing.held_out and part.editing.held_out.in_part(part)
    yield from (_edited(documents, unit, editor, held_out) for documents in batches)
    if only is None:
        editor.save()


def read_joined(
    parts: Iterable[Part | WholeText], unit: Unit, end_part: Callable[[Tally], None]
) -> Iterator[tuple[Documents, np.ndarray]]:
    """Yield the documents of many parts of text, and for each document the number of its part.

    Small batches are joined, since a batch has a fixed cost of many kernel calls. `end_part` gets each part's tally.
    """
    held: list[tuple[int, Records]] = []
    size, editing = 0, None

    def take_held() -> Iterator[tuple[Documents, np.ndarray]]:
        nonlocal held, size
        if held:
            documents, numbers = _documents_of_batches(held, unit)
            held, size = [], 0
            yield _edited_together(documents, unit, editing) if editing else documents, numbers

    for number, part in enumerate(parts):
        tally, editing = Tally(), part.editing
        if editing and editing.needs_part:
            yield from take_held()
            yield from ((documents, np.full(len(documents), number)) for documents in read_documents(part, tally))
        else:
            for records in _records(part, tally):
                if len(records.texts.data) >= _JOINED_BYTES:  # so that a large batch is never copied
                    yield from take_held()
                held.append((number, records))
                if (size := size + len(records.texts.data)) >= _JOINED_BYTES:
                    yield from take_held()
        end_part(tally)
    yield from take_held()


def _settings_of(part: Part | WholeText) -> ReadSettings:
    return part.settings if isinstance(part, WholeText) else part.file.settings


def _records(part: Part | WholeText, tally: Tally) -> Iterator[Records]:
    records = part.read(tally) if isinstance(part, WholeText) else read(part, tally)
    if not _settings_of(part).unspace:
        return records
    from stages.documents.edits.unspace import unspace_records

    return map(unspace_records, records)


def _edited_together(documents: Documents, unit: Unit, editing: Editing) -> Documents:
    """Edit a batch that comes from several small files of one source."""
    from stages.documents.edits.stored import PartEditor

    editor = PartEditor(replace(editing, key=None))
    return _edited(documents, unit, editor, editing.held_out.in_part(None) if editing.held_out else None)


def _edited(
    before: Documents, unit: Unit, editor: "PartEditor", held_out: Callable[[Documents], np.ndarray] | None
) -> Documents:
    """Return the same documents, with the same ids, after the edits. Their pieces are found anew."""
    from stages.documents.edits import arrays, examples, steps

    if not len(before):
        return before
    if before.examples:
        texts = examples.texts_of_examples(before.examples)
    else:
        spans, bounds = before.texts_to_edit(unit)
        texts = steps.Texts(arrays.as_array(spans), bounds)
    array, outcomes = editor.edit(before.records, texts)
    if held_out:
        outcomes = outcomes * ~held_out(before)[:, None]
    edited, changed = Edited(before, texts, outcomes, editor.editing), steps.are_changed(outcomes)
    if not changed.any():
        return replace(before, edited=edited)
    spans, bounds, dialogues = (
        arrays.as_spans(arrays.chosen(texts.by_text(changed), array, texts.array)),
        texts.bounds,
        None,
    )
    if before.examples:
        strings = iter(spans.strings())
        owned = zip(before.examples, changed, (list(islice(strings, n)) for n in np.diff(bounds)), strict=True)
        dialogues = [examples.with_edited_texts(one, iter(own)) if is_new else one for one, is_new, own in owned]
        spans = Spans.of(text for one in dialogues for text in one.texts())
        bounds = np.cumsum([0, *(len(one.texts()) for one in dialogues)])
    ids = Spans.of(map(bytes.decode, before.ids))
    return replace(to_documents(Records(before.records, spans, bounds, ids, dialogues), unit), edited=edited)


def to_documents(records: Records, unit: Unit) -> Documents:
    """Split the records into pieces, drop those that have none, and give the others their digests and ids."""
    pieces, first_pieces, characters = _find_pieces(records, unit)
    rows = np.flatnonzero(np.diff(first_pieces))
    bounds = np.append(first_pieces[rows], first_pieces[-1])
    digests = default_ids = list(map(xxhash.xxh3_128_digest, _views(_joined_pieces(pieces, bounds))))
    examples = records.examples and [records.examples[row] for row in rows]
    if examples:
        digests, default_ids = _example_digests(examples, digests)
    data, given = records.ids.data.tobytes(), records.ids.select(rows)
    places = zip(given.starts.tolist(), given.ends.tolist(), default_ids, strict=True)
    ids = [data[start:end] or default.hex().encode() for start, end, default in places]
    return Documents(records.numbers[rows], pieces, bounds, characters[rows], digest_words(digests), ids, examples)


def digest_words(digests: list[bytes]) -> np.ndarray:
    """Convert digests of 16 bytes to uint64[digests, 2]."""
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64).reshape(-1, 2)


def _views(spans: Spans) -> list[memoryview]:
    view = spans.data.data
    return [view[start:end] for start, end in zip(spans.starts.tolist(), spans.ends.tolist(), strict=True)]


def _joined_pieces(pieces: Spans, bounds: np.ndarray) -> Spans:
    return Spans(pieces.data, pieces.starts[bounds[:-1]], pieces.ends[bounds[1:] - 1])


def _find_pieces(records: Records, unit: Unit) -> tuple[Spans, np.ndarray, np.ndarray]:
    """Split each record into pieces. Return them, the index of each record's first piece, and its characters."""
    from stages.documents.pieces_kernel import count_characters, find_pieces

    texts, strip = records.texts, unit in ("paragraph", "turn")
    data = read_only(texts.data)
    lie_end_to_end = len(texts) > 0 and np.array_equal(texts.starts[1:], texts.ends[:-1])
    if not strip and lie_end_to_end and (np.diff(records.bounds) == 1).all():  # the texts are the pieces: copy nothing
        characters = count_characters(data, texts.starts, texts.ends)
        start, end, kept = texts.starts[0], texts.ends[-1], characters > 0
        pieces = Spans(data[start:end], texts.starts[kept] - start, texts.ends[kept] - start)
        return pieces, np.append(0, np.cumsum(kept)), characters
    joined, offsets, first_pieces, characters = find_pieces(
        data, texts.starts, texts.ends, records.bounds, unit == "paragraph", strip
    )
    return Spans(joined, offsets[:-1], offsets[1:] - 1), first_pieces, characters


def _example_digests(examples: list[Dialogue], text_digests: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """Return each example's digest, and the digest that is its id if it has none: for a plain one, that of its text."""
    pairs = list(zip(examples, text_digests, strict=True))
    whole = [xxhash.xxh3_128_digest(text + rest) if (rest := one.structure()) else text for one, text in pairs]
    return whole, [text if one.is_plain else digest for (one, text), digest in zip(pairs, whole, strict=True)]


def calls_as_text(turns: Iterable[Message]) -> str:
    """Write each tool call of these turns as a line feed and a line of JSON."""
    calls = (call.get("function", call) for turn in turns for call in turn.get("tool_calls") or ())
    return "".join("\n" + json.dumps(call, ensure_ascii=False, sort_keys=True, default=str) for call in calls)


def _select(records: Records, numbers: np.ndarray) -> Records:
    chosen, sizes = np.isin(records.numbers, numbers), np.diff(records.bounds)
    return Records(
        numbers=records.numbers[chosen],
        texts=records.texts.select(np.repeat(chosen, sizes)),
        bounds=np.append(0, np.cumsum(sizes[chosen])),
        ids=records.ids.select(chosen),
        examples=records.examples and list(compress(records.examples, chosen)),
    )


def _documents_of_batches(held: list[tuple[int, Records]], unit: Unit) -> tuple[Documents, np.ndarray]:
    parts, batches = zip(*held, strict=True)
    if len(batches) == 1:
        documents = to_documents(batches[0], unit)
        return documents, np.full(len(documents), parts[0])
    numbers, sizes = np.concatenate([batch.numbers for batch in batches]), [len(batch.numbers) for batch in batches]
    ends = np.concatenate([batch.bounds[1:] for batch in batches]) + _shifts([len(b.texts) for b in batches], sizes)
    texts, ids = _concatenate([batch.texts for batch in batches]), _concatenate([batch.ids for batch in batches])
    documents = to_documents(Records(np.arange(len(numbers)), texts, np.append(0, ends), ids), unit)
    return replace(documents, records=numbers[documents.records]), np.repeat(parts, sizes)[documents.records]


def _shifts(sizes: list[int], counts: list[int]) -> np.ndarray:
    """Return the sum of the sizes before `sizes[i]`, repeated `counts[i]` times, for each `i` in turn."""
    return np.repeat(np.cumsum(sizes) - sizes, counts)


def _concatenate(spans: Sequence[Spans]) -> Spans:
    shifts = _shifts([len(one.data) for one in spans], [len(one) for one in spans])
    starts, ends = np.concatenate([one.starts for one in spans]), np.concatenate([one.ends for one in spans])
    return Spans(np.concatenate([one.data for one in spans]), starts + shifts, ends + shifts)
