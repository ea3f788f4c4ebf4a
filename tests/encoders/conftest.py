import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import zstandard
from huggingface_hub import hf_hub_download, try_to_load_from_cache


def download(hub_id):
    names = ("tokenizer.json", "tokenizer_config.json")
    files = [try_to_load_from_cache(hub_id, name) or hf_hub_download(hub_id, name) for name in names]
    return Path(files[0]).parent


@pytest.fixture(scope="session")
def gpt2_folder():
    return download("openai-community/gpt2")


@pytest.fixture(scope="session")
def smol_folder():
    return download("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def english(shared):
    with zstandard.open(shared / "corpus/web-en/part-0.jsonl.zst", "rb") as stream:
        return [json.loads(line)["text"] for line in stream.read().split(b"\n") if line]


@pytest.fixture(scope="session")
def pythia_folder():
    return download("EleutherAI/pythia-70m")


@pytest.fixture(scope="session")
def chinese(shared):
    return pq.read_table(shared / "corpus/web-zh/part-0.parquet")["text"].to_pylist()
