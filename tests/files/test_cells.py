"""Words for a missing cell, columns with no name, episodes of one length, and files that are no table."""

import shlex

import numpy as np
import pytest
import xlsxwriter
from scipy import stats

from wmaudit import InputError, Log, audit_scores
from wmaudit.mdp import read_mdp
from wmaudit.mdp.logs.reading import read_log

SIDES = {"model": "sim", "reference": "real"}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.csv"):
        (tmp_path / name).write_bytes(text.replace(" // ", "\n").encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


def discrete(source, **options):
    return read_log(source, states=None, start_given=False, **options)


def test_the_flag_in_the_message_gets_past_every_word(saved, command):
    words = [
        "scores",
        saved("name,sim,real // a,9,1 // b,6,7 // c,8,to do // d,~0,未测 // e,1,~0 (see below)"),
        "--model",
        "sim",
    ]
    refused = command(*words, "--reference", "real").stderr
    flags = shlex.split(refused.partition(" pass ")[2].partition(" (na_values")[0])
    assert flags == ["--na-values", "to do", "--na-values", "未测"]
    refused = command(*words, "--reference", "real", *flags).stderr
    flags = shlex.split(refused.partition(" pass ")[2].partition(" (na_values")[0])
    assert "leave out 3 candidates" in " ".join(command(*words, "--reference", "real", *flags).stdout.split())


@pytest.mark.parametrize(
    "text",
    [
        "name,sim,real // a,9,1 // b,6,7 // c,8,Not  Run // d,-1.0,3",
        "name,side,x // a,sim,9 // a,real,1 // b,sim,6 // b,real,7 // c,sim,8 // c,real,not run",
    ],
)
def test_missing_words_and_numbers_in_scores(saved, text):
    report = audit_scores(saved(text), **SIDES, name="name", na_values=["not run", -1]).to_dict()
    assert (report["gap"], report["groups"][0]["candidates"]) == (3, 2)


def test_missing_words_in_a_discrete_log_and_an_mdp(saved):
    log = discrete(saved("episode,s,a,r,terminated // 0,x,go,1,0 // 0,y,END,END,1"), na_values="end")
    assert (log.actions, log.reward.tolist(), log.successor.tolist()) == (("go",), [1], [-1])
    file = saved("state,action,next_state,probability,reward,done // x,go,x,0.5,0,0 // x,go,exit,0.5,4,1")
    mdp = read_mdp(file, na_values="exit")
    assert (mdp.states, mdp.rewards.tolist()) == (("x",), [[2]])


@pytest.mark.parametrize(
    "text",
    [
        "name,sim,real,, // a,9,1,,best so far // b,6,7,, // ,,,mean,4",
        "name;sim;;real; // a;9;x;1;0,5 // b;6;;7;",
        "| name | sim | real | | // |-|-|-|-| // | a | 9 | 1 | slow | // | b | 6 | 7 | |",
        ",name,side,x, // 0,a,sim,9,1 // 1,a,real,1, // 2,b,sim,6, // 3,b,real,7,",
        "Unnamed: 0,name,side,x // 0,a,sim,9 // 1,a,real,1 // 2,b,sim,6 // 3,b,real,7",
        ",sim,,real,, // task,a,b,a,b, // pour,9,6,1,7,redo",
    ],
)
def test_columns_with_no_name_are_ignored(saved, text):
    report = audit_scores(saved(text), **SIDES).to_dict()
    assert (report["gap"], report["settings"]["rows"]) == (3, 2)


def test_side_notes_in_a_workbook_and_a_log(tmp_path, saved):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["", "sim", "real"], ["a", 9, 1, "", "note"], ["b", 6, 7]]):
            sheet.write_row(row, 0, cells)
    report = audit_scores(tmp_path / "a.xlsx", **SIDES, name="column 1").to_dict()
    assert report["worst_pairs"][0]["model_prefers"]["name"] == "a"
    log = discrete(saved("episode,s,a,r,sp,, // 0,x,go,2,y,,sum // 0,y,go,3,x,, // ,,,,,,5"))
    assert log.reward.tolist() == [2, 3]


