"""Each remedy where its effect is known, and against a loop written out by hand."""

import numpy as np
import pytest
from compare.ramps import blind, cliff, compare, executed, findings, reaching, rows, world
from gymnasium.spaces import Box, Discrete
from scipy import stats

import wmaudit
from wmaudit.models import Ensemble, LatentModel
from wmaudit.simulators import FunctionSimulator

pytestmark = pytest.mark.usefixtures("without_conventions")

DOUBTING = Ensemble([blind(6.0), blind(3.0), blind(-3.0)])


@pytest.fixture(scope="module")
def on_the_cliff():
    return compare(model=DOUBTING, reference=world(cliff), horizon=2)


def test_remedies_that_keep_off_the_cliff_are_confirmed(on_the_cliff):
    found = rows(on_the_cliff)
    assert on_the_cliff["verdict"] == "improved"
    assert found["unchanged"]["executed"]["mean"] == pytest.approx(-2, abs=0.2)
    for name in ("limit", "penalty", "worst-member"):
        assert found[name]["outcome"] == "gain"
        assert found[name]["executed"]["mean"] > 0
    assert found["limit"]["setting"] == 0.5
    assert abs(found["limit"]["optimism"]["mean"]) < 1e-12
    # Feedback cannot mend a model whose state does not matter.
    assert {found[name]["outcome"] for name in ("replan", "horizon")} <= {"no-gain", "inconclusive"}
    assert on_the_cliff["choice"] == on_the_cliff["ranking"][0]["name"]
    assert [row["remedy"] for row in on_the_cliff["skipped"]] == ["retrain"]


def test_the_ranking_and_its_intervals_follow_from_the_stored_cases(on_the_cliff):
    means = [row["executed"]["mean"] for row in on_the_cliff["ranking"]]
    assert means == sorted(means, reverse=True)
    paired = stats.ttest_rel(executed(on_the_cliff, "limit"), executed(on_the_cliff, "unchanged"))
    row, student = rows(on_the_cliff)["limit"], paired.confidence_interval()
    assert row["gain"]["mean"] / row["gain"]["se"] == pytest.approx(paired.statistic)
    assert row["gain_limits"]["lower"] < row["gain"]["lower"] <= student.low + 1e-12
    assert row["gain_limits"]["upper"] > row["gain"]["upper"] >= student.high - 1e-12


def test_a_penalty_lowers_regret_and_other_remedies_leave_it(on_the_cliff):
    regret = {name: row["regret"]["mean"] for name, row in rows(on_the_cliff).items()}
    assert regret["budget"] == regret["limit"] == regret["unchanged"] > 2
    assert regret["worst-member"] < 1


def best_of_grid(score, space, budget, rng):
    grid = np.stack(np.meshgrid(*[np.linspace(space.low[0], space.high[0], 5)] * space.horizon), axis=-1)
    plans = grid.reshape(-1, space.horizon, 1)[:budget]
    return plans[score(plans).argmax()]


def by_hand(x, horizon=3, every=3, size=1.0, budget=125, discount=0.9):
    """Three steps of control on a model whose gain is 1.7. Gives the predicted and the real return."""
    predicted = real = 0.0
    for t in range(0, 3, every):
        steps = min(horizon, 3 - t)
        plans = np.stack(np.meshgrid(*[np.linspace(-size, size, 5)] * steps), axis=-1).reshape(-1, steps)[
            :budget
        ]
        rewards = -((x + 1.7 * plans.cumsum(axis=1) - 1) ** 2) * discount ** (t + np.arange(steps))
        best = rewards.sum(axis=1).argmax()
        predicted += rewards[best, :every].sum()
        for k, action in enumerate(plans[best, :every]):
            x += action
            real -= (x - 1) ** 2 * discount ** (t + k)
    return predicted, real


