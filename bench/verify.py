"""`verify --quick` beside one core that hashes the same files with SHA-256."""

from bench.harness import Bench, check, contender, pipeline
from bench.harness.corpus import ARM, LARGE_BYTES, Text, built_project, enlarged
from bench.harness.report import goal, table
from pipeline.project.folder import Project
from pipeline.project.locked_arm import open_locked


def _compare(bench: Bench, text: Text) -> None:
    root = built_project(bench, text)
    artifacts = open_locked(Project(root), ARM).artifacts.by_place.values()
    pins = {path: pin for artifact in artifacts for path, pin in artifact.files().items()}
    files = [*text.sizes, root / "chat/train.jsonl.gz", *pins]
    size, listing = sum(path.stat().st_size for path in files), bench.scratch() / "files.txt"
    listing.write_text("".join(f"{path}\n" for path in files))
    sides = [
        lambda once: once.time("verify --quick", pipeline(root, "verify", ARM, "--quick", "--json"), amount=size),
        lambda once: once.time("one core", contender("sha256", listing), amount=size),
    ]
    ours, *others = bench.in_turns(*sides[: 1 if bench.ours_only else 2])
    check(ours.output["hashed_bytes"] > 0.99 * size, "`verify --quick` passed over some files")
    table(f"Hashing {size / 1e6:,.0f} MB in {len(files):,} inputs and artifacts", [ours, *others])
    for one_core in others:
        digests = one_core.output
        check(all(digests[str(path)] == pin.sha256 for path, pin in pins.items()), "a digest differs")
        goal("times as fast", ours.rate / one_core.rate, at_least=1.5)


def main(bench: Bench) -> None:
    _compare(bench, enlarged(bench))
    _compare(bench, enlarged(bench, LARGE_BYTES, files=1))
