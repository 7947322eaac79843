import json
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box
from sequential.rigs import QUICK, Dial, held, right, wrong

import wmaudit
from wmaudit import InputError, assert_passes
from wmaudit.demos import pendulum
from wmaudit.models import LatentModel
from wmaudit.simulators import FunctionSimulator


def planner(model, reference=Dial, **options):
    return wmaudit.audit_planner(model=model, reference=reference, **QUICK | options).to_dict()


def agent(model, reference=Dial, **options):
    given = {"agent": wmaudit.MPC(model, horizon=2), "budgets": (4, 32), "episode_steps": 2} | options
    return wmaudit.audit_agent(reference=reference, sequential=True, **given).to_dict()


def policies(model, reference=Dial, **options):
    players = {"left": held(-1.0), "still": held(0.0), "right": held(0.5)}
    given = {"policies": players, "horizon": 2, "sequential": True} | options
    return wmaudit.audit_policies(model=model, reference=reference, **given).to_dict()


AUDITS = pytest.mark.parametrize("audit", [planner, agent, policies])


@AUDITS
@pytest.mark.parametrize("repeats", [True, False])
def test_a_wrong_model_is_found_early_and_every_episode_is_counted(audit, repeats):
    log = []
    report = audit(wrong, partial(Dial, repeats, log=log))
    found = report["sequential"]
    (loss,) = (contest["lead"] for contest in found["contests"] if contest["is_deciding"])
    assert (report["verdict"], found["stopped"], found["starts_repeat"]) == ("exploited", "settled", repeats)
    assert report["real_episodes"] == len(log) < 100
    assert 0 < loss["lower"] <= 2 * 2.25
    assert ("does not repeat" in found["tests"]) != repeats


@AUDITS
@pytest.mark.parametrize("seed", range(3))
def test_a_right_model_is_not_accused_under_hidden_noise(audit, seed):
    report = audit(right, partial(Dial, False, 1.0, seed=seed), seed=seed, cases=25)
    assert (report["verdict"], report["sequential"]["stopped"]) == ("inconclusive", "most")


@AUDITS
def test_a_model_that_rightly_fears_a_rare_crash_is_not_accused(audit):
    def wary(obs, action):
        return obs, right(obs, action)[1] - 1000 * 0.001 * (action[:, 0] > 0)

    assert audit(wary, partial(Dial, crash=0.001), cases=30)["verdict"] == "inconclusive"


def test_a_constant_bias_under_noise_is_no_inversion():
    report = planner(
        lambda obs, action: (obs, right(obs, action)[1] + 50), partial(Dial, noise=1.0), cases=30
    )
    assert report["verdict"] == "inconclusive"
    assert "optimism" in [finding["name"] for finding in report["findings"]]


def test_a_rival_that_cannot_win_costs_no_episode():
    report = planner(right, cases=20)
    played = {arm["name"]: arm["episodes"] for arm in report["sequential"]["arms"]}
    assert played["model 32"] == 20
    assert "corrected" not in played
    assert report["real_episodes"] < 30


def test_on_a_known_simulator_a_few_trials_show_an_inversion():
    options = {"reference": "Pendulum-v1", "sequential": True, "cases": 10}
    report = wmaudit.audit_planner(model=pendulum.learn(0.5, seed=0), **options).to_dict()
    assert (report["verdict"], "at every start" in report["sequential"]["tests"]) == ("exploited", True)


def test_the_order_of_trials_is_by_lot():
    log = []
    policies(right, partial(Dial, log=log), cases=12, policies={"a": held(0.4), "b": held(0.6)})
    assert 2 <= log[::2].count(0.4) <= 10


def test_right_policies_and_a_right_agent_are_cleared():
    assert policies(right)["verdict"] == "clean"
    report = agent(right, yardstick=held(0.5), baseline=-1.0, budgets=(64,))
    assert report["verdict"] == "clean"
    assert 0 < report["harm"]["share"]["upper"] < 0.05


def test_the_share_lost_to_a_yardstick_is_the_true_one():
    report = agent(None, agent=held(-0.5), budgets=None, yardstick=held(0.5), baseline=-1.0)
    assert report["verdict"] == "suboptimal"
    assert report["harm"]["loss"]["mean"] == pytest.approx(2.0)
    assert report["harm"]["share"]["lower"] <= 1 / 2.25 <= report["harm"]["share"]["upper"]


