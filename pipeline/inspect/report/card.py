"""The facts of a data card. Apart from a sample of lengths and a few rows, all come from manifests."""

import shlex
from typing import Any

import msgspec

from pipeline.inspect.answers import Cleaning, ShownRow
from pipeline.inspect.cleaning import cleaning_of
from pipeline.inspect.documents import ArmDocuments
from pipeline.inspect.lookups import Lookups
from pipeline.inspect.report.lengths import Lengths, lengths_of
from pipeline.project.kind import EntryUse
from pipeline.project.lock import Lock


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
    cleaning: Cleaning | None
    lengths: Lengths | None  # None for raw tokens


class Card(msgspec.Struct, kw_only=True):
    arm: str
    digest: str
    context: int
    seed: int
    vocabulary: int
    mix: list[EntryUse]
    sources: dict[str, SourceCard]
    samples: list[ShownRow]
    commands: list[str]
    lock: Lock


def _source(all_documents: ArmDocuments, name: str) -> SourceCard:
    documents = all_documents.of(name)
    arm, settings = documents.arm, documents.settings
    tokens, tiers = arm.artifacts.tokens(name).manifest, arm.artifacts.tiers(name).manifest
    highest = arm.declared.highest_tier(name)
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
        left_out=arm.kind.left_out(arm.artifacts, name) if highest >= 0 else {},
        cleaning=cleaning_of(all_documents, name),
        lengths=None if raw else lengths_of(documents.shards),
    )


def make_card(lookups: Lookups[Any]) -> Card:
    arm, locked = lookups.arm, lookups.locked
    return Card(
        arm=arm.name,
        digest=arm.digest,
        context=arm.context,
        seed=locked.declared.arm.seed,
        vocabulary=arm.vocab_size,
        mix=lookups.uses,
        sources={name: _source(lookups.documents, name) for name in locked.declared.sources},
        samples=list(lookups.sample_rows()),
        commands=[shlex.join(["pipeline", command, arm.name]) for command in ("prepare", "verify")],
        lock=locked.lock,
    )
