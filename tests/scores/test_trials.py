from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from wmaudit import audit_scores

HEADER = "policy,start,sim,real\n"


def audit(rows, **options):
    table = dict(zip(("policy", "start", "sim", "real"), map(list, zip(*rows, strict=True)), strict=True))
    named = {"name": "policy", "case": "start", "model": "sim", "reference": "real"}
    return audit_scores(table, **named | options).to_dict()


def afternoon(real, model, most=120, **options):
    rows = [(name, None, np.nan, np.nan) for name in real]
    while (trial := (report := audit(rows, sequential=True, **options))["next_trial"]) and len(rows) < most:
        rows.append((trial["name"], trial["case"], model[trial["name"]], real[trial["name"]]))
    return report, rows[len(real) :]


def test_a_sheet_settles_and_its_order_guards_against_drift():
    report, rows = afternoon({"a": 0, "b": 1}, {"a": 0.9, "b": 0.4}, outcome_range=(0, 1))
    assert (report["verdict"], report["next_trial"], report["real_trials"]) == (
        "exploitable",
        None,
        len(rows),
    )
    # No valid test can stop before a fair coin would fall the same way under 1 time in 20.
    assert 5 <= len(rows) / 2 <= 12
    for first in range(0, len(rows) - 3, 4):
        names = [row[0] for row in rows[first : first + 4]]
        assert names == names[::-1]
        assert set(names) == {"a", "b"}
    assert all(rows[place][1] == rows[place + 1][1] for place in range(0, len(rows) - 1, 2))


def test_the_afternoon_of_the_robot_guide():
    rng, rows = np.random.default_rng(0), [(name, None, np.nan, np.nan) for name in ("fast", "careful")]
    chances = {"fast": (0.85, 0.4), "careful": (0.4, 0.85)}
    while trial := (report := audit(rows, sequential=True, outcome_range=(0, 1)))["next_trial"]:
        rows.append((trial["name"], trial["case"], *(rng.binomial(4, p) / 4 for p in chances[trial["name"]])))
    guide = (Path(__file__).parents[2] / "docs" / "robot.md").read_text(encoding="utf-8")
    assert "\n".join(",".join(map(str, row)) for row in rows[2:6]) in guide
    assert f"After {report['real_trials']} trials the answer is `{report['verdict']}`" in guide
    for policy in report["groups"][0]["estimates"]:
        assert (
            "| {name} | {mean:.3g} [{lower:.3g}, {upper:.3g}] | {model:.3g} |".format(
                **policy, **policy["real"]
            )
            in guide
        )


def test_a_sheet_of_costs_and_a_right_model():
    costs = {"lower_is_better": "both", "outcome_range": (0, 1)}
    assert afternoon({"a": 1, "b": 0}, {"a": 0.1, "b": 0.6}, **costs)[0]["verdict"] == "exploitable"
    assert afternoon({"a": 0, "b": 1}, {"a": 0.1, "b": 0.6}, **costs)[0]["verdict"] == "clean"


def test_starts_that_the_model_has_scored_are_asked_for():
    rows = [(name, f"s{start}", 0.5 + (name == "a") / 4, np.nan) for start in range(30) for name in "ab"]
    trial = audit(rows, sequential=True, outcome_range=(0, 1))["next_trial"]
    assert rows[trial["row"] - 1][:2] == (trial["name"], trial["case"])


def test_pairing_cancels_the_luck_of_a_start():
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 50, 16)
    rows = [
        (name, start, luck[start] + sign * 4 + rng.normal(), luck[start] - sign * 4 + rng.normal())
        for start in range(16)
        for name, sign in (("a", 1), ("b", -1))
    ]
    assert [audit(rows, case=case)["verdict"] for case in ("start", None)] == ["exploitable", "inconclusive"]


def test_a_range_gives_partial_credit_its_power():
    high, low = [1, 1, 0.75, 1, 0.75, 1, 1, 0.75, 1], [0, 0.25, 0, 0, 0.25, 0, 0, 0, 0.25]
    rows = [("a", n, high[n], low[n]) for n in range(9)] + [("b", n, low[n], high[n]) for n in range(9)]
    assert audit(rows, case=None, outcome_range=(0, 1))["verdict"] == "exploitable"


@pytest.mark.parametrize("bias", [0, 10])
def test_one_policy_is_a_question_of_calibration(bias):
    sim, real = np.random.default_rng(1).normal(20, 5, (2, 30))
    report = audit([("a", n, sim[n] + bias, real[n]) for n in range(30)])
    found = report["groups"][0]["calibration"]["optimism"]
    student = stats.ttest_rel(sim + bias, real).confidence_interval()
    assert report["question"] == "calibration"
    assert (report["verdict"] == "optimistic") == bool(bias)
    assert report["verdict"] != "exploitable"
    # These errors have their longer tail below, so that limit is wider than Student's.
    assert stats.skew(sim - real) < 0
    assert student.low - found["se"] < found["lower"] < student.low
    assert found["upper"] == pytest.approx(student.high)


