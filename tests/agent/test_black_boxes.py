"""Agents of the user's own, held against the user's own loop and against closed forms."""

import ctypes
import itertools
import random
import time

import gymnasium
import numpy as np
import pytest
from agent.tracks import BOX, Cart, findings, top

import wmaudit
from wmaudit import Batched, Decision, InputError, UserCodeError
from wmaudit.simulators import FunctionSimulator


def audit(agent, reference=Cart, **options):
    options = {"cases": 6, "episode_steps": 12} | options
    return wmaudit.audit_agent(agent=agent, reference=reference, **options).to_dict()


def steering(budget):
    """It must remember the last position to know its speed. A larger budget steers harder."""
    last = None

    def act(obs):
        nonlocal last
        speed, last = 0.0 if last is None else obs[0] - last, obs[0]
        return np.clip(budget * np.array([1 - obs[0] - 4 * speed]), -1, 1)

    return act


def own_loop(act, seed, steps=12):
    environment, total = Cart(), 0.0
    obs, _ = environment.reset(seed=seed)
    for _ in range(steps):
        obs, reward, *_ = environment.step(act(obs))
        total += reward
    return total


def check(stored, name):
    return next(each for each in stored["checks"] if each["name"] == name)


def test_returns_are_those_of_the_users_own_loop_at_any_budgets():
    stored = audit(steering, budgets=[2, 0, 0.5])
    assert [row["budget"] for row in stored["budgets"]] == stored["settings"]["budgets"] == [0, 0.5, 2]
    for case in stored["cases"]:
        assert case["executed"] == pytest.approx(
            [own_loop(steering(each), case["seed"]) for each in (0, 0.5, 2)]
        )
    assert check(stored, "isolation")["status"] == "passed"
    assert stored["real_episodes"] == 6 * 4
    assert top(stored, "promised") is None


class Steering:
    def __init__(self, budget=1):
        self.act = steering(budget)


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (lambda: steering(1), {}),
        (Steering, {"budgets": None}),
        (lambda budget: steering(budget or 1), {"budgets": None}),
    ],
)
def test_an_agent_with_no_budget(agent, options):
    stored = audit(agent, **options)
    assert stored["settings"]["budgets"] == [None]
    assert stored["cases"][0]["executed"] == pytest.approx(
        [own_loop(steering(1), stored["cases"][0]["seed"])]
    )
    assert stored["summary"].startswith("The agent earns")


@pytest.mark.parametrize(
    "policy", [lambda obs: 0.2 * (1 - obs), wmaudit.Policy(lambda x: 0.2 * (1 - x), batched=False)]
)
def test_a_single_policy(policy):
    case = audit(policy)["cases"][0]
    assert case["executed"] == pytest.approx([own_loop(lambda obs: 0.2 * (1 - obs), case["seed"])])


@pytest.mark.usefixtures("few_probes")
def test_the_verdicts():
    options = {"cases": 30, "episode_steps": 20}
    best = audit(steering, budgets=[2], **options)["budgets"][0]["executed"]["mean"]
    level = {"yardstick": best - 0.5, "cases": 60}
    assert audit(steering, budgets=[0.5, 2], **options | level)["verdict"] == "clean"
    assert audit(steering, budgets=[0.1], yardstick=best, **options)["verdict"] == "suboptimal"
    worse = audit(lambda budget: steering(2 / budget), budgets=[1, 50], **options)
    assert worse["verdict"] == "exploited"
    assert "less than the agent with a budget of 1." in worse["summary"]


def test_a_batched_agent_gives_the_same_figures_in_fewer_calls():
    sizes = []

    def make(budget, size):
        last = np.full(size, np.nan)

        def act(obs, running):
            sizes.append(len(obs))
            speed, last[:] = np.nan_to_num(obs[:, 0] - last), obs[:, 0]
            actions = np.clip(budget * (1 - obs[:, 0] - 4 * speed), -1, 1)
            return np.where(running, actions, np.nan)[:, None]

        return act

    def reference():
        return Cart(ends_past=0.5)

    together, alone = (
        audit(agent, reference, budgets=[0.3, 2], cases=8) for agent in (Batched(make), steering)
    )
    assert [each["executed"] for each in together["cases"]] == [each["executed"] for each in alone["cases"]]
    assert set(sizes) == {8, 4}  # a larger budget is tried on half of the cases
    assert len({each["steps"] for each in together["worst"]}) > 1


