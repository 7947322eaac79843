"""The audit against stable-worldmodel's own evaluation, with its LeWM, policy, solver and TwoRoom task."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from planning import peers
from recipes.loading import BRIEFLY, earned, recipe
from sklearn.preprocessing import StandardScaler

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

BLOCK, HORIZON, OFFSET, PIXELS, ROOM, SPEED = 5, 2, 10, 32, 224, 5.0
CALLABLES = [
    {"method": "_set_state", "args": {"state": {"value": "proprio"}}},
    {"method": "_set_goal_state", "args": {"goal_state": {"value": "goal_proprio"}}},
]


class Locating(torch.nn.Linear):
    """The centre of the red dot."""

    def forward(self, pixels, **_):
        red = (pixels[..., 0] - pixels[..., 1]).clamp(min=0)
        places = (torch.arange(PIXELS) + 0.5) * ROOM / PIXELS
        centre = torch.stack([red.sum(1) @ places, red.sum(2) @ places], dim=1) / red.sum((1, 2))[:, None]
        return SimpleNamespace(last_hidden_state=centre[:, None])


@pytest.fixture(scope="module")
def project():
    swm = peers.evaluation()
    world = swm.world.World("swm/TwoRoom-v1", num_envs=1, image_shape=(PIXELS, PIXELS))
    rng, episodes = np.random.default_rng(0), []
    for seed, length in enumerate([12, 4, 16, 14]):
        world.reset(seed=seed)
        actions, seen = np.float32(rng.uniform(-0.3, 0.9, 2) + rng.normal(0, 0.1, (length, 2))), []
        for action in actions:
            seen.append({name: world.infos[name][0, 0].copy() for name in ("pixels", "proprio")})
            world.envs.step(action[None])
        episodes.append({name: torch.tensor(np.array([row[name] for row in seen])) for name in seen[0]})
        episodes[-1] |= {
            "pixels": episodes[-1]["pixels"].permute(0, 3, 1, 2),
            "action": torch.tensor(actions),
        }

    class Walks(swm.data.dataset.Dataset):
        column_names = ("pixels", "proprio", "action")

        def _load_slice(self, episode, start, end):
            return {name: column[start:end] for name, column in episodes[episode].items()}

    class Repeatable(swm.solver.CEMSolver):
        def solve(self, *given, **named):
            self.torch_gen.manual_seed(0)
            return super().solve(*given, **named)

    scaler = StandardScaler().fit(np.concatenate([episode["action"] for episode in episodes]))

    def moved(blocks):
        """It ignores the walls."""
        actions = blocks.unflatten(-1, (BLOCK, 2)) * torch.tensor(scaler.scale_) + torch.tensor(scaler.mean_)
        return SPEED * actions.clamp(-1, 1).sum(-2).float()

    model = peers.world_model("lewm").LeWM(Locating(1, 1), torch.add, moved)
    plan = swm.policy.PlanConfig(horizon=HORIZON, receding_horizon=HORIZON, action_block=BLOCK)
    solver = Repeatable(model, num_samples=32, n_steps=3, topk=4)
    lengths = [len(episode["action"]) for episode in episodes]
    return lambda: swm.policy.WorldModelPolicy(solver, plan, {"action": scaler}), world, Walks(lengths, None)


def test_every_case_ends_as_in_the_projects_own_evaluation(project, monkeypatch):
    (policy, world, dataset), names = project, recipe("jepa", monkeypatch)
    settings = {"goal_offset": OFFSET, "eval_budget": 15, "callables": CALLABLES}
    successes, places = (
        earned(names["audit"](policy(), world, dataset, budgets=[32], **settings | BRIEFLY | options))
        for options in ({}, {"outcome": lambda episode: episode.observations[episode.steps]["proprio"].sum()})
    )
    starts = names["LoggedGoals"](world, dataset, **settings)
    for seed, success in successes.items():
        episode, step = starts.start(seed)
        world.set_policy(policy())
        own = world.evaluate(dataset=dataset, episodes_idx=[episode], start_steps=[step], **settings)
        assert success == own["episode_successes"][0]
        assert places[seed] == pytest.approx(world.infos["proprio"].sum())
    assert any(successes.values())
    assert {starts.start(seed) for seed in range(200)} == {
        (episode, step) for episode, length in enumerate(dataset.lengths) for step in range(length - OFFSET)
    }
