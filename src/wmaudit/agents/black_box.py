"""The user's own agent, as it is: made afresh for each episode, and held to the action space."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from wmaudit.agents.base import Act
from wmaudit.agents.forms import Batched, Decision
from wmaudit.agents.holdings import Held, holdings
from wmaudit.core import goals, observations, progress, seeds
from wmaudit.core.arrays import Array, Flags, Floats, to_numpy
from wmaudit.core.cases import Case, Start
from wmaudit.core.checks import Check, failed, passed, skipped
from wmaudit.core.errors import InputError, UserCodeError, blaming
from wmaudit.core.observations import Observation
from wmaudit.core.text import budget_text, count, listing
from wmaudit.models.calls import name_of, signature_of
from wmaudit.planners.space import PlanSpace

MOST_ALTERNATIVES = 3  # of a decision that are ever played

_OF_MAKE, _OF_ACT = ("rng", "seed", "size"), ("goal", "last_action", "running", "action_masks")
_USAGE = "make(budget) or make(), which returns act(obs)"
_ROUNDING = 1e-6  # float32's, by which an action may pass the edge of the box
_AS_IT_IS = nullcontext()

ISOLATION = "isolation"
_LEAST_STEPS = 8  # shown again, however short the episode
_SHARE = 8  # one step in so many is shown again
_MOST_SUSPECTS = 12  # variables put back singly; this decides only which are named
_FOR_NOISE = re.compile(r"(?i)(?<![a-z])(p?rng|key|seed)s?(?![a-z])[^.]*$")  # JAX's keys are plain arrays
_OUT_OF_REACH = "draws random numbers, or keeps state, out of the audit's reach"
_FIX = (
    "Create it inside the function that makes the agent, or reset it there. If it only seeds random draws, "
    "set it from a parameter named seed."
)

Holdings = dict[str, Held]


class Chosen(NamedTuple):
    action: Array
    value: float  # NaN if it gave none
    alternatives: tuple[Array, ...]


class _Unusable(Exception):
    """The text completes "The agent"."""


class BlackBox:
    def __init__(self, given: Any) -> None:
        self.is_batched = isinstance(given, Batched)
        self.make = given._make if self.is_batched else given
        self.name = name_of(getattr(self.make, "func", self.make))
        try:
            signature = signature_of(self.make)
            self.extras = _wanted(signature, _OF_MAKE)
            self.takes_budget = _binds(signature, [None], self.extras)
            self.needs_budget = not _binds(signature, [], self.extras)
        except (TypeError, ValueError):
            raise InputError(
                f"agent must be a wmaudit.MPC, a policy or a function, {_USAGE}; not {given!r:.100}."
            ) from None
        if self.needs_budget and not self.takes_budget:
            raise InputError(f"The agent is called as {_USAGE}, but it is {self.name}{signature}.")


@dataclass
class BlackBoxAgent:
    """An agent for one batch of episodes, whose decisions it keeps."""

    box: BlackBox
    space: PlanSpace
    budget: float | None
    root: int
    takes_turns: bool = False  # with the reference, on the global generators
    forced: Sequence[Array] | Array = ()  # first actions of one episode, taken whatever it decides
    fresh_noise: int | None = None  # the seed of its draws after those
    chosen: list[list[Chosen]] = field(default_factory=list)
    label: str | None = None  # its name, if it is one of several

    @contextmanager
    def acting(self, cases: Sequence[Case]) -> Iterator[Act]:
        self.chosen = [[] for _ in cases]
        with self.instance(cases[0].number, len(cases)) as agent:
            histories: list[Start] = []

            def act(t: int, starts: dict[int, Start]) -> Array:
                if not t:
                    histories.extend(starts.values())
                    agent.catch_up(histories)
                if self.fresh_noise is not None and t == len(self.forced):
                    seeds.reseed(
                        [agent.rng, *([] if self.takes_turns else seeds.global_generators())],
                        self.fresh_noise,
                    )
                found = agent.decided(t, histories, list(starts))
                for row, decision in zip(starts, found, strict=True):
                    self.chosen[row].append(decision)
                if t < len(self.forced):
                    return np.asarray(self.forced[t])[None]
                return (
                    found[0].action[None]
                    if len(found) == 1
                    else np.array([decision.action for decision in found])
                )

            yield act

    @contextmanager
    def instance(self, case: int, size: int) -> Iterator["Instance"]:
        """Makes a fresh agent. What it draws, from any generator but its own, follows from the case."""
        rng = seeds.generator(self.root, case, "agent noise")
        with ExitStack() as stack:
            stack.callback(progress.note_step, -1)
            stack.enter_context(seeds.global_generators_from(seeds.advance(rng) >> 31))
            agent = Instance(self, rng, size)
            if self.takes_turns:
                stack.close()
            yield agent


class Instance:
    def __init__(self, agent: BlackBoxAgent, rng: np.random.Generator, size: int) -> None:
        box, space, budget, self._takes_turns = agent.box, agent.space, agent.budget, agent.takes_turns
        self.rng, self._is_batched, self._space = rng, box.is_batched, space
        self._who = "The agent" if budget is None else f"At budget {budget_text(budget)}, the agent"
        self._who += f" {agent.label!r}" if agent.label else ""
        slack = _ROUNDING * (1 + np.minimum(np.abs(space.low), np.abs(space.high))) * space.is_continuous
        self._low, self._high = ((space.low - slack).ravel().tolist(), (space.high + slack).ravel().tolist())
        extras = {"rng": rng, "seed": seeds.advance(rng) >> 31, "size": size}
        progress.note_actor(self._who)
        progress.note_step(0)
        with blaming(f"{self._who}, as it was made before step 0,"):
            given = [budget] if box.needs_budget or budget is not None else []
            self.made = box.make(*given, **{name: extras[name] for name in box.extras})
        self._act: Callable[..., Any] = getattr(self.made, "act", self.made)
        if not callable(self._act):
            raise UserCodeError(
                f"The agent is called as {_USAGE}, and {box.name} returned {self.made!r:.60}. If it is a "
                "policy, wrap it in wmaudit.Policy."
            )
        try:
            self._extras = _wanted(signature_of(getattr(self._act, "forward", self._act)), _OF_ACT)
        except ValueError:  # compiled functions may have no signature
            self._extras = []

    def catch_up(self, histories: Sequence[Start]) -> None:
        """Shows it all that came before the start, for the sake of its memory."""
        for age in range(len(histories[0].actions)):
            before = [history.after(age) for history in histories]
            self.decided(age - len(histories[0].actions), before, range(len(before)))

    def decided(self, t: int, histories: Sequence[Start], running: Sequence[int]) -> list[Chosen]:
        seen: Observation = (
            observations.stack([history.observation for history in histories])
            if self._is_batched
            else observations.copy(histories[0].observation)
        )
        extras = {name: self._extra(name, seen, histories, running) for name in self._extras}
        progress.note_step(max(t, 0))
        try:
            with (
                seeds.global_generators_from(seeds.advance(self.rng) >> 31)
                if self._takes_turns
                else _AS_IT_IS
            ):
                result = self._act(goals.plain(seen), **extras)
        except Exception as error:
            raise UserCodeError(f"{self._who} raised {type(error).__name__} {_when(t)}: {error}") from error
        progress.note_step(-1)
        try:
            parts = (
                (result.action, result.value, result.alternatives)
                if isinstance(result, Decision)
                else (result, None, None)
            )
            if not self._is_batched:
                return [self._checked(*parts)]
            rows = [_rows(part, len(histories)) for part in parts]
            return [self._checked(*(part[row] for part in rows)) for row in running]
        except _Unusable as fault:
            raise UserCodeError(f"{self._who} {fault} {_when(t)}.") from None

    def _extra(self, name: str, seen: Observation, histories: Sequence[Start], running: Sequence[int]) -> Any:
        if name == "goal":
            return goals.of(seen)
        if name == "running":
            flags: Flags = np.isin(range(len(histories)), running)
            return flags
        if name == "action_masks":
            rows = [history.mask for history in histories]
        else:
            rows = [history.actions[-1] if history.actions else None for history in histories]
        if rows[0] is None:
            return None
        return np.array(rows) if self._is_batched else np.array(rows)[0]

    def _checked(self, action: Any, value: Any, alternatives: Any) -> Chosen:
        if value is not None:
            numbers = _numbers(value, "value")
            if numbers.size != 1 or not math.isfinite(value := numbers.item()):
                raise _Unusable(f"gave the value {numbers}, which is not one finite number,")
        action, others = self._legal(action, "action"), list[Array]()
        if isinstance(alternatives, Mapping):
            alternatives = sorted(
                alternatives, key=lambda choice: -_numbers(alternatives[choice], "score").sum()
            )
        if not (alternatives is None or np.iterable(alternatives)):
            raise _Unusable(f"gave the alternatives {alternatives!r:.60}, which are no list of actions,")
        for alternative in () if alternatives is None else alternatives:
            other = self._legal(
                alternative.action if isinstance(alternative, Decision) else alternative, "alternative"
            )
            if all(other.tobytes() != known.tobytes() for known in (action, *others)):
                others.append(other)
            if len(others) == MOST_ALTERNATIVES:
                break
        return Chosen(action, math.nan if value is None else value, tuple(others))

    def _legal(self, given: Any, what: str) -> Array:
        space, action = self._space, _numbers(given, what)
        if action.shape != space.low.shape:
            if not (action.size == space.low.size == 1 and action.ndim <= 1):
                raise _Unusable(
                    f"gave an {what} of shape {action.shape}, where the reference takes {space.low.shape},"
                )
            action = action.reshape(space.low.shape)
        # As Python's numbers, since NumPy takes several times as long over a few.
        for low, number, high in zip(self._low, action.ravel().tolist(), self._high, strict=True):
            if not (
                low <= number <= high and math.isfinite(number) and (space.is_continuous or number % 1 == 0)
            ):
                whole = "whole numbers from " if not space.is_continuous else ""
                raise _Unusable(f"gave the {what} {action}, outside the reference's space ({whole}{space}),")
        return action.astype(space.low.dtype)


def _numbers(given: Any, what: str) -> Floats:
    try:
        array = to_numpy(given)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        hint = " (for more than an action, return a wmaudit.Decision)" if isinstance(given, tuple) else ""
        raise _Unusable(f"gave the {what} {given!r:.60}, which is not made of numbers{hint},")
    return array


def _rows(part: Any, size: int) -> Any:
    if part is None:
        return [None] * size
    part = _numbers(part, "batch") if hasattr(part, "shape") else part
    if not (isinstance(part, list | tuple) or np.ndim(part)) or len(part) != size:
        raise _Unusable(f"gave {part!r:.60}, which has no row for each of the batch's {size} episodes,")
    return part


def _when(t: int) -> str:
    return f"at step {t:,}" if t >= 0 else f"at step {t:,}, in the history before the start"


def _wanted(signature: inspect.Signature, names: Sequence[str]) -> list[str]:
    """Returns those of the names that it takes. Any default but None is the user's own choice."""
    known = signature.parameters
    return [
        name
        for name in names
        if name in known and (known[name].default is None or known[name].default is known[name].empty)
    ]


