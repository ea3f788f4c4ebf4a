"""The rules for epoch maps in plain NumPy, for one base and one quota. It shares no code with the pipeline.

As a program: STORE OUT MAX_TIER EPOCHS. It reads the windows and tiers of `web` and `chat` from a synthetic store.
"""

import hashlib
import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SEED, SHARE, PROBABILITY, MINIMUM = 1591996171, 0.05, 0.30, 8
G = 0x9E3779B97F4A7C15
CHUNK = 1 << 15  # temporaries of this size stay in the cache, which makes NumPy several times faster


@dataclass
class Source:
    windows: np.ndarray  # start << 22 | size << 1 | first
    kept: np.ndarray

    def targets(self, numbers: np.ndarray, seed: int, epoch: int) -> np.ndarray:
        words = self.windows[numbers]
        sizes = words >> 1 & (1 << 21) - 1
        bits = mix64(numbers + np.uint64((seed + epoch * 0xD1B54A32D192ED03 + G) % 2**64))
        cropped = np.flatnonzero((bits >> 11 < int(PROBABILITY * 2**53)) & (words & 1 > 0) & (sizes > MINIMUM))
        sizes[cropped] -= 1 + mix64(bits[cropped] + np.uint64(G)) % (sizes[cropped] - MINIMUM)
        return sizes


def mix64(x: np.ndarray) -> np.ndarray:
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31


def shuffled(ids: np.ndarray, entropy: list[int]) -> np.ndarray:
    np.random.RandomState(np.random.PCG64(entropy)).shuffle(ids)
    return ids


def save(path: Path, array: np.ndarray) -> str:
    with path.open("w+b") as file:
        np.save(file, array)
        file.flush()
        os.fsync(file.fileno())
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_maps(base: Source, quota: Source, epochs: int, out: Path) -> list[str]:
    digests = []
    base_targets = supplied = pass_number = 0
    order = shuffled(quota.kept.copy(), [SEED, 0])
    for epoch in range(epochs):
        for start in range(0, len(base.kept), CHUNK):
            base_targets += int(base.targets(base.kept[start : start + CHUNK], SEED, epoch).sum())
        owed, parts = round(base_targets * SHARE / (1 - SHARE)), [base.kept]
        while supplied < owed:
            if not len(order):
                pass_number += 1
                order = shuffled(quota.kept.copy(), [SEED, pass_number])
            running = np.cumsum(quota.targets(order[:CHUNK], SEED + (pass_number + 1) * G, epoch))
            count = int(np.searchsorted(running, owed - supplied, "right"))
            if not count:
                break
            parts.append(order[:count] + (len(base.windows) + pass_number * len(quota.windows)))
            supplied, order = supplied + int(running[count - 1]), order[count:]
        digests.append(save(out / f"epoch-{epoch}.npy", shuffled(np.concatenate(parts), [SEED, 1 << 20, epoch])))
    return digests


def kept_numbers(tiers: np.ndarray, first_windows: np.ndarray, max_tier: int) -> np.ndarray:
    return np.flatnonzero(np.repeat(tiers <= max_tier, np.diff(first_windows.view(np.int64)))).astype(np.uint32)


def _load(store: Path, name: str, max_tier: int) -> Source:
    tiers, bounds = np.load(store / f"tiers/{name}/tiers.npy"), np.load(store / f"windows/{name}/documents.npy")
    windows = np.asarray(np.load(store / f"windows/{name}/windows.npy", mmap_mode="r"))
    return Source(windows, kept_numbers(tiers, bounds, max_tier))


if __name__ == "__main__":
    store, out, started = Path(sys.argv[1]), Path(sys.argv[2]), time.perf_counter()
    maps = write_maps(_load(store, "web", int(sys.argv[3])), _load(store, "chat", 1), int(sys.argv[4]), out)
    print(json.dumps({"maps": maps, "seconds": time.perf_counter() - started}))
