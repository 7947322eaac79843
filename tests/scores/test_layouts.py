"""Each way of publishing a table gives the figures of the plain one."""

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wmaudit import InputError, audit_scores

NAMES, TASKS = ["ash", "birch", "cedar"], ["pour", "fold"]
SIM, REAL = np.array([[0.9, 0.6, 0.3], [0.2, 0.5, 0.8]]), np.array([[0.1, 0.7, 0.4], [0.3, 0.4, 0.9]])
SIDES = {"model": "sim", "reference": "real"}


@pytest.fixture
def read(tmp_path):
    def run(text, suffix="csv", **options):
        (file := tmp_path / f"table.{suffix}").write_text(text, encoding="utf-8")
        return audit_scores(file, **SIDES | options).to_dict()

    return run


def lines(rows, between=",", end="\n"):
    return "".join(between.join(map(str, row)) + end for row in rows)


def gaps(report):
    return {group["name"]: round(group["gap"], 9) for group in report["groups"]}


def brute_gap(sim, real):
    return round(float(np.minimum(sim[:, None] - sim, real - real[:, None]).max()), 9)


def layouts(sim, real):
    both = np.stack([sim, real], axis=2).reshape(len(TASKS), -1)
    tasks = list(enumerate(TASKS))
    sides = ("sim", sim), ("real", real)
    rows = [[task, *both[at]] for at, task in tasks]
    return {
        "names over sides": lines(
            [["", *(x for n in NAMES for x in (n, ""))], ["task", *["sim", "real"] * 3], *rows]
        ),
        "sides over names": lines(
            [
                ["", "sim", "", "", "real", "", ""],
                ["task", *NAMES * 2],
                *([t, *sim[at], *real[at]] for at, t in tasks),
            ]
        ),
        "sides in names": lines([["task", *(f"{n}_{side}" for n in NAMES for side, _ in sides)], *rows]),
        "stacked and wide": lines(
            [["task", "where", *NAMES], *([t, side, *x[at]] for side, x in sides for at, t in tasks)]
        ),
    }


@pytest.mark.parametrize("layout", layouts(SIM, REAL))
@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_wide_tables(tmp_path_factory, layout, seed):
    sim, real = np.random.default_rng(seed).integers(0, 100, (2, 2, 3)) / 100
    (file := tmp_path_factory.mktemp("wide") / "a.csv").write_text(layouts(sim, real)[layout])
    expected = {task: brute_gap(sim[at], real[at]) for at, task in enumerate(TASKS)}
    assert gaps(audit_scores(file, **SIDES).to_dict()) == expected


def test_a_stacked_table_and_frame(read):
    rows = [
        [name, task, side, scores[t, n]]
        for side, scores in (("Real", REAL), ("Sim", SIM))
        for n, name in enumerate(NAMES)
        for t, task in enumerate(TASKS)
    ]
    header = ["policy", "task", "setting", "success"]
    assert gaps(read(lines([header, *rows]), name="policy", by="task")) == {"pour": 0.3, "fold": 0}
    frame = pandas.DataFrame(rows, columns=header)
    assert gaps(audit_scores(frame, name="policy", by="task", **SIDES).to_dict()) == {"pour": 0.3, "fold": 0}


def test_a_stacked_table_with_two_scores_asks_which(read):
    text = "policy,setting,success,reward\na,sim,0.9,1\na,real,0.2,1\nb,sim,0.5,2\nb,real,0.8,2\n"
    with pytest.raises(InputError, match="--value"):
        read(text, name="policy")
    assert read(text, name="policy", value="success")["gap"] == pytest.approx(0.4)


def test_two_files_are_joined_by_name(tmp_path, command):
    (tmp_path / "a.csv").write_text("policy,success\nash,0.9\nbirch,0.6\nelm,0.5\n")
    (tmp_path / "b.csv").write_text("policy,success\nfir,0.2\nbirch,0.7\nash,0.1\n")
    files = tmp_path / "a.csv", tmp_path / "b.csv"
    report = audit_scores(files, model="success", reference="success").to_dict()
    assert report["gap"] == pytest.approx(0.3)
    assert "a.csv has elm" in " ".join(report["notes"])
    assert "b.csv has fir" in " ".join(report["notes"])
    assert command("scores", *files, "--model", "success", "--reference", "success").status == 0


