"""The 13 pairs, and seeded random ones, with dense arrays of each for the peers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import wmaudit
from wmaudit.mdp import MDP, read_mdp
from wmaudit.mdp.pair import pair_up
from wmaudit.mdp.readers.arguments import read_start


@dataclass(frozen=True)
class Case:
    name: str
    reference: MDP
    model: MDP
    discount: float
    start: np.ndarray | None = None
    best_known: float = np.nan
    overlap: float = np.nan

    def audit(self, **options):
        pair = {"model": self.model, "reference": self.reference, "start": self.start}
        return wmaudit.audit_mdp(**pair, discount=self.discount, progress=False, **options).to_dict()["gap"]

    def sides(self):
        pair = {"model": self.model, "reference": self.reference, "start": self.start}
        return pair_up(
            **pair, discount=self.discount, horizon=None, missing=None, reference_rewards=False
        ).sides


def suite(data: Path) -> list[Case]:
    """The figures are the best witness and the overlap bound that were published with the data."""

    def case(name, reference, model, discount, *figures, start=None):
        reference = read_mdp(reference)
        start = start and read_start(start, reference.states)
        return Case(name, reference, read_mdp(model), discount, start, *figures)

    def files(name, *figures):
        return case(
            name, *(data / f"gap-suite/{name}.{side}.csv" for side in ("reference", "model")), 0.9, *figures
        )

    def family(name, reference, *figures):
        folder = data / "mdps/cadp" / name
        return case(
            name,
            f"{folder}/{reference}",
            f"{folder}/training.csv#0",
            0.9,
            *figures,
            start=folder / "initial.csv",
        )

    return [
        files("panel-b", 0.15409, 1.8876),
        files("random-4x2", 0.32008, 2.4501),
        files("random-6x2", 0.33392, 2.5353),
        files("random-8x2", 0.36179, 2.3178),
        files("random-10x3", 0.79207, 4.0009),
        files("random-50x4", 0.41759, 2.8965),
        family("hiv", "test.csv#0", 28174.1, 30629.8),
        family("riverswim", "true.csv", 12.8303, 75.049),
        case("lake, success 0.5", "FrozenLake-v1", "FrozenLake-v1,success_rate=0.5", 0.95, 0.09208, 0.17502),
        case(
            "lake, not slippery", "FrozenLake-v1", "FrozenLake-v1,is_slippery=False", 0.95, 0.18047, 0.18048
        ),
        case("8x8 lake", "FrozenLake8x8-v1", "FrozenLake8x8-v1,success_rate=0.4", 0.99, 0.0734, 0.41465),
        case("cliff", "CliffWalking-v1,is_slippery=True", "CliffWalking-v1", 0.95, 632.483, 661.25),
        case("Taxi", "Taxi-v4,is_rainy=True", "Taxi-v4", 0.95, 64.73, 159.91),
    ]


def random_case(states: int, actions: int, seed: int) -> Case:
    """Three successors a row, and a model estimated from 20 samples of each."""
    rng = np.random.default_rng([states, actions, seed])
    real = np.zeros((states * actions, states))
    for row in real:
        row[rng.choice(states, 3, replace=False)] = rng.dirichlet(np.ones(3))
    estimated, rewards = rng.multinomial(20, real) / 20, rng.random((states, actions))
    reference, model = (
        MDP.from_arrays(rows.reshape(states, actions, states), rewards, layout="quantecon")
        for rows in (real, estimated)
    )
    return Case(f"{states}x{actions}", reference, model, 0.9)
