"""Running one command as a process, with its time and the peak memory of its whole process tree."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
_SAMPLE_SECONDS = 0.05
_ENVIRONMENT = {
    "PYTHONDONTWRITEBYTECODE": "",  # or a checkout is compiled anew at each start, which an install is not
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class BenchError(Exception):
    """A contender failed, or its output is wrong."""


def check(condition: object, complaint: str) -> None:
    if not condition:
        raise BenchError(complaint)


@dataclass(frozen=True)
class Run:
    name: str
    amount: float
    seconds: float
    cpu_seconds: float
    private: int  # peak anonymous bytes of the tree; a page that forked workers share counts in each
    resident: int  # the same with mapped files, which the kernel can drop
    stdout: str

    @property
    def rate(self) -> float:
        return (self.amount or 1) / self.seconds

    @property
    def output(self) -> dict[str, Any]:
        """The JSON object that ends its output."""
        return json.loads(self.stdout[self.stdout.rfind("\n{") + 1 :])


def _status(pid: int, *fields: str) -> list[int]:
    """Zeros for a process that has ended."""
    try:
        text = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        text = ""
    return [int(found[1]) if (found := re.search(rf"^{field}:\s*(\d+)", text, re.M)) else 0 for field in fields]


def _memory(root: int, parents: dict[int, int]) -> tuple[int, int]:
    """`parents` is kept between calls, so that only new processes are looked up."""
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - parents.keys():
        (parents[pid],) = _status(pid, "PPid")
    tree = [root]
    for member in tree:
        tree += [pid for pid, parent in parents.items() if parent == member]
    private, resident = map(sum, zip(*(_status(pid, "RssAnon", "VmRSS") for pid in tree), strict=True))
    return private << 10, resident << 10


def measure(name: str, command: Sequence[object], amount: float, env: dict[str, str]) -> Run:
    samples, finished = [(0, 0)], threading.Event()

    def sample(pid: int) -> None:
        parents: dict[int, int] = {}
        while not finished.wait(_SAMPLE_SECONDS):
            samples.append(_memory(pid, parents))

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        with subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=err, cwd=CHECKOUT, env=os.environ | _ENVIRONMENT | env
        ) as process:
            threading.Thread(target=sample, args=[process.pid], daemon=True).start()
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            finished.set()
        out.seek(0)
        err.seek(0)
        check(status == 0, f"{name} exited {os.waitstatus_to_exitcode(status)}:\n{err.read()[-3000:]}")
        private, resident = map(max, zip(*samples, strict=True))
        return Run(name, amount, seconds, usage.ru_utime + usage.ru_stime, private, resident, out.read())
