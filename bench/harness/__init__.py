"""What a benchmark is given: the options, a place for data, and a way to time whole processes. Linux only."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench.harness.measure import CHECKOUT, BenchError, Run, check, measure
from bench.harness.venvs import WORK

__all__ = ["CHECKOUT", "WORK", "Bench", "BenchError", "Run", "check", "contender", "pipeline"]


def pipeline(root: Path, *arguments: object, python: str = sys.executable) -> list[object]:
    return [python, "-m", "pipeline", "--root", root, *arguments]


def contender(name: str, *arguments: object, python: str = sys.executable) -> list[object]:
    return [python, "-m", f"bench.contenders.{name}", *arguments]


@dataclass(frozen=True)
class Bench:
    corpus: Path
    model: Path
    scale: float
    peer_share: float
    repeats: int
    ours_only: bool
    folder: Path  # deleted at the end, unless `--keep` is given

    def data(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder that `make` fills the first time that this name is asked for. Put the size in the name."""
        folder, unfinished = self.folder / name, self.folder / f"{name}.unfinished"
        if not folder.is_dir():
            print(f"[making {name}]", file=sys.stderr)
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            make(unfinished)
            unfinished.rename(folder)
        return folder

    def scratch(self, name: str = "scratch") -> Path:
        """An empty folder."""
        folder = self.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    def time(
        self,
        name: str,
        command: Sequence[object],
        *,
        amount: float = 0,
        before: Callable[[], object] | None = None,
        repeats: int | None = None,
        env: dict[str, str] | None = None,
    ) -> Run:
        """The fastest of some runs, each after `before`. `amount` is the work done, such as bytes of text."""
        runs = []
        for _ in range(repeats or self.repeats):
            if before:
                before()
            os.sync()  # so that nobody waits for the writes of the run before
            runs.append(measure(name, command, amount, env or {}))
        return min(runs, key=lambda run: run.seconds)

    def in_turns(self, *contenders: Callable[["Bench"], Run]) -> list[Run]:
        """The fastest run of each. They take turns, so that a slow minute of the machine falls on all alike."""
        once = replace(self, repeats=1)
        rounds = [[run(once) for run in contenders] for _ in range(self.repeats)]
        return [max(runs, key=lambda run: run.rate) for runs in zip(*rounds, strict=True)]
