"""A plain build of `12k-ep20`: Arrow, SentencePiece's batch encode on all cores, NumPy. Arguments: PROJECT OUT."""

import gzip
import hashlib
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sentencepiece

from bench.contenders.paragraphs import CORES, split
from bench.contenders.plain_maps import Source, kept_numbers, save, write_maps

CONTEXT, EPOCHS, VALIDATION, POOL_SHARE, DIVISOR = 128, 20, 0.01, 0.56, 20


def web_batches(root: Path) -> Iterator[tuple[list[str], pa.Array, np.ndarray]]:
    for path in sorted(root.glob("data/*.parquet")):
        for batch in pq.ParquetFile(path).iter_batches(1000):
            yield batch["id"].to_pylist(), *split(batch["text"])


def chat_batches(root: Path) -> Iterator[tuple[list[str], pa.Array, np.ndarray]]:
    with gzip.open(root / "chat/train.jsonl.gz") as file:
        dialogues = [[turn.strip() for turn in json.loads(line) if turn.strip()] for line in file]
    turns = pa.array(dialogues)
    yield [""] * len(dialogues), turns.flatten(), pc.list_parent_indices(turns).to_numpy()


class Tokenized:
    def __init__(self, batches: Iterable, model: sentencepiece.SentencePieceProcessor, path: Path) -> None:
        self.ids: list[str] = []
        digest, lengths, characters, sequences = hashlib.sha256(), [], [], []
        with path.open("wb") as file:
            for ids, pieces, owners in batches:
                self.ids += ids
                characters.append(np.bincount(owners, pc.utf8_length(pieces).to_numpy(), len(ids)))
                decodable = pc.invert(pc.match_substring(pieces, "\u2581"))
                sequences.append(np.bincount(owners[np.asarray(decodable)], minlength=len(ids)))
                texts = pieces.filter(decodable).cast(pa.binary()).to_pylist()
                rows = model.encode(texts, add_bos=True, add_eos=True, num_threads=CORES, return_type="numpy")
                lengths.append(np.fromiter(map(len, rows), np.int64, len(rows)))
                tokens = np.concatenate(rows).astype("<u2")
                digest.update(tokens)
                file.write(tokens)
            file.flush()
            os.fsync(file.fileno())
        self.sha256 = digest.hexdigest()
        self.lengths, self.sequences = np.concatenate(lengths), np.concatenate(sequences)
        self.characters = np.concatenate(characters).astype(np.int64)

    def index(self, tiers: np.ndarray, path: Path) -> Source:
        counts = -(-(self.lengths - 1) // CONTEXT)
        firsts = np.append(0, np.cumsum(counts))
        owner = np.repeat(np.arange(len(counts)), counts)
        skipped = (np.arange(len(owner)) - firsts[owner]) * CONTEXT
        starts = (np.cumsum(self.lengths) - self.lengths)[owner] + skipped
        sizes = np.minimum(CONTEXT, self.lengths[owner] - 1 - skipped)
        windows = (starts << 22 | sizes << 1 | (skipped == 0)).view(np.uint64)
        save(path, windows)
        return Source(windows, kept_numbers(tiers, firsts[np.append(0, np.cumsum(self.sequences))], 1))


def hashes(label: str, ids: list[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(f"{label}\0{id}".encode()).digest()[:8] for id in ids), ">u8")


def smallest_pool(web: Tokenized) -> np.ndarray:
    """Tier 1 for the documents of the smallest pool, and 2 for all others."""
    training, pool = hashes("validation", web.ids) >= int(VALIDATION * 2**64), hashes("pool", web.ids)
    order = np.argsort(pool[training], kind="stable")
    running = np.cumsum(web.characters[training][order])
    threshold = int(pool[training][order[np.searchsorted(running, math.ceil(POOL_SHARE * running[-1]))]]) + 1
    return np.where(training & (pool < threshold // DIVISOR), 1, 2)


if __name__ == "__main__":
    root, out = Path(sys.argv[1]), Path(sys.argv[2])
    model = sentencepiece.SentencePieceProcessor(model_file=str(root / "manifests/12k.model"))
    web = Tokenized(web_batches(root), model, out / "web.bin")
    chat = Tokenized(chat_batches(root), model, out / "chat.bin")
    base = web.index(smallest_pool(web), out / "web.npy")
    quota = chat.index(np.ones(len(chat.ids)), out / "chat.npy")
    print(
        json.dumps({"tokens": {"web": web.sha256, "chat": chat.sha256}, "maps": write_maps(base, quota, EPOCHS, out)})
    )
