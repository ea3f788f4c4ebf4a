"""The kinds of URL, and that their credentials stay out of all that is stored or shown."""

import base64
import functools
import http.server
import subprocess
import sys
import threading

import pytest

from stages.files.urls import without_credentials
from tests.projects import cli, edit_recipe
from tests.remote.helpers import clone, published, read_from
from tests.remote.seaweed import KEY, SECRET


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:secret@bucket/a/*.jsonl", "s3://bucket/a/*.jsonl"),
        ("s3://key:se/c+r@e?t=*@bucket/a", "s3://bucket/a"),
        ("https://token@host/a.csv?sig=1#x", "https://host/a.csv"),
        ("https://u:p@host:8443?sig=a@b", "https://host:8443"),
        ("az://container/a?sv=1&sig=2", "az://container/a"),
        ("${BASE}/a.csv?sig=2", "${BASE}/a.csv"),
        ("${BASE}/a.csv?${TOKEN}", "${BASE}/a.csv"),
        *(
            (same, same)
            for same in (
                "s3://bucket/day=0?/lang=zh/?.csv",
                "s3://bucket/a:b@c/d",
                "http://host:8080/a@v1/b",
                "hf://datasets/org/name@v1/*",
                "data/a?b=c",
            )
        ),
    ],
)
def test_what_counts_as_a_credential(url, shown):
    assert without_credentials(url) == shown


def stored_text(root):
    paths = [*root.glob("manifests/locks/*"), *root.glob("manifests/inputs/*"), *root.glob("artifacts/**/*.json")]
    assert root / "artifacts/digests.json" in paths
    return "".join(path.read_text() for path in paths)


@pytest.mark.parametrize("in_variable", [False, True])
def test_a_login_works_and_is_not_stored(s3, project, monkeypatch, in_variable):
    s3.upload(project / "data")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    url = s3.url.replace("://", f"://{KEY}:{SECRET}@")
    monkeypatch.setenv("CORPUS", url)
    read_from(project, "${CORPUS}" if in_variable else url)
    results = [cli(project, "prepare", "main", "--json"), cli(project, "push", f"{url}/depot", "--json")]
    text = stored_text(project)
    assert ("${CORPUS}" if in_variable else s3.url) + "/web-0.jsonl" in text
    assert not in_variable or s3.url not in text
    text += "".join(result.out + result.err for result in results)
    assert "Secret" not in text and KEY not in text


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://dummy-key:hunter2@bucket/x", "Access to s3://bucket/x"),
        ("s3://bucket/x?token=hunter2", "has a query"),
        ("nowhere://me:hunter2@host/x", "back end"),
    ],
)
def test_no_error_shows_a_credential(s3, built, project, tmp_path, url, cause):
    edit_recipe(project, "data/web-*.jsonl", url.replace("/x", "/x/*"))
    for root, command in (
        (built, ["push", url]),
        (clone(built, tmp_path), ["pull", url]),
        (project, ["prepare", "main"]),
    ):
        result = cli(root, *command, "--json", status=2)
        assert cause in result.err and "hunter2" not in result.out + result.err


@pytest.fixture
def web(tmp_path):
    """A server of `tmp_path` that wants a login and a token, and knows neither ranges nor ETags."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            login = "Basic " + base64.b64encode(b"me:hunter2").decode()
            if self.headers["Authorization"] == login and "token=hunter3" in self.path:
                return super().send_head()
            return self.send_error(403)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://me:hunter2@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_inputs_from_a_web_server(web, built, project):
    edit_recipe(project, "data/chat.jsonl", f"{web}/project/data/chat.jsonl?token=hunter3")
    cli(project, "prepare", "--all")
    assert published(project) == published(built)
    assert "hunter" not in stored_text(project)

    chat = project / "data/chat.jsonl"  # with no ETag, an edit that keeps the size must still show
    chat.write_bytes(chat.read_bytes().replace(b"river", b"rover"))
    assert "chat.jsonl has other content" in cli(project, "prepare", "main", status=1).err

    edit_recipe(project, "hunter3", "hunter4")
    error = cli(project, "prepare", "main", status=2).err
    assert "refused (403)" in error and "hunter" not in error


def test_urls_that_differ_only_in_their_queries_are_not_taken_for_one(web, project):
    url = f"{web}/project/data/chat.jsonl?token=hunter3"
    edit_recipe(project, '"data/chat.jsonl"', f'"{url}&part=1", "{url}&part=2"')
    assert "without their queries" in cli(project, "prepare", "main", status=2).err


def test_pull_from_a_web_server(web, built, tmp_path):
    cli(built, "push", tmp_path / "depot")
    other = clone(built, tmp_path / "other")
    assert "hunter" not in cli(other, "pull", f"{web}/depot?token=hunter3").out
    assert published(other) == published(built)
    assert "only be read" in cli(built, "push", f"{web}/depot", status=2).err


def test_a_file_url_is_an_absolute_path(built, project):
    read_from(project, f"file://{project}/data")
    cli(project, "prepare", "--all")
    assert published(project) == published(built)
    assert not any(str(project) in path.read_text() for path in project.glob("manifests/*/*.json"))


def test_local_files_and_folders_need_no_extra(built, project, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    cli(built, "push", tmp_path / "depot")
    cli(clone(built, tmp_path / "other"), "pull", f"file://{tmp_path}/depot")
    assert "needs the `remote` extra" in cli(built, "push", "s3://bucket/x", status=2).err
    read_from(project, "s3://bucket")
    assert "needs the `remote` extra" in cli(project, "prepare", "main", status=2).err


def test_an_idle_local_prepare_imports_nothing_remote(built):
    code = "import sys; from pipeline.cli import run; assert not run(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "prepare", "main", "--root", built]
    modules = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert "pipeline.project.inputs" in modules and not {"fsspec", "pipeline.transfer", "stages.files.remote"} & set(
        modules
    )
