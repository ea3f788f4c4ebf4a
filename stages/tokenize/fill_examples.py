"""Filling a shard with examples: each record becomes one sequence, with a mask of its supervised tokens."""

import numpy as np

from stages.tokenize.chat.examples import encode_examples
from stages.tokenize.documents import to_documents
from stages.tokenize.encoders.base import Encoder
from stages.tokenize.readers.files import Part, read
from stages.tokenize.readers.records import Tally
from stages.tokenize.request import ShardRequest
from stages.tokenize.shard_content import ShardContent


def fill_with_examples(
    content: ShardContent, part: Part, encoder: Encoder, request: ShardRequest, revision: int
) -> None:
    tally = Tally()
    for records in read(part, tally):
        assert records.examples is not None
        documents = to_documents(records, "example")
        examples = [records.examples[row] for row in documents.rows]
        encoded = encode_examples(encoder, examples, template=request.template, date=request.date)
        numbers = records.numbers[documents.rows]
        if encoded.bad and request.read.on_error != "skip":
            first = min(encoded.bad)
            raise part.bad_record(int(numbers[first]), encoded.bad[first])
        good = [row for row in range(len(examples)) if row not in encoded.bad]
        ids, ends = [documents.ids[row] for row in good], np.arange(1, len(good) + 1)
        content.add_documents(numbers[good], documents.characters[good], documents.digests[good], ids, ends)
        content.add_sequences(encoded.ids, encoded.offsets, encoded.mask)
        tally.skipped += len(encoded.bad)
    content.end_part(tally)
