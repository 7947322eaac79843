"""Does a wrong mass or friction mislead a planner? Two wrong Hoppers against the real one.

The second audit reuses the real returns that the first has cached.

pip install ".[mujoco]"
python examples/sim_to_sim.py [CACHE_FOLDER]
"""

import sys

import gymnasium

import wmaudit
from wmaudit.simulators import Environment


def hopper(mass=1.0, friction=1.0):
    environment = gymnasium.make("Hopper-v5")
    environment.unwrapped.model.body_mass[:] *= mass
    environment.unwrapped.model.geom_friction[:, 0] *= friction
    return environment


def states_after_landing(count):
    """A reset leaves the hopper in the air, where friction plays no part."""
    with hopper() as environment:
        for seed in range(count):
            environment.reset(seed=seed)
            yield [environment.step([0, 0, 0])[0] for _ in range(20)][-1]


def main(cache="out/cache", cases=30, budgets=(16, 64), horizon=20):
    models = {
        "half the mass": lambda: hopper(mass=0.5),
        "a tenth of the friction": lambda: hopper(friction=0.1),
    }
    starts = list(states_after_landing(cases))
    return {
        name: wmaudit.audit_planner(
            model=Environment(make),
            reference=hopper,
            starts=starts,
            cases=cases,
            horizon=horizon,
            budgets=budgets,
            cache=cache,
        )
        for name, make in models.items()
    }


if __name__ == "__main__":
    for name, report in main(*sys.argv[1:]).items():
        print(f"With {name}: {report.verdict}. {report.summary} Cache: {report.to_dict()['cache']}\n")
