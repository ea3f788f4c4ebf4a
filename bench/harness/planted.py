"""Corpora for the cleaning benchmarks: real text, enlarged with a cipher, and with planted copies.

Each round of the real documents has its letters and Han characters exchanged in another way. So it has the lengths and
the duplicates of the real text, and shares next to nothing with the other rounds.
"""

import itertools
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.harness import Bench
from bench.harness.corpus import real_texts

WORD = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")  # the product's rule, as far as these two languages need it
AIMS = (0.7, 0.77, 0.82, 0.87, 0.92)  # the similarities of planted copies
FILES = 8
_HAN = range(0x4E00, 0xA000)


def runs(text: str) -> set[tuple[str, ...]]:
    words = WORD.findall(text.casefold())
    return set(zip(*(words[at:] for at in range(5)), strict=False)) or {tuple(words)}


def similarity(a: str, b: str) -> float:
    ours, theirs = runs(a), runs(b)
    return len(ours & theirs) / len(ours | theirs)


def _enciphered(texts: list[str]) -> Iterator[str]:
    points = [np.frombuffer(text.encode("utf-32-le"), "<u4") for text in texts]
    for number in itertools.count():
        rng, cipher = random.Random(number), np.arange(0x110000, dtype="<u4")
        letters = np.array(rng.sample(range(26), 26))
        cipher[ord("a") : ord("z") + 1], cipher[ord("A") : ord("Z") + 1] = ord("a") + letters, ord("A") + letters
        cipher[_HAN.start : _HAN.stop] = rng.sample(_HAN, len(_HAN))
        yield from (cipher[text].tobytes().decode("utf-32-le") for text in points)


def _edited(text: str, aim: float, rng: random.Random) -> str:
    """With so many words replaced that it is about that similar."""
    words = list(WORD.finditer(text))
    for word in sorted(
        rng.sample(words, round(len(words) * (1 - (2 * aim / (1 + aim)) ** 0.2))), key=lambda w: -w.start()
    ):
        text = f"{text[: word.start()]} x{rng.getrandbits(24)} {text[word.end() :]}"
    return text


def write_documents(folder: Path, texts: list[str]) -> None:
    """A document's id is its number."""
    (folder / "data").mkdir()
    for file in range(FILES):
        numbers = range(len(texts) * file // FILES, len(texts) * (file + 1) // FILES)
        lines = (json.dumps({"id": str(at), "text": texts[at]}, ensure_ascii=False) + "\n" for at in numbers)
        (folder / f"data/part-{file}.jsonl").write_text("".join(lines), encoding="utf-8")


def planted(bench: Bench, source: str, size: float) -> Path:
    """A folder with `data/*.jsonl`, `eval/items.jsonl` and `truth.json`. One document in 20 is a copy, and one item in
    ten is taken from a document."""

    def make(folder: Path) -> None:
        rng, texts, total, stream = random.Random(0), [], 0, _enciphered(real_texts(bench.corpus / source))
        while total < size:
            texts.append(next(stream))
            total += len(texts[-1].encode())
        originals = rng.sample([at for at, text in enumerate(texts) if len(text) > 500], len(texts) // 20)
        pairs = []
        for at, aim in zip(originals, itertools.cycle(AIMS)):
            texts.append(_edited(texts[at], aim, rng))
            pairs.append((at, len(texts) - 1, similarity(texts[at], texts[-1])))
        write_documents(folder, texts)

        hosts = originals[:500]
        foreign = (text[::-1] for text in stream if len(text) > 500)
        items = [text[100:400] for text in (*(texts[at] for at in hosts), *itertools.islice(foreign, 9 * len(hosts)))]
        (folder / "eval").mkdir()
        keys = (
            {"eval_key": "a", "split": "test", "eval_instance_index": at, "doc_id": at + 1} for at in itertools.count()
        )
        lines = (
            json.dumps({"question": item} | for_decon) + "\n" for item, for_decon in zip(items, keys, strict=False)
        )
        (folder / "eval/items.jsonl").write_text("".join(lines))
        truth = {"bytes": sum(len(text.encode()) for text in texts), "pairs": pairs, "hosts": hosts}
        (folder / "truth.json").write_text(json.dumps(truth))

    return bench.data(f"planted-{source}-{size / 1e6:.1f}MB", make)


def templated(bench: Bench, documents: int) -> Path:
    """Synthetic documents that share 400 words and have 40 to 120 of their own, so any two are 0.62 to 0.83 similar."""

    def make(folder: Path) -> None:
        rng, words = random.Random(0), [f"w{number}" for number in range(30_000)]
        template = " ".join(rng.choices(words, k=400))
        texts = [f"{template} {' '.join(rng.choices(words, k=rng.randint(40, 120)))}" for _ in range(documents)]
        write_documents(folder, texts)
        (folder / "truth.json").write_text(json.dumps({"bytes": sum(map(len, texts))}))

    return bench.data(f"templated-{documents}", make)
