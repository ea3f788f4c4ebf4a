"""Running out of memory, disk or time, told as errors and warnings that name the way out."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from pipeline.recipe.train_settings import TrainSettings
from stages.errors import InputError

_TORCHRUN_GRACE_SECONDS = 30


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for it on CUDA only."""
    by_message = isinstance(error, RuntimeError) and re.search("allocate memory|out of memory|bad_alloc", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(by_message)


@contextmanager
def explaining_memory(settings: TrainSettings) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"Training ran out of memory, with batches of {settings.batch_size:,} rows. Checkpoints are kept.\n"
            f"Split each step further with `--set accumulation={2 * settings.accumulation}`, or train a smaller model."
        ) from None


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """safetensors and tokenizers report a full disk as errors of their own, which end in `(os error N)`."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or folder
        raise
    except Exception as error:
        if not (found := re.search(r"\(os error (\d+)\)|Os { code: (\d+)", str(error))):
            raise
        number = int(found[1] or found[2])
        raise OSError(number, os.strerror(number), folder) from None


def slow_stop_warning(seconds: float) -> str | None:
    """If torchrun might kill a run that needs so long to finish a step and save it. Its flag cannot be seen here."""
    grace = os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "")
    allowed = int(grace) if grace.isdecimal() else _TORCHRUN_GRACE_SECONDS
    if "TORCHELASTIC_RUN_ID" not in os.environ or seconds < allowed / 2:
        return None
    return (
        f"A step and a checkpoint take {seconds:.0f} s, and torchrun kills a run {allowed} s after SIGTERM, which "
        f"would lose the steps since the last milestone. Set TORCH_ELASTIC_SHUTDOWN_TIMEOUT={4 * seconds:.0f}."
    )
