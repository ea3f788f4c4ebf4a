"""Encode with a Hugging Face tokenizer.json: by the BPE kernel where it covers the file, and else by `tokenizers`.

Special tokens are renamed to random *aliases*, so that no text can spell one while a chat template still can. No id
depends on the aliases.

Fetching one short text's ids from the library costs more than encoding it. So where the tokenizer allows, short texts
are joined by one more secret token, the *joint*. The library gets about a megabyte at a time, since version 0.23 needs
a hundred times that in memory. A longer text is cut where that changes no id.
"""

import copy
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path

import msgspec
import numpy as np

from stages.errors import InputError, PipelineError, require
from stages.native.spans import Spans
from stages.tokenize.encoders import json_definition
from stages.tokenize.encoders.base import ChatFormat, Encoder, LibraryUse, choose_vocabulary, wrap_ids
from stages.tokenize.encoders.bpe.definitions import from_json
from stages.tokenize.encoders.bpe.encoder import BpeKernel
from stages.tokenize.encoders.bpe.rules import NotCoveredError
from stages.tokenize.encoders.json_config import Config, add_tokens, read_config, read_definition
from stages.tokenize.encoders.settings import TokenizerSpec

CALL_BYTES = 1 << 20  # text in one call to the library
SHORT_BYTES = 1 << 11  # texts shorter than this, on average, are worth joining
JOINED_BYTES = 1 << 15  # text in one joined string
CUT_CONTEXT = 1 << 10  # text on each side that shows whether a cut changes ids
CUT_TRIES = 8
# A place to cut a long text: between visible text and a space, an LF, or a Chinese full stop or comma.
_CUT = re.compile(rb"(?<=[^\s])(?:[ \n]|\xe3\x80\x82|\xef\xbc\x8c)")


