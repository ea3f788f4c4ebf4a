"""The tasks stage makes a row of each prompt and answer, joined and cut as lm-evaluation-harness does it.

An item with choices has a row for each choice, and any other item has one row. All items are held in memory.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stages.documents.benchmarks.items import BenchmarkItem, read_items, unread_passage
from stages.documents.identity import DocumentFile
from stages.errors import InputError
from stages.files.inputs import InputFile
from stages.native.spans import Spans
from stages.readers.settings import INSTRUCTION, ReadSettings
from stages.stage import Stage, Work
from stages.store.manifests import Record, TaskManifest
from stages.store.pins import digest_of
from stages.store.views import TaskItems
from stages.tokenize.encoders.base import Encoder, shared_length
from stages.tokenize.tokenizer import Tokenizer, TokenizerPin


class TaskRequest(Record, frozen=True, kw_only=True):
    read: list[ReadSettings]  # for each file
    tokenizer: TokenizerPin
    context: int
    template: str
    target_delimiter: str | None


class _Row(NamedTuple):
    ids: np.ndarray
    targets: int  # how many of the last ids are scored
    scored_bytes: int
    answer_bytes: int  # without the white space that joins the answer to the prompt


def join(prompt: str, answer: str, delimiter: str | None) -> tuple[str, str]:
    """Return the text that the model is given, and the text that is scored.

    White space at the prompt's end is scored with the answer, since tokenizers attach it to the next word.

    >>> join("Answer:", "yes", None), join("Answer: ", "yes", None), join("答：", "是", "")
    (('Answer:', ' yes'), ('Answer:', ' yes'), ('答：', '是'))
    """
    if delimiter is None:
        delimiter = "" if not prompt or prompt[-1].isspace() or answer[:1].isspace() else " "
    given = prompt.rstrip()
    return given, prompt[len(given) :] + delimiter + answer


@dataclass
class EncodeTask(Stage[TaskManifest]):
    NAME = "tasks"

    request: TaskRequest
    files: Sequence[InputFile]
    tokenizer: Tokenizer

    def inputs(self) -> list[str]:
        return [file.pin.sha256 for file in self.files]

    def build(self, work: Work) -> TaskManifest:
        encoder, longest = self.tokenizer.encoder(), self.request.context + 1
        counts, ids = Counter[str](), list[np.ndarray]()
        table, texts = list[tuple[int, ...]](), list[Any]()
        for item in self._items(counts):
            answers, right = item.choices or (item.answer,), item.right or 0
            if not item.answer.strip():
                counts["items_without_answer"] += 1
                continue
            prompt = self.request.template.replace(INSTRUCTION, item.question)
            pairs = [join(prompt, answer, self.request.target_delimiter) for answer in answers]
            rows = list(self._rows(encoder, pairs, answers))
            if any(row.targets >= longest for row in rows):
                counts["items_with_long_answer"] += 1
                continue
            for number, row in enumerate(rows):
                ids.append(row.ids[-longest:])
                table.append((counts["items"], number == right, len(ids[-1]), *row[1:]))
            texts.append([pairs, right])
            counts["items"] += 1
            counts["items_without_question"] += not item.question.strip()
            counts["items_with_choices"] += len(rows) > 1
            counts["items_with_cut_prompt"] += any(len(row.ids) > longest for row in rows)
        self._refuse_nothing_to_score(counts)
        files = {
            TaskItems.TOKENS: work.draft.write(TaskItems.TOKENS, np.concatenate(ids).astype("<u4")),
            TaskItems.ROWS: work.draft.write(TaskItems.ROWS, np.array(table, "<u8").ravel()),
        }
        return TaskManifest(**self.header, counts={**+counts, "rows": len(ids)}, files=files, texts=digest_of(texts))

    def _items(self, counts: Counter[str]) -> Iterator[BenchmarkItem]:
        for file, settings in zip(self.files, self.request.read, strict=True):
            with tempfile.TemporaryDirectory() as folder:
                local = DocumentFile(file.fetch(Path(folder, "items")), settings)
                items = read_items(local)
                if not any(item.dialogue for item in items) and (field := unread_passage(local)):
                    counts[f"unread_field_{field}"] += 1
            for item in items:
                roles = [turn["role"] for turn in item.dialogue.messages] if item.dialogue else []
                if roles not in ([], ["user"], ["user", "assistant"]):
                    raise InputError(
                        f"{file.name}, record {item.record + 1:,}: it has the turns {', '.join(roles[:6])}, but an "
                        "item is one prompt and one answer.\nScore dialogues as the `validation` of a source."
                    )
                yield item

    def _rows(self, encoder: Encoder, pairs: list[tuple[str, str]], answers: Sequence[str]) -> Iterator[_Row]:
        """Encode one item's prompt with each answer. The targets start where the ids part from the prompt's own."""
        flat, offsets = encoder.encode(Spans.of([pairs[0][0], *map("".join, pairs)]), wrap=False)
        prompt, *wholes = (flat[start:end] for start, end in pairwise(offsets.tolist()))
        vocabulary = encoder.vocabulary
        for whole, (_, scored), answer in zip(wholes, pairs, answers, strict=True):
            given = shared_length(prompt, whole)
            # Without a BOS, a first target still needs a token to follow.
            first = vocabulary.bos if vocabulary.bos is not None or given else vocabulary.eos
            row = whole if first is None else np.insert(whole, 0, first)
            yield _Row(row, len(whole) - given, len(scored.encode()), len(answer.encode()))

    def _refuse_nothing_to_score(self, counts: Counter[str]) -> None:
        if counts["items"]:
            return
        if counts["items_with_long_answer"]:
            raise InputError(
                f"Every item has an answer of more than {self.request.context:,} tokens, which no row holds.\n"
                "Raise the arm's `context`, or take the task out of its `tasks`."
            )
        raise InputError(
            f"No item of {self.files[0].name} has an answer to score. A test split often withholds them.\n"
            'Use a split with answers, and name their field, as in `fields = { prompt = "NAME", response = "NAME" }` '
            'or `fields = { prompt = "NAME", choices = "NAME", answer = "NAME" }`.'
        )
