"""Environments for contenders, so that no peer is a dependency. `bench/NAME.txt` pins `bench/.work/NAME`."""

import subprocess
import sys

from bench.harness.measure import CHECKOUT, check
from stages.store.file_lock import file_lock

WORK = CHECKOUT / "bench" / ".work"


def python_of(name: str = "peers") -> str:
    """The interpreter of an environment, which is made on first use and again when its pins change."""
    pins, folder = CHECKOUT / "bench" / f"{name}.txt", WORK / name
    python, installed = folder / "bin" / "python", folder / pins.name
    WORK.mkdir(exist_ok=True)
    with file_lock(WORK / f"{name}.lock", if_busy=lambda: None):
        if not installed.is_file() or installed.read_bytes() != pins.read_bytes():
            print(f"[installing bench/{pins.name}]", file=sys.stderr)
            for command in ([sys.executable, "-m", "venv", folder], [python, "-m", "pip", "install", "-qr", pins]):
                done = subprocess.run(list(map(str, command)), cwd=CHECKOUT, stdout=sys.stderr)
                check(done.returncode == 0, f"bench/{pins.name} could not be installed")
            installed.write_bytes(pins.read_bytes())
    return str(python)


def versions(python: str, *packages: str) -> str:
    code = "import sys, importlib.metadata as m; print(', '.join(f'{p} {m.version(p)}' for p in sys.argv[1:]))"
    return subprocess.check_output([python, "-c", code, *packages], text=True).strip()
