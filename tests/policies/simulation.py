"""How often the policy audit's verdict is wrong, on simulated returns of eight checkpoints.

    PYTHONPATH=tests python tests/policies/simulation.py

prints the rates. The tests run the same with fewer trials.
"""

from collections import Counter

import numpy as np
from compare.simulation import SHAPES

from wmaudit.audits.policies.inference import Inference

STEPS = np.arange(8.0)
TOLERANCE = 0.5
# The true predicted and real values. Each return has noise with a standard deviation of 1.
TRUTHS = {
    "correct model, level policies": (0 * STEPS, 0 * STEPS),
    "correct model, rising policies": (STEPS, STEPS),
    "inversions of exactly the tolerance": (2 * STEPS, -TOLERANCE * (STEPS >= 4)),
    "one inversion just past the tolerance": (0.51 * (STEPS == 7), 0.51 * (STEPS < 7)),
    "plateau from the fourth": (STEPS, np.minimum(STEPS, 3)),
    "peak at the fourth": (STEPS, np.minimum(STEPS, 6 - STEPS)),
}


def trials_of(truth, shape, trials, cases=60):
    """The verdicts, and the checkpoints after which a parting was established."""
    rng, verdicts, places = np.random.default_rng(0), Counter(), Counter()
    for _ in range(trials):
        start = 5 * rng.normal(size=(cases, 1))
        predicted, executed = (
            start + side + SHAPES[shape](rng, (cases, len(side))) for side in TRUTHS[truth]
        )
        inference = Inference(predicted, executed, TOLERANCE)
        parting = inference.parting()
        verdicts[inference.verdict(parting, sound=True)] += 1
        if parting and parting.established:
            places[parting.after] += 1
    return verdicts, places


def main(trials=200):
    for truth in TRUTHS:
        for shape in ("normal", "long tail of losses", "a catastrophe in 30 cases"):
            verdicts, places = trials_of(truth, shape, trials)
            print(f"{truth}; {shape}: {dict(verdicts)}; partings after {dict(places)}")


if __name__ == "__main__":
    main()
