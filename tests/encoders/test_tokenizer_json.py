"""These pass under `tokenizers` 0.23 and 1.0, and the pinned digests hold the two together."""

import hashlib
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers

from stages.errors import InputError
from stages.native.spans import Spans
from stages.tokenize.encoders import tokenizer_json
from stages.tokenize.encoders.canary import CANARY_TEXTS
from stages.tokenize.encoders.load import load_encoder
from stages.tokenize.encoders.settings import TokenizerSpec, Vocabulary, tokenizer_files
from tests.encoders.made import load, rows, write_byte_level, write_json, write_metaspace

END = "<|endoftext|>"
BY_SPACES = {"type": "WhitespaceSplit"}


def library_rows(folder, texts):
    """Each text by itself, through the file as it is."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):
        encodings = tokenizer.compile().encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)
    else:
        tokenizer.encode_special_tokens = True
        encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
    return [encoding.ids for encoding in encodings]


@pytest.fixture(scope="module")
def gpt2(gpt2_folder):
    return load(gpt2_folder, eos=END)


def test_gpt2_gives_the_librarys_ids(gpt2, gpt2_folder, english):
    texts = [*CANARY_TEXTS, *english[::100], *"\n".join(english[1::100]).split("\n")]
    assert rows(gpt2, texts) == library_rows(gpt2_folder, texts)
    ids, _ = gpt2.encode(Spans.of(texts))
    assert hashlib.sha256(ids).hexdigest() == "508f801cc2f66e405d4498bd2ac36f2ea102cab7ebd6e36127938edf8395fa96"


def test_canaries_are_the_same_under_each_version(gpt2, smol_folder):
    assert gpt2.canary() == "98118f7a63f076011d2972e27d4e7193dbe28234d206f139b798a3acc2379f8b"
    assert load(smol_folder).canary() == "7b236df1e628c0f2669ac800ebc729b9dec5d1624c5d9a5e8d22ee934c6989d8"


def test_gpt2_must_be_told_its_eos(gpt2, gpt2_folder):
    assert gpt2.vocabulary == Vocabulary(size=50257, bos=None, eos=50256, pad=None)
    with pytest.raises(InputError) as caught:
        load(gpt2_folder)
    assert f'eos = "{END}"' in str(caught.value)


def test_decoding_and_token_bytes(gpt2):
    texts = gpt2.token_bytes()
    for text, ids in zip(CANARY_TEXTS, rows(gpt2, CANARY_TEXTS, wrap=True), strict=True):
        assert gpt2.decode(ids) == text
        assert gpt2.decode(ids, special=True) == text + END
        assert b"".join(texts[token] for token in ids) == text.encode()


def test_threads_share_an_encoder(gpt2):
    batches = [[f"Batch {number}, 第{number}批."] * 300 for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda texts: rows(gpt2, texts), batches)) == [rows(gpt2, texts) for texts in batches]


@pytest.mark.parametrize("write", [write_byte_level, write_metaspace])
def test_each_text_is_encoded_as_if_alone(tmp_path, write):
    texts = ["hi", " hi ", "", "\n", "\nhi", "\u0301hi\x01", "hi"]
    options = {"prepend_scheme": "first"} if write is write_metaspace else {"normalizer": {"type": "NFC"}}
    folder = write(tmp_path, **options)
    assert rows(load(folder), texts) == library_rows(folder, texts)
    assert rows(load(folder), []) == []


@pytest.mark.parametrize("write", [write_byte_level, write_metaspace])
def test_a_long_text_is_cut_without_changing_ids(tmp_path, monkeypatch, write):
    monkeypatch.setattr(tokenizer_json, "CALL_BYTES", 4096)
    folder = write(tmp_path)
    texts = ["hi", "hi  hi\n\n\nhi，中 hi's " * 2000, "", "h" * 9000, " hi" * 5000]
    encoder = load(folder)
    assert len(encoder._cut_long_texts(Spans.of(texts))[0]) > 40
    bos, eos = encoder.vocabulary.bos, encoder.vocabulary.eos
    assert rows(encoder, texts, wrap=True) == [[bos, *ids, eos] for ids in library_rows(folder, texts)]


def test_a_cut_that_would_change_ids_is_not_made(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizer_json, "CALL_BYTES", 4096)
    folder = write_byte_level(tmp_path, [("a", "Ġ")], use_regex=False)
    assert rows(load(folder), ["a " * 9000]) == [[256] * 9000]


def test_saved_truncation_padding_dropout_and_bos_are_off_in_every_worker(tmp_path):
    bos, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    folder = write_byte_level(
        tmp_path,
        dropout=0.9,
        truncation={"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        padding={"strategy": {"Fixed": 64}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"},
        post_processor={
            "type": "TemplateProcessing",
            "single": [bos, text],
            "pair": [bos, text],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [259], "tokens": ["<s>"]}},
        },
    )
    spec = pickle.loads(pickle.dumps(TokenizerSpec(path=str(folder), eos="<s>", bos="</s>")))
    assert rows(load_encoder(spec), [" hi" * 30], wrap=True) == [[260, *[257] * 30, 259]]


def test_text_that_spells_a_special_token_is_text_even_if_the_model_knows_it(tmp_path):
    merges = [("<", "s"), ("<s", ">"), ("<s>", "x")]
    words = {"type": "WordLevel", "vocab": {"[UNK]": 0, "<s>": 1, "</s>": 2}, "unk_token": "[UNK]"}
    for folder in write_byte_level(tmp_path / "bpe", merges, use_regex=False), write_metaspace(tmp_path / "unigram"):
        encoder = load(folder)
        [ids] = rows(encoder, ["<s>x</s>"])
        assert not {encoder.vocabulary.bos, encoder.vocabulary.eos} & set(ids)
        assert encoder.decode(ids) == "<s>x</s>"
    encoder = load(write_json(tmp_path / "words", words, specials=(), pre_tokenizer=BY_SPACES))
    assert rows(encoder, ["<s> </s>"], wrap=True) == [[1, 0, 0, 2]]


def test_plain_added_tokens_are_matched(tmp_path):
    encoder = load(write_byte_level(tmp_path, plain=["<think>"]))
    assert rows(encoder, ["hi<think>"]) == [[256, 261]]
    assert encoder.token_bytes()[259:] == [b"", b"", b"<think>"]


@pytest.mark.parametrize(("size", "dtype"), [(65_536, "<u2"), (65_537, "<u4"), (70_000, "<u4")])
def test_ids_over_65535_do_not_wrap(tmp_path, size, dtype):
    vocab = {"[UNK]": 0} | {f"w{token}": token for token in range(1, size - 2)}
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "[UNK]"}
    split = {"type": "Split", "pattern": {"String": " "}, "behavior": "Removed", "invert": False}
    encoder = load(write_json(tmp_path, model, pre_tokenizer=split))
    assert encoder.dtype == dtype
    assert rows(encoder, [f"w{size - 3} ?", ""], wrap=True) == [[size - 2, size - 3, 0, size - 1], [size - 2, size - 1]]


def test_token_bytes_of_word_pieces_and_meta_spaces(tmp_path):
    vocab = {text: token for token, text in enumerate(["[UNK]", "play", "##ing", ",", "中"])}
    model = {"type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    folder = write_json(
        tmp_path / "words", model | {"max_input_chars_per_word": 99}, pre_tokenizer={"type": "BertPreTokenizer"}
    )
    assert load(folder).token_bytes() == [b"", b" play", b"ing", b",", "中".encode(), b"", b""]
    assert load(write_metaspace(tmp_path / "meta")).token_bytes()[:6] == [b"", b"", b"", b" ", b" hi", b"\n"]


def test_token_bytes_with_byte_fallback(tmp_path):
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁": 256, "a": 257}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True}
    encoder = load(
        write_json(tmp_path, model, normalizer={"type": "Replace", "pattern": {"String": " "}, "content": "▁"})
    )
    assert b"".join(encoder.token_bytes()[token] for token in rows(encoder, ["a 中"])[0]) == "a 中".encode()


def test_files_by_role_and_tokens_saved_as_objects(tmp_path):
    folder = write_byte_level(
        tmp_path, config={"bos_token": None, "eos_token": {"content": "</s>"}, "add_bos_token": True}
    )
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    assert tokenizer_files(folder) == tokenizer_files(folder / "tokenizer.json")
    assert list(tokenizer_files(folder)) == ["tokenizer", "config", "chat_template"]
    assert load(folder).vocabulary == Vocabulary(size=261, bos=None, eos=260, pad=None)
    with pytest.raises(InputError, match="which token is its BOS"):
        load(folder, bos=True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", b'{"model": {"vocab"', "damaged"),
        ("tokenizer.json", b"[]", "damaged"),
        ("tokenizer.json", b"\xff\xfe{}", "not UTF-8"),
        ("tokenizer.json", b'{"eos_token": "</s>"}', "has no 'model'"),
        ("tokenizer.json", json.dumps({"model": {"type": "Novel", "vocab": {"</s>": 0}}}).encode(), "can load"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        ("tokenizer_config.json", b"{", "damaged"),
        ("tokenizer_config.json", b'{"chat_template": 7}', "neither a text nor a list"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, content, cause):
    (write_byte_level(tmp_path) / name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as caught:
        load(tmp_path)
    assert name in str(caught.value)


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match="`hf` extra"):
        load(write_metaspace(tmp_path))
    encoder = load(write_byte_level(tmp_path))
    assert rows(encoder, ["hi"]) == [[256]]  # the kernel needs none
    with pytest.raises(InputError, match="`hf` extra"):
        encoder.decode([256])


def test_pad_changes_no_id(tmp_path):
    encoder = load(write_byte_level(tmp_path), pad="hi")
    assert rows(encoder, ["hi"]) == [[encoder.vocabulary.pad]]
