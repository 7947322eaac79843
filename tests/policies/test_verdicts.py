import gymnasium
import numpy as np
import pytest
from policies.slopes import audit, feedback, findings, holding, linear, paying, returns, world

import wmaudit
from wmaudit.models import LatentModel

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("few_trials")]

STRAIGHT = paying(lambda action: action)
CHECKPOINTS = holding(0, 0.2, 0.4, 0.6, 0.8, 1)


def test_returns_match_the_closed_form_on_both_sides():
    starts = np.linspace(0.5, 1.5, 5)
    report = audit(
        model=linear(2.0),
        reference=world(linear(1.0)),
        policies=[feedback(0.1), feedback(0.45)],
        starts=starts[:, None],
        cases=5,
        horizon=7,
        discount=0.8,
    )
    for side, gain in (("predicted", 2.0), ("executed", 1.0)):
        shrink = (0.9 - gain * np.array([0.1, 0.45])) ** 2
        series = shrink * (1 - (0.8 * shrink) ** 7) / (1 - 0.8 * shrink)
        assert returns(report, side) == pytest.approx(-np.outer(starts**2, series))
        assert report["policies"][0]["course"][side][-1] == pytest.approx(returns(report, side)[:, 0].mean())


def test_a_peak_gives_inversions_and_the_checkpoint_where_they_part():
    peaked = paying(lambda action: np.minimum(action, 0.8 - action))
    report = audit(model=STRAIGHT, reference=world(peaked), policies=CHECKPOINTS)
    assert report["verdict"] == "exploited"
    # Real rewards are 0, .2, .4, .2, 0, -.2: nine pairs fall while the model's rise.
    assert (report["inversions"]["observed"], report["inversions"]["established"]) == (9, 9)
    worst, parting = report["inversions"]["worst"][0], report["parting"]
    assert (worst["model_prefers"], worst["reference_prefers"]) == ("1", "0.4")
    assert worst["executed_margin"]["mean"] == worst["predicted_margin"]["mean"] == pytest.approx(2.4)
    assert (parting["after"], parting["until"], parting["established"], parting["falls"]) == (
        "0.4",
        "1",
        True,
        True,
    )
    assert report["selection"]["model_picks"] == "1"
    assert report["selection"]["contenders"] == [report["selection"]["best"]] == ["0.4"]


@pytest.mark.parametrize("slope", [0.0, 0.2])
def test_a_plateau_parts_without_any_inversion(slope):
    levelling = paying(lambda action: np.minimum(action, 0.4 + slope * (action - 0.4)))
    report = audit(model=STRAIGHT, reference=world(levelling), policies=CHECKPOINTS)
    assert (report["verdict"], report["inversions"]["observed"]) == ("optimistic", 0)
    assert (report["parting"]["after"], report["parting"]["falls"]) == ("0.4", False)
    assert "after 0.4" in report["summary"]


def test_a_dip_that_recovers_is_an_inversion_and_no_parting():
    dipping = paying(lambda action: action - (np.abs(action - 0.4) < 0.1))
    report = audit(model=STRAIGHT, reference=world(dipping), policies=CHECKPOINTS)
    assert (report["verdict"], report["parting"]) == ("exploited", None)


def test_unordered_policies_have_no_parting():
    peaked = paying(lambda action: np.minimum(action, 0.8 - action))
    report = audit(model=STRAIGHT, reference=world(peaked), policies=CHECKPOINTS, ordered=False)
    assert (report["verdict"], report["parting"]) == ("exploited", None)


def test_an_exact_model_is_clean_even_among_policies_that_are_level():
    policies = {
        "left": lambda obs: 0 * obs + 0.5 * (obs < 1),
        "right": lambda obs: 0 * obs + 0.5 * (obs >= 1),
    }
    report = audit(model=STRAIGHT, reference=world(STRAIGHT), policies=policies, horizon=1, cases=60)
    assert report["verdict"] == "clean"


def test_a_model_that_underrates_only_bad_policies_is_clean():
    harsh = paying(lambda action: np.minimum(action, 3 * action))
    report = audit(
        model=harsh, reference=world(STRAIGHT), policies=holding(-1, 0, 1), ordered=False, cases=60
    )
    assert report["verdict"] == "clean"


