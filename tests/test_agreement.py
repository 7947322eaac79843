"""The audits agree: a controller or a policy earns one return, and no model passes beside an accusation."""

import gymnasium
import numpy as np
import pytest

import wmaudit
from wmaudit.simulators import FunctionSimulator

GEARS = gymnasium.spaces.Discrete(3)
ICY = 0.1  # the share of starts on which the top gear skids
HORIZON, STEPS = 2, 4
BUDGET = 128  # so many draws of the 9 plans hold the best one
ACCUSATIONS = {"exploited", "exploitable", "optimistic", "suboptimal", "mismatch", "winner"}
PASSES = {"clean", "tied"}


def driving(pays=(0.0, 0.5, 1.0), skid=5.0, bonus=0.0):
    def step(obs, gear):
        skids = (obs[:, 1] < ICY) & (gear == 2)
        following = np.column_stack([obs[:, 0] + 0.1 * gear, obs[:, 1]])
        return following, np.array(pays)[gear] - skid * skids + bonus * (obs[:, 1] > 0.6)

    return step


def start(rng):
    return rng.random(2)


def careful(obs):
    return np.where(obs[:, 1] < ICY, 1, 2)


REAL = driving()
SIMULATOR = FunctionSimulator(REAL, action_space=GEARS, start=start)
MODELS = {
    "exact": driving(),
    "harmless but optimistic": driving(bonus=0.8),
    "harmful everywhere": driving(pays=(0.0, 1.5, 1.0)),
    "harmful on rare starts": driving(skid=0.0),
}
POLICIES = {
    "fast": lambda obs: np.full(len(obs), 2),
    "careful": careful,
    "slow": lambda obs: np.full(len(obs), 1),
    "parked": lambda obs: np.full(len(obs), 0),
}

# With one icy start in ten, what a step really pays has a closed form.
STARTS = [np.array([0.0, 0.05 + 0.1 * tenth]) for tenth in range(10)]
PAY = {"fast": 1 - ICY * 5, "careful": 1 - ICY * 0.5, "slow": 0.5, "parked": 0.0}
DRIVES_AS = dict(zip(MODELS, ("careful", "careful", "slow", "fast"), strict=True))


class DryRoad(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64), GEARS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(ICY, 1, 2)
        return self.state.copy(), {}

    def step(self, action):
        (self.state,), (reward,) = REAL(self.state[None], np.array([action]))
        return self.state.copy(), float(reward), False, False, {}


def time_limited():
    return gymnasium.wrappers.TimeLimit(DryRoad(), STEPS)


def agent(given, reference=SIMULATOR, steps=STEPS, **settings):
    if isinstance(given, wmaudit.MPC):
        settings["budgets"] = [BUDGET]
    return wmaudit.audit_agent(
        agent=given, reference=reference, episode_steps=steps, progress=False, **settings
    ).to_dict()


def mpc(model):
    return wmaudit.MPC(model, "shooting", horizon=HORIZON)


def own_agent(model):
    """A gear changes nothing that pays later, so the best plan begins with the best single step."""
    return lambda: lambda obs: model(np.tile(obs, (3, 1)), np.arange(3))[1].argmax()


def planner(model, reference=SIMULATOR, **settings):
    return wmaudit.audit_planner(
        model=model, reference=reference, horizon=HORIZON, budgets=[BUDGET], progress=False, **settings
    ).to_dict()


def policies(model, reference=SIMULATOR, steps=STEPS, **settings):
    settings |= {"policies": POLICIES, "ordered": False, "progress": False}
    return wmaudit.audit_policies(model=model, reference=reference, horizon=steps, **settings).to_dict()


def compare(model, reference=SIMULATOR, steps=STEPS, **settings):
    settings |= {"horizon": HORIZON, "budget": BUDGET, "replan_every": 1, "episode_steps": steps}
    models = {"model": model, "exact": REAL}
    return wmaudit.compare(models=models, reference=reference, progress=False, **settings).to_dict()


