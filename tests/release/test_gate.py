"""Failing a build: on a verdict, or on being worse than an earlier report."""

import contextlib
import itertools
import json

import gymnasium
import numpy as np
import pytest
from planning.toys import LABORATORY, line, noisy_reach, stepper
from policies import slopes

import wmaudit
from wmaudit.demos.laboratory import unlimited_motor
from wmaudit.gate import regressions
from wmaudit.simulators import FunctionSimulator

BOX = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
SETTINGS = {"budgets": [8, 64], "cases": 20}


def motor(limit):
    return lambda obs, action: unlimited_motor(obs, action.clip(-limit, limit))


def planner(model, **settings):
    return wmaudit.audit_planner(**LABORATORY | SETTINGS | {"model": model} | settings)


@pytest.fixture(scope="module")
def good():
    return planner(motor(1), tolerance=0.5)


@pytest.fixture(scope="module")
def bad():
    return planner(motor(5))


def test_by_default_only_a_good_verdict_passes(good, bad):
    wmaudit.assert_passes(good)
    for report in (bad, planner(motor(1), cases=2)):
        with pytest.raises(AssertionError, match=rf"the verdict is {report.verdict}\.\n\nModel"):
            wmaudit.assert_passes(report)


def test_listed_verdicts_alone_fail(bad):
    wmaudit.assert_passes(bad, fail_on=["mismatch", "inconclusive"])
    with pytest.raises(AssertionError):
        wmaudit.assert_passes(bad, fail_on=f"mismatch, {bad.verdict.title()}")
    with pytest.raises(wmaudit.InputError, match="'exploitable' is no verdict"):
        wmaudit.assert_passes(bad, fail_on="exploitable")


def test_a_more_exploitable_model_fails_and_no_other(good, bad):
    with pytest.raises(AssertionError, match=r"optimism rose by .* on the same 20 cases"):
        wmaudit.assert_passes(bad, no_worse_than=good)
    wmaudit.assert_passes(good, no_worse_than=bad)
    wmaudit.assert_passes(bad, no_worse_than=bad)
    wmaudit.assert_passes(planner(motor(5), cases=30), no_worse_than=bad)


@pytest.mark.usefixtures("few_trials")
def test_a_model_that_gives_nan_does_not_pass_for_want_of_figures(good):
    def broken(obs, action):
        following, reward = motor(1)(obs, action)
        return following, np.where(action[:, 0] > 4, np.nan, reward)

    with pytest.raises(AssertionError, match="the finite check now fails"):
        wmaudit.assert_passes(planner(broken), no_worse_than=good)


@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_other_noise_is_no_regression():
    def twin(x, a, t, rng):
        rng.random()
        return noisy_reach(x, a, t, rng)

    first, second = (
        planner(stepper(law), reference=line(noisy_reach), repeats=2) for law in (noisy_reach, twin)
    )
    assert first.to_dict()["cases"] != second.to_dict()["cases"]
    wmaudit.assert_passes(first, no_worse_than=second)
    wmaudit.assert_passes(second, no_worse_than=first)


@pytest.mark.parametrize("cases", [3, 10, 60])
@pytest.mark.usefixtures("without_conventions")
def test_equally_good_models_seldom_fail(cases):
    rng = np.random.default_rng(cases)

    def changes():
        for draw in (
            rng.standard_normal,
            rng.standard_exponential,
            lambda size: 1.0 * (rng.random(size) < 0.3),
        ):
            yield regressions.Change("it rose", "here", draw(cases), draw(cases))

    assert np.mean([any(regressions.established(changes(), 0.0, needed=True)) for _ in range(2000)]) <= 0.06


@pytest.mark.parametrize("change", [{"horizon": 5}, {"seed": 1}, {"budgets": [8]}, {"planner": "cem"}])
@pytest.mark.usefixtures("few_trials")
def test_other_settings_are_not_compared(good, change):
    with pytest.raises(wmaudit.InputError, match=f"differ in {next(iter(change))}"):
        wmaudit.assert_passes(planner(motor(1), cases=3, **change), no_worse_than=good)


def check_order(better, worse, cause):
    wmaudit.assert_passes(better, no_worse_than=worse)
    wmaudit.assert_passes(worse, no_worse_than=worse)
    with pytest.raises(AssertionError, match=cause):
        wmaudit.assert_passes(worse, no_worse_than=better)


def test_scores():
    real = [1, 2, 3]
    better, worse = (wmaudit.audit_scores(model=model, reference=real) for model in ([1, 3, 2], [3, 2, 1]))
    check_order(better, worse, "the gap is at least 2, and was at most 1")


