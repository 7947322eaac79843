import numpy as np
import pytest

from wmaudit.mdp import MDP
from wmaudit.mdp.gap.records import value_equivalence
from wmaudit.mdp.pair import pair_up


def paired(transitions, rewards, **options):
    reference, model = (
        MDP.from_arrays(*arrays, layout="quantecon") for arrays in zip(transitions, rewards, strict=True)
    )
    return pair_up(model=model, reference=reference, discount=0.9, **options)


def test_the_updates_differ_as_dense_algebra_says():
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(5), (2, 5, 3)), rng.normal(size=(2, 5, 3))
    policy = rng.dirichlet(np.ones(3), 5)
    flows, paid = np.einsum("sa,msat->mst", policy, transitions), (policy * rewards).sum(axis=2)
    true, planned = (
        np.linalg.solve(np.eye(5) - 0.9 * flow, pay) for flow, pay in zip(flows, paid, strict=True)
    )
    apart = np.abs(paid[1] + 0.9 * flows[1] @ true - true)
    record = value_equivalence(paired(transitions, rewards), policy)
    assert (record["state"], record["step"]) == (str(apart.argmax()), None)
    assert record["largest"] == pytest.approx(apart.max())
    assert record["value_error"] == pytest.approx((planned - true).mean())
    assert abs(record["value_error"]) <= record["accumulated"] <= 10 * record["largest"]


def test_a_model_at_distance_one_is_value_equivalent_where_it_swaps_equal_states():
    """States 1 and 2 are worth the same and state 3 is not. The model confuses 1 with 2, and 3 with 1."""
    successors = np.array([[[1, 3], [1, 1], [2, 2], [3, 3]], [[2, 1], [1, 1], [2, 2], [3, 3]]])
    pair = paired(np.eye(4)[successors], [[0, 1, 1, 0.5]] * 2, start=[1, 0, 0, 0])
    safe, fooled = (value_equivalence(pair, np.eye(2)[[action] * 4]) for action in (0, 1))
    assert (safe["largest"], safe["state"], safe["accumulated"]) == (0, None, 0)
    assert (fooled["largest"], fooled["state"]) == (pytest.approx(0.9 * 5), "0")

    short = value_equivalence(pair.expanded(2, repeats=False), np.eye(2)[[1] * 8])
    assert (short["value_error"], short["step"]) == (pytest.approx(0.9 * 0.5), 0)
