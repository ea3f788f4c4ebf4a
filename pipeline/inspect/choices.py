"""Checking the numbers and layouts that users ask about, so that a wrong one names the nearest that is right."""

from pipeline.loader.arguments import one_of
from pipeline.loader.batches import LAYOUTS
from pipeline.recipe.declared import Declared
from pipeline.recipe.train_settings import with_preset
from stages.errors import InputError


def check_range(noun: str, number: int, count: int, whole: str) -> None:
    if not count:
        raise InputError(f"{whole} has no {noun}s.")
    if not 0 <= number < count:
        raise InputError(
            f"There is no {noun} {number}: {whole} has {noun}s 0 to {count - 1}.\n"
            f"The nearest is `--{noun} {min(max(number, 0), count - 1)}`."
        )


def batching(declared: Declared, batch_size: int | None, layout: str | None) -> tuple[int, str]:
    """What was asked for, or else what `train` would use for this arm."""
    if declared.is_stream and layout not in (None, "padded"):
        raise InputError(f"`{declared.name}` is a stream, whose rows are all full.\nLeave out `--layout`.")
    settings = with_preset(declared.train)
    return batch_size or settings.batch_size, one_of("layout", layout or settings.layout, LAYOUTS)
