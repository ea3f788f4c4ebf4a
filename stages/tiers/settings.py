"""The tier numbers, and the settings that the recipe hands to this stage as they are. Light to import."""

from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from stages.store.manifests import Record

PROBE, EXCLUDED, VALIDATION = 0, 254, 255  # the tiers that are no pool
FEWEST_ITEM_WORDS = 5  # a shorter benchmark item would match innocent text

Reason = Literal["where", "exclude", "contaminated", "duplicate", "near-duplicate"]
REASONS: tuple[Reason, ...] = get_args(Reason)  # an artifact stores a reason as its index here
# The name of each reason's count in a manifest.
COUNTED_AS = dict(
    zip(REASONS, ("failed_where", "listed", "contaminated", "duplicates", "near_duplicates"), strict=True)
)

Measure = Literal["characters", "words", "letter_share", "repeated_line_share", "repeated_ngram_share"]
Values = list[str | int | float | bool]


class Condition(Record, frozen=True, kw_only=True):
    """One test of `where`, on a field or on a measure of the text."""

    field: str | None = None
    measure: Measure | None = None
    min: int | float | None = None
    max: int | float | None = None
    among: Values | None = msgspec.field(default=None, name="in")
    not_in: Values | None = None
    in_file: str | None = None
    not_in_file: str | None = None
    validation: bool = False  # whether validation documents must pass it too

    @property
    def list_glob(self) -> str | None:
        return self.not_in_file if self.in_file is None else self.in_file

    def with_list_glob(self, glob: str) -> "Condition":
        if self.list_glob is None:
            return self
        return msgspec.structs.replace(self, **{"not_in_file" if self.in_file is None else "in_file": glob})

    @property
    def is_plain(self) -> bool:
        """Whether it only holds a field of training records to bounds or to a list `in`."""
        return self == Condition(field=self.field, min=self.min, max=self.max, among=self.among)


class Dedup(Record, frozen=True, kw_only=True):
    similarity: Annotated[float, Meta(ge=0.1, le=1)] = 0.8
    against: list[str] = []  # sources whose documents win over this one's


class Labels(Record, frozen=True, kw_only=True):
    """What is hashed before an id for each choice. Another label draws other documents."""

    pool: str = "pool"
    probe: str = "probe"
    validation: str = "validation"
