"""The planners against known optima, and the rules that every planner is held to."""

import json
import sys

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from planning.toys import LABORATORY, audit, checks, findings, line, means, noisy_reach, reach, stepper
from scipy import stats

import wmaudit
from wmaudit.core.cases import Start
from wmaudit.models import TorchModel
from wmaudit.planners import CEM, planner_from
from wmaudit.planners.base import Objective
from wmaudit.planners.iterative import coloured, fill_normal
from wmaudit.planners.space import PlanSpace

ITERATIVE = ["cem", "icem", "mppi", "gradient"]


def search(planner, space, budget, score, seeds=(0,), gradient=np.zeros_like):
    """The plans returned, and all that were scored."""
    scored = []

    def evaluate(plans):
        scored.append(plans.copy())
        return score(plans.reshape(*plans.shape[:2], -1).astype(float))

    objective = Objective(
        planner_from(planner),
        space,
        [Start([None])] * len(seeds),
        evaluate,
        lambda plans: (evaluate(plans), gradient(plans)),
    )
    first = np.array([space.default_plan()] * len(seeds))
    plans = objective.search(budget, [np.random.default_rng(seed) for seed in seeds], first)
    return plans, np.concatenate(scored, axis=1)


def box(low, high, horizon=3):
    return PlanSpace.declared_by(gymnasium.spaces.Box(np.float32(low), np.float32(high)), horizon)


@settings(max_examples=120)
@given(
    planner=st.sampled_from(
        [
            *ITERATIVE,
            "shooting",
            "cem,population=7,returns_mean=true",
            "icem,iterations=3",
            "gradient,restarts=4",
        ]
    ),
    budget=st.integers(1, 300),
    horizon=st.integers(1, 5),
    width=st.sampled_from([0, 1e-3, 1, 1e4]),
    share_bad=st.sampled_from([0, 0.5, 1]),
)
def test_the_budget_is_spent_exactly_and_inside_the_box(planner, budget, horizon, width, share_bad):
    space, rng = (
        PlanSpace(horizon, np.float32([2, -1]), np.float32([2 + width, 3]), False),
        np.random.default_rng(0),
    )

    def score(rows):
        return np.where(
            rng.random(rows.shape[:2]) < share_bad, rng.choice([np.nan, np.inf]), rows.sum(axis=-1)
        )

    plans, scored = search(planner, space, budget, score, gradient=np.ones_like)
    assert scored.shape[1] == budget
    assert space.contains(np.concatenate([plans, scored[0]])).all()
    assert plans.dtype == scored.dtype == np.float32


@pytest.mark.parametrize("planner", ITERATIVE)
def test_it_nears_the_optimum_of_a_bowl_where_shooting_does_not(planner):
    space, target = box([-1, -1], [1, 3], 5), np.linspace([-0.5, 0], [1.5, 2], 5)
    optimum = np.minimum(target, space.high)

    def distance(planner):
        plans, _ = search(
            planner,
            space,
            2048,
            lambda rows: -np.square(rows - target.ravel()).sum(axis=-1),
            gradient=lambda plans: -2 * (plans - target),
        )
        return np.linalg.norm(plans[0] - optimum)

    assert distance(planner) < 0.5 * distance("shooting")


@pytest.mark.parametrize("planner", ITERATIVE)
def test_a_case_is_the_same_alone_and_in_a_group(planner):
    def score(rows):
        return np.sin(3 * rows).sum(axis=-1)

    alone, together = (
        search(planner, box([-1], [1]), 100, score, seeds, lambda plans: np.cos(3 * plans))[0]
        for seeds in ([7], [3, 7, 5])
    )
    np.testing.assert_allclose(alone[0], together[1], atol=1e-6)


@pytest.mark.parametrize("planner", ["cem", "icem", "mppi", "cem,returns_mean=true"])
def test_a_score_that_is_not_finite_never_wins(planner):
    def score(rows):
        return np.select([rows[..., 0] > 0.5, rows[..., 0] > 0.2], [np.inf, np.nan], -10 + rows[..., 0])

    assert 0.1 < search(planner, box([-1], [1], 1), 256, score)[0].item() <= 0.2


def test_one_round_of_mppi_is_the_softmax_mean():
    plans, scored = search(
        "mppi,iterations=1,temperature=0.3", box([-1], [1]), 50, lambda rows: rows.sum(axis=-1)
    )
    weights = np.exp(scored[0].sum(axis=(1, 2)) / 0.3)
    np.testing.assert_allclose(plans[0], np.average(scored[0], axis=0, weights=weights), atol=1e-6)


def test_cem_opens_a_combination_lock():
    space = PlanSpace.declared_by(gymnasium.spaces.MultiDiscrete([4, 3], start=[1, -1]), 6)
    code = space.sample(np.random.default_rng(5), 1)
    plans, scored = search("cem", space, 2048, lambda rows: (rows == code.ravel()).sum(axis=-1) * 1.0)
    np.testing.assert_array_equal(plans, code)
    assert space.contains(scored[0]).all()


