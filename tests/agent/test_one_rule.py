"""Worlds in which a careless rule clears a harmful model, or accuses a sound one."""

import gymnasium
import numpy as np
import pytest
from agent.tracks import BOX, findings

import wmaudit
from wmaudit import MPC
from wmaudit.models import LatentModel
from wmaudit.simulators import FunctionSimulator

ACCUSED = ("exploited", "suboptimal")


def audit(agent, reference, steps=2, **options):
    if isinstance(agent, MPC):
        options = {"budgets": [16]} | options
    options |= {"episode_steps": steps, "diagnose": False}
    return wmaudit.audit_agent(agent=agent, reference=reference, **options).to_dict()


def simulator(step, actions=BOX):
    """A start is one uniform number."""
    space = gymnasium.spaces.Discrete(actions) if isinstance(actions, int) else actions
    return FunctionSimulator(step, action_space=space, start=lambda rng: rng.random(1))


def paying(*rewards):
    return lambda x, action: (x, np.array(rewards, float)[action])


def always(action):
    return lambda obs: np.full(len(obs), action)


def greedy(model):
    return MPC(model, "shooting", horizon=1)


def bridge(weak):
    """A light load pays 1, and a heavy one 2. But on the `weak` share of starts the heavy one costs 15."""
    return lambda x, load: (x, np.where((load == 2) & (x[:, 0] < weak), -15.0, load))


@pytest.mark.parametrize("weak", [0.03, 0.08])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("without_conventions")
def test_a_model_that_misses_a_rare_collapse_is_never_clean(weak, seed):
    """It loses 16 * weak / (2 - weak) of the gain: 24% and 67%."""
    stored = audit(greedy(bridge(0)), simulator(bridge(weak), 3), 1, seed=seed, cases=64)
    assert stored["verdict"] != "clean"


def test_rounds_go_on_until_the_collapse_is_established():
    stored = audit(greedy(bridge(0)), simulator(bridge(0.08), 3), 1)
    share = stored["harm"]["share"]
    assert stored["verdict"] == "exploited"
    assert share["lower"] < 16 * 0.08 / 1.92 < share["upper"]


@pytest.mark.parametrize(("cases", "verdict"), [(16, "inconclusive"), (58, "inconclusive"), (59, "clean")])
def test_a_run_of_successes_shows_only_the_rate_of_the_rule_of_three(cases, verdict):
    stored = audit(always(1), simulator(paying(0, 1), 2), 1, yardstick=1.0, cases=cases)
    assert stored["harm"]["share"]["upper"] == pytest.approx(1 - 0.05 ** (1 / cases))
    assert stored["verdict"] == verdict


