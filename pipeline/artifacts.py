"""The artifacts of one arm, by stage and source."""

from dataclasses import dataclass, field
from typing import Any

from stages.manifests import EpochsManifest, StreamsManifest, TiersManifest, TokensManifest, WindowsManifest
from stages.store import Artifact

Place = tuple[str, str | None]  # a stage, and a source unless the stage is `epochs`


def describe(place: Place) -> str:
    stage, source = place
    return f"stage `{stage}`" + (f" of `{source}`" if source else "")


@dataclass(frozen=True)
class ArmArtifacts:
    by_place: dict[Place, Artifact[Any]] = field(default_factory=dict)  # in the order of building

    def tokens(self, source: str) -> Artifact[TokensManifest]:
        return self.by_place["tokens", source]

    def windows(self, source: str) -> Artifact[WindowsManifest]:
        """Not in a stream arm."""
        return self.by_place["windows", source]

    def tiers(self, source: str) -> Artifact[TiersManifest]:
        return self.by_place["tiers", source]

    def streams(self, source: str) -> Artifact[StreamsManifest]:
        """Only in a stream arm."""
        return self.by_place["streams", source]

    @property
    def epochs(self) -> Artifact[EpochsManifest]:
        """Not in a stream arm."""
        return self.by_place["epochs", None]
