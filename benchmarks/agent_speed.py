"""Closed-loop MPC beside the bare network and a plain loop with pytorch-mppi, and its memory.

    .venv/bin/python benchmarks/agent_speed.py

Everything runs on one thread and is timed in processor seconds, at its best of three runs.
"""

import multiprocessing
import resource
import time
from types import SimpleNamespace

import gymnasium
import threadpoolctl
import torch
from planner_speed import ACTIONS, HORIZON, ITERATIONS, OBS, RUNS, Network, bare, processor

import wmaudit
from wmaudit.experiment.agent_job import AgentJob
from wmaudit.experiment.rounds import group_of
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria
from wmaudit.planners import MPPI

REFERENCE = "HalfCheetah-v5"
REPLAN_EVERY = 5
# (population, width, cases, steps)
SHAPES = [(64, 64, 16, 100), (64, 64, 64, 50), (64, 200, 16, 100), (512, 200, 8, 40)]
BARE_ROWS = 500_000
MEMORY_CASES = (16, 128, 512)


def ours(bench, arm, cases, audited):
    """The audit's own episodes. Being `audited` adds promises, and real runs of whole plans to test them."""
    controller, size = arm.make(bench), arm.together(bench, range(cases))
    for group in {group_of(case, size, range(cases)) for case in range(cases)}:
        if audited:
            arm(bench, group)
        else:
            controller.experiment.episodes(group, controller.steps).under(controller.agent)


def plain_loop(network, population, cases, steps):
    import pytorch_mppi

    last, limit = SimpleNamespace(), torch.ones(ACTIONS)

    def dynamics(obs, action):
        obs, last.reward = network(obs, action)
        return obs

    controller = pytorch_mppi.MPPI(
        dynamics,
        lambda obs, action: -last.reward,
        OBS,
        0.36 * torch.eye(ACTIONS),
        population,
        HORIZON,
        u_max=limit,
    )
    with gymnasium.make(REFERENCE) as cheetah:
        for case in range(cases):
            obs, _ = cheetah.reset(seed=case)
            controller.reset()
            for _ in range(steps // REPLAN_EVERY):
                for _ in range(ITERATIONS):
                    controller.command(torch.tensor(obs, dtype=torch.float32), shift_nominal_trajectory=False)
                for _ in range(REPLAN_EVERY):
                    obs, *_ = cheetah.step(controller.U[0].numpy())
                    controller.shift_nominal_trajectory()


def rates(population, width, cases, steps):
    """Thousands of rows a second. Each contender is credited with the rows that the network really saw."""
    network, budget, seen = Network(width).eval(), population * ITERATIONS, [0]

    def counting(forward):
        def counted(obs, action):
            seen[0] += len(obs)
            return forward(obs, action)

        return counted

    network.forward = counting(network.forward)
    agent = wmaudit.MPC(network, MPPI(population=population), horizon=HORIZON, replan_every=REPLAN_EVERY)
    job = AgentJob.of(agent, [budget], Task(reference=REFERENCE, episode_steps=steps), Criteria())
    with job() as bench, torch.no_grad():
        arm = job.lineup(bench.experiment).arm("model")
        ways = [
            *(("bare", bare, network, BARE_ROWS, batch) for batch in (512, 1024, 2048, 4096)),
            ("ours", ours, bench, arm, cases, False),
            ("audited", ours, bench, arm, cases, True),
            ("plain", plain_loop, network, population, min(cases, 8), steps),
        ]
        best = {}
        for _ in range(RUNS):
            for name, run, *arguments in ways:
                seen[0], began = 0, time.process_time()
                run(*arguments)
                best[name] = max(best.get(name, 0), seen[0] / (time.process_time() - began) / 1000)
    return best


def peak_memory(cases):
    torch.set_num_threads(1)
    agent = wmaudit.MPC(Network(64).eval(), horizon=HORIZON, replan_every=25)
    wmaudit.audit_agent(
        agent=agent, reference=REFERENCE, cases=cases, episode_steps=100, yardstick=0.0, progress=False
    )
    print(f"| {cases:,} | {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB |", flush=True)


def main():
    print("| Cases | Peak memory |\n|---:|---:|", flush=True)
    for cases in MEMORY_CASES:
        process = multiprocessing.get_context("spawn").Process(target=peak_memory, args=(cases,))
        process.start()
        process.join()
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    print(
        "\n| Population | Width | Cases | Steps | Bare network | MPC | MPC, audited | Plain loop | ÷ "
        "bare | ÷ plain |"
    )
    print("|---:" * 10 + "|")
    for shape in SHAPES:
        rate = rates(*shape)
        cells = " | ".join(f"{number:,.0f}" for number in (*shape, *rate.values()))
        of_bare = ", ".join(f"{rate[name] / rate['bare']:.0%}" for name in ("ours", "audited"))
        of_plain = ", ".join(f"{rate[name] / rate['plain']:.1f}" for name in ("ours", "audited"))
        print(f"| {cells} | {of_bare} | {of_plain} |", flush=True)
    print(f"\nOne thread of: {processor()}.")


if __name__ == "__main__":
    main()