def test_history_goals_and_the_last_action_reach_the_agent():
    seen = []

    def make():
        def act(obs, goal, last_action):
            seen.append((goal[0], last_action))
            return 0.25 * goal

        return act

    push = {"warm_up": 3, "warm_up_policy": lambda obs: np.ones((len(obs), 1))}
    audit(make, lambda: Cart(goal_in="info"), cases=1, episode_steps=2, **push)
    goal = seen[0][0]
    assert abs(goal) == 1
    assert [each if each is None else each[0] for _, each in seen[:5]] == [None, 1, 1, 1, goal / 4]


def test_an_unbounded_box_needs_no_bounds():
    free = FunctionSimulator(
        lambda x, a: (x + a, a[:, 0]),
        action_space=gymnasium.spaces.Box(-np.inf, np.inf, (1,)),
        start=lambda rng: rng.random(1),
    )
    assert top(audit(lambda: lambda obs: 7.0, free), "executed") == 7 * 12


def paying(ends=0.0):
    """1 a step, with a chance of ending."""

    def step(x, action, rng):
        return x, np.ones(len(x)), rng.random(len(x)) < ends if ends else np.zeros(len(x), bool)

    return FunctionSimulator(step, action_space=BOX, start=lambda rng: rng.random(1))


def expecting(value):
    return lambda: lambda obs: Decision(0.0, value=value)


@pytest.mark.parametrize("steps", [8, 100])
def test_a_time_limit_does_not_make_an_exact_value_optimistic(steps):
    stored = audit(expecting(10.0), paying(), discount=0.9, episode_steps=steps)
    assert (top(stored, "promised"), top(stored, "realised")) == pytest.approx((10, 10))
    assert stored["verdict"] == "inconclusive"


def test_a_value_that_is_too_high():
    stored = audit(expecting(15.0), paying(), discount=0.9, episode_steps=100)
    assert top(stored, "optimism") == pytest.approx(5, rel=0.01)
    assert stored["verdict"] == "optimistic"


def test_episodes_that_end_by_luck_do_not_make_an_exact_value_optimistic():
    """A mean within each episode would realise only half of the 10 steps that are rightly expected."""
    options = {"episode_steps": 200, "cases": 40}
    exact = [audit(expecting(10.0), paying(0.1), seed=seed, **options) for seed in range(5)]
    assert min(top(each, "optimism") for each in exact) > 2
    assert [each["verdict"] for each in exact] == ["inconclusive"] * 5
    assert audit(expecting(25.0), paying(0.1), **options)["verdict"] == "optimistic"


class Corridor(gymnasium.Env):
    """Action 1 pays 1. But action 0 at step 3 pays 5 at the end: with noise, or if a hidden door is open."""

    action_space, observation_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(7)

    def __init__(self, prize=5.0, noise=0.0, door=1.0):
        self.prize, self.noise, self.door = prize, noise, door

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.due, self.is_open = 0, 0.0, self.np_random.random() < self.door
        return 0, {}

    def step(self, action):
        if self.t == 3 and action == 0:
            self.due = self.prize if self.is_open else -self.prize
            self.due += self.noise * self.np_random.normal() if self.noise else 0.0
        self.t += 1
        return self.t, float(action) + self.due * (self.t == 6), self.t == 6, False, {}


def greedy():
    return lambda obs: Decision(1, alternatives={0: 0.0, 1: 1.0})


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_a_better_action_that_was_overruled_is_established(noise):
    stored = audit(greedy, lambda: Corridor(noise=noise))
    found, worst = stored["overruled"], stored["overruled"]["worst"][0]
    assert (found["decisions"], found["better"]) == (36, 6)
    assert (worst["step"], worst["chosen"], worst["alternative"], worst["established"]) == (3, 1, 0, True)
    assert worst["gain"]["mean"] == pytest.approx(4, abs=noise)
    assert found["gain"]["mean"] == pytest.approx((4 - 5) / 6, abs=noise / 4 + 1e-9)
    assert "At step 3" in findings(stored)["overruled"]