class Library:
    """One interface to `tokenizers` 0.23 and 1.0, which calls each in its fastest way."""

    def __init__(self, definition_json: str) -> None:
        tokenizers = require("tokenizers", extra="hf", purpose="A tokenizer.json")
        self.name = f"`tokenizers` {tokenizers.__version__}"
        self.tokenizer = tokenizers.Tokenizer.from_str(definition_json)
        self._compiled = hasattr(self.tokenizer, "compile")
        if self._compiled:
            # The caller has a worker on each core, and they do better alone than by sharing the library's pool.
            tokenizers.set_max_threads(1)
            self.tokenizer = self.tokenizer.compile()

    def encode(self, texts: Sequence[str], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Return all ids end to end, and how many each text has."""
        if self._compiled:
            encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False)
            rows = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            flat = np.concatenate([np.empty(0, dtype), *rows], dtype=dtype, casting="unsafe")
        else:
            encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            flat = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), dtype)
        return flat, np.fromiter(map(len, encodings), np.int64, len(encodings))


class TokenizerJsonEncoder(Encoder):
    def __init__(self, spec: TokenizerSpec, path: Path, definition: json_definition.Definition, config: Config) -> None:
        ids = json_definition.model_vocabulary(definition)
        added = {token["content"]: token for token in definition.get("added_tokens") or []}
        declared = {role: config.named.get(f"{role}_token") for role in ("bos", "eos", "pad")}
        named = [text for text in (spec.bos, spec.eos) if isinstance(text, str)]  # `pad` changes no id
        flagged = [text for text, token in added.items() if token.get("special")]
        specials = [
            text
            for text in dict.fromkeys([*flagged, *config.others, *config.named.values(), *named])
            if text in ids or text in added
        ]
        self._unknown = json_definition.unknown_id(definition)

        # A single character of the model's alphabet has no other spelling, so it keeps its id.
        secret = _as_letters(secrets.token_hex(8))
        hidden = [text for text in specials if len(text) > 1 or text not in ids]
        aliases = {text: f"\x01{secret}{_as_letters(str(number))}\x01" for number, text in enumerate(hidden)}
        self._joint = f"\x01{secret}\x01"
        listed = ids | {text: token["id"] for text, token in added.items()}
        json_definition.switch_off_extras(definition)
        json_definition.rename_tokens(
            definition, aliases | {self._joint: self._joint}, listed | {self._joint: max(listed.values()) + 1}
        )
        self._definition, self._path = definition, path
        try:
            if spec.engine == "library":
                raise NotCoveredError("it made the lock")
            model = from_json(definition)
        except NotCoveredError as error:
            model, self._reason = None, str(error)
        in_file = ids | {token["content"]: token["id"] for token in definition["added_tokens"]}

        def id_of(text: str) -> int:
            """Look up an added token's id. The library's own numbering wins, but version 1.0 cannot find all."""
            found = None if model else self._library.tokenizer.token_to_id(text)
            return in_file[text] if found is None else found

        self._added = {text: id_of(aliases.get(text, text)) for text in [*added, *specials]}
        ids |= self._added
        self.vocabulary = choose_vocabulary(
            spec, size=max(ids.values()) + 1, declared=declared, find=ids.get, specials=specials
        )
        self._special = {ids[text] for text in specials}
        self._spellings = {alias: text for text, alias in aliases.items()}
        self._alias = re.compile(f"\x01{secret}[a-p]+\x01")
        self._joint_id = id_of(self._joint)
        ignores_position = json_definition.ignores_position(definition)
        self._may_join = ignores_position and self._joint_id >= self.vocabulary.size
        self._may_cut = json_definition.decides_locally(definition)

        self.aliases, self.added = aliases, list(self._added)
        self._kernel, self._cuts_all_indents = None, False
        if model:
            self._kernel = BpeKernel(model, self.dtype, spec.engine)
            self.is_newly_covered = model.rules.is_newly_covered
            self.old_engines = ("kernel-0.23", "library") if model.rules.depends_on_unicode else ("library",)

        if config.templates:
            chosen = {"bos_token": "" if spec.bos is False else spec.bos, "eos_token": spec.eos}
            self.chat = ChatFormat(
                templates=config.templates,
                variables=config.named | {name: text for name, text in chosen.items() if isinstance(text, str)},
                aliases=aliases,
                added=list(self._added),
                mid_text="" if ignores_position else self._joint,
            )

    @cached_property
    def _library(self) -> Library:
        """Load the library on first use. Where the kernel encodes, only decoding needs it."""
        with _loading(self._path):
            return Library(msgspec.json.encode(self._definition).decode())

    @cached_property
    def with_old_indents(self) -> Encoder:
        old = copy.copy(self)
        old._cuts_all_indents = not self.is_newly_covered
        return old

    def library_use(self) -> LibraryUse | None:
        return None if self._kernel else LibraryUse(self._library.name, self._reason)

    def _encode(self, spans: Spans, bos: int | None, eos: int | None) -> tuple[np.ndarray, np.ndarray]:
        if self._kernel:
            return self._kernel.encode(spans, bos, eos, cuts_all_indents=self._cuts_all_indents)
        segments, firsts = self._cut_long_texts(spans)
        if len(segments) == len(spans):
            return self._encode_segments(spans, bos, eos)
        ids, offsets = self._encode_segments(segments, None, None)
        return wrap_ids(ids, np.add.reduceat(np.diff(offsets), firsts), bos, eos)

    def _encode_segments(self, spans: Spans, bos: int | None, eos: int | None) -> tuple[np.ndarray, np.ndarray]:
        ids, offsets = [np.empty(0, self.dtype)], [np.zeros(1, np.int64)]
        for run in _runs(spans, CALL_BYTES):
            texts = spans.select(run)
            if self._may_join and (texts.ends - texts.starts).mean() < SHORT_BYTES:
                flat, ends = self._encode_joined(texts, bos, eos)
            else:
                flat, ends = wrap_ids(*self._call(texts.strings()), bos, eos)
            ids.append(flat.astype(self.dtype, copy=False))
            offsets.append(ends[1:] + offsets[-1][-1])
        return np.concatenate(ids), np.concatenate(offsets)

    def _encode_joined(self, spans: Spans, bos: int | None, eos: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Encode many texts as one, with a joint in the place of each BOS and EOS, and then put those in."""
        low = spans.starts[0]
        data = spans.data[low : spans.ends[-1]].tobytes()  # slices of bytes are cheaper to make than views
        starts, ends = (spans.starts - low).tolist(), (spans.ends - low).tolist()
        texts = [data[start:end] for start, end in zip(starts, ends, strict=True)]
        after = self._joint.encode()
        before = b"" if bos is None else after
        joined = [(before + (after + before).join(texts[run]) + after).decode() for run in _runs(spans, JOINED_BYTES)]
        ids, _ = self._call(joined)
        joints = np.flatnonzero(ids == self._joint_id)
        if bos is not None:
            ids[joints[::2]], joints = bos, joints[1::2]
        if eos is None:
            return np.delete(ids, joints), np.concatenate([[0], joints - np.arange(len(joints))])
        ids[joints] = eos
        return ids, np.concatenate([[0], joints + 1])

    def _call(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        try:
            return self._library.encode(texts, self.dtype if self._joint_id < 1 << 16 else np.dtype("<u4"))
        except MemoryError:
            raise
        except Exception as error:  # the library raises no narrower class
            raise InputError(
                f"The tokenizer cannot encode this text: {error}\nUse one with an unknown token or with all 256 bytes."
            ) from None

    def _cut_long_texts(self, spans: Spans) -> tuple[Spans, np.ndarray]:
        """Cut texts into segments that can be encoded apart. Also return the number of each text's first segment."""
        long = np.flatnonzero((spans.ends - spans.starts > CALL_BYTES) & self._may_cut)
        cuts = [(text, cut) for text in long for cut in self._cuts(spans.data, spans.starts[text], spans.ends[text])]
        owners, positions = np.array(cuts, np.int64).reshape(-1, 2).T
        numbers = np.arange(len(spans))
        segments = Spans(
            spans.data, np.insert(spans.starts, owners + 1, positions), np.insert(spans.ends, owners, positions)
        )
        return segments, numbers + np.searchsorted(owners, numbers)

    def _cuts(self, data: np.ndarray, start: int, end: int) -> Iterator[int]:
        view = data.data
        for low, high in pairwise(range(start + CUT_CONTEXT, end - CUT_CONTEXT, CALL_BYTES // 4)):
            for candidate in islice(_CUT.finditer(view, low, high), CUT_TRIES):
                cut = candidate.start()
                left = str(view[cut - CUT_CONTEXT : cut], "utf-8", "ignore")
                right = str(view[cut : cut + CUT_CONTEXT], "utf-8", "ignore")
                ids, lengths = self._call([left + right, left, right])
                if np.array_equal(ids[: lengths[0]], ids[lengths[0] :]):
                    yield cut
                    break

    def decode(self, ids: Sequence[int] | np.ndarray, *, special: bool = False) -> str:
        tokens = np.asarray(ids).tolist()
        if not special:
            is_text = self._unknown not in (self.vocabulary.bos, self.vocabulary.eos, self.vocabulary.pad)
            silent = self._special - {self._unknown} if is_text else self._special
            tokens = [token for token in tokens if token not in silent]
        text = self._library.tokenizer.decode(tokens, skip_special_tokens=False)
        return self._alias.sub(lambda alias: self._spellings[alias[0]], text)

    def token_bytes(self) -> list[bytes]:
        texts = json_definition.piece_bytes(self._definition) | {
            token: text.encode() for text, token in self._added.items()
        }
        silent = {*self._special, self._unknown}
        return [b"" if token in silent else texts.get(token, b"") for token in range(self.vocabulary.size)]


def _runs(spans: Spans, size: int) -> list[slice]:
    """Group the texts into runs that each hold about `size` bytes, or one longer text."""
    buckets = np.cumsum(spans.ends - spans.starts + 1) // size
    starts = np.flatnonzero(np.diff(buckets, prepend=-1)).tolist()
    return [slice(low, high) for low, high in pairwise([*starts, len(spans)])]


def _as_letters(digits: str) -> str:
    """Spell digits as letters, because the kernel is quickest on an alias that is one word.

    The length and the shape of aliases must stay: they move the kernel's cuts, on which the ids of old locks depend.
    """
    return digits.translate(str.maketrans("0123456789", "ghijklmnop"))


def load(spec: TokenizerSpec, files: dict[str, Path]) -> Encoder:
    definition, config = read_definition(files["tokenizer"]), read_config(files)
    with _loading(files["tokenizer"]):
        add_tokens(definition, files, spec.special_tokens)
        return TokenizerJsonEncoder(spec, files["tokenizer"], definition, config)


@contextmanager
def _loading(path: Path) -> Iterator[None]:
    try:
        yield
    except (PipelineError, MemoryError):
        raise
    except Exception as error:  # the library raises no narrower class, and a definition can be wrong anywhere
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not a tokenizer.json that `tokenizers` can load: {cause}.\n"
            "Restore it, or set `path` to a SentencePiece model, a tokenizer.json or its folder."
        ) from None
