"""An agent of nicklashansen/tdmpc2, on state observations. Its folder `tdmpc2` must be on the path."""

import copy

import numpy as np
import torch

import wmaudit


def audit(agent, reference, flatten=np.asarray, **options):
    """`agent` is a single-task `TDMPC2`, with `compile=false`. The reference's actions are in [-1, 1]."""
    trained = agent.cfg

    def make(samples):
        own = copy.copy(trained)  # the budget scales the population, with its elites and policy samples
        own.num_samples = samples
        own.num_elites = max(samples * trained.num_elites // trained.num_samples, 1)
        own.num_pi_trajs = max(samples * trained.num_pi_trajs // trained.num_samples, 1)

        @torch.no_grad()
        def act(obs, last_action):
            obs, agent.cfg = torch.as_tensor(flatten(obs), dtype=torch.float32), own
            try:
                action = agent.act(obs, t0=last_action is None, eval_mode=True)
            finally:
                agent.cfg = trained
            state = agent.model.encode(obs.to(agent.device)[None], None)
            value = agent.model.Q(state, action.to(agent.device)[None], None, return_type="avg")
            return wmaudit.Decision(action, value=value)

        return act

    options = {"outcome": lambda episode: episode.rewards.sum()} | options
    options = {"budgets": (8, 64, 512), "discount": agent.discount} | options
    return wmaudit.audit_agent(agent=make, reference=reference, **options)
