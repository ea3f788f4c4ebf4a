"""A Hugging Face causal model, for `--set model=...`. `from_pretrained` loads its checkpoints."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

from pipeline.loader.base import BaseArm
from pipeline.loader.sequence import UNSCORED
from pipeline.recipe.train_settings import TrainSettings
from pipeline.train.model import LanguageModel, Tensors
from pipeline.train.model_tokenizer import fitting_tokenizer
from pipeline.train.world import World
from stages.errors import InputError

_LEAK_TOLERANCE = 1e-4


def _load(place: str, attention: str) -> Any:
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(
            place, dtype=torch.float32, attn_implementation=attention, use_safetensors=True, trust_remote_code=False
        )
    except Exception as error:  # the hub, the configuration and safetensors each have their own
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model `{place}` with {attention} attention: {cause}\n"
            "Name a causal language model with safetensors weights, by its hub id or its folder."
        ) from None


def _check_fit(model: Any, name: str, arm: BaseArm) -> None:
    embedded = model.get_input_embeddings().num_embeddings
    if arm.vocab_size > embedded:
        raise InputError(
            f"Arm `{arm.name}` has a vocabulary of {arm.vocab_size:,}, and the model `{name}` only {embedded:,}.\n"
            f"Give the arm the model's tokenizer: `pipeline tokenizer add NAME {name}`."
        )
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if positions and arm.context > positions:
        raise InputError(
            f"Arm `{arm.name}` has context {arm.context:,}, and the model `{name}` only {positions:,} positions.\n"
            "Lower the arm's `context`."
        )


class Pretrained(LanguageModel):
    def __init__(self, arm: BaseArm, settings: TrainSettings, checkpoint: Path | None, world: World) -> None:
        super().__init__()
        assert settings.model
        transformers.logging.disable_progress_bar()
        folders = [Path(settings.model).expanduser(), arm.locked.project.root / settings.model]
        place = str(checkpoint or next(filter(Path.is_dir, folders), settings.model))
        self.inner = _load(place, settings.attention).to(world.device)
        _check_fit(self.inner, settings.model, arm)
        self.tokenizer = fitting_tokenizer(place, settings.model, arm)
        if settings.layout == "packed" and arm.context >= 4:
            self._check_packing(settings.model, world)
        if settings.compile:
            self.inner.base_model.compile()

    def _logits(self, batch: Tensors, wanted: Tensor) -> Tensor:
        """Only the `wanted` places go through the head. A hook picks them, so a model still scales or caps its logits.

        Given positions, no mask and no cache, transformers keeps attention inside each run of positions.
        """
        given = {key: batch[key] for key in ("input_ids", "attention_mask", "position_ids") if key in batch}
        head = self.inner.get_output_embeddings()
        with head.register_forward_pre_hook(lambda module, inputs: (inputs[0][wanted][None],)):
            return self.inner(**given, use_cache=False).logits[0].float()

    @torch.no_grad()
    def _check_packing(self, name: str, world: World) -> None:
        """Some architectures pass over positions. Then a window's logits change with the window before it."""
        ids = torch.tensor([[0, 1, 4, 5], [2, 3, 4, 5]], device=world.device)
        positions = torch.tensor([[0, 1, 0, 1]] * 2, device=world.device)
        with world.autocast():
            logits = self._logits({"input_ids": ids, "position_ids": positions}, ids == 5)
        if not torch.allclose(logits[0], logits[1], rtol=_LEAK_TOLERANCE, atol=_LEAK_TOLERANCE):
            raise InputError(
                f"The model `{name}` lets a packed window attend to the one before it.\nUse `--set layout=bucketed`."
            )

    def loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        scored = batch["targets"] != UNSCORED
        losses = functional.cross_entropy(self._logits(batch, scored), batch["targets"][scored], reduction="none")
        return losses.sum(), losses.detach()

    @torch.compiler.set_stance("force_eager")  # each call has another width
    def next_logits(self, ids: Tensor) -> Tensor:
        last = torch.arange(len(ids), device=ids.device) == len(ids) - 1
        return self._logits({"input_ids": ids[None], "attention_mask": torch.ones_like(ids[None])}, last[None])[0]

    def save(self, folder: Path) -> None:
        self.inner.save_pretrained(folder)
        if self.tokenizer is not None:
            self.tokenizer.save_pretrained(folder)
