"""The tier numbers, and the settings that the recipe hands to this stage as they are. Light to import."""

import msgspec

from stages.store.manifests import Record

PROBE, EXCLUDED, VALIDATION = 0, 254, 255  # the tiers that are no pool


class Condition(Record, frozen=True, kw_only=True):
    """One test of `where`."""

    field: str
    min: int | float | None = None
    max: int | float | None = None
    among: list[str | int | float | bool] | None = msgspec.field(default=None, name="in")


class Labels(Record, frozen=True, kw_only=True):
    """What is hashed before an id for each choice. Another label draws other documents."""

    pool: str = "pool"
    probe: str = "probe"
    validation: str = "validation"
