"""The stages and counts of a map arm. An idle `prepare` imports this, so it imports the stages late."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import compress
from typing import TYPE_CHECKING, Any

from pipeline.project.artifacts import ArmArtifacts
from pipeline.project.graph.node import Node, SourceNode, Supplies
from pipeline.project.graph.tiers import TiersNode
from pipeline.project.graph.tokens import TokensNode
from pipeline.project.inputs import Inputs
from pipeline.project.kind import ArmKind, EntryUse
from pipeline.project.lock import LockedEpoch, LockedTokenizer
from pipeline.recipe.schema import MixEntry
from pipeline.text import counted
from stages.errors import InputError
from stages.store.pins import HEADER_BYTES, digest_of
from stages.store.views import EpochMaps, Tiers, WindowIndex
from stages.tiers.settings import VALIDATION

if TYPE_CHECKING:
    from stages.epochs.requests import EpochsRequest
    from stages.epochs.stage import MapEpochs
    from stages.tokenize.tokenizer import TokenizerPin
    from stages.windows.stage import IndexWindows, WindowsRequest

_WINDOWS_AT_ONCE = 1 << 16


class WindowsNode(SourceNode):
    STAGE = "windows"

    def reads(self) -> list[Node]:
        return [TokensNode(self.declared, self.source)]

    def request(self, inputs: Inputs, tokenizer: "TokenizerPin | None" = None) -> "WindowsRequest":
        from stages.windows.stage import WindowsRequest

        source, context = self.settings, self.declared.arm.context
        return WindowsRequest(context=context, overflow=source.overflow_rule, whole_records=source.serves_records)

    def stage(self, supplies: Supplies) -> "IndexWindows":
        from stages.windows.records import IndexRecords
        from stages.windows.stage import IndexWindows

        stage = IndexRecords if self.settings.serves_records else IndexWindows
        return stage(self.request(supplies.inputs), supplies.artifacts.tokens(self.source))

    def check(self, supplies: Supplies) -> None:
        counts = supplies.artifacts.windows(self.source).manifest.counts
        if counts.get("dropped_sequences") and not counts["windows"] and self.declared.highest_tier(self.source) >= 0:
            from stages.windows.stage import all_dropped

            raise InputError(f"Source `{self.source}`: {all_dropped(counts, self.declared.arm.context)}")

    def warnings(self, artifacts: ArmArtifacts, inputs: Inputs) -> Iterator[str]:
        name, source = self.source, self.settings
        if source.parent is None:
            counts, sequences = (
                artifacts.windows(name).manifest.counts,
                artifacts.tokens(name).manifest.counts["sequences"],
            )
            yield from self._warnings_of(counts | {"sequences": sequences})
            if source.unit == "example" and source.overflow_rule == "split" and counts["windows"] > sequences:
                yield from split_example_warnings(artifacts.windows(name), name, self.declared.arm.context)
        if source.overflow_rule == "drop" and source.validation:
            cause = "the context" if source.serves_records else '`overflow = "drop"`'
            yield from dropped_validation_warnings(artifacts, name, cause)

    def audit(self, artifacts: ArmArtifacts) -> Iterator[str]:
        if self.settings.parent is not None:
            yield from self._warnings_of(self._counts_in_slice(artifacts))

    def _counts_in_slice(self, artifacts: ArmArtifacts) -> dict[str, int]:
        from stages.windows.in_slice import counts_within

        name = self.source
        kept = artifacts.tiers(name).by_document() <= max(self.declared.highest_tier(name), 0)
        return counts_within(kept, artifacts.tokens(name), artifacts.windows(name), self.request({}))

    def _warnings_of(self, counts: dict[str, int]) -> Iterator[str]:
        name, context, sequences = self.source, self.declared.arm.context, counts["sequences"]
        noun = "examples" if self.settings.unit == "example" and self.settings.train_on != "each_round" else "sequences"
        if too_long := counts.get("too_long_records"):
            yield (
                f"In `{name}`, {too_long:,} of {too_long + counts['windows']:,} records are too long for the context "
                f"of {context}, and are dropped whole. {_how_many_fit(counts, context)} of them."
            )
        for fate in ("truncated", "dropped", *["split"] * (self.settings.unit == "example")):
            if count := counts.get(f"{fate}_sequences"):
                yield (
                    f"In `{name}`, {count:,} of {sequences:,} {noun} are {fate} at context "
                    f"{context}. {_how_many_fit(counts, context)} of them."
                )
        if unsupervised := counts.get("unsupervised_windows"):
            yield f"In `{name}`, windows with no supervised target, which enter no map: {unsupervised:,}."

    def left_out(self, artifacts: ArmArtifacts) -> dict[str, int | None]:
        counts = dict(artifacts.windows(self.source).manifest.counts)
        if self.settings.parent is not None:
            counts = self._counts_in_slice(artifacts)
        if counts.get("too_long_records"):
            kept = artifacts.tiers(self.source).by_document() <= self.declared.highest_tier(self.source)
            bounds = artifacts.windows(self.source).document_bounds()
            return {"too_long_records": int((bounds[1:] == bounds[:-1])[kept].sum())}
        if counts.get("dropped_sequences"):
            counts["dropped_sequences"] = dropped_from_training(
                artifacts, self.source, self.declared.highest_tier(self.source)
            )
        return {name: counts.get(name) for name in ("truncated_sequences", "dropped_sequences", "unsupervised_windows")}


class EpochsNode(Node):
    STAGE = "epochs"

    def reads(self) -> list[Node]:
        sources = (entry.source for entry in self.declared.arm.mix)
        return [node(self.declared, source) for source in sources for node in (WindowsNode, TiersNode)]

    def request(self, inputs: Inputs, tokenizer: "TokenizerPin | None" = None) -> "EpochsRequest":
        from stages.epochs.requests import Crop, EntryRequest, EpochsRequest

        declared, arm = self.declared, self.declared.arm

        def entry_request(entry: MixEntry) -> EntryRequest:
            crop, share = declared.crop_of(entry), entry.share
            return EntryRequest(
                max_tier=declared.sources[entry.source].max_tier(entry.pool),
                seed=declared.seed_of(entry),
                share=list(map(str, share)) if isinstance(share, list) else None if share is None else str(share),
                crop=Crop(probability=crop.probability, minimum=crop.minimum) if crop else None,
                passes=str(entry.passes or 1),
                documents=entry.documents,
            )

        entries = list(map(entry_request, arm.mix))
        return EpochsRequest(entries=entries, epochs=arm.epochs, seed=arm.seed, targets=arm.targets)

    def stage(self, supplies: Supplies) -> "MapEpochs":
        from stages.epochs.stage import EntryInput, MapEpochs

        arm, artifacts = self.declared.arm, supplies.artifacts
        entries = [
            EntryInput(
                f"`{entry.source}`" + (f" (pool `{entry.pool}`)" if entry.pool else ""),
                artifacts.windows(entry.source),
                artifacts.tiers(entry.source),
                entry.max_passes or arm.max_passes,
                artifacts.tokens(entry.source),
            )
            for entry in arm.mix
        ]
        return MapEpochs(self.request(supplies.inputs), entries)


class Kind(ArmKind):
    ROWS = "pipeline.kinds.maps.rows:MapArm"
    LOOKUPS = "pipeline.kinds.maps.lookups:MapLookups"

    def wanted_nodes(self) -> list[Node]:
        declared = self.declared
        by_source = (
            node(declared, source) for source in declared.arm.source_names for node in (WindowsNode, TiersNode)
        )
        return [*by_source, EpochsNode(declared)]

    def digest(self, tokenizer: LockedTokenizer | None, artifacts: ArmArtifacts) -> str:
        if tokenizer is None:
            raise ValueError("an arm with maps has a tokenizer")
        return digest_of({"epochs": artifacts.epochs.pin.sha256, "vocabulary": tokenizer.vocabulary})

    def lock_fields(self, artifacts: ArmArtifacts) -> dict[str, Any]:
        manifest, epochs = artifacts.epochs.manifest, []
        for number, epoch in enumerate(manifest.epochs):
            targets: dict[str, int] = {}
            for entry, count in zip(self.declared.arm.mix, epoch.targets, strict=True):
                targets[entry.source] = targets.get(entry.source, 0) + count
            sha256 = manifest.files[EpochMaps.map_name(number)].sha256
            epochs.append(LockedEpoch(sha256=sha256, windows=sum(epoch.windows), targets=targets))
        return {"epochs": epochs}

    def uses(self, artifacts: ArmArtifacts) -> list[EntryUse]:
        manifest, uses = artifacts.epochs.manifest, []
        total = sum(sum(epoch.targets) for epoch in manifest.epochs)
        for number, (entry, built) in enumerate(zip(self.declared.arm.mix, manifest.entries, strict=True)):
            windows = sum(epoch.windows[number] for epoch in manifest.epochs)
            targets = sum(epoch.targets[number] for epoch in manifest.epochs)
            uses.append(
                EntryUse(
                    source=entry.source,
                    pool=entry.pool,
                    role="base" if entry.share is None else "quota",
                    share=targets / total,
                    available_targets=built.kept_targets,
                    windows=windows,
                    targets=targets,
                    passes=windows / built.kept_windows,
                )
            )
        return uses

    @property
    def extent(self) -> str:
        epochs = self.declared.arm.epochs
        return counted(epochs, "epoch")


def _how_many_fit(counts: dict[str, int], context: int) -> str:
    """Begin a sentence that names the context for 99% of the sequences, unless the present one is enough for those."""
    needed = counts["context_for_99_percent"]
    return f"A context of {needed} would fit 99%" if needed > context else "This context fits at least 99%"


def split_example_warnings(index: WindowIndex, source: str, context: int) -> Iterator[str]:
    """Warn of the targets that lie past an example's first window. This uses no NumPy, for an idle `prepare`."""
    counts, later = index.manifest.counts, 0
    is_later = bytes(1 - byte % 2 for byte in range(256))  # a word's lowest bit says that it opens its sequence
    with (index.folder / index.WORDS).open("rb") as words, (index.folder / index.TARGETS).open("rb") as targets:
        words.seek(HEADER_BYTES)
        targets.seek(HEADER_BYTES)
        for start in range(0, counts["windows"], _WINDOWS_AT_ONCE):
            size = min(_WINDOWS_AT_ONCE, counts["windows"] - start)
            flags = words.read(8 * size)[::8].translate(is_later)
            later += sum(compress(struct.unpack(f"<{size}I", targets.read(4 * size)), flags))
    if later:
        yield (
            f'In `{source}`, `overflow = "split"` puts {later:,} of {counts["targets"]:,} targets '
            f"({later / counts['targets']:.0%}) into windows without the start of their example, and so without its "
            f"system prompt, tools and first question. {_how_many_fit(counts, context)} "
            f'of the examples. Raise it from {context}, or set `overflow = "truncate"` or `"drop"`.'
        )


