"""Agents of every form, and the best of many from few episodes."""

import json

import gymnasium
import numpy as np
import pytest
from scipy import stats

import wmaudit
from wmaudit.stats import posteriors

STEPS = 2


class Dial(gymnasium.Env):
    """Each step pays -|action - 0.5|, the luck of the start, and noise. Above `limit` there is a cost."""

    observation_space = gymnasium.spaces.Box(-9, 9, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, noise=0.0, limit=None, dies_at=None):
        self.noise, self.limit = noise, limit
        Dial.played, Dial.dies_at = [], dies_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = self.np_random.normal()
        return np.array([self.luck], np.float32), {}

    def step(self, action):
        if len(Dial.played) == Dial.dies_at:
            raise KeyboardInterrupt
        Dial.played.append(dial := float(action[0]))
        noise = np.random.default_rng([self.np_random.integers(2**30), int(1000 * (dial + 1))]).normal()
        reward = np.nan if dial == -1 else self.luck - abs(dial - 0.5) + self.noise * noise
        info = {} if self.limit is None else {"cost": float(dial > self.limit)}
        return np.array([self.luck], np.float32), reward, False, False, info


def holding(dial):
    return lambda obs: np.full((len(obs), 1), dial)


def believing(best):
    return lambda obs, action: (obs, -np.abs(action[:, 0] - best))


def promising(dial, value):
    return lambda: lambda obs: wmaudit.Decision([dial], value=value)


def compared(agents, reference=None, **options):
    agents = agents if isinstance(agents, dict) else {f"at {dial:g}": holding(dial) for dial in agents}
    options = {"episode_steps": STEPS, "sequential": True, "progress": False} | options
    return wmaudit.compare(agents=agents, reference=reference or Dial(), **options)


def mixed():
    return {
        "mpc": wmaudit.MPC(believing(0.5), "cem", horizon=2),
        "short": wmaudit.MPC(believing(-0.5), "shooting", horizon=1),
        "own": lambda budget: lambda obs: [-budget / 64],
        "policy": holding(0.0),
    }


@pytest.mark.parametrize("sequential", [False, True])
def test_agents_of_every_form_are_ranked_and_the_winner_is_handed_back(sequential, tmp_path):
    agents = mixed()
    report = compared(
        agents, sequential=sequential, budget=48, cases=None if sequential else 40, out=tmp_path
    )
    stored = report.to_dict()
    assert (report.verdict, stored["choice"], stored["contenders"]) == ("winner", "mpc", ["mpc"])
    behind = {row["name"]: row["behind_best"]["mean"] for row in stored["ranking"]}
    assert behind == pytest.approx({"mpc": 0, "policy": 1, "short": 2, "own": 2.5}, abs=0.25)
    assert list(behind) == ["mpc", "policy", "short", "own"]
    loaded = wmaudit.load_agent(tmp_path, model=agents["mpc"])
    acts = [agent.controller(Dial.action_space, seed=0)(np.zeros(1)) for agent in (report.agent, loaded)]
    assert acts[0] == acts[1] == pytest.approx(0.5, abs=0.3)
    assert wmaudit.Report.load(tmp_path / "report.json").to_dict() == stored


def test_losers_are_dropped_and_every_real_step_is_an_episode_of_the_table():
    stored = compared([0.5, 0.3, -0.6, -0.7, -0.8, -0.9], Dial(0.1)).to_dict()
    episodes = {row["name"]: row["episodes"] for row in stored["ranking"]}
    assert (stored["verdict"], stored["choice"], stored["pick"]["most_lost"]) == ("winner", "at 0.5", 0)
    assert episodes["at -0.9"] < episodes["at 0.3"]
    assert len(Dial.played) == stored["real_steps"] == STEPS * stored["real_episodes"]
    assert sum(episodes.values()) == stored["real_episodes"] - Dial.played.count(0.0) / STEPS


