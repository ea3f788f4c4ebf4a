"""The real corpus, enlarged, and projects that read it.

Its documents are repeated, but every line gets a serial number of its own, so no paragraph comes twice and no cache of
whole texts can help a contender. DISTINCT_ENGLISH is large enough to be only shuffled and repeated.
"""

import itertools
import json
import random
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import zstandard

from bench.harness import Bench, Run, pipeline
from bench.harness.english import debian_texts

STANDARD_BYTES = 440e6
LARGE_BYTES = 2e9  # more than a build may hold in memory
ARM = "12k-ep20"
DISTINCT_ENGLISH = "distinct-en"
_FEWEST_BYTES = 12e6  # with less, the smallest pool cannot fill the probe
_ROW_GROUP = 1000  # documents, as in FineWeb

LICENCE = """source = "the test corpus, enlarged"
origin = "written by people"
license = "CC-BY-SA-4.0"
license_url = "https://creativecommons.org/licenses/by-sa/4.0/"
redistribution = "not meant for it"
"""

STANDARD_RECIPE = f"""format = 1

[tokenizers.12k]
path = "manifests/12k.model"

[sources.web]
files = ["data/part-*"]
unit = "paragraph"
validation = 0.01
pools = {{ share = 0.56, divisors = {{ P1 = 1, P5 = 5, P20 = 20 }}, probe = 100 }}
{LICENCE}
[sources.chat]
files = ["chat/train.jsonl.gz"]
unit = "turn"
{LICENCE}
[defaults]
tokenizer = "12k"
context = 128
crop = {{ probability = 0.30, minimum = 8 }}
seed = 1591996171
max_passes = 10000  # chat is not enlarged

[arms.12k-ep20]
epochs = 20
mix = [{{ source = "web", pool = "P20" }}, {{ source = "chat", share = 0.05 }}]

[arms.12k-fresh-s1]
mix = [{{ source = "web", pool = "P1" }}, {{ source = "chat", share = 0.05 }}]
"""


@dataclass(frozen=True)
class Text:
    folder: Path
    sizes: dict[Path, int]  # bytes of text in each file

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values())

    def share(self, share: float, workers: int) -> "Text":
        """The first files, and as many for each worker."""
        count = workers * max(1, round(share * len(self.sizes) / workers))
        return Text(self.folder, dict(itertools.islice(self.sizes.items(), count)))


def real_texts(folder: Path) -> list[str]:
    texts = []
    for path in sorted(folder.iterdir()):
        if path.suffix == ".parquet":
            texts += pq.read_table(path, columns=["text"])["text"].to_pylist()
        else:
            with zstandard.open(path) as file:
                texts += [json.loads(line)["text"] for line in file.read().splitlines()]
    return texts


def _documents(folder: Path) -> Iterator[bytes]:
    if folder.name == DISTINCT_ENGLISH:
        texts = [text.encode() for text in (*real_texts(folder.with_name("web-en")), *debian_texts())]
        random.Random(0).shuffle(texts)
        yield from itertools.cycle(texts)
    serial = itertools.count()
    for lines in itertools.cycle([text.encode().split(b"\n") for text in real_texts(folder)]):
        yield b"\n".join([b"%d %b" % (next(serial), line) for line in lines])


def _row_groups(documents: Iterator[tuple[int, bytes]], size: float) -> Iterator[pa.Table]:
    while size > 0:
        ids, texts = [], []
        for number, text in itertools.islice(documents, _ROW_GROUP):
            ids.append(f"doc-{number}")
            texts.append(text)
            if (size := size - len(text)) <= 0:
                break
        yield pa.table({"id": ids, "text": pa.array(texts, pa.string())})


def _write(path: Path, groups: Iterator[pa.Table]) -> int:
    size = 0
    if path.suffix == ".parquet":
        schema = pa.schema({"id": pa.string(), "text": pa.string()})
        with pq.ParquetWriter(path, schema, compression="zstd") as writer:
            for group in groups:
                writer.write_table(group)
                size += pc.sum(pc.binary_length(group["text"])).as_py()
    else:
        with zstandard.open(path, "wb", cctx=zstandard.ZstdCompressor(threads=-1)) as file:
            for group in groups:
                file.write(msgspec.json.Encoder().encode_lines(group.to_pylist()))
                size += pc.sum(pc.binary_length(group["text"])).as_py()
    return size


def enlarged(
    bench: Bench, size: float = STANDARD_BYTES, *, source: str = "web-zh", files: int = 16, kind: str = "parquet"
) -> Text:
    """About `size` bytes of text, times `--scale`, as `parquet` or `jsonl.zst`. Both kinds get the same records."""
    size = max(_FEWEST_BYTES, size * bench.scale)

    def make(folder: Path) -> None:
        documents = enumerate(_documents(bench.corpus / source))
        names = [f"part-{number:03}.{kind}" for number in range(files)]
        sizes = {name: _write(folder / name, _row_groups(documents, size / files)) for name in names}
        (folder / "sizes.json").write_text(json.dumps(sizes))

    folder = bench.data(f"{source}-{size / 1e6:.0f}MB-{files}-{kind}", make)
    return Text(folder, {folder / name: size for name, size in json.loads((folder / "sizes.json").read_text()).items()})


def project_of(bench: Bench, text: Text, recipe: str = STANDARD_RECIPE, name: str = "project") -> Path:
    """A project whose `data/` is the text. It may have been built before."""

    def make(root: Path) -> None:
        (root / "manifests").mkdir()
        (root / "manifests/recipe.toml").write_text(recipe)
        shutil.copyfile(bench.model, root / "manifests/12k.model")
        (root / "data").symlink_to(text.folder)
        (root / "chat").symlink_to(bench.corpus / "chat-zh")

    return bench.data(f"{name}-{text.folder.name}", make)


def unbuild(root: Path) -> None:
    for built in ("artifacts", "manifests/locks", "manifests/inputs"):
        shutil.rmtree(root / built, ignore_errors=True)


def built_project(bench: Bench, text: Text, arm: str = ARM) -> Path:
    root = project_of(bench, text)
    bench.time("prepare", pipeline(root, "prepare", arm, "--update"), repeats=1)
    return root


def cold_prepare(bench: Bench, name: str, text: Text, *options: object, repeats: int | None = None) -> Run:
    """With no artifact, lock or remembered digest. Compiled kernels stay cached, as after any first run."""
    root = project_of(bench, text)
    command = pipeline(root, "prepare", ARM, "--json", *options)
    return bench.time(name, command, amount=text.bytes, before=lambda: unbuild(root), repeats=repeats)
