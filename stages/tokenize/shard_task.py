"""The tokenize task: one part of one file in, one published shard out. Memory is a small multiple of the part."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stages.files.inputs import InputFile
from stages.stage import header, key_of
from stages.store.artifacts import Store
from stages.store.manifests import ShardManifest
from stages.store.views import Artifact
from stages.tokenize.raw import parts as raw_parts
from stages.tokenize.raw.files import CutTokens
from stages.tokenize.request import ShardRequest
from stages.tokenize.scheduling import FileJob
from stages.tokenize.shard_content import ShardContent
from stages.tokenize.tokenizer import Tokenizer


@dataclass(frozen=True)
class EncodeFile:
    """Called with each part of one file."""

    request: ShardRequest
    file: InputFile
    tokenizer: Tokenizer | None
    store: Store
    revision: int
    index: InputFile | None = None  # Megatron's

    @cached_property
    def header(self) -> dict[str, Any]:
        return header(self.revision, self.request, [self.file.pin.sha256])

    @cached_property
    def key(self) -> str:
        """A shard's key is this, a hyphen and the number of its part."""
        return key_of("shards", self.header)

    def job(self, done: frozenset[int]) -> FileJob[Artifact[ShardManifest]]:
        cutter = None if self.tokenizer else CutTokens(self.request, self.index, self.revision)
        return FileJob(self.file, self.request.read, self, done, cutter)

    def __call__(self, part: Any) -> Artifact[ShardManifest]:
        content = self._content_of(part)
        self.file.check_unchanged()
        with self.store.draft() as draft:
            manifest = ShardManifest(
                **self.header,
                part=part.index,
                last=part.last,
                found=content.found[0],
                counts=content.manifest_counts(),
                files=content.write(draft),
            )
            pin = draft.seal(manifest)
            return Artifact(self.store.publish(draft, "shards", f"{self.key}-{part.index}"), manifest, pin)

    def _content_of(self, part: Any) -> ShardContent:
        if self.tokenizer is None:
            return raw_parts.content_of(part, self.request.eos_id, self.revision)
        encoder, unit = self.tokenizer.encoder(), self.request.read.unit
        content = ShardContent(encoder.dtype, masked=unit == "example")
        if unit == "example":
            from stages.tokenize.fill_examples import fill_with_examples

            fill_with_examples(content, part, encoder, self.request, self.revision)
        else:
            from stages.tokenize.fill_text import fill_with_text

            fill_with_text(content, part, encoder, unit)
        return content
