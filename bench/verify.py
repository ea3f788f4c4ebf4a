"""`verify --quick` beside one core that hashes the same files with SHA-256."""

from bench.harness import Bench, check, contender, pipeline
from bench.harness.corpus import ARM, LARGE_BYTES, built_project, enlarged
from bench.harness.report import goal, table
from pipeline.opened import open_locked
from pipeline.project import Project


def main(bench: Bench) -> None:
    for text in (enlarged(bench), enlarged(bench, LARGE_BYTES, files=1)):
        root = built_project(bench, text)
        artifacts = open_locked(Project(root), ARM).artifacts.by_place.values()
        pins = {path: pin for artifact in artifacts for path, pin in artifact.files().items()}
        files = [*text.sizes, root / "chat/train.jsonl.gz", *pins]
        size = sum(path.stat().st_size for path in files)
        runs = [bench.time("verify --quick", pipeline(root, "verify", ARM, "--quick", "--json"), amount=size)]
        check(runs[0].output["hashed_bytes"] > 0.99 * size, "`verify --quick` passed over some files")
        if not bench.ours_only:
            listing = bench.scratch() / "files.txt"
            listing.write_text("".join(f"{path}\n" for path in files))
            runs.append(bench.time("one core", contender("sha256", listing), amount=size))
            digests = runs[1].output
            check(all(digests[str(path)] == pin.sha256 for path, pin in pins.items()), "a digest differs")
        table(f"Hashing {size / 1e6:,.0f} MB in {len(files):,} inputs and artifacts", runs)
        if not bench.ours_only:
            goal("times as fast", runs[0].rate / runs[1].rate, at_least=1.5)