def _binds(signature: inspect.Signature, given: Sequence[Any], extras: Sequence[str]) -> bool:
    try:
        bound = signature.bind(*given, **dict.fromkeys(extras))
    except TypeError:
        return False
    return not given or next(iter(bound.arguments)) not in _OF_MAKE


class Isolation:
    """Checks that no episode affects the next: a fresh agent, shown an episode's opening, must repeat it.

    If it does not, the variables that it shares between episodes are put back one at a time. That tells a
    leak from a random agent, and names the variable.
    """

    def __init__(self, agent: BlackBoxAgent) -> None:
        """Notes the agent's shared variables, before its episodes."""
        self._agent = agent
        self._first = self._shared()

    def checked(self, histories: Sequence[Start]) -> Check:
        """Makes the check, after those episodes."""
        self._histories, chosen = histories, self._agent.chosen
        self._steps = min(max(_LEAST_STEPS, len(chosen[0]) // _SHARE), *map(len, chosen))
        if _same(_flat(list(zip(*chosen, strict=False))[: self._steps]), self._shown()):
            return passed(
                ISOLATION, f"A fresh agent repeated the first {count(self._steps, 'step')} of an episode."
            )
        now = self._shared()
        try:
            return self._traced(now)
        finally:
            _restore(now, self._changed(now, self._shared()))

    def _traced(self, now: Holdings) -> Check:
        def from_state(other: Holdings, names: Sequence[str]) -> Floats:
            _restore(now, self._changed(now, self._shared()))
            _restore(other, names)
            return self._shown(fixing_noise=True)

        usual = from_state(now, [])
        if not _same(usual, from_state(now, [])):
            return _unrepeatable(_OUT_OF_REACH)
        self._shown(backwards=True, fixing_noise=True)
        later = self._shared()
        if not _same(usual, from_state(now, [])):
            return _leak("through something that cannot be read, such as a file, a large array or a library")
        for other in (self._first, later):
            suspects = [name for name in self._changed(now, other) if not _is_noise(name, other[name])]
            if suspects and not _same(usual, from_state(other, suspects)):
                alone = [
                    name for name in suspects[:_MOST_SUSPECTS] if not _same(usual, from_state(other, [name]))
                ]
                return _leak(f"through {listing([f'`{name}`' for name in alone or suspects], 4)}")
        keys = [name for name in self._changed(now, self._first) if _is_noise(name, now[name])]
        return _unrepeatable(f"draws from `{keys[0]}`, which no seed reaches" if keys else _OUT_OF_REACH)

    def _shown(self, *, backwards: bool = False, fixing_noise: bool = False) -> Floats:
        """Returns a fresh agent's decisions on the opening. One that now raises has not repeated itself."""
        histories, decisions = self._histories, []
        before, rows = len(histories[0].origin.prefix), range(len(histories))
        with suppress(UserCodeError), self._agent.instance(histories[0].origin.number, len(rows)) as agent:
            if fixing_noise:
                reached = [*self._shared().values(), *holdings(agent.made, "act").values()]
                sources = list({id(held.value): held.value for held in reached if held.is_generator}.values())
                seeds.reseed(sources, 0)
            agent.catch_up([history.after(before) for history in histories])
            for t in range(self._steps):
                seen = [history.after(before + t) for history in histories]
                for shown, history in zip(seen, histories, strict=True) if backwards else ():
                    shown.observations[-1] = history.observations[-2 - t]
                decisions.append(agent.decided(t, seen, rows))
        return _flat(decisions)

    def _shared(self) -> Holdings:
        return holdings(self._agent.box.make, self._agent.box.name)

    @staticmethod
    def _changed(these: Holdings, those: Holdings) -> list[str]:
        return [name for name in these if name in those and these[name].mark != those[name].mark]


def _restore(held: Holdings, names: Sequence[str]) -> None:
    for name in names:
        with suppress(Exception):  # some cannot be written to, and then stay as they are
            held[name].restore()


def _is_noise(name: str, held: Held) -> bool:
    return held.is_generator or bool(_FOR_NOISE.search(name))


def _flat(decisions: Sequence[Sequence[Chosen]]) -> Floats:
    return np.array(
        [[*decision.action.flat, decision.value] for step in decisions for decision in step], float
    )


def _same(a: Floats, b: Floats) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True)


def _leak(how: str) -> Check:
    return failed(ISOLATION, f"state leaks from one episode into the next, {how}", _FIX)


def _unrepeatable(why: str) -> Check:
    return skipped(
        ISOLATION,
        f"The agent {why}, so its episodes do not repeat. To make them, draw from a parameter of its maker "
        "named rng or seed, or from a global generator.",
    )
