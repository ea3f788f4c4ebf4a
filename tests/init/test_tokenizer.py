import hashlib

import pytest
import sentencepiece

from pipeline.init import excerpt
from pipeline.observer import SILENT
from pipeline.project.folder import Project
from tests.init.starting import contents
from tests.projects import LICENCE, cli, edit_recipe, make_project, write_jsonl

MODEL = "manifests/tokenizers/new.model"


def validation_hash(id):
    return int.from_bytes(hashlib.sha256(b"validation\0" + id.encode()).digest()[:8], "big")


def lines_of(root, name, room=1 << 20):
    source = Project(root).recipe.sources[name]
    found = excerpt.read_excerpt(name, source, root, room, SILENT)
    return found, excerpt.training_lines([(source, found)], room)


def numbered_project(root, keys, files=1):
    make_project(root, f'[sources.own]\nfiles = ["own/*.jsonl"]\n{keys}\n{LICENCE}')
    for file in range(files):
        records = [{"id": str(n), "text": f"text {n}", "even": n % 2 == 0} for n in range(file, 400, files)]
        write_jsonl(root / f"own/{file}.jsonl", records)
    return root


def test_training_gives_the_standard_settings_and_the_same_bytes_anywhere(tmp_path, capfd):
    roots = [make_project(tmp_path / name) for name in ("one", "another")]
    for root in roots:
        assert cli(root, "tokenizer", "train", "new", "--vocab-size", 310, "--json").json["recipe"] == "added"
    assert capfd.readouterr().err == ""
    content = (roots[0] / MODEL).read_bytes()
    assert content == (roots[1] / MODEL).read_bytes()
    assert str(tmp_path).encode() not in content
    model = sentencepiece.SentencePieceProcessor(model_proto=content)
    assert (model.vocab_size(), model.pad_id(), model.unk_id(), model.bos_id(), model.eos_id()) == (310, 0, 1, 2, 3)
    awkward = "  Ｆull  width\t𝄞 "
    assert model.decode(model.encode(awkward)) == awkward
    assert not model.encode("river", out_type=str)[0].startswith("▁")
    edit_recipe(roots[0], 'tokenizer = "small"', 'tokenizer = "new"')
    cli(roots[0], "prepare", "main")


def test_too_little_text_names_a_size_that_works(project):
    before = contents(project)
    size = int(cli(project, "tokenizer", "train", "new", status=2).err.split("--vocab-size ")[1].split("`")[0])
    assert "alone take" in cli(project, "tokenizer", "train", "new", "--vocab-size", 10, status=2).err
    cli(project, "tokenizer", "train", "new", "--vocab-size", size + 1, status=2)
    assert contents(project) == before
    cli(project, "tokenizer", "train", "new", "--vocab-size", size)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "small"], "never overwritten"),
        (["train", "../up"], "cannot name a file"),
        (["train", "new", "--source", "wbe"], "Did you mean `web`"),
        (["add", "new", "not a hub id"], "no hub id"),
    ],
)
def test_refusals_change_nothing(project, arguments, words):
    before = contents(project)
    assert words in cli(project, "tokenizer", *arguments, status=2).err
    assert contents(project) == before


def test_training_passes_the_licence_gate(project):
    edit_recipe(project, 'license = "CC0-1.0"', 'license = "unknown"')
    assert "refused" in cli(project, "tokenizer", "train", "new", status=2).err


@pytest.mark.parametrize(
    ("keys", "left_out"),
    [
        ("validation = 0.25", {n for n in range(400) if validation_hash(str(n)) < 1 << 62}),
        ("validation = 30", set(sorted(range(400), key=lambda n: validation_hash(str(n)))[:30])),
        ('validation = ["held.jsonl"]', {7}),
        ('exclude = ["held.jsonl"]', {7}),
        ('where = [{ field = "even", in = [true] }]', set(range(1, 400, 2))),
    ],
)
def test_only_training_documents_are_trained_on(tmp_path, keys, left_out):
    write_jsonl(tmp_path / "held.jsonl", [{"text": "text 7"}, {"text": "held out"}])
    _, lines = lines_of(numbered_project(tmp_path, keys, files=3), "own")
    assert set(lines) == {f"text {n}" for n in range(400) if n not in left_out}


def test_a_large_source_is_read_and_kept_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr(excerpt, "READ_BYTES", 1800)
    found, lines = lines_of(numbered_project(tmp_path, "validation = 100", files=20), "own", room=900)
    assert len(found.rows) < 250
    assert len(found.rows) / found.coverage == pytest.approx(400, rel=0.05)
    assert 0 < sum(map(len, lines)) <= 900
    held_out = sorted(range(400), key=lambda n: validation_hash(str(n)))[:100]
    whole = {document.text.decode() for document in found.sample[:-1]}  # the last one is cut
    assert not whole.intersection(lines) & {f"text {n}" for n in held_out}


def test_add_copies_only_the_tokenizer_and_names_its_eos(project):
    cli(project, "tokenizer", "add", "gpt2", "openai-community/gpt2")
    copied = sorted(contents(project / "manifests/tokenizers/gpt2"))
    assert copied == ["generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    assert Project(project).recipe.tokenizers["gpt2"].eos == "<|endoftext|>"
    assert "never overwritten" in cli(project, "tokenizer", "add", "gpt2", "openai-community/gpt2", status=2).err


def test_a_recipe_keeps_its_encoding_and_line_ends_when_a_table_is_added(project):
    recipe = project / "manifests/recipe.toml"
    before = recipe.read_text(encoding="utf-8").replace("\n", "\r\n").encode("utf-16")
    recipe.write_bytes(before)
    cli(project, "tokenizer", "train", "new", "--vocab-size", 300)
    assert recipe.read_bytes().startswith(before) and "new" in Project(project).recipe.tokenizers
    assert "\n" not in recipe.read_bytes().decode("utf-16").replace("\r\n", "")


def test_a_recipe_that_cannot_be_appended_to_is_left_alone(project):
    recipe = project / "manifests/recipe.toml"
    path = 'path = "manifests/tokenizers/small.model"'
    edit_recipe(project, f"[tokenizers.small]\n{path}", f"tokenizers = {{ small = {{ {path} }} }}")
    before = recipe.read_bytes()
    assert "[tokenizers.new]" in cli(project, "tokenizer", "train", "new", "--vocab-size", 300).out
    assert recipe.read_bytes() == before


def test_a_source_that_only_a_phase_names_is_trained_on_too(tmp_path):
    arm = '[arms.late]\nmix = [{ source = "web" }]\nphases = [{ start = 64, mix = [{ source = "own" }] }]\n'
    root = numbered_project(tmp_path, "")
    edit_recipe(root, "[arms.main]", f"{arm}[arms.main]")
    assert "characters of web, own, chat" in cli(root, "tokenizer", "train", "new", "--vocab-size", 310).err