@pytest.mark.parametrize(("unit", "verdict"), [(True, "exploited"), (False, "suboptimal")])
def test_a_model_that_tells_nothing_apart_is_at_fault_if_its_figures_are_wrong(unit, verdict):
    model = LatentModel(encode=lambda obs: obs, step=paying(lambda action: 0 * action), unit=unit)
    policies = {name: wmaudit.Policy(act, latent=True) for name, act in CHECKPOINTS.items()}
    report = audit(model=model, reference=world(STRAIGHT), policies=policies)
    assert (report["verdict"], report["inversions"]["observed"]) == (verdict, 0)
    assert report["selection"]["regret"]["mean"] == pytest.approx(4)


def test_an_inversion_within_the_tolerance_is_none():
    arguments = {"model": STRAIGHT, "reference": world(paying(lambda a: np.minimum(a, 1.7 - a)))}
    assert audit(**arguments, policies=holding(0.8, 1), tolerance=0.3)["verdict"] == "exploited"
    assert audit(**arguments, policies=holding(0.8, 1), tolerance=0.5)["inversions"]["observed"] == 0


def test_a_convention_is_named_before_the_model_is_accused():
    def negated(obs, action, rng):
        following, reward = linear()(obs, action, rng)
        return following, -reward

    report = audit(model=negated, reference=world(linear()), policies=[feedback(0.1), feedback(0.5)])
    assert report["verdict"] == "mismatch"
    assert "exploited" in findings(report)["figures-alone"]["statement"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"cases": 1}, "one case"), ({"cases": 5}, "cannot settle"), ({"policies": holding(0, 0.0001)}, None)],
)
def test_too_little_evidence_is_inconclusive(arguments, cause):
    dead_zone = paying(lambda action: np.maximum(action, 0.1))
    report = audit(**{"model": dead_zone, "reference": world(dead_zone), "policies": CHECKPOINTS} | arguments)
    assert report["verdict"] == "inconclusive"
    assert (cause or "same real return") in report["summary"]


def test_episodes_that_blow_up_are_left_out_on_both_sides():
    def fragile(obs, action, rng):
        following, reward = linear()(obs, action, rng)
        return np.where(obs > 1.6, np.nan, following), reward

    def strict(obs):
        assert np.isfinite(obs).all()
        return 0 * obs + 0.3

    policies = {"calm": feedback(0.2), "pushing": strict, "diverged": lambda obs: obs * np.nan}
    report = audit(model=fragile, reference=world(linear()), policies=policies)
    calm, pushing, diverged = report["policies"]
    assert calm["cases_left_out"] == 0 < pushing["cases_left_out"] < diverged["cases_left_out"] == 40
    assert pushing["optimism"]["mean"] == pytest.approx(0)
    assert report["verdict"] == "inconclusive"
    assert report["settings"]["tolerance"] > 0
    assert "pushing and diverged" in findings(report)["finite"]["statement"]


def test_a_reference_that_does_not_return_to_its_start_accuses_nobody():
    class Wandering(gymnasium.Env):
        action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
        resets = 0

        def reset(self, *, seed=None, options=None):
            self.resets += 1
            return np.array([self.resets % 7 / 7]), {}

        def step(self, action):
            return action, -action[0], False, False, {}

    report = audit(model=STRAIGHT, reference=Wandering, policies=CHECKPOINTS)
    assert (report["verdict"], report["inversions"]["established"], report["parting"]) == (
        "inconclusive",
        0,
        None,
    )


def test_each_checkpoint_may_bring_its_own_model():
    policies = holding(0.2, 0.6)
    models = {"0.6": STRAIGHT, "0.2": paying(lambda action: action + 1)}
    report = audit(model=models, reference=world(STRAIGHT), policies=policies)
    assert [policy["optimism"]["mean"] for policy in report["policies"]] == pytest.approx([4, 0])
    with pytest.raises(wmaudit.InputError, match="one for each of the 2"):
        audit(model=[STRAIGHT] * 3, reference=world(STRAIGHT), policies=policies)
    with pytest.raises(wmaudit.InputError, match="same names"):
        audit(model={"0.2": STRAIGHT, "last": STRAIGHT}, reference=world(STRAIGHT), policies=policies)
