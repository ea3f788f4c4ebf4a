"""What the epoch maps are asked for. The manifest stores it, and the loader reads the crop from it."""

from stages.epochs.crop import Crop
from stages.store.manifests import Record

Share = str | list[str]  # the decimal as written, or one for each epoch


class EntryRequest(Record, frozen=True, kw_only=True):
    max_tier: int
    seed: int
    share: Share | None = None  # None for a base
    crop: Crop | None = None
    passes: str = "1"  # of a base in each epoch: the decimal as written
    documents: int | None = None


class EpochsRequest(Record, frozen=True, kw_only=True):
    entries: list[EntryRequest]
    epochs: int
    seed: int
    targets: int | None = None
