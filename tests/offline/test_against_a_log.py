"""Audits whose reference is a log: their verdicts, estimates, inputs and pages."""

import json
import re

import gymnasium
import numpy as np
import pandas as pd
import pytest
from offline import carts
from offline.carts import PLANNING, STEPS, audit, backwards, cart, drifting, log, rows, timid

import wmaudit
from wmaudit.corrections import regression
from wmaudit.models import Ensemble, LatentModel

pytestmark = pytest.mark.usefixtures("no_plots")
NEVER_SAID = re.compile(r"\b(clean|exploited|unsafe|established|really|real return)\b", re.IGNORECASE)


@pytest.fixture
def unwired(monkeypatch):
    monkeypatch.setattr("wmaudit.checks.wiring.repair_in", lambda *_: None)


def said(report, name):
    return " ".join(finding.statement for finding in report.findings if finding.name == name)


def test_a_wide_log_supports_a_right_model_and_takes_no_real_step(tmp_path):
    report = audit(budgets=[4, 32], out=tmp_path, max_real_steps=5)
    found = report.to_dict()
    assert (report.verdict, found["log_says"], found["trials"]) == ("supported", "for", [])
    assert (found["real_steps"], found["real_episodes"], found["claims"]) == (0, 0, [])
    assert found["coverage"]["outside"] < 0.05
    few, many = (row["estimated"]["mean"] for row in found["ranking"])
    assert few < many == found["estimated"]["mean"]
    assert not NEVER_SAID.search(str(report))
    assert not [key for key in report.scalars() if re.search("executed|harm", key)]
    assert "Estimated return lower" in report.tables()["what-is-it-estimated-to-earn"]
    assert wmaudit.Report.load(tmp_path).to_dict() == found
    wmaudit.assert_passes(report)
    with pytest.raises(wmaudit.InputError, match="only estimates"):
        wmaudit.assert_passes(report, no_worse_than=report)
    with pytest.raises(wmaudit.InputError, match="fail on 'unsupported'"):
        wmaudit.assert_passes(report, fail_on="exploited")
    again = audit(budgets=[4, 32], out=tmp_path, cases=40)
    assert again.to_dict()["resumed"]["reused"] == 32
    with pytest.raises(wmaudit.InputError, match="another reference"):
        audit(reference=log(rows(seed=1)), budgets=[4, 32], out=tmp_path, cases=48, on_change="refuse")


def test_a_wide_log_speaks_against_a_miswired_model():
    report = audit(backwards)
    found = report.to_dict()
    assert (report.verdict, found["log_says"]) == ("unsupported", "against")
    assert found["estimated_share_lost"]["lower"] > 1
    assert "-action" in found["repair"]["code"]
    assert found["ranking"][0]["validation"]["one_step"] > 10 * found["log"]["learner"]["one_step"]
    with pytest.raises(AssertionError, match="unsupported"):
        wmaudit.assert_passes(report)


def test_a_narrow_log_cannot_tell_and_names_the_action_and_the_trials(tmp_path):
    report = audit(reference=log(rows(timid)))
    found = report.to_dict()
    assert (report.verdict, found["log_says"]) == ("unsupported", "cannot-tell")
    action = found["coverage"]["features"][0]
    assert action["is_action"]
    assert np.abs(action["logged"]).max() <= 0.1 < 0.9 < np.abs(action["planned"]).min()
    assert min(found["coverage"]["outside"], found["coverage"]["promised_gain_outside"]) > 0.7
    logged = rows(timid)["observations"]
    for trial in found["trials"]:
        assert (logged == trial["start"]).all(axis=1).any()
        assert len(trial["actions"]) == STEPS
        assert np.abs(trial["actions"]).max() > 0.1
    assert not NEVER_SAID.search(str(report))
    assert set(report.figures()) == {"estimates", "coverage", "errors"}


def test_an_agent_that_stays_in_a_narrow_log_is_not_supported_for_that():
    report = wmaudit.audit_agent(agent=lambda obs: 0 * obs[:, :1], reference=log(rows(timid)), cases=32)
    found = report.to_dict()
    assert found["coverage"]["outside"] < 0.05
    assert (report.verdict, [doubt["name"] for doubt in found["doubts"]]) == (
        "unsupported",
        ["yardstick-outside"],
    )
    assert "yardstick" in {trial["whose"] for trial in found["trials"]}


