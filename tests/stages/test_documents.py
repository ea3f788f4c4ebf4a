import json
import re
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from stages.documents.edits.unspace import unspace
from stages.documents.identity import LAST_UNKEYED_REVISION, DocumentFile
from stages.documents.pieces_kernel import find_all
from stages.documents.reading import read_documents, to_documents
from stages.native.spans import Spans
from stages.readers.records import Records
from stages.readers.settings import ReadSettings
from tests import oracle
from tests.readers.reading import jsonl, parts_of

NEAR_SPACES = "\x08\x0e\x1b!\x84\x86\x9f\xa1\u167f\u1681\u180e\u1fff\u200b\u2027\u202a\u2030\u2060\u3001\ufeff"
TEXT = st.text(st.sampled_from(oracle.SPACES + NEAR_SPACES + "\n\n\n\0a字😀▁▂"), max_size=12)


def records_of(texts, ids=None):
    bounds = np.cumsum([0, *map(len, texts)])
    flat = Spans.of(text for record in texts for text in record)
    return Records(np.arange(len(texts)), flat, bounds, Spans.of(ids or [""] * len(texts)))


def grouped(spans, bounds):
    return [spans.strings()[start:end] for start, end in pairwise(bounds)]


@settings(max_examples=300)
@given(st.lists(st.lists(TEXT, max_size=3), max_size=6), st.sampled_from(["document", "paragraph", "turn", "example"]))
def test_pieces_characters_and_ids_follow_the_rules(texts, unit):
    documents = to_documents(records_of(texts), unit)
    expected = {row: pieces for row, record in enumerate(texts) if (pieces := oracle.pieces(record, unit))}
    assert documents.records.tolist() == list(expected)
    assert grouped(documents.pieces, documents.bounds) == list(expected.values())
    assert documents.characters.tolist() == [len("".join(pieces)) for pieces in expected.values()]
    digests = [xxhash.xxh3_128("\n".join(pieces).encode()) for pieces in expected.values()]
    assert documents.ids == [digest.hexdigest().encode() for digest in digests]
    assert [high << 64 | low for high, low in documents.digests.tolist()] == [digest.intdigest() for digest in digests]
    kept = [[piece for piece in pieces if "▁" not in piece] for pieces in expected.values()]
    assert grouped(*documents.without_meta_spaces()) == kept


def test_exactly_the_listed_characters_are_stripped():
    characters = [chr(point) for point in range(0x10000) if not 0xD800 <= point < 0xE000]
    documents = to_documents(records_of([[f"{character}x{character}" for character in characters]]), "turn")
    stripped = [
        character for character, piece in zip(characters, documents.pieces.strings(), strict=True) if piece == "x"
    ]
    assert stripped == sorted(oracle.SPACES)


def test_a_given_id_wins_and_a_missing_one_is_the_golden_digest():
    (case,) = json.loads(Path(__file__).with_name("primitives.json").read_text(encoding="utf-8"))["document_id"]
    documents = to_documents(records_of([[" "], ["a"], case["pieces"]], ["gone", "mine", ""]), "turn")
    assert documents.ids == [b"mine", case["value"].encode()]


def test_many_tiny_paragraphs_outgrow_the_first_guess():
    assert to_documents(records_of([["a\n" * 5000]]), "paragraph").pieces.strings() == ["a"] * 5000


@pytest.mark.parametrize(
    ("record", "unit", "texts"),
    [
        ({"text": "你 好 ， a b"}, "document", ["你好， a b"]),
        ({"messages": [{"role": "user", "content": "你  好"}]}, "example", ["你好"]),
        ({"prompt": "问 题", "completion": "答 案"}, "example", ["问题", "答案"]),
    ],
)
def test_unspace_changes_texts_and_examples_before_their_ids_are_fixed(tmp_path, record, unit, texts):
    (tmp_path / "a.jsonl").write_bytes(jsonl([record]))
    (documents,) = read_documents(next(parts_of(tmp_path / "a.jsonl", unspace=True, unit=unit)))
    assert documents.pieces.strings() == texts
    assert documents.ids == [xxhash.xxh3_128_hexdigest("\n".join(texts).encode()).encode()]
    assert unit != "example" or documents.examples[0].texts() == texts


RANGES = [(0x3000, 0x30FF), (0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0xFF00, 0xFFEF), (0x20000, 0x3FFFF)]
EDGES = [chr(c) for low, high in RANGES for c in (low - 1, low, high, high + 1)]


@given(st.lists(st.lists(st.sampled_from([*EDGES, "a", "é", "\t"]) | st.just(" ")).map("".join)))
def test_unspace_equals_its_definition(texts):
    texts += [f"一 {edge}  一" for edge in EDGES]
    cjk = "[" + "".join(f"{chr(low)}-{chr(high)}" for low, high in RANGES) + "]"
    assert unspace(Spans.of(texts)).strings() == [re.sub(f"(?<={cjk}) +(?={cjk})", "", text) for text in texts]


def test_edits_and_corrected_readers_enter_the_identity_of_documents():
    released = ReadSettings(revision=LAST_UNKEYED_REVISION)
    changes = [{}, {"revision": 1}, {"unspace": True}, {"revision": LAST_UNKEYED_REVISION + 1}]
    identities = [DocumentFile(None, msgspec.structs.replace(released, **change)).how_read for change in changes]
    assert identities == [{}, {}, *changes[2:]]


@pytest.mark.parametrize("data", [b"", b"<", b"<|", b"a<<|<|>", b"<|<|" * 2000, b"<|<" * 2000])
@pytest.mark.parametrize("needle", [b"<", b"<|", b"<|<"])
def test_every_match_of_some_bytes_is_found(data, needle):
    expected = [at for at in range(len(data)) if data.startswith(needle, at)]
    assert find_all(np.frombuffer(data, np.uint8), needle).tolist() == expected
