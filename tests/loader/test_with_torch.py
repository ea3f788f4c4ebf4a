import re
from pathlib import Path

import numpy as np
import pytest
import torch

from tests import hf_models
from tests.hf_models import tiny_model

plain_flash_kernels = hf_models.plain_flash_kernels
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


@pytest.mark.parametrize("layout", ["padded", "packed"])
@pytest.mark.parametrize(
    ("kind", "attention"),
    [("gpt2", "eager"), ("llama", "sdpa"), ("gpt2", "flash_attention_2"), ("llama", "flash_attention_2")],
)
def test_each_window_has_the_loss_that_it_has_alone(load, plain_flash_kernels, kind, attention, layout):
    arm, _ = load("mixed")
    expected = pytest.approx(loss_from_targets(tiny_model(kind, "eager"), arm, arm.batches(16, layout), 0), rel=1e-5)
    names = {"model": tiny_model(kind, attention), "arm": arm}
    exec(example("Varlen").replace('"packed"', repr(layout)), names)
    assert names["loss"].item() == expected

    model, hf = names["model"], torch.utils.data.default_convert(arm.batches(16, layout, style="hf")[0])
    if layout == "padded" or "flash" not in attention:
        assert model(**hf).loss.item() == expected
    else:  # what the page warns of
        assert model(**hf | {"attention_mask": None}, use_cache=False).loss.item() != expected
