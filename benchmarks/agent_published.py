"""One checkpoint of the published LunarLander model: time, memory, workers, and the network's share.

    .venv/bin/python benchmarks/agent_published.py FOLDER [WORKERS...]

FOLDER is as for examples/lunar_lander.py. Workers are 0, 1 and 2 by default, and 0 means this process.
"""

import sys
import threading
import time
from pathlib import Path

import psutil
import torch

import wmaudit
from wmaudit.experiment.agent_job import AgentJob
from wmaudit.experiment.settings import Task
from wmaudit.judge.criteria import Criteria

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import lunar_lander as example

CASES, TIMED_STEPS, BARE_ROWS = 16, 50, 60_000


def audited(model, workers):
    """Seconds, and the peak memory of the largest process."""
    done, peaks, me = threading.Event(), [0], psutil.Process()

    def watch():
        while not done.wait(1):
            peaks.extend(
                each.info["memory_info"].rss
                for each in psutil.process_iter(["memory_info", "ppid"])
                if me.pid in (each.pid, each.info["ppid"]) and each.info["memory_info"]
            )

    threading.Thread(target=watch, daemon=True).start()
    agent, began = wmaudit.MPC(model, **example.PLANNING, discount=0.97), time.perf_counter()
    report = wmaudit.audit_agent(
        agent=agent,
        reference="LunarLander-v3",
        yardstick=example.PILOT,
        episode_steps=600,
        cases=CASES,
        workers=workers or None,
        progress=False,
    )
    done.set()
    earned = report.to_dict()["budgets"][-1]["executed"]["mean"]
    return f"| {workers} | {time.perf_counter() - began:.0f} s | {max(peaks) / 2**20:.0f} MB | {earned:.1f} |"


def beside_the_bare_network(folder):
    """On one thread: the network alone at its best batch, and the start of the episodes at 128 plans."""
    torch.set_num_threads(1)
    network, rows = example.loaded(example.WorldModel(), folder, ["world_model*_280.*"]), [0]

    def step(state, action):
        rows[0] += len(state)
        return network.step(state, action)

    def rate(run, *arguments):
        rows[0], began = 0, time.process_time()
        run(*arguments)
        return rows[0] / (time.process_time() - began)

    @torch.inference_mode()
    def alone(batch):
        state, action = network.encode(torch.zeros(batch, 8)), torch.zeros(batch, dtype=torch.long)
        for _ in range(BARE_ROWS // batch):
            state, *_ = step(state, action)

    model = wmaudit.models.LatentModel(encode=network.encode, observe=network.observe, step=step)
    agent, task = (
        wmaudit.MPC(model, horizon=25, replan_every=5),
        Task(reference="LunarLander-v3", episode_steps=TIMED_STEPS),
    )
    job = AgentJob.of(agent, [128], task, Criteria())
    with job() as bench:
        arm = job.lineup(bench.experiment).arm("model")
        ours = max(rate(arm, bench, range(arm.together(bench, range(CASES)))) for _ in range(2))
    bare = max(rate(alone, batch) for batch in (256, 512, 1024, 2048))
    return f"Rows a second: {bare:,.0f} bare and {ours:,.0f} in closed loop, which is {ours / bare:.0%}."


def main():
    print("| Workers | Time | Largest process | Return at 128 plans |\n|---:|---:|---:|---:|")
    for workers in map(int, sys.argv[2:] or (0, 1, 2)):
        print(audited(example.world_model(sys.argv[1], 280), workers), flush=True)
    print(beside_the_bare_network(sys.argv[1]))


if __name__ == "__main__":
    main()
