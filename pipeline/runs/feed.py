"""The rows of each step as the trainer asks for them, for maps and streams alike. A replay asks in the same way."""

import shlex

from pipeline.kinds.maps.rows import Arm
from pipeline.kinds.stream.rows import StreamArm
from pipeline.loader.sequence import Batch
from pipeline.recipe.train_settings import TrainSettings
from stages.errors import InputError

AnyArm = Arm | StreamArm

_PAD_TO = 8


class MapFeed:
    def __init__(self, arm: Arm, settings: TrainSettings, rank: int, world_size: int) -> None:
        self.arm, self.settings = arm, settings
        pad_to = None if settings.layout == "packed" else _PAD_TO
        self.batches = arm.batches(settings.batch_size, settings.layout, rank, world_size, pad_to=pad_to)
        self.available: int | None = len(self.batches)

    def micro_batches(self, step: int) -> list[Batch]:
        """This rank's rows in order, in at most `accumulation` parts, none of them empty."""
        batch = self.batches[step]
        rows = len(batch["input_ids"])
        size = max(1, -(-rows // self.settings.accumulation))
        return [{key: array[at : at + size] for key, array in batch.items()} for at in range(0, rows, size)]

    def show_command(self, step: int) -> str:
        layout = "" if self.settings.layout == "padded" else f" --layout {self.settings.layout}"
        return (
            f"pipeline show {shlex.quote(self.arm.name)} --step {step} --batch-size {self.settings.batch_size}{layout}"
        )


class StreamFeed:
    available: int | None = None  # a stream never ends

    def __init__(self, arm: StreamArm, settings: TrainSettings, rank: int, world_size: int) -> None:
        self.arm, self.settings, self.rank, self.world_size = arm, settings, rank, world_size
        if settings.layout != "padded":
            raise InputError(f"The rows of the stream arm `{arm.name}` are all full.\nRemove the `layout` setting.")
        self.size, rest = divmod(settings.batch_size, world_size * settings.accumulation)
        if rest:
            raise InputError(
                f"A stream's batch of {settings.batch_size} rows cannot be split evenly at world size {world_size} and "
                f"accumulation {settings.accumulation}.\n"
                f"Make `--batch-size` a multiple of {world_size * settings.accumulation}."
            )

    def micro_batches(self, step: int) -> list[Batch]:
        micros = range(self.settings.accumulation)
        return [self.arm.batch(step, rank=self.rank, micro=micro, size=self.size) for micro in micros]

    def show_command(self, step: int) -> str:
        first_part = " --rank 0 --micro 0" if self.size < self.settings.batch_size else ""
        return f"pipeline show {shlex.quote(self.arm.name)} --step {step} --batch-size {self.size}{first_part}"


def open_feed(arm: AnyArm, settings: TrainSettings, rank: int = 0, world_size: int = 1) -> MapFeed | StreamFeed:
    if isinstance(arm, StreamArm):
        return StreamFeed(arm, settings, rank, world_size)
    return MapFeed(arm, settings, rank, world_size)
