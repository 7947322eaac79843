"""An episode's signature: what each side makes of it, in a few numbers that are cheap to compute again.

| Side      | An agent that wmaudit searches for             | Any other agent                        |
| reference | Its rewards and states, under all the actions  | The same, under the first eighth       |
| model     | Its scores of those actions, and of scouts     | The same, if it is a policy's model    |
| agent     | In a deep case, its first plan, searched again | Its decisions on the same observations |

Every tenth case is deep, and covers the whole episode. So a recheck costs about a fifth of a policy's
steps, and a tenth of one search. A sequential audit spends no real step on it, and keeps observations.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.agents.base import Agent, FixedPlan
from wmaudit.agents.black_box import BlackBoxAgent
from wmaudit.agents.policies import PolicyAgent
from wmaudit.agents.replanning import Replanning
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case, Start
from wmaudit.core.errors import InputError
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.records import SIGNATURE, as_trace, from_trace
from wmaudit.models.scorers import Scorer
from wmaudit.planners.space import trial_space
from wmaudit.simulators.episodes import Trajectory

SIDES = ("reference", "model", "agent")
FIGURES, TAKEN, _SEEN = f"{SIGNATURE} figures", f"{SIGNATURE} actions", f"{SIGNATURE} observations"
DEEP, _OPENING = 10, 8  # one case in so many is checked whole, and one step in so many of the others
ROUNDING = 1e-5  # float32 arithmetic on several threads is not repeatable beyond this
_WINDOWS = 4  # stretches of a long episode that the model scores
_SCOUTS = 32  # a change that a tenth of all plans meet then shows in a case 29 times in 30
_MOST_NUMBERS = 2**14  # of the observations that one episode keeps: about 300 kB on disk

Trace = dict[str, Array]
SignerIn = Callable[[Any], "Signer"]  # it is given the bench of whichever process signs


def checksum(*parts: ArrayLike) -> Floats:
    """Return Σ w·asinh(x), with a weight w for each place, and Σ |asinh(x)|. No outlier hides the rest."""
    values = np.concatenate([np.zeros(0), *map(np.ravel, parts)]).astype(float)
    sizes = np.arcsinh(np.nan_to_num(values, nan=math.pi, posinf=1e30, neginf=-1e30))
    return np.array([sizes @ (1.5 + np.sin(np.arange(len(sizes))) / 2), np.abs(sizes).sum()])


def gaps(then: Floats, now: Floats, rounding: float = ROUNDING) -> Floats:
    """Return how far apart checksums [..., 2] are, which is 0 where rounding explains it."""
    apart = np.abs(then - now).sum(axis=-1)
    return np.where(apart > rounding * then[..., 1] + 1e-9, apart, 0.0)


def of_fixed_plans(experiment: Experiment) -> Floats:
    """Return the reference's and the model's checksums on a few plans, which every process must agree on."""
    cold = experiment.cold
    space, rng = cold.space.within(cold.declared), cold.rng(0, "fixed plans")
    plans = trial_space(space).sample(rng, _WINDOWS if cold.replays.runs else 0)
    earned = [cold.reference.run(cold.case(0), plan, {0: 0}).rewards for plan in plans]
    return np.array(
        [checksum(*earned), checksum(cold.model.score(cold.start(0), space.sample(rng, _SCOUTS), rng))]
    )


def for_new_episodes(agent: Agent) -> Agent:
    """Return a copy of any agent that keeps count of its episodes."""
    return replace(agent) if isinstance(agent, PolicyAgent | BlackBoxAgent) else agent


@dataclass(frozen=True)
class Signer:
    """It signs the episodes of one agent, of at most `steps`. `model` is that of a policy."""

    experiment: Experiment
    agent: Agent
    steps: int
    model: Scorer | None = None
    noise: str = "episode noise"
    is_oracle: bool = False  # its scores then cost real steps, and those of its own actions say nothing new

    def of_played(self, run: Trajectory, history: Start, *, was_alone: bool) -> Trace:
        """Sign an episode that `agent` has just played. Nothing is run again that would surely repeat."""
        case, reference = history.origin.number, self.experiment.reference
        before = len(history.origin.prefix)
        steps = self._span(case, run.steps, observations.size(history.observation))
        trace = {TAKEN: np.array(history.actions[before : before + steps])}
        is_exact = not reference.global_generators  # which a policy may have drawn from too
        if self.experiment.criteria.sequential:
            seen = observations.stack(history.observations[: before + steps])
            kept = as_trace(seen, _SEEN)
            trace, is_exact = trace | kept, len(kept) == len([*observations.named_arrays(seen)])
        # A batch has its own rounding and draws.
        is_batched = not was_alone and (reference.slot or isinstance(self.agent, BlackBoxAgent))
        if is_batched or not is_exact:
            return self.again(case, trace)
        return trace | {FIGURES: self._figures(self.agent, run, history, trace[TAKEN])}

    @np.errstate(over="ignore", invalid="ignore")
    def again(self, case: int, trace: Trace) -> Trace:
        """Sign the actions in `trace` by running them, and by asking the agent."""
        actions, agent, run = trace[TAKEN], for_new_episodes(self.agent), None
        if self.experiment.criteria.sequential:
            history = self._recalled(case, trace)
        else:
            steps = self.steps if self._is_whole(case) else len(actions)
            episodes = self.experiment.episodes([case], steps, self.noise)
            (run,), (history,) = episodes.under(FixedPlan(actions)), episodes.histories
        if not isinstance(agent, Replanning):
            actions = _asked(agent, history, len(actions))
        return trace | {FIGURES: self._figures(agent, run, history, trace[TAKEN], actions)}

    def _is_whole(self, case: int) -> bool:
        """Whether all steps are replayed: they cost little beside a search, unless they would not repeat."""
        return (isinstance(self.agent, Replanning) and self.experiment.replays.runs) or case % DEEP == 0

    def _span(self, case: int, steps: int, numbers: int) -> int:
        if self.experiment.criteria.sequential:
            return min(steps, max(_MOST_NUMBERS // numbers, 1))
        return steps if self._is_whole(case) else math.ceil(steps / _OPENING)

    def _recalled(self, case: int, trace: Trace) -> Start:
        """Rebuild the stored history. A reset lends its structure, and any part that is not numbers."""
        experiment, origin = self.experiment, self.experiment.case(case)
        if _SEEN not in experiment.tried:
            experiment.tried[_SEEN] = experiment.reference.start(Case(0)).observation
        actions = [*origin.prefix, *trace[TAKEN]]
        seen = from_trace(trace, _SEEN, experiment.tried[_SEEN], len(actions))
        return Start([observations.take(seen, t) for t in range(len(actions))], actions, origin)

    @np.errstate(over="ignore", invalid="ignore")
    def _figures(
        self, agent: Agent, run: Trajectory | None, history: Start, taken: Array, decided: Array | None = None
    ) -> Floats:
        experiment, case, steps = self.experiment, history.origin.number, len(taken)
        earned: list[ArrayLike] = []
        if run and not experiment.criteria.sequential:
            ends = observations.stack([run.observations[0], run.observations[min(steps, run.steps)]])
            earned = [run.rewards[:steps], experiment.features.of(ends)]
            if experiment.limits.finds_cost and not experiment.limits.is_reward(run):
                earned += [cost for t, cost in (run.costs or {}).items() if t < steps]
            earned += [experiment.outcome(run)] if self._is_whole(case) else []
        answers: list[ArrayLike] = [taken if decided is None else decided]
        if isinstance(agent, BlackBoxAgent):
            answers.append([chosen.value for chosen in agent.chosen[0][:steps]])
        scores: list[ArrayLike] = []
        with suppress(InputError):  # a model that refuses these plans must not fail the case
            if isinstance(agent, Replanning) and self._scouts and case % DEEP == 0:
                rest, rng = experiment.baseline[None, :0], experiment.rng(case, "signature search")
                answers.append(agent.plans(0, [_until(history, 0)], rest, rng))
            self._score(history, taken, scores)
        return np.array([checksum(*earned), checksum(*scores), checksum(*answers)])

    @property
    def _scouts(self) -> int:
        """The number of other plans to score, which notice one that has become tempting: 1/8 of a search."""
        agent = self.agent
        if not isinstance(agent, Replanning):
            return 0
        scored = agent.budget * math.ceil(self.steps / agent.every)
        is_largest = agent.budget >= self.experiment.search.budgets[-1]
        return (
            min(_SCOUTS // 4 if self.is_oracle else _SCOUTS, max(scored // _OPENING, 2)) if is_largest else 0
        )

    def _score(self, history: Start, taken: Array, scores: list[ArrayLike]) -> None:
        experiment, agent = self.experiment, self.agent
        model, space = (
            (agent.model, agent.space) if isinstance(agent, Replanning) else (self.model, experiment.space)
        )
        if model is None:
            return
        rng = experiment.rng(history.origin.number, "signature")
        if self._scouts:
            scouts = space.sample(rng, self._scouts)
            scouts[::2] = scouts[::2, :1]  # a held action goes further than any random plan
            scores.append(model.score(_until(history, 0), scouts, rng))
        if self.is_oracle:
            return
        seen = min(len(taken), len(history.observations) - len(history.origin.prefix))
        firsts = np.unique(np.linspace(0, max(seen - space.horizon, 0), _WINDOWS).astype(int))
        padded = np.concatenate([taken, experiment.baseline])
        plans = np.array([padded[None, t : t + space.horizon] for t in firsts])
        scores.append(model.score_each([_until(history, t) for t in firsts], plans, rng))


def _until(history: Start, step: int) -> Start:
    age = len(history.origin.prefix) + step
    return Start(history.observations[: age + 1], history.actions[:age], history.origin)


def _asked(agent: Agent, history: Start, steps: int) -> Array:
    """Return what the agent decides along a history, whatever was really done."""
    start, before, decided = _until(history, 0), len(history.origin.prefix), []
    with agent.acting([history.origin]) as act:
        for age in range(before, min(before + steps, len(history.observations))):
            start.observations, start.actions = history.observations[: age + 1], history.actions[:age]
            decided.append(act(age - before, {0: start})[0])
    return np.array(decided)
