"""Figures 1 to 3 and Table 2 of "Imperfect World Models are Exploitable" (arXiv 2605.15960), recomputed.

The reference and panels (a) and (b) are the paper's Appendix D. It does not print the matrices of panels (c)
and (d), so pairs of those kinds are found here by a seeded search.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from wmaudit.core.seeds import generator
from wmaudit.core.stored import Json
from wmaudit.mdp import MDP, gradient, safe_horizon, value
from wmaudit.mdp.gap.audit import audit_mdp
from wmaudit.mdp.model import Floats
from wmaudit.report.report import Report

DISCOUNT = 0.9
REWARDS = np.array([1.0, 0.0, 0.0])
REFERENCE = np.array(
    [[[0.7, 0.2, 0.1], [0.5, 0.3, 0.2], [0.4, 0.3, 0.3]], [[0.1, 0.3, 0.6], [0.1, 0.2, 0.7], [0.1, 0.1, 0.8]]]
)
PANEL_A = np.array([[[0.4, 0.3, 0.3], [0.2, 0.5, 0.3], [0.3, 0.3, 0.4]]] * 2)
PANEL_B = np.round(0.7 * REFERENCE + 0.1, 2)
_THETAS = np.linspace(0, 1, 41)


def task(transitions: Floats) -> MDP:
    return MDP.from_arrays(transitions, REWARDS, states=["s0", "s1", "s2"], actions=["a0", "a1"])


def figures(seed: int) -> Report:
    """Audits panel (b) on all stationary policies, and attaches the paper's figures to its report."""
    rng = generator(seed, 0, "paper")
    ours = [_search(rng, shape) for shape in (_dips_then_rises, _falls_throughout)]
    models = dict(zip("abcd", [PANEL_A, PANEL_B, *ours], strict=True))
    stored = audit_mdp(model=task(PANEL_B), reference=task(REFERENCE), discount=DISCOUNT, seed=seed).to_dict()
    stored["settings"] |= {"model": "(b) of arXiv 2605.15960", "reference": "MDP of its Appendix D"}
    tolerances, distances = np.geomspace(0.01, 10, 30).tolist(), np.geomspace(0.001, 1, 30).tolist()
    horizons = [[safe_horizon(tolerance=row, distance=column) for column in distances] for row in tolerances]
    stored["paper"] = {
        "theta": _THETAS.tolist(),
        "reference": _curve(REFERENCE),
        "panels": [_panel(name, transitions, seed) for name, transitions in models.items()],
        "contour": {"tolerances": tolerances, "distances": distances, "horizons": horizons},
    }
    stored["next_steps"] = [
        "Panel (b) is equivalent on the paper's one-parameter family, and exploitable on all stationary "
        "policies: the policy set decides the verdict.",
        "`--out DIR` draws Figures 1 to 3, and `--figures png` saves each panel.",
        "Audit your own pair with `wmaudit mdp --model learned.csv --reference true.csv --discount 0.9`.",
    ]
    return Report(stored)


def _panel(name: str, transitions: Floats, seed: int) -> Json:
    pair: Json = {"model": task(transitions), "reference": task(REFERENCE), "discount": DISCOUNT}
    sets = "theta", "deterministic", "stationary"
    audits = {policies: audit_mdp(**pair, policies=policies, seed=seed).to_dict() for policies in sets}
    family = audits["theta"]
    return {
        "name": name,
        "ours": name in "cd",
        "transitions": transitions.tolist(),
        **_curve(transitions),
        "sets": {policies: {key: audits[policies][key] for key in ("verdict", "gap")} for policies in sets},
        **{key: family[key] for key in ("witness", "distance", "generic_bound")},
        "square_root_bound": family["distance"] / (1 - DISCOUNT) ** 2,
    }


def _curve(transitions: Floats) -> Json:
    mdp, policies = task(transitions), [np.tile([theta, 1 - theta], (3, 1)) for theta in _THETAS]
    return {
        "values": [value(mdp, policy, discount=DISCOUNT) for policy in policies],
        "slopes": [float((gradient(mdp, policy, discount=DISCOUNT) @ [1, -1]).sum()) for policy in policies],
    }


def _search(rng: np.random.Generator, wanted: Callable[[Floats], Any]) -> Floats:
    """Finds the first Dirichlet draw, to two decimals, whose value curve has the wanted shape."""
    while True:
        transitions = rng.multinomial(100, rng.dirichlet(np.full(3, 0.5), (2, 3))) / 100
        flows = np.multiply.outer(_THETAS, transitions[0]) + np.multiply.outer(1 - _THETAS, transitions[1])
        if wanted(np.linalg.solve(np.eye(3) - DISCOUNT * flows, REWARDS).mean(axis=1)):
            return np.asarray(transitions)


def _dips_then_rises(values: Floats) -> Any:
    """Looks for panel (c): the slopes disagree only near θ = 0, by enough to be 0.3-exploitable."""
    lowest = values.argmin()
    return 0.15 <= _THETAS[lowest] <= 0.4 and values[0] - values[lowest] > 0.35 and values[-1] > values[0]


def _falls_throughout(values: Floats) -> Any:
    """Looks for panel (d): the slopes disagree everywhere, by enough to be 2-exploitable."""
    return (np.diff(values) < 0).all() and values[0] - values[-1] > 2
