"""The models that faults are planted in, and those with only ordinary error."""

from functools import cache, partial

import gymnasium
import numpy as np
from zoo.held_out import HELD_OUT
from zoo.worlds import TRIED

WORLDS = {world.name: world for world in (*TRIED, *HELD_OUT)}
# Episodes, updates and weight decay.
NETWORKS = {
    "network": (300, 2500, 0.0),
    "network, 5 episodes": (5, 600, 0.0),
    "network, stopped early": (300, 60, 0.0),
    "network, heavy decay": (300, 400, 0.1),
}
# These wrong constants are the very same function as a wiring fault, which the report then names beside them.
SAME_DATA = {
    "Pendulum": ("mass 1.3", "mass 0.3"),
    "Point": ("wind 0.05", "wind 0.25", "wind 0.6"),
    "FrozenLake": ("turned",),
    "Hilltop": ("power 1.2", "power 3", "power 0.3"),
    "Boat": ("rudder 0.8", "rudder 0.2", "rudder 2.5"),
}


def ordinary(world):
    names = [name for name in world.planted if name not in SAME_DATA.get(world.name, ())]
    return (
        ["exact", *names, "learned, much data", "learned, little data", *NETWORKS]
        if not world.is_grid
        else ["exact", *names, "learned, much data", "learned, little data"]
    )


@cache
def real_states(name):
    before, _, after, *_ = WORLDS[name].transitions(30, np.random.default_rng(0))
    return before, after


@cache
def model_of(name, kind, seed=0):
    """`step(obs, action, rng)`, and whether it draws. For LunarLander, a rough copy stands in."""
    world = WORLDS[name]
    if kind == "network" and world.is_grid:
        kind = "learned, much data"
    if kind in NETWORKS:
        return _network(world, seed, *NETWORKS[kind]), False
    return world.with_model("rough copy" if (name, kind) == ("LunarLander", "exact") else kind)[1:]


def as_given(step, draws):
    return step if draws else partial(_without_noise, step)


def _without_noise(step, obs, action):
    return step(obs, action, None)


def _network(world, seed, episodes, updates, decay):
    import torch

    torch.manual_seed(seed)
    before, actions, after, rewards, ends = world.transitions(
        episodes, np.random.default_rng([seed, episodes])
    )

    def inputs(obs, action):
        is_choice = isinstance(world.actions, gymnasium.spaces.Discrete)
        return np.column_stack([obs, np.eye(world.actions.n)[action] if is_choice else action])

    sides = inputs(before, actions), np.column_stack([after - before, rewards, ends])
    means, spreads = [each.mean(axis=0) for each in sides], [each.std(axis=0) for each in sides]
    spreads[0] = np.where(spreads[0] > 0, spreads[0], 1.0)
    x, y = (
        torch.tensor((each - mean) / np.where(spread > 0, spread, 1), dtype=torch.float32)
        for each, mean, spread in zip(sides, means, spreads, strict=True)
    )
    layers = [torch.nn.Linear(*size) for size in ((x.shape[1], 64), (64, 64), (64, y.shape[1]))]
    network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    optimiser = torch.optim.Adam(network.parameters(), 3e-3, weight_decay=decay, fused=True)
    for update in range(updates):
        optimiser.param_groups[0]["lr"] = 3e-3 if update < 0.75 * updates else 5e-4
        rows = torch.randint(len(x), (128,))
        optimiser.zero_grad()
        (network(x[rows]) - y[rows]).square().mean().backward()
        optimiser.step()
    weights = [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in layers]

    def step(obs, action, rng):
        said = ((inputs(obs, action) - means[0]) / spreads[0]).astype(np.float32)
        for place, (weight, bias) in enumerate(weights):
            said = (np.maximum(said, 0) if place else said) @ weight + bias
        said = said * spreads[1] + means[1]
        return obs + said[:, :-2], said[:, -2], said[:, -1] > 0.5

    return step
