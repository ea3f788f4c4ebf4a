"""From a tokenizer's settings to its encoder. A back end is imported only when a tokenizer needs it."""

import importlib

from stages.tokenize.encoders.base import Encoder
from stages.tokenize.encoders.extended import load_extended
from stages.tokenize.encoders.folder import files_of
from stages.tokenize.encoders.settings import TokenizerSpec

# By the role of the tokenizer's main file. Each module has `load(spec, files) -> Encoder`.
BACK_ENDS = {
    "model": "stages.tokenize.encoders.sentence_piece",
    "tokenizer": "stages.tokenize.encoders.tokenizer_json",
}


def load_encoder(spec: TokenizerSpec) -> Encoder:
    files = files_of(spec)
    back_end = importlib.import_module(BACK_ENDS[next(iter(files))])
    if "model" in files and (spec.chat_template or spec.special_tokens):
        return load_extended(back_end.load, spec, files)
    return back_end.load(spec, files)
