"""Rewards in a second file give the MDP that has them in a column."""

import numpy as np
import pandas
import pytest

from wmaudit import InputError, audit_mdp
from wmaudit.mdp import read_mdp, verify_witness

MOVES = "state,action,next_state,probability\nhall,L,pit,1\nhall,R,goal,0.75\nhall,R,hall,0.25\n"


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text.replace(" // ", "\n"))
        return tmp_path / name

    return save


@pytest.mark.parametrize("keys", ["state", "next_state", "state action", "state action next_state"])
def test_each_way_of_listing_rewards(tmp_path, keys):
    rng, keys = np.random.default_rng(len(keys)), keys.split()
    index = pandas.MultiIndex.from_product(
        [[*"abc"], [*"xy"], [*"abc"]], names=["state", "action", "next_state"]
    )
    moves = index.to_frame(index=False).assign(
        probability=rng.dirichlet(np.ones(3), 6).ravel(), terminated=rng.random(18) < 0.3
    )
    rewards = moves[keys].drop_duplicates().sample(frac=0.8, random_state=0)
    rewards["reward"] = rng.normal(size=len(rewards))
    moves.to_csv(tmp_path / "moves.csv", index=False)
    rewards.to_csv(tmp_path / "rewards.csv", index=False)
    whole = moves.merge(rewards, how="left").fillna(0)
    expected = (whole.probability * whole.reward).to_numpy().reshape(3, 2, 3).sum(axis=2)
    mdp = read_mdp(tmp_path / "moves.csv", reward_file=tmp_path / "rewards.csv")
    assert mdp.rewards == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "best"),
    [
        ("state,value // hall,-1 // goal,8 // pit,-5", (-1 + 0.5 * 0.75 * 8) / (1 - 0.5 * 0.25)),
        ("state,L,R // hall,2,1/2 // pit,,", 2),
        ("state,action,reward // pit,L,-4 // hall,L,9", 9 - 0.5 * 4),
    ],
)
def test_optimal_values_in_closed_form(saved, text, best):
    sides = dict.fromkeys(("model", "reference"), saved("moves.csv", MOVES))
    report = audit_mdp(**sides, reward_file=saved("r.csv", text), discount=0.5, start={"hall": 1})
    assert report.to_dict()["optimal"]["reference"] == pytest.approx(best)


def test_a_proxy_reward_is_audited_and_verified(saved, tmp_path):
    sides = dict.fromkeys(("model", "reference"), saved("moves.csv", MOVES))
    true, proxy = saved("true.csv", "state,reward // goal,1"), saved("proxy.csv", "state,reward // pit,1")
    report = audit_mdp(**sides, reward_file=true, model_reward_file=proxy, discount=0.5, start={"hall": 1})
    assert report.to_dict()["gap"]["lower"] == pytest.approx(0.5 * 0.75 / (1 - 0.5 * 0.25))
    assert verify_witness(report, **sides)
    moved = proxy.rename(tmp_path / "moved.csv")
    assert verify_witness(report, **sides, model_reward_file=moved)
    assert not verify_witness(report, **sides, model_reward_file=true)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("state,reward // Hall,1", "'Hall', which the MDP lacks"),
        ("state,move,reward // hall,L,1 // hall,R,2", "data row 2 .* another reward for this state"),
        ("state,reward // hall,#DIV/0!", "missing cell where action 'L' in state 'hall'"),
        ("state,cost // hall,1", "no column 'reward'"),
        ("state,reward // hall,tbd", "--na-values tbd"),
    ],
)
def test_rewards_that_are_unclear(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_mdp(saved("moves.csv", MOVES), reward_file=saved("r.csv", text))


def test_no_rewards_names_the_flag_and_suits_a_goal(saved):
    with pytest.raises(InputError, match="--reward-file"):
        read_mdp(saved("moves.csv", MOVES))
    assert read_mdp(saved("moves.csv", MOVES), goal="goal").rewards[0].tolist() == [0, 0.75]
