import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fix.plants import BOX, STEPS, Rig, cart, earned, exact, fixed, loop, mpc, start, windy, world

import wmaudit
from wmaudit.experiment import learning
from wmaudit.models import Ensemble

pytestmark = pytest.mark.usefixtures("no_plots")
FIGURES = "verdict", "before", "after", "gain", "correction", "cases", "real_episodes"


@pytest.fixture
def tally(monkeypatch, tmp_path_factory):
    """Gives the steps that the rig has taken."""
    (file := tmp_path_factory.mktemp("rig") / "tally").touch()
    monkeypatch.setenv("TALLY", str(file))
    return lambda: file.stat().st_size


@pytest.fixture(scope="module")
def improved(tmp_path_factory):
    out = tmp_path_factory.mktemp("fixed")
    return fixed(reference=Rig, out=out), out


def test_the_agent_that_it_hands_back_earns_what_an_exact_model_does(improved):
    stored, agent = improved[0].to_dict(), improved[0].agent
    assert (stored["verdict"], stored["correction"]["parts"]) == ("improved", ["dynamics"])
    best, before = earned(mpc(exact)), earned(mpc(windy))
    assert earned(agent) - before > 0.95 * (best - before)
    assert 0 < stored["gain"]["lower"] < best - before < stored["gain"]["upper"]
    assert stored["gain"]["mean"] == pytest.approx(stored["after"]["mean"] - stored["before"]["mean"])
    assert len(stored["cases"]) < 30


def test_the_figures_are_those_of_the_two_controllers(improved):
    report, first = improved[0], improved[0].to_dict()["cases"][0]
    acts = (agent.controller(BOX, 48, episode_steps=STEPS) for agent in (mpc(windy), report.agent))
    assert [loop(act, first["seed"])[0] for act in acts] == pytest.approx(first["executed"])


def test_another_process_opens_the_same_agent(improved):
    report, out = improved
    code = (
        "import sys, wmaudit; from fix.plants import *; "
        "print(loop(wmaudit.load_agent(sys.argv[1], model=windy).controller(BOX), 7)[0])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, out], cwd=Path(__file__).parents[1], capture_output=True, check=True
    )
    assert float(done.stdout) == loop(report.agent.controller(BOX), 7)[0]
    assert wmaudit.Report.load(out).summary == report.summary


def test_every_real_step_is_stored_for_retraining(improved):
    report, out = improved
    with np.load(out / "report.transitions.npz", allow_pickle=False) as steps:
        after, rewards = exact(steps["observations"], steps["actions"])
        assert np.array_equal(after, steps["next_observations"])
        assert np.array_equal(rewards, steps["rewards"])
        assert len(rewards) == report.to_dict()["real_steps"] == STEPS * len(set(steps["case"]))
    assert len(wmaudit.Log(out / "report.transitions.npz")._transitions.runs) == len(rewards)


def test_loading_refuses_another_model_a_missing_file_and_a_damaged_one(improved, tmp_path):
    with pytest.raises(wmaudit.InputError, match="made for the model windy"):
        wmaudit.load_agent(improved[1], model=exact)
    with pytest.raises(wmaudit.InputError, match="There is no file"):
        wmaudit.load_agent(tmp_path, model=windy)
    np.savez(tmp_path / "report.agent.npz", recipe="{}")
    with pytest.raises(wmaudit.InputError, match="damaged"):
        wmaudit.load_agent(tmp_path, model=windy)
    with pytest.raises(AttributeError, match="load_agent"):
        _ = wmaudit.Report.load(improved[1]).agent


def test_a_wiring_fault_is_repaired_and_stored_as_a_formula_that_can_hold_no_code(tmp_path):
    def backwards(obs, action):
        return exact(obs, -action)

    stored = fixed(backwards, out=tmp_path).to_dict()
    assert (stored["verdict"], stored["repair"]["kind"]) == ("improved", "action-sign")
    assert (stored["correction"]["is_rewired"], stored["correction"]["parts"]) == (True, [])
    assert earned(wmaudit.load_agent(tmp_path, model=backwards), 3) == earned(mpc(exact), 3)

    with np.load(file := tmp_path / "report.agent.npz") as held:
        arrays = dict(held)
    for code in "open('x', 'w')", "np.save('x', action)", "action.__class__", "[_ for _ in action]":
        np.savez(file, **arrays | {"recipe": str(arrays["recipe"]).replace("-action", code)})
        with pytest.raises(wmaudit.InputError, match="not plain arithmetic"):
            wmaudit.load_agent(tmp_path, model=backwards)


@pytest.mark.parametrize(("ripple", "kind"), [(0.0, "action-scale"), (0.05, None)])
def test_a_fitted_repair_must_be_close_if_only_the_agents_own_steps_show_it(ripple, kind):
    def model(obs, action):
        following, reward = cart(obs, action, gain=1.2)
        return following + ripple * np.sin(40 * obs[:, ::-1]), reward

    repair = fixed(model, episodes=4, cases=10).to_dict()["repair"]
    assert (repair and repair["kind"]) == kind


