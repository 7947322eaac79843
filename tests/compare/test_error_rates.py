import numpy as np
import pytest
from compare.simulation import judged, of_equal_models, of_remedies, whole_comparison
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.parametrize("shape", ["normal", "long tail of losses", "a catastrophe in 30 cases"])
def test_of_nine_useless_remedies_rarely_any_is_confirmed(shape):
    assert of_remedies(shape, 150)[1]["improved"] <= 0.07 * 150


def test_a_useful_remedy_among_them_is_found():
    """Of its gain, 0.19 goes to the 4.9% of starts that may be unseen."""
    assert of_remedies("normal", 40, gain=0.9)[0]["gain"] >= 37


def test_among_equal_models_rarely_any_is_beaten():
    assert of_equal_models("long tail of losses", 200) <= 0.07 * 200


@pytest.mark.slow
@pytest.mark.usefixtures("without_conventions")
def test_choosing_the_luckiest_settings_confirms_nothing():
    reports = [whole_comparison(seed, cases=15) for seed in range(4)]
    assert all(len(report["ranking"]) >= 10 for report in reports)
    assert np.mean([row["gain"] for report in reports for row in report["tried"] if row["chosen"]]) > 0
    assert "improved" not in [report["verdict"] for report in reports]


@given(st.integers(0, 10**6), st.integers(2, 5), st.floats(1e-3, 1e3))
def test_claims_ignore_units_and_what_a_case_adds_to_all(seed, size, unit):
    rng = np.random.default_rng(seed)
    executed = rng.normal(size=(20, size)) + rng.normal(size=size)
    start, order = 50 * rng.normal(size=(20, 1)), rng.permutation(size)
    moved, baseline = unit * (executed + start), np.full((20, 1), -3.0)
    rest = unit * (baseline + start), 0.1 * unit
    assert judged(executed, baseline, 0.1).confirmed == judged(moved, *rest).confirmed
    models, shuffled = judged(executed, baseline, 0.1, True), judged(moved[:, order], *rest, True)
    assert models.verdict.name == shuffled.verdict.name
    assert models.contenders == [str(order[int(name)]) for name in shuffled.contenders]
