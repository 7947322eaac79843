"""Planning speed beside pytorch-mppi, mbrl-lib and stable-worldmodel, and the audit's own share of its time.

    .venv/bin/python benchmarks/planner_speed.py

scripts/test installs the peers. Everything runs on one thread and is timed in processor seconds.
It prints two Markdown tables.
"""

import io
import platform
import sys
import time
from contextlib import ExitStack, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import gymnasium
import mujoco
import numpy as np
import threadpoolctl
import torch

import wmaudit
from wmaudit.audits.planner.search import group_size, search_group
from wmaudit.audits.planner.study import PlannerJob
from wmaudit.experiment.rounds import group_of
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria
from wmaudit.planners import CEM, MPPI
from wmaudit.planners.search import Search

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests")]

OBS, ACTIONS, HORIZON, ITERATIONS = 17, 6, 30, 4
# (population, width, cases)
SHAPES = [(64, 64, 60), (512, 64, 8), (1024, 64, 4), (512, 200, 8), (1024, 200, 4)]
RUNS = 3
TRAINING = {"episodes": 100, "updates": 300}  # the ensemble then runs as fast as a fully trained one


class Network(torch.nn.Module):
    """HalfCheetah's sizes, with two hidden layers. The last output is the reward."""

    def __init__(self, width):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(OBS + ACTIONS, width),
            torch.nn.ReLU(),
            torch.nn.Linear(width, width),
            torch.nn.ReLU(),
            torch.nn.Linear(width, OBS + 1),
        )

    def forward(self, obs, action):
        out = self.layers(torch.cat([obs, action], dim=-1))
        return out[:, :OBS], out[:, OBS]

    def returns(self, obs, plans):
        total = 0
        for action in plans.unbind(1):
            obs, reward = self(obs, action)
            total = total + reward
        return total


