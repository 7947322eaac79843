"""`real_steps` and its cap, against a counter inside the user's own step."""

import re

import gymnasium
import numpy as np
import pytest
from runs.cart import stored_cases, unmarked
from runs.storms import Killed

import wmaudit
from wmaudit.simulators import FunctionSimulator

pytestmark = pytest.mark.usefixtures("no_pages", "few_trials")

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
AUDITS = ["agent", "planner", "policies", "compare"]
KINDS = pytest.mark.parametrize(
    ("audit", "sequential"), [(audit, False) for audit in AUDITS] + [(audit, True) for audit in AUDITS[:3]]
)


def towards(goal):
    return lambda x, action: (x + 0.3 * action, -np.abs(x + 0.3 * action - goal)[:, 0])


class Counter:
    def __init__(self, dies_at=np.inf):
        self.steps, self.dies_at = 0, dies_at

    def step(self, x, action):
        self.steps += len(x)
        if self.steps >= self.dies_at:
            raise Killed
        return towards(1.0)(x, action)

    def function(self):
        return FunctionSimulator(self.step, action_space=BOX, start=lambda rng: rng.uniform(-0.2, 0.2, 1))

    def environment(self):
        return lambda: Slider(self.step)


class Slider(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64), BOX

    def __init__(self, move):
        self.move = move

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.2, 0.2, 1)
        return self.x, {}

    def step(self, action):
        (self.x,), (reward,) = self.move(self.x[None], action[None])
        return self.x, float(reward), False, False, {}


def audited(audit, reference, goal=1.0, sequential=False, **options):
    model = towards(goal)
    options |= {"reference": reference} | ({"sequential": True} if sequential else {})
    if audit == "agent":
        agent = wmaudit.MPC(model, "shooting", horizon=2, replan_every=2)
        report = wmaudit.audit_agent(agent=agent, budgets=[4], episode_steps=4, **options)
    elif audit == "planner":
        report = wmaudit.audit_planner(model=model, horizon=2, budgets=[4], **options)
    elif audit == "policies":
        policies = {f"{push:+}": lambda obs, push=push: 0 * obs + push for push in (-0.5, 0.2, 0.9)}
        report = wmaudit.audit_policies(model=model, policies=policies, horizon=4, **options)
    else:
        models = {"one": model, "same": towards(1.0)}
        report = wmaudit.compare(models=models, horizon=2, budget=4, **options)
    return report.to_dict()


@KINDS
@pytest.mark.parametrize(("form", "goal"), [("function", 1.0), ("environment", -1.0)])
def test_every_real_step_is_counted(audit, sequential, form, goal):
    counter = Counter()
    stored = audited(audit, getattr(counter, form)(), goal, sequential, cases=12, warm_up=1)
    assert (stored["real_steps"], stored["left_out"]) == (counter.steps, [])


@KINDS
def test_the_cap_is_never_passed(audit, sequential):
    whole, reports = audited(audit, Counter().environment(), -1.0, sequential, cases=10), 0
    for cap in np.geomspace(3, whole["real_steps"] - 1, 9).astype(int).tolist():
        counter = Counter()
        try:
            stored = audited(audit, counter.environment(), -1.0, sequential, cases=10, max_real_steps=cap)
        except wmaudit.InputError as error:
            stored = {"real_steps": counter.steps, "left_out": [str(error)]}
        reports += "verdict" in stored
        assert stored["real_steps"] == counter.steps <= cap
        if stored["left_out"]:
            assert f"{cap:,}" in stored["left_out"][0]
        else:
            assert (stored["summary"], stored["checks"]) == (whole["summary"], whole["checks"])
    assert reports >= 2


def test_workers_keep_within_the_cap_and_their_steps_are_counted(tmp_path):
    def step(x, action):
        with (tmp_path / "steps").open("a") as tally:
            tally.write("." * len(x))
        return towards(1.0)(x, action)

    stored = audited("agent", lambda: Slider(step), workers=2, max_real_steps=5000)
    assert 4000 <= stored["real_steps"] == (tmp_path / "steps").stat().st_size <= 5000
    assert stored["left_out"]


def test_a_run_that_used_its_cap_is_finished_until_the_cap_is_raised(tmp_path):
    def run(goal, cap, **options):
        return audited("agent", Counter().function(), goal, out=tmp_path, max_real_steps=cap, **options)

    first, again = run(-1.0, 3000), run(1.0, 3000)
    assert (first["harm"]["loss"]["mean"] > 1, again["harm"]["loss"]["mean"]) == (True, 0)
    with pytest.raises(wmaudit.InputError, match=f"the stored run has taken {again['real_steps']:,}"):
        run(1.0, 3000, on_change="trust")
    assert run(1.0, 9000, on_change="trust")["resumed"]["reused"] == len(again["cases"])


@KINDS
def test_an_undecided_audit_uses_most_of_its_cap(audit, sequential):
    """An exact model takes 59 cases to clear."""
    cap = audited(audit, Counter().function(), sequential=sequential, cases=8)["real_steps"]
    stored = audited(audit, Counter().function(), sequential=sequential, max_real_steps=cap)
    assert 0.8 * cap <= stored["real_steps"] <= cap
    assert stored["verdict"] == "inconclusive"
    assert "the cases after the first" in " ".join(stored["left_out"])


@KINDS
def test_the_cap_holds_across_a_resume(audit, sequential, tmp_path):
    options = {"sequential": sequential, "cases": 200, "out": tmp_path, "on_change": "trust"}
    cap = audited(audit, Counter().environment(), sequential=sequential, cases=15)["real_steps"]
    counter = Counter(dies_at=cap // 2)
    with pytest.raises(Killed):
        audited(audit, counter.environment(), max_real_steps=cap, **options)
    counter.dies_at = np.inf
    stored = audited(audit, counter.environment(), max_real_steps=cap, **options)
    assert stored["real_steps"] == counter.steps <= cap
    assert stored["left_out"]


@KINDS
@pytest.mark.usefixtures("without_conventions")
def test_a_resumed_run_in_rounds_ends_as_a_fresh_one(audit, sequential, tmp_path, monkeypatch):
    monkeypatch.setattr("wmaudit.experiment.rounds.CHEAP", 5000)  # so that about 60 cases clear a model
    fresh = audited(audit, (counter := Counter()).function(), 1.0, sequential)
    counter.steps, counter.dies_at = 0, 0.7 * counter.steps
    with pytest.raises(Killed):
        audited(audit, counter.function(), 1.0, sequential, out=tmp_path)
    before, counter.dies_at = stored_cases(tmp_path), np.inf
    resumed = audited(audit, counter.function(), 1.0, sequential, out=tmp_path, on_change="trust")
    assert stored_cases(tmp_path).items() >= before.items() > set()
    for key in "findings", "next_steps":  # the counter is part of the reference's fingerprint
        resumed[key] = [each for each in resumed[key] if not re.search("earlier run|run again", str(each))]
    assert unmarked(resumed) == unmarked(fresh)
