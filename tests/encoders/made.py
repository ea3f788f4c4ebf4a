"""Small synthetic tokenizers, written field by field."""

import json
import struct
from itertools import pairwise

from stages.native.spans import Spans
from stages.tokenize.encoders.load import load_encoder
from stages.tokenize.encoders.model_file import BYTE, CONTROL, NORMAL, UNKNOWN
from stages.tokenize.encoders.settings import TokenizerSpec

CHAT_SPECIALS = ("<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|user|>", "<|assistant|>", "<|end|>", "<|call|>")


def load(path, **settings):
    return load_encoder(TokenizerSpec(path=str(path), **settings))


def rows(encoder, texts, wrap=False):
    ids, offsets = encoder.encode(Spans.of(texts), wrap=wrap)
    assert ids.dtype == encoder.dtype and offsets.dtype == "int64" and (offsets[0], offsets[-1]) == (0, len(ids))
    return [ids[start:end].tolist() for start, end in pairwise(offsets)]


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    return varint(number << 3) + varint(int(value))


def write_model(path, pieces, *, byte_fallback=True, model_type=1, dummy_prefix=False, trim_spaces=False):
    """A SentencePiece model with <unk>, <s> and </s>, then `pieces` of (text, score) or (text, score, type)."""
    everything = [("<unk>", 0, UNKNOWN), ("<s>", 0, CONTROL), ("</s>", 0, CONTROL), *pieces]
    if byte_fallback:
        everything += [(f"<0x{byte:02X}>", 0, BYTE) for byte in range(256)]
    messages = []
    for text, score, *kind in everything:
        extra = field(3, kind[0]) if kind and kind[0] != NORMAL else b""
        messages.append(field(1, field(1, text.encode()) + field(2, float(score)) + extra))
    messages.append(field(2, field(3, model_type) + field(35, byte_fallback)))
    messages.append(field(3, field(1, b"identity") + field(3, dummy_prefix) + field(4, trim_spaces)))
    path.write_bytes(b"".join(messages))
    return path


def write_json(folder, model, *, specials=("<s>", "</s>"), plain=(), config=None, **layout):
    """A tokenizer.json whose `specials` and `plain` added tokens are numbered after its model's, if new."""
    vocab = model["vocab"]
    ids = dict(vocab) if isinstance(vocab, dict) else {text: token for token, (text, _) in enumerate(vocab)}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added = [
        {"id": ids.setdefault(text, len(ids)), "content": text, "special": text in specials, **flags}
        for text in (*specials, *plain)
    ]
    empty = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"))
    folder.mkdir(exist_ok=True)
    layout = {"version": "1.0", **empty, "added_tokens": added, "model": model, **layout}
    (folder / "tokenizer.json").write_text(json.dumps(layout))
    config = {"bos_token": "<s>", "eos_token": "</s>"} if config is None else config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def write_byte_level(folder, merges=(("h", "i"), ("Ġ", "hi"), ("Ċ", "Ċ")), *, dropout=None, use_regex=True, **settings):
    """A byte-level BPE tokenizer like GPT-2's, with only these merges."""
    alphabet = [chr(point) for point in (*range(33, 127), *range(161, 173), *range(174, 324))]
    vocab = {text: token for token, text in enumerate([*alphabet, *(left + right for left, right in merges)])}
    step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}
    model = {"type": "BPE", "vocab": vocab, "merges": list(merges), "dropout": dropout}
    return write_json(folder, model, pre_tokenizer=step, decoder=step, **settings)


def write_metaspace(folder, *, prepend_scheme="always", **settings):
    """A Unigram tokenizer like T5's, whose vocabulary holds its special tokens."""
    letters = [[chr(point), -5.0] for point in (10, *range(33, 127))]
    vocab = [["<unk>", 0.0], ["<s>", 0.0], ["</s>", 0.0], ["▁", -3.0], ["▁hi", -2.0], *letters]
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend_scheme, "split": True}
    model = {"type": "Unigram", "unk_id": 0, "vocab": vocab}
    return write_json(folder, model, pre_tokenizer=step, decoder=step, **settings)
