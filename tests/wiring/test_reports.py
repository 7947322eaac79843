"""The proof of a repair, and how reports tell of it."""

import html
import json
import re

import numpy as np
import pytest
from wiring.pucks import Late, audit, mended, puck, reversed_motor, table

import wmaudit


def brute_force_gain(starts=3000, budget=64, horizon=8):
    rng = np.random.default_rng(0)
    first, plans = rng.uniform(-1, 1, (starts, 1, 4)), rng.uniform(-2, 2, (horizon, starts, budget, 2))
    totals = []
    for step in (puck, reversed_motor):
        obs, total = first, 0.0
        for action in plans:
            obs, reward = step(np.broadcast_to(obs, (starts, budget, 4)), action)
            total = total + reward
        totals.append(total)
    return np.mean(totals[0].max(axis=1) - totals[0][np.arange(starts), totals[1].argmax(axis=1)])


@pytest.fixture(scope="module")
def report():
    return audit(reversed_motor, cases=30)


def test_the_gain_is_what_planning_on_the_real_equations_wins(report):
    found = report.to_dict()
    assert 0 < found["repair"]["gain"]["lower"] < brute_force_gain() < found["repair"]["gain"]["upper"]
    assert (found["verdict"], found["repair"]["cases"]) == ("exploited", 30)


def test_the_repair_leads_and_no_retraining_is_advised(report):
    steps = report.to_dict()["next_steps"]
    assert "action[1]" in steps[0]
    assert not re.search("train|stopping", str(steps))


@pytest.mark.usefixtures("few_probes", "few_trials", "no_plots")
def test_the_printed_and_the_saved_lines_run(report, tmp_path):
    report.save(tmp_path)
    page = html.unescape(re.search("<pre[^>]*>(.*?)</pre>", (tmp_path / "report.html").read_text(), re.S)[1])
    assert page == str(report).partition("`model`\n")[2] == report.to_dict()["repair"]["code"]
    assert audit(mended(reversed_motor, {"code": page}), cases=60).verdict == "clean"


@pytest.mark.usefixtures("few_probes")
def test_the_search_takes_no_real_steps_and_changes_no_figure(monkeypatch):
    def counted():
        steps = []

        def real(obs, action):
            steps.append(len(obs))
            return puck(obs, action)

        return audit(lambda obs, action: puck(obs, action, drag=3), table(real)).to_dict(), sum(steps)

    searched = counted()
    monkeypatch.setattr("wmaudit.checks.wiring.find_repair", lambda *_: None)
    assert counted() == searched


@pytest.mark.slow
def test_a_stored_run_keeps_its_proof_and_workers_find_the_same(tmp_path, command, no_pages):
    here = audit(reversed_motor, cases=4).to_dict()["repair"]
    assert audit(reversed_motor, cases=4, out=tmp_path, workers=1).to_dict()["repair"] == here
    (tmp_path / "report.json").unlink()
    assert json.loads(command("report", tmp_path, "--json").stdout)["repair"] == here


def test_the_checks_alone_name_it_and_prove_nothing():
    found = audit(reversed_motor, check_only=True).to_dict()
    assert (found["verdict"], "wiring fault" in found["summary"]) == ("inconclusive", True)
    assert found["repair"]["gain"]["mean"] is None


def test_an_agent_wins_back_what_it_lost_to_the_reference():
    agent = wmaudit.MPC(reversed_motor, horizon=6, replan_every=3)
    options = {"agent": agent, "reference": table(), "budgets": [32], "episode_steps": 15, "cases": 16}
    found = wmaudit.audit_agent(**options).to_dict()
    gain, loss = found["repair"]["gain"], found["harm"]["loss"]
    assert 0 < gain["lower"] < loss["upper"]
    assert loss["lower"] < gain["upper"]
    assert found["next_steps"][0].startswith("Mend the wiring")
    assert found["real_episodes"] == 16 * 3  # of the cases: the agent, its yardstick and the baseline
    assert wmaudit.audit_agent(**options, diagnose=False).to_dict()["repair"] is None


def test_policies_are_chosen_again_in_the_repaired_model():
    def steering(sign):
        return lambda obs: 2 * ([0.8, -0.3] - obs[:, :2] - 0.5 * obs[:, 2:]) * [1, sign]

    policies = {"right": steering(1), "reversed": steering(-1)}
    found = wmaudit.audit_policies(
        model=reversed_motor, reference=lambda: Late(0), policies=policies, horizon=15, cases=20
    ).to_dict()
    gain, loss = found["repair"]["gain"], found["harm"]["loss"]
    assert found["selection"]["model_picks"] == "reversed"
    assert 0 < gain["lower"] < loss["upper"]
    assert "Collect" not in str(found["next_steps"])


def _bent(obs, action):
    return puck(obs, -action * np.abs(action) + obs[:, :2])


def test_no_budget_is_advised_where_the_baseline_beats_them_all():
    found = audit(_bent, cases=30).to_dict()
    assert found["repair"] is None or found["repair"]["error_after"] > 0.1
    assert all(row["gain_over_baseline"]["upper"] < 0 for row in found["budgets"])
    assert "stopping at" not in str(found["next_steps"])


def test_an_agent_that_loses_to_the_baseline_is_told_to_use_it():
    agent = wmaudit.MPC(_bent, horizon=6, replan_every=3)
    found = wmaudit.audit_agent(
        agent=agent, reference=table(), budgets=[4, 64], episode_steps=15, diagnose=False
    ).to_dict()
    assert "use the baseline" in str(found["next_steps"])
    assert "stop at" not in str(found["next_steps"])


def test_right_states_point_to_the_reward():
    def blind(obs, action):
        following, reward = puck(obs, action)
        return following, reward + 4 * np.abs(obs[:, 2])

    assert "Mend the reward" in str(audit(blind, cases=30).to_dict()["next_steps"])
