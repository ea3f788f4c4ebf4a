"""`plan`: what a run of an arm will consume. It reads manifests, indexes and maps, and no token."""

from typing import Literal

import msgspec

from pipeline.build.prepare import build_unlocked
from pipeline.inspect.choices import batching
from pipeline.inspect.uses import coverage, input_tokens
from pipeline.kinds.maps.rows import Arm
from pipeline.kinds.stream.rows import StreamArm
from pipeline.loader.open import load_arm
from pipeline.observer import SILENT, Observer
from pipeline.project.folder import Project
from pipeline.project.lock import read_lock
from pipeline.project.locked_arm import LockedArm
from stages.errors import InputError
from stages.tiers.settings import EXCLUDED, VALIDATION


class SourcePlan(msgspec.Struct, kw_only=True):
    """A source over all its mix entries. A stream has no end, so its totals are None."""

    share: float
    available_targets: int  # in its largest pool of the mix, before any crop
    windows: int | None = None
    targets: int | None = None
    unique_targets: int | None = None
    repeated_targets: int | None = None
    passes: float | None = None  # windows used for each one available
    steps_per_pass: float | None = None  # of a stream: until it has drawn as many targets as are available
    left_out: dict[str, int]


class Plan(msgspec.Struct, kw_only=True):
    arm: str
    digest: str
    lock: Literal["none", "same", "differs", "unreadable"]
    context: int
    batch_size: int
    layout: str | None = None
    epochs: int | None = None
    steps: int | None = None
    rows: int | None = None
    slots: int | None = None  # rows times their width, over all steps
    targets: int | None = None
    unique_targets: int | None = None
    repeated_targets: int | None = None
    targets_per_step: float
    padding: float = 0.0  # the share of slots that hold no token
    sources: dict[str, SourcePlan]


def left_out(arm: LockedArm, source: str) -> dict[str, int]:
    """All that its training files hold and the arm does not use as it stands. What is zero is not listed."""
    declared, artifacts = arm.declared, arm.artifacts
    tiers = artifacts.tiers(source).manifest
    last = artifacts.streams(source) if declared.is_stream else artifacts.windows(source)
    counts = artifacts.tokens(source).manifest.counts | last.manifest.counts
    highest = max(declared.sources[source].max_tier(entry.pool) for entry in declared.arm.mix if entry.source == source)
    by_tier = {int(tier): count for tier, count in tiers.documents_by_tier.items()}
    found = {
        **{name: counts.get(name) for name in ("empty_records", "skipped_records", "dropped_pieces")},
        "validation_documents": by_tier.get(VALIDATION),
        "documents_failing_where": tiers.counts.get("failed_where"),
        "documents_on_exclusion_list": tiers.counts.get("listed"),
        "duplicate_documents": tiers.counts.get("duplicates"),
        "documents_outside_pool": sum(count for tier, count in by_tier.items() if highest < tier < EXCLUDED),
        **{
            name: counts.get(name)
            for name in ("truncated_sequences", "dropped_sequences", "unsupervised_windows", "short_files")
        },
    }
    return {name: count for name, count in found.items() if count}


def _mapped_source(arm: Arm, source: str) -> SourcePlan:
    manifest = arm.locked.artifacts.epochs.manifest
    places = [place for place, name in enumerate(arm.sources) if name == source]
    windows = sum(epoch.windows[place] for epoch in manifest.epochs for place in places)
    targets = sum(epoch.targets[place] for epoch in manifest.epochs for place in places)
    largest = max((manifest.entries[place] for place in places), key=lambda entry: entry.kept_windows)
    never_repeats = len(places) == 1 and largest.passes <= 1
    unique = targets if never_repeats else sum(int(most.sum()) for _, most in coverage(arm, source))
    return SourcePlan(
        share=targets / sum(sum(epoch.targets) for epoch in manifest.epochs),
        available_targets=largest.kept_targets,
        windows=windows,
        targets=targets,
        unique_targets=unique,
        repeated_targets=targets - unique,
        passes=windows / largest.kept_windows,
        left_out=left_out(arm.locked, source),
    )


def _drawn_sources(arm: StreamArm, batch_size: int) -> dict[str, SourcePlan]:
    weights = {entry.source: entry.weight or 0.0 for entry in arm.locked.declared.arm.mix}
    sources = {}
    for source, weight in weights.items():
        share, tokens = weight / sum(weights.values()), arm.locked.artifacts.streams(source).manifest.counts["tokens"]
        sources[source] = SourcePlan(
            share=share,
            available_targets=tokens,
            steps_per_pass=tokens / (share * batch_size * arm.context),
            left_out=left_out(arm.locked, source),
        )
    return sources


def _lock_state(arm: LockedArm) -> Literal["none", "same", "differs", "unreadable"]:
    try:
        lock = read_lock(arm.project, arm.declared.name)
    except InputError:
        return "unreadable"
    return "none" if lock is None else "same" if lock == arm.lock else "differs"


def plan(
    project: Project, name: str, batch_size: int | None = None, layout: str | None = None, observer: Observer = SILENT
) -> Plan:
    size, chosen = batching(project.recipe.declare(name), batch_size, layout)
    arm = load_arm(build_unlocked(project, name, observer))
    result = Plan(
        arm=name,
        digest=arm.digest,
        lock=_lock_state(arm.locked),
        context=arm.context,
        batch_size=size,
        targets_per_step=size * arm.context,
        sources={},
    )
    if isinstance(arm, StreamArm):
        result.sources = _drawn_sources(arm, size)
        return result
    result.sources = {source: _mapped_source(arm, source) for source in dict.fromkeys(arm.sources)}
    result.layout, result.epochs = chosen, arm.epochs
    result.steps, result.rows, result.slots = map(int, arm.batches(size, layout=chosen).totals())
    result.targets = sum(source.targets or 0 for source in result.sources.values())
    result.unique_targets = sum(source.unique_targets or 0 for source in result.sources.values())
    result.repeated_targets = result.targets - result.unique_targets
    result.targets_per_step = result.targets / result.steps
    result.padding = 1 - sum(input_tokens(arm, place) for place in range(len(arm.sources))) / result.slots
    return result
