"""What the trainer asks of a model, and the built-in one: a pre-norm decoder with learned positions and a tied head."""

import math
from abc import ABC, abstractmethod
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from pipeline.loader.sequence import UNSCORED
from pipeline.recipe.train_settings import TrainSettings
from pipeline.train.loss import summed_loss

WEIGHTS = "model.safetensors"

Tensors = dict[str, Tensor]


class LanguageModel(nn.Module, ABC):
    @abstractmethod
    def loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """The loss summed over the scored targets, and each one's own, detached, in row order.

        `batch` has `input_ids` and `targets`, [rows, width], and for packed rows `position_ids` and `segment_ids`.
        """

    @abstractmethod
    def next_logits(self, ids: Tensor) -> Tensor:
        """[vocabulary]: the logits of the token that follows `ids`, which is one row."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...


class Block(nn.Module):
    def __init__(self, width: int, heads: int, feed_forward: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.RMSNorm(width, eps=1e-6)
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.attention_output = nn.Linear(width, width, bias=False)
        self.feed_forward_norm = nn.RMSNorm(width, eps=1e-6)
        self.gate_up = nn.Linear(width, 2 * feed_forward, bias=False)
        self.feed_forward_output = nn.Linear(feed_forward, width, bias=False)

    def forward(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        """`hidden` is [rows, length, width], and so is the result."""
        projected = self.query_key_value(self.attention_norm(hidden))
        query, key, value = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, attn_mask=mask, is_causal=mask is None)
        hidden = hidden + self.attention_output(mixed.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.feed_forward_norm(hidden)).chunk(2, dim=2)
        return hidden + self.feed_forward_output(functional.silu(gate) * up)


class Decoder(LanguageModel):
    def __init__(self, settings: TrainSettings, vocab_size: int, context: int) -> None:
        super().__init__()
        # A smaller vocabulary gets one more layer, so that both standard sizes come to 20 million parameters.
        layers = settings.layers or (10 if vocab_size <= 8192 else 9)
        self.tokens = nn.Embedding(vocab_size, settings.width)
        self.positions = nn.Embedding(context, settings.width)
        self.blocks = nn.ModuleList(Block(settings.width, settings.heads, settings.feed_forward) for _ in range(layers))
        self.norm = nn.RMSNorm(settings.width, eps=1e-6)
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * layers) if "_output" in name else 0.02)
        if settings.compile:
            for block in self.blocks:
                block.compile()

    def forward(self, ids: Tensor, positions: Tensor | None = None, segments: Tensor | None = None) -> Tensor:
        """Padding is on the right, where a causal mask already hides it. Only packed rows need a mask of their own."""
        if positions is None:
            positions = torch.arange(ids.shape[1], device=ids.device)
        mask = None if segments is None else (segments[:, None, :, None] == segments[:, None, None, :]).tril()
        hidden = self.tokens(ids) + self.positions(positions)
        for block in self.blocks:
            hidden = block(hidden, mask)
        return self.norm(hidden)

    def loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        hidden = self(batch["input_ids"], batch.get("position_ids"), batch.get("segment_ids"))
        scored = batch["targets"] != UNSCORED
        return summed_loss(hidden[scored], self.tokens.weight, batch["targets"][scored])

    @torch.compiler.set_stance("force_eager")  # each call has another width
    def next_logits(self, ids: Tensor) -> Tensor:
        return self.tokens.weight @ self(ids[None])[0, -1]

    def save(self, folder: Path) -> None:
        save_file(self.state_dict(), folder / WEIGHTS)

    def load(self, folder: Path) -> None:
        self.load_state_dict(load_file(folder / WEIGHTS))
