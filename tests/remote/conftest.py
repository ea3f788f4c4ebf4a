import os
import secrets
import shutil
import socket
from dataclasses import dataclass

import pytest

from tests.projects import cli, make_project
from tests.remote.seaweed import BUCKET, KEY, SECRET, Seaweed


@pytest.fixture(scope="package", autouse=True)
def no_real_account():
    """Whatever account this machine has, no test can reach it or a metadata service."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
            yield os.environ["AWS_ENDPOINT_URL"]


@pytest.fixture(scope="package")
def server(no_real_account, tmp_path_factory):
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `weed` on PATH: see docs/contributing.md")
    seaweed = Seaweed(tmp_path_factory.mktemp("seaweed"))
    try:
        seaweed.start()
        yield seaweed
    finally:
        seaweed.kill()


@dataclass
class Place:
    """A new folder in the server's bucket."""

    server: Seaweed
    patch: pytest.MonkeyPatch
    url: str
    dead_endpoint: str

    def connect(self):
        if self.server.process.poll() is not None:
            self.server.start()
        self.files = self.server.files
        self._use(self.server.endpoint)

    def disconnect(self):
        self._use(self.dead_endpoint)

    def _use(self, endpoint):
        import fsspec

        self.patch.setenv("AWS_ENDPOINT_URL", endpoint)  # for other processes
        self.patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})  # fsspec keeps a client for each

    def upload(self, folder):
        paths = [path for path in folder.rglob("*") if path.is_file()]
        self.files.pipe({f"{self.url}/{path.relative_to(folder)}": path.read_bytes() for path in paths})


@pytest.fixture
def s3(server, monkeypatch, no_real_account):
    place = Place(server, monkeypatch, f"s3://{BUCKET}/{secrets.token_hex(4)}", no_real_account)
    place.connect()
    return place


@pytest.fixture
def requests(monkeypatch):
    """The names of the S3 operations that are called."""
    import s3fs

    called, original = [], s3fs.S3FileSystem._call_s3

    async def call(self, method, *arguments, **options):
        called.append(method)
        return await original(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", call)
    return called


@pytest.fixture(scope="package")
def built(tmp_path_factory):
    """The small project, built from local files. Tests leave it as it is."""
    root = make_project(tmp_path_factory.mktemp("built"))
    cli(root, "prepare", "--all")
    return root
