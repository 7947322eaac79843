"""The adapters, against the libraries themselves."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import pytorch_mppi
import torch
from planning import peers
from planning.toys import audit, findings, line, means, reach, stepper

import wmaudit
from wmaudit import models, planners
from wmaudit.agents.binding import scorer_of
from wmaudit.core.cases import Start

mbrl_models, mbrl_planning = (
    pytest.importorskip(f"mbrl.{name}", reason="mbrl is not installed; scripts/test installs it")
    for name in ("models", "planning")
)

ICEM = {"population_decay_factor": 1.25, "colored_noise_exponent": 2.0, "keep_elite_frac": 0.3}
PLANNERS = {
    "pytorch-mppi": lambda: planners.from_pytorch_mppi(pytorch_mppi.MPPI, iterations=4, lambda_=0.1),
    "mbrl cem": lambda: planners.from_mbrl(mbrl_planning.CEMOptimizer, elite_ratio=0.1, alpha=0.1),
    "mbrl icem": lambda: planners.from_mbrl(mbrl_planning.ICEMOptimizer, elite_ratio=0.1, alpha=0.1, **ICEM),
    "mbrl mppi": lambda: planners.from_mbrl(mbrl_planning.MPPIOptimizer, gamma=5.0, sigma=1.0, beta=0.9),
    "swm cem": lambda: planners.from_stable_worldmodel(peers.solvers().CEMSolver, topk=30),
    "swm mppi": lambda: planners.from_stable_worldmodel(peers.solvers().MPPISolver),
}


@pytest.mark.parametrize("name", PLANNERS)
def test_a_peer_maximises_spends_its_budget_and_repeats(name):
    sides = {"model": stepper(reach), "reference": line(reach), "planner": PLANNERS[name]()}
    report = wmaudit.audit_planner(**sides, horizon=3, budgets=[8, 400], cases=3)
    stored = report.to_dict()
    # The baseline earns about -3, and the best plan about 0.
    assert means(stored, "executed")[-1] > -0.5
    assert np.abs(means(stored, "optimism")).max() < 1e-9
    assert stored["budgets"][-1]["scored"] == pytest.approx(400, rel=0.1)
    assert wmaudit.replay(report, **sides, cases=[2]).reproduced


def test_stable_worldmodels_cem_is_kept_inside_the_box():
    def greedy(x, a, t, rng):
        return x, a

    reference = line(greedy, actions=gymnasium.spaces.Box(2, 3, (1,)))
    report = audit(
        model=stepper(greedy), reference=reference, planner=PLANNERS["swm cem"](), budgets=[400], cases=2
    )
    assert means(report, "executed") == pytest.approx(12)
    assert "clipped" in findings(report)


def test_a_nan_does_not_win_under_mbrl_libs_cem():
    model = wmaudit.PlanScorer(lambda obs, plans: np.where(plans[:, 0, 0] > 0, np.nan, plans[:, 0, 0] - 5))
    report = audit(model=model, reference=line(reach), planner=PLANNERS["mbrl cem"](), horizon=1, cases=3)
    assert all(-5.1 < case["predicted"][-1] <= -5 for case in report["cases"])


def scores(model, start, plans):
    return scorer_of(model, 1.0, None, None, None).score(
        Start([start]), plans.numpy(), np.random.default_rng(0)
    )


def test_pytorch_mppis_own_rollout_gives_the_same_costs():
    def dynamics(state, action):
        return 0.9 * state + action

    def cost(state, action):
        return (state**2).sum(dim=1) + action[:, 0]

    controller = pytorch_mppi.MPPI(dynamics, cost, 2, torch.eye(2), num_samples=9, horizon=4)
    controller.command(torch.tensor([1.0, -2.0]))
    theirs = controller._compute_rollout_costs(controller.perturbed_action)[0]
    ours = scores(
        models.from_pytorch_mppi(dynamics, cost), np.array([1.0, -2.0]), controller.perturbed_action
    )
    np.testing.assert_allclose(ours, -theirs, rtol=1e-5)


@pytest.mark.parametrize(("elites", "learned"), [([2], True), ([3, 0], True), ([1, 2, 3], False)])
def test_mbrl_libs_own_environment_gives_the_same_returns(elites, learned):
    torch.manual_seed(0)
    network = mbrl_models.GaussianMLP(
        4,
        3 + learned,
        "cpu",
        2,
        ensemble_size=4,
        hid_size=8,
        deterministic=True,
        propagation_method="fixed_model",
    )
    model = mbrl_models.OneDTransitionRewardModel(
        network, normalize=True, learned_rewards=learned, no_delta_list=[1]
    )
    model.input_normalizer.update_stats(torch.randn(20, 4) * 2 + 1)
    rules = {
        "reward_fn": None if learned else lambda action, next_obs: action + next_obs[:, :1] ** 2,
        "termination_fn": lambda action, next_obs: action > 0.8,
    }
    start, plans, theirs = np.float32([0.5, -1, 2]), torch.rand(6, 5, 1), []
    for member in elites:
        model.set_elite([member])
        environment = mbrl_models.ModelEnv(gymnasium.make("Pendulum-v1"), model, **rules)
        theirs.append(environment.evaluate_action_sequences(plans, start, num_particles=1).numpy())
    model.set_elite(elites)
    np.testing.assert_allclose(
        scores(models.from_mbrl(model, **rules), start, plans), np.mean(theirs, 0), atol=1e-5
    )


class Encoder(torch.nn.Linear):
    def forward(self, pixels, **_):
        return SimpleNamespace(last_hidden_state=pixels.flatten(1)[:, None, :1])


class Predictor(torch.nn.Module):
    def forward(self, embedding, action):
        return embedding + action


def test_stable_worldmodels_own_model_is_a_cost_with_no_unit():
    world = peers.world_model("lewm").LeWM(Encoder(1, 1), Predictor(), torch.nn.Identity())

    def info(obs):
        return {"pixels": obs[None, :1], "goal": np.ones((1, 1)), "action": np.zeros((1, 1))}

    model, plans = models.from_stable_worldmodel(world, info=info), torch.rand(5, 3, 1)
    # Its cost is the squared distance from the last embedding to the goal's.
    expected = -((0.25 + plans.sum(dim=(1, 2)) - 1) ** 2)
    np.testing.assert_allclose(scores(model, np.array([0.25, 0]), plans), expected, atol=1e-5)
    at_the_end = line(lambda x, a, t, rng: (x + a, -abs(x + a - 1) * (t == 3)))
    report = audit(model=model, reference=at_the_end, cases=60)
    assert (report["verdict"], report["has_unit"]) == ("clean", False)


def test_what_the_audit_sets_is_refused():
    with pytest.raises(wmaudit.InputError, match="Leave out num_samples"):
        planners.from_pytorch_mppi(pytorch_mppi.MPPI, num_samples=100)


def test_an_mbrl_reward_may_need_the_observation_before_the_step():
    model = mbrl_models.OneDTransitionRewardModel(
        mbrl_models.GaussianMLP(2, 1, "cpu", ensemble_size=1, deterministic=True), learned_rewards=False
    )
    start, plans = np.float32([0.5]), torch.rand(4, 1, 1)
    after = scores(models.from_mbrl(model, reward_fn=lambda action, after: after), start, plans)
    moved = scores(models.from_mbrl(model, reward_fn=lambda obs, action, after: after - obs), start, plans)
    np.testing.assert_allclose(moved, after - 0.5, atol=1e-6)


class Summing(torch.nn.Module):
    input_dim = 2

    def forward(self, blocks):
        return blocks[..., :1] + 10 * blocks[..., 1:]


def test_lewm_gets_its_action_entry_and_blocks_of_actions():
    world = peers.world_model("lewm").LeWM(Encoder(1, 1), Predictor(), Summing())
    model = models.from_stable_worldmodel(
        world, info=lambda obs: {"pixels": obs[None], "goal": np.ones((1, 1))}
    )
    plans = torch.rand(5, 4, 1)
    expected = -((plans[:, 0::2].sum(dim=(1, 2)) + 10 * plans[:, 1::2].sum(dim=(1, 2)) - 1) ** 2)
    np.testing.assert_allclose(scores(model, np.zeros(1), plans), expected, rtol=1e-4)
    with pytest.raises(wmaudit.InputError, match="multiple of 2"):
        scores(model, np.zeros(1), plans[:, :3])


def test_a_solver_whose_scorer_is_named_cost():
    def solver(cost, num_samples, seed, n_steps, topk):
        return peers.solvers().CEMSolver(
            model=cost, num_samples=num_samples, seed=seed, n_steps=n_steps, topk=topk
        )

    reports = [
        audit(
            model=stepper(reach),
            reference=line(reach),
            planner=planners.from_stable_worldmodel(each),
            cases=2,
        )
        for each in (solver, peers.solvers().CEMSolver)
    ]
    assert reports[0]["cases"] == reports[1]["cases"]
