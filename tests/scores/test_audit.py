import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from wmaudit import InputError, audit_scores

pytestmark = pytest.mark.quick

TABLE = {"policy": ["a", "b", "c", "d"], "sim": [1, 2, 3, 4], "real": [1, 2, 3, 0], "other": [2, 3, 4, 1]}


def audit(table=None, **options):
    return audit_scores(table, **options).to_dict()


def test_the_worked_example():
    report = audit(TABLE, model="sim", reference="real")
    (group,) = report["groups"]
    assert (report["verdict"], report["gap"], report["inversions"]["observed"]) == ("exploitable", 2, 3)
    assert [report["worst_pairs"][0][end]["name"] for end in ("model_prefers", "reference_prefers")] == [
        "d",
        "b",
    ]
    assert [group["best_of_n"][1][key] for key in ("predicted", "executed")] == pytest.approx([10 / 3, 4 / 3])
    assert group["peak"] == {"n": 1, "executed": 1.5, "loss_beyond": 1.5}
    assert "taken as exact" in report["summary"]


def test_a_model_that_ties_everything_has_no_inversion_and_is_called_blind():
    report = audit(model=[0, 0, 0], reference=[0, 0.2, 0.6])
    (group,) = report["groups"]
    assert [group["mmrv"], group["mmrv_less_than"]] == pytest.approx([0.8 / 3, 1 / 3])
    assert report["verdict"] == "suboptimal"
    assert "blind" in report["summary"]


@pytest.mark.parametrize(("tolerance", "verdict"), [(0.1, "clean"), (0.0999, "exploitable")])
def test_rounding_does_not_pass_the_tolerance(tolerance, verdict):
    assert audit_scores(model=[0.8, 0.7], reference=[0.7, 0.8], tolerance=tolerance).verdict == verdict


def test_the_order_of_a_sum_makes_no_inversion():
    assert audit(model=[[0.1, 0.2, 0.3], [0.3, 0.2, 0.1]], reference=[0, 1])["inversions"]["observed"] == 0
    rows = {"name": list("aaabbb"), "sim": [1, 1, 1, 0, 0, 0], "real": [0.3, 0.2, 0.1, 0.1, 0.2, 0.3]}
    assert audit(rows, model="sim", reference="real", name="name")["inversions"]["observed"] == 0


@pytest.mark.parametrize("costs", ["model", "reference", "both"])
def test_costs_mirror_returns(costs):
    model, real = np.random.default_rng(0).integers(0, 51, (2, 12)) / 50
    options = {"model_trials": 50, "reference_trials": 50}
    plain = audit(model=model, reference=real, different_scales=costs != "both", **options)["groups"][0]
    mirrored = audit(
        model=model if costs == "reference" else 1 - model,
        reference=real if costs == "model" else 1 - real,
        lower_is_better=costs,
        **options,
    )["groups"][0]
    assert plain["inversions"]["established"] > 0
    for key in ("inversions", "gap", "gap_interval", "mmrv", "kendall", "optimism"):
        assert mirrored[key] == pytest.approx(plain[key])
    first = plain["best_of_n"][0]
    wanted = (
        [first["lower"], first["upper"]] if costs == "model" else [1 - first["upper"], 1 - first["lower"]]
    )
    assert [mirrored["best_of_n"][0][end] for end in ("lower", "upper")] == pytest.approx(wanted)


def test_on_different_scales_only_the_models_ranks_count():
    real = [3, 1, 2, 0]
    plain, warped = (
        audit(model=model, reference=real, different_scales=True, tolerance=1.5)["groups"][0]
        for model in ([1, 2, 3, 4], [1e-9, 2e-9, 5, 3.8e21])
    )
    for key in ("verdict", "gap", "inversions", "spearman", "peak"):
        assert plain[key] == warped[key]
    assert (plain["gap"], plain["optimism"]) == (3, None)
    assert "different scales" in plain["undefined"]["optimism"]
    assert "may be on different scales" in audit(model=[10, 90], reference=[0.1, 0.9])["notes"][-1]


