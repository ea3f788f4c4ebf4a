"""Turn a BPE model into the arrays that the kernel reads, and make the arrays that it works in.

Building takes about a microsecond for each token. Threads share the tables and a `Cache` of 72 MiB, and each has a
small `Scratch`.
"""

import string
from typing import NamedTuple

import numpy as np

from stages.native.nfc import Nfc, nfc_tables
from stages.tokenize.encoders.bpe.cache import Cache
from stages.tokenize.encoders.bpe.definitions import Model
from stages.tokenize.encoders.bpe.gaps import Gaps, find_gaps
from stages.tokenize.encoders.bpe.merges import (
    MODEL,
    NO_RANK,
    NONE,
    NORMALIZED_ADDED,
    RAW_ADDED,
    Merges,
    Workspace,
    fill_trie,
    find_merges,
)
from stages.tokenize.encoders.bpe.rules import (
    DEEPSEEK,
    GPT2,
    META_SPACE,
    NEVER,
    O200K,
    WHOLE,
    Rules,
    Unicode,
    visible_opener,
)
from stages.tokenize.encoders.bpe.splits import character_classes
from stages.tokenize.encoders.json_definition import byte_alphabet

BLOCK = 2048  # bytes of text that are cut into phrases at once
STRIPS_LEFT, STRIPS_RIGHT = 1, 2
DIGITS = slice(ord("0"), ord("9") + 1)
PADDING = 64  # what vector loads and stores may touch beyond the end of a buffer


class Tables(NamedTuple):
    rules: Rules
    merges: Merges
    nfc: Nfc | None
    gaps: Gaps
    classes: np.ndarray  # uint8[CODE_POINTS]
    # uint8[2, 258]: whether a raw, or a normalized, added token starts with a byte; then the range of such bytes
    starts_added: np.ndarray
    strips: np.ndarray  # uint8[tokens]: which sides of an added token swallow white space
    merges_with_space: np.ndarray  # bool[256]: whether a merge may join this byte to a following space
    is_cut: np.ndarray  # bool[256, 256]: whether there is a cut between two bytes
    has_short_cuts: bool  # whether there are cuts within ASCII text other than those before a space
    cuts_indents: bool  # whether to cut before the last space of an indent, and at the starts of lines
    # The range of the visible ASCII bytes that start added tokens. The library splits those tokens off before it looks
    # for words, so an indent in front of one keeps its last space.
    first_opener: int
    last_opener: int
    alias_end: int  # no run of letters is cut off this byte, so that the cache gets a special token's alias whole
    cuts_digits: bool  # whether to cut between two digits
    has_prefix: bool  # whether the start of a text differs from what follows a cut
    ignore_merges: bool
    lacks_bytes: bool  # whether some byte of UTF-8 has no token
    long_split: bool | None  # None unless the split is O200K or DEEPSEEK, so that numba leaves their code out


class Scratch(NamedTuple):
    cache: Cache
    workspace: Workspace
    characters: np.ndarray  # int64[0x10000]: the ids of a character alone, as `exact` packs them; 0 until it is met
    block: np.ndarray  # uint8[BLOCK + PADDING]
    cuts: np.ndarray  # int32[BLOCK + PADDING]
    keys: np.ndarray  # uint64[BLOCK, 3]: each phrase's key and likely record in the cache
    normalized: np.ndarray  # uint8: room for the longest text, normalized
    spare: np.ndarray  # uint8: as much room again

    @classmethod
    def new(cls, cache: Cache) -> "Scratch":
        block, cuts = np.zeros(BLOCK + PADDING, np.uint8), np.empty(BLOCK + PADDING, np.int32)
        keys = np.zeros((BLOCK, 3), np.uint64)
        return cls(
            cache.for_a_thread(),
            Workspace.new(),
            np.zeros(0x10000, np.int64),
            block,
            cuts,
            keys,
            *np.empty((2, 1 << 20), np.uint8),
        )


def build_tables(model: Model, dtype: np.dtype, unicode: Unicode) -> Tables:
    rules = model.rules
    merges = _merges(model, dtype)
    starts_added = np.zeros((2, 258), np.uint8)
    strips = np.zeros(max((token.id for token in model.added), default=0) + 1, np.uint8)
    for token in model.added:
        starts_added[int(token.normalized), token.text.encode()[0]] = 1
        strips[token.id] = STRIPS_LEFT * token.strips_left | STRIPS_RIGHT * token.strips_right
    for row in starts_added:
        firsts = np.flatnonzero(row)
        row[256:] = firsts.min(initial=255), firsts.max(initial=0)

    # Without a split, a cut holds only where no merge crosses it.
    crossed = merges.crossed & (rules.split == WHOLE)
    short_cuts = _short_cuts()
    if rules.meta_space and (merges.crossed & short_cuts).any():
        short_cuts = np.zeros_like(short_cuts)
    is_cut = short_cuts.copy()
    is_cut[ord(" ") + 1 :, ord(" ")] = True
    lone_digits = rules.split == GPT2 and rules.digits == 1
    classes = character_classes(rules, unicode.digits if lone_digits else None)
    openers = [ord(first) for token in model.added if (first := visible_opener(token.text))] or [0]
    nfc = nfc_tables(unicode.new_to_nfc) if rules.nfc else None
    return Tables(
        rules,
        merges,
        nfc,
        find_gaps(rules, merges, classes, nfc, model.ignore_merges),
        classes,
        starts_added,
        strips,
        merges_with_space=crossed[:, ord(" ")].copy(),
        is_cut=is_cut,
        has_short_cuts=bool(short_cuts.any()),
        cuts_indents=not (rules.meta_space or strips.any() or starts_added[:, list(b" \t\n\r")].any()),
        first_opener=min(openers),
        last_opener=max(openers),
        alias_end=1,
        cuts_digits=not merges.crossed[DIGITS, DIGITS].any() if rules.meta_space else rules.digits == 1,
        has_prefix=rules.prepends or rules.prefix != NEVER,
        ignore_merges=model.ignore_merges,
        lacks_bytes=bool((merges.byte_ids[:0xF5] == NONE).any()),
        long_split=rules.split in (O200K, DEEPSEEK) or None,
    )