@pytest.mark.parametrize("is_latex", [False, True])
@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_pasted_tables(tmp_path_factory, is_latex, seed):
    rng = np.random.default_rng(seed)
    sim, real = rng.integers(-99, 100, (2, 3)) / 10
    forms = (
        ["{}", r"\textbf{{{}}}", "${}$", r"$\mathbf{{{}}}$"] if is_latex else ["{}", "**{}**", "`{}`", "_{}_"]
    )
    rows = [
        [name, *(rng.choice(forms).format(x) for x in pair)]
        for name, *pair in zip(NAMES, sim, real, strict=True)
    ]
    if is_latex:
        text = "\\begin{tabular}{@{}l|cc@{}}\\toprule % a & remark\n" + r"Policy & Sim & Real \\ \midrule "
        text += lines(rows, " & ", " \\\\\n") + r"\bottomrule\end{tabular}"
    else:
        text = "Our results:\n\n| Policy | Sim | Real |\n|:--|--:|--:|\n" + lines(rows, " | ")
    (file := tmp_path_factory.mktemp("pasted") / "a.txt").write_text(text)
    assert round(audit_scores(file, **SIDES).to_dict()["gap"], 9) == brute_gap(sim, real)


def test_latex_with_spanning_cells(read):
    head = r"\multirow{2}{*}{Task}" + "".join(rf" & \multicolumn{{2}}{{c}}{{{name}}}" for name in NAMES)
    rows = [[task, *np.stack([SIM[at], REAL[at]], axis=1).ravel()] for at, task in enumerate(TASKS)]
    text = rf"\begin{{tabular}}{{lcccccc}} {head} \\ \cmidrule(lr){{2-3}} {' & Sim & Real' * 3} \\"
    assert gaps(read(text + lines(rows, " & ", r"\\") + r"\end{tabular}", "tex")) == {"pour": 0.3, "fold": 0}


@pytest.mark.parametrize(
    "form", ["{0}/20", "{0} / 20", "{1}% ({0}/20)", "{0}/20 ({1}%)", "{0} of 20", "**{0}/20**"]
)
@settings(max_examples=3)
@given(st.integers(0, 10**6))
def test_cells_carry_their_trials(form, seed):
    rng = np.random.default_rng(seed)
    sim, real = rng.integers(0, 21, (2, 3))
    cells = {side: [form.format(k, 5 * k) for k in wins] for side, wins in (("sim", sim), ("real", real))}
    found = audit_scores({"name": NAMES, **cells}, **SIDES).to_dict()
    plain = audit_scores(model=sim / 20, reference=real / 20, model_trials=20, reference_trials=20).to_dict()
    assert [found[key] for key in ("verdict", "gap_interval")] == [
        plain[key] for key in ("verdict", "gap_interval")
    ]


def test_counts_of_successes(read):
    text = "name,sim,real,n\na,19,2,20\nb,4,18,20\n"
    with pytest.raises(InputError, match="--counts"):
        read(text, model_trials="n", reference_trials="n")
    report = read(text, model_trials="n", reference_trials="n", counts=True)
    assert (report["gap"], report["inversions"]["established"]) == (pytest.approx(0.75), 1)


def test_plus_minus_is_asked_about(read):
    text = "name,sim,real\na,0.9 ± 0.2,0.3 ± 0.2\nb,0.4 ± 0.2,0.8 ± 0.2\n"
    with pytest.raises(InputError, match="--plus-minus error"):
        read(text)
    assert read(text, plus_minus="error")["verdict"] == "inconclusive"
    assert (
        read(text, plus_minus="deviation", model_trials=50, reference_trials=50)["verdict"] == "exploitable"
    )


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("21/20", "more successes than trials"), ("60% (9/20)", "disagree"), ("9/", "not a finite")],
)
def test_cells_that_cannot_be(read, cell, cause):
    with pytest.raises(InputError, match=cause):
        read(f"name,sim,real\na,1/20,{cell}\nb,2/20,3/20\n")


def test_averages_are_no_candidates(read):
    report = read("name,sim,real\na,0.9,0.1\nb,0.5,0.7\nMean,0.7,0.4\n")
    assert (report["groups"][0]["candidates"], "Mean" in " ".join(report["notes"])) == (2, True)
    assert read("name,sim,real\na,0.9,0.1\nb,0.5,0.7\nmean,0.1,0.2\n")["groups"][0]["candidates"] == 3
    wide = "task,where,a,b,Average\npour,sim,0.9,0.5,0.7\npour,real,0.1,0.7,0.4\n"
    assert read(wide)["groups"][0]["candidates"] == 2
