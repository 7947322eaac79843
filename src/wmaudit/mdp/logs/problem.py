"""Everything that a log audit is given, read, checked and put on one set of labels."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from wmaudit.core.arguments import real, whole
from wmaudit.core.errors import InputError
from wmaudit.core.table import Table, ordered_labels, plain_label
from wmaudit.core.text import listing
from wmaudit.mdp.logs.log import MOST_PAIRS, Log, Tally, process, returns_to_go
from wmaudit.mdp.logs.reading import read_log
from wmaudit.mdp.model import (
    END,
    LARGEST_REWARD,
    MDP,
    Floats,
    Kernel,
    Mask,
    as_floats,
    from_transitions,
    kernel,
    positions,
)
from wmaudit.mdp.process import Process, inert_states
from wmaudit.mdp.readers import is_no_table, read_mdp
from wmaudit.mdp.readers.distributions import PolicyReader, read_start

Range = tuple[float, float]

_MOST_STATES = 10**18

# How the error rate is shared. The shares sum to 1, and none may depend on the log.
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
        checked = {
            "discount": real("The discount", self.discount, 0, 1),
            "tolerance": real("The tolerance", self.tolerance),
            "reward_range": _range(self.reward_range, "The reward range"),
            "return_range": _range(self.return_range, "The return range"),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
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
        """Holds every return from any step on. It includes 0, the return once an episode has ended."""
        floor, ceiling = self.return_range or (-math.inf, math.inf)
        if self.discount < 1:
            floor = max(floor, min(rewards[0], 0.0) / (1 - self.discount))
            ceiling = min(ceiling, max(rewards[1], 0.0) / (1 - self.discount))
        return min(floor, 0.0), max(ceiling, 0.0)


def _range(given: Any, what: str) -> Range | None:
    if given is None:
        return None
    try:
        low, high = map(float, () if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -LARGEST_REWARD <= low <= high <= LARGEST_REWARD:
        raise InputError(f"{what} must be two finite numbers, the lower first, not {given!r}.")
    return low, high


_COLUMNS = (("state", "idstatefrom"), ("next_state", "idstateto"), ("action", "idaction"))

Labels = tuple[Sequence[str], Sequence[str]]  # of states, and of actions

_MOST_FILLED = 50_000  # pairs. Beyond that, states that nothing names cost nothing.
_MOST_ACTIONS = 10_000
_NAMES = (("state", "idstate"), ("action", "idaction"))

MOST_POLICIES = 20
_OWN_NAMES = (
    "robust",
    "mopo",
    "morel",
    "short-horizon",
    "naive",
    "held-out",
    "cautious",
    "incumbent",
    "logging",
)


@dataclass(frozen=True, eq=False)
class Support:
    possible: Kernel  # [S * A, S + 1], where the last column is the end of the episode
    available: Mask  # [S, A]; a terminal state has no action


def read_support(source: Any) -> MDP:
    """An MDP of which only the positive probabilities matter, and the states that are terminal."""
    if not isinstance(source, str | PathLike) or not Path(source).is_file() or is_no_table(str(source)):
        return read_mdp(source)
    table = Table(source, [name for names in _COLUMNS for name in names])
    columns = [table.require(*names) for names in _COLUMNS]
    if table.find("probability") and table.find("reward"):
        return read_mdp(source)
    states, (state, successor) = table.labels(columns[0], columns[1])
    actions, (action,) = table.labels(columns[2])
    if terminated := table.find("terminated"):
        successor = np.where(table.flags(terminated), END, successor)
    pair = state * len(actions) + action
    share, unknown = 1 / np.bincount(pair)[pair], np.ones(table.rows)  # a reward of 0 would mean terminal
    fields = from_transitions(
        table.name,
        states,
        actions,
        state=state,
        action=action,
        successor=successor,
        probability=share,
        reward=unknown,
    )
    return MDP(**fields)


def within(declared: MDP, log: Log) -> tuple[Support, Log]:
    """The support in the log's labels, and the log with each step into a terminal state marked as an end."""
    (states, actions), own = log.shape, len(declared.actions)
    state, action = positions(declared.states, log.states), positions(declared.actions, log.actions)
    over = np.zeros(states + 1, dtype=bool)
    over[state[inert_states(declared.transitions, declared.rewards)]] = True
    for at in np.flatnonzero(over[log.state] & (log.reward != 0))[:1]:
        raise InputError(
            f"{log.name}: state {log.states[log.state[at]]!r} pays {log.reward[at]:g}, and in the support "
            f"({declared.name}) it is terminal."
        )
    log = replace(log, successor=np.where(over[log.successor], np.int32(END), log.successor))

    entries, ends = declared.transitions.tocoo(), np.flatnonzero(declared.ending)
    row = np.r_[entries.row, ends]
    target = np.r_[np.where(over[state[entries.col]], states, state[entries.col]), np.full(len(ends), states)]
    pair = state[row // own] * actions + action[row % own]
    possible = sparse.csr_array((np.ones(len(row)), (pair, target)), shape=(states * actions, states + 1))
    for at in np.flatnonzero(possible[log.pair, log.outcome] == 0)[:1]:
        led = "ended the episode" if log.successor[at] == END else f"led to {log.states[log.successor[at]]!r}"
        raise InputError(
            f"{log.name}: action {log.actions[log.action[at]]!r} in state {log.states[log.state[at]]!r} "
            f"{led}, which the support ({declared.name}) rules out."
        )
    return Support(possible, (np.diff(possible.indptr) > 0).reshape(log.shape) & ~over[:-1, None]), log


def named_by(source: Any, log: Log) -> Labels:
    """The labels in a policy or a start distribution. An array is indexed by the log's numbers, from 0."""
    if source is None:
        return (), ()
    if isinstance(source, str | PathLike):
        table = Table(source, [*_NAMES[0], *_NAMES[1], "policy", "probability"])
        states, actions = (table.labels(found)[0] if (found := table.find(*n)) else [] for n in _NAMES)
        return states, actions
    if isinstance(source, Mapping):
        return [plain_label(str(state)) for state in source], ()
    array = as_floats(source, "A policy or start distribution")
    shape = array.shape if array.ndim == 2 else (0, 0)
    if array.ndim == 1:  # an action for each state
        numbers = [*array.tolist(), *(int(label) for label in log.actions if label.isdecimal())]
        shape = len(array), int(max((each for each in numbers if 0 <= each < _MOST_ACTIONS), default=0)) + 1
    return _numbered(list(compress(log.states, log.entered)), shape[0]), _numbered(log.actions, shape[1])


def with_all_labels(log: Log, others: Iterable[Labels], declared: int | None) -> Log:
    """The log over every label. Where a few states are numbered, those that nothing names get numbers too."""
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
class Placed:
    """An MDP of the user's, in the audit's labels. The pairs that it lacks end the episode and pay 0."""

    name: str
    process: Process
    known: Mask


@dataclass(frozen=True, eq=False)
class Problem:
    log: Log
    settings: Settings
    support: Support | None = None
    given_start: Floats | None = None
    model: Placed | None = None
    reference: Placed | None = None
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
    def tally(self) -> Tally:
        return Tally.of(self.log, self.available)

    @cached_property
    def start_counts(self) -> Floats:
        return np.bincount(self.log.state[self.log.first], minlength=len(self.log.states)).astype(float)

    @cached_property
    def start(self) -> Floats:
        return self.start_counts / self.start_counts.sum() if self.given_start is None else self.given_start

    @cached_property
    def fitted(self) -> Process:
        return self.tally.fitted(self.start, self.settings.discount)


def pose(source: Any, settings: Settings, given: Mapping[str, Any], **reading: Any) -> Problem:
    """`given` holds the model, reference, support, start, incumbent and policies, or None for each."""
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
    labels += [named_by(each, log) for each in (given["incumbent"], *_each_policy(given["policies"]))]
    labels.append((named_by(given["start"], log)[0], ()))
    log, support = with_all_labels(log, labels, settings.states), None
    if "support" in mdps:
        support, log = within(mdps["support"], log)
    _check_ranges(log, settings)

    start = None if given["start"] is None else read_start(given["start"], log.states)
    problem = Problem(log, settings, support, start)
    model, reference = (
        _placed(mdps[role], problem, own_start=role == "reference") if role in mdps else None
        for role in ("model", "reference")
    )
    incumbent, policies = _policies(problem, given["incumbent"], given["policies"])
    return replace(problem, model=model, reference=reference, incumbent=incumbent, policies=policies)


def _each_policy(policies: Any) -> Sequence[Any]:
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
    _each_policy(policies)
    held = None if incumbent is None else reader.one(incumbent, "The incumbent")
    if any(policy is not None and len(policy) > 1 for policy in (held, *policies.values())):
        raise InputError("A log audit takes stationary policies: one table of states by actions for each.")
    # Rankings refer to policies by name.
    policies = {f"{name} (given)" if name in _OWN_NAMES else name: each for name, each in policies.items()}
    return None if held is None else held[0], {name: policy[0] for name, policy in policies.items()}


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
                f"{log.name} has the {noun} {values[row]:.7g}, from action {log.actions[log.action[row]]!r} "
                f"in state {log.states[log.state[row]]!r}. The declared {noun} range is {declared[0]:g} to "
                f"{declared[1]:g}, and must hold {advice}."
            )

    if settings.reward_range:
        refuse("reward", log.reward, settings.reward_range, "every possible reward")
    if settings.return_range and log.first is not None:
        last = np.r_[log.first[1:], True]
        returns = returns_to_go(log.reward, last, settings.discount)
        returns[(log.successor[last] != END)[np.cumsum(log.first) - 1]] = np.nan  # these were cut short
        refuse("return", returns, settings.return_range, "the return from any step on")


def _placed(mdp: MDP, problem: Problem, *, own_start: bool) -> Placed:
    log, own = problem.log, len(mdp.actions)
    state, action = positions(mdp.states, log.states), positions(mdp.actions, log.actions)
    # A log flags the last step where an MDP may enter a terminal state. That is no difference.
    acted = np.bincount(log.state, minlength=len(log.states)) > 0
    over = inert_states(mdp.transitions, mdp.rewards) & ~acted[state]
    entries = sparse.coo_array(mdp.transitions @ sparse.diags_array((~over).astype(float)))
    row = state[entries.row // own] * len(log.actions) + action[entries.row % own]
    transitions = kernel(entries.data, row, state[entries.col], log.shape)
    rewards, known = np.zeros(log.shape), np.zeros(log.shape, dtype=bool)
    rewards[np.ix_(state, action)], known[np.ix_(state, action)] = mdp.rewards, mdp.available
    ending = np.maximum(1 - transitions.sum(axis=1), 0.0).reshape(log.shape)
    start = problem.start
    if own_start and problem.given_start is None and mdp.start is not None:
        start = np.bincount(state, mdp.start, len(log.states)).astype(float)
    return Placed(mdp.name, process(transitions, ending, rewards, start, problem.settings.discount), known)
