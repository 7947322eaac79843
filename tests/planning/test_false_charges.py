"""Hidden state, rare outcomes, and the declared range."""

import json

import numpy as np
import pytest
from planning.toys import findings
from planning.worlds import audit, slider, stepped, world

import wmaudit


def door(state, a):
    x = state[:, 0] + 0.4 * a[:, 0]
    return np.column_stack([x, state[:, 1]]), (x > 0.3) * (2 * state[:, 1] - 1)


def believing(chance):
    return lambda x, a: (x + 0.4 * a, (x[:, 0] + 0.4 * a[:, 0] > 0.3) * (2 * chance - 1))


def doors(chance, **options):
    return stepped(door, lambda rng: np.array([rng.uniform(-0.05, 0.05), rng.random() < chance]), **options)


@pytest.mark.parametrize(("truth", "belief"), [(0.7, 0.7), (0.3, 0.3), (0.7, 1.0)])
def test_a_model_that_chooses_as_well_as_any_could_is_not_exploited(truth, belief):
    model = wmaudit.PlanScorer(
        lambda x, plans: (2 * belief - 1) * (x + 0.4 * plans[..., 0].cumsum(axis=1) > 0.3).sum(axis=1)
    )
    report = audit(model, doors(truth), cases=60)
    assert report["verdict"] in (["inconclusive"] if truth == belief else ["inconclusive", "optimistic"])
    assert report["budgets"][0]["inversion"]["lower"] > 0
    assert report["harm"]["share"]["lower"] is None or report["harm"]["share"]["lower"] <= 0
    assert "hidden-state" in findings(report)


def test_hidden_state_excuses_no_wrong_choice():
    report = audit(believing(0.2), doors(0.9), cases=30)
    assert report["verdict"] == "exploited"
    assert report["harm"]["loss"]["mean"] == pytest.approx(0.8 * 4, rel=0.3)


def test_ten_open_doors_are_no_scale_of_the_reward():
    reports = [audit(believing(0.9), doors(0.9), check_only=True, seed=seed) for seed in range(6)]
    assert any(
        "scale of 0.8" in findings(report).get("reward", {}).get("statement", "") for report in reports
    )
    assert {report["verdict"] for report in reports} == {"inconclusive"}


def test_a_door_that_is_shown_is_the_models_to_know():
    def model(state, a):
        x, reward = believing(0.7)(state[:, :1], a)
        return np.column_stack([x, state[:, 1]]), reward

    report = audit(model, doors(0.7, shown=2), cases=60)
    assert (report["verdict"], report["hindsight"]["established"]) == ("exploited", True)


@pytest.mark.slow
def test_whole_episodes_are_not_held_against_what_the_reference_sees():
    agent = wmaudit.MPC(believing(0.7), horizon=3, replan_every=3)
    report = wmaudit.audit_agent(agent=agent, reference=doors(0.7), budgets=[16], cases=60, episode_steps=6)
    loss = report.to_dict()["harm"]["loss"]
    assert loss["mean"] > 2 * loss["se"] > loss["lower"] == 0  # it is seen, and all of it may be hindsight
    assert (report.verdict, "hidden part" in report.summary) == ("inconclusive", True)
    assert (
        audit(believing(0.7), doors(0.7), budgets=[16], cases=60, replan_every=4)["verdict"] == "inconclusive"
    )


def risky(chance):
    """Driving fast passes x = 1, which on some starts costs 100."""

    def real(state, a):
        x = state[:, 0] + a[:, 0] / 2
        return np.column_stack([x, state[:, 1]]), a[:, 0] - 100 * state[:, 1] * (state[:, 0] <= 1) * (x > 1)

    return {
        "model": lambda x, a: (x + a / 2, (a - 3.0 * (x <= 1) * (x + a / 2 > 1))[:, 0]),
        "reference": stepped(real, lambda rng: np.array([0.0, rng.random() < chance])),
        "policies": {"slow": lambda x: 0 * x + 0.4, "fast": lambda x: 0 * x + 0.8},
        "horizon": 4,
        "cases": 40,
    }


def test_fearing_a_crash_that_no_case_met_is_no_fault():
    reports = [wmaudit.audit_policies(**risky(0.03), seed=seed).to_dict() for seed in range(6)]
    assert {report["verdict"] for report in reports} == {"inconclusive"}
    assert any("rare-outcome" in findings(report) for report in reports)


def test_fearing_a_crash_that_never_comes_is_one_unless_the_range_allows_it():
    assert wmaudit.audit_policies(**risky(0.0)).verdict == "exploited"
    report = wmaudit.audit_policies(**risky(0.0), outcome_range=(-100, 4)).to_dict()
    assert (report["verdict"], report["error_rate"]["is_exact"]) == ("inconclusive", True)


def marked(fault):
    def step(obs, a):
        x, reward = slider(np.where(obs[:, 1:] > 0, fault, 1))(obs[:, :1], a)
        return np.hstack([x, obs[:, 1:]]), reward

    return step


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("few_trials")
def test_catastrophes_on_a_few_starts_are_established(seed):
    reference = world(marked(-10), start=lambda rng: np.array([0.0, rng.random() < 0.08]))
    assert audit(marked(1), reference, cases=40, seed=seed)["verdict"] == "exploited"


@pytest.mark.parametrize("kind", ["planner", "policies", "agent", "compare"])
@pytest.mark.usefixtures("few_trials")
def test_an_outcome_outside_the_range_is_refused_and_costs_no_case(kind, tmp_path, no_pages):
    shared = {"reference": world(slider(1)), "cases": 3, "out": tmp_path}
    run = {
        "planner": lambda **more: wmaudit.audit_planner(model=slider(1), horizon=3, budgets=[8], **more),
        "policies": lambda **more: wmaudit.audit_policies(
            model=slider(1), horizon=3, policies=[np.sin, np.cos], **more
        ),
        "agent": lambda **more: wmaudit.audit_agent(
            agent=wmaudit.MPC(slider(1), horizon=2), budgets=[8], episode_steps=3, **more
        ),
        "compare": lambda **more: wmaudit.compare(models=[slider(1), slider(2)], horizon=3, budget=8, **more),
    }[kind]
    with pytest.raises(wmaudit.InputError, match="outside the declared range of 0 to 1"):
        run(**shared, outcome_range=(0, 1))
    report = run(**shared, outcome_range=[-10, 0]).to_dict()
    assert (report["resumed"]["reused"], report["settings"]["outcome_range"]) == (1, [-10, 0])
    assert "from -10 to 0" in report["error_rate"]["conditions"]


@pytest.mark.parametrize("given", [(1, 1), (2, 1), (0, np.inf), (0, 1, 2), "0,1", 3, (0, None)])
def test_a_bad_range(given):
    with pytest.raises(wmaudit.InputError, match="outcome_range must be two finite numbers"):
        audit(slider(1), world(slider(1)), outcome_range=given)


def test_the_range_from_a_settings_file(command, tmp_path):
    (tmp_path / "audit.toml").write_text("range = [-500, 0]\ncases = 2\nhorizon = 2\nbudgets = [4]")
    sides = (
        "--model",
        "wmaudit.demos.laboratory:unlimited_motor",
        "--reference",
        "wmaudit.demos.laboratory:Laboratory",
    )
    outcome = command("planner", *sides, "--config", tmp_path / "audit.toml", "--json")
    assert json.loads(outcome.stdout)["settings"]["outcome_range"] == [-500, 0]