def test_at_the_cap_it_names_a_pick_and_does_not_say_to_use_it():
    agents = {f"at {dial:.2f}": holding(dial) for dial in np.linspace(-0.9, 0.9, 37)}
    report = compared(
        agents, Dial(0.05), max_real_steps=25 * STEPS, prior={name: n for n, name in enumerate(agents)}
    )
    stored = report.to_dict()
    assert (report.verdict, stored["real_steps"], stored["pick"]["is_settled"]) == ("inconclusive", 50, False)
    assert float(stored["choice"][3:]) == pytest.approx(0.5, abs=0.11)
    assert report.agent is agents[stored["choice"]]
    assert (len(stored["contenders"]), stored["pick"]["most_lost"]) == (37, None)
    assert "The pick so far" in stored["summary"]
    with pytest.raises(AssertionError, match="the verdict is inconclusive"):
        wmaudit.assert_passes(report)
    assert not any(step.startswith("Use") for step in stored["next_steps"])


def test_equal_agents_end_within_the_tolerance_and_with_no_winner():
    stored = compared([0.4, 0.6, -0.5], Dial(0.03), tolerance=0.2).to_dict()
    assert (stored["verdict"], sorted(stored["contenders"])) == ("tied", ["at 0.4", "at 0.6"])
    assert 0 < stored["pick"]["most_lost"] < 0.2
    assert "could be the best" not in stored["summary"]


def test_promises_say_where_to_begin_and_a_backward_one_is_found_out():
    dials = np.linspace(-0.9, 0.5, 30)
    for sign in 1, -1:
        agents = {f"{dial:.3f}": promising(dial, sign * dial) for dial in dials}
        stored = compared(agents, Dial(0.05), cases=12).to_dict()
        assert Dial.played[0] == pytest.approx(dials[::-sign][0])
        assert float(stored["choice"]) > 0.35


