"""The node of the spool stage. Light to import."""

from typing import TYPE_CHECKING

from pipeline.project.graph.node import Node, Supplies
from pipeline.project.inputs import Inputs

if TYPE_CHECKING:
    from stages.spool.stage import SpoolRequest, SpoolRows
    from stages.tokenize.tokenizer import TokenizerPin


class SpoolNode(Node):
    """It comes after all other nodes of its arm."""

    STAGE = "spool"
    READS_TOKENS = True

    def request(self, inputs: Inputs, tokenizer: "TokenizerPin | None" = None) -> "SpoolRequest":
        from stages.spool.stage import TARGETS_PER_FILE, SpoolRequest

        return SpoolRequest(rows_per_file=max(TARGETS_PER_FILE // self.declared.arm.context, 1))

    def stage(self, supplies: Supplies) -> "SpoolRows":
        from stages.spool.stage import SpoolRows

        artifacts = supplies.artifacts
        sources = [(artifacts.tokens(name), artifacts.streams(name)) for name in self.declared.arm.source_names]
        return SpoolRows(self.request(supplies.inputs), artifacts.chunks, sources, supplies.store)
