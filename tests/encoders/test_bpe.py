"""The BPE kernel against the libraries. These pass under `tokenizers` 0.23 and 1.0."""

import hashlib
import json
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import sentencepiece
import tokenizers

from stages.native.spans import Spans
from stages.tokenize.encoders.bpe import gaps, phrases, tables
from stages.tokenize.encoders.bpe.rules import DEEPSEEK_PATTERNS, PATTERNS
from stages.tokenize.encoders.canary import CANARY_TEXTS
from stages.tokenize.encoders.folder import has_token_after_indents
from stages.tokenize.encoders.json_definition import byte_alphabet
from stages.tokenize.encoders.model_file import USER_DEFINED
from tests.encoders.made import load, rows, write_json, write_model
from tests.guard_pages import SIDES, guarded, on_guard_pages

# The kernel with the Unicode tables of the installed library.
ENGINE = "kernel" if tokenizers.__version__.startswith("1.") else "kernel-0.23"
SPELL = {byte: character for character, byte in byte_alphabet().items()}
BITS = [
    *"aabestdmlABST    \n\n\r\t''.,/<>=1123\0\x1c\x7f",
    *"éÉſǅʰ中文。，٣²Ⅷ\x85\xa0\u3000\u2028\u2000▁▁🙂\u212a\u0301\u0323\u0338\u0344\u0f73\u1100\u1161\u11a8가\u0958",
    *(
        "'s",
        "'S",
        "'re",
        "'LL",
        "'ve",
        " the",
        "<t>",
        "<u",
        "a b",
        "  ",
        "\r\n",
        "12345",
        "=" * 20,
        "\u0898",
        "\U00012475",
    ),
]


def byte_level(*before, use_regex=True, add_prefix_space=False):
    last = {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*before, last]} if before else last}


def split(*patterns, behavior="Isolated", invert=False):
    steps = [{"type": "Split", "pattern": {"Regex": one}, "behavior": behavior, "invert": invert} for one in patterns]
    return byte_level(*steps, use_regex=False)


def metaspace(scheme, split):
    return {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}}


NFC = {"normalizer": {"type": "NFC"}}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    r"\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
NANOCHAT = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
BYTE_LEVEL = {
    "gpt2": byte_level(),
    "prefix space": byte_level(add_prefix_space=True),
    "neox": byte_level() | NFC,
    "smollm2": byte_level({"type": "Digits", "individual_digits": True}),
    "llama3": split(LLAMA_3),
    "olmo2": split(LLAMA_3, behavior="Removed", invert=True),
    "qwen": split(LLAMA_3.replace("{1,3}", "")) | NFC,
    "o200k": split(O200K),
    "nanochat": split(NANOCHAT),
    "deepseek": split(*(pattern.replace(r"\r\n", "\r\n") for pattern in DEEPSEEK_PATTERNS)),
}
_NAMED = (LLAMA_3, LLAMA_3.replace("{1,3}", ""), O200K, NANOCHAT)
BYTE_LEVEL |= {f"pattern {number}": split(pattern) for number, pattern in enumerate(PATTERNS) if pattern not in _NAMED}
BYTE_FALLBACK = {
    "llama2": {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, REPLACE]}},
    "mistral": metaspace("first", False),
    "always": metaspace("always", False),
    "split": metaspace("always", True),
    "never": metaspace("never", True),
    "gemma": {
        "normalizer": REPLACE,
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        },
    },
}


def awkward(seed, count=400):
    chance = random.Random(seed)
    texts = []
    for _ in range(count):
        bits = chance.sample(BITS, chance.choice([2, 4, 8, len(BITS)]))
        texts.append("".join(chance.choices(bits, k=chance.choice([1, 2, 5, 20, 60]))))
    return [*texts, "".join(texts), *CANARY_TEXTS[:14]]


