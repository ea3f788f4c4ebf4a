"""The rules of docs/filters.md by brute force, on strings. Only `signature` hashes."""

import functools
import hashlib

import regex

UNSPACED = r"\p{Script=Han}\p{Script=Hiragana}\p{Script=Katakana}\p{Script=Thai}ー"
WORD = regex.compile(rf"(?V1)[[{UNSPACED}]&&[\p{{L}}\p{{M}}\p{{N}}]]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+")


def words(text):
    return [word.casefold() for word in WORD.findall(text)]


def runs(text, n=5):
    found = words(text)
    return [tuple(found[at : at + n]) for at in range(max(len(found) - n + 1, bool(found)))]


def similarity(a, b):
    return 1.0 if a == b else jaccard(set(runs(a)), set(runs(b)))


def jaccard(a, b):
    return len(a & b) / len(a | b) if a & b else 0.0


def near_duplicates(texts, winners, threshold):
    """By the index of each text that goes, its best score."""
    kept, gone = [(text, set(runs(text))) for text in winners], {}
    for index, text in enumerate(texts):
        own = set(runs(text))
        best = max((1.0 if text == other else jaccard(own, theirs) for other, theirs in kept), default=0)
        if best >= threshold:
            gone[index] = best
        else:
            kept.append((text, own))
    return gone


def coverage(text, item, n):
    size = len(words(item))
    if size < min(n, 5):
        return 0.0
    n = min(n, size)
    present = set(runs(text, n))
    return len({at + k for at, run in enumerate(runs(item, n)) if run in present for k in range(n)}) / size


def signature(text):
    """The hashes of docs/format.md."""
    golden, wrap, hashes = 0x9E3779B97F4A7C15, 2**64, []
    for run in runs(text):
        r = 0
        for word in run:
            w = functools.reduce(lambda w, c: (w ^ ord(c)) * golden % wrap, word, 0)
            r = (r * 0xD1B54A32D192ED03 + (w ^ w >> 32)) % wrap
        x = (r ^ r >> 32) * golden % wrap
        hashes.append(x ^ x >> 32 | 1)
    values = []
    for v in range(128):
        factor = int.from_bytes(hashlib.sha256(b"minhash\0%d" % v).digest()[:8], "big") | 1
        own = [run for run in hashes if run >> 57 == v] or [run * factor for run in hashes]
        values.append(min(run % 2**32 for run in own) * golden % wrap >> 48)
    return values