def test_returns_are_those_of_a_loop_written_by_hand():
    starts = np.array([[-0.43], [0.11], [0.37], [-0.9]])
    report = compare(
        model=reaching(1.7),
        reference=world(reaching()),
        planner=best_of_grid,
        remedies={"replan": 2, "horizon": 1, "limit": [(-0.4, 0.4)], "budget": 30},
        budget=125,
        starts=starts,
        cases=4,
        discount=0.9,
    )
    expected = {
        "unchanged": {},
        "replan": {"every": 2},
        "horizon": {"horizon": 1, "every": 1},
        "limit": {"size": 0.4},
        "budget": {"budget": 30},
    }
    for name, options in expected.items():
        predicted, real = np.transpose([by_hand(x, **options) for (x,) in starts])
        assert executed(report, name) == pytest.approx(real)
        assert rows(report)[name]["optimism"]["mean"] == pytest.approx(np.mean(predicted - real))
    scored = {name: row["scored_plans"] for name, row in rows(report).items()}
    assert scored == {"unchanged": 125, "replan": 250, "horizon": 375, "limit": 125, "budget": 30}


def test_settings_are_chosen_and_data_collected_on_other_cases_than_those_that_confirm():
    seen = {}

    def recording(score, space, budget, rng, obs):
        seen.setdefault(float(space.high[0]), set()).add(float(obs[0]))
        plans = space.sample(rng, budget)
        return plans[score(plans).argmax()]

    data = []
    report = compare(
        model=blind(),
        reference=world(cliff),
        planner=recording,
        remedies={"limit": [0.5, 0.25]},
        train=lambda transitions: data.append(transitions) or cliff,
    )
    choosing, confirming = seen[0.25], seen[0.5] - seen[0.25]
    trained_on = set(data[0]["observations"][::3, 0])
    audited = wmaudit.audit_planner(model=cliff, reference=world(cliff), horizon=1, budgets=[1], cases=30)
    probed = report["rare_starts"]["cases"]
    assert (len(choosing), len(confirming), len(trained_on)) == (10, 30 + probed, 30)
    assert not trained_on & (choosing | confirming)
    assert not {case["seed"] for case in audited.to_dict()["cases"]} & {c["seed"] for c in report["cases"]}
    assert [(row["setting"], row["chosen"]) for row in report["tried"]] == [(0.5, True), (0.25, False)]


def test_less_optimism_with_no_gain_is_reported_as_that():
    def paid_for_size(obs, action):
        return obs, action[:, 0]

    def flattering(obs, action):  # it ranks plans rightly
        return obs, action[:, 0] + 5 * np.maximum(action[:, 0], 0) ** 2

    report = compare(model=flattering, reference=world(paid_for_size), remedies={"limit": 0.25, "budget": 2})
    assert (report["verdict"], report["choice"]) == ("no-gain", "unchanged")
    assert report["summary"].startswith("No remedy helped")
    assert rows(report)["limit"]["less_optimism"]
    assert rows(report)["limit"]["outcome"] == "harm"
    assert "with no gain in return" in findings(report, "less-optimism-only")[0]["statement"]


def test_members_that_agree_leave_the_scores_as_they_are():
    report = compare(
        model=Ensemble([reaching(1.3)] * 2),
        reference=world(reaching()),
        remedies=["penalty=2", "worst-member", "halt=0.5"],
        cases=60,
    )
    assert report["verdict"] == "no-gain"
    for name in ("penalty", "worst-member", "halt"):
        assert executed(report, name) == pytest.approx(executed(report, "unchanged"))


@pytest.mark.parametrize("offset", [0.0, -10.0])
@pytest.mark.parametrize("form", ["steps", "latent"])
def test_halting_avoids_disagreement_whatever_the_sign_of_the_rewards(offset, form):
    def shifted(step):
        return lambda obs, action: (step(obs, action)[0], step(obs, action)[1] + offset)

    members = [shifted(blind(slope)) for slope in (6.0, 3.0)]
    if form == "latent":
        members = [LatentModel(encode=lambda obs: obs, step=member) for member in members]
    report = compare(
        model=Ensemble(members), reference=world(shifted(cliff)), remedies=["halt=0.9"], horizon=2
    )
    assert rows(report)["halt"]["outcome"] == "gain"
    assert executed(report, "halt").min() > 2 * offset


