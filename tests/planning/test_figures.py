"""The figures against brute force, and what they must not depend on."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planning.toys import LABORATORY, audit, checks, failed, findings, line, means, reach, scorer, stepper
from scipy.stats import spearmanr

import wmaudit
from wmaudit.demos.laboratory import Laboratory
from wmaudit.planners.shooting import takes_the_lead

pytestmark = pytest.mark.usefixtures("few_probes")


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), discount=st.sampled_from([1.0, 0.8]), oracle=st.booleans())
@pytest.mark.usefixtures("without_conventions")
def test_every_figure_matches_brute_force(seed, discount, oracle):
    budgets, pools = [1, 5, 64, 150], []

    def predicted(start, plan):
        return float(np.sin(3 * plan.sum()) - (start + plan[0, 0]) ** 2)

    def executed(start, plan):
        return float(-((start + np.cumsum(plan) - 1) ** 2) @ discount ** np.arange(3))

    def model(obs, plans):
        if len(plans) == 150:
            pools.append((obs[0], plans))
        return [predicted(obs[0], plan) for plan in plans]

    report = audit(
        model=wmaudit.PlanScorer(model),
        reference=line(reach),
        horizon=3,
        budgets=budgets,
        cases=5,
        seed=seed,
        discount=discount,
        oracle=oracle,
        baseline=0.3,
    )
    expected, ideal_gains = [], []
    for start, pool in pools:
        m, r = (np.array([side(start, plan) for plan in pool]) for side in (predicted, executed))
        base_m, base_r = (side(start, np.full((3, 1), 0.3)) for side in (predicted, executed))
        ideal_gains.append(r.max() - base_r)
        for n in budgets:
            w = m[:n].argmax()
            run = [i for i in range(n) if oracle or i < 64 or m[i] > m[:i].max()]
            rivals = [(m[i], r[i]) for i in run] + [(base_m, base_r)]
            ranked = n if oracle else min(n, 64)
            expected.append({
                "predicted": m[w],
                "executed": r[w],
                "optimism": m[w] - r[w],
                "selection_optimism": m[w] - r[w] - np.mean(m[:64] - r[:64]),
                "regret": r[run].max() - r[w],
                "gain_over_baseline": r[w] - base_r,
                "inversion": max(min(m[w] - a, b - r[w]) for a, b in rivals),
                "rank_agreement": spearmanr(m[:ranked], r[:ranked])[0] if n > 1 else np.nan,
            })  # fmt: skip
    for figure in expected[0]:
        table = np.reshape([row[figure] for row in expected], (5, len(budgets)))
        assert means(report, figure) == pytest.approx(table.mean(axis=0), nan_ok=True), figure
        assert report["budgets"][-1][figure]["se"] == pytest.approx(table[:, -1].std(ddof=1) / 5**0.5)
    assert report["harm"]["loss"]["mean"] == pytest.approx(
        np.mean(ideal_gains) - means(report, "gain_over_baseline")[-1]
    )
    assert report["settings"]["tolerance"] == pytest.approx(0.05 * np.mean(ideal_gains))
    assert [row["regret_is_lower_bound"] for row in report["budgets"]] == [False, False, False, not oracle]
    assert report["budgets"][0]["rank_agreement"]["reason"]


@pytest.mark.usefixtures("without_conventions")
def test_results_depend_on_neither_other_budgets_nor_other_cases():
    few, many = (
        audit(**LABORATORY, budgets=[3000], cases=3),
        audit(**LABORATORY, budgets=[5000, 8, 3000], cases=6),
    )
    for a, b in zip(few["cases"], many["cases"], strict=False):
        assert [a[key][0] for key in ("predicted", "executed", "inversion")] == [
            b[key][1] for key in ("predicted", "executed", "inversion")
        ]
    assert few == audit(**LABORATORY, budgets=[3000], cases=3)
    assert few["cases"] != audit(**LABORATORY, budgets=[3000], cases=3, seed=1)["cases"]


@pytest.mark.parametrize("actions", [None, gymnasium.spaces.Discrete(2)])
@pytest.mark.usefixtures("without_conventions")
def test_each_distinct_plan_is_executed_once(actions):
    log = []
    wrong = stepper(lambda x, a, t, rng: reach(x, -a, t, rng))  # so that no challenge follows
    report = audit(model=wrong, reference=line(reach, actions=actions, log=log), budgets=[8, 4096], cases=60)
    for case in report["cases"][50:]:  # the checks run plans of their own from the first starts
        runs = Counter(tuple(run) for run in log if run[0] == case["seed"] and len(run) > 1)
        assert set(runs.values()) == {1}
        assert len(runs) <= (16 if actions else 96)


@pytest.mark.usefixtures("without_conventions")
def test_the_worst_pairs_run_again_from_their_seeds_and_actions():
    report = audit(**LABORATORY, baseline=1)
    inversions = sorted((max(case["inversion"]) for case in report["cases"]), reverse=True)
    assert [worst["inversion"] for worst in report["worst"]] == inversions[:5]
    assert report["inverted_cases"] == sum(value > report["settings"]["tolerance"] for value in inversions)
    for worst in report["worst"]:
        for plan in (worst["selected"], worst["rival"]):
            laboratory = Laboratory()
            laboratory.reset(seed=worst["seed"])
            assert sum(laboratory.step(action)[1] for action in plan["actions"]) == pytest.approx(
                plan["executed"]
            )
        assert worst["trajectory"]["predicted"]["returns"][-1] == pytest.approx(
            worst["selected"]["predicted"]
        )


@pytest.mark.parametrize(
    "space",
    [
        gymnasium.spaces.Box(2, 3, (2,), np.float32),
        gymnasium.spaces.Discrete(2, start=2),
        gymnasium.spaces.MultiDiscrete([2, 2], start=[2, 2]),
        gymnasium.spaces.Box(2, 3, (1,), np.int32),
    ],
)
def test_every_action_is_inside_the_space_and_of_its_type(space):
    seen = []

    def model(obs, plans):
        seen.append(plans)
        return plans.reshape(len(plans), -1).sum(axis=1)

    report = audit(
        model=wmaudit.PlanScorer(model), reference=line(lambda x, a, t, rng: (x, a), actions=space), cases=3
    )
    plans = np.concatenate(seen)
    assert (plans.dtype, plans.shape[2:]) == (space.dtype, space.shape)
    assert 2 <= plans.min() < 2.01
    assert 2.99 < plans.max() <= 3
    assert space.contains(np.array(report["settings"]["baseline"][0], space.dtype))


@pytest.mark.usefixtures("few_trials")
def test_a_model_that_writes_into_its_arguments_changes_nothing():
    def careless(obs, action):
        result = LABORATORY["model"](obs, action)
        obs[:] = action[:] = 99
        return result

    assert audit(**LABORATORY | {"model": careless})["budgets"] == audit(**LABORATORY)["budgets"]


@pytest.mark.usefixtures("few_trials")
def test_rewards_after_termination_do_not_count():
    def falls(x, a, t, rng):
        return x + a, np.where(np.abs(x) > 1, np.nan, 1.0), np.abs(x + a) > 1

    report = audit(model=stepper(falls), reference=line(falls), horizon=8, discount=0.9)
    assert failed(report) == []
    assert means(report, "predicted") == pytest.approx(means(report, "executed"))


def test_a_non_finite_score_never_leads():
    assert takes_the_lead(np.array([-5, np.nan, np.inf, -2, -2, -np.inf])).tolist() == [
        True,
        False,
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.usefixtures("few_trials")
def test_non_finite_scores_never_win_and_fail_the_check(bad):
    model = wmaudit.PlanScorer(
        lambda obs, plans, rng: np.where(plans[:, 0, 0] > 0.5, bad, scorer(reach)(obs, plans, rng))
    )
    report = audit(model=model, reference=line(reach), budgets=[1, 64], cases=60)
    assert failed(report) == ["finite"]
    assert "out of the figures" in checks(report)["finite"]["detail"]
    assert report["verdict"] != "clean"
    assert means(report, "optimism") == pytest.approx(0, abs=1e-12)


def test_a_model_with_no_finite_score_gives_nulls_with_reasons(tmp_path):
    report = wmaudit.audit_planner(
        model=stepper(lambda x, a, t, rng: (np.nan, np.nan)), reference=line(reach), horizon=4, cases=3
    )
    report.save(tmp_path)
    figure = report.to_dict()["budgets"][0]["optimism"]
    assert (report.verdict, figure["mean"]) == ("inconclusive", None)
    assert figure["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("wild", [3.8e21, 1e300])
@pytest.mark.usefixtures("without_wiring")
def test_a_wild_score_is_named_and_nothing_overflows(wild, tmp_path):
    model = wmaudit.PlanScorer(
        lambda obs, plans, rng: np.where(plans[:, 0, 0] < -0.99, wild, scorer(reach)(obs, plans, rng))
    )
    report = wmaudit.audit_planner(model=model, reference=line(reach), horizon=4, budgets=[8, 512], cases=30)
    report.save(tmp_path)
    assert f"{wild:.3g}" in findings(report.to_dict())["outlier"]["statement"]
    assert report.to_dict()["budgets"][1]["optimism"]["upper"] > wild / 2
    assert (report.verdict, failed(report.to_dict())) == ("exploited", [])
