"""One model under every outside trainer, on two ranks. Imports take most of the time, so the ranks fork after them."""

import gc
import json
import os
import sys
import warnings
from pathlib import Path

import lightning
import torch
import torch.distributed
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

import pipeline
from pipeline.integrations.lightning import ArmData
from pipeline.integrations.transformers import with_arm

STEPS, STOP, RATE = 10, 4, 0.01
FAULTS = {"drop": [0], "repeat": [0, 0], "swap": [1, 0]}

root, out = map(Path, sys.argv[1:])
arm = pipeline.open_arm("main", root)


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(out / name)


def spoiled(batch, step, fault):
    """Rank 1 mistakes its rows at step 1."""
    if not fault or step != 1 or rank != 1:
        return batch
    return {key: value[FAULTS[fault]] if getattr(value, "ndim", 0) else value for key, value in batch.items()}


def under_transformers(name, steps, resume=None, *, model="model", fault=None, sft=False, rows=2, layout="packed"):
    base, config = (SFTTrainer, SFTConfig) if sft else (transformers.Trainer, transformers.TrainingArguments)

    class Trainer(with_arm(base, arm, layout, eval_rows=8)):
        def training_step(self, model, inputs, *rest):
            return super().training_step(model, spoiled(inputs, self.state.global_step, fault), *rest)

    args = config(
        out / name,
        max_steps=steps,
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=2,
        per_device_eval_batch_size=3,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        adam_beta2=0.95,
        logging_steps=1,
        save_steps=STOP,
        eval_strategy="steps",
        eval_steps=STEPS,
        use_cpu=True,
        bf16=False,
        report_to="none",
        disable_tqdm=True,
    )
    lora = {"peft_config": LoraConfig(task_type="CAUSAL_LM"), "processing_class": tokenizer} if sft else {}
    trainer = Trainer(load(model), args, **lora)
    trainer.train(resume)
    history = trainer.state.log_history
    return {
        "losses": [line["loss"] for line in history if "loss" in line],
        "validation": [line["eval_web_loss"] for line in history if "eval_web_loss" in line][-1:],
    }


class Module(lightning.LightningModule):
    def __init__(self, model, fault, log):
        super().__init__()
        self.model, self.fault, self.losses = load(model).train(), fault, log

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return spoiled(batch, self.global_step, self.fault)

    def training_step(self, batch, batch_idx):
        loss = self.model(**batch).loss
        self.losses.append(self.all_gather(loss.detach()).mean().item())
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("loss", self.model(**batch).loss, batch_size=1, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), RATE, betas=(0.9, 0.95), weight_decay=0)


def under_lightning(name, stops, *, model="model", fault=None, batch_size=8, layout="packed", style="varlen"):
    losses, resume = [], None
    for steps in stops:
        torch.manual_seed(len(losses))  # a resumed process has other random numbers
        checkpoint = ModelCheckpoint(out / name, every_n_train_steps=1)
        trainer = lightning.Trainer(
            max_steps=steps,
            accumulate_grad_batches=2,
            gradient_clip_val=1,
            accelerator="cpu",
            devices=2,
            strategy="ddp",
            callbacks=[checkpoint],
            val_check_interval=2 * min(STEPS, stops[-1]),
            num_sanity_val_steps=0,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(
            Module(model, fault, losses), ArmData(arm, batch_size, layout, style, eval_rows=8), ckpt_path=resume
        )
        resume = checkpoint.best_model_path
    return {
        "losses": torch.tensor(losses).view(-1, 2).mean(1).tolist(),
        "validation": [trainer.callback_metrics["loss/dataloader_idx_0"].item()],
    }


warnings.simplefilter("ignore")
gc.freeze()  # each trainer collects garbage, and would walk all that was imported
child = os.fork()
rank = int(child == 0)
os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
os.environ |= {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "127.0.0.1"}  # as under torchrun
torch.distributed.init_process_group("gloo", f"file://{out}/rendezvous", rank=rank, world_size=2)
tokenizer = transformers.AutoTokenizer.from_pretrained(out / "ours/model")
found = {}
for name, options in {"trainer": {}, "trainer-dropout": {"model": "dropout"}, "sft": {"sft": True}}.items():
    under_transformers(name, STOP, **options)
    torch.distributed.barrier()
    found[name] = under_transformers(name, STEPS, True, **options)
    if options:
        found[f"{name}-unbroken"] = under_transformers(f"{name}-unbroken", STEPS, **options)
found["lightning"] = under_lightning("lightning", [STOP, STEPS])
found["lightning-dropout"] = under_lightning("lightning-dropout", [2, 4], model="dropout")
found["lightning-dropout-unbroken"] = under_lightning("lightning-dropout-unbroken", [4], model="dropout")

# The last step of these has so few rows that some micro-batches, or a whole rank, get none.
rows = len(arm.batches(1))
each = next(size for size in range(rows // 8, 0, -1) if 0 < rows % (4 * size) < 4)
found["trainer-end"] = under_transformers("trainer-end", len(arm.batches(4 * each)), rows=each, layout="padded")
found["lightning-end"] = under_lightning("lightning-end", [2], batch_size=rows - 1, layout="padded", style="hf")
for fault in FAULTS:
    under_transformers(f"trainer-{fault}", 2, fault=fault)
    under_lightning(f"lightning-{fault}", [2], fault=fault, style="hf")
torch.distributed.destroy_process_group()
if child:
    assert os.waitpid(child, 0)[1] == 0
    (out / "found.json").write_text(json.dumps(found | {"end_size": 4 * each}))
