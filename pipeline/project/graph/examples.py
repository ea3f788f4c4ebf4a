"""What the `tokens` node has to tell of a source of examples. Light to import."""

from collections.abc import Iterator

from msgspec.structs import asdict

from pipeline.project.graph.node import SourceNode
from pipeline.project.inputs import Inputs
from pipeline.recipe.schema import Source
from stages.store.manifests import TokensManifest
from stages.tokenize.chat.account import account_warnings

FAULT = (
    "examples may lose turn flags, system prompts, passages and reasoning, double-encode tool calls, "
    "and have wrong masks under some chat templates"
)


def holds_examples(node: SourceNode, inputs: Inputs) -> bool:
    return node.settings.unit == "example"


def example_warnings(name: str, source: Source, manifest: TokensManifest) -> Iterator[str]:
    filtered_by = [condition.field.split(".")[0] for condition in source.where if condition.field]
    yield from account_warnings(name, manifest.counts, {*source.ignore, *filtered_by})
    for part, field in asdict(source.fields).items():
        if field and not any(part in found.get("fields", {}) for found in manifest.found):
            yield f"In `{name}`, no file has the field `{field}` in its first record. Check `fields.{part}`."
