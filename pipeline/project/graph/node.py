"""A node is one stage of one arm: what it reads, what it is asked to do, and what its result has to tell the user.

A node imports its stage only when asked for a request, so that an idle `prepare` loads no NumPy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pipeline.project.artifacts import ArmArtifacts, Place
from pipeline.project.inputs import Inputs
from pipeline.recipe.declared import Declared
from pipeline.recipe.schema import Source
from stages.files.inputs import InputFile
from stages.stage import Stage
from stages.store.artifacts import Store
from stages.store.manifests import Record

if TYPE_CHECKING:
    from stages.tokenize.stage import ShardsByPart
    from stages.tokenize.tokenizer import Tokenizer, TokenizerPin


@dataclass(frozen=True)
class Supplies:
    """What a build hands to a node."""

    inputs: Inputs
    tokenizer: "Tokenizer | None"
    artifacts: ArmArtifacts  # of all the nodes before it
    store: Store
    finished_shards: Callable[[dict[str, int]], dict[str, "ShardsByPart"]]
    locked: bool  # whether the build must match a lock


@dataclass(frozen=True, eq=False)
class Node(ABC):
    STAGE: ClassVar[str]  # a key of `stages.stage.STAGES`
    READS_TOKENS: ClassVar[bool] = False  # the ids themselves, which `verify` otherwise only hashes

    declared: Declared

    @property
    def place(self) -> Place:
        return self.STAGE, None

    def reads(self) -> list["Node"]:
        """The nodes whose artifacts it needs, of any of the arm's sources."""
        return []

    def files(self, inputs: Inputs) -> list[InputFile]:
        """The input files that enter its key."""
        return []

    @abstractmethod
    def request(self, inputs: Inputs, tokenizer: "TokenizerPin | None") -> Record:
        """The settings that decide its bytes, with no name, path or licence."""

    @abstractmethod
    def stage(self, supplies: Supplies) -> Stage[Any]: ...

    def check(self, supplies: Supplies) -> None:  # noqa: B027
        """Refuse a result that the rest of the arm cannot use. Its artifact is in `supplies` by now."""

    def warnings(self, artifacts: ArmArtifacts, inputs: Inputs) -> Iterator[str]:
        """What it allowed but the user should hear of. An idle `prepare` asks too, so read only manifests."""
        yield from ()

    def left_out(self, artifacts: ArmArtifacts) -> dict[str, int | None]:
        """By reason, how much of its source's training files it does not pass on as it stands."""
        return {}


@dataclass(frozen=True, eq=False)
class SourceNode(Node):
    """A stage that runs once for each source."""

    source: str

    @property
    def place(self) -> Place:
        return self.STAGE, self.source

    @property
    def settings(self) -> Source:
        return self.declared.sources[self.source]


def in_build_order(wanted: Iterable[Node]) -> list[Node]:
    """The nodes and all that they read, each once, and after what it reads. Locks list their stages in this order."""
    ordered: dict[Place, Node] = {}

    def add(node: Node) -> None:
        if node.place not in ordered:
            for earlier in node.reads():
                add(earlier)
            ordered[node.place] = node

    for node in wanted:
        add(node)
    return list(ordered.values())
