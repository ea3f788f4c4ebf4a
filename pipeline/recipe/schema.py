"""The keys of `recipe.toml`. Locks leave out whatever is at its default, so defaults never change."""

from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from stages.store.manifests import Record
from stages.tiers.settings import TierSettings
from stages.tokenize.chat.settings import ChatSettings, TrainOn

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]

LICENCE_KEYS = ("source", "origin", "license", "license_url", "redistribution")
DEFAULT_MAX_PASSES = 8


class TokenizerSettings(Record, frozen=True, kw_only=True):
    path: str
    bos: str | bool | None = None
    eos: str | None = None
    pad: str | None = None
    chat_template: str | None = None
    special_tokens: list[Annotated[str, Meta(pattern=r"\S")]] = []


class ScorerSettings(Record, frozen=True, kw_only=True):
    path: str


class Source(TierSettings, frozen=True, kw_only=True):
    """The keys for reading its files are those of `ReadSettings`, and those for filtering are in `TierSettings`."""

    overflow: Literal["split", "truncate", "drop"] | None = None
    as_chat: bool = False
    system: str = ""
    train_on: TrainOn = "assistant"
    template_args: dict[str, Any] = {}
    ignore: list[str] = []
    date: str = "2024-01-01"
    allow_special: bool | list[str] = False
    dtype: Literal["uint16", "uint32"] | None = None
    eos_id: Annotated[int, Meta(ge=0, lt=1 << 32)] | None = None
    source: str = ""
    origin: str = ""
    license: str = ""
    license_url: str = ""
    redistribution: str = ""

    @property
    def chat_settings(self) -> ChatSettings:
        return ChatSettings(**{name: getattr(self, name) for name in ChatSettings.__struct_fields__})

    @property
    def overflow_rule(self) -> Literal["split", "truncate", "drop"]:
        return self.overflow or ("drop" if self.serves_records else "truncate" if self.unit == "example" else "split")

    @property
    def sampled_parent(self) -> str | None:
        """The parent of a slice that is only a `fraction` of it, as the slices of a sweep are."""
        return self.parent if self.fraction and not self.where else None

    @property
    def licence(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in LICENCE_KEYS}

    @property
    def pool_names(self) -> list[str]:
        """From the smallest pool, which is tier 1, to the largest."""
        return sorted(self.pools.divisors, key=self.pools.divisors.__getitem__, reverse=True) if self.pools else []

    def max_tier(self, pool: str | None) -> int:
        return 1 + (len(self.pool_names) if pool is None else self.pool_names.index(pool))


class CropSettings(Record, frozen=True, kw_only=True):
    probability: Annotated[float, Meta(ge=0, le=1)]
    minimum: Annotated[int, Meta(ge=1, lt=1 << 21)]


class MixEntry(Record, frozen=True, kw_only=True):
    source: str
    pool: str | None = None
    share: Decimal | list[Decimal] | None = None
    weight: float | None = None
    passes: Decimal | None = None
    documents: Positive | None = None
    seed: Count | None = None
    max_passes: Positive | None = None
    crop: CropSettings | bool | None = None

    @property
    def is_plain_base(self) -> bool:
        """Whether every epoch of a map arm has each window of its pool once."""
        return self.share is None and self.documents is None and self.passes in (None, 1)

    def shares(self, epochs: int) -> list[Decimal]:
        return self.share if isinstance(self.share, list) else [self.share or Decimal(0)] * epochs


class Phase(Record, frozen=True, kw_only=True):
    """A change to a chunk arm in mid-run."""

    start: Count  # in targets
    mix: Annotated[list[MixEntry], Meta(min_length=1)] | None = None
    skip: Count = 0  # in targets
    withdraw: list[str] = []


class ArmSettings(Record, frozen=True, kw_only=True):
    mix: Annotated[list[MixEntry], Meta(min_length=1)]
    context: Annotated[int, Meta(ge=1, lt=1 << 21)]
    tokenizer: str | None = None
    seed: Count = 0
    epochs: Positive = 1
    crop: CropSettings | bool = False
    targets: Positive | None = None
    max_passes: Positive = DEFAULT_MAX_PASSES
    eval: list[str] = []
    tasks: list[str] = []
    draw: Literal["maps", "stream", "chunks"] = "maps"
    sampler_version: Literal[1, 2] = 2
    aligned: bool = False
    holdout_windows: Count = 64
    temperature: Annotated[float, Meta(ge=0.01)] | None = None
    balance: Literal["unimax"] | None = None
    phases: list[Phase] = []
    spool: bool = False
    train: dict[str, Any] = {}

    @property
    def entries(self) -> list[MixEntry]:
        """Those of the mix, then those of each phase."""
        return [*self.mix, *(entry for phase in self.phases for entry in phase.mix or ())]

    @property
    def withdraw_paths(self) -> list[str]:
        return list(dict.fromkeys(path for phase in self.phases for path in phase.withdraw))

    @property
    def source_names(self) -> list[str]:
        """Those that are trained on, then those that are only evaluated, each once."""
        return list(dict.fromkeys([*(entry.source for entry in self.entries), *self.eval]))


class RecipeFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int
    include: list[str] = []
    tokenizers: dict[str, dict[str, Any]] = {}
    scorers: dict[str, dict[str, Any]] = {}
    sources: dict[str, dict[str, Any]] = {}
    tasks: dict[str, dict[str, Any]] = {}
    defaults: dict[str, Any] = {}
    arms: dict[str, dict[str, Any]] = {}
    train: dict[str, Any] = {}