def random_merges(seed, rows, count=500, allowed=lambda piece: True):
    """Merges that pay no heed to words, so that a wrong split shows in the ids."""
    chance, merges = random.Random(seed), {}
    rows = ["\uffff".join(["", *row, ""]) for row in rows if len(row) < 400]
    while len(merges) < count:
        if pairs := list(pairwise(chance.choice(rows).split("\uffff")[1:-1])):
            left, right = chance.choice(pairs)
            if len(left + right) < 24 and allowed(left + right):
                merges[left, right] = None
                rows = [row.replace(f"\uffff{left}\uffff{right}\uffff", f"\uffff{left}{right}\uffff") for row in rows]
            elif chance.random() < 0.01:
                break
    return list(merges)


def keeps_words_apart(piece):
    """As SentencePiece trains by default."""
    letters = {character.isalpha() for character in piece.lstrip("▁")}
    return "▁" not in piece.lstrip("▁") and len(letters) < 2


def write(folder, steps, alphabet, merges, added=(), **model):
    vocab = {text: token for token, text in enumerate(dict.fromkeys([*alphabet, *map("".join, merges)]))}
    model = {"type": "BPE", "vocab": vocab, "merges": merges, **model}
    write_json(folder, model, plain=[text for text, _ in added], **steps)
    definition = json.loads((folder / "tokenizer.json").read_text())
    for token, (_, flags) in zip(definition["added_tokens"][2:], added, strict=True):
        token |= dict.fromkeys(flags, True)
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    return folder


def assert_as_library(folder, texts, **settings):
    kernel = load(folder, engine=ENGINE, **settings)
    assert kernel.library_use() is None
    expected = rows(load(folder, engine="library", **settings), texts, wrap=True)
    for _ in ("cold", "from the cache"):
        for text, ours, theirs in zip(texts, rows(kernel, texts, wrap=True), expected, strict=True):
            assert ours == theirs, ascii(text)


ADDED = [
    [],
    [("<t>", []), ("<u", ["normalized"]), ("<t>a", ["normalized"]), ("s.", []), ("\n\n", ["normalized"])],
    [("<t>", ["lstrip", "rstrip"]), ("a b", []), ("<u", ["rstrip"]), ("e's", ["lstrip"])],
]


@pytest.mark.parametrize("style", BYTE_LEVEL)
def test_byte_level_gives_the_librarys_ids(tmp_path, style, seed=0):
    texts = awkward(f"{style}{seed}")
    merges = random_merges(seed, [[SPELL[byte] for byte in text.encode()] for text in texts[:150]])
    for number, added in enumerate(ADDED):
        if number == 1:
            added = [*added, ("  ", ["normalized"]), ("   ", ["normalized"])]  # as in GPT-NeoX
        if number == 2:
            random.Random(seed).shuffle(merges)  # so that a merge may rank before those that make its halves
        assert_as_library(
            write(tmp_path, BYTE_LEVEL[style], SPELL.values(), merges, added, ignore_merges=number == 2), texts
        )


def random_added_tokens(chance):
    texts = ["<t>", "<think>", "</x>", "<u", "[a]", "a b", "s.", "e's", "é", "12", "中文", "=", "\n\n", "  ", " a"]
    flags = [[], [], [], ["normalized"], ["normalized"], ["lstrip"], ["rstrip"], ["special"]]
    return [(text, chance.choice(flags)) for text in chance.sample(texts, chance.randint(1, 3))]


