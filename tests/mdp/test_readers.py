import csv
import importlib.util
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from mdp.oracles import PAPER, random_pair, theta, write_csv
from scipy import sparse

from wmaudit import InputError, audit_mdp
from wmaudit.mdp import MDP, optimal_policy, read_mdp, value

HEADER = "state,action,next_state,probability,reward\n"


def best(source, discount, **options):
    mdp = read_mdp(source, **options)
    return value(mdp, optimal_policy(mdp, discount=discount), discount=discount)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Taxi-v4", 6.327),
        ("FrozenLake-v1", 0.5420),
        ("FrozenLake8x8-v1", 0.4146),
        ("FrozenLake-v1,is_slippery=false", 0.99**5),
    ],
)
def test_toy_text_optimal_values(name, expected):
    assert best(name, 0.99) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "discount", "expected"),
    [
        ("cadp/riverswim/true.csv", 0.9, 133.3401497),
        ("cadp/riverswim/training.csv#0", 0.9, 164.7118909),
        ("cadp/riverswim/training.csv#1", 0.9, 313.0814899),
        ("cadp/hiv/training.csv#0", 0.9, 62645.02436),
        ("cadp/hiv/test.csv#0", 0.9, 48150.29804),
        ("cadp/inventory/true.csv", 0.95, 449.7031311),
        ("cadp/population_small/true.csv", 0.9, 1901.984815),
        ("craam2/machine_replacement_mdp.csv", 0.95, -16.8136226),
        ("craam2/riverswim_mdp.csv", 0.95, 10577.76779),
        ("craam2/riverswim2_mdp.csv", 0.95, 1636.733132),
        ("craam2/riverswim3_mdp.csv", 0.95, 856.3768790),
        ("erm_evar_q/gambler.csv", 0.95, 3.6488334),
        ("erm_evar_q/cliff.csv", 0.95, 1.3313937),
    ],
)
def test_published_craam_files(shared_data, name, discount, expected):
    path = shared_data / "mdps" / name
    start = path.with_name("initial.csv") if name.startswith("cadp") else None
    report = audit_mdp(model=path, reference=path, discount=discount, start=start).to_dict()
    assert report["optimal"]["reference"] == pytest.approx(expected, rel=4e-8)
    assert report["verdict"] == "equivalent"


def test_icu_sepsis_with_discount_one():
    # Importing the package needs the old gym, so only its data is read.
    path = Path(importlib.util.find_spec("icu_sepsis").origin).parent / "envs/assets/dynamics.npz"
    sepsis = read_mdp(path)
    with np.load(path) as data:
        policies = optimal_policy(sepsis, discount=1), data["expert_policy"], np.full((716, 25), 1 / 25)
    values = [value(sepsis, policy, discount=1) for policy in policies]
    assert values == pytest.approx([0.875142, 0.781845, 0.780071], abs=1e-6)


def test_skalses_two_state_values(shared_data):
    with (shared_data / "scores/skalse_two_state_values.csv").open() as file:
        for row in csv.DictReader(file):
            rewards = [[float(row[f"r_s{s}_a{a}"]) for a in (0, 1)] for s in (0, 1)]
            mdp = MDP.from_arrays([np.eye(2)] * 2, rewards, layout="quantecon")
            policy = [int(row["action_in_s0"]), int(row["action_in_s1"])]
            assert value(mdp, policy, discount=0.5) == pytest.approx(float(row["value"]))


@pytest.mark.slow
def test_quantecons_layouts_agree_with_quantecon():
    from quantecon.markov import DiscreteDP

    _, side, _ = random_pair(3, plain=True, states=5)
    rewards = side.rewards.copy()
    rewards[1, 0] = -np.inf
    peer = DiscreteDP(rewards, side.transitions, 0.9)
    expected = pytest.approx(peer.solve("policy_iteration").v.mean())
    state, action = np.random.default_rng(0).permutation(np.argwhere(np.isfinite(rewards))).T
    rows = sparse.csr_matrix(side.transitions[state, action])
    assert best(peer, 0.9) == expected
    assert (
        best(MDP.from_arrays(rows, rewards[state, action], state_indices=state, action_indices=action), 0.9)
        == expected
    )
    assert best(peer.to_sa_pair_form(), 0.9) == expected


@pytest.mark.parametrize("shape", ["S", "SA", "ASS"])
def test_pymdptoolboxs_layouts_agree_with_pymdptoolbox(shape):
    from mdptoolbox.mdp import PolicyIteration

    rng = np.random.default_rng(0)
    transitions = rng.multinomial(16, np.full(4, 0.25), (2, 4)) / 16
    rewards = rng.random({"S": 4, "SA": (4, 2), "ASS": (2, 4, 4)}[shape])
    peer = PolicyIteration(transitions, rewards, 0.9)
    peer.run()
    assert best((transitions, rewards), 0.9) == pytest.approx(np.mean(peer.V))
    if shape != "S":
        rewards = sparse.csr_matrix(rewards) if shape == "SA" else list(map(sparse.csr_matrix, rewards))
    assert best((list(map(sparse.csr_matrix, transitions)), rewards), 0.9) == pytest.approx(np.mean(peer.V))


