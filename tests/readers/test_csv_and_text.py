import csv
import io

import pytest

from tests.readers.reading import AWKWARD, read, refusal


def table(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("ending", ["\r\n", "\n", "\r"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_cells_stay_text(write, small, delimiter, ending, quoting):
    small()
    rows = [[" ID", "Text ", "n"], *([f"00{i}", text, "1,5"] for i, text in enumerate(AWKWARD))]
    result = read(write("a.csv", table(rows, delimiter=delimiter, lineterminator=ending, quoting=quoting)))
    assert (result.flat, result.ids) == (AWKWARD, [row[0] for row in rows[1:]])
    assert (result.found["delimiter"], result.found["header_row"]) == (delimiter, 1)


def test_the_header_is_the_first_row_that_names_the_text(write):
    result = read(write("a.csv", 'sep=;\nExport, "May";\n\nid;text\n1;a, b\n\n;\n \n2;\nid;text\n3;c;;\n'))
    assert (result.flat, result.numbers, result.found["header_row"]) == (["a, b", "", "c"], [0, 1, 2], 4)
    assert read(write("a.csv", "text,id\na,1\n\ufefftext,id\nb,2\n")).flat == ["a", "b"]
    assert read(write("a.csv", 'text\ntext\n""\n')).flat == ["text", ""]


def test_a_space_after_every_delimiter_belongs_to_it(write):
    result = read(write("a.csv", '"id", "text"\n1, a\n2, " b,\nc"\n'))
    assert (result.flat, result.found["delimiter"]) == (["a", " b,\nc"], ", ")
    assert read(write("a.csv", "id, text\n1,a\n2, b\n")).flat == ["a", " b"]
    assert read(write("a.csv", 'id, text\n1,"a"\n2, b\n')).flat == ["a", "b"]
    assert read(write("a.csv", "id,text\n1, a\n")).flat == [" a"]


def test_tsv_prefers_tabs(write):
    assert read(write("a.tsv", "text\na, b\n")).flat == read(write("a.tsv", "a, b\n"), header=False).flat == ["a, b"]
    assert read(write("a.tsv", "id;text\n1;a, b\n")).flat == ["a, b"]


def test_a_long_cell_and_instructions(write):
    path = write("a.tsv", table([["instruction", "output"], ['"' * 200_000, "o"]], delimiter="\t"))
    assert read(path, unit="example").texts == [['"' * 200_000, "o"]]


def test_without_a_header_columns_go_by_number(write):
    path = write("a.csv", "1;a, b\n2;c\n")
    result = read(path, header=False, text=1, id=0)
    assert (result.flat, result.ids) == (["a, b", "c"], ["1", "2"])
    assert "`text = 0`" in refusal(path, header=False)
    assert "past the last column" in refusal(path, header=False, text=2)
    assert "`header = false`" in refusal(path)
    assert read(write("a.csv", "a\nb\n"), header=False).flat == ["a", "b"]
    assert "Set `delimiter`" in refusal(write("a.csv", "a,b;c\nd,e;f\n"), header=False, text=0)


@pytest.mark.parametrize(("row", "words"), [("3,a,b", "3 cells"), ("3", "1 cell"), ('3,"a" b', "closing quote")])
def test_a_bad_row_is_named_by_its_line(write, small, row, words):
    small(part=20)
    path = write("a.csv", "Title\nid,text\n" + '1,"two\nlines"\n' * 10 + f"{row}\n4,last\n")
    assert "a.csv, line 23:" in refusal(path) and words in refusal(path)
    result = read(path, on_error="skip")
    assert (result.numbers[-2:], result.skipped) == ([9, 11], 1)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('id,text\n1,"cut\nshort', "truncated"),
        ("text,n\na,1\nb", "truncated"),
        ('id,text\n1,"open\n2,b\n3,"c"\n', "cannot be skipped"),
        ("text,text\na,b\n", "two columns are named `text`"),
        ("id;body\n1;a\n", "Fields found: `id`, `body`"),
    ],
)
def test_what_cannot_be_skipped(write, content, words):
    assert words in refusal(write("a.csv", content), on_error="skip")


@pytest.mark.parametrize("chunk", [4, 5, 1000])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_plain_text_splits_three_ways(write, small, ending, chunk):
    small(part=8, chunk=chunk)
    text = "\none\u2028\0\n two \n\n \t\nthree\n"
    data = text.replace("\n", ending)
    assert read(write("a.txt", data)).flat == text.split("\n")[:-1]
    assert read(write("a.txt", data.rstrip())).flat == text.split("\n")[:-1]
    result = read(write("a.txt", data), split_by="blank-line")
    assert (result.flat, result.numbers) == (["one\u2028\0\n two ", "three"], [0, 1])
    assert read(write("a.md", data)).flat == [text]


def test_a_bad_byte_in_a_whole_file_is_named_by_its_line(write):
    assert "a.md, line 3:" in refusal(write("a.md", b"a\r\nb\r\nc\xff\r\n"))


def test_long_cells_leave_the_limit_of_the_csv_module_alone(write):
    text = "a," * 100_000
    assert read(write("a.csv", f'id, text\n1, "{text}"\n')).flat == [text]
    with pytest.raises(csv.Error, match="field limit"):
        next(csv.reader([f'"{text}"']))
