"""What a data card says, and in which order, whatever its format."""

from collections.abc import Iterator
from typing import Any

from pipeline.inspect.answers import Chunk, ShownRow, Window
from pipeline.inspect.blocks import Bars, Block, Cell, Digest, Facts, Heading, Link, Paragraph, Table, Text
from pipeline.inspect.cleaning import cleaning_blocks
from pipeline.inspect.lookups import Lookups
from pipeline.inspect.report.card import Card, SourceCard

_MOST_CHARACTERS = 600  # of one stretch of a sample
_MOST_MAPS = 20


def _summary(card: Card, lookups: Lookups[Any]) -> Iterator[Block]:
    lock, settings = card.lock, card.lock.request["arm"]
    facts: dict[str, Cell] = {"Digest": Digest(card.digest), **lookups.card_facts()}
    tokenizer = lock.request.get("tokenizer", {}).get("path", "none")
    facts |= {"Context": card.context, "Tokenizer": f"{tokenizer} ({card.vocabulary:,} ids)", "Seed": str(card.seed)}
    if crop := settings.get("crop"):
        facts["Crop"] = f"probability {crop['probability']:g}, leaving at least {crop['minimum']} targets"
    yield Heading(1, f"Data card: {card.arm}")
    yield Facts(facts)


def _lengths(name: str, source: SourceCard, colour: int) -> Iterator[Block]:
    if lengths := source.lengths:
        labels = [
            f"{bin.lowest}–{bin.highest}" if bin.lowest < bin.highest else str(bin.lowest) for bin in lengths.bins
        ]
        yield Bars("Sequences by length", "tokens", labels, {name: [bin.sequences for bin in lengths.bins]}, [colour])
        sampled = lengths.measured < source.counts["sequences"]
        yield Paragraph(
            f"Of {'an evenly spaced sample of' if sampled else 'all'} {lengths.measured:,} sequences, in every tier: "
            f"the median has {lengths.median:,} tokens, 99% have at most {lengths.percentile_99:,}, and the longest "
            f"has {lengths.longest:,}."
        )


def _source(card: Card, name: str, colour: int) -> Iterator[Block]:
    source, counts = card.sources[name], card.sources[name].counts
    in_mix, raw = any(entry.source == name for entry in card.mix), source.unit == "tokens"
    use = "evaluation" if name in card.lock.request["arm"].get("eval", ()) else "removing duplicates"
    yield Heading(3, name if in_mix else f"{name} ({use} only)")
    sizes = ("tokens",) if raw else ("documents", "characters", "sequences", "tokens")
    facts: dict[str, Cell] = {
        "Source": source.license["source"],
        "Origin": source.license["origin"],
        "Licence": source.license["license"],
        "Licence text": Link(source.license["license_url"]),
        "Redistribution": source.license["redistribution"],
        "Files": f"{source.files:,} ({', '.join(source.globs)})",
        "Unit": source.unit,
        "Size": ", ".join(f"{counts[noun]:,} {noun}" for noun in sizes),
    }
    if held_out := counts.get("validation_tokens"):
        documents = "" if raw else f"{counts['validation_documents']:,} documents, "
        facts["Validation files"] = f"{documents}{held_out:,} tokens"
    if source.left_out:
        facts["Left out or cut"] = ", ".join(
            f"{why.replace('_', ' ')}: {count:,}" for why, count in source.left_out.items()
        )
    yield Facts(facts)
    if source.tiers:
        yield Table(
            [">tier", "meaning", ">documents", ">characters", "in this arm"],
            [[t.tier, t.name, t.documents, t.characters, "yes" if t.kept else "no"] for t in source.tiers],
        )
    if source.cleaning:
        yield from cleaning_blocks(source.cleaning)
    yield from _lengths(name, source, colour)


def _shortened(text: str) -> str:
    extra = len(text) - _MOST_CHARACTERS
    return text if extra <= 0 else f"{text[:_MOST_CHARACTERS]} [and {extra:,} more characters]"


def _sample(card: Card, row: ShownRow) -> Iterator[Block]:
    number = row.position if isinstance(row, Chunk) else row.row
    where = f"Epoch {row.epoch}, position {row.position}" if isinstance(row, Window) else f"Row {number}"
    origin = row.file if row.record is None else f"{row.file}, record {row.record}, id {row.id}"
    cropped = f", after a crop of {row.crop:,}" if isinstance(row, Window) and row.crop else ""
    yield Paragraph(f"{where}: {row.targets:,} targets{cropped}, from {row.source} ({origin})")
    if isinstance(row, Window | Chunk) and card.sources[row.source].unit == "example":
        yield Text([(_shortened(stretch.text), not stretch.supervised) for stretch in row.stretches])
    else:
        yield Text([(_shortened(" ".join(map(str, row.tokens)) if row.text is None else row.text), False)])


def _digests(card: Card) -> Iterator[Block]:
    lock = card.lock
    digests = [(f"tokenizer ({role})", sha) for role, sha in (lock.tokenizer.files if lock.tokenizer else {}).items()]
    digests += [(f"input list of {name}", source.inputs) for name, source in lock.sources.items()]
    digests += [(f"{s.stage} manifest" + (f" of {s.source}" if s.source else ""), s.manifest) for s in lock.stages]
    digests += [(f"map of epoch {number}", epoch.sha256) for number, epoch in enumerate(lock.epochs[:_MOST_MAPS])]
    yield Heading(2, "Digests")
    yield Table(["file", "SHA-256"], [[name, Digest(sha)] for name, sha in digests])
    if len(lock.epochs) > _MOST_MAPS:
        yield Paragraph("The lock has the digests of the later maps too.")


def outline(card: Card, lookups: Lookups[Any]) -> Iterator[Block]:
    yield from _summary(card, lookups)
    yield Heading(2, "Mixture")
    yield from lookups.card_mixture()
    yield Heading(2, "Sources and licences")
    for colour, name in enumerate(card.sources):
        yield from _source(card, name, colour)
    yield Heading(2, "Sample rows")
    yield Paragraph(f"The first rows of each source {lookups.SAMPLES_FROM}.")
    for row in card.samples:
        yield from _sample(card, row)
    yield Heading(2, "Rebuilding")
    yield Paragraph(
        f"Take the project's manifests folder, with locks/{card.arm}.json, and put the input files where the recipe "
        "names them. The first command builds the arm and refuses any result that differs from the lock. The second "
        "rebuilds it once more, and compares every byte."
    )
    yield Text([("\n".join(card.commands), False)])
    yield from _digests(card)
