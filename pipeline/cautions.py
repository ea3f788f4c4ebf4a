"""What a build allowed but the user should hear of."""

from collections.abc import Iterator

from pipeline.inputs import Inputs
from pipeline.opened import OpenedArm


def _equal_files(inputs: Inputs) -> Iterator[str]:
    for name, source in inputs.items():
        first: dict[str, str] = {}
        pairs = [
            (earlier, file.name)
            for file in source.files + source.validation
            if file.pin.size and (earlier := first.setdefault(file.pin.sha256, file.name)) != file.name
        ]
        if pairs:
            more = f", as do {len(pairs) - 1:,} more pairs" if len(pairs) > 1 else ""
            yield (
                f"In `{name}`, {pairs[0][0]} and {pairs[0][1]} have the same content{more}. "
                "Remove one, or set `dedup = true`."
            )


def _counted(arm: OpenedArm, name: str) -> Iterator[str]:
    tokens, tiers = arm.artifacts.tokens(name).manifest.counts, arm.artifacts.tiers(name).manifest
    if skipped := tokens.get("skipped_records", 0) + tokens.get("validation_skipped_records", 0):
        yield f'In `{name}`, bad records skipped under `on_error = "skip"`: {skipped:,}.'
    id_field = arm.declared.sources[name].id
    if id_field and not any("id" in found.get("fields", {}) for found in arm.artifacts.tokens(name).manifest.found):
        yield f"In `{name}`, no file has the field `{id_field}` in its first record. Check the source's `id`."
    if leaks := tiers.counts.get("equal_to_validation"):
        yield (
            f"In `{name}`, training documents equal to a validation document: {leaks:,}. "
            "Set `dedup = true` to exclude them."
        )
    held_out = tiers.documents_by_tier.get("255", 0) + tokens.get("validation_documents", 0)
    if arm.declared.sources[name].validation and not held_out:
        yield f"In `{name}`, `validation` holds out no document. Raise it, or give a count."
    if arm.declared.is_stream:
        if short := arm.artifacts.streams(name).manifest.counts["short_files"]:
            yield f"In `{name}`, files too short for a row and left out: {short:,}."
        return
    windows = arm.artifacts.windows(name).manifest.counts
    noun = "examples" if arm.declared.sources[name].unit == "example" else "sequences"
    for fate in ("truncated", "dropped"):
        if count := windows.get(f"{fate}_sequences"):
            yield (
                f"In `{name}`, {count:,} of {tokens['sequences']:,} {noun} are {fate} at context "
                f"{arm.declared.arm.context}. A context of {windows['context_for_99_percent']} would fit 99% of them."
            )
    if unsupervised := windows.get("unsupervised_windows"):
        yield f"In `{name}`, windows with no supervised target, which enter no map: {unsupervised:,}."


def cautions(arm: OpenedArm, inputs: Inputs) -> list[str]:
    return [*_equal_files(inputs), *(line for name in arm.declared.sources for line in _counted(arm, name))]
