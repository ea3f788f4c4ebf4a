"""Word a data card as a list of blocks, whatever its format."""

import json
from collections.abc import Iterator
from typing import Any

from pipeline.inspect.answers import Chunk, Cleaning, RecordRow, ShownRow, Window
from pipeline.inspect.lookups import Lookups
from pipeline.inspect.report.blocks import Bars, Block, Cell, Digest, Facts, Heading, Link, Paragraph, Table, Text
from pipeline.inspect.report.card import SAMPLED_BATCH, Card, SourceCard, short_path
from pipeline.inspect.report.lengths import bins_reaching
from pipeline.inspect.report.plots import funnel_table, histogram_blocks
from pipeline.recipe.declared import task_key
from pipeline.recipe.globs import Roots
from stages.documents.presets.rules import preset_of

_MOST_CHARACTERS = 600  # of one stretch of a sample
_MOST_MAPS = 20
_MOST_BARS = 50


def _is_in_mix(card: Card, name: str) -> bool:
    """Tell whether the mix has this source, or a slice that comes from it."""
    slices = (other for other, source in card.sources.items() if source.parent == name)
    return any(entry.source == name for entry in card.mix) or any(_is_in_mix(card, other) for other in slices)


def _titled(card: Card, name: str) -> str:
    """Return a source's name, with its purpose if it is not trained on."""
    if any(entry.source == name for entry in card.mix):
        return name
    purpose = "evaluation" if name in card.lock.request["arm"].get("eval", ()) else "removing duplicates"
    has_slices = any(source.parent == name for source in card.sources.values())
    if _is_in_mix(card, name) or (has_slices and purpose != "evaluation"):
        return f"{name} (through its slices)"
    return f"{name} ({purpose} only)"


def _licences(card: Card) -> Table:
    """Make a table with a line for each set of terms, the most used first."""
    by_terms: dict[tuple[str, str], list[str]] = {}
    for name, source in card.sources.items():
        by_terms.setdefault((source.license["license"], source.license["redistribution"]), []).append(name)
    shares = {terms: sum(use.share for use in card.mix if use.source in names) for terms, names in by_terms.items()}
    return Table(
        ["licence", "redistribution", "sources", ">share of training"],
        [
            [*terms, ", ".join(_titled(card, name) for name in by_terms[terms]), f"{shares[terms]:.2%}"]
            for terms in sorted(by_terms, key=lambda terms: -shares[terms])
        ],
    )


def _trained_label(lookups: Lookups[Any]) -> str:
    return "trained on" if lookups.HAS_END else "can be drawn"


def _summary(card: Card, lookups: Lookups[Any]) -> Iterator[Block]:
    facts: dict[str, Cell] = {"Digest": Digest(card.digest), **lookups.card_facts()}
    mixed = list(dict.fromkeys(lookups.arm.sources))
    if counted := [name for name in mixed if card.sources[name].trained_documents is not None]:
        trained = sum(card.sources[name].trained_documents or 0 for name in counted)
        roots = {lookups.locked.declared.lineage(name)[-1] for name in counted}
        read = sum(card.sources[name].counts["documents"] for name in roots)
        besides = ", besides raw tokens" if len(counted) < len(mixed) else ""
        facts["Documents"] = f"{trained:,} {_trained_label(lookups)}, of {read:,}{besides}"
        if repeats := sum(overlap.documents for overlap in card.overlaps if not overlap.validation):
            facts["Repeats"] = f"{repeats:,} documents repeat another's text"
    tokenizer = "none"
    if given := lookups.locked.declared.tokenizer:
        tokenizer = short_path(Roots.of([given.path]), given.path)
    facts |= {"Context": card.context, "Tokenizer": f"{tokenizer} ({card.vocabulary:,} ids)", "Seed": str(card.seed)}
    yield Heading(1, f"Data card: {card.arm}")
    yield _licences(card)
    yield Facts(facts)


