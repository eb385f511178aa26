import csv
import gzip
import io
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewdiv.data.entries import SourceFile, file_entry, in_memory
from fewdiv.errors import InputError
from fewdiv.own_data.factors import factor_of
from fewdiv.own_data.table import LabelTable, table_of
from fewdiv.own_data.table_files import read_table

CLEAN = "file,pose,size\na.png,côté,1.5\nb.png,up,\nc.png,côté,0.25\n"
EXPECTED = {"pose": (("côté", "up"), [0, 1, 0]), "size": (("0.25", "1.5"), [1, -1, 0])}
FRAME = pd.read_csv(io.StringIO(CLEAN))


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


def levels(table, column, bins=None, keep_case=False):
    factor, values = factor_of(table, column, bins, keep_case)
    return factor.levels, values.tolist()


def read(tmp_path, content, encoding=None):
    (tmp_path / "labels").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(file_entry(tmp_path / "labels"), ["pose"], encoding)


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
        FRAME.to_csv(),
        FRAME.set_index("file").to_parquet(),
        *(FRAME.to_json(orient=layout) for layout in ("records", "columns", "index", "split", "table")),
        json.dumps(FRAME.to_dict("list")),
        FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n").encode("utf-16"),
        saved(workbook([], ["Faces"], *csv.reader(io.StringIO(CLEAN)))),
        saved(workbook(list(FRAME), ["a.png", "côté", 1.5], ["b.png", "up"], ["c.png", "côté", 0.25])),
    ],
    ids=range(21),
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
        (b"PK\x03\x04 a workbook", "no Excel workbook"),
        (b"PAR1 and no more", "cut off or damaged"),
        ("<html>Sign in</html>", "web page"),
        (CLEAN.encode("utf-16-le"), "needs --encoding"),
        ('{"file": "a.png", "pose": "up"}\n{"file": "b.png", "po', "not JSON at line 2"),
        ('[{"file": "a.png", "pose": "up", "pose": "down"}]', "the key 'pose' twice"),
        ('[["a.png", "up"]]', "no labels in record 1"),
        (saved(workbook(["file", "pose"], ["a.png", "=1+1"])), "Cell B2 .* never computed"),
        (saved(workbook(["file", "pose"], ["a.png", "up", "down"])), "Row 2 .* right of its header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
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
    columns = read_table(SourceFile("table", lambda: in_memory(text.getvalue().encode())), ["pose"]).columns
    assert list(zip(columns["file"], columns["pose"], strict=True)) == rows


def column(*cells, semicolons=False):
    return LabelTable(
        "labels.csv",
        {"x": list(cells)},
        [f"line {row + 2} of labels.csv" for row in range(len(cells))],
        semicolons,
    )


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
    assert len(levels(column("1", "2", "about 2"), "x")[0]) == 3
    notes = capsys.readouterr().err
    assert "read as text, since line 4 of labels.csv has 'about 2'" in notes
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


@pytest.mark.parametrize(
    ("cells", "merged"),
    [(("1.1", "1.10", "1.2"), "'1.1' = '1.10'"), (("01", "1", "001", "10"), "'01' = '1' = '001'")],
)
def test_merged_spellings_are_named_and_can_be_kept_apart(capsys, cells, merged):
    assert len(levels(column(*cells), "x")[0]) == 2
    assert f"merged: {merged}. --as-text keeps them apart" in capsys.readouterr().err
    factor, values = factor_of(column(*cells), "x", as_text=True)
    assert tuple(factor.levels[value] for value in values) == cells
    levels(column("Up", "up", "down"), "x")
    assert "merged: 'Up' = 'up'. --keep-case" in capsys.readouterr().err


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#ЗНАЧ!", "Err:502", "########"])
def test_spreadsheet_errors_are_named_and_are_no_level(capsys, error):
    assert levels(column("1", error, "2", error), "x") == (("1", "2"), [0, -1, 1, -1])
    assert f"{error!r} (2, first at line 3 of labels.csv)" in capsys.readouterr().err
    assert levels(column("#FF0000", error, "#1"), "x") == (("#1", "#ff0000"), [1, -1, 0])


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1251", "синий"), ("gbk", "红色"), ("shift_jis", "緑、赤")]
)
def test_other_encodings_are_noted_and_can_be_given(tmp_path, capsys, encoding, word):
    content = f"file,pose\na.png,{word}\n".encode(encoding)
    read(tmp_path, content)
    assert re.search("is not UTF-8.*--encoding", capsys.readouterr().err)
    assert read(tmp_path, content, encoding).columns["pose"] == [word]
    assert capsys.readouterr().err == ""
    with pytest.raises(InputError, match="is not utf-8 text"):
        read(tmp_path, content, "utf-8")
    with pytest.raises(InputError, match="Unknown encoding 'klingon'"):
        read(tmp_path, content, "klingon")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_usual_encodings_need_no_option(tmp_path, encoding):
    content = "file,pose\na.png,Größe\n".encode(encoding)
    assert read(tmp_path, content).columns == {"file": ["a.png"], "pose": ["Größe"]}
    assert read(tmp_path, content, encoding).columns == {"file": ["a.png"], "pose": ["Größe"]}


def test_labels_by_file_name_in_json(tmp_path):
    table = read(tmp_path, '{"a.png": {"pose": 1.10, "face": {"tags": ["x"]}}, "b.png": {"pose": null}}')
    assert list(table.columns.values()) == [["a.png", "b.png"], ["1.10", ""], ['["x"]', ""]]
    assert read(tmp_path, '{"a.png": "up", "b.png": "down"}').columns["label"] == ["up", "down"]


def test_numbers_typed_as_text_in_a_workbook(tmp_path):
    table = read(tmp_path, saved(workbook(["pose", "count"], ["0,25", "1.200"], ["1,5", "3"])))
    assert levels(table, "pose")[0] == ("0.25", "1.5")
    with pytest.raises(InputError, match="thousands"):
        levels(table, "count")


def test_merged_cells_and_other_sheets_of_a_workbook(tmp_path, capsys):
    book = workbook(["Notes", "on", "the", "data"])
    sheet = book.create_sheet("faces")
    for row in (["Faces"], ["file", "pose"], ["a.png", "up"], ["b.png"], ["c.png", "#REF!"]):
        sheet.append(row)
    sheet.merge_cells("A1:B1")
    sheet.merge_cells("B3:B4")
    table = read(tmp_path, saved(book))
    assert table.columns == {"file": ["a.png", "b.png", "c.png"], "pose": ["up", "up", "#REF!"]}
    assert table.places[0].startswith("row 3 of")
    assert "Only the sheet 'faces'" in capsys.readouterr().err
