"""Everything that a log audit is given, read, checked and put on one set of labels."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from os import PathLike
from typing import Any

import numpy as np
from scipy import sparse

from wmaudit.core.arguments import real, whole
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, ordered_labels, plain_label
from wmaudit.core.text import listing
from wmaudit.mdp.logs.log import MOST_PAIRS, Counts, Log, process, returns_to_go
from wmaudit.mdp.logs.reading import read_log
from wmaudit.mdp.model import (
    END,
    MDP,
    Floats,
    Kernel,
    Mask,
    Range,
    as_floats,
    as_range,
    ending_on_entry,
    positions,
    relabelled,
    terminal_states,
)
from wmaudit.mdp.process import Process
from wmaudit.mdp.readers import read_mdp, read_support
from wmaudit.mdp.readers.arguments import ACTION, STATE, PolicyReader, read_start

_MOST_STATES = 10**18

# How the error rate is shared. The shares sum to 1, and none may depend on the log. A share enters a
# width only through its logarithm, so other shares would move the bounds little.
SHARES = {
    "successors": 0.25,
    "unseen successors": 0.10,
    "total variation": 0.05,
    "rewards": 0.15,
    "start": 0.05,
    "logging policy": 0.05,
    "episodes": 0.10,
    "replay": 0.25,
}


@dataclass(frozen=True)
class Settings:
    discount: float
    reward_range: Range | None = None
    states: int | None = None
    return_range: Range | None = None
    independent: bool = False
    tolerance: float = 0.0
    confidence: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "discount", real("The discount", self.discount, 0, 1))
        object.__setattr__(self, "tolerance", real("The tolerance", self.tolerance))
        for name in ("reward_range", "return_range"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, as_range(given, f"The {name.replace('_', ' ')}"))
        real("The confidence, such as 0.95,", self.confidence, 0.5, 1, ends="[)")
        whole("The seed", self.seed, 0)
        if self.states is not None:
            whole("The number of states", self.states, 1, _MOST_STATES)
        if self.discount == 1 and self.return_range is None:
            raise InputError(
                "With discount 1, a step that the log never saw could be worth anything. Declare the range "
                "of returns (--return-range LOW,HIGH), or use a discount below 1."
            )

    def alpha(self, purpose: str) -> float:
        return (1 - self.confidence) * SHARES[purpose]

    def value_range(self, rewards: Range) -> Range:
        """Bounds every return from any step on. It includes 0, the return once an episode has ended."""
        floor, ceiling = self.return_range or (-math.inf, math.inf)
        if self.discount < 1:
            floor = max(floor, min(rewards[0], 0.0) / (1 - self.discount))
            ceiling = min(ceiling, max(rewards[1], 0.0) / (1 - self.discount))
        return min(floor, 0.0), max(ceiling, 0.0)


Labels = tuple[Sequence[str], Sequence[str]]  # of states, and of actions

_MOST_FILLED = 50_000  # pairs. Beyond that, states that nothing names cost nothing.
_MOST_ACTIONS = 10_000

MOST_POLICIES = 20  # each pair of them costs two robust solves
_OWN_NAMES = {"robust", "mopo", "morel", "short-horizon", "naive", "held-out", "cautious"}
_OWN_NAMES |= {"incumbent", "logging"}


@dataclass(frozen=True, eq=False)
class Support:
    possible: Kernel  # [S * A, S + 1], where the last column is the end of the episode
    available: Mask  # [S, A]; a terminal state has no action


def within(declared: MDP, log: Log) -> tuple[Support, Log]:
    """Puts a support on the log's labels, and marks the log's steps into its terminal states as ends."""
    declared = relabelled(declared, log.states, log.actions)
    over = terminal_states(declared)
    for at in np.flatnonzero(over[log.state] & (log.reward != 0))[:1]:
        raise InputError(
            f"{log.name}: state {log.states[log.state[at]]!r} pays {log.reward[at]:g}, and in the support "
            f"({declared.name}) it is terminal."
        )
    log = replace(log, successor=np.where(over[log.successor], np.int32(END), log.successor))
    declared = ending_on_entry(declared, over)
    ends = sparse.csr_array(declared.ending.reshape(-1, 1))
    possible = sparse.csr_array(sparse.hstack([declared.transitions, ends]))
    possible.sort_indices()
    for at in np.flatnonzero(possible[log.pair, log.outcome] == 0)[:1]:
        led = "ended the episode" if log.successor[at] == END else f"led to {log.states[log.successor[at]]!r}"
        raise InputError(f"{log.name}: {log.place(at)} {led}, which the support ({declared.name}) rules out.")
    return Support(possible, declared.available & ~over[:, None]), log


def named_by(source: Any, log: Log) -> Labels:
    """Lists the labels in a policy or a start distribution. An array goes by the log's numbers, from 0."""
    if source is None:
        return (), ()
    if isinstance(source, str | PathLike):
        table = Table(source, [*STATE, *ACTION, "policy", "probability"])
        columns = table.find(*STATE), table.find(*ACTION)
        states, actions = (table.labels(column)[0] if column else [] for column in columns)
        return states, actions
    if isinstance(source, Mapping):
        return [plain_label(str(state)) for state in source], ()
    array = as_floats(source, "A policy or start distribution")
    shape = array.shape if array.ndim == 2 else (0, 0)
    if array.ndim == 1:  # an action for each state
        numbers = [*array.tolist(), *(int(label) for label in log.actions if label.isdecimal())]
        shape = (
            len(array),
            int(max((index for index in numbers if 0 <= index < _MOST_ACTIONS), default=0)) + 1,
        )
    return _numbered(list(compress(log.states, log.entered)), shape[0]), _numbered(log.actions, shape[1])


