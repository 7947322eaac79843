"""Two MDPs matched by label into one problem, as the bounds and searches see them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wmaudit.core.arguments import real, whole
from wmaudit.core.errors import InputError
from wmaudit.core.text import count, listing
from wmaudit.mdp.model import (
    MDP,
    SAME_CHANCE,
    Floats,
    Mask,
    check_size,
    ending_at,
    ending_on_entry,
    kernel,
    relabelled,
    terminal_states,
)
from wmaudit.mdp.process import Process
from wmaudit.mdp.readers.arguments import PolicyReader, read_start
from wmaudit.mdp.scheduling import Deadline
from wmaudit.mdp.solving import maximise

MOST_ENTRIES = 30_000_000  # transitions of a side: about 400 MB

_MOST_RESIDUAL = 1e-3  # of a step. The bound on the duration grows by this share, and at 1 there is none

# These only shape advice.
_SETTLED = 0.001  # of the best value
_DISCOUNTS = (0.99, 0.999, 0.9999, 0.99999, 0.999999)
_ADVICE_SECONDS = 3.0

MISSING = {"end": "end the episode", "stay": "stay where they are", "uniform": "lead to any state alike"}


@dataclass(frozen=True, eq=False)
class Pair:
    """It has both sides on the same states and actions. If time-expanded, state s at step t is t * S + s."""

    reference: Process
    model: Process
    states: tuple[str, ...]
    actions: tuple[str, ...]
    start_source: str = "given"  # or "reference", "model", "uniform"
    notes: tuple[str, ...] = ()  # what was assumed in order to match the two

    @property
    def sides(self) -> tuple[Process, Process]:
        return self.reference, self.model

    @property
    def available(self) -> Mask:
        return self.reference.available

    @property
    def steps(self) -> int:
        return len(self.available) // len(self.states)

    @property
    def duration(self) -> float:
        return max(self.reference.duration, self.model.duration)

    @property
    def reachable(self) -> Mask:
        return self.reference.reachable | self.model.reachable

    @cached_property
    def shares_dynamics(self) -> bool:
        same = (self.reference.transitions - self.model.transitions).count_nonzero() == 0
        return bool(same or self.reference.discount == 0)

    @cached_property
    def decisive(self) -> Mask:
        """Marks the states where the choice of action can matter."""
        shape = self.available.shape
        first = np.repeat(np.arange(shape[0]) * shape[1] + self.available.argmax(axis=1), shape[1])
        matters = np.zeros(shape[0], dtype=bool)
        for side in self.sides:
            live = self.available & side.reachable[:, None]
            matters |= (live & (side.rewards != side.rewards.ravel()[first].reshape(shape))).any(axis=1)
            # Rows are slow to compare, so only where the rewards have left the question open.
            rows = np.flatnonzero(live & ~matters[:, None])
            moves = np.asarray(abs(side.transitions[rows] - side.transitions[first[rows]]).sum(axis=1)) > 0
            matters[rows[moves] // shape[1]] = True
        return matters

    @property
    def dimensions(self) -> int:
        """Counts the free probabilities of a stationary policy."""
        return int((self.available[self.decisive].sum(axis=1) - 1).sum())

    @cached_property
    def policy_reader(self) -> PolicyReader:
        return PolicyReader(self.states, self.actions, self.available, self.decisive)

    def require_expandable(self, steps: int) -> None:
        if steps * self.entries > MOST_ENTRIES:
            raise InputError(
                f"Over {steps:,} steps these MDPs have {steps * self.entries:,} transitions, and the limit "
                f"is {MOST_ENTRIES:,}. Use fewer steps, or a discount."
            )

    def expanded(self, steps: int, *, repeats: bool) -> "Pair":
        self.require_expandable(steps)
        reference, model = (side.expanded(steps, repeats=repeats) for side in self.sides)
        return replace(self, reference=reference, model=model)

    @property
    def entries(self) -> int:
        return max(self.available.size, *(side.transitions.nnz for side in self.sides))

    def stationary(self, policy: Floats) -> Floats:
        """Turns a [steps, S, A] policy whose last step repeats into a stationary one of this pair."""
        return policy[np.minimum(np.arange(self.steps), len(policy) - 1)].reshape(self.available.shape)

    def place(self, index: int) -> dict[str, Any]:
        """Names a state of the pair, with its step if the pair is time-expanded."""
        step, state = divmod(index, len(self.states))
        return {"state": self.states[state], "step": step if self.steps > 1 else None}

    def tables(self, policy: Floats) -> Floats:
        """Gives a policy as reports hold it: one table, or one for each step if it varies with time."""
        layers = policy.reshape(self.steps, len(self.states), -1)
        changes = np.flatnonzero((layers[1:] != layers[:-1]).any(axis=(1, 2)))
        return np.asarray(layers[: changes[-1] + 2] if len(changes) else layers[0])


def with_shared_endings(pair: Pair) -> Pair:
    """Turns entering a state that is terminal on both sides into ending the episode. No value changes.

    One source may flag the last transition and another may name a terminal state: that is no distance.
    """
    over = terminal_states(pair.reference) & terminal_states(pair.model)
    if not over.any():
        return pair
    reference, model = (ending_on_entry(side, over) for side in pair.sides)
    return replace(pair, reference=reference, model=model)


def pair_up(
    *,
    model: MDP,
    reference: MDP,
    discount: float | None,
    horizon: int | None = None,
    start: Any = None,
    missing: str | None = None,
    reference_rewards: bool = False,
) -> Pair:
    """Matches two MDPs by label. With a horizon, the pair is solvable only once it is expanded."""
    if horizon is not None:
        whole("The horizon", horizon, 1)
    if discount is None and horizon is None:
        raise InputError("Give a discount (--discount), a finite horizon (--horizon), or both.")
    discount = 1.0 if discount is None else real("The discount", discount, 0, 1)
    if missing is not None and missing not in MISSING:
        raise InputError(f"--missing is end, stay or uniform, not {missing!r}.")

    states = tuple(dict.fromkeys(reference.states + model.states))
    actions = tuple(dict.fromkeys(reference.actions + model.actions))
    check_size("The pair", len(states), len(actions))
    if len(states) == len(reference.states) + len(model.states):
        raise InputError(
            f"The two sides share no state label. The reference has {listing(reference.states, most=4)}, and "
            f"the model has {listing(model.states, most=4)}."
        )
    given = {"reference": reference, "model": model}
    sides = {role: relabelled(mdp, states, actions) for role, mdp in given.items()}
    available = sides["reference"].available | sides["model"].available
    over = terminal_states(sides["reference"]) & terminal_states(sides["model"])
    lacking = {role: available & ~side.available & ~over[:, None] for role, side in sides.items()}
    lacks = [_describe(role, given[role], sides[role], lacking[role]) for role in sides]
    if missing is None and any(lacks):
        raise InputError(
            f"{' '.join(filter(None, lacks))} Say what those do with --missing end, stay or uniform. "
            "States and actions are matched by label."
        )
    notes = [f"{lack} Those {MISSING[missing or 'end']} and pay 0." for lack in lacks if lack]
    available[~available.any(axis=1)] = True

    first, source, note = _start(start, sides, reference, states)
    processes = {}
    for role, side in sides.items():
        side = _filled(side, lacking[role], missing)
        ending = np.where(available & ~side.available, 1.0, side.ending)
        rewards = sides["reference"].rewards if reference_rewards else side.rewards
        duration = math.inf if discount == 1 else 1 / (1 - discount)
        processes[role] = Process(side.transitions, ending, rewards, available, first, discount, duration)
        if discount == 1 and horizon is None:
            processes[role] = _undiscounted(processes[role], role, states)
    assumed = tuple(dict.fromkeys((*reference.notes, *model.notes, *notes, *note)))
    return Pair(processes["reference"], processes["model"], states, actions, source, assumed)


def _describe(role: str, given: MDP, side: MDP, lacking: Mask) -> str:
    known = set(given.states)
    whole = np.array([state not in known for state in side.states])
    whole |= lacking.any(axis=1) & ~side.available.any(axis=1)
    states = [repr(side.states[state]) for state in np.flatnonzero(whole)]
    pairs = [
        f"{side.actions[a]!r} in state {side.states[s]!r}" for s, a in np.argwhere(lacking & ~whole[:, None])
    ]
    parts = [
        f"{count(len(items), noun)} ({listing(items)})"
        for items, noun in ((states, "state"), (pairs, "action"))
        if items
    ]
    return f"The {role} ({given.name}) has no transitions for {listing(parts)}." if parts else ""


def _filled(side: MDP, lacking: Mask, missing: str | None) -> MDP:
    rows, (states, actions) = np.flatnonzero(lacking), lacking.shape
    if missing == "stay":
        extra = kernel(np.ones(len(rows)), rows, rows // actions, lacking.shape)
    elif missing == "uniform":
        if len(rows) * states > MOST_ENTRIES:
            raise InputError(
                f"--missing uniform would add {len(rows) * states:,} transitions, and the limit is "
                f"{MOST_ENTRIES:,}. Use end or stay."
            )
        successors = np.tile(np.arange(states), len(rows))
        extra = kernel(np.full(len(successors), 1 / states), rows.repeat(states), successors, lacking.shape)
    else:
        return side
    return replace(side, transitions=side.transitions + extra, available=side.available | lacking)


def _start(
    start: Any, sides: dict[str, MDP], reference: MDP, states: tuple[str, ...]
) -> tuple[Floats, str, list[str]]:
    if start is not None:
        return read_start(start, states), "given", []
    own, other = sides["reference"].start, sides["model"].start
    if own is not None and (other is None or np.allclose(own, other, rtol=0, atol=SAME_CHANCE)):
        return own, "reference", []
    if own is not None:
        return own, "reference", ["The model's start distribution differs: both use the reference's."]
    if other is not None:
        return other, "model", ["The reference has no start distribution: both use the model's."]
    uniform = (np.arange(len(states)) < len(reference.states)) / len(reference.states)
    note = "No start distribution was given, so episodes start uniformly over the states."
    return uniform, "uniform", [note]


def _undiscounted(process: Process, role: str, states: tuple[str, ...]) -> Process:
    """Checks that every policy ends, and finds the longest expected time that this takes."""
    # Where nothing more can be earned, going on for ever is as good as ending.
    paying = (process.available & (process.rewards != 0)).any(axis=1)
    process = ending_at(process, ~process.leading_to(paying)[:, None])
    endless = np.ones(len(states), dtype=bool)
    while True:
        escapes = process.ending + process.expected((~endless).astype(float)) > 0
        remaining = endless & (process.available & ~escapes).any(axis=1)
        if (remaining == endless).all():
            break
        endless = remaining
    if (endless & process.reachable).any():
        trapped = [repr(states[state]) for state in np.flatnonzero(endless & process.reachable)]
        raise InputError(
            f"Discount 1 needs every policy to end, but in the {role} a policy can go on forever from "
            f"state {listing(trapped, most=5)}. A value then jumps as a policy comes to loop for certain, "
            f"so the gap cannot be bounded. {_nearest_discount(process)} Or give a finite --horizon."
        )
    process = replace(ending_at(process, endless[:, None]), duration=1.0)
    with np.errstate(all="ignore"):
        longest = maximise(process, process.available.astype(float))
    if not longest.error < _MOST_RESIDUAL:
        raise InputError(
            f"With discount 1, some policy in the {role} takes too long to end for its value to be computed. "
            "Use a discount below 1, or a finite horizon."
        )
    # With a duration of 1, the error is the residual r, and the true time T satisfies T <= computed + r T.
    return replace(process, duration=float(longest.values.max() / (1 - longest.error)))


def _nearest_discount(process: Process) -> str:
    """Advises the first discount at which the optimal value has all but stopped changing."""
    values, deadline = [], Deadline(_ADVICE_SECONDS)
    for discount in _DISCOUNTS:
        near = replace(process, discount=discount, duration=1 / (1 - discount), hints=set())
        if not (best := maximise(near, near.rewards, deadline=deadline)).is_solved:
            break
        values.append(best.value)
        if values[1:] and abs(values[-1] - values[-2]) <= _SETTLED * abs(values[-1]):
            return (
                f"--discount {_DISCOUNTS[len(values) - 2]} answers nearly the same question: the best value "
                f"is {values[-2]:.5g} there, and {values[-1]:.5g} with ten times the foresight."
            )
    if len(values) == len(_DISCOUNTS):
        return "The best value grows without limit, so use a discount below 1, such as --discount 0.99."
    return "Use a discount below 1. At --discount 0.9999, a reward keeps 99% of its worth for 100 steps."