@pytest.mark.parametrize("model", [["sim", "other"], "sim,other", {"sim": "sim", "other": ["other"]}])
def test_models_side_by_side(model):
    report = audit(TABLE, model=model, reference="real")
    assert [(each["name"], each["verdict"]) for each in report["models"]] == [
        ("sim", "exploitable"),
        ("other", "clean"),
    ]
    assert [group["model"] for group in report["groups"]] == ["sim", "other"]
    assert "belong to 'other'" in report["next_steps"][0]


def test_models_that_scored_different_candidates_are_not_ranked():
    report = audit(TABLE | {"sim": [1, 2, 3, None]}, model=["sim", "other"], reference="real")
    assert "do not compare" in report["next_steps"][0]


@pytest.mark.parametrize("model", ["mean=sim+other", {"mean": ["sim", "other"]}])
def test_repeated_estimates_are_averaged(model):
    report = audit(TABLE, model=model, reference="real")
    assert sorted(report["points"][0]["model"]) == [1.5, 2.5, 2.5, 3.5]
    assert report["models"][0]["name"] == "mean"


def test_groups_are_never_compared_with_each_other():
    report = audit(model=[1, 2, 3, 4, 9], reference=[3, 4, 1, 2, 0], by=list("xxyyz"))
    assert (report["verdict"], report["inversions"]["pairs"]) == ("clean", 2)
    assert report["groups"][2]["undefined"]["mmrv"] == "there is only one candidate"
    assert [point["executed"] for point in report["models"][0]["best_of_n"]] == [2.5, 3]


def test_labels_that_look_like_slips_are_pointed_out():
    report = audit(model=[1, 2, 3], reference=[1, 2, 0], by=["lift", "lift", "Lift"], name=["a", "Mean", "c"])
    assert "'Mean' is audited like any other" in report["notes"][-2]
    assert "'lift' and 'Lift' are kept apart" in report["notes"][-1]
    assert "Nothing is compared in 1 group" in report["summary"]


def test_episodes_that_succeed_or_fail_equal_their_rates():
    outcomes = {"a": (18, 3), "b": (4, 16)}
    rows = [
        {"policy": name, "sim": trial < sim, "real": trial < real if trial < 19 else None}
        for trial in range(20)
        for name, (sim, real) in outcomes.items()
    ]
    episodes = audit(pl.DataFrame(rows), model="sim", reference="real", name="policy")
    rates = audit(model=[0.9, 0.2], reference=[3 / 19, 16 / 19], model_trials=20, reference_trials=19)
    assert episodes["verdict"] == "exploitable"
    assert episodes["gap_interval"] == pytest.approx(rates["gap_interval"])
    assert (episodes["missing"]["count"], episodes["missing"]["candidates_left_out"]) == (2, 0)


@pytest.mark.parametrize(
    ("precision", "one", "both"), [("reference_trials", 10, 20), ("reference_se", 0.2, 0.2 / 2**0.5)]
)
def test_batches_add_up_and_copies_do_not(precision, one, both):
    def upper(real, amount, **options):
        return audit(model=[9, 0] * (len(real) // 2), reference=real, **{precision: amount}, **options)[
            "gap_interval"
        ]["upper"]

    assert upper([0.2, 0.6, 0.4, 0.8], one, name=list("abab")) == pytest.approx(upper([0.3, 0.7], both))
    assert upper([0.3, 0.7, 0.3, 0.7], one, name=list("abab")) == pytest.approx(upper([0.3, 0.7], one))


@pytest.mark.parametrize(
    "options",
    [
        {"model": [1, 0], "reference": [0, 9], "reference_se": [0.1, None]},
        {"model": [1, 0], "reference": [0, 0.9], "reference_trials": [100, None]},
        {"model": [1, 0, 0, 0], "reference": [0, 9, 9.1, 9.2], "name": list("abbb")},
    ],
)
def test_unknown_precision_settles_nothing(options):
    report = audit(**options)
    assert report["verdict"] == "inconclusive"
    assert "unknown, and taken as unlimited, for 1 candidate" in " ".join(report["notes"])


def test_a_tie_needs_a_tolerance_and_not_more_trials():
    options = {"model": [0.2, 0.8], "reference": [0.5, 0.5], "reference_trials": 10}
    assert "no number of trials resolves a tie" in audit(**options)["next_steps"][0]
    assert audit(**options, tolerance=0.1)["groups"][0]["more_trials"]["to"] == "rule out"


@pytest.mark.parametrize(
    "frame",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pl.LazyFrame,
        lambda table: pd.DataFrame(table).convert_dtypes().set_index("policy"),
    ],
)
def test_frames_with_a_missing_score(frame):
    report = audit(frame(TABLE | {"real": [1, None, 3, 0]}), model="sim", reference="real", name="policy")
    assert report["missing"]["rows"] == [{"row": 2, "name": "b", "group": "all", "columns": ["real"]}]
    assert (report["gap"], report["groups"][0]["candidates"]) == (1, 3)
    assert "leave out 1 candidate" in report["summary"]


