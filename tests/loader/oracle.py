"""The loader's rules in plain Python, from the stored files and with none of the loader's code."""

import json
from itertools import accumulate
from typing import NamedTuple

import numpy as np

G, WRAP = 0x9E3779B97F4A7C15, 1 << 64


class Window(NamedTuple):
    epoch: int
    position: int
    entry: int
    tokens: list
    targets: list


def mix64(x):
    x %= WRAP
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WRAP
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WRAP
    return x ^ x >> 31


def sequences(opened, source):
    """For each document, the tokens and mask of each of its sequences."""
    tokens = opened.artifacts.tokens(source)
    for shard in tokens.manifest.shards:
        folder = tokens.shard_folder(shard.key)
        ids, offsets = np.load(folder / "tokens.npy").tolist(), np.load(folder / "offsets.npy").tolist()
        mask = np.load(folder / "mask.npy").tolist() if "mask.npy" in shard.files else [1] * len(ids)
        first = 0
        for end in np.load(folder / "documents.npy")[2::6].tolist():
            yield [(ids[offsets[s] : offsets[s + 1]], mask[offsets[s] : offsets[s + 1]]) for s in range(first, end)]
            first = end


def source_windows(opened, source):
    """The tier, tokens and targets of each window, and whether it opens its sequence."""
    context, found = opened.declared.arm.context, []
    tiers = np.load(opened.artifacts.tiers(source).folder / "tiers.npy").tolist()
    for tier, document in zip(tiers, sequences(opened, source), strict=True):
        for ids, mask in document:
            starts = [0] if opened.declared.sources[source].unit == "example" else range(0, len(ids) - 1, context)
            shown = [token if supervised else -100 for token, supervised in zip(ids, mask, strict=True)]
            found += [(tier, ids[s : s + context + 1], shown[s + 1 : s + context + 1], s == 0) for s in starts]
    return found


def run_windows(opened):
    """Every window of every map, cropped."""
    declared, epochs = opened.declared, opened.artifacts.epochs
    mix, manifest = declared.arm.mix, json.loads((epochs.folder / "manifest.json").read_text())
    windows = [source_windows(opened, entry.source) for entry in mix]
    numbered = [[(place, w) for w in range(manifest["entries"][place]["windows"])] for place in range(len(mix))]
    bases = [pair for place, entry in enumerate(mix) if entry.share is None for pair in numbered[place]]
    quotas = [pair for place, entry in enumerate(mix) if entry.share is not None for pair in numbered[place]]
    run = []
    for epoch in range(declared.arm.epochs):
        for position, joined in enumerate(np.load(epochs.folder / f"epoch-{epoch}.npy").tolist()):
            k, at = (-1, joined) if joined < len(bases) else divmod(joined - len(bases), len(quotas))
            place, w = (bases if k < 0 else quotas)[at]
            _, tokens, targets, first = windows[place][w]
            crop, lost = declared.crop_of(mix[place]), 0
            bits = mix64(declared.seed_of(mix[place]) + (k + 1) * G + epoch * 0xD1B54A32D192ED03 + w + G)
            if crop and first and len(targets) > crop.minimum and bits >> 11 < int(crop.probability * 2**53):
                lost = 1 + mix64(bits + G) % (len(targets) - crop.minimum)
            run.append(Window(epoch, position, place, tokens[lost:], targets[lost:]))
    return run


def chunks(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def by_epoch(items, epoch_of):
    groups = {}
    for item in items:
        groups.setdefault(epoch_of(item), []).append(item)
    return groups.values()


def padded(run, size):
    """Like the other layouts, it gives steps, which are lists of rows, which are lists of windows."""
    return chunks([[window] for window in run], size)


def bucketed(run, size, seed):
    epochs = by_epoch(padded(run, size), lambda step: step[0][0].epoch)
    steps = []
    for number, block in enumerate(block for epoch in epochs for block in chunks(epoch, 64)):
        batches = chunks(sorted((row for step in block for row in step), key=lambda row: len(row[0].targets)), size)
        order = np.arange(sum(len(batch) == size for batch in batches))
        np.random.RandomState(np.random.PCG64([seed, 1048577, number])).shuffle(order)
        steps += [batches[at] for at in order] + batches[len(order) :]
    return steps


def packed(run, size, context):
    rows = []
    for block in (block for epoch in by_epoch(run, lambda window: window.epoch) for block in chunks(epoch, 8192)):
        opened, room = [], np.full(len(block), context)
        for window in block:
            first = int(np.argmax(room >= len(window.targets)))
            if first == len(opened):
                opened.append([])
            opened[first].append(window)
            room[first] -= len(window.targets)
        rows += opened
    return chunks(rows, size)


def arrays(rows, width, pad, *, is_packed=False, hf=False):
    """A batch as lists, less the square mask of packed rows in the `hf` style."""

    def lay(values, filler):
        laid = [[value for at, window in enumerate(row) for value in values(at, window)] for row in rows]
        return [row + [filler] * (width - len(row)) for row in laid]

    batch = {"input_ids": lay(lambda _, w: w.tokens if hf else w.tokens[:-1], pad)}
    batch["labels" if hf else "targets"] = lay(lambda _, w: [-100] * hf + w.targets, -100)
    if is_packed:
        batch["position_ids"] = lay(lambda _, w: range(len(w.targets) + hf), 0)
    else:
        batch["attention_mask"] = lay(lambda _, w: [1] * (len(w.targets) + hf), 0)
    if is_packed and not hf:
        batch["segment_ids"] = lay(lambda at, w: [at + 1] * len(w.targets), 0)
        batch["source"] = lay(lambda _, w: [w.entry] * len(w.targets), 0)
    elif not hf:
        batch["source"] = [row[0].entry for row in rows]
    return batch


class Words:
    def __init__(self, entropy):
        self.generator, self.waiting = np.random.PCG64(entropy), []

    def word(self):
        return int(self.generator.random_raw())

    def half(self):
        if not self.waiting:
            self.waiting = list(divmod(self.word(), 1 << 32))
        return self.waiting.pop()

    def pick(self, weights):
        total = list(accumulate(map(float, weights)))[-1]
        running, u = list(accumulate(weight / total for weight in weights)), (self.word() >> 11) / 2**53
        return next(at for at, value in enumerate(running) if value / running[-1] > u)

    def below(self, m):
        bits, take = (64, self.word) if m > 1 << 32 else (32, self.half)
        while m > 1:
            x = take()
            if x * m % 2**bits >= 2**bits % m:
                return x * m >> bits
        return 0


def stream_draws(weights, shards, context, rule, entropy, size):
    """The entry, its shard and the offset of each row. `rule` is 1, 2 or "aligned"."""
    length, words, rows = context + 1, Words(entropy), []
    for _ in range(size):
        entry = words.pick(weights)
        offers = [{1: n - length, 2: n - length + 1, "aligned": n // length}[rule] for n in shards[entry]]
        shard = words.pick(shards[entry] if rule == 1 else offers)
        rows.append((entry, shard, words.below(offers[shard]) * (length if rule == "aligned" else 1)))
    return rows
