"""The kernel against SentencePiece itself."""

import gzip
import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from stages.native.spans import Spans
from stages.tokenize.encoders.model_file import NORMAL, UNUSED, USER_DEFINED
from stages.tokenize.encoders.unigram import BLOCK
from tests.encoders.made import load, rows, write_model

SMALL = [("▁", -2), ("a", -3), ("b", -3), ("ab", -4), ("aa", -5.5), ("中", -6), ("中文", -7)]


def assert_same(path, texts):
    encoder = load(path)
    assert encoder.trie() is not None
    expected = SentencePieceProcessor(model_file=str(path)).encode(texts, return_type="numpy")
    ids, offsets = encoder.encode(Spans.of(texts), wrap=False)
    assert np.array_equal(np.diff(offsets), [len(row) for row in expected])
    assert np.array_equal(ids, np.concatenate(expected))


@pytest.fixture(scope="module")
def documents(shared):
    files = sorted(shared.glob("corpus/web-zh/*.parquet"))
    return [text for file in files for text in pq.read_table(file, columns=["text"])["text"].to_pylist()]


def test_corpus_gives_the_golden_ids(shared, documents):
    with gzip.open(shared / "corpus/chat-zh/train.jsonl.gz") as lines:
        turns = [turn for line in lines for turn in json.loads(line)]
    expected = json.loads((shared / "golden/expected.json").read_text())["sources"]
    encoder = load(shared / "golden/12k.model")
    assert encoder.trie() is not None
    for source, pieces in ("web", [line for text in documents for line in text.split("\n")]), ("chat", turns):
        ids, _ = encoder.encode(Spans.of(piece.strip() for piece in pieces if piece.strip() and "▁" not in piece))
        assert hashlib.sha256(ids).hexdigest() == expected[source]["tokens_sha256"]


def test_whole_documents(shared, documents, english):
    assert_same(shared / "golden/12k.model", [*documents, *english[::8], "\n".join(documents[:500])])


LETTERS = "ab▁é中🙂"
PIECES = st.dictionaries(
    st.text(LETTERS + " \n", min_size=1, max_size=3) | st.text("ab", min_size=1, max_size=16),
    st.tuples(
        # Round scores tie, and large ones pass 100,000 within a few characters, in both directions.
        st.sampled_from([-1, -2, -3, 0, -0.1, -30_000.7, 41_000.3]) | st.floats(-20, 0, width=32),
        st.sampled_from([NORMAL, NORMAL, NORMAL, USER_DEFINED, UNUSED]),
    ),
    max_size=30,
)


@settings(max_examples=200)
@given(PIECES, st.booleans(), st.integers(0, 1000))
def test_any_model(tmp_path_factory, pieces, byte_fallback, seed):
    pieces = pieces | {"▁": (-2, NORMAL)}
    path = tmp_path_factory.getbasetemp() / "any.model"
    write_model(path, [(text, *rest) for text, rest in pieces.items()], byte_fallback=byte_fallback)
    draw = random.Random(seed)
    words = [*pieces, *LETTERS, " ", "\0", "z", "ß", "文", "\ufffd", "\U0010ffff", "<s>", "<0x41>"]
    assert_same(path, ["".join(draw.choices(words, k=draw.choice([0, 1, 2, 9, 40, 1500]))) for _ in range(20)])


@pytest.mark.parametrize("character", "aé中🙂")
def test_longest_piece_across_the_end_of_a_block(tmp_path, character):
    path = write_model(tmp_path / "m", [("▁", -1), ("x", -1), (character, -2), (character * 16, -3)])
    assert_same(path, ["x" * (int(BLOCK) - back) + character * 17 for back in range(70)])


def test_text_that_pieces_cross_everywhere(tmp_path):
    assert_same(write_model(tmp_path / "m", SMALL), ["a" * 300_001, "", "a" * 5000 + "🙂" + "a" * 5000])


def test_many_empty_texts(tmp_path):
    assert rows(load(write_model(tmp_path / "m", SMALL)), [""] * 5000, wrap=True) == [[1, 2]] * 5000


def test_gaps_between_spans_are_not_read(tmp_path):
    encoder = load(write_model(tmp_path / "m", SMALL))
    spans = Spans.of(["a", "b", "中", "文", "ab"])
    ids, offsets = encoder.encode(spans.select(slice(None, None, 2)))
    assert (ids.tolist(), offsets.tolist()) == ([1, 4, 2, 1, 8, 2, 1, 6, 2], [0, 3, 6, 9])


def test_offsets_past_two_gibibytes_of_text(tmp_path):
    data = np.zeros(2**31 + 8, np.uint8)  # only the touched page takes memory
    data[-2:] = list(b"ab")
    spans = Spans(data, np.array([len(data) - 2]), np.array([len(data)]))
    assert load(write_model(tmp_path / "m", SMALL)).encode(spans)[0].tolist() == [1, 6, 2]


def test_ids_over_65535_do_not_wrap(tmp_path):
    pairs = [chr(0x4E00 + number % 300) + chr(0x5E00 + number // 300) for number in range(70_000)]
    path = write_model(tmp_path / "m", [("▁", -1), *((pair, -5) for pair in pairs)])
    assert rows(load(path), [pairs[-1]]) == [[70_003]]
    assert_same(path, [" ".join(pairs[::7]) + "?"])


def test_threads_share_an_encoder(tmp_path):
    path = write_model(tmp_path / "m", SMALL)
    batches = [["ab aa中文" * size] * 50 for size in range(200, 216)]
    encoder = load(path)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda texts: rows(encoder, texts), batches))
    assert results == [SentencePieceProcessor(model_file=str(path)).encode(texts) for texts in batches]


@pytest.mark.parametrize(
    ("pieces", "options"),
    [
        (SMALL, {"model_type": 2}),
        (SMALL, {"dummy_prefix": True}),
        (SMALL, {"trim_spaces": True}),
        (SMALL[1:], {}),
        ([*SMALL, ("a" * 17, -1)], {}),
        ([*SMALL, ("z", -3e38)], {}),
    ],
)
def test_the_library_serves_what_the_kernel_does_not_cover(tmp_path, pieces, options):
    path = write_model(tmp_path / "m", pieces, **options)
    texts = ["  ab  中文 ", "", "a" * 20, "zzz🙂"]
    encoder = load(path)
    assert encoder.trie() is None
    assert rows(encoder, texts, wrap=True) == SentencePieceProcessor(model_file=str(path)).encode(
        texts, add_bos=True, add_eos=True
    )
    assert rows(encoder, []) == []
