"""A chunk arm over a trillion tokens in 200,000 shards: its two stages, and the time from nothing to a batch.

The manifests are synthetic and of full size, and so is the digest cache. Every shard's folder is a link to one real
shard of 5 million tokens in 5,000 documents, so reads come from the page cache. One in 20 has a held-out document.
"""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bench.harness import Bench, check, contender
from bench.harness.report import goal, note, table
from bench.harness.synthetic import LICENCE
from pipeline.executors.pools import Threads
from pipeline.project.artifacts import ArmArtifacts
from pipeline.project.folder import Project
from pipeline.project.graph.node import Supplies
from pipeline.project.inputs import SourceInputs
from pipeline.project.kind import kind_of
from pipeline.project.lock import write_lock
from pipeline.recipe.globs import Roots
from stages.stage import Work
from stages.store import npy, shards
from stages.store.artifacts import Store
from stages.store.manifests import Manifest, ShardEntry, TiersManifest, TokensManifest
from stages.store.pins import FORMAT, Pin, digest_of, pin_file, stamp_of
from stages.store.views import MANIFEST, Artifact, Tiers, view_of
from stages.tiers.settings import VALIDATION

SHARDS = {"web": 140_000, "code": 40_000, "maths": 20_000}
SHARD_TOKENS, SHARD_DOCUMENTS = 5_000_000, 5_000
BATCH = 256
ARM = """[arms.large]
draw = "chunks"
context = 2048
targets = {targets}
mix = [{{ source = "web", weight = 7 }}, {{ source = "code", weight = 2 }}, {{ source = "maths", weight = 1 }}]
[[arms.large.phases]]
start = {change}
skip = 4_000_000
mix = [{{ source = "web", weight = 1 }}, {{ source = "maths", weight = 1 }}]
"""


def _real_shard(folder: Path) -> dict[str, Pin]:
    documents = np.zeros(SHARD_DOCUMENTS, shards.DOCUMENT)
    documents["sequences_end"] = np.arange(1, SHARD_DOCUMENTS + 1)
    arrays = {
        shards.TOKENS: np.random.default_rng(0).integers(1, 50_000, SHARD_TOKENS, np.uint16),
        shards.OFFSETS: np.linspace(0, SHARD_TOKENS, SHARD_DOCUMENTS + 1, dtype=np.uint64),
        shards.DOCUMENTS: documents.view("<u8"),
        shards.IDS: np.empty(0, np.uint8),
    }
    folder.mkdir()
    for name, array in arrays.items():
        (folder / name).write_bytes(npy.header(array.dtype, len(array)) + array.tobytes())
    (folder / MANIFEST).write_text("{}")
    return {path.name: pin_file(path) for path in folder.iterdir()}


def _published(store: Store, stage: str, build: Any) -> Artifact[Any]:
    with store.draft() as draft:
        manifest: Manifest = build(draft)
        pin = draft.seal(manifest)
        return view_of(store.publish(draft, stage, pin.sha256[:32]), manifest, pin)


