import pytest

from tests.projects import LICENCE, cli, make_project, web_records, write_jsonl

ARMS = f"""
[sources.books]
files = ["data/books-*.jsonl"]
{LICENCE}
[sources.tasks]
files = ["data/tasks.jsonl"]
unit = "example"
{LICENCE}
[arms.first]
draw = "chunks"
targets = 6400
mix = [{{ source = "web", weight = 7 }}, {{ source = "chat", weight = 0.2e1 }}, {{ source = "tasks", weight = 1 }}]

[arms.changed]
extends = "first"
targets = 32_000
phases = [
    {{ start = 6400, skip = 500 }},
    {{ start = 9610, withdraw = ["lists/takedown.txt"] }},
    {{ start = 16_000, skip = 64, mix = [{{ source = "books", weight = 0.3 }}, {{ source = "web", weight = 0.7 }}] }},
]
"""
WITHDRAWN = [f"doc-0-{number}" for number in range(0, 100, 4)] + ["doc-5-1"]


def make_chunks(root, extra=""):
    root = make_project(root, ARMS + extra)
    for part in range(5, 9):  # some are shorter than a row
        write_jsonl(root / f"data/books-{part}.jsonl", web_records(part, 30) if part < 7 else [{"text": "the " * part}])
    tasks = [{"instruction": record["text"][:30], "response": record["text"][-30:]} for record in web_records(9, 40)]
    write_jsonl(root / "data/tasks.jsonl", tasks)
    (root / "lists").mkdir()
    (root / "lists/takedown.txt").write_bytes(("\ufeff" + "\r\n".join(WITHDRAWN) + " \r\n\r\n").encode())
    return root


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A project with the chunk arms `first` and `changed`, and the map arm `fresh`. Tests must leave it as it is."""
    root = make_chunks(tmp_path_factory.mktemp("chunks") / "project")
    cli(root, "prepare", "first", "changed", "fresh")
    return root