def with_all_labels(log: Log, others: Iterable[Labels], declared: int | None) -> Log:
    """Puts the log on every label. Where a few states are numbered, the unnamed get numbers too."""
    more_states, more_actions = zip(((), ()), *others, strict=True)
    named = [label for labels in more_states for label in labels]
    states = ordered_labels([*log.states, *named])
    actions = ordered_labels([*log.actions, *(label for labels in more_actions for label in labels)])
    if (size := len(states)) * len(actions) > MOST_PAIRS:
        raise InputError(
            f"{log.name} has {size:,} states and {len(actions):,} actions. The limit is {MOST_PAIRS:,} pairs."
        )
    if declared is not None and not declared == log.declared_states == len(states):
        # What a log writes as the next state of a terminated step may be a mere placeholder.
        kept = {*compress(log.states, log.entered), *named}
        needed = ordered_labels([label for label in states if label in kept])
        if len(needed) > declared:
            besides = "" if log.entered.sum() > declared else ", with those of the other inputs"
            raise InputError(
                f"{log.name} has {len(needed):,} states{besides} ({listing(needed)}), "
                f"and --states is {declared:,}."
            )
        is_filled = declared * len(actions) <= min(max(_MOST_FILLED, 2 * size * len(actions)), MOST_PAIRS)
        first = int("0" not in kept and str(declared) in states)
        states = (is_filled and _numbered(needed, declared, first)) or (
            states if len(states) <= declared else needed
        )
    return log.relabelled(tuple(states), tuple(actions))


def _numbered(labels: Sequence[str], size: int, first: int = 0) -> list[str]:
    numbers = [str(number) for number in np.arange(first, first + size).tolist()]
    return numbers if set(labels) <= set(numbers) else []


@dataclass(frozen=True, eq=False)
class GivenMDP:
    """It is a user's MDP on the audit's labels. The pairs that it lacks end the episode and pay 0."""

    process: Process
    known: Mask


@dataclass(frozen=True, eq=False)
class Problem:
    log: Log
    settings: Settings
    support: Support | None = None
    given_start: Floats | None = None
    model: GivenMDP | None = None
    reference: GivenMDP | None = None
    incumbent: Floats | None = None
    policies: Mapping[str, Floats] | None = None

    @property
    def states(self) -> int:
        return self.settings.states or len(self.log.states)

    @property
    def undeclared(self) -> list[str]:
        return [name for name in ("reward_range", "states") if getattr(self.settings, name) is None]

    @cached_property
    def reward_range(self) -> Range:
        return self.settings.reward_range or (float(self.log.reward.min()), float(self.log.reward.max()))

    @cached_property
    def value_range(self) -> Range:
        return self.settings.value_range(self.reward_range)

    @cached_property
    def available(self) -> Mask:
        if self.support is None:
            return np.ones(self.log.shape, dtype=bool)
        return np.asarray(self.support.available | ~self.support.available.any(axis=1, keepdims=True))

    @cached_property
    def counts(self) -> Counts:
        return Counts.of(self.log, self.available)

    @cached_property
    def start_counts(self) -> Floats:
        return np.bincount(self.log.state[self.log.first], minlength=len(self.log.states)).astype(float)

    @cached_property
    def start(self) -> Floats:
        return self.start_counts / self.start_counts.sum() if self.given_start is None else self.given_start

    @cached_property
    def fitted(self) -> Process:
        return self.counts.fitted(self.start, self.settings.discount)


