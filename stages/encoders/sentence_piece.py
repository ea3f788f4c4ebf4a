"""SentencePiece models."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from stages.encoders.base import Encoder, choose_vocabulary, join_ids, read_tokenizer_file
from stages.encoders.settings import TokenizerSpec
from stages.errors import InputError
from stages.spans import Spans


class SentencePieceEncoder(Encoder):
    drops_meta_space = True

    def __init__(self, spec: TokenizerSpec, path: Path) -> None:
        self._library = library = SentencePieceProcessor(num_threads=1)
        try:
            library.load_from_serialized_proto(read_tokenizer_file(path))
        except (RuntimeError, ValueError, OSError):
            raise InputError(
                f"{path} is not a SentencePiece model, or is damaged.\n"
                "Restore it, or set `path` to a SentencePiece model, a tokenizer.json or its folder."
            ) from None
        self._pieces = library.id_to_piece(list(range(library.get_piece_size())))
        ids = {piece: token for token, piece in enumerate(self._pieces)}
        declared = {"bos": library.bos_id(), "eos": library.eos_id(), "pad": library.pad_id()}
        self._control = {token for token in ids.values() if library.is_control(token)}
        self.vocabulary = choose_vocabulary(
            spec,
            size=len(self._pieces),
            declared={role: self._pieces[token] for role, token in declared.items() if token >= 0},
            find=ids.get,
            specials=[self._pieces[token] for token in sorted(self._control)],
        )

    def _encode(self, spans: Spans, bos: int | None, eos: int | None) -> tuple[np.ndarray, np.ndarray]:
        return join_ids(self._library.encode(spans.strings(), return_type="numpy"), bos, eos, self.dtype)

    def decode(self, ids: Sequence[int] | np.ndarray, *, special: bool = False) -> str:
        tokens = np.asarray(ids).tolist()
        if not special:
            return self._library.decode(tokens)
        return "".join(
            "".join(self._pieces[token] for token in run) if control else self._library.decode(list(run))
            for control, run in groupby(tokens, self._control.__contains__)
        )

    def token_bytes(self) -> list[bytes]:
        def text(token: int, piece: str) -> bytes:
            if self._library.is_byte(token):
                return bytes([int(piece[1:-1], 16)])
            if token in self._control or self._library.is_unknown(token):
                return b""
            return piece.replace("\u2581", " ").encode()

        return [text(token, piece) for token, piece in enumerate(self._pieces)]


def load(spec: TokenizerSpec, files: dict[str, Path]) -> Encoder:
    return SentencePieceEncoder(spec, files["model"])
