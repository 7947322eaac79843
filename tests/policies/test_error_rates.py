from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from policies.simulation import judged, trials_of


@pytest.mark.parametrize(
    ("truth", "wrong"),
    [
        ("correct model, level policies", ["exploited", "optimistic", "suboptimal"]),
        ("inversions of exactly the tolerance", ["exploited"]),
        ("one inversion just past the tolerance", ["clean"]),
    ],
)
def test_wrong_verdicts_are_rare(truth, wrong):
    verdicts, _ = trials_of(truth, "long tail of losses", 25)
    assert sum(verdicts[verdict] for verdict in wrong) <= 2


@pytest.mark.parametrize("truth", ["plateau from the fourth", "peak at the fourth"])
def test_the_parting_is_found_in_its_place(truth):
    assert trials_of(truth, "normal", 15)[1][3] >= 13


@given(st.integers(0, 10**6), st.integers(2, 5), st.floats(0, 1))
def test_inversions_are_those_of_the_definition(seed, size, tolerance):
    rng = np.random.default_rng(seed)
    predicted, executed = rng.normal(size=(2, 1, size)) + 0.5 * rng.normal(size=(2, 30, size))
    model, real = predicted.mean(axis=0), executed.mean(axis=0)
    inverted = {
        (i, j)
        for i, j in permutations(range(size), 2)
        if min(model[i] - model[j], real[j] - real[i]) > tolerance
    }
    verdict, _ = judged(predicted, executed, tolerance)
    observed = [tested for tested in verdict.of("inversion") if tested.is_promising]
    assert {(int(tested.claim.arm), int(tested.claim.rival)) for tested in observed} == inverted
    assert set(verdict.established("inversion")) <= set(observed)
    if verdict.seems_wrong and any(tested.is_suspected for tested in observed):
        assert verdict.name != "clean"
    assert judged(executed, executed, tolerance)[0].name in ("clean", "inconclusive")
