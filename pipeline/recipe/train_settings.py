"""The keys of `[train]`, `[arms.NAME.train]` and `--set`. No lock pins them. Light to import."""

import tomllib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from pipeline.recipe.tables import settings_from
from stages.errors import InputError

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0, le=1e38)]  # finite in float32


class TrainSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    preset: Literal["standard", "tiny"] = "standard"

    width: Positive = 384
    heads: Positive = 6
    feed_forward: Positive = 960
    layers: Positive | None = None  # by the vocabulary
    model: Annotated[str, Meta(min_length=1)] | None = None  # a Hugging Face model, in place of the four above
    seed: Count | None = None  # the arm's

    steps: Positive | None = None  # the whole arm
    batch_size: Positive = 512
    accumulation: Positive = 1
    layout: Literal["padded", "bucketed", "packed"] = "padded"

    schedule: Literal["cosine", "wsd"] = "cosine"
    learning_rate: Amount = 6e-4
    final_learning_rate: Amount | None = None  # a tenth of the peak
    warmup_steps: Count = 1000
    decay_steps: Count | None = None  # of `wsd`: a tenth of the steps
    weight_decay: Amount = 0.1
    clip: Amount = 1.0  # 0 for none

    milestones: Positive = 20
    eval_rows: Count = 0  # 0 for all
    keep_checkpoints: Positive = 2

    device: Literal["auto", "cpu", "cuda"] = "auto"
    compile: bool = False
    attention: Literal["sdpa", "eager", "flash_attention_2", "flex_attention"] = "sdpa"


PRESETS: dict[str, dict[str, Any]] = {
    "standard": {},
    "tiny": {
        "width": 64,
        "heads": 2,
        "feed_forward": 160,
        "layers": 2,
        "batch_size": 16,
        "learning_rate": 4e-3,
        "warmup_steps": 10,
        "milestones": 10,
        "eval_rows": 64,
    },
}

# A rate that suits random weights would wreck trained ones.
FINE_TUNING = {"batch_size": 32, "learning_rate": 5e-5, "warmup_steps": 10}


def check_train_table(values: dict[str, Any], table_name: str) -> None:
    settings_from(values, TrainSettings, table_name)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The values of `--set KEY=VALUE`. Each is TOML, or else a string."""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"`--set {assignment}` has no value.\nWrite KEY=VALUE, as in `--set preset=tiny`.")
        try:
            values[key] = text if key == "model" else tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = text
    check_train_table(values, "--set")
    return values


def with_preset(values: dict[str, Any]) -> TrainSettings:
    """The given values, over those of their preset."""
    given = settings_from(values, TrainSettings, "train")
    settings = settings_from(
        PRESETS[given.preset] | (FINE_TUNING if given.model else {}) | values, TrainSettings, "train"
    )
    if not settings.model and settings.width % settings.heads:
        raise InputError(
            f"A `width` of {settings.width} cannot be split among {settings.heads} `heads`.\n"
            "Make the width a multiple of the heads."
        )
    if not settings.model and settings.attention != "sdpa":
        raise InputError(
            "`attention` is for a Hugging Face model; the built-in one uses sdpa.\nRemove it, or set `model`."
        )
    return settings