def test_actions_that_follow_from_the_state_are_pointed_out(unwired):
    report = audit(reference=log(rows(lambda obs, _: np.tanh(-obs[:, :1] - obs[:, 1:]))), cases=4)
    assert report.to_dict()["log"]["tied_actions"] == ["actions[0]"]
    assert "follows from the state" in said(report, "tied-actions")
    assert "few-cases" in [doubt["name"] for doubt in report.to_dict()["doubts"]]


def test_the_ranges_of_policies_cover_their_true_returns(unwired):
    policies = {f"gain {gain}": lambda obs, k=gain: -k * (obs[:, :1] + obs[:, 1:]) for gain in (0, 0.3, 1)}
    found = wmaudit.audit_policies(model=cart, reference=log(), policies=policies, cases=48).to_dict()
    assert (found["verdict"], found["choice"]) == ("supported", "gain 1")
    for row in found["ranking"]:
        assert row["estimated"]["lower"] < carts.earned(policies[row["name"]]) < row["estimated"]["upper"]
    misled = wmaudit.audit_policies(model=backwards, reference=log(), policies=policies, cases=32).to_dict()
    assert (misled["verdict"], misled["log_says"], misled["choice"]) == ("unsupported", "against", "gain 0")


def test_compare_ranks_by_estimate_but_not_a_model_that_beats_the_learner(unwired):
    models = {"backwards": backwards, "drifting": drifting, "right": cart}
    report = wmaudit.compare(models=models, reference=log(rows(noise=0.0)), **PLANNING, budget=32, cases=32)
    found = report.to_dict()
    assert [(row["name"], row["learner_is_better"], row["verdict"]) for row in found["ranking"]] == [
        ("right", False, "supported"),
        ("drifting", True, "unsupported"),
        ("backwards", True, "unsupported"),
    ]
    assert "no better than right" in report.summary
    assert report.agent._model is cart
    # The closed form: the speed is off by 0.35, and the position by 0.3 times that.
    arrays = rows(noise=0.0)
    typical = np.sqrt(np.mean((arrays["next_observations"] - arrays["observations"]) ** 2, axis=0))
    expected = np.sqrt(np.mean((np.array([0.105, 0.35]) / typical) ** 2))
    assert found["ranking"][1]["validation"]["one_step"] == pytest.approx(expected)


def test_compare_takes_agents_of_every_kind_and_remedies_that_need_no_real_step(unwired):
    agents = {
        "idle": lambda: lambda obs: np.zeros(1),
        "mpc": wmaudit.MPC(cart, **PLANNING),
        "pushed": lambda obs: np.ones((len(obs), 1)),
    }
    found = wmaudit.compare(agents=agents, reference=log(), budget=16, cases=6).to_dict()
    assert [row["name"] for row in found["ranking"]] == ["mpc", "idle", "pushed"]
    options = {"model": cart, "reference": log(), "horizon": 4, "budget": 8, "cases": 2, "choosing_cases": 1}
    names = [row["name"] for row in wmaudit.compare(**options).to_dict()["ranking"]]
    assert "unchanged" in names
    assert "correct" not in names
    with pytest.raises(wmaudit.InputError, match="reference is a log"):
        wmaudit.compare(**options, remedies=["correct"])


@pytest.mark.parametrize(
    "model",
    [
        Ensemble([cart, cart]),
        LatentModel(encode=lambda obs: obs, step=cart),
        LatentModel(encode=lambda obs: obs, observe=lambda state, action, obs: obs, step=cart),
        wmaudit.PlanScorer(lambda obs, plans: carts.returns(obs, plans)),
    ],
    ids=["ensemble", "latent", "recurrent", "plans"],
)
def test_every_form_of_model_gives_the_same_estimate(model, unwired):
    found, plain = (audit(form, cases=4).to_dict() for form in (model, cart))
    assert found["estimated"]["mean"] == pytest.approx(plain["estimated"]["mean"], rel=0.05)
    assert found["ranking"][0]["validation"]["of_return"] < 0.1


