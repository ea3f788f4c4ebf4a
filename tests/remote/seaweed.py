"""A real S3 server, SeaweedFS, with all its ports on loopback."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time
from pathlib import Path

KEY, SECRET = "dummy-key", "dummy/Secret+1"
BUCKET = "bucket"
_PARTS = ("master", "volume", "filer", "s3")
_PORTS = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


class Seaweed:
    def __init__(self, folder):
        self.folder = folder
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.process = None

    def start(self):
        """On new ports, with the objects that it had. Another process can take a port first, so it tries again."""
        for _ in range(3):
            self.ports = dict(zip(_PORTS, free_ports(len(_PORTS)), strict=True))
            self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
            self._spawn()
            if self._answers():
                return
            self.kill()
        raise RuntimeError(f"SeaweedFS did not start:\n{(self.folder / 'log').read_text()[-3000:]}")

    def _spawn(self):
        options = self.ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.ip.bind": "127.0.0.1",
            "s3.config": self.folder / "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "master.telemetry": "false",
            "master.electionTimeout": "500ms",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 20,
            "volume.minFreeSpace": 0,
        }
        command = ["weed", "-logtostderr", "server", "-s3", *(f"-{key}={value}" for key, value in options.items())]
        with (self.folder / "log").open("wb") as log:
            environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # one volume, and not seven
            self.process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)

    def _answers(self):
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", self.ports["s3.port"])).close()
                self.files = self._client()
                if not self.files.exists(BUCKET):
                    self.files.mkdir(BUCKET)
                # With its first volume it starts 15 seconds of warming up, in which writes side by side fail.
                for name in ("first", "ready"):
                    self.files.pipe_file(f"{BUCKET}/{name}", b"x" * 4096)
                return True
            time.sleep(0.1)
        return False

    def _client(self):
        import s3fs

        return s3fs.S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=self.endpoint,
            config_kwargs={"retries": {"max_attempts": 5}},  # a new server may answer before its volume does
            use_listings_cache=False,
            skip_instance_cache=True,
        )

    def touch(self, urls):
        """Make empty objects through the server's own interface, which is quicker than S3."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.ports["filer.port"])) as filer:
            for url in urls:
                filer.request("PUT", url.replace("s3://", "/buckets/"), b"")
                response = filer.getresponse()
                assert response.status == 201, response.read()
                response.read()

    def kill(self):
        self.process.kill()
        self.process.wait()
        for part in _PARTS:  # no option moves these
            Path(f"/tmp/seaweedfs-{part}-grpc-{self.ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)