def mixture(lookups: Lookups[Any]) -> Iterator[Block]:
    uses, phases, colours = lookups.uses, lookups.phases(1), list(range(len(set(lookups.arm.sources))))
    yield Paragraph(lookups.MIXTURE_NOTE)
    if not lookups.HAS_END:
        yield Table(
            ["source", "pool", ">share", ">tokens"],
            [[use.source, use.pool or "all", f"{use.share:.2%}", use.available_targets] for use in uses],
        )
        series = {use.source: [round(use.share * 10_000)] for use in uses}
        yield Bars("Expected rows in 10,000", "step", ["any"], series, colours)
        return
    roles = not phases  # a chunk arm has phases, and neither bases nor quotas
    of_records = lookups.ROW is RecordRow
    yield Table(
        [
            "source",
            "pool",
            ">share",
            *["role"] * roles,
            *([">records"] if of_records else [">rows", ">targets"]),
            ">passes",
        ],
        [
            [
                u.source,
                u.pool or "all",
                f"{u.share:.2%}",
                *[u.role] * roles,
                u.windows or 0,
                *[u.targets or 0] * (not of_records),
                f"{u.passes:.2f}",
            ]
            for u in uses
        ],
    )
    if phases[1:]:
        shorten = lookups.locked.declared.roots(uses[0].source).shorten
        yield Table(
            [">phase", ">starts at target", "mix", ">skips", "withdraws"],
            [[n, p.start, p.mix_text, p.skip, shorten(", ".join(p.withdraw))] for n, p in enumerate(phases)],
        )
    period, count = ("phase", len(phases)) if phases else ("epoch", len(lookups.epoch_bounds) - 1)
    width = -(-count // _MOST_BARS)
    groups = [range(count)[first : first + width] for first in range(0, count, width)]
    labels = [f"{group[0]}–{group[-1]}" if len(group) > 1 else str(group[0]) for group in groups]
    series = {
        name: [sum(some[at] for at in group) for group in groups] for name, some in lookups.targets_by_period().items()
    }
    yield Bars(f"{'Records' if of_records else 'Targets'} by {period}", period, labels, series, colours)


def _lengths(card: Card, name: str, colour: int) -> Iterator[Block]:
    source = card.sources[name]
    if lengths := source.lengths:
        bins, before = bins_reaching(lengths, card.context)
        labels = [f"{bin.lowest}–{bin.highest}" if bin.lowest < bin.highest else str(bin.lowest) for bin in bins]
        series, mark = {name: [bin.sequences for bin in bins]}, (before, f"context {card.context:,}")
        yield Bars("Sequences by length", "tokens", labels, series, [colour], [mark])
        sampled = lengths.measured < source.counts["sequences"]
        measured = f"{'an evenly spaced sample of' if sampled else 'all'} {lengths.measured:,} sequences, in every tier"
        if source.parent is not None:
            measured = f"{lengths.measured:,} sequences of this slice"
        yield Paragraph(
            f"Of {measured}: "
            f"the median has {lengths.median:,} tokens, 99% have at most {lengths.percentile_99:,}, and the longest "
            f"has {lengths.longest:,}. Longer than a row: {lengths.longer_than_row:,}."
        )


def _cleaning(cleaning: Cleaning) -> Iterator[Block]:
    counts = ", ".join(f"{reason} {count:,}" for reason, count in cleaning.removed.items())
    yield Facts(
        {**{f"Rule {number}": rule for number, rule in enumerate(cleaning.annotated_rules(), 1)}, "Removed": counts}
    )
    changes: list[list[Cell]] = [
        [n, it.id, it.before, it.after] for n, edit in enumerate(cleaning.edits, 1) for it in edit.samples
    ]
    if changes:
        yield Paragraph("Samples of the edits:")
        yield Table([">rule", "id", "before", "after"], changes)
    if cleaning.benchmarks:
        yield Table(
            ["benchmark", ">items", ">too short", ">found", ">share found"],
            [[b.files, b.items, b.too_short, b.found, f"{b.share:.1%}"] for b in cleaning.benchmarks],
        )
    if cleaning.samples:
        yield Paragraph("Samples, from the weakest match to the strongest:")
        yield Table(
            ["reason", ">score", "removed", "its match"],
            [
                [s.reason, f"{s.score:.3f}", f"{s.id}: {s.excerpt}", f"{s.match_id}: {s.match_excerpt}"]
                for s in cleaning.samples
            ],
        )


def _histograms(source: SourceCard, colour: int) -> Iterator[Block]:
    """Draw the histograms, less those of a preset's rules that remove nothing. The presets have dozens of rules."""
    removing = {test.test.get("measure") for test in source.cleaning.tests if test.removed} if source.cleaning else ()
    for histogram in source.histograms:
        if histogram.column in removing or not preset_of(histogram.column):
            yield from histogram_blocks(histogram, colour)


def _source(card: Card, lookups: Lookups[Any], name: str, colour: int) -> Iterator[Block]:
    source, roots = card.sources[name], lookups.locked.declared.roots(name)
    counts, has_text, has_documents = source.counts, source.unit != "tokens", source.trained_documents is not None
    yield Heading(3, _titled(card, name))
    sizes = ["documents"] * has_documents + ["characters", "sequences"] * has_text + ["tokens"]
    facts: dict[str, Cell] = {
        "Source": source.license["source"],
        "Origin": source.license["origin"],
        "Licence": source.license["license"],
        "Licence text": Link(source.license["license_url"]),
        "Redistribution": source.license["redistribution"],
        "Files": f"{source.files:,} ({roots.shorten(', '.join(source.globs))})",
        "Unit": source.unit,
        "Size": ", ".join(f"{counts[noun]:,} {noun}" for noun in sizes),
        "Kept after filtering": f"{source.kept_tokens:,} tokens",
    }
    if source.parent is not None:  # the parent's section has its licence, files and size
        facts = {"Slice of": source.parent, "Licence": facts["Licence"], "Redistribution": facts["Redistribution"]}
    if has_documents:
        facts[_trained_label(lookups).capitalize()] = (
            f"{source.trained_documents:,} of {counts['documents']:,} documents"
        )
    if source.parent is None and (held_out := counts.get("validation_tokens")):
        documents = f"{counts['validation_documents']:,} documents, " if has_documents else ""
        facts["Validation files"] = f"{documents}{held_out:,} tokens"
    if source.left_out:
        facts["Left out or cut"] = ", ".join(
            f"{why.replace('_', ' ')}: {count:,}" for why, count in source.left_out.items()
        )
    yield Facts(facts)
    if source.tiers:
        yield Table(
            [">tier", "meaning", *[">characters"] * has_text, ">documents", f">{_trained_label(lookups)}"],
            [[t.tier, t.name, *[t.characters] * has_text, t.documents, t.trained_documents] for t in source.tiers],
        )
    if source.funnel[1:]:
        yield funnel_table(source.funnel)
    if source.cleaning:
        yield from _cleaning(source.cleaning)
    yield from _histograms(source, colour)
    yield from _lengths(card, name, colour)


def _shortened(text: str) -> str:
    extra = len(text) - _MOST_CHARACTERS
    return text if extra <= 0 else f"{text[:_MOST_CHARACTERS]} [and {extra:,} more characters]"


def _sample(card: Card, row: ShownRow, roots: Roots) -> Iterator[Block]:
    number = row.position if isinstance(row, Chunk) else row.row
    where = f"Epoch {row.epoch}, position {row.position}" if isinstance(row, Window) else f"Row {number}"
    file = short_path(roots, row.file)
    origin = file if row.record is None else f"{file}, record {row.record}, id {row.id}"
    if isinstance(row, RecordRow):
        yield Paragraph(f"{where}, from {row.source} ({origin})")
        for part, stretch in zip(row.parts, row.stretches, strict=True):
            yield Paragraph(f"{part.capitalize()}, {stretch.tokens:,} tokens:")
            yield Text([(_shortened(stretch.text), False)])
        if row.fields:
            yield Facts({name: _shortened(json.dumps(value, ensure_ascii=False)) for name, value in row.fields.items()})
        return
    cropped = f", after a crop of {row.crop:,}" if isinstance(row, Window) and row.crop else ""
    yield Paragraph(f"{where}: {row.targets:,} targets{cropped}, from {row.source} ({origin})")
    if isinstance(row, Window | Chunk) and card.sources[row.source].unit == "example":
        yield Text([(_shortened(stretch.text), not stretch.supervised) for stretch in row.stretches])
    else:
        yield Text([(_shortened(" ".join(map(str, row.tokens)) if row.text is None else row.text), False)])


def _tasks(card: Card, lookups: Lookups[Any]) -> Iterator[Block]:
    yield Heading(2, "Tasks")
    yield Paragraph("A model is scored on these benchmarks. No training row depends on them.")
    rows: list[list[Cell]] = []
    for name, task in card.tasks.items():
        files = lookups.locked.declared.roots(task_key(name)).shorten(", ".join(task.globs))
        rows.append([name, files, task.scores, task.items, task.items_with_cut_prompt, task.left_out])
    yield Table(["task", "files", "scores", ">items", ">with a cut prompt", ">left out"], rows)


def _digests(card: Card) -> Iterator[Block]:
    lock = card.lock
    digests = [(f"tokenizer ({role})", sha) for role, sha in (lock.tokenizer.files if lock.tokenizer else {}).items()]
    digests += [(f"input list of {name}", source.inputs) for name, source in lock.inputs.items()]
    digests += [(f"{s.stage} manifest" + (f" of {s.source}" if s.source else ""), s.manifest) for s in lock.stages]
    digests += [(f"map of epoch {number}", epoch.sha256) for number, epoch in enumerate(lock.epochs[:_MOST_MAPS])]
    yield Heading(2, "Digests")
    yield Table(["file", "SHA-256"], [[name, Digest(sha)] for name, sha in digests])
    if len(lock.epochs) > _MOST_MAPS:
        yield Paragraph("The lock has the digests of the later maps too.")


def outline(card: Card, lookups: Lookups[Any]) -> Iterator[Block]:
    yield from _summary(card, lookups)
    if card.warnings:
        yield Heading(2, "Warnings")
        yield from (Paragraph(f"Warning: {warning}") for warning in card.warnings)
    yield Heading(2, "Mixture")
    yield from mixture(lookups)
    if card.overlaps:
        yield Heading(2, "Documents with the same text")
        yield from (Paragraph(overlap.sentence) for overlap in card.overlaps)
    yield Heading(2, "Sources and licences")
    for colour, name in enumerate(card.sources):
        yield from _source(card, lookups, name, colour)
    if card.tasks:
        yield from _tasks(card, lookups)
    yield Heading(2, "Sample rows")
    where = "in training order" if lookups.HAS_END else f"in step 0, at a batch size of {SAMPLED_BATCH}"
    yield Paragraph(f"The first rows of each source {where}.")
    for row in card.samples:
        yield from _sample(card, row, lookups.locked.declared.roots(row.source))
    yield Heading(2, "Rebuilding")
    yield Paragraph(
        f"Take the project's manifests folder, with locks/{card.arm}.json, and put the input files where the recipe "
        "names them. The first command builds the arm and refuses any result that differs from the lock. The second "
        "rebuilds it once more, and compares every byte."
    )
    yield Text([("\n".join(card.commands), False)])
    yield from _digests(card)
