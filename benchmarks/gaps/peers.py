"""The gap as a programme on visit counts, for general solvers."""

import time

import numpy as np
import pyscipopt
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from wmaudit.mdp.solving import maximise

# The sign with which [policy][side]'s value enters that side's margin. The model prefers the first policy.
SIGNS = ((-1, 1), (1, -1))


def visit_limits(side):
    """Exact, which is as tight as the peers can be given. The time to find them is not counted."""
    limits = np.empty((len(side.start), 2))
    for state in range(len(limits)):
        there = np.zeros_like(side.rewards)
        there[state] = side.available[state]
        limits[state] = max(-maximise(side, -there).value - 1e-9, 0), maximise(side, there).value + 1e-9
    return limits


def scip(case, seconds, gap):
    """(lower, upper, seconds of solving) on stationary policies."""
    sides, model = case.sides(), pyscipopt.Model()
    model.hideOutput()
    model.setParams({"limits/time": seconds, "limits/gap": gap, "timing/clocktype": 1})
    available, limits = sides[0].available, [visit_limits(side) for side in sides]
    pairs, actions = list(zip(*np.nonzero(available), strict=True)), available.shape[1]
    margins = [0, 0]
    for signs in SIGNS:
        policy = {pair: model.addVar(ub=1) for pair in pairs}
        for state, row in enumerate(available):
            model.addCons(pyscipopt.quicksum(policy[state, action] for action in np.flatnonzero(row)) == 1)
        for index, side in enumerate(sides):
            visits = [model.addVar(lb=least, ub=most) for least, most in limits[index]]
            counts = {(state, action): model.addVar(ub=limits[index][state, 1]) for state, action in pairs}
            for (state, action), count in counts.items():
                model.addCons(count == visits[state] * policy[state, action])
                margins[index] += signs[index] * side.rewards[state, action] * count
            inflows = sparse.csr_array(side.discount * side.transitions.T)
            for state, row in enumerate(available):
                own = pyscipopt.quicksum(counts[state, action] for action in np.flatnonzero(row))
                span = slice(*inflows.indptr[state : state + 2])
                inflow = pyscipopt.quicksum(
                    chance * counts[divmod(source, actions)]
                    for source, chance in zip(inflows.indices[span], inflows.data[span], strict=True)
                )
                model.addCons(own == visits[state])
                model.addCons(visits[state] == side.start[state] + inflow)
    smaller = model.addVar()
    for margin in margins:
        model.addCons(smaller <= margin)
    model.setObjective(smaller, "maximize")
    model.optimize()
    return max(model.getPrimalbound(), 0.0), model.getDualbound(), model.getSolvingTime()


def highs(case, seconds):
    """(lower, upper, seconds) on deterministic policies, for pairs in which every action is available."""
    sides = case.sides()
    states, actions = sides[0].available.shape
    size, sums = states * actions, sparse.kron(sparse.eye(states), np.ones((1, actions)))
    most = [np.repeat(visit_limits(side)[:, 1], actions) for side in sides]

    def constraint(blocks, lower, upper, smaller=0.0):
        """The variables are each policy's choices and its counts on both sides, then the smaller margin."""
        height = next(iter(blocks.values())).shape[0]
        row = [sparse.csr_array(blocks.get(index, (height, size))) for index in range(6)]
        return LinearConstraint(sparse.hstack([*row, np.full((height, 1), smaller)]), lower, upper)

    constraints = [constraint({first: sums}, 1, 1) for first in (0, 3)]
    for index, side in enumerate(sides):
        flow = sums - side.discount * side.transitions.T
        for first in (0, 3):
            constraints.append(constraint({first + 1 + index: flow}, side.start, side.start))
            chosen = {first: -sparse.diags(most[index]), first + 1 + index: sparse.eye(size)}
            constraints.append(constraint(chosen, -np.inf, 0))
        margin = {
            3 * policy + 1 + index: SIGNS[policy][index] * side.rewards.reshape(1, -1) for policy in (0, 1)
        }
        constraints.append(constraint(margin, 0, np.inf, smaller=-1.0))
    whole = np.r_[np.tile(np.repeat([1, 0, 0], size), 2), 0]
    began = time.perf_counter()
    found = milp(
        np.r_[np.zeros(6 * size), -1],
        constraints=constraints,
        integrality=whole,
        bounds=Bounds(0, np.where(whole, 1, np.inf)),
        options={"time_limit": seconds, "mip_rel_gap": 1e-6},
    )
    return -(found.fun or 0.0), -found.mip_dual_bound, time.perf_counter() - began
