"""Chooses the executor of each stage. Each kind of executor starts when first needed, and then serves the command."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from pipeline.executors.pools import Engine
from stages.stage import Executor
from stages.store.artifacts import Store


@dataclass(frozen=True)
class Workers:
    engine: Engine
    store: Store
    resources: ExitStack  # stops them
    _started: dict[bool, Executor] = field(default_factory=dict)

    def for_stage(self, input_bytes: int, wants_processes: bool) -> Executor:
        kind = self.engine.uses_processes(input_bytes, wants_processes)
        if kind not in self._started:
            executor = self.engine.open(self.store, input_bytes, wants_processes)
            self._started[kind] = self.resources.enter_context(executor)
        return self._started[kind]