def read_problem(source: Any, settings: Settings, given: Mapping[str, Any], **reading: Any) -> Problem:
    """Reads the log, and what is `given`: a model, reference, support, start, incumbent and policies."""
    mdps = {
        role: (read_support if role == "support" else read_mdp)(given[role])
        for role in ("model", "reference", "support")
        if given[role] is not None
    }
    log = read_log(source, states=settings.states, start_given=given["start"] is not None, **reading)
    for role, mdp in mdps.items():
        _check_labels(role, mdp, log)
    declared = settings.states or log.declared_states
    settings = replace(
        settings, states=declared or (len(mdps["support"].states) if "support" in mdps else None)
    )

    labels: list[Any] = [(mdp.states, mdp.actions) for mdp in mdps.values()]
    labels += [named_by(policy, log) for policy in (given["incumbent"], *_listed(given["policies"]))]
    labels.append((named_by(given["start"], log)[0], ()))
    log, support = with_all_labels(log, labels, settings.states), None
    if "support" in mdps:
        support, log = within(mdps["support"], log)
    _check_ranges(log, settings)

    start = None if given["start"] is None else read_start(given["start"], log.states)
    problem = Problem(log, settings, support, start)
    model, reference = (
        _given_mdp(mdps[role], problem, own_start=role == "reference") if role in mdps else None
        for role in ("model", "reference")
    )
    incumbent, policies = _policies(problem, given["incumbent"], given["policies"])
    return replace(problem, model=model, reference=reference, incumbent=incumbent, policies=policies)


def _listed(policies: Any) -> Sequence[Any]:
    if isinstance(policies, Mapping | Sequence | np.ndarray) and not isinstance(policies, str | PathLike):
        if len(policies) > MOST_POLICIES:
            raise InputError(f"There are {len(policies):,} policies, and the limit is {MOST_POLICIES}.")
        return list(policies.values() if isinstance(policies, Mapping) else policies)
    return [policies]


def _policies(problem: Problem, incumbent: Any, several: Any) -> tuple[Floats | None, dict[str, Floats]]:
    log = problem.log
    if problem.settings.independent and incumbent is None and several is None:
        raise InputError("--independent is about --incumbent and --policies, and neither is given.")
    matters = log.entered if problem.support is None else problem.support.available.any(axis=1)
    reader = PolicyReader(log.states, log.actions, problem.available, np.asarray(matters))
    policies = {} if several is None else reader.several(several)
    _listed(policies)
    held = None if incumbent is None else reader.one(incumbent, "The incumbent")
    if any(policy is not None and len(policy) > 1 for policy in (held, *policies.values())):
        raise InputError("A log audit takes stationary policies: one table of states by actions for each.")
    # Rankings refer to policies by name.
    named = {f"{name} (given)" if name in _OWN_NAMES else name: policies[name][0] for name in policies}
    return None if held is None else held[0], named


def _check_labels(role: str, mdp: MDP, log: Log) -> None:
    used = {
        "state": (list(compress(log.states, log.entered)), mdp.states),
        "action": ([log.actions[at] for at in np.flatnonzero(np.bincount(log.action))], mdp.actions),
    }
    for noun, (logged, own) in used.items():
        lacking = list(compress(logged, positions(tuple(logged), own) == END))
        if lacking and (role != "model" or len(lacking) == len(logged)):
            raise InputError(
                f"The {role} ({mdp.name}) lacks the log's {noun} {listing(list(map(repr, lacking)), 4)}. "
                f"Its {noun}s are {listing(own, 4)}, and they are matched by label."
            )


def _check_ranges(log: Log, settings: Settings) -> None:
    def refuse(noun: str, values: Floats, declared: Range, advice: str) -> None:
        slack = 1e-6 * max(map(abs, declared))  # a reward may be stored in single precision
        for row in np.flatnonzero((values < declared[0] - slack) | (values > declared[1] + slack))[:1]:
            raise InputError(
                f"{log.name} has the {noun} {values[row]:.7g}, from {log.place(row)}. The declared {noun} "
                f"range is {declared[0]:g} to {declared[1]:g}, and must hold {advice}."
            )

    if settings.reward_range:
        refuse("reward", log.reward, settings.reward_range, "every possible reward")
    if settings.return_range and log.first is not None:
        last = np.r_[log.first[1:], True]
        returns = returns_to_go(log.reward, last, settings.discount)
        returns[(log.successor[last] != END)[np.cumsum(log.first) - 1]] = np.nan  # these were cut short
        refuse("return", returns, settings.return_range, "the return from any step on")


def _given_mdp(mdp: MDP, problem: Problem, *, own_start: bool) -> GivenMDP:
    log, start = problem.log, problem.start
    mdp = relabelled(mdp, log.states, log.actions)
    # A log flags the last step where an MDP may enter a terminal state. That is no difference.
    mdp = ending_on_entry(mdp, terminal_states(mdp) & ~problem.counts.visits.any(axis=1))
    if own_start and problem.given_start is None and mdp.start is not None:
        start = mdp.start
    ending = np.where(mdp.available, mdp.ending, 1.0)
    return GivenMDP(
        process(mdp.transitions, ending, mdp.rewards, start, problem.settings.discount), mdp.available
    )
