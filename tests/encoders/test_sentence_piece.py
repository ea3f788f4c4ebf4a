import subprocess
import sys

import pytest
import sentencepiece

from stages.errors import InputError
from stages.tokenize.encoders.canary import CANARY_TEXTS
from stages.tokenize.encoders.settings import Vocabulary, tokenizer_files
from tests.encoders.made import load, rows, write_model

PIECES = [("▁", -2), ("a", -3), ("▁a", -4), ("中", -6)]


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "small.model", PIECES)


def test_canary_is_that_of_0_2_3(shared):
    path = shared / "golden/12k.model"
    encoder = load(path)
    assert rows(encoder, CANARY_TEXTS) == sentencepiece.SentencePieceProcessor(str(path)).encode(list(CANARY_TEXTS))
    # SentencePiece 0.2.1 gives a35c8f8d4e5a4575b9221651828143b50ea59c5b502d0f269909eaeebed3215f.
    assert encoder.canary() == "6d0b0bc97c12cedf94bb8d00724c8113a1b6ba8d72f9779062394be54a3595f7"


def test_bos_and_eos_come_from_the_model_unless_named(model):
    assert load(model).vocabulary == Vocabulary(size=263, bos=1, eos=2, pad=None)
    assert rows(load(model), ["a", ""], wrap=True) == [[1, 4, 2], [1, 2]]
    assert rows(load(model, bos=False), ["a"], wrap=True) == [[4, 2]]
    assert load(model, bos="</s>", eos="<s>", pad="<s>").vocabulary == Vocabulary(size=263, bos=2, eos=1, pad=1)
    with pytest.raises(InputError, match=r"no token '<\\\\s>' to serve as `eos`(.|\n)*Did you mean"):
        load(model, eos="<\\s>")


def test_text_that_spells_a_special_token_is_text(model):
    encoder = load(model)
    [ids] = rows(encoder, ["<s>a</s><unk>"])
    assert not {0, 1, 2} & set(ids)
    assert encoder.decode(ids) == "<s>a</s><unk>"


def test_decoding_and_token_bytes(model):
    encoder, text = load(model), " a 中文\0🙂"
    [ids] = rows(encoder, [text], wrap=True)
    assert encoder.decode(ids) == text
    assert encoder.decode(ids, special=True) == f"<s>{text}</s>"
    assert encoder.decode([]) == ""
    assert b"".join(encoder.token_bytes()[token] for token in ids) == text.encode()


def test_an_old_library_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sentencepiece, "__version__", "0.2.1")
    with pytest.raises(InputError, match="other ids"):
        load(write_model(tmp_path / "m", PIECES, dummy_prefix=True)).canary()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "not a SentencePiece model"),
        (lambda content: content[:-3], "not a SentencePiece model"),
        (lambda content: b"Some notes.\n", "not a SentencePiece model"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
    ],
)
def test_a_broken_file_is_named(model, damage, cause):
    model.write_bytes(damage(model.read_bytes()))
    with pytest.raises(InputError, match=cause) as caught:
        load(model)
    assert model.name in str(caught.value)


def test_files_by_role(model, tmp_path):
    assert tokenizer_files(model) == {"model": model}
    with pytest.raises(InputError, match="does not exist"):
        tokenizer_files(tmp_path / "absent.model")
    with pytest.raises(InputError, match=r"holds no tokenizer\.json"):
        tokenizer_files(tmp_path)


def test_settings_are_light_and_decoding_needs_no_compiler(model):
    script = (
        "import sys; from stages.tokenize.encoders.settings import TokenizerSpec; assert 'numpy' not in sys.modules;"
        "from stages.tokenize.encoders.load import load_encoder;"
        "assert load_encoder(TokenizerSpec(path=sys.argv[1])).decode([4]) == 'a'; assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, model], check=True)