@pytest.mark.parametrize("seed", range(4))
def test_random_tokenizers_give_the_librarys_ids(tmp_path, seed):
    """Merges join white space, and the texts put white space around every added token."""
    chance, covered = random.Random(seed), 0
    bits = [" ", " ", "  ", "    ", "\n", "\t", "\r\n", "a", "the", "'s", "1", ".", "e\u0301", "\xa0"]
    spaced = ["".join(chance.choices(bits, k=12)) for _ in range(60)]
    merges = random_merges(seed, [[SPELL[byte] for byte in text.encode()] for text in spaced], 60)
    known = sorted(set("".join(bits)) - {" "} | {"▁"})
    with_meta = random_merges(seed, [list(text.replace(" ", "▁")) for text in spaced], 60)
    for _ in range(25):
        added, style = random_added_tokens(chance), chance.choice([*BYTE_LEVEL, *BYTE_FALLBACK])
        if style in BYTE_LEVEL:
            steps = BYTE_LEVEL[style] | chance.choice([{}, NFC])
            write(tmp_path, steps, SPELL.values(), merges, added, ignore_merges=chance.random() < 0.3)
        else:
            alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), *known]
            write(tmp_path, BYTE_FALLBACK[style], alphabet, with_meta, added, byte_fallback=True)
        if load(tmp_path).library_use() is None:
            covered += 1
            words = [*bits, *3 * [text for text, _ in added]]
            assert_as_library(tmp_path, ["".join(chance.choices(words, k=chance.choice([3, 30]))) for _ in range(100)])
    assert covered > 12


@pytest.mark.parametrize("allowed", [keeps_words_apart, bool])
@pytest.mark.parametrize("style", BYTE_FALLBACK)
def test_byte_fallback_gives_the_librarys_ids(tmp_path, style, allowed, seed=0):
    texts = awkward(f"{style}{seed}")
    known = sorted(set("".join(BITS)) - set(" é文🙂\0"))
    seen = [[one for one in text.replace(" ", "▁") if one in known] for text in texts[:150]]
    merges = random_merges(seed, seen, 200, allowed)
    for added in ADDED:
        alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), *known]
        assert_as_library(write(tmp_path, BYTE_FALLBACK[style], alphabet, merges, added, byte_fallback=True), texts)