@pytest.mark.parametrize(
    "text", ["name,sim,real, // a,9,1, // b,6,5,7,", "|name|sim|real| // |-|-|-| // |a|9|1| // |b|6|5|7"]
)
def test_a_row_whose_cells_have_slipped_is_still_refused(saved, text):
    with pytest.raises(InputError, match=r"data row 2 .* more cells"):
        audit_scores(saved(text), **SIDES)


def test_two_files_with_no_names_are_independent_samples():
    rng = np.random.default_rng(0)
    sim, real = rng.normal(1, 4, 900), rng.normal(0, 1, 200)
    report = audit_scores([{"sim": sim}, {"real": real}], **SIDES).to_dict()
    found, welch = report["groups"][0]["calibration"], stats.ttest_ind(sim, real, equal_var=False)
    assert (report["verdict"], found["unpaired"], found["correlation"]["mean"]) == ("optimistic", 900, None)
    assert found["optimism"]["mean"] == pytest.approx(sim.mean() - real.mean())
    assert found["optimism"]["se"] == pytest.approx(found["optimism"]["mean"] / welch.statistic, rel=0.1)


@pytest.mark.parametrize(
    ("second", "labels"), [("net", ["a", "b"]), ("backbone", ["a", "b"]), ("net", [5, 9])]
)
def test_rows_that_may_be_candidates_are_not_taken_for_episodes(second, labels):
    with pytest.raises(InputError, match=r"share the labels of 'net'.*--name"):
        audit_scores([{"net": labels, "sim": [1, 2]}, {second: labels, "real": [2, 1]}], **SIDES)


def test_a_continuous_log_of_one_length_with_missing_cells(saved):
    seen = [0.0, 0.1, 0.2, 0.3, 0.4, -9999, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1]
    file = saved("obs,action // " + " // ".join(f"{x},1" for x in seen).replace("-9999", "Bad"))
    for source in file, {"obs": np.array(seen), "action": np.ones(12)}:
        steps = Log(source, rows_per_episode=4, na_values=["Bad", -9999])._transitions
        assert steps.before.ravel() == pytest.approx([0, 0.1, 0.2, 0.6, 0.8, 0.9, 1])
    with pytest.raises(InputError, match="--na-values Bad"):
        Log(file)


def test_a_discrete_log_of_one_length():
    log = {"s": [0, 1, 2, 2, 0, 0, 1, 2], "a": [0] * 8, "r": [0] * 8, "terminated": [0, 0, 0, 0, 1, 0, 0, 0]}
    found = discrete(log, rows_per_episode=3)  # the second ends after two rows
    assert list(zip(found.state, found.successor, strict=True)) == [
        (0, 1),
        (1, 2),
        (2, 0),
        (0, -1),
        (0, 1),
        (1, 2),
    ]
    for options, cause in [({"rows_per_episode": 2}, "does not divide"), ({"rows_per_episode": 0}, "whole")]:
        with pytest.raises(InputError, match=cause):
            discrete(log, **options)
    with pytest.raises(InputError, match="apart by 'episode'"):
        discrete(log | {"episode": [0] * 8}, rows_per_episode=3)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "size 2 // move 0 0 1 1.0 // gamma 0.9"),
        ("a.yaml", "states: [a, b] // moves: //   - [a, l, b, 1] //   - [b, l, b, 1]"),
        ("a.json", '{"states": ["a"], "P": {"a": [1]}}'),
        ("a.csv", "0,0,1,0.5,1 // 0,0,0,0.5,0"),
        ("a.pkl", b"\x80\x04\x95\xff\xfe"),
    ],
)
def test_an_unknown_format_is_called_that(saved, name, text):
    readers = {
        ".drn": read_mdp,
        "Minari": discrete,
        "HDF5": Log,
        "Parquet": lambda file: audit_scores(file, **SIDES),
    }
    for known, read in readers.items():
        with pytest.raises(InputError, match=f"is unknown.* The known formats are .*{known}"):
            read(saved(text, name))


def test_a_table_with_other_names_is_no_unknown_format(saved):
    with pytest.raises(InputError, match=r"no column 'state'.* 'from', 'act' and 'to'"):
        read_mdp(saved("from,act,to // 0,0,1"))
