"""The rows of a task, which are the same in every kind of arm, and its scores from a model's losses on them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pipeline.loader.arguments import ArgumentError
from pipeline.loader.evaluation import NOT_IN_MIX, EvalRows, TextSizes
from pipeline.loader.sequence import UNSCORED, Batch
from pipeline.loader.styles import styled
from stages.store.views import TaskItems

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class StoredTask:
    """A task's arrays in memory. It builds the batches that `EvalRows` otherwise asks of an arm."""

    def __init__(
        self, arm: str, context: int, pad_id: int, text_sizes: TextSizes | None, arrays: Sequence[np.ndarray]
    ) -> None:
        self.name, self.context, self.pad_id, self.text_sizes = arm, context, pad_id, text_sizes
        self.tokens, self.table = arrays[0], arrays[1].astype(np.int64).view(list(TaskItems.ROW))
        self.ends = np.cumsum(self.table["tokens"])

    def styled_evaluation_batch(self, source: str, rows: np.ndarray, style: str | None) -> Batch:
        table, slots = self.table[rows], np.arange(self.context)
        lengths = table["tokens"][:, None] - 1  # a row's last token is only a target
        real = slots < lengths
        places = np.where(real, (self.ends[rows] - table["tokens"])[:, None] + slots, 0)
        scored = real & (slots >= lengths - table["targets"][:, None])
        batch = {
            "input_ids": np.where(real, self.tokens[places].astype(np.int64), self.pad_id),
            "targets": np.where(scored, self.tokens[places + 1].astype(np.int64), UNSCORED),
            "attention_mask": real.astype(np.int64),
            "source": np.full(len(rows), NOT_IN_MIX, np.int64),
        }
        return styled(batch, style, self.pad_id)


class TaskRows(EvalRows):
    """A row for each item of a task, in the order of its files. Only the right answer is scored.

    task = arm.task("arc")
    losses = [loss for batch in task.choices.batches(32) for loss in summed_loss_of_each_row(batch)]
    task.score(losses)  # {"items": 1172, "bits_per_byte": 1.31, "accuracy": 0.23}
    """

    def __init__(self, stored: StoredTask, task: str, items: np.ndarray | None = None) -> None:
        self._stored = stored
        right_rows = np.flatnonzero(stored.table["right"])
        self._items = np.arange(len(right_rows)) if items is None else items
        super().__init__(stored, task, right_rows[self._items])

    def head(self, n: int) -> "TaskRows":
        """Return at most `n` of the items, evenly spaced."""
        return TaskRows(self._stored, self._source, self._items[self._evenly_spaced(n)])

    @property
    def bytes(self) -> int:
        """Count the UTF-8 bytes of the right answers, each with the white space that joins it to its prompt."""
        return int(self._stored.table["scored_bytes"][self._rows].sum())

    @property
    def choices(self) -> EvalRows:
        """Return a row for every choice, item after item. An item without choices has the row of its answer."""
        return EvalRows(self._stored, self._source, np.flatnonzero(np.isin(self._stored.table["item"], self._items)))

    def score(self, losses: "ArrayLike") -> dict[str, float]:
        """Return `items`, `bits_per_byte` and, with choices, `accuracy`.

        `losses` has the summed loss of each row of `choices`, in nats.
        """
        table, nats = self._stored.table[self.choices.numbers], np.asarray(losses, np.float64)
        if nats.shape != table.shape or not len(table):
            raise ArgumentError(
                f"`losses` has the shape {nats.shape}. Give a number for each of the {len(table):,} rows of `choices`."
            )
        bits = float(nats[table["right"] == 1].sum()) / math.log(2)
        scores = {"items": len(self), "bits_per_byte": bits / self.bytes}
        sizes = table["answer_bytes"]
        per_byte = np.where(sizes, nats / sizes.clip(min=1), np.inf)  # an empty choice is never picked
        _, firsts, counts = np.unique(table["item"], return_index=True, return_counts=True)
        picked = np.lexsort((per_byte, table["item"]))[firsts[counts > 1]]  # of equal choices, the first
        return scores | ({"accuracy": float(table["right"][picked].mean())} if len(picked) else {})