@pytest.mark.parametrize("allowed", [keeps_words_apart, bool])
@pytest.mark.parametrize("dummy_prefix", [False, True])
def test_a_sentence_piece_model_gives_the_librarys_ids(tmp_path, dummy_prefix, allowed, seed=0):
    texts, chance = awkward(seed), random.Random(seed)
    known = sorted(set("".join(BITS)) - set(" é文🙂\0"))
    merges = random_merges(
        seed, [[one for one in text.replace(" ", "▁") if one in known] for text in texts], 300, allowed
    )
    whole = ["<t>", "a▁b", "\n\n"]
    normal = [piece for piece in dict.fromkeys([*map("".join, merges), *known]) if piece not in whole]
    # Scores tie, and are out of order here and there.
    pieces = [(piece, -((rank + chance.randrange(30)) // 8)) for rank, piece in enumerate(normal)]
    pieces += [(piece, 0, USER_DEFINED) for piece in whole]
    path = write_model(tmp_path / "bpe.model", pieces, model_type=2, dummy_prefix=dummy_prefix)
    assert load(path).library_use() is None
    assert rows(load(path), texts) == sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(texts)


# Han and kana with different first and last bytes, and what might be mistaken for them or change beside them.
UNSPACED = [
    *"中文字国语龍㐀豈かがカー" * 2,
    *"\uf900\u4dc0\u3099\u3005\u3007\u3000\u2000，。’▁𠀀é\u0301\u0338=aAB1' \n\x1c",
    *"\u30fb\u309b\u9fa6\u200b\x7f",
    *("\u3040\u3097" if ENGINE == "kernel-0.23" else ""),  # on these, 1.0 departs from DeepSeek's patterns
    *("'s", "<t>", "  ", "12", "\u3000\n", "\u200b\x7f"),
]


@pytest.mark.parametrize("style", [*BYTE_LEVEL, *BYTE_FALLBACK])
def test_text_without_spaces_is_cut_only_where_no_id_changes(tmp_path, style, seed=0):
    """Few tokens, so that most gaps are cuts. Some hold part of a character, and some no merge gives."""
    chance = random.Random(f"{style}{seed}")
    texts = ["".join(chance.choices(UNSPACED, k=chance.choice([2, 3, 6, 30]))) for _ in range(1500)]
    texts.append("".join(texts))
    added = [("文字", []), ("国。", ["normalized"]), ("<t>", ["lstrip"])]
    if style in BYTE_FALLBACK:
        known = sorted(set("".join(UNSPACED)) - set(" 语"))
        rows = [[one for one in text.replace(" ", "▁") if one in known] for text in texts[:100]]
        alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), *known]
        merges = random_merges(seed, rows, 150)
        assert_as_library(write(tmp_path, BYTE_FALLBACK[style], alphabet, merges, added, byte_fallback=True), texts)
        return

    lacking = "龍".encode()[-1]

    def spell(text):
        return "".join(SPELL[byte] for byte in text.encode() if byte != lacking)

    characters = [spell(one) for one in dict.fromkeys("".join(UNSPACED))]
    whole = [(one[:size], one[size]) for one in characters for size in range(1, len(one))]
    pairs = [(left, right) for left in characters for right in characters]
    parts = random_merges(seed, [list(spell(text)) for text in texts[:100]], 25)
    merges = list(dict.fromkeys([*parts, *whole, *chance.sample(pairs, len(pairs) // 5)]))
    never_merged = [spell(text) for text in ("中文", "，国", "a1", "aA", "语a", "字，", "カー")]
    alphabet = [*(one for byte, one in SPELL.items() if byte != lacking), *never_merged]
    merges = [pair for pair in merges if "".join(pair) not in never_merged]
    for ignore_merges in (False, True):
        assert_as_library(
            write(tmp_path, BYTE_LEVEL[style], alphabet, merges, added, ignore_merges=ignore_merges), texts
        )


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("style", ["prefix space", "qwen", "o200k", "deepseek", "llama2"])
def test_the_kernel_stays_inside_its_buffers(tmp_path, monkeypatch, style, side):
    """Each text is encoded alone, so that both it and its ids touch a guard page."""
    chance = random.Random(style)
    texts = awkward(style, 200) + ["".join(chance.choices(UNSPACED, k=chance.choice([1, 2, 30]))) for _ in range(100)]
    merges = random_merges(0, [[SPELL[byte] for byte in text.encode()] for text in texts[:60]], 100)
    # The ends of blocks; a token of the greatest length; and text that NFC triples, past the size of the first buffer.
    texts += [unit * (size // len(unit.encode())) for unit in ("a", " a", "中", "a1") for size in range(2044, 2053)]
    merges += [("=" * 2**power,) * 2 for power in range(10) if ("=" * 2**power,) * 2 not in merges]
    texts += ["=" * 5000, "\U0001d160" * 90_000]
    if style in BYTE_LEVEL:
        folder = write(tmp_path, BYTE_LEVEL[style], SPELL.values(), merges, ADDED[1] + ADDED[2][1:2])
    else:
        alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), *SPELL.values(), *"▁中文"]
        folder = write(tmp_path, BYTE_FALLBACK[style], alphabet, merges, ADDED[2], byte_fallback=True)
    expected = rows(load(folder), texts)

    for module, name in (tables, "fill_trie"), (tables, "find_merges"), (gaps, "_mark_spanned"), (phrases, "_encode"):
        monkeypatch.setattr(module, name, on_guard_pages(getattr(module, name), side))
    # These last from call to call, and are too large to copy for each.
    build_tables, new_scratch = tables.build_tables, tables.Scratch.new
    monkeypatch.setattr(tables, "build_tables", lambda *arguments: guarded(build_tables(*arguments), side))
    monkeypatch.setattr(tables.Scratch, "new", lambda cache: guarded(new_scratch(cache), side))
    encoder = load(folder)
    assert encoder.library_use() is None
    assert [rows(encoder, [text])[0] for text in texts] == expected


def test_real_vocabularies_on_the_real_corpus(gpt2_folder, smol_folder, pythia_folder, english, chinese):
    texts = [*english[::200], *chinese[::200], *awkward(0)]
    for folder in (gpt2_folder, smol_folder, pythia_folder):
        assert_as_library(folder, texts, eos="<|endoftext|>")


def every_code_point(contexts, step):
    points = [*range(0xD800), *range(0xF900, 0x20000), *range(0xE0000, 0xE0200)]
    # All else is Han, private or unassigned, but for the compatibility ideographs.
    points += [*range(0x2F800, 0x2FA20), *range(0xE000, 0xF900, step), *range(0x20000, 0x110000, step)]
    return [
        "".join(contexts.replace("@", chr(point)) for point in points[at : at + 500])
        for at in range(0, len(points), 500)
    ]


def write_probe(folder, style):
    """Any byte merges with one of these before it, unless a word ends between them."""
    merges = [(SPELL[left], SPELL[right]) for left in b"aA1!\t" for right in range(256)]
    return write(folder, BYTE_LEVEL[style], SPELL.values(), merges)


@pytest.mark.parametrize(
    ("style", "contexts"),
    [("smollm2", "a@\t@"), ("o200k", "a@1@A@A."), ("neox", "e@\u0323\u0345@\u0334."), ("deepseek", "a@!@1@\t\t@")],
)
def test_every_code_point(tmp_path, style, contexts, step=61):
    folder, texts = write_probe(tmp_path, style), every_code_point(contexts, step)
    assert rows(load(folder, engine=ENGINE), texts) == rows(load(folder, engine="library"), texts)


@pytest.mark.parametrize(
    ("style", "contexts", "engine", "digest"),
    [
        ("smollm2", "!@", "kernel", "11a9b494a76d078a"),
        ("smollm2", "!@", "kernel-0.23", "6152330e32554fd7"),
        ("neox", "e@\u0323.", "kernel", "d3e878339bbcec48"),
        ("neox", "e@\u0323.", "kernel-0.23", "2b49e95ae99010a2"),
    ],
)
def test_the_rules_are_frozen_whichever_library_is_installed(tmp_path, style, contexts, engine, digest):
    ids, _ = load(write_probe(tmp_path, style), engine=engine).encode(Spans.of(every_code_point(contexts, 1000)))
    assert hashlib.sha256(ids).hexdigest()[:16] == digest


@pytest.mark.parametrize("style", ["deepseek", "nanochat"])
def test_a_split_that_the_library_once_encoded_has_no_old_rule(tmp_path, style):
    """Released locks of these hold the library's ids, under revisions in which the kernel cut every indent."""
    folder = write(tmp_path, BYTE_LEVEL[style], SPELL.values(), [(SPELL[32], SPELL[32])], [("<t>", [])])
    kernel, library = load(folder), load(folder, engine="library")
    assert rows(kernel.with_old_indents, ["a  <t>"]) == rows(library, ["a  <t>"])
    assert kernel.canary() == library.canary()
    assert not has_token_after_indents({"tokenizer": folder / "tokenizer.json"})


def test_a_byte_without_a_token_is_left_out_as_by_the_library(tmp_path):
    alphabet = [character for byte, character in SPELL.items() if byte not in (0, 0x1C)]
    assert_as_library(write(tmp_path, byte_level(), alphabet, [("=", "=")]), ["=\0=\x1c=", "\0", " \0 a"])


def test_a_full_cache_gives_no_wrong_ids(tmp_path):
    """The first text has more words than the cache holds, so the second gets a new one."""
    encoder = load(write(tmp_path, byte_level(), [SPELL[byte] for byte in range(256)], []))
    for count, length in ((2_400_000, 8), (60_000, 60)):
        assert_ids_are_bytes(encoder, random_words(count, length))


def random_words(count, length):
    words = np.random.default_rng(0).integers(ord("a"), ord("z"), (count, length), np.uint8)
    words[:, 0] = ord(" ")
    return np.concatenate([words, words[::-3]])


def assert_ids_are_bytes(encoder, words):
    """They are, under a tokenizer with no merges."""
    text = words.ravel()
    ids, _ = encoder.encode(Spans(text, np.array([0]), np.array([len(text)])), wrap=False)
    assert np.array_equal(ids, text)


def test_threads_that_fill_one_cache_with_the_same_words_get_no_wrong_ids(tmp_path):
    """Together they fill it twice over, so it is also replaced while some of them still use it."""
    encoder = load(write(tmp_path, byte_level(), [SPELL[byte] for byte in range(256)], []))
    batches = [batch for length in (9, 15, 16, 40) for batch in np.array_split(random_words(400_000, length), 20)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(partial(assert_ids_are_bytes, encoder), (batch for batch in batches for _ in range(4))))


def test_words_of_every_length_come_back_from_the_cache(tmp_path):
    """Words that differ only in their last byte, around the longest key and the longest cached text."""
    encoder = load(write(tmp_path, byte_level(), [SPELL[byte] for byte in range(256)], []))
    words = [b" " + b"a" * length + last for length in range(140) for last in (b"", b"b", b"c", b"\0")]
    assert_ids_are_bytes(encoder, np.frombuffer(b"".join(words * 2), np.uint8))


def test_tokens_that_share_no_start_fit_the_trie(tmp_path):
    """Its first size assumes that most do."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefgh", k=60)) for _ in range(300)]
    folder = write(tmp_path, byte_level(), [*SPELL.values(), *words], [], ignore_merges=True)
    assert_as_library(folder, [*words, words[0][:-1]])


def test_ids_over_65535(tmp_path):
    alphabet = [*(f"w{number}" for number in range(65_300)), *SPELL.values()]
    texts = awkward(1, 100)
    merges = random_merges(1, [[SPELL[byte] for byte in text.encode()] for text in texts])
    assert_as_library(write(tmp_path, split(LLAMA_3), alphabet, merges), texts)


@pytest.mark.parametrize("unit", ["a", "=", "中文", "a1", "\u0301\u0323", "<t"])
def test_a_text_with_no_space_takes_little_memory(tmp_path, unit):
    """Quadratic time would not finish."""
    merges = [("a", "a"), ("=", "="), ("aa", "aa"), ("aa", "a"), ("==", "==")]
    folder = write(tmp_path, BYTE_LEVEL["neox"], SPELL.values(), merges, [("<t<t>", [])])
    encoder, times = load(folder), 1 << 20
    encoder.canary()
    spans = Spans.of([unit * times])
    tracemalloc.start()
    ids, _ = encoder.encode(spans, wrap=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 13 * len(spans.data)  # reserved, of which at most 4 times the text is touched
    [few] = rows(load(folder, engine="library"), [unit * 64])
    assert np.array_equal(np.bincount(ids), np.bincount(few) * (times // 64))


@pytest.mark.parametrize(
    ("steps", "model", "reason"),
    [
        (byte_level() | {"normalizer": {"type": "NFKC"}}, {}, "it normalizes by NFKC"),
        (split(r"\w+"), {}, "a pattern of its own"),
        (split(NANOCHAT) | NFC, {}, "it normalizes by NFC"),
        (split(*DEEPSEEK_PATTERNS[::-1]), {}, "in a way of its own"),
        (byte_level({"type": "Digits", "individual_digits": False}), {}, "by Digits and ByteLevel"),
        (byte_level(), {"end_of_word_suffix": "</w>"}, "ends of words"),
        (metaspace("first", False), {}, "no byte fallback"),
    ],
)
def test_all_else_goes_to_the_library_with_a_reason(tmp_path, steps, model, reason):
    use = load(write(tmp_path, steps, ["▁", *SPELL.values()], [], **model)).library_use()
    assert reason in use.reason and use.library == f"`tokenizers` {tokenizers.__version__}"
