"""From files to a tuned model that transformers loads and prompts as it was trained."""

import pytest

import pipeline
from tests.chat.building import CASES, case, write_project
from tests.chat.test_keys import NEW_TOKENS, SHORT
from tests.encoders.made import write_byte_level
from tests.projects import cli
from tests.train.running import train

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPES = {
    "alpaca": "instruction",
    "sharegpt": "system-field",
    "gemini": "gemini-parts",
    "trl": "prompt-completion-lists",
}


def test_smollm2_is_prompted_as_it_was_tuned_on_four_shapes(tmp_path, smol_folder, monkeypatch):
    root, run = tmp_path / "project", tmp_path / "run"
    sources = [word for name, file in SHAPES.items() for word in ("--instruct", f"{name}={CASES / file}.jsonl")]
    cli(root, "init", *sources, "--tokenizer", smol_folder, "--license", "CC0-1.0", "--origin", "synthetic")
    (name,) = (path.name + "-full" for path in (root / "manifests/tokenizers").iterdir())
    monkeypatch.setattr("pipeline.train.evaluate._SAMPLE_TOKENS", 1)
    train(root, name, run, "--steps", 2, "--batch-size", 1, model=SMOL, milestones=1, warmup_steps=0)

    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
    tuned = transformers.AutoModelForCausalLM.from_pretrained(run / "model").model.norm.weight
    assert not torch.equal(
        tuned.float(), transformers.AutoModelForCausalLM.from_pretrained(SMOL).model.norm.weight.float()
    )
    batch = pipeline.open_arm(name, root).batches(5, "padded")[0]
    trained = [
        ids[: (targets >= 0).argmax() + 1].tolist()
        for ids, targets in zip(batch["input_ids"], batch["targets"], strict=True)
    ]
    tree, french = {"role": "user", "content": "Name a tree."}, {"role": "system", "content": "Answer in French."}
    asked = [[tree]] * 3 + [[french, tree], [french, case("system-field")[1]["messages"][0]]]
    assert sorted(trained) == sorted(
        tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_dict=False)
    )


def test_the_embeddings_grow_for_new_tokens_and_the_tokenizer_is_saved_with_them(tmp_path):
    model, run = write_byte_level(tmp_path / "tokenizer"), tmp_path / "run"
    sizes = {
        "vocab_size": 261,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, eos_token_id=260)).save_pretrained(model)
    (tmp_path / "short.jinja").write_text(SHORT)
    write_project(tmp_path, "stop-token", tokenizer_keys=NEW_TOKENS + '\neos = "<stop>"', context=64)
    train(tmp_path, "a", run, "--steps", 1, "--batch-size", 1, model=str(model), milestones=1, warmup_steps=0)

    tuned = transformers.AutoModelForCausalLM.from_pretrained(run / "model")
    assert len(tuned.get_input_embeddings().weight) == len(tuned.lm_head.weight) == 264
    assert tuned.generation_config.eos_token_id == [263, 260]
    ids = transformers.AutoTokenizer.from_pretrained(run / "model").apply_chat_template(
        case("stop-token")[0]["messages"], return_dict=False
    )
    assert ids[:-1] == pipeline.open_arm("a", tmp_path).batches(1, "padded")[0]["input_ids"][0, : len(ids) - 1].tolist()