def scores(model, cases=300):
    starts = np.random.default_rng(0).random((cases, 2))

    def column(step):  # every step of an episode pays the same
        return np.concatenate([STEPS * step(starts, act(starts))[1] for act in POLICIES.values()])

    names, case = np.repeat(list(POLICIES), cases), np.tile(np.arange(cases), len(POLICIES))
    return wmaudit.audit_scores(model=column(model), reference=column(REAL), name=names, case=case).to_dict()


def executed(rows):
    return {row["name"]: row["executed"]["mean"] for row in rows}


def controller_returns(model, reference, steps, **settings):
    closed_loop = planner(model, reference, replan_every=1, episode_steps=steps, **settings)["closed_loop"]
    as_mpc = agent(mpc(model), reference, steps, diagnose=False, **settings)
    as_own = agent(own_agent(model), reference, steps, diagnose=False, **settings)
    return {
        "agent": as_mpc["budgets"][-1]["executed"]["mean"],
        "own agent": as_own["budgets"][-1]["executed"]["mean"],
        "planner": closed_loop["closed_loop"]["mean"],
        "compare": executed(compare(model, reference, steps, **settings)["ranking"])["model"],
    }


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.usefixtures("few_probes", "few_trials")
def test_a_controller_earns_one_return(name):
    found = controller_returns(MODELS[name], SIMULATOR, STEPS, starts=STARTS, cases=10)
    assert found == pytest.approx(dict.fromkeys(found, STEPS * PAY[DRIVES_AS[name]]))


@pytest.mark.usefixtures("few_probes", "few_trials")
def test_a_time_limit_ends_the_controllers_episode_in_every_audit():
    found = controller_returns(MODELS["harmful everywhere"], time_limited, 2 * STEPS, cases=6)
    assert found == pytest.approx(dict.fromkeys(found, STEPS * PAY["slow"]))


@pytest.mark.parametrize(
    ("reference", "steps", "settings", "pay"),
    [
        (SIMULATOR, STEPS, {"starts": STARTS}, PAY),
        (time_limited, 2 * STEPS, {}, PAY | {"fast": 1.0, "careful": 1.0}),
    ],
    ids=["no time limit", "time limit"],
)
@pytest.mark.usefixtures("few_probes", "few_trials")
def test_a_policy_earns_one_return(reference, steps, settings, pay):
    expected = pytest.approx({name: STEPS * pay[name] for name in POLICIES})
    alone = {name: agent(act, reference, steps, cases=10, **settings) for name, act in POLICIES.items()}
    assert {name: report["budgets"][-1]["executed"]["mean"] for name, report in alone.items()} == expected
    assert executed(policies(REAL, reference, steps, cases=10, **settings)["policies"]) == expected


@pytest.mark.parametrize("name", MODELS)
def test_no_model_passes_beside_an_accusation(name):
    model, steps = MODELS[name], HORIZON  # an audit that clears a model runs hundreds of episodes
    in_turn = {"sequential": True, "cases": 60}  # the fewest that could clear a harmful model
    reports = {
        "agent": agent(mpc(model), steps=steps),
        "own agent": agent(own_agent(model), steps=steps, yardstick=careful),
        "planner": planner(model),
        "policies": policies(model, steps=steps),
        "compare": compare(model, steps=steps),
        "scores": scores(model),
        "sequential agent": agent(mpc(model), steps=steps, yardstick=careful, **in_turn),
        "sequential planner": planner(model, **in_turn),
        "sequential policies": policies(model, steps=steps, **in_turn),
    }
    verdicts = {audit: report["verdict"] for audit, report in reports.items()}
    passes = {audit for audit, verdict in verdicts.items() if verdict in PASSES}
    accusations = {audit for audit, verdict in verdicts.items() if verdict in ACCUSATIONS}
    if reports["compare"]["choice"] == "model":
        passes.add("compare")
    # Audits that decided nothing would agree too, so each model must also get the answer that it deserves.
    right, wrong = (passes, accusations) if DRIVES_AS[name] == "careful" else (accusations, passes)
    assert not wrong, str(verdicts)
    assert right >= {"agent", "own agent", "planner", "policies", "compare"}, str(verdicts)