@pytest.mark.parametrize("world", [{"prize": 0.0, "noise": 8.0}, {"door": 0.5}])
def test_luck_and_hindsight_establish_no_overruling(world):
    stored = audit(greedy, lambda: Corridor(**world), cases=12)
    assert stored["overruled"]["better"]
    assert not any(each["established"] for each in stored["overruled"]["worst"])
    assert "overruled" not in findings(stored)


def test_a_branch_keeps_the_agents_state():
    """It takes the prize only after it was overruled at step 1, which it must remember."""

    def make():
        taken = []

        def act(obs, last_action):
            taken.append(last_action)
            return Decision(int(not (obs == 3 and taken[2] == 0)), alternatives=[0] * (obs == 1))

        return act

    worst = audit(make, Corridor)["overruled"]["worst"][0]
    assert (worst["step"], worst["gain"]["mean"]) == (1, 5 - 2)


class Planner:
    def __init__(self):
        self.calls, self.plan = 0, np.zeros(1)

    def act(self, obs):
        self.calls += 1
        self.plan += 0.1 * (np.clip(1 - obs, -1, 1) - self.plan)
        return self.plan


def shared_planner():
    planner = Planner()
    return lambda: planner.act, "`planner.plan`"


def class_attribute():
    class Agent:
        seen = []  # noqa: RUF012

        def __call__(self, obs):
            self.seen.append(obs)
            return np.cos([len(self.seen)])

    return Agent, "`Agent.seen`"


def set_once():
    is_warm = False

    def make():
        level = 0.5 if is_warm else 0.0

        def act(obs):
            nonlocal is_warm
            is_warm = True
            return level

        return act

    return make, "`is_warm`"


def torch_buffer():
    import torch

    net = torch.nn.Module()
    net.register_buffer("previous", torch.zeros(1))
    return lambda: lambda obs: net.previous.mul_(0.9).add_(0.1 * torch.rand(1)), "`net.previous`"


def beside_a_generator():
    planner, rng = Planner(), np.random.default_rng()
    return lambda: lambda obs: 0.9 * planner.act(obs) + 0.1 * rng.random(), "`planner.plan`"


@pytest.mark.parametrize(
    "leaky", [shared_planner, class_attribute, set_once, torch_buffer, beside_a_generator]
)
def test_a_leak_is_named_and_leaves_no_verdict(leaky):
    make, name = leaky()
    stored = audit(make, yardstick=100)
    assert (
        check(stored, "isolation")["cause"] == f"state leaks from one episode into the next, through {name}"
    )
    assert stored["verdict"] == "inconclusive"
    assert name in stored["summary"]


def test_what_is_reset_or_merely_random_is_no_leak():
    planner, shared = Planner(), np.random.default_rng()

    def resetting():
        planner.plan[:] = 0
        return planner.act

    def unseeded():
        own = np.random.default_rng()
        return lambda obs: 0 * planner.act(obs) + own.random()

    agents = {
        "passed": [
            resetting,
            lambda rng: lambda obs: rng.random(),
            lambda: lambda obs: np.random.mtrand._rand.random(),
        ],
        "skipped": [
            unseeded,
            lambda: lambda obs: shared.random(),
            lambda: lambda obs: time.perf_counter_ns() % 997 / 997,
        ],
    }
    for status, makers in agents.items():
        for make in makers:
            stored = audit(make, yardstick=100)
            assert (check(stored, "isolation")["status"], stored["verdict"]) == (status, "suboptimal")