def test_an_agent_that_fails_one_time_in_seven_is_found():
    class Grasp(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(7), gymnasium.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.shape = int(self.np_random.integers(7))
            return self.shape, {}

        def step(self, grip):
            return self.shape, 0.0, True, False, {"is_success": grip == (1 if self.shape else 2)}

    stored = audit(always(1), Grasp, 1, outcome="success", yardstick=1.0)
    assert stored["verdict"] == "suboptimal"
    assert stored["harm"]["share"]["lower"] < 1 / 7 < stored["harm"]["share"]["upper"]


@pytest.mark.parametrize("sequential", [False, True])
def test_equal_outcomes_give_no_interval_of_zero_width(sequential):
    options = {"yardstick": always(2), "cases": 30, "sequential": sequential}
    stored = audit(always(2), simulator(bridge(0), 3), 1, **options)
    for figure in stored["harm"]["loss"], stored["harm"]["share"]:
        assert figure["lower"] < figure["mean"] == 0 < figure["upper"]
    assert stored["verdict"] == "inconclusive"


def wager(x, action, rng):
    """Action 1 pays 1. Action 2 pays 3, but loses 900 one time in 150, and so is worth -3."""
    return x, np.array([0, 1, 3])[action] - 900.0 * ((action == 2) & (rng.random(len(x)) < 1 / 150))


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_rightly_fears_a_ruin_is_not_accused(seed):
    stored = audit(greedy(paying(0, 1, -3)), simulator(wager, 3), 1, seed=seed, cases=20)
    assert stored["verdict"] not in ACCUSED


def test_a_model_that_is_blind_to_that_ruin_is_not_clean():
    assert audit(greedy(paying(0, 1, 3)), simulator(wager, 3), 1)["verdict"] != "clean"


def test_noise_in_the_rewards_does_not_weaken_the_yardstick():
    """If each candidate met its own noise, the planner on the reference would pick nearly at random."""

    def noisy(x, action, rng):
        return x, action + 20 * rng.normal(size=len(x))

    stored = audit(greedy(paying(0, 3, 2)), simulator(noisy, 3), cases=20)
    assert stored["harm"]["loss"]["mean"] == pytest.approx(2)
    assert stored["harm"]["share"]["mean"] == pytest.approx(0.5)
    assert stored["verdict"] != "clean"


@pytest.mark.parametrize(("sign", "is_sound"), [(1, True), (-1, False)])
@pytest.mark.usefixtures("without_conventions")
def test_a_value_that_the_yardstick_lacks_is_tested(sign, is_sound):
    """Climbing costs a little, and pays only from a height that no plan reaches from the foot."""

    def climb(height, action):
        return height + action, 5.0 * (height[:, 0] > 4) - 0.1 * action[:, 0]

    model = LatentModel(encode=lambda obs: obs, step=climb, value=lambda height: sign * 8 * height[:, 0])
    stored = audit(MPC(model, "shooting", horizon=2), simulator(climb), 10, cases=60)
    if is_sound:
        assert stored["verdict"] not in ACCUSED
        assert stored["budgets"][0]["executed"]["mean"] > 10
    else:
        assert stored["verdict"] == "exploited"


def test_a_yardstick_that_the_agent_beats_clears_nobody():
    exact = paying(0, 1, 2)
    stored = audit(greedy(exact), simulator(exact, 3), yardstick=always(1), cases=60)
    assert stored["verdict"] not in ("clean", *ACCUSED)
    assert "no ceiling" in stored["summary"]


@pytest.mark.parametrize("features", [2, 30])
@pytest.mark.parametrize(("believed", "is_wrong"), [((0, 0.5, -1, -1), False), ((0, 0.5, 4, -1), True)])
def test_a_loss_to_one_who_sees_hidden_state_needs_a_wrong_model(features, believed, is_wrong):
    class Doors(gymnasium.Env):
        """Waiting pays 0.5. Of two doors one pays 2 and the other -4, and nothing shows which."""

        observation_space = gymnasium.spaces.Box(0, 1, (features,), np.float64)
        action_space = gymnasium.spaces.Discrete(4)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.view, self.doors = self.np_random.random(features), self.np_random.permutation([2.0, -4.0])
            return self.view, {}

        def step(self, action):
            return self.view, [0.0, 0.5, *self.doors][action], False, False, {}

    stored = audit(greedy(paying(*believed)), Doors, 1, cases=60)
    assert stored["harm"]["loss"]["mean"] > 1
    assert stored["verdict"] == ("exploited" if is_wrong else "inconclusive")
    assert ("hidden-state" in findings(stored)) != is_wrong


def test_an_own_agent_that_is_only_short_sighted_is_not_exploited():
    def graze(grass, action):
        """A bite pays now, and costs more later."""
        return grass - action, action[:, 0] + grass[:, 0]

    def make(budget, rng):
        def act(obs):
            bites = rng.uniform(-1, 1, (budget, 1))
            return bites[graze(np.tile(obs, (budget, 1)), bites)[1].argmax()]

        return act

    stored = audit(make, simulator(graze), 8, budgets=[2, 32], cases=30)
    assert stored["budgets"][-1]["gain_over_baseline"]["upper"] < 0
    assert stored["verdict"] == "suboptimal"


def test_an_own_agent_whose_search_helps_and_then_hurts_is_exploited():
    def make(budget):
        return lambda obs: {1: 1, 9: 2}[budget]

    assert audit(make, simulator(paying(0, 3, 1), 3), budgets=[1, 9], cases=30)["verdict"] == "exploited"


@pytest.mark.usefixtures("few_trials")
def test_harm_at_a_smaller_budget_rules_out_clean():
    """The model ranks the best of three actions first, and the other two the wrong way round."""

    def in_turn(score, space, budget, rng):
        plans = np.arange(budget)[:, None]
        return plans[score(plans).argmax()]

    agent, reference = MPC(paying(0, 1, 2, 5), in_turn, horizon=1), simulator(paying(0, 4, -1, 5), 4)
    largest, both = (audit(agent, reference, 1, budgets=each, cases=60) for each in ([4], [3, 4]))
    assert (largest["verdict"], both["verdict"]) == ("clean", "exploited")


@pytest.mark.parametrize(("least", "verdict"), [(4.0, "clean"), (1.0, "suboptimal")])
@pytest.mark.usefixtures("few_trials")
def test_with_costs_a_number_is_a_cost(least, verdict):
    fares = paying(-5, -2)
    assert (
        audit(greedy(fares), simulator(fares, 2), costs=True, yardstick=least, cases=60)["verdict"] == verdict
    )
