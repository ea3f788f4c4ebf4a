"""The facts of a data card. Apart from a sample of lengths and a few rows, all come from manifests."""

import shlex
from collections.abc import Iterator

import msgspec
import numpy as np

from pipeline.inspect.documents import SourceDocuments
from pipeline.inspect.plan import left_out
from pipeline.inspect.report.lengths import Lengths, lengths_of
from pipeline.inspect.show import Draw, Window, describe_step, describe_window
from pipeline.kinds.maps.rows import Arm
from pipeline.kinds.stream.rows import StreamArm
from pipeline.project.lock import Lock
from pipeline.project.locked_arm import LockedArm

_ROWS_PER_SOURCE = 2
_POSITIONS_SEARCHED = 4096  # at the start of each epoch
STREAM_BATCH = 32


class Tier(msgspec.Struct):
    tier: int
    name: str
    documents: int
    characters: int
    kept: bool


class SourceCard(msgspec.Struct, kw_only=True):
    license: dict[str, str]
    unit: str
    globs: list[str]
    files: int
    counts: dict[str, int]
    tiers: list[Tier]
    left_out: dict[str, int]
    lengths: Lengths | None  # None for raw tokens


class Entry(msgspec.Struct, kw_only=True):
    """Of the mix. A stream has no end, and so no totals."""

    source: str
    pool: str | None
    role: str  # base, quota or stream
    share: float
    available_targets: int
    windows: int | None = None
    targets: int | None = None
    passes: float | None = None


class Card(msgspec.Struct, kw_only=True):
    arm: str
    digest: str
    context: int
    seed: int
    vocabulary: int
    mix: list[Entry]
    sources: dict[str, SourceCard]
    samples: list[Window] | list[Draw]
    commands: list[str]
    lock: Lock


def _source(arm: LockedArm, name: str) -> SourceCard:
    documents, settings = SourceDocuments(arm, name), arm.declared.sources[name]
    tokens, tiers = arm.artifacts.tokens(name).manifest, arm.artifacts.tiers(name).manifest
    highest = max((settings.max_tier(entry.pool) for entry in arm.declared.arm.mix if entry.source == name), default=-1)
    by_tier = sorted((int(tier), count) for tier, count in tiers.documents_by_tier.items())
    raw = settings.unit == "tokens"
    return SourceCard(
        license=settings.licence,
        unit=settings.unit,
        globs=arm.lock.request["sources"][name]["files"],
        files=len(tokens.inputs) - tokens.request.get("validation_files", 0),
        counts=tokens.counts,
        tiers=[
            Tier(tier, documents.tier_name(tier), count, tiers.characters_by_tier[str(tier)], tier <= highest)
            for tier, count in ([] if raw else by_tier)
        ],
        left_out=left_out(arm, name) if highest >= 0 else {},
        lengths=None if raw else lengths_of(documents.shards),
    )


def _mapped_mix(arm: LockedArm) -> Iterator[Entry]:
    manifest = arm.artifacts.epochs.manifest
    total = sum(sum(epoch.targets) for epoch in manifest.epochs)
    for place, (entry, built) in enumerate(zip(arm.declared.arm.mix, manifest.entries, strict=True)):
        windows = sum(epoch.windows[place] for epoch in manifest.epochs)
        targets = sum(epoch.targets[place] for epoch in manifest.epochs)
        yield Entry(
            source=entry.source,
            pool=entry.pool,
            role="base" if entry.share is None else "quota",
            share=targets / total,
            available_targets=built.kept_targets,
            windows=windows,
            targets=targets,
            passes=windows / built.kept_windows,
        )


def _drawn_mix(arm: LockedArm) -> Iterator[Entry]:
    total = sum(entry.weight or 0.0 for entry in arm.declared.arm.mix)
    for entry in arm.declared.arm.mix:
        tokens = arm.artifacts.streams(entry.source).manifest.counts["tokens"]
        share = (entry.weight or 0.0) / total
        yield Entry(source=entry.source, pool=entry.pool, role="stream", share=share, available_targets=tokens)


def _first_windows(arm: Arm) -> list[Window]:
    """The first rows of each source, as far as they come early in an epoch."""
    places: dict[str, list[tuple[int, int]]] = {source: [] for source in arm.sources}
    for epoch, length in enumerate(arm.index.lengths):
        if all(len(found) >= _ROWS_PER_SOURCE for found in places.values()):
            break
        entries = arm.index.locate(epoch, np.arange(min(length, _POSITIONS_SEARCHED))).entry
        for position, entry in enumerate(entries.tolist()):
            places[arm.sources[entry]].append((epoch, position))
    chosen = sorted(place for found in places.values() for place in found[:_ROWS_PER_SOURCE])
    return [describe_window(arm, *place) for place in chosen]


def _first_draws(arm: StreamArm) -> list[Draw]:
    rows = [row for row in describe_step(arm, 0, STREAM_BATCH).rows if isinstance(row, Draw)]
    by_source = ([row for row in rows if row.source == source] for source in arm.sources)
    return sorted((row for found in by_source for row in found[:_ROWS_PER_SOURCE]), key=lambda row: row.row)


def make_card(arm: Arm | StreamArm) -> Card:
    locked = arm.locked
    return Card(
        arm=arm.name,
        digest=arm.digest,
        context=arm.context,
        seed=locked.declared.arm.seed,
        vocabulary=arm.vocab_size,
        mix=list(_drawn_mix(locked) if isinstance(arm, StreamArm) else _mapped_mix(locked)),
        sources={name: _source(locked, name) for name in locked.declared.sources},
        samples=_first_draws(arm) if isinstance(arm, StreamArm) else _first_windows(arm),
        commands=[shlex.join(["pipeline", command, arm.name]) for command in ("prepare", "verify")],
        lock=locked.lock,
    )
