"""The format's rules in plain Python, sharing no code with the product."""

import hashlib
import math
from fractions import Fraction

import numpy as np

G = 0x9E3779B97F4A7C15
SPACES = (
    "".join(map(chr, [*range(0x9, 0xE), *range(0x1C, 0x21), 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B)]))
    + "\u2028\u2029\u202f\u205f\u3000"
)


def h(label, id):
    return int.from_bytes(hashlib.sha256(f"{label}\0{id}".encode()).digest()[:8], "big")


def mix64(x):
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def shuffled(values, entropy):
    array = np.array(values, np.int64)
    np.random.RandomState(np.random.PCG64(entropy)).shuffle(array)
    return array.tolist()


def pieces(texts, unit):
    if unit == "paragraph":
        texts = [line for text in texts for line in text.split("\n")]
    return [text.strip(SPACES) if unit in ("paragraph", "turn") else text for text in texts if text.strip(SPACES)]


def windows(lengths, context, overflow="split"):
    """(sequence, first token, size, whether it opens the sequence) of each window."""
    found, token = [], 0
    for sequence, length in enumerate(lengths):
        cut = [(sequence, token + at, min(context, length - 1 - at), at == 0) for at in range(0, length - 1, context)]
        found += {"split": cut, "truncate": cut[:1], "drop": cut if len(cut) == 1 else []}[overflow]
        token += length
    return found


def tiers(documents, *, validation=0.0, excluded=(), divisors=(), budget=None, probe=0, labels=None):
    """Each document's tier, given (id, characters) pairs. Raises IndexError where a count cannot be met."""
    labels = labels or {}
    hashes = {name: [h(labels.get(name, name), id) for id, _ in documents] for name in ("validation", "pool", "probe")}
    if isinstance(validation, int) and validation:
        limit = sorted(hashes["validation"])[validation - 1] + 1
    else:
        limit = int(validation * 2**64)
    result = [
        255 if value < limit else 254 if n in excluded else len(divisors) + 1
        for n, value in enumerate(hashes["validation"])
    ]
    rest = [n for n, tier in enumerate(result) if tier < 254]
    if not divisors:
        return result
    if isinstance(budget, str):
        threshold = int(budget)
    else:
        if isinstance(budget, float):
            budget = math.ceil(budget * sum(documents[n][1] for n in rest))
        order = sorted(rest, key=hashes["pool"].__getitem__)
        reached = [n for at, n in enumerate(order) if sum(documents[m][1] for m in order[: at + 1]) >= budget]
        threshold = hashes["pool"][reached[0]] + 1
    for n in rest:
        inside = [t for t, d in enumerate(sorted(divisors, reverse=True), 1) if hashes["pool"][n] < threshold // d]
        result[n] = min(inside, default=result[n])
    if probe:
        smallest = [n for n in rest if result[n] == 1]
        limit = sorted(hashes["probe"][n] for n in smallest)[probe - 1]
        for n in smallest:
            result[n] = 0 if hashes["probe"][n] <= limit else 1
    return result


def cropped_size(size, first, number, seed, epoch, crop):
    bits = mix64(seed + epoch * 0xD1B54A32D192ED03 + number + G)
    if crop and first and size > crop[1] and bits >> 11 < int(crop[0] * 2**53):
        return size - 1 - mix64(bits + G) % (size - crop[1])
    return size


class TooManyPasses(Exception):
    pass


def owed(entries, entry, base, epochs, budget):
    """What a quota owes in all after the epochs whose base targets are in `base`."""
    quotas = [other["share"] for other in entries if other["share"] is not None]
    if budget is None and all(isinstance(share, str) for share in quotas):
        total = 0.0
        for share in quotas:
            total += float(share)
        return round(sum(base) * float(entry["share"]) / (1 - total))

    def at(share, epoch):
        return Fraction(share if isinstance(share, str) else share[epoch])

    if budget is not None:
        return round(sum(at(entry["share"], e) * budget / epochs for e in range(len(base))))
    return round(sum(b * at(entry["share"], e) / (1 - sum(at(s, e) for s in quotas)) for e, b in enumerate(base)))


def maps(entries, epochs, seed, budget=None):
    """Each epoch's map and each entry's targets in it.

    An entry has `windows` (as `windows` gives them), `kept` numbers, `seed`, `crop`, `share` and `max_passes`.
    """
    bases = [entry for entry in entries if entry["share"] is None]
    quotas = [entry for entry in entries if entry["share"] is not None]
    state, at = {}, 0
    for entry in bases + quotas:
        state[id(entry)] = {"first": at, "taken": 0, "supplied": 0}
        at += len(entry["windows"])
    block = sum(len(entry["windows"]) for entry in quotas)

    def targets(entry, number, seed, epoch):
        return cropped_size(*entry["windows"][number][2:], number, seed, epoch, entry["crop"])

    result, base = [], []
    for epoch in range(epochs):
        ids, counts = [], {}
        for entry in bases:
            ids += [state[id(entry)]["first"] + number for number in entry["kept"]]
            counts[id(entry)] = sum(targets(entry, number, entry["seed"], epoch) for number in entry["kept"])
        base.append(sum(counts.values()))
        for entry in quotas:
            mine, due = state[id(entry)], owed(entries, entry, base, epochs, budget)
            counts[id(entry)], orders = 0, {}
            while True:
                k, position = divmod(mine["taken"], len(entry["kept"]))
                if k not in orders:
                    orders[k] = shuffled(entry["kept"], [entry["seed"], k])
                size = targets(entry, orders[k][position], entry["seed"] + (k + 1) * G, epoch)
                if mine["supplied"] + size > due:
                    break
                if k >= entry["max_passes"]:
                    raise TooManyPasses
                ids.append(mine["first"] + k * block + orders[k][position])
                mine["taken"] += 1
                mine["supplied"] += size
                counts[id(entry)] += size
        result.append((shuffled(ids, [seed, 1048576, epoch]), [counts[id(entry)] for entry in entries]))
    return result
