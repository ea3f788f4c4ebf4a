"""Files of tokens, from their bytes to their parts. `tests/project/test_raw_tokens.py` builds arms of them."""

import io

import numpy as np
import pyarrow as pa
import pytest

from stages.errors import InputError
from stages.tokenize.raw.files import count_tokens
from stages.tokenize.readers.settings import ReadSettings
from stages.tokenize.request import ShardRequest
from tests.readers.reading import table_bytes


@pytest.fixture
def count(write):
    return lambda content: count_tokens(write("a", content), "a", ShardRequest(read=ReadSettings(unit="tokens")))


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
@pytest.mark.parametrize("twice", ["input_ids", "labels"])
def test_two_columns_of_one_name_are_refused(count, kind, twice):
    table = pa.Table.from_arrays([pa.array([[1, 2]])] * 3, ["input_ids", "labels", twice])
    with pytest.raises(InputError, match=f"two columns are named `{twice}`"):
        count(table_bytes(table, kind))


def test_a_page_that_fails_its_checksum_is_refused(count):
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    content = table_bytes(pa.table({"input_ids": [[0x44434241, 5]]}), "parquet", **options)
    assert count(content) == 2
    with pytest.raises(InputError, match="damaged"):
        count(content.replace(b"ABCD", b"ABCE"))


@pytest.mark.parametrize(("old", "new"), [(b"}", b" "), (b" 'fortran", b"b'fortran")])
def test_a_damaged_npy_header_is_refused(count, old, new):
    with pytest.raises(InputError, match="no array of numbers"):
        count(npy(np.arange(6)).replace(old, new))


def test_a_table_of_empty_rows_is_refused(count):
    with pytest.raises(InputError, match="holds no tokens"):
        count(table_bytes(pa.table({"input_ids": pa.array([[], None], pa.list_(pa.int32()))}), "parquet"))
