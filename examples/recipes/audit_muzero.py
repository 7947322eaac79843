"""An agent of werner-duvaud/muzero-general, as its own `test` plays it. Its folder must be on the path."""

import copy
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import torch
from models import MuZeroNetwork
from self_play import MCTS, GameHistory

import wmaudit


class OwnGame(gymnasium.Env):
    """The `Game` beside a config. It scales rewards and shapes observations as the network learned them."""

    def __init__(self, config, simulator=None):
        self.kind, self.choices = sys.modules[type(config).__module__].Game, config.action_space
        self.simulator = gymnasium.make(simulator) if isinstance(simulator, str) else simulator
        self.simulator = self.simulator() if callable(self.simulator) else self.simulator
        self.action_space = gymnasium.spaces.Discrete(len(self.choices))
        self.spec = gymnasium.envs.registration.EnvSpec("Game", max_episode_steps=config.max_moves)
        self.game = None

    def reset(self, *, seed=None, options=None):
        if self.simulator is None:
            self.close()
            self.game = self.kind(seed)
        else:
            self.game = self.kind.__new__(self.kind)  # its constructor would make a simulator of its own
            first, _ = self.simulator.reset(seed=seed, options=options)
            self.game.env = SimpleNamespace(
                reset=lambda: first, step=self._step_as_gym, close=self.simulator.close
            )
        # The audit reseeds the generators that it finds here, so that repeats meet fresh noise.
        inner = self.game.env if self.simulator is None else self.simulator
        self.generator = getattr(inner, "np_random", getattr(inner, "random", None))
        return self._seen(self.game.reset()), {}

    def step(self, action):
        obs, reward, done = self.game.step(int(action))
        return self._seen(obs), float(reward), bool(done), False, {}

    def close(self):
        if self.game:
            self.game.close()

    def _seen(self, obs):
        return {"frame": np.array(obs), "legal": np.isin(self.choices, self.game.legal_actions())}

    def _step_as_gym(self, action):
        obs, reward, terminated, truncated, info = self.simulator.step(action)
        return obs, reward, terminated or truncated, info


def audit(config, weights, reference=None, **options):
    """`config` is a one-player game's `MuZeroConfig`, and `weights` are a checkpoint's.

    `reference` is a Gymnasium environment to put inside the `Game`, in place of its own simulator.
    """
    if len(config.players) > 1:
        raise wmaudit.InputError(
            f"This game has {len(config.players)} players. The audit takes games of one."
        )
    network = MuZeroNetwork(config).eval()
    network.set_weights(weights)

    def make(simulations):
        own, history = copy.copy(config), GameHistory()
        own.num_simulations = simulations

        @torch.no_grad()
        def act(obs, last_action):
            history.observation_history.append(obs["frame"])
            history.action_history.append(0 if last_action is None else int(last_action))
            stacked = history.get_stacked_observations(-1, own.stacked_observations, len(own.action_space))
            legal = np.flatnonzero(obs["legal"]).tolist()
            root, _ = MCTS(own).run(network, stacked, legal, 0, True)  # its `test` keeps the root's noise
            visits = {action: child.visit_count for action, child in root.children.items()}
            return wmaudit.Decision(max(visits, key=visits.get), value=root.value(), alternatives=visits)

        return act

    budgets = [*(fewer for fewer in (4, 16) if fewer < config.num_simulations), config.num_simulations]
    options = {"outcome": lambda episode: episode.rewards.sum()} | options
    options = {"budgets": budgets, "discount": config.discount} | options
    return wmaudit.audit_agent(agent=make, reference=lambda: OwnGame(config, reference), **options)
