import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mdp.oracles import PANEL_B, PAPER, write_csv

from wmaudit import audit_mdp, mdp, safe_horizon


@pytest.mark.parametrize(
    ("tolerance", "distance", "horizon"),
    [(0.1, 0.01, 3.744135), (1, 0.01, 11), (0.5, 1, 1.5), (0, 0.3, 1), (1, 0, math.inf)],
)
def test_the_safe_horizon(tolerance, distance, horizon):
    assert safe_horizon(tolerance=tolerance, distance=distance) == pytest.approx(horizon)
    assert safe_horizon(tolerance=4 * tolerance, distance=distance, reward_range=(-1, 3)) == pytest.approx(
        horizon
    )


@given(st.floats(1e-3, 100), st.floats(1e-6, 1), st.floats(0.1, 50))
def test_each_figure_follows_from_the_other_two(tolerance, distance, top):
    rewards = {"reward_range": (-1, top)}
    horizon = safe_horizon(tolerance=tolerance, distance=distance, **rewards)
    assert mdp.safe_tolerance(horizon=horizon, distance=distance, **rewards) == pytest.approx(tolerance)
    assert mdp.safe_distance(horizon=horizon, tolerance=tolerance, **rewards) == pytest.approx(distance)


@given(st.floats(0, 100), st.floats(1e-6, 1))
def test_the_square_root_rule_is_cautious(tolerance, distance):
    rule = mdp.square_root_horizon(tolerance=tolerance, distance=distance)
    assert rule == math.sqrt(tolerance / distance) <= safe_horizon(tolerance=tolerance, distance=distance)


@pytest.mark.parametrize(("discount", "distance", "top"), [(0.9, 0.1, 1), (0.99, 0.003, 5), (0.5, 1, 1)])
def test_the_bound_is_tight(discount, distance, top):
    bound = top * (1 / (1 - discount) - 1 / (1 - discount * (1 - distance)))
    report = audit_mdp(
        **mdp.tight_pair(distance=distance, reward_range=(0, top)), discount=discount, tolerance=bound
    ).to_dict()
    assert [report["gap"]["lower"], report["gap"]["upper"], report["generic_bound"]] == pytest.approx(
        [bound] * 3
    )
    assert report["safe_horizon"] == pytest.approx(1 / (1 - discount))
    assert report["verdict"] == "unexploitable"


def test_a_pairs_safe_horizon_allows_for_rewards_that_differ():
    lakes = {"model": "FrozenLake-v1,is_slippery=False", "reference": "FrozenLake-v1", "time_limit": 0}
    report = audit_mdp(**lakes, discount=0.95, tolerance=2).to_dict()
    assert report["generic_bound"] == pytest.approx(16.179, abs=1e-3)
    assert audit_mdp(**lakes, discount=1 - 1 / report["safe_horizon"]).to_dict()[
        "generic_bound"
    ] == pytest.approx(2)
    report = audit_mdp(**lakes, discount=0.95, tolerance=0.1).to_dict()
    assert report["safe_horizon"] is None
    assert "no horizon is safe" in report["safe_horizon_reason"]


@pytest.mark.parametrize(
    ("flags", "key", "expected"),
    [
        ("--tolerance 0.1 --distance 0.01", "horizon", 3.744135),
        ("--discount 0.9 --distance 0.1", "tolerance", 4.736842),
        ("--horizon 11 --tolerance 2 --reward-range -1,1", "distance", 0.01),
        ("--tolerance 1 --distance 0", "horizon", None),
    ],
)
def test_the_command_solves_for_the_missing_figure(command, flags, key, expected):
    assert json.loads(command("horizon", *flags.split(), "--json").stdout)[key] == pytest.approx(expected)
    assert (f"Safe {key}: {expected}" if expected else "Every horizon") in command(
        "horizon", *flags.split()
    ).stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tolerance 1", "exactly two"),
        ("--tolerance 1 --distance 2", "from 0 to 1"),
        ("--tolerance nan --distance 0.1", "tolerance"),
        ("--horizon 0.5 --distance 0.1", "1 or more"),
        ("--discount 1 --distance 0.1", "below 1"),
        ("--tolerance 1 --distance 0.1 --reward-range 1,0", "lower first"),
        ("--model FrozenLake-v1", "both"),
    ],
)
def test_the_command_refuses(command, flags, cause):
    outcome = command("horizon", *flags.split())
    assert outcome.status == 2
    assert cause in outcome.stderr


def test_a_sweep_sets_the_gap_beside_the_guarantee(command, tmp_path):
    files = (
        "--model",
        write_csv(tmp_path / "m.csv", PANEL_B),
        "--reference",
        write_csv(tmp_path / "r.csv", PAPER),
    )
    outcome = command("horizon", *files, "--sweep", "0.5,0.9", "--json", "--out", tmp_path)
    short, long = json.loads(outcome.stdout)["sweep"]
    assert [short["generic_bound"], long["generic_bound"]] == pytest.approx([2 - 1 / 0.57, 10 - 1 / 0.226])
    assert 0 < short["gap"]["lower"] < long["gap"]["lower"] == pytest.approx(0.15409, abs=1e-4)
    assert 'id="sweep"' in (tmp_path / "report.html").read_text()
