"""Solving one MDP to 1e-8, warm, beside every method of QuantEcon and Storm.

    python benchmarks/gaps/solving.py [--quick]

Each method runs in a forked process: once to warm up, then repeatedly, and its least time counts. Building
a solver's own form of the MDP is not timed. A method counts only if every state's value is within 1e-8 of
an answer that plain NumPy has checked by its Bellman residual. Unix only.
"""

import argparse
import importlib.util
import math
import multiprocessing
import os
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import quantecon
import stormpy
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import sparse

from wmaudit.mdp import MDP, read_mdp
from wmaudit.mdp.solving import maximise
from wmaudit.mdp.theory import alone

ACCURACY = 1e-8
FIRST_RUN_SECONDS = 2.5
STORM_METHODS = (
    "VALUE_ITERATION",
    "TOPOLOGICAL",
    "POLICY_ITERATION",
    "OPTIMISTIC_VALUE_ITERATION",
    "SOUND_VALUE_ITERATION",
    "INTERVAL_ITERATION",
)


def random_graph(states, actions=4, successors=5):
    rng, pairs = np.random.default_rng(states), states * actions
    entries = np.repeat(np.arange(pairs), successors), rng.integers(states, size=pairs * successors)
    chances = rng.dirichlet(np.ones(successors), pairs).ravel()
    state, action = np.divmod(np.arange(pairs), actions)
    transitions = sparse.csr_array((chances, entries), shape=(pairs, states))
    return MDP.from_arrays(transitions, rng.random(pairs), state_indices=state, action_indices=action)


def large_lake():
    return gymnasium.make("FrozenLake-v1", desc=generate_random_map(100, p=0.9, seed=0))


def icu_sepsis():
    return Path(importlib.util.find_spec("icu_sepsis").origin).parent / "envs/assets/dynamics.npz"


CASES = {
    "Taxi": (lambda: "Taxi-v4", 0.95),
    "8x8 lake": (lambda: "FrozenLake8x8-v1", 0.99),
    "100x100 lake": (large_lake, 0.99),
    "ICU-Sepsis": (icu_sepsis, 0.999),  # QuantEcon refuses its own discount, 1
    "Random, 10^4": (partial(random_graph, 10**4), 0.95),
    "Random, 10^5": (partial(random_graph, 10**5), 0.95),
}


def checked_answer(process):
    values = maximise(process, process.rewards).values
    worth = process.rewards + process.discount * (process.transitions @ values).reshape(len(values), -1)
    residual = np.abs(np.where(process.available, worth, -np.inf).max(axis=1) - values).max()
    assert residual / (1 - process.discount) < ACCURACY / 10
    return values


def with_terminal_state(process):
    """(transitions, rewards, state, action), one row a pair, where episodes end in a state of their own."""
    pairs, states = np.flatnonzero(process.available), len(process.start)
    transitions = sparse.hstack([process.transitions[pairs], process.ending.reshape(-1, 1)[pairs]])
    absorbing = sparse.csr_array(([1.0], ([0], [states])), shape=(1, states + 1))
    state, action = np.divmod(pairs, process.available.shape[1])
    rows = sparse.vstack([transitions, absorbing], format="csr")
    return rows, np.r_[process.rewards.ravel()[pairs], 0], np.r_[state, states], np.r_[action, 0]


def our_methods(process):
    def solve(accuracy):
        process.hints.clear()  # all that one solve can pass on to the next
        found = maximise(process, process.rewards, accuracy=accuracy)
        assert found.error <= ACCURACY
        return found.values

    return {"1e-8": (partial(solve, ACCURACY), np.asarray), "rounding": (partial(solve, 0.0), np.asarray)}


def quantecon_methods(process):
    transitions, rewards, state, action = with_terminal_state(process)
    problem = quantecon.markov.DiscreteDP(rewards, transitions, process.discount, state, action)
    forms = {"sparse": problem} | ({"dense": problem.to_product_form()} if state[-1] < 1000 else {})
    # Its values are within half of epsilon.
    until_accurate = {"epsilon": 2 * ACCURACY, "max_iter": 10**6}
    methods = {
        "value_iteration": until_accurate,
        "modified_policy_iteration": until_accurate,
        "policy_iteration": {},  # it can cycle among tied actions, so it keeps its default limit
    }
    return {
        f"{method.replace('_', ' ')}, {name}": (partial(form.solve, method, **options), lambda found: found.v)
        for name, form in forms.items()
        for method, options in methods.items()
    }


def storm_model(transitions, rewards, state):
    entries, states = transitions.tocoo(), transitions.shape[1]
    builder = stormpy.datastructures.SparseMatrixBuilder[float](
        rows=len(state), columns=states, entries=entries.nnz, has_custom_row_grouping=True, row_groups=states
    )
    groups = np.searchsorted(state, np.arange(states)).tolist()
    builder.add_next_values(entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), groups)
    labels = stormpy.models.StateLabeling(states)
    for label, labelled in (("init", 0), ("end", states - 1)):
        labels.add_label(label)
        labels.add_label_to_state(label, labelled)
    paid = {"": stormpy.models.SparseRewardModel[float](optional_state_action_reward_vector=rewards.tolist())}
    parts = stormpy.models.SparseModelComponents[float](builder.build(), labels, paid)
    return stormpy.models.SparseMdp[float](parts)


