"""Lists, attributes and benchmarks on a web server that listens on loopback."""

import functools
import gzip
import http.server
import shutil
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import open_arm
from stages.files.inputs import RemoteFile
from tests.cleaning.projects import build, prose, records, removed
from tests.projects import cli, write_jsonl

KEYS = """attributes = ["${LISTS}/scores.parquet?token=hush", "${LISTS}/scores.csv"]
where = [{ field = "id", not_in_file = "${LISTS}/blocked.txt.gz" }, { field = "score", min = 1 }]
exclude = ["${LISTS}/copies.jsonl"]
decontaminate = [{ files = ["${LISTS}/eval.jsonl"] }]"""
ARM = """draw = "chunks"
context = 16
mix = [{ source = "web", passes = 1 }]
phases = [{ start = 16, withdraw = ["${LISTS}/takedown.txt"] }]"""
TEXTS = [prose(at) for at in range(8)]


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder that `${LISTS}` serves."""
    folder = tmp_path / "served"
    write_jsonl(folder / "copies.jsonl", records(TEXTS[3:4]))
    write_jsonl(folder / "eval.jsonl", records([prose(4, 20)], "q"))
    pq.write_table(pa.table({"id": ["d0", "d1", "d2", "d3"], "score": [1, 0, 1, 1]}), folder / "scores.parquet")
    (folder / "scores.csv").write_text("id,score\nd4,1\nd5,1\nd6,1\nd7,1\n")
    (folder / "blocked.txt.gz").write_bytes(gzip.compress(b"d2\n"))
    (folder / "takedown.txt").write_text("d5\n")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        monkeypatch.setenv("LISTS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def test_they_give_the_arm_that_local_copies_give(tmp_path, served, monkeypatch):
    build(tmp_path, KEYS, TEXTS, arm=ARM)
    reasons = {id: row["reason"] for id, row in removed(tmp_path).items()}
    assert reasons == {"d1": "where", "d2": "where", "d3": "exclude", "d4": "contaminated"}
    arm = open_arm("main", tmp_path)
    assert len(arm.locked.artifacts.chunks.withdrawn()) == 1
    shown = [cli(tmp_path, "plan", "main", "--batch-size", 1, *form).out for form in ([], ["--json"])]
    stored = [path.read_text() for path in tmp_path.glob("manifests/*/*.json")]
    assert not any("hush" in text or "127.0.0.1" in text for text in [*shown, *stored, str(removed(tmp_path))])
    cli(tmp_path, "verify", "main")

    shutil.rmtree(tmp_path / "artifacts")
    monkeypatch.setenv("LISTS", str(served))
    build(tmp_path, KEYS.replace("?token=hush", ""), arm=ARM)
    assert open_arm("main", tmp_path).digest == arm.digest


def test_a_list_that_goes_during_the_build_is_not_blamed_on_its_encoding(tmp_path, served, monkeypatch):
    def fetch(file, path, fetch=RemoteFile.fetch):
        (served / "blocked.txt.gz").unlink(missing_ok=True)
        return fetch(file, path)

    monkeypatch.setattr(RemoteFile, "fetch", fetch)
    error = build(tmp_path, KEYS, TEXTS, status=2).err
    assert "blocked.txt.gz was removed after it was hashed" in error and "UTF-8" not in error
