import re
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
PAGE = Path(__file__).parents[2] / "docs/loader.md"


@pytest.fixture(autouse=True)
def one_thread():
    """For tensors this small, more threads only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def example(heading):
    """The first Python block under a heading of the page."""
    return re.search(rf"# {heading}\n.*?```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_that_prefetch_resume_exactly(load, method, workers):
    batches = load("main")[0].batches(16, "packed", rank=1, world_size=2)
    expected = list(batches)
    loader = torch.utils.data.DataLoader(batches[5:], None, num_workers=workers, multiprocessing_context=method)
    served = [{name: tensor.numpy() for name, tensor in batch.items()} for batch in loader]
    np.testing.assert_equal(served, expected[5:])


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
def test_the_documented_loop_learns(built, monkeypatch, capsys):
    monkeypatch.chdir(built)
    torch.manual_seed(0)
    exec(example("Your own loop").replace("12k-ep20", "main"), {"__name__": "__main__"})
    *steps, score = capsys.readouterr().out.splitlines()
    losses = [float(line.split()[-1]) for line in steps]
    assert losses[-1] < 0.8 * losses[0]
    assert 0 < float(score.split()[0]) < 8


def tiny_model(arm, kind, attention):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 31}
    own = {"intermediate_size": 16} if kind == "llama" else {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=arm.vocab_size, bos_token_id=2, eos_token_id=3, initializer_range=0.5, **sizes, **own
    )
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


@torch.no_grad()
def loss_from_targets(model, arm, batches, step):
    """Each window goes through the model alone, so nothing can cross."""
    total = count = 0
    for _, epoch, position in zip(*batches.places(step), strict=True):
        window = {name: torch.from_numpy(array) for name, array in arm.window(epoch, position).items()}
        logits = model(input_ids=window["input_ids"][None]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, window["targets"], reduction="sum").item()
        count += (window["targets"] != -100).sum().item()
    return total / count


@pytest.mark.parametrize("layout", ["padded", "bucketed", "packed"])
def test_the_documented_trainer_gets_the_loss_of_targets(load, built, tmp_path, monkeypatch, layout):
    arm, _ = load("mixed")
    names = {"model": tiny_model(arm, "gpt2", "sdpa"), "arm": arm}
    expected = loss_from_targets(names["model"], arm, arm.batches(32, layout), 0)
    monkeypatch.chdir(tmp_path)
    code = example("Hugging Face models").replace('"bucketed"', repr(layout))
    exec(code.replace("num_train_epochs=1", "max_steps=1, use_cpu=True, save_strategy='no'"), names)
    assert names["trainer"].state.log_history[-1]["train_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("kind", "attention"), [("gpt2", "eager"), ("llama", "sdpa")])
def test_no_attention_crosses_a_packed_window(load, kind, attention):
    arm, _ = load("mixed")
    model, batches = tiny_model(arm, kind, attention), arm.batches(16, "packed", style="hf")
    batch = {name: torch.from_numpy(array) for name, array in batches[1].items()}
    expected = pytest.approx(loss_from_targets(model, arm, batches, 1), rel=1e-5)
    assert model(**batch).loss.item() == expected
    del batch["attention_mask"]
    assert model(**batch, use_cache=False).loss.item() == expected
    assert model(**batch, use_cache=True).loss.item() != expected  # why the batch has a mask
