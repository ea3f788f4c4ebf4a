"""A cold `prepare` of English text with GPT-2's tokenizer under tokenizers 1.0, beside the library alone and
`datasets.map`. The tokenizer comes from the Hugging Face hub."""

import subprocess
from collections.abc import Callable

from bench.harness import Bench, Run, check, contender, pipeline
from bench.harness.corpus import LICENCE, enlarged, project_of, unbuild
from bench.harness.report import goal, note, table
from bench.harness.venvs import python_of, versions

RECIPE = f"""format = 1

[tokenizers.gpt2]
path = "manifests/tokenizer.json"
bos = false
eos = "<|endoftext|>"

[sources.web]
files = ["data/part-*"]
validation = 0.01
{LICENCE}
[arms.gpt2]
tokenizer = "gpt2"
context = 1024
mix = [{{ source = "web" }}]
"""
DOWNLOAD = "import sys, huggingface_hub as hub; hub.hf_hub_download(*sys.argv[1:3], local_dir=sys.argv[3])"


def main(bench: Bench) -> None:
    python, text = python_of("tokenizers-1"), enlarged(bench, source="web-en")
    root = project_of(bench, text, RECIPE)
    tokenizer = root / "manifests/tokenizer.json"
    if not tokenizer.exists():
        done = subprocess.run([python, "-c", DOWNLOAD, "openai-community/gpt2", tokenizer.name, tokenizer.parent])
        check(done.returncode == 0, "GPT-2's tokenizer could not be downloaded")

    title = f"Cold `prepare` of {text.bytes / 1e6:.0f} MB of English in Parquet, with GPT-2's tokenizer"

    def timed(name: str, command: list[object], before: Callable[[], object] | None = None) -> Callable[[Bench], Run]:
        return lambda once: once.time(name, command, amount=text.bytes, before=before)

    def other(program: str, *arguments: object) -> list[object]:
        return contender(program, tokenizer, *arguments, *text.sizes, python=python)

    prepare = timed("prepare", pipeline(root, "prepare", "gpt2", "--json", python=python), lambda: unbuild(root))
    if bench.ours_only:
        table(title, bench.in_turns(prepare))
        return
    ours, *alone, mapped = bench.in_turns(
        prepare,
        timed("encode_batch, its own pool", other("library", "pool")),
        timed("encode_batch, a thread a core", other("library", "threads")),
        timed("datasets.map", other("datasets_map", "document", bench.scratch()), bench.scratch),
    )
    counts = ours.output["sources"]["web"]
    for run in (*alone, mapped):
        check(
            run.output["tokens"] == counts["tokens"] - counts["sequences"], f"{run.name} gave another count of tokens"
        )
    table(title, [ours, *alone, mapped])
    goal("times as long as reading and encoding alone", ours.seconds / min(run.seconds for run in alone), at_most=1.25)
    goal("times as fast as datasets.map", ours.rate / mapped.rate, at_least=1.5)
    note(f"The library's calls, without start-up and reading, took {min(r.output['seconds'] for r in alone):.2f} s.")
    note(versions(python, "tokenizers", "datasets"))
