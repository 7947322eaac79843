"""How long a correction takes to fit, and how fast a corrected small network plans beside the bare one.

python benchmarks/fix_speed.py
"""

import time
from contextlib import ExitStack

import gymnasium
import numpy as np
import torch

import wmaudit
from wmaudit.agents.binding import scorer_of
from wmaudit.core.cases import Start
from wmaudit.core.transitions import Transitions
from wmaudit.corrections.corrected import Corrected
from wmaudit.corrections.learner import learn
from wmaudit.planners.space import PlanSpace

FEATURES, STEPS, WIDTH = 100, 100_000, 64
BUDGETS, REPEATS = (128, 1024, 4096), 4


class Network(torch.nn.Module):
    def __init__(self, features, actions):
        super().__init__()
        sizes = (features + actions, WIDTH), (WIDTH, WIDTH)
        hidden = [part for size in sizes for part in (torch.nn.Linear(*size), torch.nn.Tanh())]
        self.layers = torch.nn.Sequential(*hidden, torch.nn.Linear(WIDTH, features))

    def forward(self, obs, action):
        return obs + 0.1 * self.layers(torch.cat([obs, action], 1)), -obs.square().sum(1)


def corrected(features, actions, steps):
    """A network whose plant has a drag that it lacks, with the correction and the seconds of its fit."""
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), Network(features, actions)
    box = gymnasium.spaces.Box(-1, 1, (actions,))
    space, obs, rows = (
        PlanSpace.declared_by(box, 100),
        rng.standard_normal((steps // 100, features), np.float32),
        [],
    )
    for action in space.sample(rng, len(obs)).swapaxes(0, 1):
        said, reward = (part.detach().numpy() for part in network(*map(torch.tensor, (obs, action))))
        after = np.float32(said - 0.05 * np.tanh(2 * obs) + 0.002 * rng.normal(size=obs.shape))
        rows.append(Transitions(obs, action, obs := after, reward, reward > 1, np.arange(len(obs))))
    data = Transitions.joined(rows)
    data = data.taken(np.argsort(data.runs, kind="stable"))
    scorer, began = scorer_of(network, 1.0, Start([obs[0]]), None, ExitStack()), time.process_time()
    found = learn(scorer, space, data, None, False, 0)
    return network, Corrected(network, found.corrections), box, found.errors, time.process_time() - began


def seconds_to_plan(acts, obs):
    """The best of several turns for each, taken in turn so that the machine's load meets all alike."""

    def timed(act):
        began = time.process_time()
        for _ in range(2):
            act(obs)
        return time.process_time() - began

    return np.min([[*map(timed, acts)] for _ in range(REPEATS)], axis=0)


def main():
    torch.set_num_threads(1)
    *_, errors, seconds = corrected(FEATURES, 10, STEPS)
    print(f"A fit at {FEATURES} features and {STEPS:,} steps takes {seconds:.1f} s: {errors}")
    for features, actions in (3, 1), (17, 6):
        *models, box, errors, _ = corrected(features, actions, 800)
        for budget in BUDGETS:
            acts = [wmaudit.MPC(model, horizon=20).controller(box, budget) for model in models]
            bare, mended = seconds_to_plan(acts, np.zeros(features, np.float32))
            print(f"{features} features, {budget} plans: {bare / mended:.2f} of the bare speed: {errors}")


if __name__ == "__main__":
    main()
