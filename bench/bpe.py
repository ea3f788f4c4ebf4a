"""A cold `prepare` with real BPE vocabularies, beside gigatoken and `datasets.map` under tokenizers 1.0.

$BENCH_BPE narrows it to some cases, as in `gpt2:english,qwen:chinese`.
"""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from bench.harness import Bench, Run, check, contender, pipeline
from bench.harness.corpus import DISTINCT_ENGLISH, LARGE_BYTES, LICENCE, Text, enlarged, project_of, unbuild
from bench.harness.report import goal, note, table
from bench.harness.venvs import python_of, versions
from bench.harness.vocabularies import EOS, tokenizer_json

VOCABULARIES = ("gpt2", "smollm2", "llama3", "qwen", "mistral")
RECIPE = f"""format = 1

[tokenizers.bpe]
path = "manifests/tokenizer.json"
bos = false
eos = "{EOS}"

[sources.web]
files = ["data/part-*"]
validation = 0.01
{LICENCE}
[arms.bpe]
tokenizer = "bpe"
context = 1024
mix = [{{ source = "web" }}]
"""


def main(bench: Bench) -> None:
    every = ",".join(f"{name}:{language}" for name in VOCABULARIES for language in ("english", "chinese"))
    for case in os.environ.get("BENCH_BPE", every).split(","):
        name, language = case.split(":")
        text = enlarged(bench, LARGE_BYTES, source=DISTINCT_ENGLISH) if language == "english" else enlarged(bench)
        root = project_of(bench, text, RECIPE, name="bpe")
        shutil.copyfile(tokenizer_json(name), root / "manifests/tokenizer.json")
        _compare(
            bench, name, f"Cold `prepare` of {text.bytes / 1e6:.0f} MB of {language.title()} with {name}", root, text
        )
    note(versions(python_of("tokenizers-1"), "tokenizers", "datasets", "gigatoken"))


def _compare(bench: Bench, name: str, title: str, root: Path, text: Text) -> None:
    python, tokenizer = python_of("tokenizers-1"), root / "manifests/tokenizer.json"

    def ours(python: str) -> Callable[[Bench], Run]:
        label = f"prepare, {versions(python, 'tokenizers')} installed"
        command = pipeline(root, "prepare", "bpe", "--json", python=python)
        return lambda once: once.time(label, command, amount=text.bytes, before=lambda: unbuild(root))

    def peer(label: str, program: str, *arguments: object) -> Callable[[Bench], Run]:
        command = contender(program, tokenizer, *arguments, bench.scratch(), *text.sizes, python=python)
        return lambda once: once.time(label, command, amount=text.bytes, before=bench.scratch)

    if bench.ours_only:
        table(title, bench.in_turns(ours(python)))
        return
    contenders = [ours(python), peer("datasets.map", "datasets_map", "document")]
    if name != "smollm2":  # which gigatoken refuses
        contenders.append(peer("gigatoken", "gigatoken_files"))
    runs = bench.in_turns(*contenders, *[ours(sys.executable)] * (name == "gpt2"))
    counts = runs[0].output["sources"]["web"]
    for run in runs[1 : len(contenders)]:
        check(run.output["tokens"] == counts["tokens"] - counts["sequences"], f"{run.name} gave other tokens")
    table(title, runs)
    goal("times as fast as datasets.map", runs[0].rate / runs[1].rate, at_least=2)
    if name == "gpt2":
        goal("times as fast as gigatoken", runs[0].rate / runs[2].rate, at_least=1)
        goal("of the rate under tokenizers 1.0", runs[3].rate / runs[0].rate, at_least=0.9)