def test_rewards_that_are_all_zero_show_no_wiring_fault():
    def paying(scale):
        return lambda obs, action: (
            exact(obs, action)[0],
            scale * np.sin(9 * obs[:, 0] * obs[:, 1] + 5 * action[:, 0]),
        )

    reference = world(paying(0.0))
    assert fixed(paying(0.05), reference=reference, cases=10).to_dict()["repair"] is None


def test_an_exact_model_comes_back_as_it_was_given():
    report = fixed(agent := mpc(exact))
    assert (report.verdict, report.to_dict()["gain"]["upper"]) == ("no-gain", 0)
    assert report.agent is agent
    assert "no error that a correction could learn" in report.summary


def test_a_correction_that_harms_is_never_handed_back(monkeypatch, tmp_path):
    """The learner is shown the windy model's steps as if they were real."""
    learn = learning.learn

    def misled(model, space, own, *others):
        return learn(model, space, own._replace(after=windy(own.before, own.actions)[0]), *others)

    monkeypatch.setattr(learning, "learn", misled)
    report = fixed(agent := mpc(exact), out=tmp_path)
    assert report.verdict == "no-gain"
    assert report.agent is agent
    assert report.to_dict()["gain"]["mean"] < 0
    assert earned(wmaudit.load_agent(tmp_path, model=exact), 2) == earned(agent, 2)


def test_a_gain_that_is_not_established_is_not_handed_back():
    report = fixed(agent := mpc(windy), cases=3)
    assert (report.verdict, report.agent) == ("inconclusive", agent)
    assert report.to_dict()["gain"]["mean"] > 0


def test_starts_that_cannot_be_repeated():
    stored = fixed(reference=lambda: Rig(repeats=False)).to_dict()
    assert (stored["verdict"], stored["starts_repeat"]) == ("improved", False)


@pytest.mark.parametrize("cap", [70, 200, 430])
def test_it_keeps_to_the_cap(cap, tally):
    stored = fixed(reference=Rig, episodes=8, max_real_steps=cap).to_dict()
    assert stored["real_steps"] == tally() <= cap
    assert stored["correction"]["episodes"] < 8
    assert stored["left_out"]


@pytest.mark.parametrize("episodes", [1, 3, 6])
def test_after_a_kill_no_real_episode_is_repeated(episodes, improved, tally, tmp_path, monkeypatch):
    """The kill falls within the learning, or between the arms of a case."""
    monkeypatch.setenv("KILL", str(episodes * STEPS + 3))
    with pytest.raises(KeyboardInterrupt):
        fixed(reference=Rig, out=tmp_path)
    monkeypatch.delenv("KILL")
    stored, whole = fixed(reference=Rig, out=tmp_path).to_dict(), improved[0].to_dict()
    assert [stored[key] for key in FIGURES] == [whole[key] for key in FIGURES]
    assert tally() == whole["real_steps"] + 3


def logged(rows=300):
    rng = np.random.default_rng(0)
    obs, actions = np.array([2 * start(rng) for _ in range(rows)]), rng.uniform(-1, 1, (rows, 1))
    after, rewards = exact(obs, actions)
    return {"observations": obs, "actions": actions, "next_observations": after, "rewards": rewards}


def test_earlier_data_teach_what_one_short_episode_cannot():
    def error(**data):
        report = fixed(episodes=1, episode_steps=3, cases=1, **data)
        return report.to_dict()["correction"]

    found = error(data=wmaudit.Log(logged()))
    assert (found["logged_steps"], found["parts"], error()["parts"]) == (300, ["dynamics"], [])
    assert found["errors"][0]["after"] < 0.01


def test_a_log_that_does_not_fit_is_refused_before_any_real_step(tally):
    columns = {"place": np.linspace(0, 1500, 50), "speed": np.full(50, 0.1), "push": np.zeros(50)}
    for names, named in (["place", "speed"], "place"), (["speed"], "speed"):
        with pytest.raises(wmaudit.InputError, match=named):
            fixed(reference=Rig, data=wmaudit.Log(columns, observations=names, actions=["push"]))
    with pytest.raises(wmaudit.InputError, match=r"wmaudit\.Log"):
        fixed(reference=Rig, data=columns)
    with pytest.raises(wmaudit.InputError, match=r"wmaudit\.MPC"):
        wmaudit.fix(agent=lambda obs: 0, reference=Rig)
    assert tally() == 0


