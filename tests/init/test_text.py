import gzip
import random
from pathlib import Path

import pytest
import sentencepiece

import pipeline
from stages.store.shards import shards_of
from tests.init.starting import DECLARED, PROJECT, init, prepare_all, recipe
from tests.projects import sentence, small_model, web_records, write_jsonl

READY = ("--tokenizer", "small.model", *DECLARED)


@pytest.fixture
def code(here):
    """The text files of the folder `src`, beside others that are none."""
    rng = random.Random(0)
    texts = {f"pkg/{n // 10}/m{n}.py": f"def f():\n\n    return '{sentence(rng)}'\n\t# {n}\n" for n in range(30)}
    texts |= {"README.md": "# Read me\n\n  indented\n", "Makefile": "all:\n\ttrue\n", "a.c": "{\n  x;\n}\n"}
    others = {"pkg/m.pyc": "\0\1\2", ".git/config": "hidden", "package-lock.json": '{"a": "%s"}' % ("b" * 99_999)}
    for name, text in (texts | others).items():
        Path("src", name).parent.mkdir(parents=True, exist_ok=True)
        Path("src", name).write_text(text, encoding="utf-8")
    Path("small.model").write_bytes(small_model())
    return texts


def documents(source):
    model, arm = (
        sentencepiece.SentencePieceProcessor(model_proto=small_model()),
        pipeline.open_arm("small-text", PROJECT),
    )
    return sorted(
        model.decode(shard.tokens()[start:end].tolist())
        for shard in shards_of(arm.locked.artifacts.tokens(source))
        for start, end in zip(shard.offsets()[:-1], shard.offsets()[1:], strict=True)
    )


def test_code_and_records_become_one_chunk_arm_of_whole_documents(code):
    records = web_records(0, 50)
    write_jsonl(Path("lang=en/part.jsonl"), records)
    Path("lang=en/README.md").write_text("About the data\n")
    Path("lang=en/load.py").write_text("import json\n")
    told = init("--text", "code=src", "--text", "lang=en", "--context", 64, *READY).err
    assert "1 *.json, 1 *.pyc" in told and "code: 33 plain text files" in told
    assert list(prepare_all()) == ["small-text"] and recipe()["arms"]["small-text"]["draw"] == "chunks"
    assert documents("code") == sorted(code.values())
    assert documents("text") == sorted(record["text"] for record in records)
    assert pipeline.open_arm("small-text", PROJECT).batches(4)[0]["input_ids"].shape == (4, 64)


def test_compressed_text_with_any_ending_is_read_as_whole_files(code):
    Path("pages").mkdir()
    for number, text in enumerate(code.values()):
        Path(f"pages/{number}.{1 + number % 2}.gz").write_bytes(gzip.compress(text.encode()))
    Path("pages/cut.bin.gz").write_bytes(gzip.compress(b"words" * 99)[:20])
    assert "1 *.bin.gz" in init("--text", "pages", "--context", 16, *READY).err
    prepare_all()
    assert documents("text") == sorted(code.values())


def test_the_default_context_shrinks_to_the_data(code):
    assert "so the context is" in init("--text", "src/**/*.py", *READY).err
    prepare_all()
    assert len(documents("text")) == 30 and len(pipeline.open_arm("small-text", PROJECT).batches(1)) >= 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--text", "src", "--context", 100_000], "too few for one row"),
        (["--text", "src", "--web", "src"], "`--text` makes an arm of its own"),
        (["--web", "src", "--context", 64], "`--context` goes with `--text`"),
        (["--text", "src", "--text", "src/*.json"], "both plain text and records"),
        (["--text", "code=nowhere/*"], "matches no file"),
    ],
)
def test_what_cannot_work_is_refused(code, arguments, message):
    assert message in init(*arguments, *READY, status=2).err


def test_web_warns_of_source_code_and_of_nothing_else(code):
    Path("src/package-lock.json").unlink()
    for pattern in ("src", "src/**/*.py"):
        assert "`--text`" in init("--web", pattern, "--tokenizer", "none.model", *DECLARED, status=2).err
    write_jsonl(Path("set/part.jsonl"), web_records(0, 50))
    Path("set/load.py").write_text("import json\n")
    assert "`--text`" not in init("--web", "set", *READY).err
