"""Input past a stated limit is refused from its size alone."""

import gzip
import io
import zipfile

import duckdb
import numpy as np
import pytest
import xlsxwriter
from planning.toys import LABORATORY
from scipy import sparse

import wmaudit
from wmaudit.core import sizes
from wmaudit.mdp import MDP, read_mdp


def scores(file):
    return wmaudit.audit_scores(file, model="sim", reference="real")


def header_only(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


def test_a_small_archive_of_too_many_rows(tmp_path):
    file = tmp_path / "rows.csv.gz"
    file.write_bytes(gzip.compress(b"sim,real\n") + gzip.compress(b"1,2\n" * 1_000_000) * 5000)
    with pytest.raises(wmaudit.InputError, match="over 50,000,000 rows"):
        scores(file)


def test_a_small_archive_of_too_many_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "MOST_BYTES", 10**7)
    file = tmp_path / "line.csv.gz"
    file.write_bytes(gzip.compress(b"1" * 10**6) * 5000)
    with pytest.raises(wmaudit.InputError, match="bytes when unpacked"):
        scores(file)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv.gz", "sim,real\n1,2\n2,1\n"), ("a.jsonl.gz", '{"sim":1,"real":2}\n{"sim":2,"real":1}\n')],
)
def test_an_ordinary_archive_is_read(tmp_path, name, text):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    assert scores(tmp_path / name).to_dict()["gap"] == 1


def test_a_huge_file_is_not_opened(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(5 * 10**9)
    with pytest.raises(wmaudit.InputError, match="over 4,000,000,000 bytes"):
        scores(tmp_path / "huge.csv")


def test_parquet_is_refused_from_its_footer(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "MOST_ROWS", 999)
    duckdb.sql("SELECT 1 AS sim, 2 AS real FROM range(1000)").write_parquet(str(tmp_path / "a.parquet"))
    with pytest.raises(wmaudit.InputError, match="over 999 rows"):
        scores(tmp_path / "a.parquet")


@pytest.mark.parametrize("far_cell", ["stray", "coloured"])
def test_a_cell_in_the_far_corner_of_a_sheet(tmp_path, far_cell):
    file = tmp_path / "a.xlsx"
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["sim", "real"], [1, 2], [2, 1]]):
            sheet.write_row(row, 0, cells)
        sheet.write("XFD1048576", "x" if far_cell == "stray" else None, book.add_format({"bg_color": "red"}))
    if far_cell == "coloured":
        assert scores(file).to_dict()["gap"] == 1
    else:
        with pytest.raises(wmaudit.InputError, match=r"spans 17,179,869,184 cells.*stray cell"):
            scores(file)


def test_a_dense_array_in_a_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("transitions.npy", header_only((100_000, 4, 100_000)))
    with pytest.raises(wmaudit.InputError, match=r"takes 320\.0 GB, and the limit is 4 GB"):
        read_mdp(tmp_path / "a.npz")


def test_a_dense_array_in_memory():
    with pytest.raises(wmaudit.InputError, match="the limit is 4 GB"):
        MDP.from_arrays(np.broadcast_to(np.int8(0), (100_000, 4, 100_000)), np.zeros(100_000))


def test_starts_in_a_file(tmp_path, command):
    (tmp_path / "a.npy").write_bytes(header_only((10**10, 3)))
    sides = "--model", "Pendulum-v1", "--reference", "Pendulum-v1"
    outcome = command("planner", *sides, "--starts", tmp_path / "a.npy")
    assert outcome.status == 2
    assert "the limit is 4 GB" in outcome.stderr


@pytest.mark.parametrize(("states", "action"), [(10**12, 0), (2, 10**12)])
def test_states_and_actions(states, action):
    row = sparse.coo_array(([1.0], ([0], [0])), shape=(1, states))
    with pytest.raises(wmaudit.InputError, match="The limit is 50,000,000 pairs"):
        MDP.from_arrays(row, [0.0], state_indices=[0], action_indices=[action])


def test_budget_times_horizon():
    with pytest.raises(wmaudit.InputError, match="limit"):
        wmaudit.audit_planner(**LABORATORY | {"horizon": 10_000, "budgets": [10**7]})