def test_constraints_are_estimated_and_never_called_unsafe(unwired):
    limits = {"speed": lambda obs, action: np.abs(obs[:, 1]) - 0.5}
    starts = [[position, 0.0] for position in (-1, -0.9, 0.9, 1)]
    free = audit(constraints=limits, starts=starts)
    (limit,) = free.to_dict()["constraints"]
    assert (free.verdict, "real" in limit, limit["logged_worst"] > 0) == ("unsupported", False, True)
    assert limit["estimated"]["mean"] == pytest.approx(limit["predicted"], abs=0.1)
    assert limit["estimated"]["lower"] > 0.3
    assert not NEVER_SAID.search(str(free))
    agents = {"free": wmaudit.MPC(cart, **PLANNING), "idle": lambda obs: 0 * obs[:, :1]}
    options = {"reference": log(), "starts": starts, "cases": 8, "budget": 32}
    assert wmaudit.compare(agents=agents, constraints=limits, **options).to_dict()["choice"] == "idle"

    force = {"force": lambda obs, action: np.abs(action[:, 0]) - 0.8}
    agent = wmaudit.MPC(cart, **PLANNING | {"planner": "cem"}, constraints=force)
    found = wmaudit.audit_agent(agent=agent, reference=log(rows(timid)), budgets=[64], cases=4).to_dict()
    assert found["constraints"][0]["logged_worst"] == pytest.approx(-0.7, abs=0.01)
    assert "limit-outside" in [doubt["name"] for doubt in found["doubts"]]


def test_a_missing_effect_is_named_from_the_logged_steps(unwired):
    report = audit(drifting)
    found = report.to_dict()
    assert (found["log_says"], found["cause"]["kind"]) == ("against", "dynamics")
    assert "0.35" in said(report, "effect")
    with pytest.raises(wmaudit.InputError, match="no real episodes"):
        wmaudit.audit_agent(agent=wmaudit.MPC(cart), reference="Pendulum-v1", reuse=report)


def test_a_convention_is_checked_on_the_logged_steps(unwired):
    def costly(obs, action):
        following, reward = cart(obs, action)
        return following, -reward

    (check,) = (check for check in audit(costly, cases=2).to_dict()["checks"] if check["status"] == "failed")
    assert "sign flipped" in check["detail"]


def test_a_log_with_no_rewards_or_box_says_what_stands_in(unwired):
    bare = wmaudit.Log(rows(), reward=False, held_out=range(45, 60))
    report = audit(reference=bare, cases=8)
    assert "those of the model cart stand in" in said(report, "log")
    assert "within the logged range" in report.summary
    assert "not marked as held out" in said(report, "trained-on")
    assert report.to_dict()["estimated"]["mean"] == pytest.approx(
        audit(cases=8).to_dict()["estimated"]["mean"], abs=0.2
    )
    with pytest.raises(wmaudit.InputError, match="which actions are allowed"):
        wmaudit.audit_agent(agent=lambda obs: obs[:, :1], reference=bare)
    with pytest.raises(wmaudit.InputError, match="has no rewards"):
        wmaudit.audit_agent(agent=lambda obs: obs[:, :1], reference=bare, action_bounds=(-1, 1))


@pytest.mark.parametrize("has_next", [True, False])
def test_discrete_actions_endings_and_dict_observations(has_next, unwired):
    environment, steps = gymnasium.make("CartPole-v1"), []
    environment.action_space.seed(0)
    for episode in range(60):
        obs, ended = environment.reset(seed=episode)[0], False
        while not ended:
            following, reward, ended, *_ = environment.step(action := environment.action_space.sample())
            steps.append((obs, action, obs := following, reward, ended))
    before, actions, after, rewards, ends = map(np.array, zip(*steps, strict=True))
    seen, later = ({"cart": side[:, :2], "pole": side[:, 2:]} for side in (before, after))
    arrays = {"observations": seen, "actions": actions, "rewards": rewards}
    arrays |= {"next_observations": later} if has_next else {}
    options = {"cases": 16, "episode_steps": 40, "yardstick": 40, "baseline": 1}
    found = wmaudit.audit_agent(
        agent=lambda obs: (obs["pole"].sum(axis=1) > 0) * 1,
        reference=wmaudit.Log(arrays | {"terminals": ends}),
        **options,
    ).to_dict()
    assert found["estimated"]["mean"] > 37
    assert (
        8 < found["estimated_baseline"]["mean"] < 11
    )  # always pushing one way, the pole falls in 9 or 10 steps