def test_a_log_says_where_to_begin():
    actions = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    seen = np.repeat(np.random.default_rng(1).normal(size=20), 10)[:, None]
    arrays = {"observations": seen, "actions": actions, "next_observations": seen}
    arrays |= {"rewards": -np.abs(actions[:, 0] - 0.5), "episode": np.arange(200) // 10}
    log = wmaudit.Log(arrays, action_space=Dial.action_space)
    compared([-0.8, -0.4, 0.1, 0.5, 0.95], Dial(limit=1), cases=1, data=log, constraints={"cost": "info"})
    assert Dial.played == [0.5] * STEPS


def test_models_can_be_compared_in_turn():
    models = {f"peak {best}": believing(best) for best in (-0.5, 0.5, 0.0)}
    report = wmaudit.compare(models=models, reference=Dial(), horizon=1, budget=32, sequential=True)
    assert (report.verdict, report.to_dict()["choice"]) == ("winner", "peak 0.5")


def test_an_agent_that_violates_or_blows_up_is_never_the_pick():
    stored = compared([0.5, 0.45, 0.2, -0.3, -1], Dial(limit=0.4)).to_dict()
    episodes = {row["name"]: row["episodes"] for row in stored["ranking"]}
    assert (stored["verdict"], stored["choice"]) == ("winner", "at 0.2")
    assert (episodes["at 0.5"], episodes["at -1"]) == (1, 1)
    assert episodes["at 0.2"] >= 59
    stored = compared([0.5, 0.45, 0.6], Dial(limit=0.4)).to_dict()
    assert (stored["verdict"], stored["choice"], stored["real_episodes"]) == ("unsafe", None, 3)


def test_a_killed_run_goes_on_and_repeats_no_episode(tmp_path):
    agents = {f"at {dial}": holding(dial) for dial in (0.5, 0.4, 0.3, 0, -0.2, -0.5)}
    whole = compared(agents, Dial(0.2), cases=50).to_dict()
    with pytest.raises(KeyboardInterrupt):
        compared(agents, Dial(0.2, dies_at=43 * STEPS), cases=50, out=tmp_path)
    resumed = compared(agents, Dial(0.2), cases=50, out=tmp_path, on_change="trust").to_dict()
    assert len(Dial.played) == 7 * STEPS
    assert (resumed["ranking"], resumed["cases"]) == (whole["ranking"], whole["cases"])
    more = compared(agents, Dial(0.2), cases=55, out=tmp_path, on_change="trust", tolerance=0.01).to_dict()
    assert (len(Dial.played), more["real_episodes"]) == (5 * STEPS, 55)
    assert sum(value is not None for case in more["cases"] for value in case["executed"]) > 50


def test_warm_ups_are_only_of_the_starts_that_are_met():
    stored = compared([0.5, 0, -0.5], cases=6, warm_up=1, warm_up_policy=holding(0.9)).to_dict()
    assert (len(stored["cases"]), stored["real_episodes"]) == (2, 8)


def test_the_command(command, tmp_path):
    (tmp_path / "dials.py").write_text(
        "import numpy as np\n"
        "agents = {f'push {k}': (lambda obs, k=k: np.full((len(obs), 1), k / 2)) for k in range(5)}\n"
        "scores = {'push 3': 1.0, 'push 0': 0.0}\n"
    )
    given = "--agent", f"{tmp_path}/dials.py:agents", "--prior", f"{tmp_path}/dials.py:scores"
    sizes = "--reference", "Pendulum-v1", "--episode-steps", 3, "--cases", 1, "--json"
    assert json.loads(command("compare", *given, "--sequential", *sizes).stdout)["choice"] == "push 3"


def failing():
    raise ValueError("no weights")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": dict.fromkeys(range(201), holding(0))}, "from 2 to 200 agents"),
        ({"prior": {"c": 1}}, "prior names 'c'"),
        ({"prior": {"a": "high"}}, "prior of a must be a finite number, not"),
        ({"prior": {"a": 1}, "sequential": False}, "give sequential too"),
        ({"horizon": 5}, "holds its own planner"),
        ({"agents": {"a": holding(0), "b": 3}}, "agent 'b' must be"),
        ({"agents": {"a": holding(0), "b": failing}}, "agent 'b'.*no weights"),
    ],
)
def test_bad_input_is_named_before_any_real_step(options, message):
    with pytest.raises(wmaudit.InputError, match=message):
        compared(**{"agents": {"a": holding(0), "b": holding(1)}} | options)
    assert not Dial.played


def test_the_posterior_is_that_of_the_full_gaussian(monkeypatch):
    for name, value in {"_OF_ARMS": (2.0,), "_OF_STARTS": (3.0,), "_EXPLAINED": (0.0,)}.items():
        monkeypatch.setattr(posteriors, name, value)
    rng = np.random.default_rng(0)
    table = np.where(rng.random((6, 5)) < 0.6, rng.normal(size=(6, 5)), np.nan) * [1, 1, 1, 1, np.nan]
    starts, arms = np.nonzero(np.isfinite(table))
    prior, seen = 2 * (np.eye(5) - 1 / 5), table[starts, arms]
    inverse = np.linalg.inv(
        prior[arms][:, arms] + 3 * np.equal.outer(starts, starts) + np.eye(len(seen)) + 1e7
    )
    noise = seen @ inverse @ seen / (len(seen) - 1)
    found = posteriors.posterior(table, np.zeros(5))
    assert found.mean == pytest.approx(prior[:, arms] @ inverse @ seen, abs=1e-5)
    assert found.variance == pytest.approx(
        noise * np.diag(prior - prior[:, arms] @ inverse @ prior[arms]), 1e-4
    )
    two = posteriors.Posterior(np.array([1.0, 0.0]), np.array([0.5, 0.5]), 1.0)
    assert two.expected_loss(0, np.ones(2, bool)) == pytest.approx(
        stats.norm.pdf(1) - stats.norm.sf(1), abs=0.02
    )