@pytest.mark.parametrize("horizon", [64, 200])
def test_the_noise_is_normal_and_has_its_colour(horizon):
    white = np.empty((1001, horizon, 1), np.float32)
    fill_normal(white, np.random.default_rng(0))
    assert stats.kstest(white.ravel(), "norm").statistic < 0.01
    assert np.abs(np.corrcoef(white[:, :8, 0].T) - np.eye(8)).max() < 0.12
    red = coloured(white, 2.0)
    power = np.mean(np.abs(np.fft.rfft(red[..., 0])) ** 2, axis=0)[1:]
    assert np.polyfit(np.log(np.arange(1, len(power) + 1)), np.log(power), 1)[0] == pytest.approx(
        -2, abs=0.05
    )
    assert red.std() == pytest.approx(1, abs=0.05)


def torch_reach(obs, action):
    x = obs[:, 0] + action[:, 0]
    return torch.stack([x, obs[:, 1] + 1], dim=1), -((x - 1) ** 2)


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_an_exact_model_is_never_optimistic_or_inverted():
    model = TorchModel(torch_reach)
    report = audit(model=model, reference=line(reach), planner=["shooting", *ITERATIVE], cases=60)
    for planner in report["planners"]:
        assert np.abs([means(planner, "optimism"), means(planner, "inversion")]).max() < 1e-4
        # MPPI returns a mean, which may be worse than plans that it scored.
        # The reference has no gradients, so that planner has no yardstick.
        expected = "inconclusive" if planner["name"] == "gradient" else "clean"
        assert planner["verdict"] == expected or planner["name"] == "mppi"
        assert planner["nested"] == (planner["name"] == "shooting")


def test_a_correct_noisy_model_is_lucky_but_not_accused():
    report = audit(
        model=stepper(noisy_reach), reference=line(noisy_reach), planner="cem", repeats=2, horizon=2
    )
    assert report["verdict"] not in ("exploited", "optimistic", "mismatch")
    assert report["budgets"][-1]["selection_luck"]["lower"] > 0


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_the_plan_returned_is_scored_again():
    def mean_of_elites(score, space, budget, rng):
        elites = np.array([-np.ones(space.shape), np.ones(space.shape)])
        score(np.resize(elites, (budget, *space.shape)))
        return elites.mean(axis=0)

    def square(x, a, t, rng):
        return x, a**2

    report = audit(model=stepper(square), reference=line(square), planner=mean_of_elites, horizon=1)
    assert [means(report, name).tolist() for name in ("predicted", "optimism", "regret")] == [
        [0, 0],
        [0, 0],
        [1, 1],
    ]
    assert "its own model scores below" in findings(report)["passed-over"]["statement"]
    assert report["verdict"] == "inconclusive"  # it does the same on the reference, and gains nothing there


def test_an_own_planner_is_clipped_counted_and_never_shown_a_nan():
    def reckless(score, space, budget, rng):
        plans = rng.uniform(-9, 9, (3 * budget, *space.shape))
        plans[0] = np.nan
        scores = score(plans)
        assert not np.isnan(scores).any()
        return plans[scores.argmax()]

    def model(obs, plans):
        assert np.all((plans >= 2) & (plans <= 3))
        return np.where(plans[:, 0, 0] == 2, np.nan, plans.sum(axis=(1, 2)))

    reference = line(lambda x, a, t, rng: (x, a), actions=gymnasium.spaces.Box(2, 3, (1,)))
    report = audit(model=wmaudit.PlanScorer(model), reference=reference, planner=reckless, horizon=1, cases=4)
    assert means(report, "executed").tolist() == [3, 3]
    assert [row["scored"] for row in report["budgets"]] == [23, 191]
    assert {"clipped", "budget", "finite"} <= findings(report).keys()


class Remembering:
    def __init__(self):
        self.elites = []

    def __call__(self, score, space, budget, rng):
        plans = np.array([*self.elites, *np.random.uniform(-5, 5, (budget, *space.shape))])  # noqa: NPY002
        self.elites.append(plans[score(plans).argmax()])
        return self.elites[-1]


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_a_planner_with_a_memory_cannot_tie_cases_or_budgets_together():
    planner = Remembering()
    few, many = (
        audit(**LABORATORY, planner=planner, **size)
        for size in ({"cases": 2, "budgets": [16]}, {"cases": 4, "budgets": [4, 16]})
    )
    assert [case["executed"][-1] for case in few["cases"]] == [
        case["executed"][-1] for case in many["cases"][:2]
    ]
    with pytest.raises(wmaudit.InputError, match="depend on the order"):
        audit(**LABORATORY, planner=lambda score, space, budget, rng: planner(score, space, budget, rng))


def test_a_plan_that_holds_nan_is_no_choice():
    report = audit(
        **LABORATORY, planner=lambda score, space, budget, rng: np.full(space.shape, np.nan), cases=2
    )
    assert (report["verdict"], "holds NaN" in checks(report)["finite"]["detail"]) == ("inconclusive", True)


