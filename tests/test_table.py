import zipfile

import duckdb
import numpy as np
import pytest
import xlsxwriter

from wmaudit import InputError
from wmaudit.core.table import Table


def table(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Table(tmp_path / name, ["next_state", "score"])


@pytest.mark.parametrize(
    "text",
    [
        "next_state,score\n10,0.5\n2,-1.25\n",
        "\ufeffNext State ; SCORE\r\n10;0,5\r\n\r\n2;-1,25\r\n;\r\n",
        "Results, final\n\nnext_state\tscore\tnote\n10.0\t50%\tfine\n2.0\t-125 %\t\n",
        'sep=,\nscore,next-state,\n"5e-1",1.000e+01,\n   \n−1.25, 2,',
        "next_state,score\r\n1E+01,0.5\n2,-1.25\r\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    read = table(tmp_path, text)
    labels, (codes,) = read.labels(read.require("next_state"))
    assert (labels, codes.tolist()) == (["2", "10"], [1, 0])
    assert read.numbers(read.require("score")).tolist() == [0.5, -1.25]


def test_names_are_text_and_keep_their_order(tmp_path):
    read = table(tmp_path, "next_state,score\nz,1\n\"a, 'b'\",2\nNULL,3\n#1,4\n007,5\n7,6\n", "a [1]*.csv")
    assert read.labels("next_state")[0] == ["z", "a, 'b'", "NULL", "#1", "007", "7"]


def test_an_accent_is_the_same_however_it_is_stored(tmp_path):
    assert table(tmp_path, "next_state,score\n\u00e9,1\ne\u0301,2\n").labels("next_state")[0] == ["\u00e9"]


def test_a_space_is_the_same_however_it_is_typed(tmp_path):
    read = table(tmp_path, "next_state,score\na b,1\na\u00a0b\u200b,2\n a  b,3\n")
    assert read.labels("next_state")[0] == ["a b"]


def test_parquet(tmp_path):
    duckdb.sql("SELECT 'a' AS next_state, 0.1::DOUBLE + 0.2 AS score").write_parquet(
        str(tmp_path / "t.parquet")
    )
    assert Table(tmp_path / "t.parquet", []).numbers("score").tolist() == [0.1 + 0.2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("next_state,score\n", "no rows"),
        ("next_state,points\na,1\n", "no column 'score'. Its columns are 'next_state' and 'points'"),
        ("next_state,score,Score\na,1,2\n", "mean the same"),
        ("next_state,score\na,1\nb,n/a\n", r"data row 2 \(b \| n/a\): its score is not a finite number"),
        ("next_state,score\na,1\nb,1,5\n", "data row 2 .* more cells"),
        ("next_state,score\n" + "a,1\n" * 30_000 + "b,1,5\n", "data row 30001 .* more cells"),
        ("next_state;score\na;1,234\n", "decimals or thousands"),
        ("next_state;score;p\na;950;0,5\nb;1.200;0,1\n", "data row 2 .* other cells have a decimal comma"),
        ("next_state;score\na;1.234\nb;0,5\n", "has a point"),
        ("next_state,score\né,1\n".encode("latin-1"), "UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_refused(tmp_path, text, cause):
    def scores():
        read = table(tmp_path, text)
        return read.numbers(read.require("score"))

    with pytest.raises(InputError, match=f"t.csv.*{cause}"):
        scores()


def test_missing_cells(tmp_path):
    read = table(tmp_path, "next_state;score\na;\nb;N/A\nc;n.a.\nd;–\ne;nan\nf;TRUE\ng;0,5\n")
    assert read.numbers("score", missing=True).tolist() == pytest.approx([np.nan] * 5 + [1, 0.5], nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("50%\nb,60", "no percent sign"),
        ("1\nb,0.5 ± 0.1", "not a finite"),
        ("1\nb,1_0", "not a finite"),
        ("1\nb,-inf", "not a finite"),
    ],
)
def test_what_is_not_missing_but_unclear(tmp_path, cells, cause):
    with pytest.raises(InputError, match=f"data row 2 .*{cause}"):
        table(tmp_path, f"next_state,score\na,{cells}\n").numbers("score", missing=True)


def test_json_lines_with_a_key_that_comes_late(tmp_path):
    read = table(
        tmp_path, '{"next_state": 1}\n' * 30_000 + '\n{"next_state": "x", "score": "5%"}\n', "t.jsonl"
    )
    assert read.labels("next_state")[0] == ["1", "x"]
    assert read.numbers("score", missing=True)[-2:].tolist() == pytest.approx([np.nan, 0.05], nan_ok=True)


def workbook(path, *sheets):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write("A1", "score")
        for name in sheets:
            sheet = book.add_worksheet(name)
            sheet.merge_range("B1:C1", "A title")
            sheet.write_row("B3", ["Next state", "Score"])
            sheet.merge_range("B4:B5", name)
            sheet.write_column("C4", [0.1, "25%"])
    return path


def test_a_workbook_with_notes_a_title_and_merged_cells(tmp_path):
    read = Table(workbook(tmp_path / "t.xlsx", "March"), ["next_state", "score"])
    labels, (codes,) = read.labels("Next state")
    assert (labels, codes.tolist(), read.numbers("Score").tolist()) == (["March"], [0, 0], [0.1, 0.25])


@pytest.mark.parametrize("name", ["t.ods", "T.ODS"])
def test_an_open_document_spreadsheet(tmp_path, name):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(
        f"<table:table-row>{cell(state)}{cell(score)}</table:table-row>"
        for state, score in [("Next state", "Score"), ("a", "0.1"), ("b", "25%")]
    )
    with zipfile.ZipFile(tmp_path / name, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="March">{rows}</table:table>')
    read = Table(tmp_path / name, ["next_state", "score"])
    assert (read.labels("Next state")[0], read.numbers("Score").tolist()) == (["a", "b"], [0.1, 0.25])


def test_a_workbook_with_two_sheets_that_fit(tmp_path):
    path, expected = workbook(tmp_path / "t.xlsx", "March", "April"), ["next_state", "score"]
    assert Table(path, expected, sheet="April").labels("Next state")[0] == ["April"]
    with pytest.raises(InputError, match="sheets 'March' and 'April'"):
        Table(path, expected)
    with pytest.raises(InputError, match="no sheet 'May'"):
        Table(path, expected, sheet="May")


@pytest.mark.parametrize("name", ["t.xlsx", "t.jsonl", "t.parquet"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        table(tmp_path, "next_state,score\na,1\n", name)


def test_names_are_coded_in_order_across_columns_and_row_groups():
    rng = np.random.default_rng(0)
    first, second = (rng.integers(5000, size=150_000) for _ in range(2))
    columns = {"a": [f"s{number}" for number in first], "b": [f"s{number}" for number in second]}
    names, codes = Table(columns, columns).names("a", "b")
    assert names == list(dict.fromkeys(columns["a"] + columns["b"]))
    assert [np.array(names)[code].tolist() for code in codes] == list(columns.values())


@pytest.mark.parametrize(
    ("name", "separator"), [("t.tsv", "\t"), ("t.txt", "\t"), ("t.csv", ";"), ("t.csv", "|")]
)
@pytest.mark.parametrize("expected", [["plan", "score"], []])
def test_commas_inside_cells_do_not_separate_them(tmp_path, name, separator, expected):
    rows = [["plan", "score"], ["[1, 2, 3, 4]", "0.5"], ["[5, 6, 7, 8]", "1.5"]]
    (path := tmp_path / name).write_text("\n".join(map(separator.join, rows)))
    found = Table(path, expected)
    assert found.labels("plan")[0] == ["[1, 2, 3, 4]", "[5, 6, 7, 8]"]
    assert found.numbers("score").tolist() == [0.5, 1.5]


def test_semicolons_inside_cells_do_not_separate_them_either(tmp_path):
    (path := tmp_path / "t.csv").write_text("Run 3; seeds 1; 2\nplan,score\na;b;c;d,0.5\ne;f;g;h,1.5\n")
    assert Table(path, ["plan", "score"]).labels("plan")[0] == ["a;b;c;d", "e;f;g;h"]
