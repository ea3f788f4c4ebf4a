"""A project with the arm `main` over the source `web`, whose filters a test chooses."""

import random

from tests.projects import LICENCE, cli, small_model, write_jsonl

VOCABULARY = [f"w{number}" for number in range(3000)]


def prose(seed, length=60):
    return " ".join(random.Random(seed).choices(VOCABULARY, k=length))


def records(texts, prefix="d"):
    return [{"id": f"{prefix}{at}", "text": text} if isinstance(text, str) else text for at, text in enumerate(texts)]


def source(name, keys=""):
    return f'[sources.{name}]\nfiles = ["{name}*.jsonl"]\n{keys}\n{LICENCE}\n'


def write_recipe(root, keys, more="", arm='mix = [{ source = "web" }]'):
    (root / "manifests").mkdir(exist_ok=True)
    (root / "small.model").write_bytes(small_model())
    head = 'format = 1\n[tokenizers.small]\npath = "small.model"\n[defaults]\ntokenizer = "small"\ncontext = 512\n'
    (root / "manifests/recipe.toml").write_text(f"{head}{source('web', keys)}{more}\n[arms.main]\n{arm}\n")


def build(root, keys, texts=None, *, status=0, files=None, **recipe):
    for name, rows in ((files or {}) | ({"web.jsonl": records(texts)} if texts else {})).items():
        write_jsonl(root / name, rows)
    write_recipe(root, keys, **recipe)
    return cli(root, "prepare", "main", "--update", status=status)


def removed(root, *options, arm="main"):
    """By id."""
    return {row["id"]: row for row in cli(root, "removed", arm, "--json", *options).json["removed"]}
