"""A cold `prepare` beside a plain build of the same bytes, and beside peers that only tokenize the same text."""

import hashlib
import json
from pathlib import Path

import sentencepiece

from bench.harness import Bench, Run, check, contender
from bench.harness.corpus import ARM, Text, cold_prepare, enlarged, project_of
from bench.harness.report import goal, note, table
from bench.harness.venvs import python_of, versions
from pipeline.executors import core_count
from pipeline.opened import open_locked
from pipeline.project import Project
from stages.shards import shards_of


def _tokens_digest(root: Path, source: str) -> str:
    digest = hashlib.sha256()
    for shard in shards_of(open_locked(Project(root), ARM).artifacts.tokens(source)):
        digest.update(shard.array("tokens.npy").data)
    return digest.hexdigest()


def _as_tokenizer_json(model: Path, path: Path) -> None:
    """The same Unigram model for the `tokenizers` library, which gives nearly the same ids."""
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(model))
    vocabulary = [[pieces.id_to_piece(token), pieces.get_score(token)] for token in range(pieces.get_piece_size())]
    layout = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
        "model": {"type": "Unigram", "unk_id": pieces.unk_id(), "vocab": vocabulary, "byte_fallback": True},
    }
    path.write_text(json.dumps(layout))


def _plain(bench: Bench, text: Text, ours: Run) -> Run:
    root = project_of(bench, text)
    plain = bench.time("plain build", contender("plain", root, bench.scratch()), amount=text.bytes, repeats=1)
    tokens = {source: _tokens_digest(root, source) for source in ("web", "chat")}
    check(plain.output["tokens"] == tokens, "the plain build gave other tokens")
    check(plain.output["maps"] == [epoch["sha256"] for epoch in ours.output["epochs"]], "the maps differ")
    return plain


def _peers(bench: Bench, text: Text, tokens: int) -> list[Run]:
    converted = (
        bench.data("converted", lambda folder: _as_tokenizer_json(bench.model, folder / "12k.json")) / "12k.json"
    )
    less = text.share(bench.peer_share, core_count())

    def run(name: str, part: Text, program: str, *arguments: object, venv: str = "peers") -> Run:
        out = bench.scratch()
        command = contender(program, *arguments, out, *part.sizes, python=python_of(venv))
        if part.bytes < text.bytes:
            name += f", on {part.bytes / 1e6:.0f} MB"
        env = {"TOKENIZERS_PARALLELISM": "false", "TMPDIR": str(bench.scratch("tmp"))}
        result = bench.time(name, command, amount=part.bytes, repeats=1, env=env)
        # Without BOS and EOS around each paragraph there are 4% fewer.
        found, expected = result.output["tokens"], tokens * part.bytes / text.bytes
        check(0.9 < found / expected < 1.1, f"{name} gave {found:,} tokens, and about {expected:,.0f} are right")
        return result

    return [
        run("datasets.map, SentencePiece", text, "datasets_map", bench.model, "paragraph"),
        run("datasets.map, tokenizers 1.0", text, "datasets_map", converted, "paragraph", venv="tokenizers-1"),
        run("litdata optimize, SentencePiece", text, "litdata_optimize", bench.model),
        run("datatrove, tokenizers 0.23", less, "datatrove_tokenizer", converted),
    ]


def main(bench: Bench) -> None:
    text = enlarged(bench)
    title = f"Cold `prepare {ARM}` of {text.bytes / 1e6:.0f} MB of text in {len(text.sizes)} Parquet files"
    ours = cold_prepare(bench, "prepare", text)
    if bench.ours_only:
        table(title, [ours])
    else:
        plain, peers = _plain(bench, text, ours), _peers(bench, text, ours.output["sources"]["web"]["tokens"])
        table(title, [ours, plain, *peers])
        goal("times as fast as the plain build, whose tokens and maps are the same", ours.rate / plain.rate, at_least=4)
        goal("times as fast as the fastest peer", ours.rate / max(peer.rate for peer in peers), at_least=4)
        note("The peers only tokenize. With `tokenizers` they get a converted model, and nearly the same ids.")
        if bench.peer_share < 1:
            note("datatrove ran on less text. Rates are compared, so its start-up weighs more than it would on all.")
        note(versions(python_of(), "datasets", "litdata", "datatrove", "sentencepiece", "tokenizers", "torch"))
    note("Our stages: " + ", ".join(f"{s['stage']} {s['seconds']:.2f} s" for s in ours.output["stages"]))