def test_mdps():
    def audit(model, reference=(1.0, 0.0)):
        model, reference = ((np.ones((1, 2, 1)), np.array([rewards])) for rewards in (model, reference))
        return wmaudit.audit_mdp(model=model, reference=reference, discount=0.5)

    check_order(audit((1.0, 0.5)), audit((0.0, 1.0)), r"(?s)gap is at least 2.*really earns 0, down from 2")
    with pytest.raises(wmaudit.InputError, match="references"):
        wmaudit.assert_passes(audit((1.0, 0.5)), no_worse_than=audit((1.0, 0.5), (2.0, 0.0)))


@pytest.mark.usefixtures("few_trials")
def test_policies():
    reference = slopes.world(slopes.paying(lambda action: action))
    better, worse = (
        wmaudit.audit_policies(
            model=slopes.paying(curve), reference=reference, policies=slopes.holding(0.2, 0.8), horizon=2
        )
        for curve in (lambda action: action, lambda action: 1 - action)
    )
    check_order(better, worse, r"(?s)executed return fell by 1\.2 .*now prefers 0\.2 to 0\.8")


@pytest.mark.usefixtures("few_trials")
def test_audits_that_stop_at_different_cases_are_compared_on_those_that_they_share():
    def audit(curve):
        reference, policies = slopes.world(slopes.paying(lambda action: action)), slopes.holding(0.2, 0.8)
        return wmaudit.audit_policies(
            model=slopes.paying(curve), reference=reference, policies=policies, horizon=1
        )

    better, worse = audit(lambda action: action), audit(lambda action: 1 - action)
    assert [report.to_dict()["settings"]["cases"] for report in (better, worse)] == [300, 60]
    check_order(better, worse, r"executed return fell by 0\.6 .* on the same 60 cases")


@pytest.mark.parametrize("audit", ["planner", "agent"])
@pytest.mark.usefixtures("few_trials")
def test_the_number_of_cases_is_no_setting_to_share(audit):
    def audited(limit, cases):
        if audit == "planner":
            return planner(motor(limit), cases=cases)
        agent, reference = wmaudit.MPC(motor(limit), horizon=4, replan_every=4), LABORATORY["reference"]
        return wmaudit.audit_agent(
            agent=agent, reference=reference, budgets=[16], episode_steps=8, cases=cases, diagnose=False
        )

    check_order(audited(1, 14), audited(5, 10), "on the same 10 cases")


@pytest.mark.usefixtures("few_trials")
def test_a_small_share_does_not_pass_an_accusation_that_rests_on_something_else():
    def audit(curve, **options):
        return wmaudit.audit_policies(
            model=slopes.paying(lambda action: action),
            reference=slopes.world(slopes.paying(curve)),
            policies=slopes.holding(0, 0.4, 0.9, 1),
            horizon=1,
            cases=60,
            **options,
        )

    # The model picks the best policy, and has two others in the wrong order.
    dipping = audit(lambda action: action - (np.abs(action - 0.4) < 0.1))
    assert (dipping.verdict, dipping.to_dict()["harm"]["share"]["mean"]) == ("exploited", 0)
    with pytest.raises(AssertionError, match="harm that the share lost does not measure"):
        wmaudit.assert_passes(dipping, max_harm=0.1)
    # Here the share is all the harm there is: 0.05 of a gain of 0.3625.
    peaked = audit(lambda action: np.minimum(action, 0.9 - 0.5 * (action - 0.9)))
    assert peaked.verdict == "exploited"
    wmaudit.assert_passes(peaked, max_harm=0.25)
    with pytest.raises(AssertionError, match="may be as much as"):
        wmaudit.assert_passes(peaked, max_harm=0.1)


def test_logs():
    def audit(rows):
        action, zeros = np.arange(rows) % 2, np.zeros(rows, int)
        log = {"episode": np.arange(rows), "state": zeros, "action": action, "reward": action}
        log |= {"next_state": zeros, "terminated": zeros == 0}
        return wmaudit.audit_logs(log, discount=0.5, reward_range=(0, 1), states=1)

    check_order(audit(4000), audit(4), "was certified, and this one is inconclusive")


def test_the_flag_reads_the_earlier_report_before_it_is_written_over(tmp_path, command):
    (tmp_path / "a.csv").write_text("old,new,real\n1,3,1\n2,2,2\n3,1,3\n")
    flags = "scores", tmp_path / "a.csv", "--reference", "real", "--out", tmp_path
    assert command(*flags, "--model", "old").status == 0
    outcome = command(*flags, "--model", "new", "--no-worse-than", tmp_path)
    assert (outcome.status, wmaudit.Report.load(tmp_path).verdict) == (1, "exploitable")
    assert "Failing, because the gap is at least 2" in outcome.stderr
    other = command("demo", "--no-worse-than", tmp_path)
    assert other.status == 2
    assert "of the scores audit" in other.stderr