def bare(network, rows, batch):
    """The module alone, fed its own output and a fixed action."""
    obs, action = torch.randn(batch, OBS), torch.randn(batch, ACTIONS)
    for _ in range(rows // batch):
        obs, _ = network(obs, action)


def ours(experiment, planner):
    """The audit's own path to each case's plan, with its resets, checks and records."""
    budget = planner.population * ITERATIONS
    experiment, cases = experiment.with_planner(planner), experiment.criteria.cases
    for group in {group_of(case, group_size(experiment, budget), range(cases)) for case in range(cases)}:
        search_group(experiment, group, budget)


def pytorch_mppi(network, starts, population):
    from pytorch_mppi import MPPI

    last = SimpleNamespace()

    def dynamics(obs, action):
        obs, last.reward = network(obs, action)
        return obs

    limit = torch.ones(ACTIONS)
    controller = MPPI(
        dynamics,
        lambda obs, action: -last.reward,
        OBS,
        0.36 * torch.eye(ACTIONS),
        population,
        HORIZON,
        u_max=limit,
    )
    for start in starts:
        controller.reset()
        for _ in range(ITERATIONS):
            controller.command(start, shift_nominal_trajectory=False)


def mbrl_lib(network, starts, population):
    from mbrl.planning import CEMOptimizer

    high = np.ones((HORIZON, ACTIONS))
    optimizer = CEMOptimizer(
        ITERATIONS, 0.1, population, (-high).tolist(), high.tolist(), 0.2, "cpu", clipped_normal=True
    )
    for start in starts:
        tiled = start.expand(population, -1)
        optimizer.optimize(lambda plans, tiled=tiled: network.returns(tiled, plans), torch.zeros(high.shape))


def stable_worldmodel(network, starts, population, batch):
    from planning.peers import solvers

    def get_cost(info, plans):
        return -network.returns(info["obs"].flatten(0, 1), plans.flatten(0, 1)).reshape(plans.shape[:2])

    solver = solvers().CEMSolver(
        SimpleNamespace(get_cost=get_cost), batch, population, n_steps=ITERATIONS, topk=population // 10
    )
    config = SimpleNamespace(horizon=HORIZON, action_block=1)
    solver.configure(
        action_space=gymnasium.spaces.Box(-1, 1, (1, ACTIONS)), n_envs=len(starts), config=config
    )
    with redirect_stdout(io.StringIO()):
        solver.solve({"obs": starts})


def rates(population, width, cases):
    """Thousands of model steps a second. A contender with several ways to run gets its best."""
    network, rows = Network(width).eval(), cases * population * ITERATIONS * HORIZON
    task, criteria = Task(reference="HalfCheetah-v5"), Criteria(cases=cases)
    search = Search(horizon=HORIZON, budgets=[population * ITERATIONS], repeats=1)
    job = PlannerJob(model=network, task=task, search=search, criteria=criteria, planners=[])
    with job() as bench, torch.no_grad():
        experiment = bench.experiment
        starts = torch.tensor(
            np.array([experiment.start(case).observation for case in range(cases)]), dtype=torch.float32
        )
        together = sorted({min(max(size // population, 1), cases) for size in (512, 2048, 10**6)})
        ways = [
            *(("bare", bare, network, rows, batch) for batch in (512, 1024, 2048, 4096)),
            ("cem", ours, experiment, CEM(population=population)),
            ("mppi", ours, experiment, MPPI(population=population)),
            ("pytorch-mppi", pytorch_mppi, network, starts, population),
            ("mbrl-lib", mbrl_lib, network, starts, population),
            *(
                ("stable-worldmodel", stable_worldmodel, network, starts, population, batch)
                for batch in together
            ),
        ]
        best = {}
        for _ in range(RUNS):
            for name, run, *arguments in ways:
                began = time.process_time()
                run(*arguments)
                best[name] = max(best.get(name, 0), rows / (time.process_time() - began) / 1000)
    return best


def planning_table():
    print(
        "| Population | Width | Cases | Bare network | wmaudit CEM | wmaudit MPPI | pytorch-mppi "
        "| mbrl-lib CEM | stable-worldmodel CEM | MPPI ÷ pytorch-mppi | CEM ÷ best peer "
        "| CEM, MPPI ÷ bare |"
    )
    print("|---:" * 12 + "|")
    for shape in SHAPES:
        rate = rates(*shape)
        peer = max(rate[name] for name in ("pytorch-mppi", "mbrl-lib", "stable-worldmodel"))
        cells = [
            *(f"{number:,.0f}" for number in (*shape, *rate.values())),
            f"{rate['mppi'] / rate['pytorch-mppi']:.2f}",
            f"{rate['cem'] / peer:.2f}",
            f"{rate['cem'] / rate['bare']:.0%}, {rate['mppi'] / rate['bare']:.0%}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def timed(function, account):
    def run(*arguments, **options):
        began = time.thread_time()
        result = function(*arguments, **options)
        account.seconds += time.thread_time() - began
        account.calls += 1
        return result

    return run


def clock_costs(calls=100_000):
    """What timing a call adds to its own account, and to the whole."""
    account = SimpleNamespace(seconds=0.0, calls=0)
    nothing, began = timed(int, account), time.process_time()
    for _ in range(calls):
        nothing()
    return account.seconds / calls, (time.process_time() - began) / calls


def shares(label, kind, audit):
    """The model is calls of the module. The simulator is its making, steps, resets and copies of state."""
    model, simulator = (SimpleNamespace(seconds=0.0, calls=0) for _ in range(2))
    outermost = gymnasium.wrappers.TimeLimit
    with ExitStack() as stack:
        for owner, name, account in (
            (kind, "__call__", model),
            (gymnasium, "make", simulator),
            (outermost, "step", simulator),
            (outermost, "reset", simulator),
            (mujoco, "mj_copyData", simulator),
        ):
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), account)))
        began = time.process_time()
        audit()
        total = time.process_time() - began
    inside, whole = clock_costs()
    parts = [account.seconds - account.calls * inside for account in (model, simulator)]
    total -= (model.calls + simulator.calls) * whole
    cells = [f"{part / total:.1%}" for part in (*parts, total - sum(parts))]
    print(f"| {label} | {total:.1f} | {' | '.join(cells)} |", flush=True)


def audit_table():
    import half_cheetah_ensemble as example

    print("| HalfCheetah audit, 60 cases | Seconds | Model | Simulator | wmaudit |")
    print("|---|---:|---:|---:|---:|")
    wmaudit.audit_planner  # noqa: B018 - it loads on first use, which is no part of an audit
    ensemble = example.train(**TRAINING)
    shares(
        "The example's ensemble, horizon 15, shooting and CEM",
        type(ensemble),
        lambda: example.audit(ensemble, cases=60),
    )
    shares(
        "One network of width 64, horizon 30, shooting",
        Network,
        lambda: wmaudit.audit_planner(model=Network(64).eval(), reference="HalfCheetah-v5", cases=60),
    )


def processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(": ")[2] for line in lines if "model name" in line), platform.processor())


def main():
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    planning_table()
    print()
    audit_table()
    libraries = ("torch", "pytorch-mppi", "mbrl", "stable-worldmodel", "mujoco")
    print(f"\nOne thread of: {processor()}. {', '.join(f'{name} {version(name)}' for name in libraries)}.")


if __name__ == "__main__":
    main()
