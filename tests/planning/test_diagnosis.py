"""Where the model goes wrong, replays, and closed loop."""

import numpy as np
import pytest
from planning.toys import LABORATORY, audit, findings, line, noisy_reach, reach, scorer, stepper

import wmaudit
from wmaudit.demos.laboratory import Laboratory, unlimited_motor

pytestmark = pytest.mark.usefixtures("few_probes", "few_trials")


def test_the_laboratorys_error_is_in_velocity_beyond_unit_actions():
    where = audit(**LABORATORY, cases=60)["diagnosis"]
    assert where["actions"][0]["accurate_range"] == pytest.approx([-1, 1])
    assert (where["features"][0]["name"], where["features"][0]["share"]) == ("obs[1]", pytest.approx(1))
    assert (where["parts_at_step"], where["trusted_horizon"]) == (2, 1)
    assert 0 < where["one_step_error"]["selected"] != where["one_step_error"]["unselected"]


@pytest.mark.parametrize("tolerance", [0.5, 3, 20])
def test_the_step_at_which_the_gap_passes_the_tolerance(tolerance):
    def growing(rate):
        return lambda x, a, t, rng: (rate * x + a, rate * x + a)

    # With every action 1 and a start of 0, both returns are sums of geometric series.
    report = audit(
        model=stepper(growing(1.5)),
        reference=line(growing(0.9), spread=0),
        horizon=10,
        action_bounds=(1, 1),
        tolerance=tolerance,
        cases=3,
    )
    steps = np.arange(1, 11)
    gaps = np.cumsum((1.5**steps - 1) / 0.5 - (1 - 0.9**steps) / 0.1)
    assert report["diagnosis"]["gap_by_step"][1:] == pytest.approx(gaps)
    assert report["diagnosis"]["parts_at_step"] == steps[gaps > tolerance][0]


def test_noise_alone_does_not_shorten_the_trusted_horizon():
    assert (
        audit(model=stepper(noisy_reach), reference=line(noisy_reach), repeats=2)["diagnosis"][
            "trusted_horizon"
        ]
        == 4
    )


def test_a_stored_report_replays_and_exports_real_transitions(tmp_path):
    wmaudit.audit_planner(**LABORATORY, budgets=[8, 64], cases=10, seed=3, baseline=1).save(tmp_path)
    report = wmaudit.Report.load(tmp_path)
    result = wmaudit.replay(report, model=unlimited_motor, reference=Laboratory)
    assert result.reproduced
    data = result.transitions
    assert set(data["case"]) == {worst["case"] for worst in report.to_dict()["worst"]}
    following, rewards = unlimited_motor(data["observations"], np.clip(data["actions"], -1, 1))
    assert data["next_observations"] == pytest.approx(following)
    assert data["rewards"] == pytest.approx(rewards)

    def mended(obs, action):
        return unlimited_motor(obs, np.clip(action, -1, 1))

    assert not wmaudit.replay(report, model=mended, reference=Laboratory, cases=[7]).reproduced
    with pytest.raises(wmaudit.InputError, match="from 0 to 9"):
        wmaudit.replay(report, model=mended, reference=Laboratory, cases=[10])


def test_a_noisy_audit_replays():
    sides = {"model": scorer(noisy_reach), "reference": line(noisy_reach)}
    report = wmaudit.audit_planner(
        **sides, horizon=3, budgets=[8], cases=3, repeats=2, action_bounds=(-0.5, 0.5)
    )
    assert wmaudit.replay(report, **sides).reproduced


def test_an_exact_model_in_closed_loop_is_the_reference_planner():
    loop = audit(
        model=stepper(reach), reference=line(reach), budgets=[16], cases=40, replan_every=1, episode_steps=6
    )["closed_loop"]
    for name in ("closed_loop", "open_loop"):
        assert loop[name]["mean"] == pytest.approx(loop[f"reference_{name}"]["mean"])
    assert loop["feedback"] == "no-harm"
    assert loop["baseline"]["mean"] == pytest.approx(-6, abs=0.3)


def test_feedback_reduces_the_harm_of_a_drift():
    def drifting(x, a, t, rng):
        return reach(x - 0.3, a, t, rng)

    sides = {"model": stepper(reach), "reference": line(drifting)}
    report = audit(**sides, horizon=6, budgets=[32], replan_every=1, tolerance=0.1)
    assert report["closed_loop"]["feedback"] == "reduces-harm"
    assert findings(report)["closed-loop"]["evidence"] == "statistical"


def test_feedback_does_not_mend_reversed_controls():
    model = stepper(lambda x, a, t, rng: reach(x, -a, t, rng))
    assert (
        audit(model=model, reference=line(reach), budgets=[16], replan_every=1)["closed_loop"]["feedback"]
        == "harm-remains"
    )


def test_the_warm_start_keeps_a_good_plan():
    """With one candidate, the planner can only follow its first plan, the baseline, shifted step by step."""
    loop = audit(
        model=stepper(reach),
        reference=line(reach, spread=0),
        budgets=[1],
        baseline=[1, 0, 0, 0],
        cases=2,
        replan_every=1,
    )["closed_loop"]
    assert loop["closed_loop"]["mean"] == 0


def test_a_costly_reference_planner_is_skipped_with_the_reason():
    loop = audit(
        model=stepper(reach), reference=line(reach), budgets=[4096], cases=2, replan_every=2, episode_steps=40
    )["closed_loop"]
    assert "oracle" in loop["reference_skipped"]
    assert "harm_removed" not in loop
