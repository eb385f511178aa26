import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewdiv.errors import InputError
from fewdiv.own_data.factors import factor_of
from fewdiv.own_data.table import LabelTable, _parse, read_table, table_of

CLEAN = "file,pose,size\na.png,côté,1.5\nb.png,up,\nc.png,côté,0.25\n"
EXPECTED = {"pose": (("côté", "up"), [0, 1, 0]), "size": (("0.25", "1.5"), [1, -1, 0])}


def levels(table, column, bins=None, keep_case=False):
    factor, values = factor_of(table, column, bins, keep_case)
    return factor.levels, values.tolist()


def read(tmp_path, content):
    (tmp_path / "labels").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(tmp_path / "labels", ["pose"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("1.", "1,").replace("0.", "0,").encode("cp1252"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=,\nFaces, by pose; and size,,\n\n" + CLEAN.replace("\n", ",,\n,,\n\n"),
        CLEAN.replace(",", " ,\u00a0").upper(),
        CLEAN.replace("up,", "up,NA").replace("1.5", '"1.50"').replace("é", "e\u0301", 1),
        CLEAN.replace("b.png", "# second batch\nfile,pose,size\nb.png"),
        gzip.compress(CLEAN.encode(), mtime=0),
        pd.read_csv(io.StringIO(CLEAN)).to_csv(),
        pd.read_csv(io.StringIO(CLEAN)).set_index("file").to_parquet(),
    ],
    ids=range(12),
)
def test_tables_as_people_save_them(tmp_path, content):
    table = read(tmp_path, content)
    assert [cell.lower() for cell in table.columns["file"]] == ["a.png", "b.png", "c.png"]
    assert {column: levels(table, column) for column in EXPECTED} == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1.5", "1,5"), "Line 2 of .* has 4 cells .* quotes"),
        (CLEAN[:-8], "Line 4 of .* has 2 cells .* cut off"),
        (CLEAN.replace("size", "Pose"), "2 columns called 'pose'"),
        (CLEAN.replace("1.5", '"1.5'), "A quote opens on line 2 of"),
        (CLEAN.replace("côté", '"'), "A quote opens on line 2 of"),
        ("file,pose\n", "no rows of labels"),
        (b"PK\x03\x04 a workbook", "Save the labels as CSV"),
        (b"PAR1 and no more", "cut off or damaged"),
        ("<html>Sign in</html>", "web page"),
    ],
)
def test_bad_tables(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_quoted_cell_may_hold_lines_of_prose(tmp_path):
    table = read(tmp_path, CLEAN.replace("up", '"up, or\nleft, or, perhaps, down"'))
    assert table.columns["pose"] == ["côté", "up, or left, or, perhaps, down", "côté"]


WORDS = st.text('ab,;"|é<', min_size=1, max_size=4)


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_written_table_reads_back(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(
        [("file", "pose"), *rows]
    )
    columns = _parse(text.getvalue(), "table", {"pose"}).columns
    assert list(zip(columns["file"], columns["pose"], strict=True)) == rows


def column(*cells, semicolons=False):
    return LabelTable("labels.csv", {"x": list(cells)}, range(2, len(cells) + 2), "line", semicolons)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (column("10", "9", "9.0", "−1", "1e1"), (("-1", "9", "10"), [2, 1, 1, 0, 2])),
        (column("1,234.5", "2"), (("2", "1234.5"), [1, 0])),
        (column("1.234,5", "2"), (("2", "1234.5"), [1, 0])),
        (column("1,234", "2", semicolons=True), (("1.234", "2"), [0, 1])),
        (column("1.234", "2"), (("1.234", "2"), [0, 1])),
        (column("cam10", "Cam2", "cam2", ""), (("cam2", "cam10"), [1, 0, 0, -1])),
        (table_of({"x": ["up", "ｕｐ", "\x1b[1mup\x1b[0m"]}, "labels"), (("up",), [0, 0, 0])),
        (column("none", "1", "2"), (("1", "2", "none"), [2, 0, 1])),
        (column(str(2**53), str(2**53 + 1)), ((str(2**53), str(2**53 + 1)), [0, 1])),
    ],
)
def test_levels(table, expected):
    assert levels(table, "x") == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (column("2", "1,234"), "'1,234' in 'x', line 3 .* thousands"),
        (column("2", "1.234", semicolons=True), "thousands"),
        (column(*map(str, range(20)), "2O"), "holds numbers, but line 22 .* '2O'.* --factors"),
    ],
)
def test_ambiguous_numbers(table, message):
    with pytest.raises(InputError, match=message):
        levels(table, "x")


def test_likely_slips_are_pointed_out(capsys):
    assert len(levels(column("left", "left.", "NA"), "x")[0]) == 3
    notes = capsys.readouterr().err
    assert "'left' and 'left.' are two levels" in notes
    assert "'na' is a level like any other" in notes


def test_binning_and_case():
    numbers = np.arange(41) / 4
    table = table_of({"x": [*numbers, None], "n": [*range(41), np.nan], "letter": list("aA") * 21}, "labels")
    names, values = levels(table, "x")
    assert (names[0], names[-1], values) == ("0 to 1", "9 to 10", [*np.minimum(numbers // 1, 9), -1])
    assert len(levels(table, "n")[0]) == 41
    assert levels(table, "n", bins=2) == (("0 to 20", "20 to 40"), [0] * 20 + [1] * 21 + [-1])
    assert levels(table, "letter", keep_case=True)[0] == ("A", "a")