def _short_cuts() -> np.ndarray:
    """Mark the pairs of ASCII bytes that have a cut between them. `phrases._cut_block` finds the same with vectors."""
    byte = np.arange(256)
    letters, digits = np.isin(byte, list(string.ascii_letters.encode())), np.isin(byte, list(b"0123456789"))
    visible = (byte > ord(" ")) & (byte < 0x80)
    after_letter = np.outer(letters, (byte < 0x80) & ~letters & (byte != ord("'")))
    return after_letter | np.outer(digits, (byte < 0x80) & ~digits) | np.outer(visible & ~digits, digits)


def _merges(model: Model, dtype: np.dtype) -> Merges:
    text, starts, ranks, usable = _spell(model)
    lengths, count = np.diff(starts), len(model.pieces)
    byte_ids = np.array(model.byte_ids or [NONE] * 256, np.int32)
    if not model.byte_ids:
        atoms = np.flatnonzero(lengths == 1)
        byte_ids[text[starts[atoms]]] = atoms
    # The tries have at most a node for each byte, and as a rule a third of that. A smaller table is faster.
    edge_bits = min(23, (256 + len(text) // 2 + sum(4 * len(token.text) for token in model.added)).bit_length())
    pair_bits = (3 * count).bit_length()
    merges = Merges(
        text,
        starts,
        origins=np.full(count, NONE),
        shorter=np.full(count, NONE, np.int32),
        edges=np.zeros((1 << edge_bits, 2), np.uint32),
        edge_bits=edge_bits,
        pairs=np.zeros(1 << pair_bits, np.uint64),
        merged=np.empty(1 << pair_bits, np.int32),
        maybe_pair=np.zeros(1 << pair_bits - 1, np.uint8),
        pair_bits=pair_bits,
        crossed=np.zeros((256, 256), bool),
        byte_ids=byte_ids,
        atoms_are_bytes=not model.rules.meta_space,
        width=dtype.itemsize,
    )
    if not len(text) and not model.added:
        return merges
    while not _fill_tries(merges, model):
        merges = merges._replace(edges=np.zeros((2 * len(merges.edges), 2), np.uint32), edge_bits=merges.edge_bits + 1)
    shortest_first = np.argsort(lengths.astype(np.uint16), kind="stable")
    find_merges(merges, Workspace.new(), shortest_first[usable[shortest_first]], ranks)
    return merges


def _fill_tries(merges: Merges, model: Model) -> bool:
    """Put the model's tokens and the added ones into their tries. Return False if `edges` gets too full."""
    room = 3 * len(merges.edges) // 4
    room = fill_trie(merges, MODEL, merges.text, merges.starts, np.arange(1, len(model.pieces) + 1) << 1, room)
    for root, normalized in ((RAW_ADDED, False), (NORMALIZED_ADDED, True)):
        tokens = [token for token in model.added if token.normalized == normalized]
        texts = [token.text.encode() for token in tokens]
        bounds = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        values = np.array([token.id + 1 << 1 | 1 for token in tokens], np.int64)
        room = fill_trie(merges, root, np.frombuffer(bytearray().join(texts), np.uint8), bounds, values, room)
    return room >= 0


def _spell(model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Spell the pieces as bytes. Return `text` and `starts` of `Merges`, the ranks by byte, and the usable tokens.

    A piece is unusable, and gets no text, if it holds a character that no normalized text has, such as a real space.
    """
    joined = "".join(model.pieces)
    points = np.frombuffer(joined.encode("utf-32-le"), "<u4")
    lengths = np.fromiter(map(len, model.pieces), np.int64, len(model.pieces))
    bounds = np.append(0, np.cumsum(lengths))
    if model.rules.meta_space:
        text: np.ndarray = np.frombuffer(joined.replace(META_SPACE, " ").encode(), np.uint8)
        character = np.cumsum(text & 0xC0 != 0x80) - 1  # the character that each byte belongs to
        foreign, ranks = points == ord(" "), model.ranks[character]
        starts = np.searchsorted(character, bounds)
    else:
        values = np.full(0x200, -1, np.int16)
        values[list(map(ord, byte_alphabet()))] = list(byte_alphabet().values())
        text = values.take(points, mode="clip")
        foreign, ranks, starts = text < 0, model.ranks, bounds
    sizes = np.diff(starts)
    usable = sizes > 0
    usable[np.searchsorted(bounds, np.flatnonzero(foreign), "right") - 1] = False
    kept = np.repeat(usable, sizes)
    starts = np.append(0, np.cumsum(sizes * usable)).astype(np.int32)
    return text[kept].astype(np.uint8), starts, np.where(ranks < 0, NO_RANK, ranks)[kept], usable