def dropped_validation_warnings(artifacts: ArmArtifacts, source: str, cause: str) -> Iterator[str]:
    """Warn if `overflow = "drop"` drops validation documents, which are chosen without regard to the context.

    It reads two words for each validation document, and uses no NumPy, since an idle `prepare` calls it.
    """
    paths = (
        artifacts.tiers(source).folder / Tiers.BY_DOCUMENT,
        artifacts.windows(source).folder / WindowIndex.DOCUMENT_BOUNDS,
    )
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in paths]
        tiers, bounds = (stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)) for file in files)
        held = empty = 0
        position = HEADER_BYTES - 1
        while (position := tiers.find(bytes([VALIDATION]), position + 1)) >= 0:
            word = HEADER_BYTES + 8 * (position - HEADER_BYTES)
            held, empty = held + 1, empty + (bounds[word : word + 8] == bounds[word + 8 : word + 16])
    if empty:
        yield (
            f"In `{source}`, {cause} drops {empty:,} of the {held:,} validation documents, so only "
            f"{held - empty:,} can be scored. Raise `validation` or `context`."
        )


def dropped_from_training(artifacts: ArmArtifacts, source: str, highest_tier: int) -> int:
    """Count the sequences dropped from the documents that the arm keeps. Every other sequence has one window."""
    import numpy as np

    from stages.store.shards import shards_of

    sequences = np.concatenate([np.diff(shard.document_bounds()) for shard in shards_of(artifacts.tokens(source))])
    windows = np.diff(artifacts.windows(source).document_bounds())
    kept = artifacts.tiers(source).by_document() <= highest_tier
    return int(sequences[kept].sum()) - int(windows[kept].sum())