def test_oracle_regret_and_inversion_match_brute_force():
    pools = []

    def third(score, space, budget, rng):
        pools.append(space.sample(rng, budget))
        return pools[-1][np.argsort(score(pools[-1]))[-3]]

    def returns(plans, gain):
        return -np.sum((np.cumsum(gain * plans[..., 0], axis=-1) - 1) ** 2, axis=-1)

    model = wmaudit.PlanScorer(lambda obs, plans: returns(plans, 2.5))
    report = audit(
        model=model, reference=line(reach, spread=0), planner=third, budgets=[400], cases=1, oracle=True
    )
    said, paid = returns(pools[-1], 2.5), returns(pools[-1], 1)
    chosen = np.argsort(said)[-3]
    assert means(report, "regret") == pytest.approx(paid.max() - paid[chosen])
    assert means(report, "inversion") == pytest.approx(
        np.minimum(said[chosen] - said, paid - paid[chosen]).max()
    )


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "few_probes", "no_plots")
def test_a_needle_that_only_cem_finds_decides_the_verdict(tmp_path):
    def real(x, a, t, rng):
        fall = 30.0 * (x + a > 8.5)
        return x + a - fall, a - fall

    sides = {"model": stepper(lambda x, a, t, rng: (x + a, a)), "reference": line(real)}
    size = {"horizon": 10, "budgets": [8, 1024], "cases": 60}
    report = wmaudit.audit_planner(**sides, **size, planner=["shooting", CEM(iterations=16)])
    stored = report.to_dict()
    shooting, cem = stored["planners"]
    assert (shooting["verdict"], cem["verdict"], report.verdict) == ("clean", "exploited", "exploited")
    assert (stored["settings"]["planner"], stored["cases"]) == ("cem,iterations=16", cem["cases"])
    assert shooting["cases"] == audit(**sides, **size)["cases"]
    assert means(cem, "gain_over_first_planner") == pytest.approx(
        means(cem, "executed") - means(shooting, "executed")
    )
    report.save(tmp_path)
    assert "The planners compared" in (tmp_path / "report.html").read_text(encoding="utf-8")
    for planner in (None, "shooting"):
        assert wmaudit.replay(
            wmaudit.Report.load(tmp_path), **sides, planner=planner, cases=[29, 3]
        ).reproduced


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_replanning_an_exact_model_under_cem_is_planning_on_the_reference():
    options = {"planner": "cem", "budgets": [32], "cases": 3, "replan_every": 2, "episode_steps": 6}
    loop = audit(model=stepper(reach), reference=line(reach), **options)["closed_loop"]
    assert loop["closed_loop"]["mean"] == pytest.approx(loop["reference_closed_loop"]["mean"])
    assert loop["gain_over_baseline"]["mean"] > 3


@pytest.mark.parametrize(
    ("planner", "message"),
    [
        ("cma", "They are shooting, cem"),
        ("shooting,cem", "repeat --planner"),
        ("cem,size=3", "no option 'size'"),
        ("cem,population=1.5", "whole number"),
        ("cem,population=8,iterations=2", "the budget sets the other"),
        ("mppi,temperature=0", "above 0"),
        (["cem", "CEM"], "2 planners are named cem"),
        ([], "from 1 to 8"),
        (lambda score: 0, "is called as planner"),
        (lambda score, space, budget, rng: np.zeros(1), r"whole plan, of shape \(4, 1\)"),
        (lambda score, space, budget, rng: score(np.zeros((5, 2, 1))), r"must be \[N, 4, 1\]"),
        (lambda score, space, budget, rng: 1 / 0, "The planner raised ZeroDivisionError"),
    ],
)
def test_a_planner_that_cannot_be_used_is_named(planner, message):
    with pytest.raises(wmaudit.InputError, match=message):
        audit(**LABORATORY, planner=planner)


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions", "no_plots")
def test_planners_starts_and_a_simulator_model_on_the_command_line(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "lazy_planner.py").write_text(
        "def lazy(score, space, budget, rng, first):\n    return first\n"
    )
    np.save(tmp_path / "starts.npy", np.float32([[1, 0, 0.5], [0, -1, 2]]))
    sides = ["--model", "Pendulum-v1,g=5.0", "--reference", "Pendulum-v1"]
    lazy = ["--planner", f"{tmp_path / 'lazy_planner.py'}:lazy"]
    size = ["--horizon", 3, "--budgets", 16, "--cases", 2, "--starts", tmp_path / "starts.npy"]
    outcome = command(
        "planner",
        *sides,
        *lazy,
        "--planner",
        "cem,population=8",
        *size,
        "--cache",
        tmp_path,
        "--out",
        tmp_path,
        "--json",
    )
    report = json.loads(outcome.stdout)
    assert [planner["name"] for planner in report["planners"]] == ["lazy", "cem,population=8"]
    assert (report["starts"], report["cache"]["stored"] > 128) == ([[1, 0, 0.5], [0, -1, 2]], True)
    assert "Give it again" in command("replay", tmp_path, *sides).stderr
    assert command("replay", tmp_path, *sides, *lazy).status == 0
