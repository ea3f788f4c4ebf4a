import gzip
import random
import shutil
from itertools import islice

import numpy as np
import pytest
import zstandard

import pipeline
from pipeline.init.init import init as init_project
from pipeline.init.request import Request
from pipeline.observer import SILENT
from tests.init.starting import DECLARED, PROJECT, contents, init, prepare_all, recipe, write_json
from tests.projects import cli, dialogues, sentence, small_model, web_records, write_jsonl

STANDARD = "12k-fresh-s1 12k-fresh-s2 12k-fresh-s3 12k-ep5 12k-ep20 8k-fresh 8k-ep5 8k-ep20".split()
SMALL = (*DECLARED, "--tokenizer", "small.model")


@pytest.fixture(autouse=True)
def files(here):
    (here / "small.model").write_bytes(small_model())
    write_jsonl(here / "web/a.jsonl", web_records(0, 300))
    write_jsonl(here / "chat.jsonl", dialogues(1, 60))


def share(report, source):
    targets = [epoch["targets"] for epoch in report["epochs"]]
    return sum(epoch[source] for epoch in targets) / sum(sum(epoch.values()) for epoch in targets)


def test_web_and_chat_give_the_eight_standard_arms():
    said = init("--web", "web/*.jsonl", "--chat", "chat.jsonl", *DECLARED).err
    assert "300 documents" in said and "does not suit 12,288 pieces" in said
    reports = prepare_all()
    assert list(reports) == STANDARD
    assert share(reports["8k-ep20"], "chat") == pytest.approx(0.05, abs=0.002)
    assert recipe()["sources"]["web"]["files"] == ["../web/*.jsonl"] and "crop" in recipe()["defaults"]


def test_little_chat_gets_a_share_that_it_can_supply(here):
    write_jsonl(here / "chat.jsonl", [["the river", "a stone"]])
    assert "`chat` is small" in init("--web", "web", "--chat", "chat.jsonl", *SMALL).err
    reports = prepare_all()
    assert list(reports) == [f"small-{name}" for name in "full fresh-s1 fresh-s2 fresh-s3 ep5 ep20".split()]
    assert 0 < share(reports["small-full"], "chat") < 0.01


@pytest.mark.parametrize("count", [1, 3, 12])
def test_a_few_documents(here, count):
    write_jsonl(here / "few.jsonl", web_records(count, count))
    init("--web", "few.jsonl", *DECLARED)
    assert "12k-fresh-s1" in prepare_all()


def test_instructions_get_a_context_that_fits(here):
    rng = random.Random(0)
    records = [{"instruction": sentence(rng, 200), "input": "", "output": sentence(rng, 100)} for _ in range(40)]
    write_json(here / "alpaca.json", records)
    init("--instruct", "alpaca.json", *SMALL)
    assert "crop" not in recipe()["defaults"]
    assert "truncated" not in cli(PROJECT, "prepare", "small-full").err
    path = PROJECT / "manifests/recipe.toml"
    context = recipe()["defaults"]["context"]
    path.write_text(path.read_text().replace(f"context = {context}", f"context = {context // 2}"))
    assert "truncated" in cli(PROJECT, "prepare", "small-full", "--update").err