def test_npz_files(tmp_path):
    np.savez(
        tmp_path / "a.npz",
        P=PAPER.transitions.transpose(1, 0, 2),
        R=[1, 0, 0],
        start=[0, 0, 1],
        states=list("xyz"),
    )
    assert read_mdp(tmp_path / "a.npz").states == ("x", "y", "z")
    assert value(tmp_path / "a.npz", theta(0.3), discount=0.9) == pytest.approx(
        PAPER.state_values(theta(0.3), 0.9)[2]
    )
    np.savez(tmp_path / "b.npz", other=[1])
    with pytest.raises(InputError, match=r"b\.npz has no array named 'transitions'\. It holds other"):
        read_mdp(tmp_path / "b.npz")
    (tmp_path / "c.npz").write_text("not an archive")
    with pytest.raises(InputError, match=r"Cannot read .*c\.npz"):
        read_mdp(tmp_path / "c.npz")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ((np.full((2, 2, 2), 0.5), np.zeros(2)), "ambiguous"),
        ((np.ones((3, 2, 4)), np.zeros(3)), r"shape \(3, 2, 4\)"),
        ((PAPER.transitions, np.zeros(2)), "rewards have shape"),
        ((PAPER.transitions, [0, np.nan, 0]), "state '1', action '0': the reward nan"),
        (
            (PAPER.transitions * [[[1], [0]]], np.zeros(3)),
            "state '0', action '1': the probabilities sum to 0",
        ),
        (([[1], [1, 2]], [0]), "array of numbers"),
        ("Blackjack-v1", "no transition table"),
        ("Taxi-v4,fickle_passenger=True", "fickle"),
        ("absent.csv", "neither a file"),
        (3, "no MDP"),
    ],
)
def test_bad_sources(source, cause):
    with pytest.raises(InputError, match=cause):
        read_mdp(source)


def test_an_environment_object_unless_a_wrapper_changes_it():
    lake = gymnasium.make("FrozenLake-v1")
    assert best(lake, 0.99) == pytest.approx(0.5420, abs=1e-4)
    with pytest.raises(InputError, match="TransformReward"):
        read_mdp(gymnasium.wrappers.TransformReward(lake, abs))


def test_craam_rows_add_up_in_any_order(tmp_path):
    path = tmp_path / "craam.csv"
    path.write_text(
        "reward,idstateto,idaction,idstatefrom,probability\n4,10,1,2,0.25\n0,10,1,2,0.75\n1,2,2,1,1\n"
    )
    mdp = read_mdp(path, start={1: 1})
    assert (mdp.states, mdp.actions) == (("1", "2", "10"), ("1", "2"))
    assert mdp.available.tolist() == [[False, True], [True, False], [False, False]]
    assert best(mdp, 0.5) == pytest.approx(1 + 0.5 * 1)


def test_six_printed_digits_and_a_terminated_column(tmp_path):
    path = tmp_path / "thirds.csv"
    path.write_text(
        HEADER[:-1] + ",terminated\n" + "a,go,a,0.333333,3,False\n" * 2 + "a,go,a,0.333333,3,True\n"
    )
    assert best(path, 1) == pytest.approx(9)


@pytest.mark.parametrize(
    ("rows", "suffix", "cause"),
    [
        (
            "a,go,a,0.9,0\na,go,b,0.9,0\n",
            "",
            r"bad\.csv: state 'a', action 'go': the probabilities sum to 1\.8",
        ),
        ("a,go,a,1.5,0\na,go,b,-0.5,0\n", "", r"bad\.csv, data row 2 .*negative"),
        ("a,go,a,1,0\n,go,b,1,0\n", "", "data row 2 .*its state is empty"),
        ("a,go,a,1,0\n", "#3", "no family"),
    ],
)
def test_bad_transition_lists(tmp_path, rows, suffix, cause):
    (tmp_path / "bad.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=cause):
        read_mdp(f"{tmp_path}/bad.csv{suffix}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("state,probability\n0,0.5\n", "sums to 0.5"), ("idstate,probability\n7,1\n", "state '7'")],
)
def test_bad_starts(tmp_path, text, cause):
    (tmp_path / "start.csv").write_text(text)
    with pytest.raises(InputError, match=f"start.csv.*{cause}"):
        read_mdp(write_csv(tmp_path / "m.csv", PAPER), start=tmp_path / "start.csv")
