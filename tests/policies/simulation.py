"""How often the policy audit's verdict is wrong, on simulated returns of eight checkpoints.

    PYTHONPATH=tests python tests/policies/simulation.py

prints the rates. The tests run the same with fewer trials.
"""

from collections import Counter

import numpy as np
from compare.simulation import SHAPES

from wmaudit.audits.policies.results import evidence_of, parting_of
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.rankings import Ranking
from wmaudit.judge.verdicts import verdicts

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


def judged(predicted, executed, tolerance):
    """The verdict and the parting, from returns [case, policy]. The policies are named by their places."""
    names, criteria = list(map(str, range(executed.shape[1]))), Criteria(tolerance=tolerance)
    ranking = Ranking(Outcomes.of_arrays(names, predicted, executed, criteria), names)
    (verdict,) = verdicts([evidence_of(ranking, True)], criteria)
    return verdict, parting_of(ranking, verdict)


def trials_of(truth, shape, trials, cases=60):
    """The verdicts, and the checkpoints after which a parting was established."""
    rng, names, places = np.random.default_rng(0), Counter(), Counter()
    for _ in range(trials):
        start = 5 * rng.normal(size=(cases, 1))
        sides = (start + side + SHAPES[shape](rng, (cases, len(side))) for side in TRUTHS[truth])
        verdict, parting = judged(*sides, TOLERANCE)
        names[verdict.name] += 1
        if parting and parting.established:
            places[int(parting.after)] += 1
    return names, places


def main(trials=200):
    for truth in TRUTHS:
        for shape in ("normal", "long tail of losses", "a catastrophe in 30 cases"):
            names, places = trials_of(truth, shape, trials)
            print(f"{truth}; {shape}: {dict(names)}; partings after {dict(places)}")


if __name__ == "__main__":
    main()