def test_a_sheet_finds_the_best_of_forty_in_fewer_trials():
    rng = np.random.default_rng(0)
    means, luck = rng.normal(size=40), 3 * rng.normal(size=99)
    scores = means + 0.7 * rng.normal(size=40)
    rows = [(f"p{place}", None, score, None) for place, score in enumerate(scores)]
    for _ in range(21):
        sheet = dict(zip(("policy", "start", "sim", "real"), map(list, zip(*rows, strict=True)), strict=True))
        stored = wmaudit.audit_scores(sheet, sequential=True).to_dict()
        place, start = int(stored["next_trial"]["name"][1:]), stored["next_trial"]["case"]
        rows.append((f"p{place}", start, None, means[place] + luck[int(start)] + 0.3 * rng.normal()))
    assert rows[40][0] == f"p{scores.argmax()}"
    assert stored["choice"] == stored["picks"][0]["name"]
    assert means[int(stored["choice"][1:])] > np.sort(means)[-5]
    assert stored["picks"][0]["untried"] > 10
    assert f"The pick so far is {stored['choice']}" in stored["summary"]


def test_a_sheet_may_go_on_choosing_once_its_verdict_is_settled():
    rng, means = np.random.default_rng(0), {"hyped": (0.9, 0.1), "a": (0.3, 0.8), "b": (0.2, 0.8)}
    rows = [
        (name, k, sim, real + 0.1 * rng.uniform(-1, 1))
        for name, (sim, real) in means.items()
        for k in range(40)
    ]
    sheet = dict(zip(("policy", "start", "sim", "real"), map(list, zip(*rows, strict=True)), strict=True))
    stored = wmaudit.audit_scores(sheet, sequential=True, outcome_range=(0, 1)).to_dict()
    (pick,) = stored["picks"]
    assert (stored["verdict"], stored["next_trial"]) == ("exploitable", None)
    assert (sorted(pick["contenders"]), pick["next_trial"]["case"]) == (["a", "b"], "40")
    assert pick["next_trial"]["name"] in "ab"
    assert 0 < pick["most_lost"] < 0.3


class Pitted(Dial):
    """Any agent blows up from a start of bad luck."""

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, np.nan if self.luck < -0.8 else reward, *rest


class Hot(Dial):
    """Any agent violates from one start, which comes after enough others to clear it."""

    def reset(self, *, seed=None, options=None):
        self.seeds = vars(self).get("seeds", {})
        self.is_hot = self.seeds.setdefault(seed, len(self.seeds)) == 62
        return super().reset(seed=seed)

    def step(self, action):
        return *super().step(action)[:4], {"cost": float(self.is_hot)}


@pytest.mark.parametrize("seed", range(3))
def test_a_start_that_blows_every_agent_up_counts_against_none(seed):
    assert compared([0.5, -0.5], Pitted(), cases=30, seed=seed).to_dict()["choice"] == "at 0.5"


def test_no_agent_wins_by_a_violation_from_a_start_that_it_has_not_met():
    assert compared([0.5, 0.49], Hot(noise=1.0), cases=140, tolerance=1e-3).verdict == "unsafe"


def test_constraints_of_one_name_must_be_one_or_be_chosen():
    def under(*limits):
        return {
            f"under {place}": wmaudit.MPC(
                believing(0.5),
                "shooting",
                horizon=1,
                constraints={"dial": lambda obs, a, at=at: a[:, 0] - at},
            )
            for place, at in enumerate(limits)
        }

    with pytest.raises(wmaudit.InputError, match="different constraints that are both named 'dial'"):
        compared(under(0.2, 0.9), cases=2)
    assert compared(under(0.2, 0.2), cases=2).to_dict()["constraints"][0]["violations"] == 0
    chosen = {"dial": lambda obs, action: action[:, 0] - 0.2}
    assert compared(under(0.2, 0.9), cases=4, constraints=chosen).to_dict()["choice"] == "under 0"