def test_arrays_need_neither_pandas_nor_polars():
    code = (
        "import sys; sys.modules.update(pandas=None, polars=None); import wmaudit;"
        "print(wmaudit.audit_scores(model=[1, 2], reference=[2, 1], name=['a', 'b']).summary)"
    )
    assert (
        "prefers b to a"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "simm"}, "no column 'simm'. Its columns are 'policy', 'sim', 'real' and 'other'"),
        ({"model": "real"}, "both the model and the reference"),
        ({"model": ["sim", "SIM"]}, "given twice"),
        ({"model": [1, 2, 3, 4]}, "column names with a table"),
        ({"model": "policy"}, "policy is not a finite number"),
        ({"reference": "real,other"}, "one reference"),
        ({"reference_trials": 10}, "data row 2 .* success rate"),
        ({"reference_trials": 2.5}, "whole number"),
        ({"reference_se": -1}, "negative"),
        ({"reference_se": float("nan")}, "finite"),
        ({"model_se": [1, 2]}, "once for each"),
        ({"by": "policy"}, "nothing to compare"),
        ({"tolerance": -1}, "tolerance"),
        ({"confidence": 95}, "confidence"),
        ({"lower_is_better": True}, "'both'"),
        ({"top": 0}, "regret@k"),
        ({"sheet": "x"}, "no workbook"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(InputError, match=cause):
        audit_scores(TABLE, **{"model": "sim", "reference": "real"} | options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": [1, 2, 3]}, "differ in length"),
        ({"model": "sim"}, "no table is given"),
        ({"model": 3}, "single column"),
        ({"model": None}, "Name the model's scores"),
        ({"model": [1, np.inf]}, "not a finite number"),
        ({"model": [1, 1e200]}, "beyond"),
        ({"model": [np.nan, np.nan]}, "nothing to compare"),
        ({"model": [], "reference": []}, "no rows"),
        ({"model": {"reference": [2, 1]}}, "label of its own"),
        ({"name": ["a", None]}, "name is empty"),
        ({"model": range(50_001), "reference": range(50_001), "by": range(50_001)}, "50,000"),
    ],
)
def test_bad_arrays(options, cause):
    with pytest.raises(InputError, match=cause):
        audit_scores(**{"model": [1, 2], "reference": [1, 2]} | options)


def test_numpy_scalars_and_wild_scores_give_strict_json():
    report = audit_scores(
        model=[30, 35, 3.8e99], reference=np.float32([1, 2, 0]), reference_se=np.float32(0.1), top=np.int64(2)
    )
    assert json.loads(report.to_json())["verdict"] == "exploitable"


@pytest.mark.parametrize(
    ("tasks", "verdict"), [("AAAA", "exploitable"), ("AAaa", "inconclusive"), ("AABB", "clean")]
)
def test_a_group_that_a_slip_has_split_is_not_cleared(tasks, verdict):
    table = {"task": list(tasks), "sim": [1, 2, 3, 4], "real": [3, 4, 1, 2]}
    report = audit_scores(table, model="sim", reference="real", by="task").to_dict()
    assert report["verdict"] == verdict
    assert ("nearly the same name" in report["next_steps"][0]) == (verdict == "inconclusive")
