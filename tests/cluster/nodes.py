"""Real Ray nodes, started with `ray start` on loopback, in a network namespace where the machine allows one."""

import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.faults.builds import PIPELINE, Job, wait_for

# Ray's own command. Whatever its options, it and its children would look up the route to a public DNS server to learn
# their address. The variable spares the children that, but the command needs it at 1 to join a cluster.
RAY = """
import os
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
import ray._private.services, ray.scripts.scripts
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
ray.util.get_node_ip_address = ray._private.services.get_node_ip_address = lambda address=None: "127.0.0.1"
ray.scripts.scripts.main()
"""
NODE_OPTIONS = [
    "--block",
    "--disable-usage-stats",
    "--node-ip-address=127.0.0.1",
    "--num-cpus=1",
    "--num-gpus=0",
    '--resources={"TPU": 0}',
    "--object-store-memory=80000000",
    # Any free port, so that nodes can share a machine.
    "--min-worker-port=0",
    "--max-worker-port=0",
    "--dashboard-agent-listen-port=0",
]


class Network(ExitStack):
    """Runs commands where there is only loopback."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.prefix = []
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")  # stops a head from asking for cloud metadata
        self.ray_environment = {
            "HOME": str(folder),
            "RAY_AUTH_MODE": "disabled",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "200",
            "RAY_worker_register_timeout_seconds": "600",
        }
        if (
            subprocess.run("unshare -n ip link set lo up && nsenter -V", shell=True, capture_output=True).returncode
            == 0
        ):
            hold = ["unshare", "-n", "sh", "-c", "ip link set lo up && echo up && exec sleep 3600"]
            holder = self.enter_context(Job(hold, folder, {}))
            wait_for(lambda: holder.out, holder)
            self.prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]

    def run(self, command, folder, environment):
        return Job([*self.prefix, *command], folder, {"RAY_TMPDIR": str(self.folder)} | environment)

    @contextmanager
    def start_node(self, options, environment, wrapper=()):
        """Ray gives a node a fixed 30 seconds to start, which an overloaded machine can miss."""
        command = [*wrapper, sys.executable, "-c", RAY, "start", *NODE_OPTIONS, *options]
        for _ in range(3):
            with self.run(command, self.folder, self.ray_environment | {"PYTHONUNBUFFERED": "1"} | environment) as node:
                wait_for(lambda: "Ray runtime started" in node.out or node.poll() is not None)
                if node.returncode is None:
                    yield node
                    return
                failure = node.describe()
        raise AssertionError(failure)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening_addresses(job):
    """Of the TCP sockets that the job's processes listen on, in the kernel's hex."""
    sockets = set()
    for pid in job.living():
        with suppress(OSError):
            sockets.update(path.readlink().name for path in Path(f"/proc/{pid}/fd").iterdir())
    tables = [path.read_text() for path in Path(f"/proc/{job.pid}/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


class Cluster:
    """A head with one CPU. Tests add the other nodes."""

    def __init__(self, network, gate):
        self.network = network
        self.gate = gate
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self.head = network.start_node(["--head", f"--port={port}", "--include-dashboard=false"], gate.environment)

    def add_node(self, environment, wrapper=()):
        return self.network.start_node([f"--address={self.address}"], environment, wrapper)

    def pipeline(self, root, *arguments):
        return self.network.run([*PIPELINE, *arguments, "--ray", self.address], root, self.network.ray_environment)