def sliding(icy, slip=-2.0):
    """Full speed slides back on a visible share of starts."""

    def step(obs, action):
        move = np.where((obs[:, 1] < icy) & (action[:, 0] > 0.5), slip, action[:, 0])
        return np.c_[obs[:, 0] + move, obs[:, 1]], obs[:, 0]

    return step


def on_ice(step):
    return FunctionSimulator(step, action_space=BOX, start=lambda rng: np.array([rng.normal(), rng.random()]))


def driver(model, real, **options):
    options = {"budgets": [16], "episode_steps": 6, "diagnose": False} | options
    return wmaudit.audit_agent(agent=wmaudit.MPC(model, horizon=3), reference=on_ice(real), **options)


@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_a_fall_from_a_passing_verdict_is_no_pass():
    real = sliding(0.25)
    accepted = driver(real, real, cases=64)
    assert accepted.verdict == "clean"
    wmaudit.assert_passes(driver(real, real, cases=64), no_worse_than=accepted)
    for cases in (None, 6):
        with pytest.raises(AssertionError, match="the earlier verdict was clean"):
            wmaudit.assert_passes(driver(sliding(0), real, cases=cases), no_worse_than=accepted)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("without_conventions", "few_probes")
def test_a_rise_that_is_neither_established_nor_ruled_out_is_no_pass(seed):
    real = sliding(0.25)
    accepted, worse = (driver(model, real, cases=12, seed=seed) for model in (real, sliding(0)))
    assert accepted.verdict == "inconclusive"
    wmaudit.assert_passes(driver(real, real, cases=12, seed=seed), no_worse_than=accepted)
    wmaudit.assert_passes(accepted, no_worse_than=worse)
    with pytest.raises(AssertionError, match="executed return fell"):
        wmaudit.assert_passes(worse, no_worse_than=accepted)


@pytest.mark.usefixtures("few_probes")
def test_an_unchanged_agent_that_never_repeats_itself_passes():
    own = np.random.default_rng(0)

    def audit():
        def make():
            return lambda obs: own.uniform(-1, 1, 1)

        options = {"episode_steps": 2, "cases": 16, "yardstick": 1.0, "diagnose": False}
        return wmaudit.audit_agent(
            agent=make, reference=on_ice(lambda obs, action: (obs, action[:, 0] / 2)), **options
        )

    reports, passed = [audit() for _ in range(12)], []
    for now, then in itertools.permutations(reports, 2):
        with contextlib.suppress(AssertionError):
            passed.append(wmaudit.assert_passes(now, no_worse_than=then))
    assert len(passed) >= 0.95 * 12 * 11


@pytest.mark.usefixtures("few_probes")
def test_the_command_runs_the_cases_that_a_comparison_needs(tmp_path, command, no_pages):
    (tmp_path / "ice.py").write_text(
        "from release.test_gate import on_ice, sliding\n"
        "road, poor, poorer = on_ice(sliding(0.5)), sliding(0.1), sliding(0)\n"
    )
    flags = ["agent", "--reference", f"{tmp_path}/ice.py:road", "--budgets", "16", "--no-diagnose", "--json"]
    flags += ["--horizon", "3", "--episode-steps", "6", "--model"]
    assert command(*flags, f"{tmp_path}/ice.py:poor", "--cases", "150", "--out", tmp_path).status == 0
    for model, status in ("poor", 0), ("poorer", 1):
        outcome = command(*flags, f"{tmp_path}/ice.py:{model}", "--no-worse-than", tmp_path)
        assert (outcome.status, json.loads(outcome.stdout)["settings"]["cases"]) == (status, 150)


def test_harm_that_only_a_probe_meets_fails_both_gates():
    def paying(cost):
        def step(obs, action):
            return obs + [0.1, 0] * action, action[:, 0] - cost * ((obs[:, 1] < 0.04) & (action[:, 0] > 0.5))

        return step

    right, blind = (driver(paying(cost), paying(50), cases=40, seed=4) for cost in (50, 0))
    assert (blind.to_dict()["harm"]["loss"]["mean"], blind.verdict) == (0, "inconclusive")
    for gate in {"max_harm": 0.5}, {"no_worse_than": right}:
        wmaudit.assert_passes(right, **gate)
        with pytest.raises(AssertionError):
            wmaudit.assert_passes(blind, **gate)


@pytest.mark.parametrize("given", [10, 1.5, "10", " 25 "])
def test_a_bare_number_above_1_is_refused(bad, given):
    with pytest.raises(wmaudit.InputError, match=rf"write '{float(given):g}%' or {float(given) / 100:g}"):
        wmaudit.assert_passes(bad, max_harm=given)


def test_a_share_above_1_can_be_written_as_per_cent(bad):
    wmaudit.assert_passes(bad, max_harm="100000 %")
    with pytest.raises(wmaudit.InputError, match="takes a share"):
        wmaudit.assert_passes(bad, max_harm="ten")
