import duckdb
import pytest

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
        "next_state,score\r\n10,0.5\n2,-1.25\r\n",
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
