"""What `wmaudit.fix` wins back on published checkpoints of a recurrent model of LunarLander.

python benchmarks/fix_published.py FOLDER [CASES]

FOLDER is as for examples/lunar_lander.py. CASES is the most to confirm on.
"""

import runpy
import sys
import time
from pathlib import Path

import torch

import wmaudit

CHECKPOINTS, BUDGET, STEPS = (405, 50), 64, 400


def main():
    torch.set_num_threads(1)
    example = runpy.run_path(Path(__file__).parents[1] / "examples" / "lunar_lander.py")
    for checkpoint in CHECKPOINTS:
        agent = wmaudit.MPC(
            example["world_model"](sys.argv[1], checkpoint), **example["PLANNING"], discount=0.97
        )
        began, cases = time.process_time(), int(sys.argv[2]) if sys.argv[2:] else None
        report = wmaudit.fix(
            agent=agent, reference="LunarLander-v3", budget=BUDGET, episode_steps=STEPS, cases=cases
        )
        print(f"{checkpoint}, {time.process_time() - began:.0f} s, {report.verdict}: {report.summary}")
        print(report.to_dict()["correction"], flush=True)


if __name__ == "__main__":
    main()
