"""Filling a shard with text: each piece of a document becomes one sequence."""

from stages.tokenize.documents import to_documents, without_meta_spaces
from stages.tokenize.encoders.base import Encoder
from stages.tokenize.readers.files import Part, read
from stages.tokenize.readers.records import Tally
from stages.tokenize.readers.settings import Unit
from stages.tokenize.shard_content import ShardContent


def fill_with_text(content: ShardContent, part: Part, encoder: Encoder, unit: Unit) -> None:
    tally = Tally()
    for records in read(part, tally):
        documents = to_documents(records, unit)
        pieces, bounds = documents.pieces, documents.bounds
        if unit != "document" and encoder.drops_meta_space:
            pieces, bounds = without_meta_spaces(documents)
            content.counts["dropped_pieces"] += len(documents.pieces) - len(pieces)
        numbers = records.numbers[documents.rows]
        content.add_documents(numbers, documents.characters, documents.digests, documents.ids, bounds[1:])
        content.add_sequences(*encoder.encode(pieces))
    content.end_part(tally)