SHAREGPT = [{"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]} for a, b in ["ab", "cd"]]


@pytest.mark.parametrize(
    ("flag", "records", "keys"),
    [
        ("--chat", SHAREGPT, {"unit": "turn"}),
        ("--instruct", SHAREGPT, {"unit": "example"}),
        (
            "--chat",
            {"train": [["今天 天气 很 好 我们 去 山 上 看 水", "好 的 我们 去"]]},
            {"split": "train", "unspace": True},
        ),
        ("--web", [{"url": "u", 'the "body"\n': "a long quiet river"}], {"text": 'the "body"\n'}),
        ("--web", [{"id": 1.5, "text": "a river"}], {"id": ""}),
        ("--web", [{"prompt": "a", "completion": "river"}], {"unit": "paragraph"}),
    ],
)
def test_what_the_records_call_for(here, flag, records, keys):
    write_json(here / "data.json", records)
    init(flag, "data.json", *SMALL)
    assert recipe()["sources"][flag[2:]].items() >= keys.items()
    assert prepare_all()


def test_set_is_the_way_out_of_a_reader_error(here):
    (here / "old.csv").write_bytes("text\n今天天气很好\n".encode("gb18030"))
    assert "--set web.KEY=VALUE" in init("--web", "old.csv", *SMALL, status=2).err
    settings = "--set", "web.encoding=gb18030", "--set", "chat.license=MIT"
    init("--web", "old.csv", "--chat", "chat.jsonl", *SMALL, *settings)
    assert [source["license_url"][-9:] for source in recipe()["sources"].values()] == ["-1.0.html", "/MIT.html"]
    assert prepare_all()["small-full"]["sources"]["web"]["documents"] == 1


def test_odd_text_stays_text(here, monkeypatch):
    origin = 'a "b" \\n\n[arms.x]\r\x7f\x1b 文'
    folder = here / 'it\'s [1] "odd"'
    shutil.copytree(here / "web", folder / "web")
    (folder / "web/README.md").write_text("not data")
    monkeypatch.chdir(folder)
    options = "--license", "MIT", "--origin", origin, "--tokenizer", here / "small.model"
    cli(here / PROJECT, "init", "--web", "web", *options)
    monkeypatch.chdir(here)
    assert recipe()["sources"]["web"]["origin"] == origin
    assert prepare_all()["small-full"]["sources"]["web"]["documents"] == 300


def test_no_lock_holds_an_absolute_path(here):
    init("--web", here / "web/*.jsonl", *SMALL)
    prepare_all()
    assert not any(str(here).encode() in data for data in contents(PROJECT / "manifests/locks").values())


def test_a_project_in_the_folder_of_its_data_keeps_what_is_there(here):
    write_json(here / ".gitignore", "mine")
    (here / "manifests/tokenizers").mkdir(parents=True)
    (here / "small.model").rename(here / "manifests/tokenizers/small.model")
    before = contents(here)
    cli(here, "init", "--web", here / "web/*", *DECLARED, "--tokenizer", "manifests/tokenizers/small.model")
    assert contents(here).items() >= before.items()
    assert 'files = ["web/*"]' in (here / "manifests/recipe.toml").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--web", "web", "--license", "MIT"], "--origin"),
        (["--web", "web", "--origin", "people"], "--license "),
        (["--web", "web", "--chat", "chat.jsonl", "--origin", "people", "--set", "web.license=MIT"], "For `chat`, add"),
        (["--web", "web", "--origin", "people", "--license", "our own"], "--license-url"),
        (["--web", "web", "--origin", "people", "--license", "Unknown"], "refused"),
        (["--web", "wbe/*", *DECLARED], "matches no file"),
        (["--web", "chat.jsonl", *DECLARED], "--chat"),
        (["--instruct", "web", *DECLARED], "--web"),
        (["--web", "empty.jsonl", *DECLARED], "no document"),
        (["--web", "pieces.txt", *SMALL], "U+2581"),
        (["--web", "broken.jsonl", *DECLARED], "line 2"),
        (["--instruct", "unanswered.jsonl", *SMALL], "no supervised target"),
        (["--web", "web", *DECLARED, "--tokenizer", "absent.model"], "does not exist"),
        (["--web", "web", *DECLARED, "--tokenizer", "chat.jsonl"], "not a SentencePiece model"),
        (["--web", "web", *DECLARED, "--set", "encodng=big5"], "Did you mean `encoding`"),
        (["--web", "web", *DECLARED, "--set", "header=maybe"], "true or false"),
        (["--web", "web", "--mix", "mix.json"], "only one of"),
        (["--license", "MIT"], "none is named"),
        (["chat.jsonl", "--web", "web", *DECLARED], "in quotes"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_nothing(here, arguments, words):
    (here / "pieces.txt").write_text("▁a ▁river\n", encoding="utf-8")
    (here / "empty.jsonl").write_text("")
    (here / "broken.jsonl").write_text('{"text": "a"}\n{"text": \n')
    write_jsonl(here / "unanswered.jsonl", [["only the user speaks"]])
    assert words in init(*arguments, status=2).err


def test_a_terminal_is_asked_for_what_is_missing():
    answers, defaults = iter(["MIT", " ", "people", "our own", "people", "https://example.org/terms", "no"]), []

    def ask(question, default):
        defaults.append(default)
        return next(answers)

    request = Request(root=PROJECT, globs={"web": ["web"], "chat": ["chat.jsonl"]}, tokenizer="small.model")
    init_project(request, ask, SILENT)
    web, chat = recipe()["sources"].values()
    assert (web["license"], web["origin"], chat["license"], chat["redistribution"]) == (
        "MIT",
        "people",
        "our own",
        "no",
    )
    assert defaults == [None, None, None, "MIT", "people", None, None]


def test_real_text_and_instructions_under_gpt2(here, shared):
    with zstandard.open(shared / "corpus/web-en/part-0.jsonl.zst", "rt", encoding="utf-8") as lines:
        (here / "web-en.jsonl").write_text("".join(islice(lines, 150)), encoding="utf-8")
    with gzip.open(shared / "corpus/instruct/train.jsonl.gz", "rt", encoding="utf-8") as lines:
        (here / "instruct.jsonl").write_text("".join(islice(lines, 1000)), encoding="utf-8")
    options = "--license", "CC-BY-4.0", "--set", "instruct.license=MIT", "--origin", "people"
    init("--web", "web-en.jsonl", "--instruct", "instruct.jsonl", *options, "--tokenizer", "openai-community/gpt2")
    report = cli(PROJECT, "prepare", "gpt2-full", "--json").json
    assert share(report, "instruct") == pytest.approx(0.2, abs=0.001)

    batches = pipeline.open_arm("gpt2-full", root=PROJECT).batches(64)
    supervised, present = np.zeros(2), np.zeros(2)
    for batch in batches:
        supervised += np.bincount(batch["source"], (batch["targets"] != -100).sum(axis=1), minlength=2)
        present += np.bincount(batch["source"], batch["attention_mask"].sum(axis=1), minlength=2)
    assert supervised[1] / supervised.sum() == pytest.approx(0.2, abs=0.001)
    assert present[1] / present.sum() > 0.25  # prompts are there, and do not count
    cli(PROJECT, "verify", "gpt2-full")
