"""The node of stage 3, the tier filter."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pipeline.project.artifacts import ArmArtifacts
from pipeline.project.graph.node import Node, SourceNode, Supplies
from pipeline.project.graph.tokens import TokensNode
from pipeline.project.inputs import Inputs
from stages.files.inputs import InputFile
from stages.tiers.settings import EXCLUDED, VALIDATION, Labels
from stages.tokenize.readers.settings import ReadSettings, resolve

if TYPE_CHECKING:
    from stages.tiers.stage import FilterTiers, TiersRequest
    from stages.tokenize.tokenizer import TokenizerPin


class TiersNode(SourceNode):
    STAGE = "tiers"

    def reads(self) -> list[Node]:
        return [TokensNode(self.declared, self.source)]

    def files(self, inputs: Inputs) -> list[InputFile]:
        return inputs[self.source].exclude

    def _readable(self, files: list[InputFile]) -> list[tuple[InputFile, ReadSettings]]:
        settings = self.settings.read_settings
        return [(file, resolve(settings, file.name)) for file in files]

    def request(self, inputs: Inputs, tokenizer: "TokenizerPin | None" = None) -> "TiersRequest":
        from stages.tiers.stage import PoolsRequest, TiersRequest

        source, pools = self.settings, self.settings.pools
        return TiersRequest(
            validation_share=source.validation if isinstance(source.validation, float) else 0.0,
            validation_count=source.validation if isinstance(source.validation, int) else 0,
            pools=None
            if pools is None
            else PoolsRequest(
                divisors=sorted(pools.divisors.values(), reverse=True),
                threshold=pools.threshold,
                characters=pools.characters,
                share=pools.share,
                probe=pools.probe,
            ),
            labels=None if source.labels == Labels() else source.labels,
            where=source.where,
            dedup=source.dedup,
            exclude=[settings for _, settings in self._readable(self.files(inputs))],
        )

    def stage(self, supplies: Supplies) -> "FilterTiers":
        from stages.tiers.stage import FilterTiers

        inputs, tokens = supplies.inputs[self.source], supplies.artifacts.tokens(self.source)
        training, lists = self._readable(inputs.files), self._readable(inputs.exclude)
        return FilterTiers(self.request(supplies.inputs), tokens, training, lists)

    def warnings(self, artifacts: ArmArtifacts, inputs: Inputs) -> Iterator[str]:
        name, manifest = self.source, artifacts.tiers(self.source).manifest
        if leaks := manifest.counts.get("equal_to_validation"):
            yield (
                f"In `{name}`, training documents equal to a validation document: {leaks:,}. "
                "Set `dedup = true` to exclude them."
            )
        in_files = artifacts.tokens(name).manifest.counts.get("validation_documents")
        if self.settings.validation and not in_files and not manifest.documents_by_tier.get(str(VALIDATION)):
            yield f"In `{name}`, `validation` holds out no document. Raise it, or give a count."

    def left_out(self, artifacts: ArmArtifacts) -> dict[str, int | None]:
        manifest, highest = artifacts.tiers(self.source).manifest, self.declared.highest_tier(self.source)
        by_tier = {int(tier): count for tier, count in manifest.documents_by_tier.items()}
        return {
            "validation_documents": by_tier.get(VALIDATION),
            "documents_failing_where": manifest.counts.get("failed_where"),
            "documents_on_exclusion_list": manifest.counts.get("listed"),
            "duplicate_documents": manifest.counts.get("duplicates"),
            "documents_outside_pool": sum(count for tier, count in by_tier.items() if highest < tier < EXCLUDED),
        }
