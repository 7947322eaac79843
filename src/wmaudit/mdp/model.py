"""A finite MDP without its discount, stored sparsely, with the checks that every source of one passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from wmaudit.core.errors import InputError
from wmaudit.core.sizes import check_dense
from wmaudit.core.table import plain_label

Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Kernel: TypeAlias = "sparse.csr_array[np.float64, tuple[int, int]]"
Entries: TypeAlias = tuple[
    Indices, Indices, Indices, Floats, Floats
]  # state, action, successor, chance, reward
Range: TypeAlias = tuple[float, float]
Side = TypeVar("Side", bound=Any)  # an `MDP` or a `Process`

EPSILON = float(np.finfo(float).eps)
TIE = 1e-10  # relative to the visit counts or values: a solve's rounding at horizons of up to 100,000
SAME_CHANCE = 1e-9  # far above a probability's rounding, and below the digits that files give
END = -1  # the successor of a transition that ends the episode
LARGEST_REWARD = 1e100  # so that no product of three values overflows
_MOST_PAIRS = 50_000_000  # 400 MB for each table of states by actions


def as_floats(values: Any, what: str) -> Floats:
    check_dense(what, getattr(values, "shape", ()))
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from None


def as_range(given: Any, what: str) -> Range:
    try:
        low, high = map(float, () if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -LARGEST_REWARD <= low <= high <= LARGEST_REWARD:
        raise InputError(f"{what} must be two finite numbers, the lower first, not {given!r}.")
    return low, high


def sums_to_one(total: Any, terms: Any) -> Any:
    """Says whether probabilities printed with six digits could have this sum.

    Each is off by up to 5e-7. A short row may have five digits, and no row may be off by over a thousandth.
    """
    return np.abs(total - 1) <= np.clip(5.01e-7 * terms, 1e-5, 1e-3)


def normaliser(total: Any, terms: Any) -> Any:
    """Gives the divisor of a sum. One that is 1 but for rounding is left, so that 0.7 stays as written."""
    return np.where(np.abs(total - 1) <= EPSILON * terms, 1.0, total)


def distribution(values: ArrayLike, size: int, what: str) -> Floats:
    weights = as_floats(values, what)
    if weights.shape != (size,):
        raise InputError(f"{what} has shape {weights.shape}, and there are {size} states.")
    if not (weights >= 0).all():
        raise InputError(f"{what} has a probability that is negative or not a number.")
    if not sums_to_one(weights.sum(), size):
        raise InputError(f"{what} sums to {weights.sum():.7g}, not 1.")
    return np.asarray(weights / normaliser(weights.sum(), min(size, 8)))


def positions(labels: Sequence[str], known: Sequence[str]) -> NDArray[Any]:
    """Finds the place of each label among the known ones, or END where it has none."""
    position = {label: index for index, label in enumerate(known)}
    return np.array([position.get(label, END) for label in labels], dtype=np.int32)


def check_size(name: str, states: int, actions: int) -> None:
    if states * actions > _MOST_PAIRS:
        raise InputError(
            f"{name} has {states:,} states and {actions:,} actions. The limit is {_MOST_PAIRS:,} pairs."
        )


def from_transitions(
    name: str, states: Sequence[str], actions: Sequence[str], entries: Entries, **rest: Any
) -> MDP:
    """Makes an MDP of checked entries. Repeated successors add up, and rewards are weighted by chance."""
    state, action, successor, probability, reward = entries
    shape = (len(states), len(actions))
    check_size(name, *shape)
    size, row = shape[0] * shape[1], state * shape[1] + action

    def refuse(pair: int, cause: str) -> InputError:
        where = f"state {states[pair // shape[1]]!r}, action {actions[pair % shape[1]]!r}"
        return InputError(f"{name}: {where}: {cause}.")

    for entry in np.flatnonzero(~(probability >= 0))[:1]:
        raise refuse(row[entry], f"{probability[entry]:g} is no probability")
    for entry in np.flatnonzero(~(np.abs(reward) <= LARGEST_REWARD))[:1]:
        raise refuse(
            row[entry], f"the reward {reward[entry]:g} is not a number of at most {LARGEST_REWARD:g}"
        )
    terms, total = np.bincount(row, minlength=size), np.bincount(row, probability, size)
    wrong = np.flatnonzero((terms > 0) & ~sums_to_one(total, terms))
    if len(wrong):
        others = f" ({len(wrong):,} sums are wrong in all)" if len(wrong) > 1 else ""
        raise refuse(wrong[0], f"the probabilities sum to {total[wrong[0]]:.7g}, not 1{others}")
    if not len(row):
        raise InputError(f"{name} has no transitions.")

    kept = probability > 0
    row, successor, reward = row[kept], successor[kept], reward[kept]
    probability = probability[kept] / normaliser(total, terms)[row]
    lowest, highest = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(lowest, row, reward)
    np.maximum.at(highest, row, reward)
    # A reward that is the same for every successor must not pick up rounding from the weights.
    rewards = np.where(lowest == highest, lowest, np.bincount(row, probability * reward, size))
    ends = successor == END
    transitions = kernel(probability[~ends], row[~ends], successor[~ends], shape)
    ending = np.bincount(row[ends], probability[ends], size).astype(float)
    tables = ending.reshape(shape), rewards.reshape(shape), (terms > 0).reshape(shape)
    return MDP(name, tuple(states), tuple(actions), transitions, *tables, **rest)


def starting(mdp: MDP, start: ArrayLike | None) -> MDP:
    what = f"{mdp.name}: the start distribution"
    return mdp if start is None else replace(mdp, start=distribution(start, len(mdp.states), what))


def relabelled(mdp: MDP, states: tuple[str, ...], actions: tuple[str, ...]) -> MDP:
    """Puts an MDP on labels that include its own. The states and actions that it lacks are not available."""
    if (mdp.states, mdp.actions) == (states, actions):
        return mdp
    state, action = positions(mdp.states, states), positions(mdp.actions, actions)
    shape, entries = (len(states), len(actions)), mdp.transitions.tocoo()
    ending, rewards, available = np.zeros(shape), np.zeros(shape), np.zeros(shape, bool)
    own = np.ix_(state, action)
    ending[own], rewards[own], available[own] = mdp.ending, mdp.rewards, mdp.available
    row = state[entries.row // len(action)] * shape[1] + action[entries.row % len(action)]
    transitions = kernel(entries.data, row, state[entries.col], shape)
    start = None if mdp.start is None else np.bincount(state, mdp.start, shape[0]).astype(float)
    return MDP(mdp.name, states, actions, transitions, ending, rewards, available, start)


def terminal_states(side: Any) -> Mask:
    """Marks the states that pay 0 and lead nowhere else under any action: the episode is as good as over."""
    entries, (states, actions) = side.transitions.tocoo(), side.rewards.shape
    origin = entries.row // actions
    leaves = np.bincount(origin[entries.col != origin], minlength=states) > 0
    return np.asarray(~leaves & (side.rewards == 0).all(axis=1))


def ending_on_entry(side: Side, states: Mask) -> Side:
    """Turns each step into one of these states into the end of the episode."""
    transitions = sparse.csr_array(side.transitions @ sparse.diags_array((~states).astype(float)))
    transitions.eliminate_zeros()
    ending = side.ending + (side.transitions @ states.astype(float)).reshape(side.ending.shape)
    return replace(side, transitions=transitions, ending=ending)


def ending_at(side: Side, pairs: Mask) -> Side:
    """Makes these states and actions end the episode."""
    kept = sparse.diags_array(np.broadcast_to(~pairs, side.ending.shape).ravel().astype(float))
    transitions = sparse.csr_array(kept @ side.transitions)
    transitions.eliminate_zeros()
    return replace(side, transitions=transitions, ending=np.where(pairs, side.available, side.ending))


def kernel(probability: Floats, row: Any, successor: Any, shape: tuple[int, ...]) -> Kernel:
    # SciPy keeps the type of the indices, and narrow ones halve what a sweep reads of them.
    places = np.asarray(row, dtype=np.int32), np.asarray(successor, dtype=np.int32)
    return sparse.csr_array((probability, places), shape=(shape[0] * shape[1], shape[0]))


_LAYOUTS = "'quantecon' for (S, A, S) or 'pymdptoolbox' for (A, S, S)"


class _Rows(NamedTuple):
    """It holds any layout as one row for each state-action pair."""

    matrix: Any
    state: Indices
    action: Indices
    rewards: Any  # one a row, or a matrix with one a transition


def from_layout(
    name: str, transitions: Any, rewards: Any, layout: str | None, given: Mapping[str, Any]
) -> MDP:
    """Makes an MDP of arrays. `given` holds any of the other arguments of `MDP.from_arrays`."""
    if layout not in (None, "quantecon", "pymdptoolbox"):
        raise InputError(f"The layout is {_LAYOUTS}, not {layout!r}.")
    pairs = given.get("state_indices"), given.get("action_indices")
    if pairs[0] is not None or pairs[1] is not None:
        rows = _listed_pairs(name, transitions, rewards, pairs)
    else:
        rows = _every_pair(name, transitions, rewards, layout)
    check_size(name, rows.matrix.shape[1], int(rows.action.max()) + 1)
    states = _labels(name, given.get("states"), rows.matrix.shape[1], "states")
    actions = _labels(name, given.get("actions"), int(rows.action.max()) + 1, "actions")

    entries = sparse.coo_array(rows.matrix)
    # An empty row gets one entry of probability 0, so that the check of its sum names it.
    empty = np.setdiff1d(np.arange(len(rows.state)), entries.row)
    row, successor = np.r_[entries.row, empty], np.r_[entries.col, np.zeros_like(empty)]
    reward = np.asarray(rows.rewards[row] if rows.rewards.ndim == 1 else rows.rewards[row, successor])
    kept = ~np.isin(row, row[reward == -np.inf])
    if given.get("terminal") is not None:
        ends = as_floats(given["terminal"], f"{name}: terminal")
        if ends.shape != (len(states),) or not np.isin(ends, (0, 1)).all():
            raise InputError(
                f"{name}: terminal must be true or false for each of the {len(states):,} states."
            )
        kept &= ends[rows.state[row]] == 0
    chance, row = np.r_[entries.data, np.zeros(len(empty))].astype(float), row[kept]
    listed = rows.state[row], rows.action[row], successor[kept], chance[kept], reward[kept].astype(float)
    return starting(from_transitions(name, states, actions, listed), given.get("start"))


def _listed_pairs(name: str, transitions: Any, rewards: Any, pairs: tuple[Any, Any]) -> _Rows:
    what = f"{name}: the transitions"
    matrix: Any = transitions if sparse.issparse(transitions) else as_floats(transitions, what)
    paid = as_floats(rewards, f"{name}: the rewards")
    state, action = np.asarray(pairs[0]), np.asarray(pairs[1])
    shapes = {paid.shape, state.shape, action.shape}
    if matrix.ndim != 2 or not matrix.shape[0] or shapes != {matrix.shape[:1]}:
        raise InputError(
            f"{name}: with one row a pair, the transitions are (L, S), and the rewards, state_indices and "
            f"action_indices are (L,). They are {matrix.shape}, {paid.shape}, {state.shape} and "
            f"{action.shape}."
        )
    whole = state.dtype.kind in "iu" and action.dtype.kind in "iu"
    if not whole or min(state.min(), action.min()) < 0 or state.max() >= matrix.shape[1]:
        raise InputError(
            f"{name}: state_indices and action_indices must be whole numbers from 0, within range."
        )
    return _Rows(matrix, state.astype(np.intp), action.astype(np.intp), paid)


def _every_pair(name: str, transitions: Any, rewards: Any, layout: str | None) -> _Rows:
    if _holds_sparse(transitions):
        layout = "pymdptoolbox"
    matrix, shape = _stacked(transitions, f"{name}: the transitions")
    fits = {} if len(shape) != 3 or 0 in shape else {"quantecon": shape[0], "pymdptoolbox": shape[1]}
    fitting = [known for known, size in fits.items() if size == shape[2]]
    if not fitting:
        raise InputError(
            f"{name}: the transitions have shape {shape}. They must be (S, A, S) or (A, S, S), or (L, S) "
            "with state_indices and action_indices."
        )
    if len(fitting) == 1:
        layout = fitting[0]
    elif layout is None and shape[2] > 1:
        raise InputError(
            f"{name}: the transitions have shape {shape}, as many actions as states, so the layout is "
            f"ambiguous. Give the layout: {_LAYOUTS}."
        )
    check_size(name, shape[0], shape[1])
    outer, inner = np.divmod(np.arange(shape[0] * shape[1]), shape[1])
    state, action = (outer, inner) if layout == "quantecon" else (inner, outer)

    paid, paid_shape = _stacked(rewards, f"{name}: the rewards")
    table_shape = (shape[2], int(action.max()) + 1)
    if paid_shape == table_shape:
        paid = np.asarray(paid[state, action])
    elif paid_shape == table_shape[:1]:
        paid = paid[state]
    elif paid_shape != shape:
        raise InputError(
            f"{name}: the rewards have shape {paid_shape}. They must be {table_shape[:1]}, {table_shape} "
            f"or {shape}."
        )
    return _Rows(matrix, state, action, paid)


def _holds_sparse(value: Any) -> bool:
    listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object)
    return listed and any(sparse.issparse(item) for item in value)


def _stacked(value: Any, what: str) -> tuple[Any, tuple[int, ...]]:
    """Folds three dimensions into two, and also returns the shape before that."""
    if _holds_sparse(value):
        if len({np.shape(item) for item in value}) > 1:
            raise InputError(f"{what} are matrices of different shapes.")
        stack = sparse.vstack([sparse.csr_array(item) for item in value], format="csr")
        return stack, (len(value), *value[0].shape)
    array: Any = value if sparse.issparse(value) else as_floats(value, what)
    folded = array.reshape(array.shape[0] * array.shape[1], array.shape[2]) if array.ndim == 3 else array
    return (sparse.csr_array(folded) if sparse.issparse(value) and array.ndim > 1 else folded), array.shape


def _labels(name: str, given: Any, size: int, what: str) -> list[str]:
    if isinstance(given, np.ndarray) and given.ndim != 1:
        raise InputError(f"{name}: the labels of the {what} have shape {given.shape}, and must be a list.")
    labels = [plain_label(str(label)) for label in (range(size) if given is None else given)]
    if len(labels) != size or len(set(labels)) != size:
        raise InputError(f"{name}: there are {size} {what}, and {len(set(labels))} distinct labels for them.")
    return labels


@dataclass(frozen=True, eq=False)
class Emissions:
    """It gives what a POMDP shows of the state that a step arrives in."""

    observations: tuple[str, ...]
    chances: Kernel  # a row for each state, which is seen at the start too
    by_action: bool = False  # or row a * S + s, and nothing is seen at the start


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """It holds states, actions, transitions and rewards. Make one with `MDP.from_arrays` or `read_mdp`.

    `states`, `actions`, `rewards`, `available` and `start` may be read. The other fields and the constructor
    are not public.
    """

    name: str
    states: tuple[str, ...]
    actions: tuple[str, ...]
    transitions: Kernel  # row s * A + a holds the next states of (s, a)
    ending: Floats  # [S, A]: the chance that the episode ends, which the row lacks
    rewards: Floats  # [S, A], expected
    available: Mask  # [S, A]; a state with no action is terminal
    start: Floats | None = None
    # The rest is what some formats of file add.
    discount: float | None = None
    labels: dict[str, Indices] = field(default_factory=dict)  # of sets of states
    reward_models: dict[str, Floats] | None = None  # until one of them is picked
    emissions: Emissions | None = None
    arrivals: Kernel | None = None  # as `transitions`, with the next states of those that end the episode
    marks: dict[str, str] = field(default_factory=dict)  # letters on a map, by state
    notes: tuple[str, ...] = ()

    @staticmethod
    def from_arrays(
        transitions: Any,
        rewards: Any,
        *,
        layout: str | None = None,
        start: ArrayLike | None = None,
        states: Sequence[object] | None = None,
        actions: Sequence[object] | None = None,
        state_indices: ArrayLike | None = None,
        action_indices: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
    ) -> MDP:
        """Make an MDP from dense or sparse arrays.

        The layout "quantecon" is (S, A, S), or one row a pair with `state_indices` and `action_indices`.
        The layout "pymdptoolbox" is (A, S, S), or a list of sparse matrices. It must be named only when
        S = A. Rewards are (S,), (S, A) or shaped like the transitions; -inf marks an action unavailable.
        `terminal` has a truth value for each state. The rows of terminal states are not read.
        """
        given = {"states": states, "actions": actions, "start": start, "terminal": terminal}
        given |= {"state_indices": state_indices, "action_indices": action_indices}
        return from_layout("arrays", transitions, rewards, layout, given)

    def with_rewards(self, rewards: ArrayLike) -> MDP:
        """Give these dynamics other rewards, (S,) or (S, A), as the other side of a reward-hacking audit."""
        table = as_floats(rewards, "The rewards")
        if table.shape not in (self.rewards.shape, self.rewards.shape[:1]):
            raise InputError(f"The rewards have shape {table.shape}, and the MDP needs {self.rewards.shape}.")
        table = np.where(self.available, table.reshape(len(self.states), -1), 0.0)
        if not (np.abs(table) <= LARGEST_REWARD).all():
            raise InputError("The rewards must be finite.")
        return replace(self, name=f"{self.name} with other rewards", rewards=table, reward_models=None)

    def __repr__(self) -> str:
        return f"<wmaudit.mdp.MDP {self.name}: {len(self.states)} states, {len(self.actions)} actions>"