def _source(store: Store, name: str, count: int, real: Path, files: dict[str, Pin]) -> dict[Any, Artifact[Any]]:
    documents = dict.fromkeys(["records", "documents", "sequences"], SHARD_DOCUMENTS)
    counts = documents | {"characters": 4 * SHARD_TOKENS, "tokens": SHARD_TOKENS, "largest_id": 49_999}
    inputs = [digest_of([name, number]) for number in range(-(-count // 10))]
    entries = [
        ShardEntry(key=f"{inputs[n // 10][:32]}-{n % 10}", input=n // 10, counts=counts, files=files)
        for n in range(count)
    ]
    for entry in entries:
        store.folder("shards", entry.key).symlink_to(real)
    header: dict[str, Any] = {"format": FORMAT, "revision": 1, "request": {}, "inputs": inputs}
    totals = {key: value * count for key, value in counts.items()} | {"largest_id": 49_999}
    tokens = TokensManifest(**header, counts=totals, files={}, shards=entries, found=[{}] * len(inputs))

    def tiers(draft: Any) -> TiersManifest:
        array = np.ones(count * SHARD_DOCUMENTS, np.uint8)
        array[7 :: 20 * SHARD_DOCUMENTS] = VALIDATION
        pins = {Tiers.BY_DOCUMENT: draft.write(Tiers.BY_DOCUMENT, array)}
        return TiersManifest(**header, counts={}, files=pins, documents_by_tier={}, characters_by_tier={})

    return {
        ("tokens", name): _published(store, "tokens", lambda _: tokens),
        ("tiers", name): _published(store, "tiers", tiers),
    }


def _make(scale: float, root: Path) -> None:
    counts = {name: max(round(count * scale), 20) for name, count in SHARDS.items()}
    total = sum(counts.values()) * SHARD_TOKENS
    sources = "".join(f'[sources.{name}]\nfiles = ["{name}/*"]\nunit = "tokens"\n{LICENCE}' for name in SHARDS)
    (root / "manifests").mkdir()
    (root / "manifests/recipe.toml").write_text(
        f"format = 1\n{sources}" + ARM.format(targets=total, change=total * 9 // 10)
    )
    project = Project(root)
    store, files, artifacts = project.store, _real_shard(root / "shard"), ArmArtifacts()
    (store.root / "shards").mkdir(parents=True)
    for name, count in counts.items():
        artifacts.by_place.update(_source(store, name, count, Path("../../shard"), files))

    kind, seconds = kind_of(project.recipe.declare("large")), {"streams": 0.0, "chunks": 0.0}
    inputs = {name: SourceInputs([], [], [], Roots([]), []) for name in SHARDS}
    supplies = Supplies(inputs, None, artifacts, store, dict, False)  # type: ignore[arg-type]
    for node in (node for node in kind.nodes if node.STAGE in seconds):
        started = time.perf_counter()
        stage = node.stage(supplies)
        artifacts.by_place[node.place] = _published(store, node.STAGE, lambda d, s=stage: s.build(Work(d, Threads(1))))
        seconds[node.STAGE] += time.perf_counter() - started
    write_lock(project, kind.lock(None, dict.fromkeys(SHARDS, "0"), artifacts))
    (root / "seconds.json").write_bytes(msgspec.json.encode(seconds))


def _write_digest_cache(root: Path) -> None:
    """As `prepare` would have left it."""
    real = {path.name: (stamp_of(path), pin_file(path)) for path in (root / "shard").iterdir()}
    folder = f"{root}/artifacts/shards"
    known = {f"{folder}/{key}/{name}": entry for key in os.listdir(folder) for name, entry in real.items()}
    known |= {str(path): (stamp_of(path), pin_file(path)) for path in root.glob("artifacts/streams/*/*.npy")}
    (root / "artifacts/digests.json").write_bytes(msgspec.json.encode(known, order="sorted"))


def main(bench: Bench) -> None:
    root = bench.data(f"trillion-{bench.scale:g}", partial(_make, bench.scale))
    first = partial(bench.time, command=contender("first_batch", root, "large", BATCH))
    _write_digest_cache(root)
    known = first("shards that `prepare` or `pull` has checked here")
    later = bench.time("later steps", contender("first_batch", root, "large", BATCH, "more"), repeats=1)
    unknown = first(
        "shards that must be hashed", before=lambda: (root / "artifacts/digests.json").unlink(missing_ok=True)
    )
    check(known.output["receipt"] == unknown.output["receipt"], "two processes served other rows")
    shown = f"{sum(SHARDS.values()) * bench.scale:,.0f} shards"
    table(f"From the start of Python to the last batch of {BATCH} rows, in {shown}", [known, unknown], ratios=False)
    rate = later.output["rows"] / later.output["seconds"]
    seconds = msgspec.json.decode((root / "seconds.json").read_bytes())
    note(f"The order's stage took {seconds['chunks']:.2f} s, and listing the kept runs {seconds['streams']:.1f} s.")
    note(f"100 more steps, nearly every row in a new shard: {rate:,.0f} rows/s, in {later.private >> 20:,} MiB.")
    goal("seconds to the first batch", known.seconds, at_most=5)
    goal("GiB resident at the peak", known.resident / 2**30, at_most=1)
