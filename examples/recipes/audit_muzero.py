"""An agent of werner-duvaud/muzero-general, with its own tree search. Its folder must be on the path."""

import copy

import torch
from models import MuZeroNetwork
from self_play import MCTS

import wmaudit


def audit(config, weights, reference, **options):
    """`config` is a one-player game's `MuZeroConfig`, and `weights` are a checkpoint's."""
    network = MuZeroNetwork(config).eval()
    network.set_weights(weights)

    def make(simulations):
        own = copy.copy(config)
        own.num_simulations = simulations

        @torch.no_grad()
        def act(obs):
            root, _ = MCTS(own).run(network, obs.reshape(own.observation_shape), own.action_space, 0, False)
            visits = {action: child.visit_count for action, child in root.children.items()}
            return wmaudit.Decision(max(visits, key=visits.get), value=root.value(), alternatives=visits)

        return act

    options = {"outcome": lambda episode: episode.rewards.sum()} | options
    options = {"budgets": (4, 16, config.num_simulations), "discount": config.discount} | options
    return wmaudit.audit_agent(agent=make, reference=reference, **options)
