"""The micro-batches of each step, as our trainer asks for them. A replay of a run asks in the same way."""

import shlex
from abc import ABC, abstractmethod

from pipeline.loader.batches import RankBatches
from pipeline.loader.sequence import Batch


class Feed(ABC):
    available: int | None = None  # steps; None if the arm never ends

    @abstractmethod
    def micro_batches(self, step: int) -> list[Batch]:
        """This rank's rows in order, in at most `accumulation` batches, none of them empty."""

    @abstractmethod
    def show_command(self, step: int) -> str:
        """The command that prints the step's rows."""


class SplitFeed(Feed):
    """Splits each of a rank's batches by rows."""

    def __init__(self, batches: RankBatches, accumulation: int) -> None:
        self.batches, self.accumulation = batches, accumulation
        self.available = len(batches)

    def micro_batches(self, step: int) -> list[Batch]:
        batch = self.batches[step]
        rows = len(batch["input_ids"])
        size = max(1, -(-rows // self.accumulation))
        return [{key: array[at : at + size] for key, array in batch.items()} for at in range(0, rows, size)]

    def show_command(self, step: int) -> str:
        batches = self.batches
        layout = "" if batches.layout == "padded" else f" --layout {batches.layout}"
        return f"pipeline show {shlex.quote(batches.arm.name)} --step {step} --batch-size {batches.batch_size}{layout}"
