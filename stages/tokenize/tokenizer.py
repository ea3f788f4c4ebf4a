"""A pinned tokenizer, and the check that a worker's library still gives the ids that the pin stands for."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stages.errors import InputError, MismatchError
from stages.store.manifests import Record
from stages.store.pins import pin_file
from stages.tokenize.encoders.settings import TokenizerSpec, tokenizer_files

if TYPE_CHECKING:
    from stages.tokenize.encoders.base import Encoder

_loading = threading.Lock()
_loaded: dict[tuple[TokenizerSpec, str], tuple["Encoder", str]] = {}


class TokenizerPin(Record, frozen=True, kw_only=True):
    """All that decides a tokenizer's ids, and nothing of where it lies."""

    files: dict[str, str]  # SHA-256 by role
    canary: str
    bos: str | bool | None = None
    eos: str | None = None


def hash_tokenizer(spec: TokenizerSpec) -> dict[str, str]:
    return {role: pin_file(path).sha256 for role, path in tokenizer_files(Path(spec.path)).items()}


def _load(spec: TokenizerSpec, files: dict[str, str]) -> tuple["Encoder", str]:
    """The encoder and its canary, once for each process."""
    from stages.tokenize.encoders.load import load_encoder

    key = (spec, repr(sorted(files.items())))
    with _loading:
        if key not in _loaded:
            encoder = load_encoder(spec)
            if hash_tokenizer(spec) != files:
                raise InputError(f"The tokenizer {spec.path} changed while it was in use.\nRun the command again.")
            _loaded[key] = encoder, encoder.canary()
        return _loaded[key]


@dataclass(frozen=True)
class Tokenizer:
    spec: TokenizerSpec
    pin: TokenizerPin

    @classmethod
    def open(cls, spec: TokenizerSpec) -> "Tokenizer":
        files = hash_tokenizer(spec)
        return cls(spec, TokenizerPin(files=files, canary=_load(spec, files)[1], bos=spec.bos, eos=spec.eos))

    def can_load(self) -> bool:
        """False if its engine is a library that is not installed, or that gives another canary."""
        try:
            return _load(self.spec, self.pin.files)[1] == self.pin.canary
        except InputError:
            return False

    def encoder(self) -> "Encoder":
        encoder, canary = _load(self.spec, self.pin.files)
        if canary != self.pin.canary:
            raise MismatchError(
                "A worker's tokenizer library gives other ids for the canary text than the build began with.\n"
                "Install the same versions of sentencepiece and tokenizers on every machine."
            )
        return encoder
