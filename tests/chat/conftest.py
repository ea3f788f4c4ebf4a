import pytest

from tests.chat.stand_ins import write_stand_in
from tests.encoders.conftest import english, gpt2_folder, smol_folder  # noqa: F401


@pytest.fixture(scope="session")
def stand_in(gpt2_folder, tmp_path_factory):  # noqa: F811
    """A tokenizer folder with GPT-2's vocabulary and the tokens of all of trl's templates."""
    return write_stand_in(gpt2_folder, tmp_path_factory.mktemp("stand-in"))