def test_the_command_and_its_gate(command, tmp_path):
    np.savez(tmp_path / "log.npz", **logged())
    sides = "--model", "fix.plants:windy", "--reference", "fix.plants:Rig", "--data", tmp_path / "log.npz"
    sizes = "--planner", "shooting", "--horizon", 8, "--replan-every", 4, "--episode-steps", STEPS
    done = command(
        "fix", *sides, *sizes, "--episodes", 1, "--out", tmp_path, "--json", "--fail-on", "no-gain"
    )
    assert (done.status, json.loads(done.stdout)["verdict"]) == (0, "improved")
    assert "The corrected agent gains" in command("report", tmp_path).stdout
    assert earned(wmaudit.load_agent(tmp_path, model=windy), 3) > earned(mpc(windy), 3)


def test_workers_give_the_same_report(improved):
    stored, alone = fixed(reference=Rig, workers=1).to_dict(), improved[0].to_dict()
    assert [stored[key] for key in FIGURES] == [alone[key] for key in FIGURES]


def test_the_corrected_agent_is_the_rival_where_the_reference_cannot_plan(monkeypatch, without_conventions):
    monkeypatch.setattr("wmaudit.experiment.lookahead.MOST_REFERENCE_STEPS", 0)
    monkeypatch.setattr(learning, "EPISODES", 2)
    options = {"budgets": [48], "cases": 24, "episode_steps": STEPS, "diagnose": False}
    stored = wmaudit.audit_agent(agent=mpc(windy), reference=Rig, **options).to_dict()
    assert (stored["verdict"], stored["harm"]["against"]) == ("exploited", "best-rival")
    assert "corrected model" in stored["harm"]["yardstick_in_words"]
    act, best = mpc(exact).controller(BOX, 48, episode_steps=STEPS), []
    for case in stored["cases"]:
        act.reset()
        best.append(loop(act, case["seed"])[0])
    assert stored["harm"]["yardstick"]["mean"] == pytest.approx(np.mean(best), rel=0.05)


def blown(obs, action, wind=0.3):
    return cart(obs, action, wind=wind)


WINNERS = {
    "correct": (windy, {"remedies": {"correct": 2}}),
    "identify": (blown, {"remedies": {"identify": 4}, "parameters": {"wind": (-0.5, 0.5)}}),
    "randomise": (blown, {"remedies": {"randomise": 2}, "parameters": {"wind": (-0.1, 0.1)}}),
    **{
        name: (Ensemble([exact, windy]), {"remedies": {name: setting}})
        for name, setting in {"penalty": 2.0, "worst-member": None, "halt": 0.5}.items()
    },
    **{
        name: (windy, {"remedies": {name: setting}})
        for name, setting in {"budget": 8, "horizon": 2, "replan": 2, "limit": 0.5}.items()
    },
}


@pytest.mark.parametrize("remedy", WINNERS)
def test_whichever_remedy_wins_is_handed_back_as_it_was_compared(
    remedy, tmp_path, monkeypatch, without_conventions
):
    monkeypatch.setattr("wmaudit.audits.compare.results.Judged.choice", remedy)
    (model, options), sizes = WINNERS[remedy], {"horizon": 8, "replan_every": 4, "budget": 24, "cases": 2}
    report = wmaudit.compare(model=model, reference=Rig, episode_steps=STEPS, out=tmp_path, **sizes | options)
    stored = report.to_dict()
    case, place = stored["cases"][0], [row["name"] for row in stored["ranking"]].index(remedy)
    for agent in report.agent, wmaudit.load_agent(tmp_path, model=model):
        act = agent.controller(BOX, episode_steps=STEPS)
        act.reset(case=case["case"])
        assert loop(act, case["seed"])[0] == pytest.approx(case["executed"][place])


def test_a_retrained_model_and_the_best_of_several_are_handed_back(tmp_path, without_conventions):
    sizes = {"horizon": 8, "budget": 24, "cases": 60, "reference": world(), "out": tmp_path}
    report = wmaudit.compare(model=windy, remedies={"retrain": 3}, train=lambda steps: exact, **sizes)
    assert report.agent._model is exact
    with np.load(tmp_path / "report.transitions.npz") as steps:
        assert len(steps["rewards"]) == 24
    with pytest.raises(wmaudit.InputError, match="that train returned"):
        wmaudit.load_agent(tmp_path, model=windy)
    assert wmaudit.compare(models=[windy, exact], **sizes).agent._model is exact
    assert wmaudit.load_agent(tmp_path, model=exact)._budget == 24


@pytest.mark.parametrize("first", [np.inf, 0.0])
def test_observations_that_are_not_finite_teach_nothing_and_crash_nothing(first):
    def with_range(step):
        def stepped(obs, action):
            following, reward = step(obs[:, :2], action)
            return np.column_stack([following, np.full(len(obs), np.inf)]), reward

        return stepped

    plant = world(with_range(exact), lambda rng: np.append(start(rng), first))
    options = {"agent": mpc(with_range(windy)), "reference": plant, "episode_steps": 4, "cases": 4}
    assert wmaudit.audit_agent(**options, budgets=[8], sequential=True).verdict == "inconclusive"
    if first:
        with pytest.raises(wmaudit.InputError, match="not finite"):
            wmaudit.fix(**options)