def test_the_summary_names_what_was_audited():
    assert agent(wrong)["summary"].startswith("The agent ")
    assert planner(wrong)["summary"].startswith("The model's pick ")


def test_a_declared_range_is_checked():
    with pytest.raises(InputError, match="outside the declared range"):
        planner(wrong, outcome_range=(0, 1))


@AUDITS
def test_an_extended_run_is_the_longer_run_and_repeats_no_episode(audit, tmp_path, no_pages):
    log = []
    first = audit(wrong, partial(Dial, log=log), cases=2, out=tmp_path)
    assert (first["verdict"], first["sequential"]["stopped"]) == ("inconclusive", "most")
    extended = audit(wrong, partial(Dial, log=(later := [])), out=tmp_path, on_change="trust")
    whole = audit(wrong)
    assert (extended["harm"], extended["real_episodes"]) == (whole["harm"], whole["real_episodes"])
    assert len(log) + len(later) == whole["real_episodes"]


def test_a_settled_run_is_measured_afresh(tmp_path, no_pages):
    planner(wrong, out=tmp_path)
    assert "resumed" not in planner(wrong, out=tmp_path)
    assert (tmp_path / "earlier").is_dir()


@AUDITS
def test_a_stopped_run_can_be_looked_at_but_passes_no_gate(audit, tmp_path, command):
    class Tired(list):
        def append(self, item):
            if len(self) == 5:
                raise KeyboardInterrupt
            super().append(item)

    with pytest.raises(KeyboardInterrupt):
        audit(right, partial(Dial, log=Tired()), out=tmp_path)
    shown = json.loads(command("report", tmp_path, "--json").stdout)
    assert shown["sequential"]["stopped"] == "unfinished"
    assert 3 <= shown["real_episodes"] <= 5
    with pytest.raises(InputError, match="unfinished"):
        assert_passes(wmaudit.Report(shown))


@AUDITS
def test_warm_ups_are_counted(audit):
    log = []
    report = audit(
        wrong, partial(Dial, log=log), cases=3, warm_up=1, **{"episode_steps": 1} if audit is agent else {}
    )
    assert report["real_episodes"] == len(log)


def test_a_worker_gives_the_same_report():
    options = {"reference": "Pendulum-v1", "cases": 3, "model": lambda obs, action: (obs, action[:, 0])}
    assert planner(**options, workers=1)["sequential"] == planner(**options)["sequential"]


@pytest.mark.parametrize(
    "option", [{"oracle": True}, {"hunt": 5}, {"replan_every": 1}, {"planner": ["cem", "mppi"]}]
)
def test_options_that_spend_many_episodes_are_refused(option):
    with pytest.raises(InputError, match="sequential"):
        planner(wrong, **option)


def test_the_command_writes_a_page(command, tmp_path):
    (tmp_path / "model.py").write_text("def step(obs, action):\n    return obs, action[:, 0]\n")
    flags = "--reference", "Pendulum-v1", "--sequential", "--cases", 3, "--out", tmp_path / "out"
    done = command("planner", "--model", f"{tmp_path / 'model.py'}:step", "--budgets", "8", *flags)
    assert done.status == 0
    assert "real episodes" in (tmp_path / "out" / "report.html").read_text()


def test_fixed_audits_count_the_episodes_of_their_cases():
    assert policies(right, sequential=False, cases=4)["real_episodes"] == 12
    log = []
    report = planner(right, partial(Dial, log=log), sequential=False, cases=4, oracle=True)
    assert 4 * 32 <= report["real_episodes"] <= len(log)
    assert np.isfinite(report["harm"]["loss"]["mean"])


def test_a_plan_that_pays_now_for_its_terminal_value_is_not_accused():
    def step(obs, action):
        return obs + 0.2 * action, -0.03 * action[:, 0]

    model = LatentModel(encode=lambda obs: obs, step=step, value=lambda obs: 4 * obs[:, 0])
    reference = FunctionSimulator(step, action_space=Box(-1, 1, (1,)), start=lambda rng: rng.random(1))
    report = planner(model, reference, cases=30)
    assert report["budgets"][0]["gain_over_baseline"]["upper"] < 0
    assert report["verdict"] == "inconclusive"
