"""An MPC in the user's own loop: the replanning loop of the audits, fed one observation at a time."""

import weakref
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from wmaudit.agents.base import Act
from wmaudit.agents.binding import scorer_of
from wmaudit.agents.replanning import Replanning
from wmaudit.core import goals, observations
from wmaudit.core.arguments import whole
from wmaudit.core.arrays import to_numpy
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError
from wmaudit.core.observations import Observation
from wmaudit.models.scorers import Averaged
from wmaudit.planners.space import trial_plans
from wmaudit.simulators.as_model import FromSeeds


class Controller:
    """`act(obs)` returns the action to take, and `act.reset()` begins another episode.

    It assumes that each of its actions is taken. Its first episode draws as an audit's case 0 does, its
    second as case 1, and so on. One that begins at the same observation as an earlier one repeats that
    one's draws.
    """

    def __init__(self, model: Any, unbound: Replanning, discount: float, repeats: int) -> None:
        self._model, self._agent, self._discount, self._repeats = model, unbound, discount, repeats
        self._takes_goal: bool | None = None  # known once the model is bound, at the first observation
        self._cases: dict[bytes, int] = {}  # by first observation
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)
        self.reset()

    def reset(self, *, case: int | None = None) -> None:
        """Forget the episode so far. With `case`, the next one draws as that case of an audit did."""
        self._case = None if case is None else whole("case", case, 0)
        self._episode: tuple[Start, Act] | None = None

    def __call__(self, obs: Observation = None, goal: Any = None) -> Any:
        """Decide, from one observation with no batch axis. A model's `goal` may also be a part of it.

        A one-step problem has no observation, and each call makes its whole decision anew.
        """
        if obs is None:
            obs, self._episode = observations.absent(), None
        seen = observations.map_arrays(lambda part: to_numpy(part).copy(), obs)
        if not observations.finite_rows(observations.tile(seen, 1)).all():
            raise InputError("The observation holds a value that is not finite.")
        earlier = goals.of(self._episode[0].observation) if self._episode else None
        with_goal = goals.folded(seen, goals.given(seen, {"goal": goal}, earlier))
        if self._takes_goal is None:
            self._bind(Start([with_goal]))
        seen = with_goal if self._takes_goal else seen
        if not self._episode:
            number = self._cases.setdefault(observations.digest(seen), len(self._cases))
            case = Case(0, number if self._case is None else self._case)
            self._episode = Start([], [], case, is_live=True), replace(self._agent).deciding([case])
        start, act = self._episode
        if len(start.actions) == self._agent.end:
            raise InputError(f"The episode's {self._agent.end:,} steps are over. Call reset().")
        start.observations[len(start.actions) :] = [seen]  # in place of one on which the model raised
        start.actions.append(act(len(start.actions), {0: start})[0])
        return start.actions[-1].copy()

    def _bind(self, start: Start) -> None:
        agent = self._agent
        model = scorer_of(self._model, self._discount, start, trial_plans(agent.space, 0), self._stack)
        if isinstance(model, FromSeeds):
            raise model.cannot_replan()
        agent.planner.check(agent.space, model.differentiable)
        agent = replace(agent, model=Averaged(model, self._repeats))
        takes_goal = model.takes_goal or agent.constraints.takes_goal
        start = start if takes_goal else Start([goals.plain(start.observation)])
        agent.try_constraints(start)
        self._agent = agent if agent.end and agent.takes_shorter_plans(start) else replace(agent, end=None)
        self._takes_goal = takes_goal
