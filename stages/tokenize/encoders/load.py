"""From a tokenizer's settings to its encoder. A back end is imported only when a tokenizer needs it."""

import importlib
from pathlib import Path

from stages.tokenize.encoders.base import Encoder
from stages.tokenize.encoders.settings import TokenizerSpec, tokenizer_files

# By the role of the tokenizer's main file. Each module has `load(spec, files) -> Encoder`.
BACK_ENDS = {
    "model": "stages.tokenize.encoders.sentence_piece",
    "tokenizer": "stages.tokenize.encoders.tokenizer_json",
}


def load_encoder(spec: TokenizerSpec) -> Encoder:
    files = tokenizer_files(Path(spec.path))
    return importlib.import_module(BACK_ENDS[next(iter(files))]).load(spec, files)
