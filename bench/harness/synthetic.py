"""A store of token shards that have synthetic lengths and no tokens, for timing the later stages at any size."""

from pathlib import Path
from statistics import NormalDist

import numpy as np

from bench.harness import Bench
from stages.store.artifacts import Store
from stages.store.manifests import ShardEntry, TokensManifest
from stages.store.pins import FORMAT
from stages.store.shards import DOCUMENT

LICENCE = """source = "random tokens"
origin = "synthetic"
license = "CC0-1.0"
license_url = "https://creativecommons.org/publicdomain/zero/1.0/"
redistribution = "allowed"
"""
WINDOWS_PER_SEQUENCE = 1.094  # in `web`, at context 128
_SEQUENCES_PER_SHARD = 96_000  # about what 16 MiB of text gives
_SEQUENCES_PER_DOCUMENT = 16
_FEWEST_SEQUENCES = 200_000  # with fewer, the smallest pool cannot fill the probe


def _lengths(median: float, sigma: float) -> np.ndarray:
    """Evenly spaced quantiles of a log-normal length, with BOS and EOS."""
    normal = np.array([NormalDist().inv_cdf((n + 0.5) / 2**16) for n in range(2**16)])
    return 2 + np.ceil(median * np.exp(sigma * normal)).astype(np.uint64)


def _write_source(store: Store, name: str, sequences: int, lengths: np.ndarray) -> None:
    random, entries = np.random.default_rng(list(name.encode())), []
    for first in range(0, sequences, _SEQUENCES_PER_SHARD):
        documents = -(-min(_SEQUENCES_PER_SHARD, sequences - first) // _SEQUENCES_PER_DOCUMENT)
        offsets = np.zeros(documents * _SEQUENCES_PER_DOCUMENT + 1, np.uint64)
        np.cumsum(lengths[random.integers(0, 2**16, len(offsets) - 1, np.uint16)], out=offsets[1:])
        table, ordinals = np.zeros(documents, DOCUMENT), np.arange(1, documents + 1)
        table["record"], table["sequences_end"] = ordinals - 1, ordinals * _SEQUENCES_PER_DOCUMENT
        table["characters"] = np.diff(offsets[::_SEQUENCES_PER_DOCUMENT]) * 3 // 2
        table["digest"], table["id_end"] = random.integers(0, 2**64, (documents, 2), np.uint64), 32 * ordinals
        ids = np.frombuffer(table["digest"].tobytes().hex().encode(), np.uint8)

        key = f"{name}-{len(entries)}"
        folder = store.folder("shards", key)
        folder.mkdir(parents=True)
        for file, array in {"offsets.npy": offsets, "documents.npy": table.view("<u8"), "ids.npy": ids}.items():
            np.save(folder / file, array)
        counts = {"records": documents, "documents": documents, "sequences": len(offsets) - 1}
        entries.append(ShardEntry(key=key, input=0, counts=counts | {"tokens": int(offsets[-1])}, files={}))
    totals = {count: sum(entry.counts[count] for entry in entries) for count in entries[0].counts}
    manifest = TokensManifest(
        format=FORMAT, revision=1, request={}, inputs=[name], counts=totals, files={}, shards=entries, found=[{}]
    )
    with store.draft() as draft:
        draft.seal(manifest)
        store.publish(draft, "tokens", name)


def synthetic_store(bench: Bench, sequences: float) -> Path:
    """`web` has so many sequences, times `--scale`, of 45.5 tokens on average. `chat` has a 16th as many, of 16."""
    count = max(_FEWEST_SEQUENCES, round(sequences * bench.scale))

    def make(folder: Path) -> None:
        _write_source(Store(folder), "web", count, _lengths(median=22.63, sigma=1.133))
        _write_source(Store(folder), "chat", count // 16, _lengths(median=11.5, sigma=0.6))

    return bench.data(f"synthetic-{count}", make)