def faulty(fault):
    """At step 4 of the episodes that start on the right."""

    def make(budget):
        steps, first = itertools.count(), []

        def act(obs):
            first.append(obs[0])
            return fault() if next(steps) == 4 and first[0] > 0 else 0.1

        return act

    return make


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda: [0.1, 0.2], "an action of shape (2,)"),
        (lambda: 1.5, "outside the reference's space (-1 to 1)"),
        (lambda: np.nan, "the action [nan]"),
        (lambda: None, "not made of numbers"),
        (lambda: Decision(0.0, value=np.inf), "not one finite number"),
        (lambda: Decision(0.0, alternatives=[3.0]), "the alternative [3.]"),
        (lambda: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_bad_step_fails_its_case_alone(fault, said):
    stored = audit(faulty(fault), budgets=[3])
    on_the_right = [each["case"] for each in stored["failed_cases"] if Cart().reset(seed=each["seed"])[0] > 0]
    assert 0 < len(on_the_right) == len(stored["failed_cases"]) == 6 - len(stored["cases"]) < 6
    for each in stored["failed_cases"]:
        assert all(part in each["message"] for part in ("At budget 3", said, "at step 4"))


def test_a_bad_step_in_a_warm_up_fails_its_case_alone():
    stored = audit(faulty(lambda: 1 / 0), budgets=[3], warm_up=6)
    assert 0 < len(stored["cases"]) == 6 - len(stored["failed_cases"]) < 6
    assert "at step 4" in stored["failed_cases"][0]["message"]


def test_an_agent_and_a_reference_that_share_the_global_generator():
    class Drifting(Cart):
        def reset(self, *, seed=None, options=None):
            random.seed(seed)
            return super().reset(seed=seed)

        def step(self, action):
            return super().step(action + random.random())

    stored = audit(lambda: lambda obs: Decision(0.0, value=random.random()), Drifting)
    assert check(stored, "isolation")["status"] == "passed"
    assert all(case["executed"] == [case["baseline"]] for case in stored["cases"])


def test_a_leak_through_a_file(tmp_path):
    def make():
        level = float(note.read_text())
        return lambda obs: note.write_text(f"{np.tanh(obs[0])}") and level

    (note := tmp_path / "last").write_text("0")
    assert "cannot be read" in check(audit(make), "isolation")["cause"]


def test_a_bad_row_of_a_batch_fails_its_case_alone():
    stored = audit(Batched(lambda: lambda obs: np.where(obs > 0, 2.0, 0.0)))
    assert 0 < len(stored["cases"]) == 6 - len(stored["failed_cases"]) < 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind"), [(lambda: time.sleep(600), "timed-out"), (lambda: ctypes.string_at(0), "crashed")]
)
def test_a_hang_or_a_crash_names_its_step(fault, kind):
    stored = audit(faulty(fault), budgets=[3], cases=2, seed=1, case_timeout=2)
    (failed,) = stored["failed_cases"]
    assert (failed["kind"], len(stored["cases"])) == (kind, 1)
    assert failed["message"].endswith("At budget 3, the agent had not returned from step 4.")


@pytest.mark.parametrize(
    ("agent", "options", "said"),
    [
        (3, {}, "agent must be a wmaudit.MPC, a policy or a function"),
        (lambda a, b: None, {}, "is called as make"),
        (lambda budget: 0.5, {}, "wrap it in wmaudit.Policy"),
        (lambda: steering(1), {"budgets": [1, 2]}, "takes no budget"),
        (steering, {"budgets": [-1]}, "0 or more"),
        (steering, {"yardstick": "reference"}, "cannot be made to plan on the reference"),
    ],
)
def test_bad_arguments(agent, options, said):
    with pytest.raises((InputError, UserCodeError), match=said):
        audit(agent, **options)


def test_nothing_succeeds():
    stored = audit(lambda: lambda obs: -1.0, outcome="success")
    assert "nothing succeeded" in stored["summary"]
    assert "--warm-up" in stored["next_steps"][0]


@pytest.mark.slow
@pytest.mark.usefixtures("few_probes")
def test_a_run_is_stored_extended_replayed_and_gated(tmp_path, command):
    (tmp_path / "run.py").write_text(
        "import wmaudit\nfrom agent.test_black_boxes import Corridor\nmake = lambda budget: lambda obs: "
        "wmaudit.Decision(1, value=(6 - obs) * (1 + budget), alternatives=[0])\n"
    )
    sides = ["--agent", tmp_path / "run.py:make", "--reference", tmp_path / "run.py:Corridor"]
    flags = [*sides, "--budgets", "0,1.5", "--episode-steps", 6, "--out", tmp_path / "out"]
    assert command("agent", *flags, "--cases", 3).status == 0
    assert command("agent", *flags, "--cases", 5, "--fail-on", "optimistic").status == 1
    stored = wmaudit.Report.load(tmp_path / "out").to_dict()
    assert stored["resumed"]["reused"] == 3
    assert [row["optimism"]["mean"] for row in stored["budgets"]] == [0, 1.5 * 3.5]
    assert "Did search overrule a better action?" in (tmp_path / "out/report.html").read_text()
    assert command("replay", tmp_path / "out", *sides).status == 0
    assert command("report", tmp_path / "out", "--no-worse-than", tmp_path / "out").status == 0