def storm_methods(process):
    """Its own discounted property, and each of its methods on the MDP that ends with chance 1 - γ a step."""
    transitions, rewards, state, _ = with_terminal_state(process)
    discount, (pairs, states) = process.discount, transitions.shape
    leak = sparse.csr_array((np.full(pairs, 1 - discount), (range(pairs), [states - 1] * pairs)))
    ending = storm_model(discount * transitions + leak, rewards, state)

    def method(model, formula, name):
        environment = stormpy.Environment()
        solver = environment.solver().min_max()
        solver.method = getattr(stormpy.environments.MinMaxMethod, name)
        (question,) = stormpy.parse_properties(formula)

        def solve(precision):
            for part in (solver, environment.solver().native()):
                part.relative_termination_criterion = False
                part.precision = stormpy.Rational(precision)
            return stormpy.model_checking(model, question, environment=environment)

        # Methods without a guarantee stop on one sweep's change. Each gets the loosest setting that works.
        precisions = [ACCURACY * 0.3**power for power in range(7)]
        return [partial(solve, precision) for precision in precisions], lambda found: found.get_value_vector()

    whole = storm_model(transitions, rewards, state)
    return {"discounted": method(whole, f"Rmax=? [Cdiscount={discount}]", "VALUE_ITERATION")} | {
        name.lower().replace("_", " "): method(ending, 'Rmax=? [F "end"]', name) for name in STORM_METHODS
    }


def measure(solves, values_of, answer, repeat_seconds, pipe):
    """Sends None after each run that was not accurate enough, and then the time of each run that was."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Storm logs to standard output
    os.dup2(1, 2)
    for solve in solves if isinstance(solves, list) else [solves]:
        began = time.perf_counter()
        found = solve()
        seconds = time.perf_counter() - began
        if np.abs(np.array(values_of(found), dtype=float)[: len(answer)] - answer).max() <= ACCURACY:
            pipe.send(seconds)
            until = time.process_time() + repeat_seconds
            while time.process_time() < until:
                again = time.perf_counter()
                solve()
                pipe.send(time.perf_counter() - again)
            return
        pipe.send(None)


def least_seconds(method, answer, repeat_seconds, patience):
    """The least time, or why there is none."""
    context = multiprocessing.get_context("fork")
    results, pipe = context.Pipe(duplex=False)
    child = context.Process(target=measure, args=(*method, answer, repeat_seconds, pipe))
    child.start()
    pipe.close()
    times, failure = [], f"over {patience:g} s"
    try:
        while results.poll(patience):
            times.append(results.recv())
    except EOFError:
        failure = "not within 1e-8" if times else "refused"
    child.kill()
    child.join()
    return min(filter(None, times), default=failure)


def in_milliseconds(seconds):
    return f"{float(f'{1000 * seconds:.3g}'):,g} ms"


def main(quick: bool) -> None:
    warm_up = alone("FrozenLake-v1", 0.9).reference
    for solve, _ in (our_methods(warm_up) | quantecon_methods(warm_up)).values():
        solve()
    print("| MDP | γ | wmaudit | To rounding | QuantEcon's best | Ratio | Storm's best | Ratio |")
    print("|---|---|---|---|---|---|---|---|")
    left_out = []
    for name, (source, discount) in CASES.items():
        process = alone(read_mdp(source()), discount).reference
        timed = partial(least_seconds, answer=checked_answer(process), repeat_seconds=0.1 if quick else 0.4)
        ours = [timed(method, patience=60) for method in our_methods(process).values()]
        # A method is stopped only when it is far from being the one to beat.
        patience = max(FIRST_RUN_SECONDS, round(10 * ours[0]))
        cells = [name, f"{discount:g}", *map(in_milliseconds, ours)]
        for peer, methods in (("QuantEcon", quantecon_methods), ("Storm", storm_methods)):
            results = {label: timed(method, patience=patience) for label, method in methods(process).items()}
            failures = {label: result for label, result in results.items() if isinstance(result, str)}
            left_out += [f"- {name}, {peer}, {label}: {why}" for label, why in failures.items()]
            best = min(results, key=lambda label: math.inf if label in failures else results[label])
            if best in failures:
                cells += ["none finished", ""]
            else:
                cells += [f"{in_milliseconds(results[best])} ({best})", f"{results[best] / ours[0]:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    print("\nThe targets are ratios of 1.5 to QuantEcon and 1 to Storm. Methods left out:\n")
    print("\n".join(left_out) or "None.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="repeat each method fewer times")
    main(parser.parse_args().quick)
