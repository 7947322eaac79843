"""A game that divides its rewards by three, forbids an action, and needs the past to be played well."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from recipes.loading import BRIEFLY, earned, optimism, recipe

import wmaudit

STEPS = 6


class Echo(gymnasium.Env):
    """It pays 3 for the bit that it showed one step earlier, and 30 for the forbidden action."""

    action_space, observation_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Box(0, STEPS, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = [0, self.np_random.integers(2)]
        return np.float32([self.bits[-1], STEPS]), {}

    def step(self, action):
        reward = 30.0 if action == 2 else 3.0 * (action == self.bits[-2])
        self.bits.append(self.np_random.integers(2))
        left = STEPS + 2 - len(self.bits)
        return np.float32([self.bits[-1], left]), reward, left == 0, False, {}


class Game:
    def __init__(self, seed):
        inner = Echo()
        first, _ = inner.reset(seed=seed)
        self.env = SimpleNamespace(reset=lambda: first, step=inner.step, np_random=inner.np_random)

    def reset(self):
        return [[self.env.reset()]]

    def step(self, action):
        obs, reward, done, *_ = self.env.step(action)
        return [[obs]], reward / 3, done

    def legal_actions(self):
        return [0, 1]

    def close(self):
        pass


class Config:
    """The recipe finds `Game` in the module of its config."""

    def __init__(self, **changes):
        self.players, self.action_space, self.stacked_observations = [0], [0, 1, 2], 1
        self.max_moves, self.num_simulations, self.discount = 50, 3, 1.0
        vars(self).update(changes)


class History:
    def __init__(self):
        self.observation_history, self.action_history = [], []

    def get_stacked_observations(self, index, depth, choices):
        padded = [np.zeros((1, 1, 2))] * depth + self.observation_history
        return np.concatenate(padded[: -depth - 2 : -1]), self.action_history


@pytest.fixture
def searches():
    return []


@pytest.fixture
def audit(monkeypatch, searches):
    def run(network, stacked, legal, to_play, has_noise):
        ((_, left), (earlier, _)), actions = stacked[0][:, 0], stacked[1]
        searches.append((has_noise, list(actions)))
        visits = {action: 9 if action == 2 else int(action == earlier) for action in legal}
        children = {action: SimpleNamespace(visit_count=count) for action, count in visits.items()}
        return SimpleNamespace(children=children, value=lambda: left), None

    network = torch.nn.Module()
    network.set_weights = lambda weights: None
    models = SimpleNamespace(MuZeroNetwork=lambda config: network)
    self_play = SimpleNamespace(MCTS=lambda config: SimpleNamespace(run=run), GameHistory=History)
    return recipe("muzero", monkeypatch, models=models, self_play=self_play)["audit"]


@pytest.mark.parametrize("reference", [None, Echo])
def test_an_exact_agent_earns_what_it_promises_in_the_games_units(audit, searches, reference):
    report = audit(Config(), {}, reference, **BRIEFLY)
    assert (set(earned(report).values()), optimism(report)) == ({STEPS}, 0)
    assert all(has_noise for has_noise, _ in searches)


def test_the_stack_holds_the_actions_that_were_taken(audit, searches):
    audit(Config(), {}, warm_up=2, warm_up_policy=lambda obs: np.full(len(obs["legal"]), 2), **BRIEFLY)
    assert {tuple(actions[:3]) for _, actions in searches if len(actions) > 2} == {(0, 2, 2)}


def test_an_episode_stops_at_max_moves(audit):
    assert set(earned(audit(Config(max_moves=4), {}, **BRIEFLY)).values()) == {4}


def test_two_players_are_refused(audit):
    with pytest.raises(wmaudit.InputError, match="2 players"):
        audit(Config(players=[0, 1]), {})