def test_a_gap_begins_no_episode(unwired):
    arrays = rows()
    firsts = arrays["observations"][:60].copy()
    arrays["observations"][np.random.default_rng(0).integers(60, 60 * STEPS, 40)] = np.nan
    found = audit(backwards, log(arrays), cases=16).to_dict()
    assert found["settings"]["episode_steps"] == STEPS
    assert all((firsts == trial["start"]).all(axis=1).any() for trial in found["trials"])
    plant = {"obs": np.sin(np.arange(300.0)), "action": np.cos(np.arange(300.0) ** 2), "reward": np.ones(300)}
    with pytest.raises(wmaudit.InputError, match="Give episode_steps"):
        audit(reference=log(plant | {"time": np.arange(300) + np.arange(300) // 20}))


def test_the_worlds_carry_the_noise_of_the_log():
    """Standing still for one step from 0, the reward is minus the square of the noise."""
    noisy = log(rows(noise=0.2), reward=lambda obs, action, following: -(following[:, 0] ** 2))
    options = {"starts": [[0.0, 0.0]], "episode_steps": 1, "yardstick": 0, "cases": 300}
    found = wmaudit.audit_agent(agent=lambda obs: 0 * obs[:, :1], reference=noisy, **options).to_dict()
    assert found["estimated"]["mean"] == pytest.approx(-0.04, rel=0.25)


def test_draws_spread_as_the_closed_form_of_least_squares_says():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(400, 1))
    real = 2 * inputs + rng.normal(0, 0.5, inputs.shape)
    table = regression.Rows(inputs, real, 0 * real, np.ones(400), np.arange(400), np.array([1e-9]))
    worlds, misses = regression.fit(table, rng).drawn(table, 400, rng)
    at_three = np.array([worlds.member(world)(np.array([[3.0]]))[0, 0] for world in range(400)])
    assert at_three.std() == pytest.approx(0.5 * np.sqrt((1 + 9) / 400), rel=0.2)
    assert at_three.mean() == pytest.approx(6, abs=0.25)
    assert misses.std() == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: audit(sequential=True), "sequential saves real trials"),
        (lambda: audit(reference=log(rows(episodes=2))), "40 steps or more"),
        (lambda: audit(reference=log(rows(episodes=5))), "Give episode_steps"),
        (lambda: audit(starts=[[0.0]]), "a logged observation has 2"),
        (lambda: wmaudit.audit_planner(model=cart, reference=log()), "agent, policies and compare"),
        (lambda: wmaudit.fix(agent=wmaudit.MPC(cart), reference=log()), "as data="),
    ],
)
def test_what_cannot_run_says_why(call, message):
    with pytest.raises(wmaudit.InputError, match=message):
        call()


def test_the_command_leads_from_a_spreadsheet_to_fix(command, tmp_path, monkeypatch, unwired):
    monkeypatch.chdir(tmp_path)
    arrays = rows(timid)
    columns = dict(zip("xT", arrays["observations"].T, strict=True)) | {"u": arrays["actions"][:, 0]}
    frame = pd.DataFrame(columns | {"run": arrays["episode"], "t": np.arange(60 * STEPS) // 60})
    frame.to_csv("plant.csv", sep=";", decimal=",", index=False)
    frame.to_json("plant.jsonl", orient="records", lines=True, double_precision=15)
    (tmp_path / "run.py").write_text(
        "from offline.carts import BOX, cart\nfrom wmaudit.simulators import FunctionSimulator\n"
        "plant = FunctionSimulator(cart, action_space=BOX)\n"
        "paid = lambda obs, action, later: -later[:, 0] ** 2\n"
    )
    read = "--observations", "x,T", "--actions", "u", "--reward", "run.py:paid"
    planned = "--model", "run.py:cart", "--horizon", 4, "--cases", 2, "--json"
    flags = *read, *planned, "--budgets", 8, "--action-bounds", "-1,1", "--held-out", "3,4,5"
    done = command("logs", "plant.csv", *flags, "--out", "out", "--fail-on", "unsupported")
    report = json.loads(done.stdout)
    assert (done.status, report["coverage"]["features"][0]["name"], report["log"]["is_marked"]) == (
        1,
        "u",
        True,
    )
    same = json.loads(command("agent", "--reference", "plant.jsonl", *flags).stdout)
    assert same["estimated"]["mean"] == pytest.approx(report["estimated"]["mean"], rel=1e-3)
    further = "--starts", "out/report.json", "--episodes", 1, "--episode-steps", 4, "--budget", 8
    fixed = command("fix", "--reference", "run.py:plant", "--data", "plant.csv", *read, *planned, *further)
    assert json.loads(fixed.stdout)["settings"]["starts"] == [trial["start"] for trial in report["trials"]]
    assert (
        "is for continuous states" in command("logs", "plant.csv", "--discount", 0.9, "--horizon", 4).stderr
    )
