"""Streaming rows of 2,048 from SeaweedFS on loopback, through a cache of a tenth of the rows, in one process.

The tokens are synthetic. The peers get the same rows in files of the same size, in litdata's format, and check no
digest. It needs `weed` on PATH.
"""

import dataclasses
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np

from bench.contenders.bucket_loaders import ARM, BATCH, CONTEXT, ROWS_PER_FILE
from bench.harness import Bench, Run, check, contender, pipeline
from bench.harness.report import goal, note, table
from bench.harness.venvs import python_of, versions
from pipeline import open_arm
from tests.projects import LICENCE
from tests.remote.seaweed import BUCKET, KEY, SECRET, Seaweed

FILES = 200  # 840 MB
EOS, DOCUMENT_TOKENS = 0, 700
PEERS = {"litdata": "litdata, TokensLoader", "zephon": "Zephon"}
RECIPE = f"""format = 1

[sources.raw]
files = ["tokens.bin"]
unit = "tokens"
eos_id = {EOS}
{LICENCE}
[arms.{ARM}]
draw = "chunks"
spool = true
context = {CONTEXT}
mix = [{{ source = "raw", passes = 1 }}]
"""


def _make_project(bench: Bench, root: Path, files: int) -> None:
    (root / "manifests").mkdir()
    (root / "manifests/recipe.toml").write_text(RECIPE)
    rng = np.random.default_rng(0)
    with (root / "tokens.bin").open("wb") as file:
        for _ in range(files):
            tokens = rng.integers(1, 50_000, ROWS_PER_FILE * CONTEXT, np.uint16)
            tokens[DOCUMENT_TOKENS - 1 :: DOCUMENT_TOKENS] = tokens[-1] = EOS
            tokens.tofile(file)
    bench.time("prepare", pipeline(root, "prepare", ARM), repeats=1)
    with (root / "rows.bin").open("wb") as file:
        for batch in open_arm(ARM, root).batches(BATCH, style="hf"):
            batch["input_ids"].astype(np.uint16).tofile(file)


def _environment(server: Seaweed) -> dict[str, str]:
    """So that no client looks anywhere else for an endpoint or for credentials."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ALLOW_HTTP": "true",
        **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        **dict.fromkeys(("AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"), server.endpoint),
    }


def main(bench: Bench) -> None:
    if not shutil.which("weed"):
        note("`bucket` is left out, since `weed` is not on PATH: see docs/contributing.md")
        return
    files = max(round(FILES * bench.scale), 100)  # so that the cache holds ten
    root = bench.data(f"bucket-{files}", lambda folder: _make_project(bench, folder, files))
    server = Seaweed(bench.data(f"seaweed-{files}", lambda folder: None))
    server.start()
    try:
        _measure(bench, root, server)
    finally:
        server.kill()


def _measure(bench: Bench, root: Path, server: Seaweed) -> None:
    env, rows = _environment(server), np.memmap(root / "rows.bin", np.uint16, "r").reshape(-1, CONTEXT + 1)
    right_sum = rows[:, 0].sum(dtype=np.int64) + rows[:, -1].sum(dtype=np.int64)
    bench.time("push", pipeline(root, "push", f"s3://{BUCKET}/ours"), repeats=1, env=env)

    def stream(bench: Bench, name: str, kind: str, *step: int, **python: str) -> Run:
        clone = bench.scratch()
        shutil.copytree(root / "manifests", clone / "manifests")
        url = f"s3://{BUCKET}/{'ours' if kind == 'ours' else 'peers'}"
        command = contender(
            "bucket_loaders",
            kind,
            url,
            clone if kind == "ours" else clone / "cache",
            rows.nbytes // 10,
            *step,
            **python,
        )
        run = bench.time(name, command, repeats=1, env=env)
        if step:
            return run
        loop = run.output
        check((loop["rows"], loop["sum"]) == (len(rows), right_sum), f"{name} served other rows")
        return dataclasses.replace(run, amount=rows.size, seconds=loop["seconds"], cpu_seconds=loop["cpu_seconds"])

    contenders = [partial(stream, name="ours", kind="ours")]
    if not bench.ours_only:
        python = python_of()
        if not (root / "litdata").exists():
            bench.time("litdata's writer", contender("bucket_loaders", "write", root, python=python), repeats=1)
        if not server.files.exists(f"{BUCKET}/peers/index.json"):
            server.files.put(f"{root}/litdata/", f"{BUCKET}/peers/", recursive=True, batch_size=4)
        contenders += [partial(stream, name=name, kind=kind, python=python) for kind, name in PEERS.items()]
    ours, *peers = bench.in_turns(*contenders)
    table(f"One pass over {rows.nbytes / 1e6:.0f} MB of rows in a bucket", [ours, *peers], unit="million tokens/s")
    if peers:
        goal("times litdata's rate", ours.rate / peers[0].rate, at_least=1)
        note(versions(python, *PEERS))
    goal("bytes fetched for each byte of rows", ours.output["fetched"] / rows.nbytes, at_most=1.1)
    steps = len(rows) // BATCH
    firsts = [stream(bench, "the first batch", "ours", step) for step in (0, steps // 2, steps - 1)]
    goal("seconds from Python's start to a first batch, at worst", max(run.seconds for run in firsts), at_most=3)
    note(f"of which after the imports: {max(run.output['seconds'] for run in firsts):.2f}")
