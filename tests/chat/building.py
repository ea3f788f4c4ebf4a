"""A project with one source of examples under one of trl's templates, and its rows written out."""

import json
from dataclasses import dataclass
from pathlib import Path

import pipeline
from tests.chat.stand_ins import ADDED, SPECIALS, TEMPLATES, bracketed
from tests.encoders.made import write_byte_level
from tests.projects import LICENCE, cli, write_jsonl

CASES = Path(__file__).parents[1] / "cases"


def case(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def write_tokenizer(folder, template="qwen2_5", **settings):
    folder.parent.mkdir(parents=True, exist_ok=True)
    write_byte_level(folder, specials=SPECIALS, plain=ADDED, **settings)
    if template:
        (folder / "chat_template.jinja").write_text(TEMPLATES[template], encoding="utf-8")
    return folder


def write_project(root, data, keys="", *, template="qwen2_5", tokenizer_keys="", unit="example", context=4096):
    """`data` is a case's name, a file, or records."""
    if not (root / "tokenizer").exists():
        write_tokenizer(root / "tokenizer", template)
    if not isinstance(data, Path):
        write_jsonl(root / "data.jsonl", case(data) if isinstance(data, str) else data)
    (root / "manifests").mkdir(exist_ok=True)
    (root / "manifests/recipe.toml").write_text(
        f'format = 1\n[tokenizers.t]\npath = "tokenizer"\n{tokenizer_keys}\n'
        f'[sources.s]\nfiles = ["{data if isinstance(data, Path) else "data.jsonl"}"]\nunit = "{unit}"\n'
        f"{keys}\n{LICENCE}"
        f'[arms.a]\ntokenizer = "t"\ncontext = {context}\nmix = [{{ source = "s" }}]\n',
        encoding="utf-8",
    )
    return root


@dataclass
class Built:
    rows: list  # each in brackets, in the order of the file
    ids: list
    warnings: list

    def warning(self, words):
        (found,) = (warning for warning in self.warnings if words in warning)
        return found


def built(root):
    prepared = cli(root, "prepare", "a", "--update", "--workers", 1, "--json").json
    arm = pipeline.open_arm("a", root)
    encoder, rows, ids = arm.locked.encoder(), [], []
    windows = cli(root, "show", "a", "--step", 0, "--batch-size", 100, "--layout", "padded", "--json").json["rows"]
    for window in sorted(windows, key=lambda window: window["record"]):
        mask = [stretch["supervised"] for stretch in window["stretches"] for _ in range(stretch["tokens"])]
        rows.append(bracketed(encoder, window["tokens"], mask))
        ids.append(window["tokens"])
    return Built(rows, ids, prepared["warnings"])


def build(root, data, keys="", **options):
    return built(write_project(root, data, keys, **options))


def refusal(root, data, keys="", **options):
    return " ".join(cli(write_project(root, data, keys, **options), "prepare", "a", status=2).err.split())
