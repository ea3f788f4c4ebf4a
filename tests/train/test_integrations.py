"""One model under our trainer, and on two processes under transformers, TRL and Lightning."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import torch
import transformers

import pipeline
from pipeline.integrations.lightning import ArmData
from pipeline.integrations.micro_batches import MicroBatches
from pipeline.integrations.transformers import with_arm
from tests.hf_models import tiny_model
from tests.projects import cli
from tests.train.running import ENVIRONMENT, column, lines, metadata, train

PAGE = Path(__file__).parents[2] / "docs/trainers.md"
SETTINGS = {"schedule": "wsd", "warmup_steps": 0, "decay_steps": 0, "weight_decay": 0, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def out(root, tmp_path_factory):
    out = tmp_path_factory.mktemp("outside")
    tiny_model("llama").save_pretrained(out / "model")
    tiny_model("llama", attention_dropout=0.5).save_pretrained(out / "dropout")
    train(
        root,
        "main",
        out / "ours",
        steps=10,
        batch_size=8,
        layout="packed",
        model=out / "model",
        milestones=1,
        **SETTINGS,
    )
    command = [sys.executable, Path(__file__).with_name("outside_trainers.py"), root, out]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return out


def test_all_trainers_agree(root, out):
    """One test, so that one worker starts the ranks."""
    found, ours = json.loads((out / "found.json").read_text()), out / "ours"

    def verdict(name, status=0):
        return cli(root, "verify", "--run", out / name, "--json", status=status).json

    for name in ("trainer", "trainer/checkpoint-10", "sft", "lightning"):
        assert (verdict(name)["steps"], verdict(name)["receipt"]) == (10, metadata(ours)["receipt"])
    assert verdict("trainer/checkpoint-4")["receipt"] == column(ours, "receipt")[3]

    validation = lines(ours / "evaluations.jsonl")[-1]["validation"]["web"]["loss"]
    for name in ("trainer", "lightning"):
        assert found[name]["losses"] == pytest.approx(column(ours, "loss"), rel=1e-4)
        assert found[name]["validation"] == pytest.approx([validation], rel=1e-4)
    assert found["sft"]["losses"][0] == pytest.approx(column(ours, "loss")[0], rel=1e-4)  # LoRA starts at zero

    for name in ("trainer-dropout", "sft", "lightning-dropout"):
        assert found[name] == found[f"{name}-unbroken"]

    arm = pipeline.open_arm("main", root)
    for name, size in (("trainer-end", found["end_size"]), ("lightning-end", len(arm.batches(1)) - 1)):
        assert verdict(name)["steps"] == len(arm.batches(size))
        assert 0 < found[name]["losses"][-1] < 10

    for trainer in ("trainer", "lightning"):
        for fault in ("drop", "repeat", "swap"):
            assert "step 1, on rank 1" in verdict(f"{trainer}-{fault}", status=1)["error"]


def example(heading):
    return re.search(rf"# {heading}.*?```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]


@pytest.fixture
def here(root, tmp_path, monkeypatch):
    """Examples find this project's `main` in place of the sample's arm, and write to a folder of their own."""
    open_arm, stand_ins = pipeline.open_arm, {"12k-ep20": "main"}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "open_arm", lambda name: open_arm(stand_ins.get(name, name), root))
    return pipeline.open_arm("main")


class Bigrams(torch.nn.Embedding):
    def forward(self, ids, *positions):
        return super().forward(ids)


@pytest.mark.filterwarnings("ignore")
def test_the_documented_loops_verify(root, here):
    def run(heading, model, folder="out", **names):
        exec(example(heading), {"model": model, "optimizer": torch.optim.SGD(model.parameters()), **names})
        steps = cli(root, "verify", "--run", folder, "--json").json["steps"]
        shutil.rmtree("earlier", ignore_errors=True)
        Path("out").rename("earlier")
        return steps

    packed, rows = len(here.batches(8, "packed")), len(here.batches(1))
    assert run("transformers and TRL", tiny_model("gpt2")) == packed
    assert run("Lightning", tiny_model("llama"), "out/lightning_logs/version_0") == packed
    assert run("In the style of nanoGPT", Bigrams(320, 320)) == len(here.batches(8))
    assert run("A batch-size ramp", Bigrams(1, 1)) == 8 + -(-(rows - 40) // 20)
    for resume_from in (None, "earlier/step-5"):
        steps = run("In the style of torchtitan", Bigrams(320, 320), rank=0, world_size=1, resume_from=resume_from)
        assert steps == packed // 5 * 5 > 5


def test_trainers_that_would_change_the_batches_are_stopped(here, plain_flash_kernels):
    def under_transformers(model=None, resume=None, layout="packed", **settings):
        args = transformers.TrainingArguments("out", **{"max_steps": 1, "use_cpu": True} | settings)
        return with_arm(transformers.Trainer, here, layout)(model or tiny_model("llama"), args).train(resume)

    flash, sdpa = (under_transformers(tiny_model("llama", name)) for name in ("flash_attention_2", "sdpa"))
    assert flash.training_loss == pytest.approx(sdpa.training_loss, rel=1e-5)
    for settings, message in [
        ({"max_steps": -1}, "and so repeat"),
        ({"dataloader_drop_last": True}, "dataloader_drop_last"),
        ({"train_sampling_strategy": "group_by_length"}, "group_by_length"),
        ({"model": tiny_model("bloom")}, "This model"),
        ({"resume": True, "per_device_train_batch_size": 3}, "packed batches of 8"),
    ]:
        with pytest.raises(pipeline.PipelineError, match=message):
            under_transformers(**settings)
    Path("out/checkpoint-1/receipt-0.json").unlink()
    with pytest.raises(pipeline.MismatchError, match="its receipt holds 0"):
        under_transformers(resume=True, max_steps=2)

    names = {}
    exec(example("Lightning").partition("\ndata =")[0], names)
    for settings, message in [({}, "would repeat"), ({"max_epochs": 1, "limit_train_batches": 0.5}, "would cut")]:
        with pytest.raises(pipeline.InputError, match=message):
            lightning.Trainer(logger=False, **settings).fit(names["Module"](tiny_model("llama")), ArmData(here, 8))
    with pytest.raises(pipeline.InputError, match="too few rows for one batch of 17"):
        MicroBatches(pipeline.open_arm("withdrawn").batches(17), 1, dict)
    with pytest.raises(pipeline.InputError, match="no fixed order"):
        ArmData(pipeline.open_arm("stream"), 8)


@pytest.mark.parametrize("layout", ["padded", "packed"])
def test_a_chunk_arm_trains_on_through_steps_with_no_target(root, tmp_path, layout):
    tiny_model("llama").save_pretrained(tmp_path / "model")
    ours, out = tmp_path / "ours", tmp_path / "out"
    train(root, "withdrawn", ours, batch_size=4, layout=layout, model=tmp_path / "model", milestones=1, **SETTINGS)
    assert [count > 0 for count in column(ours, "targets")] == [True, True, False, False]

    settings = {"learning_rate": 0.01, "lr_scheduler_type": "constant", "logging_nan_inf_filter": False}
    args = transformers.TrainingArguments(
        out, num_train_epochs=1, per_device_train_batch_size=4, logging_steps=1, use_cpu=True, **settings
    )
    trainer = with_arm(transformers.Trainer, pipeline.open_arm("withdrawn", root), layout)(tiny_model("llama"), args)
    trainer.train()
    assert [line["loss"] for line in trainer.state.log_history[:4]] == pytest.approx(column(ours, "loss"), rel=1e-4)
    assert cli(root, "verify", "--run", out, "--json").json["receipt"] == metadata(ours)["receipt"]
