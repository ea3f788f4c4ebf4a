"""Which sources the frozen Unicode tables of the BPE kernel can touch. It skims the tokenizer.json, in milliseconds."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from pipeline.project.graph.node import SourceNode
from pipeline.project.inputs import Inputs
from stages.errors import InputError
from stages.tokenize.encoders.bpe.rules import NotCoveredError, rules_of
from stages.tokenize.encoders.settings import tokenizer_files

REVISION = 5
FAULT = "the version of `tokenizers` that made it decided the ids of some rare digits and accents"


class _Model(msgspec.Struct):
    type: str = "BPE"


class _Outline(msgspec.Struct):
    model: _Model
    normalizer: Any = None
    pre_tokenizer: Any = None


def depends_on_unicode(node: SourceNode, inputs: Inputs) -> bool:
    root = node.declared.root
    spec = node.declared.tokenizer_spec(root) if root else None
    if spec is None or node.settings.unit == "tokens":
        return False
    try:
        file = tokenizer_files(Path(spec.path)).get("tokenizer")
        return file is not None and _file_depends(file, file.stat().st_ctime_ns)
    except (InputError, OSError):  # opening the tokenizer reports it
        return False


@lru_cache(maxsize=8)
def _file_depends(file: Path, changed: int) -> bool:
    try:
        outline = msgspec.json.decode(file.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=_Outline)
        return outline.model.type == "BPE" and rules_of(outline.normalizer, outline.pre_tokenizer).depends_on_unicode
    except (msgspec.DecodeError, NotCoveredError, RecursionError, LookupError, TypeError, AttributeError):
        return False
