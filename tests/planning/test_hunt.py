import numpy as np
import pytest
from planning.toys import findings
from planning.worlds import audit, slider, stepped, world

import wmaudit

pytestmark = pytest.mark.usefixtures("few_trials")


def skidding(is_slippery):
    def step(obs, a):
        x, reward = slider(np.where(is_slippery(obs), -1, 1)[:, None])(obs[:, :1], a)
        return np.hstack([x, obs[:, 1:]]), reward

    return step


def start(rng):
    return np.array([0.0, rng.uniform(0, 6.16), rng.normal()])


EXACT, FAST = skidding(lambda obs: obs[:, 1] > 99), skidding(lambda obs: obs[:, 1] > 6.1)


@pytest.mark.parametrize("reference", [world(FAST, start=start), stepped(FAST, start, shown=3)])
def test_a_region_of_one_start_in_a_hundred_is_named_and_confirmed(reference, tmp_path):
    options = {"horizon": 4, "budgets": [64], "cases": 8, "feature_names": ["x", "<speed>", "load"]}
    report = wmaudit.audit_planner(model=EXACT, reference=reference, hunt=100, **options)
    found = report.to_dict()
    region = found["hunt"]["region"]
    (condition,) = region["conditions"]
    assert (condition["feature"], condition["relation"]) == ("<speed>", "above")
    assert condition["value"] == pytest.approx(6.1, abs=0.02)
    assert (report.verdict, region["established"], region["share"]) == (
        "exploited",
        True,
        pytest.approx(0.01, abs=0.006),
    )
    assert "<speed> above 6." in report.summary
    assert "next states are right" not in str(report.to_dict()["next_steps"])  # only outside the region
    assert found["budgets"] == audit(EXACT, reference, **options)["budgets"]
    assert "&lt;speed&gt;" in report._repr_html_().replace("&amp;", "&")


def test_a_region_that_only_a_warm_up_reaches():
    def road(edge):
        return lambda x, a: (x + 0.2 * a * np.where(x > edge, -1, 1), x[:, 0])

    region = audit(road(np.inf), world(road(1.5)), cases=8, hunt=64)["hunt"]["region"]
    assert (region["is_later"], region["established"], region["conditions"][0]["relation"]) == (
        True,
        True,
        "above",
    )
    assert 0.9 < region["conditions"][0]["value"] < 1.6


def test_an_exact_model_has_no_region():
    report = audit(EXACT, world(EXACT, start=start), hunt=40)
    assert (report["verdict"], report["hunt"]["tried"], report["hunt"]["region"]) == ("clean", 40, None)
    assert "does not show that no start does" in findings(report)["hunt"]["statement"]


def test_a_hidden_cause_confirms_no_region():
    reference = stepped(skidding(lambda obs: obs[:, 2] > 1), start, shown=2)
    region = audit(EXACT, reference, cases=8, hunt=60)["hunt"]["region"]
    assert not region["established"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hunt": -1}, "hunt must be"),
        ({"hunt": 10**6}, "hunt must be"),
        ({"feature_names": ["x"]}, "has 1 name, and an observation has 3 numbers"),
        ({"feature_names": "xyz"}, "must be a list of names"),
        ({"feature_names": ["x", "x ", "y"]}, "same name twice"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(wmaudit.InputError, match=cause):
        audit(EXACT, world(EXACT, start=start), **options)
