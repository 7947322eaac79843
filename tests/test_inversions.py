import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wmaudit.stats.inversions import same_order, worst_inversion

pytestmark = pytest.mark.quick

scores = st.lists(st.tuples(st.integers(-6, 6), st.integers(-6, 6)), min_size=1, max_size=25)


@given(scores)
def test_the_gap_matches_all_pairs(pairs):
    model, reference = np.array(pairs, dtype=float).T
    margins = np.minimum(model[:, None] - model, reference - reference[:, None])
    gap, first, second = worst_inversion(model=model, reference=reference)
    assert gap == margins.max() == margins[first, second]


@given(scores, st.booleans())
def test_the_same_order_matches_all_pairs(pairs, monotone):
    model, reference = np.array(pairs, dtype=float).T
    reference = model**3 if monotone else reference
    expected = (np.sign(model[:, None] - model) == np.sign(reference[:, None] - reference)).all()
    assert same_order(model=model, reference=reference, model_tie=0.1, reference_tie=0.1) == expected
