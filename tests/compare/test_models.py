import gymnasium
import numpy as np
import pytest
from compare.ramps import blind, cliff, compare, findings, reaching, rows, world

import wmaudit

pytestmark = pytest.mark.quick


def biased(obs, action):
    """Always off by 1, so that it ranks plans perfectly."""
    following, reward = cliff(obs, action)
    return following - 1, reward - 1


def test_real_return_picks_another_model_than_error_or_prediction_does():
    report = compare(models={"blind": blind(), "biased": biased}, reference=world(cliff))
    found = rows(report)
    assert (report["verdict"], report["choice"], report["contenders"]) == ("winner", "biased", ["biased"])
    assert found["biased"]["regret"]["mean"] == pytest.approx(0)
    assert found["biased"]["optimism"]["mean"] == pytest.approx(-3)
    assert (
        found["blind"]["one_step_error"]["random"]["mean"]
        < found["biased"]["one_step_error"]["random"]["mean"]
    )
    assert (
        found["blind"]["one_step_error"]["chosen"]["mean"]
        > found["biased"]["one_step_error"]["chosen"]["mean"]
    )
    for name in ("lowest-error", "highest-prediction"):
        assert "would pick blind" in findings(report, name)[0]["statement"]


def test_one_step_error_is_in_units_of_a_typical_change():
    report = compare(
        models=[reaching(1.0), reaching(1.25)], reference=world(reaching()), horizon=20, budget=2
    )
    errors = {name: row["one_step_error"]["random"]["mean"] for name, row in rows(report).items()}
    assert errors == pytest.approx({"model 0": 0, "model 1": 0.25}, abs=0.005)


def test_regret_is_that_of_the_pick_among_64_shared_plans():
    """Paid the action, a model that prefers small ones loses the range of 64 uniform draws."""
    models = {
        "right": lambda obs, action: (obs, action[:, 0]),
        "wrong": lambda obs, action: (obs, -action[:, 0]),
    }
    report = compare(models=models, reference=world(models["right"]), horizon=1)
    regret = rows(report)["wrong"]["regret"]
    assert regret["lower"] < 2 * 63 / 65 < regret["upper"]


def test_models_that_choose_alike_are_tied():
    report = compare(models=[cliff, biased, blind()], reference=world(cliff), cases=60)
    assert (report["verdict"], report["contenders"]) == ("tied", ["cliff", "biased"])


def test_too_few_cases_leave_it_open():
    report = compare(models=[reaching(1.1), reaching(0.9)], reference=world(reaching()), cases=4)
    assert (report["verdict"], report["choice"]) == ("inconclusive", None)
    assert len(report["contenders"]) == 2


def test_a_models_figures_do_not_depend_on_the_others():
    a, b, c = reaching(1.3), reaching(0.7), reaching(2.0)
    few = compare(models={"a": a, "b": b}, reference=world(reaching()), cases=5)
    more = compare(models={"c": c, "b": b, "a": a}, reference=world(reaching()), cases=5)
    for key in ("executed", "optimism", "regret", "one_step_error"):
        assert rows(few)["a"][key] == rows(more)["a"][key]


def test_a_score_with_no_unit_has_no_optimism():
    ranker = wmaudit.PlanScorer(lambda obs, plans: 1e3 * cliff(obs, plans)[0].sum(axis=(1, 2)), unit=False)
    report = compare(models={"blind": blind(), "ranker": ranker}, reference=world(cliff), cases=10)
    assert report["choice"] == "ranker"
    assert rows(report)["ranker"]["optimism"] is None


@pytest.mark.parametrize("arguments", [{"plan_discount": 0.5}, {"outcome": "final"}])
def test_a_score_of_something_else_than_what_counts_has_no_optimism(arguments):
    report = compare(models=[blind(), cliff], reference=world(cliff), cases=2, **arguments)
    assert [row["optimism"] for row in report["ranking"]] == [None, None]


def test_a_model_that_gives_nan_does_not_stand_in_the_way_of_a_winner():
    models = {"diverged": lambda obs, action: (obs * np.nan, obs[:, 0] * np.nan), "true": cliff}
    report = compare(models=models, reference=world(cliff))
    assert (report["verdict"], report["choice"]) == ("winner", "true")


def test_other_environments_serve_as_models():
    models = {"reversed": "Pendulum-v1,g=-10", "same": "Pendulum-v1"}
    report = compare(models=models, reference="Pendulum-v1", horizon=6, budget=8, cases=4)
    assert abs(rows(report)["same"]["optimism"]["mean"]) < 1e-3
    assert abs(rows(report)["reversed"]["optimism"]["mean"]) > 0.1


def test_a_reference_that_does_not_return_to_its_start_settles_nothing():
    class Wandering(gymnasium.Env):
        action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
        resets = 0

        def reset(self, *, seed=None, options=None):
            self.resets += 1
            return np.array([self.resets % 7 / 7]), {}

        def step(self, action):
            following, reward = cliff(None, action[None])
            return following[0], reward[0], False, False, {}

    report = compare(models=[cliff, blind()], reference=Wandering, cases=10)
    assert report["verdict"] == "inconclusive"
    assert "same start" in report["summary"]
    assert {finding["evidence"] for finding in report["findings"]} == {"observed"}


def test_a_convention_that_differs_is_named_beside_the_result():
    def doubled(obs, action):
        following, reward = reaching()(obs, action)
        return following, 2 * reward

    report = compare(models=[doubled, reaching(-1)], reference=world(reaching()), cases=10)
    assert report["verdict"] == "winner"
    assert "The reward check failed" in report["next_steps"][-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": None}, "either model="),
        ({"models": [cliff, biased]}, "either model="),
        ({"model": None, "models": [cliff, biased], "remedies": ["replan"]}, "one model"),
        ({"model": [cliff, biased]}, "models="),
        ({"model": None, "models": [cliff]}, "from 2 to 50 models"),
        ({"model": None, "models": cliff}, "must be a list"),
        ({"model": None, "models": {1: cliff, "1": cliff}}, "2 of the models are named '1'"),
        ({"model": None, "models": {"a": cliff, "b": lambda obs, action: obs}}, "The model 'b' returned"),
        ({"remedies": ["shorter"]}, "no remedy 'shorter'. They are budget"),
        ({"remedies": "replan,limit"}, "give a list"),
        ({"remedies": []}, "at least one"),
        ({"remedies": ["replan=1", "Replan=2"]}, "given twice"),
        ({"remedies": ["replan=often"]}, "numbers with commas"),
        ({"remedies": {"replan": 3}}, "replan cannot be tried.*from 1 to 2, not 3"),
        ({"remedies": {"budget": list(range(1, 30))}}, "from 1 to 16 settings"),
        ({"remedies": {"limit": (0.2, 0.8)}}, "one box or two shares"),
        ({"remedies": {"limit": [(2, 3)]}}, "wholly outside"),
        ({"remedies": {"limit": 1.5}}, "above 0 and below 1"),
        ({"remedies": {"worst-member": 2}}, "takes no setting"),
        ({"remedies": ["penalty"]}, "Ensemble"),
        ({"remedies": ["retrain"]}, "training function"),
        ({"remedies": ["horizon"], "horizon": 1}, "no smaller setting"),
        ({"budget": 10**9}, "budget must be"),
        ({"choosing_cases": 0}, "choosing_cases must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises(wmaudit.InputError, match=message):
        compare(**{"model": cliff, "reference": world(cliff)} | arguments)
