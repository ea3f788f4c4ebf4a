"""Scoring a model on every source's validation and probe rows and on the arm's tasks, and sampling some text.

The ranks share the rows.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from pipeline.loader.arm import Arm
from pipeline.loader.evaluation import EvalRows
from pipeline.loader.sequence import UNSCORED
from pipeline.loader.tasks import TaskRows
from pipeline.recipe.train_settings import TrainSettings
from pipeline.runs.records import Evaluation, Score, TaskScore
from pipeline.train.model import LanguageModel
from pipeline.train.world import World

_PROMPT_TOKENS = 4  # past those that are never scored, such as an instruction
_SAMPLE_TOKENS = 32
_TOP_K = 40


class Evaluator:
    def __init__(self, arm: Arm, settings: TrainSettings, world: World) -> None:
        self.world, self.context = world, arm.context
        self.encoder = arm.locked.encoder()
        self.batch_size = math.ceil(settings.batch_size / (world.size * settings.accumulation))
        self.validation: dict[str, tuple[EvalRows, int]] = {}  # the rows to score, and how many there are in all
        self.probe: dict[str, tuple[EvalRows, int]] = {}
        declared = arm.locked.declared
        for source in declared.arm.source_names:
            if declared.sources[source].sampled_parent in declared.arm.eval:
                continue  # a sweep's slice, whose validation set is scored under its parent's name
            for chosen, rows in ((self.validation, arm.validation(source)), (self.probe, arm.probe(source))):
                if len(rows):
                    chosen[source] = rows.head(settings.eval_rows) if settings.eval_rows else rows, len(rows)
        self.tasks = {name: arm.task(name) for name in arm.locked.declared.tasks}
        self.task_digests = {name: arm.locked.artifacts.task(name).manifest.texts for name in self.tasks}

    def is_covered_by(self, evaluation: Evaluation) -> bool:
        """Tell whether an evaluation scored all that is now asked for. A finished run may get a task, or more rows."""
        for asked, scores in ((self.validation, evaluation.validation), (self.probe, evaluation.probe)):
            if any(name in scores and scores[name].rows < len(rows) for name, (rows, _) in asked.items()):
                return False
        return self.task_digests.items() <= {name: score.digest for name, score in evaluation.tasks.items()}.items()

    @torch.no_grad()
    def evaluate(self, model: LanguageModel, done: int) -> Evaluation:
        model.eval()
        with self.world.autocast():
            validation = {source: self._score(model, *rows) for source, rows in self.validation.items()}
            probe = {source: self._score(model, *rows) for source, rows in self.probe.items()}
            tasks = {name: self._score_task(model, name, rows) for name, rows in self.tasks.items()}
            prompt, sample = self._sample(model) if self.world.leads else (None, None)
        return Evaluation(step=done, validation=validation, probe=probe, prompt=prompt, sample=sample, tasks=tasks)

    def _losses(self, model: LanguageModel, rows: EvalRows) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yield, for each of this rank's batches, the row of each scored target and its loss."""
        batches = rows.batches(self.batch_size)
        for number in range(self.world.rank, len(batches), self.world.size):
            batch = batches[number]
            width = np.flatnonzero(batch["attention_mask"].any(axis=0)).max(initial=0) + 1
            trimmed = {key: batch[key][:, :width] for key in ("input_ids", "targets", "attention_mask")}
            row_of_target = number * self.batch_size + np.nonzero(trimmed["targets"] != UNSCORED)[0]
            yield row_of_target, model.loss(self.world.tensors(trimmed))[1].double()

    def _score_task(self, model: LanguageModel, name: str, task: TaskRows) -> TaskScore:
        choices = task.choices
        nats = np.zeros(len(choices))
        for rows, losses in self._losses(model, choices):
            np.add.at(nats, rows, losses.cpu().numpy())
        everyones = torch.from_numpy(nats).to(self.world.device)
        self.world.add_up([everyones])
        scores = task.score(everyones.cpu().numpy())
        return TaskScore(
            items=len(task),
            bits_per_byte=scores["bits_per_byte"],
            accuracy=scores.get("accuracy"),
            digest=self.task_digests[name],
        )

    def _score(self, model: LanguageModel, rows: EvalRows, total_rows: int) -> Score:
        total = torch.zeros(1, dtype=torch.float64, device=self.world.device)
        for _, losses in self._losses(model, rows):
            total += losses.sum()
        self.world.add_up([total])
        bits = total.item() / math.log(2)
        return Score(
            rows=len(rows),
            total_rows=total_rows,
            targets=rows.targets,
            characters=rows.characters,
            loss=total.item() / max(rows.targets, 1),
            bits_per_character=bits / rows.characters if rows.characters else None,
            bits_per_byte=bits / rows.bytes if rows.bytes else None,
        )

    def _prompt(self) -> list[int]:
        """Take the start of the first validation row, so that a model tuned on instructions is given one."""
        assert self.encoder
        for rows, _ in self.validation.values():
            batch = rows.batches(1)[0]
            scored = np.flatnonzero(batch["targets"][0] != UNSCORED)
            return batch["input_ids"][0, : scored[:_PROMPT_TOKENS].max(initial=0) + 1].tolist()
        vocabulary = self.encoder.vocabulary
        return [(vocabulary.eos or 0) if vocabulary.bos is None else vocabulary.bos]

    def _sample(self, model: LanguageModel) -> tuple[str | None, str | None]:
        if self.encoder is None:
            return None, None
        vocabulary, prompt = self.encoder.vocabulary, self._prompt()
        ids = list(prompt)
        generator = torch.Generator().manual_seed(0)
        for _ in range(_SAMPLE_TOKENS):
            logits = model.next_logits(torch.tensor(ids[-self.context :], device=self.world.device))
            best = logits[: vocabulary.size].float().cpu().nan_to_num().topk(min(_TOP_K, vocabulary.size))
            ids.append(int(best.indices[torch.multinomial(best.values.softmax(0), 1, generator=generator)]))
            if ids[-1] == vocabulary.eos:
                break
        # Decoded apart, the continuation could lose its leading space.
        start, whole = self.encoder.decode(prompt), self.encoder.decode(ids)
        return start, whole[len(start) :] if whole.startswith(start) else self.encoder.decode(ids[len(prompt) :])
