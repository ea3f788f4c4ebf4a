"""A chunk arm as docs/format.md states it, row after row in plain Python. It shares no code with the product."""

import math
from fractions import Fraction
from itertools import count, islice

from tests.oracle import mix64

G, WRAP = 0x9E3779B97F4A7C15, 2**64


def word(key, n):
    return mix64((key + G * (n + 1)) % WRAP)


def key(seed, purpose, a, b):
    return word(word(word(mix64(seed), purpose), a), b)


def permute(key, index, size):
    half = next(half for half in count(4) if 4**half >= size)
    while True:
        high, low = divmod(index, 2**half)
        for step in range(8):
            high, low = low, high ^ word(key, 8 * low + step) % 2**half
        if (index := high * 2**half + low) < size:
            return index


def start_of(seed, source, taken, tokens, context):
    """Where on its ring the row starts that a source gives after `taken` others."""
    number, index = divmod(taken, tokens // context)
    chunk = permute(key(seed, 0, source, number), index, tokens // context)
    return (key(seed, 1, source, number) + chunk * context) % tokens


def deal(key, share, light, heavy):
    for block in count():
        size = math.ceil((block + 1) / share) - math.ceil(block / share)
        chosen = word(key, block) % size
        for position in range(size):  # lazily, since a block can be very long
            yield next(light if position == chosen else heavy)


def sources_of(seed, mix, weights):
    """The source at each position of a mix, without end. `weights` are by source number."""

    def always(source):
        while True:
            yield source

    nodes = [(Fraction(weight), always(source)) for source, weight in sorted(weights.items())]
    for join in range(len(nodes) - 1):
        (a, light), (b, heavy), *nodes = sorted(nodes, key=lambda node: node[0])
        nodes.append((a + b, deal(key(seed, 2, mix, join), max(a / (a + b), Fraction(1, 2**58)), light, heavy)))
    return nodes[0][1]


def order(seed, context, sizes, phases, rows):
    """The source and start of each row. A phase is its first row, its new weights or None, and the rows it skips."""
    taken, mixes, served = [0] * len(sizes), count(), []
    for row in range(rows):
        for _, weights, skipped in (phase for phase in phases if phase[0] == row):
            if weights:
                coming = sources_of(seed, next(mixes), weights)
            for source in islice(coming, skipped):
                taken[source] += 1
        source = next(coming)
        served.append((source, start_of(seed, source, taken[source], sizes[source], context)))
        taken[source] += 1
    return served


def lay(row, source, pad, layout):
    """A row is `context + 1` slots of (token, opens a sequence, supervised, withdrawn)."""
    packed, out, segment, position = layout == "packed", [], 0, 0
    for at, ((token, opens, _, gone), (following, next_opens, scored, next_gone)) in enumerate(zip(row, row[1:])):  # noqa: B905, RUF007
        segment, position = (segment + 1, 0) if opens or not at else (segment, position + 1)
        hidden = gone or next_gone or not scored or (packed and next_opens)
        slot = {"input_ids": pad if gone else token, "targets": -100 if hidden else following}
        more = {"source": source, "position_ids": position, "segment_ids": segment} if packed else {"attention_mask": 1}
        out.append(slot | {name: 0 if gone else value for name, value in more.items()})
    return {"source": source} | {name: [slot[name] for slot in out] for name in out[0]}
