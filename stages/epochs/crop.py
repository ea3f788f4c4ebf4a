"""The crop takes a random number of tokens off the start of some sequences, anew in each epoch. These are its settings,
and how they reach the kernels."""

import numpy as np

from stages.native.primitives import WRAP, G
from stages.store.manifests import Record

_EPOCH_STEP = 0xD1B54A32D192ED03


class Crop(Record, frozen=True, kw_only=True):
    probability: float
    minimum: int

    def arguments(self, seed: int, epoch: int) -> tuple[np.uint64, np.uint64, np.uint64]:
        """`salt`, `below` and `minimum`. A window is cropped if the top 53 bits of `mix64(salt + its number)` are under
        `below`, and keeps at least `minimum` targets."""
        salt = (seed + epoch * _EPOCH_STEP + G) % WRAP
        return np.uint64(salt), np.uint64(int(self.probability * 2**53)), np.uint64(self.minimum)


NO_CROP = Crop(probability=0.0, minimum=0)


def pass_seed(seed: int, pass_number: int) -> int:
    """The crop seed of one pass of a quota."""
    return (seed + (pass_number + 1) * G) % WRAP