def test_noise_in_members_is_not_taken_for_disagreement():
    def noisy(obs, action, rng):  # the best actions are the noisiest
        return obs, action[:, 0] + (action[:, 0] > 0) * rng.normal(size=len(obs))

    def penalised(repeats):
        arguments = {"remedies": {"penalty": 4}, "horizon": 1, "budget": 16, "cases": 12, "repeats": repeats}
        report = compare(model=Ensemble([noisy] * 4), reference=world(lambda o, a: (o, a[:, 0])), **arguments)
        return rows(report)["penalty"]["executed"]["mean"]

    assert penalised(40) > 0.5 > penalised(1)


def test_a_remedy_that_blows_the_simulator_up_is_not_confirmed():
    def fragile(obs, action):
        following, reward = cliff(obs, action)
        return following, np.where((obs[:, 0] > 0.3) & (action[:, 0] <= 0.5), np.nan, reward)

    report = compare(model=blind(), reference=world(fragile), remedies=["limit=0.5"], horizon=1)
    row = rows(report)["limit"]
    assert row["cases_left_out"] > 0
    assert row["gain"]["lower"] > 1
    assert (row["outcome"], report["verdict"]) == ("inconclusive", "inconclusive")
    assert report["ranking"][0]["name"] == "unchanged"
    assert findings(report, "finite")


def test_a_scorer_built_for_one_horizon_replans_and_skips_what_it_cannot_do():
    def score(obs, plans):
        return -((obs[0] + 1.7 * plans[:, :, 0] @ np.triu(np.ones((3, 3))) - 1) ** 2).sum(axis=1)

    report = compare(model=wmaudit.PlanScorer(score), reference=world(reaching()), choosing_cases=2, cases=10)
    assert {row["remedy"] for row in report["skipped"]} == {
        "horizon",
        "penalty",
        "worst-member",
        "halt",
        "retrain",
    }
    assert not report["settings"]["plans_stop_at_end"]
    assert rows(report)["replan"]["optimism"] is None
    assert rows(report)["unchanged"]["optimism"]["mean"] > 0
    assert rows(report)["unchanged"]["one_step_error"] == {"random": None, "chosen": None}


@pytest.mark.parametrize("planner", ["cem", "icem", "mppi"])
def test_remedies_work_under_other_planners(planner):
    report = compare(
        model=DOUBTING,
        reference=world(cliff),
        remedies=["limit=0.5", "penalty=8", "replan=1"],
        planner=planner,
        cases=12,
    )
    assert rows(report)["limit"]["outcome"] == rows(report)["penalty"]["outcome"] == "gain"


@pytest.mark.slow
def test_feedback_is_confirmed_to_help_against_noise():
    def drifting(obs, action, rng):
        return reaching()(obs + 0.3 * rng.normal(size=obs.shape), action)

    report = compare(model=drifting, reference=world(drifting), remedies=["replan=1"], horizon=8, repeats=4)
    assert rows(report)["replan"]["outcome"] == "gain"
    for row in report["ranking"]:  # a correct model, measured on fresh draws
        assert abs(row["optimism"]["mean"]) < 4 * row["optimism"]["se"]


def test_a_world_in_which_nothing_differs_settles_nothing():
    def flat(obs, action):
        return obs, np.ones(len(obs))

    report = compare(model=flat, reference=world(flat), remedies=["budget=2"], tolerance=0.1)
    assert report["verdict"] == "inconclusive"
    assert "Lengthen the horizon" in report["next_steps"][0]


def test_choices_cannot_be_limited():
    reference = FunctionSimulator(
        lambda obs, action: (obs, 1.0 * action), action_space=Discrete(3), start=lambda rng: rng.random(1)
    )
    with pytest.raises(wmaudit.InputError, match=r"limit cannot be tried.*continuous"):
        compare(model=lambda obs, action: (obs, 1.0 * action), reference=reference, remedies="limit")


def test_a_shorter_horizon_is_held_to_its_own_promises():
    def rosy(obs, action):
        return obs, 1.0 + action[:, 0]

    reference = FunctionSimulator(
        lambda obs, action: (obs, action[:, 0]),
        action_space=Box(-1, 1, (1,)),
        start=lambda rng: rng.random(1),
    )
    report = wmaudit.compare(
        model=rosy, reference=reference, horizon=6, budget=8, remedies={"horizon": [2]}, cases=3
    ).to_dict()
    assert [row["optimism"]["mean"] for row in report["ranking"]] == pytest.approx([6.0, 6.0])
