import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout with the real corpus and its expected results."""
    if not (SHARED / "corpus").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the real corpus in ../shared")
    return SHARED