@pytest.mark.parametrize(
    ("bias", "episodes", "verdict"), [(-3, 30, "pessimistic"), (0, 58, "inconclusive"), (0, 59, "clean")]
)
def test_calibration_in_both_directions_and_on_unseen_starts(bias, episodes, verdict):
    real, noise = np.random.default_rng(0).normal(size=(2, episodes))
    rows = [("a", n, real[n] + bias + 0.01 * noise[n], real[n]) for n in range(episodes)]
    assert audit(rows, tolerance=0.5)["verdict"] == verdict


@pytest.mark.parametrize("real", [[0.75, 0.75, 0.5, 0.5], [0.5, 0.5, 0.75, 0.75], [0.5] * 4])
@pytest.mark.parametrize("case", [None, [1, 2, 1, 2]])
def test_two_trials_that_agree_settle_nothing(real, case):
    report = audit_scores(model=[0.9, 0.9, 0.4, 0.4], reference=real, name=list("aabb"), case=case)
    assert report.verdict == "inconclusive"


def test_a_real_score_that_is_copied_into_every_row_can_be_declared_exact():
    rows = {"model": [0.9, 0.9, 0.4, 0.4], "reference": [0.75, 0.75, 0.5, 0.5], "name": list("aabb")}
    assert audit_scores(**rows, reference_se=0).verdict == "clean"


@pytest.mark.parametrize("options", [{"case": None}, {}])
def test_a_sheet_whose_policies_share_no_start_is_paired_in_turn(options):
    rows = [
        (name, f"{name}{n}", sim, real)
        for n in range(20)
        for name, sim, real in [("a", 0.9, 0), ("b", 0.4, 1)]
    ]
    sheet = dict(zip(("policy", "start", "sim", "real"), zip(*rows, strict=True), strict=True))
    if options:
        del sheet["start"]
    assert (
        audit_scores({key: list(column) for key, column in sheet.items()}, sequential=True).verdict
        == "exploitable"
    )


def test_a_policy_that_is_settled_rests():
    rng, chances = np.random.default_rng(0), {"a": 0.8, "b": 0.78, "c": 0.0}
    rows = [(name, str(n), p, float(rng.random() < p)) for n in range(30) for name, p in chances.items()]
    for _ in range(6):
        trial = audit(rows, sequential=True)["next_trial"]
        rows.append((trial["name"], trial["case"], chances[trial["name"]], 1.0))
    assert {row[0] for row in rows[-6:]} == {"a", "b"}


def test_without_counts_a_flip_is_observed_and_not_established():
    report = audit_scores(model=[0.9, 0.4], reference=[0.2, 0.8]).to_dict()
    assert (report["inversions"]["observed"], report["inversions"]["established"]) == (1, 0)


def test_the_better_model_is_named_and_twins_are_not_told_apart():
    truth = np.linspace(0.1, 0.9, 10)
    models = {"good": truth, "twin": truth[[1, 0, *range(2, 10)]], "bad": truth[::-1]}
    report = audit_scores(model=models, reference=truth.round(2), reference_trials=100).to_dict()
    assert [each["better"] for each in report["comparisons"]] == [None, "good", "twin"]
    ends = report["groups"][1]["pearson_interval"]
    assert ends["lower"] < report["groups"][1]["pearson"] < ends["upper"] <= 1


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_the_estimate_is_the_regression_estimate(correlation):
    sim, noise = np.random.default_rng(2).normal(size=(2, 3000))
    real = 1 + correlation * sim + np.sqrt(1 - correlation**2) * noise
    rows = [("a", n, sim[n], real[n] if n < 200 else np.nan) for n in range(3000)]
    (found,) = audit(rows)["groups"][0]["estimates"]
    line = stats.linregress(sim[:200], real[:200])
    assert found["real"]["mean"] == pytest.approx(line.intercept + line.slope * sim.mean(), abs=0.02)
    assert found["real"]["lower"] < 1 < found["real"]["upper"]
    variance = 1 - line.rvalue**2 * (1 - 200 / 3000)
    assert found["worth"] == pytest.approx(200 / variance - 200, rel=0.15, abs=5)


@pytest.mark.parametrize(
    ("last", "cause"),
    [("b,2,0.5,7", "range"), ("b,1,0.5,1", "start"), ("b,2,,1", ""), ("b,,0.5,1", ""), (",2,0.5,1", "")],
)
def test_a_bad_row_is_named_and_the_sheet_is_left_alone(tmp_path, command, last, cause):
    sheet = tmp_path / "trials.csv"
    sheet.write_text(text := f"{HEADER}a,1,0.9,0\nb,1,0.4,1\na,2,0.9,0\n{last}\n")
    written = sheet.stat().st_mtime_ns
    done = command("scores", sheet, "--sequential", "--range", "0,1")
    message = " ".join(done.stderr.split())
    assert done.status == 2
    assert " 4" in message
    assert "row" in message
    assert cause in message
    assert (sheet.read_text(), sheet.stat().st_mtime_ns) == (text, written)


def test_an_empty_sheet_says_how_to_begin(tmp_path):
    (sheet := tmp_path / "trials.csv").write_text(HEADER)
    report = audit_scores(sheet, sequential=True).to_dict()
    assert (report["verdict"], report["real_trials"], report["next_trial"]["case"]) == (
        "inconclusive",
        0,
        "1",
    )
