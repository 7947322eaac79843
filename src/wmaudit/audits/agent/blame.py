"""Which part of a model is at fault, from its errors along real episodes and from swapping it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.audits.agent import swaps
from wmaudit.core import observations
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.cases import Start
from wmaudit.core.returns import total_return
from wmaudit.experiment.aliasing import hides_state
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.promises import followed
from wmaudit.experiment.records import ACTIONS, TRACED_CASES
from wmaudit.experiment.session import Session
from wmaudit.judge.claims import SINGLE_PRECISION, Claim, test
from wmaudit.judge.outcomes import difference
from wmaudit.models.stepping import Stepping
from wmaudit.results.searches import Part, Parts
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries
from wmaudit.stats.intervals import estimate, ratio

_TESTED_CASES = 16  # an audit's first round. Each gives up to 256 steps
_EXPLAINS = 0.75  # of the loss; parts that agree with every real step are then not swapped
_MOSTLY = 0.5  # of the loss, that a swap must win back to name its part: two cannot both explain more
_DOMINATES = 2.0  # times any other part's error, for one to be named without a swap: 80% of their squares
_AGREES = "It agrees with every real step that was tested, and another swap wins back the loss."
PARTS = ("dynamics", "reward", "ending", "value")

_MOST_STEPS = 256  # the last of an episode


@dataclass(frozen=True)
class Along:
    errors: dict[str, Floats]  # by part: what it adds to the score of a plan from each step
    agreement: float  # Spearman's, of the value with the return that followed
    value_holds_endings: bool = False  # as MuZero's does, whose steps never end


@dataclass
class _Part:
    name: str
    error: float  # the root mean square, along real episodes
    biases: Floats  # in each of them
    errs: bool
    won_back: Floats | None = None
    skipped: str | None = None


def at_fault(session: Session[Players], compared: Comparison) -> Parts | None:
    return _of_values(compared) if compared.lineup.own_budgets else _Blame(session, compared).found()


def _of_values(compared: Comparison) -> Parts | None:
    """Test the values of an agent of the user's, which shows nothing else."""
    agreements = compared.signal("agreement")
    error = summaries.rms(difference(*compared.promised_and_realised(compared.lineup.audited)))
    if not np.isfinite(agreements).any():
        return None
    is_backwards, why = _is_above(compared, -agreements), "An agent of your own has no parts to swap."
    return Parts(
        at_fault="value" if is_backwards else None,
        basis="episodes" if is_backwards else None,
        value_agreement=estimate(agreements),
        each=[Part(name="value", won_back=None, share=None, swap_skipped=why, error=error)],
    )


def _is_above(compared: Comparison, sample: Floats, floor: float = 0.0) -> bool:
    """Whether its mean is established above 0, where any part might have been asked about."""
    claims = [Claim("misprediction", part, part, None, sample, 0.0, floor, spans=np.inf) for part in PARTS]
    return test(claims, compared.outcomes.criteria.but(looks=1))[0].is_established


class _Blame:
    def __init__(self, session: Session[Players], compared: Comparison) -> None:
        self._session, self._compared, self._lineup = session, compared, compared.lineup
        self._cases = range(min(max(compared.outcomes.rows) + 1, TRACED_CASES))
        self._rounding = SINGLE_PRECISION * np.nanmax(
            [summaries.rms(compared.signal(name)) for name in ("realised", "return")] + [1e-9]
        )

    def found(self) -> Parts | None:
        compared, (experiment,) = self._compared, self._session.bench.parts.experiments
        if not (stepping_of(experiment) and (tests := self._tests(self._lineup.audited))):
            return None
        parts = [self._part(name, tests) for name in PARTS if name in tests[0].errors]
        for part in sorted(parts, key=lambda part: (not part.errs, part.name != "value", -part.error)):
            if not part.errs and any(self._wins(other, _EXPLAINS) for other in parts):
                part.skipped = _AGREES
            elif self._is_all_that_errs(part, parts):
                part.won_back = compared.harm.losses
            else:
                self._swap(part)
        agreements = np.array([found.agreement for found in tests])
        name, basis = self._at_fault(parts, agreements, tests[0].value_holds_endings)
        return Parts(
            at_fault=name,
            basis=basis,
            value_agreement=estimate(agreements) if np.isfinite(agreements).any() else None,
            each=[*map(self._record, parts)],
        )

    def _record(self, part: _Part) -> Part:
        compared, won_back, share = self._compared, None, None
        if part.won_back is not None:
            won_back = compared.outcomes.criteria.mean(part.won_back, compared.scale.floor)
            share = ratio(part.won_back, compared.harm.losses)
        return Part(
            name=part.name, won_back=won_back, share=share, swap_skipped=part.skipped, error=part.error
        )

    def _tests(self, arm: str) -> list[Along]:
        episodes = list(self._compared.outcomes.episodes(arm).items())[:_TESTED_CASES]
        items = [(case, episode.trace[ACTIONS]) for case, episode in episodes if ACTIONS in episode.trace]
        return list(
            self._session.map(
                "Testing the parts", partial(_tested, self._lineup.steps), items
            ).results.values()
        )

    def _part(self, name: str, tests: Sequence[Along]) -> _Part:
        errors = [found.errors[name] for found in tests]
        size = summaries.rms(np.concatenate(errors))
        return _Part(name, size, np.array([own.sum() for own in errors]), not size <= self._rounding)

    def _is_all_that_errs(self, part: _Part, parts: Sequence[_Part]) -> bool:
        """Whether no other part errs, even along the yardstick's episodes. The yardstick is then its swap."""
        others = [other.name for other in parts if other is not part]
        if (
            self._compared.against != "reference"
            or "value" in [*others, part.name]
            or sum(other.errs for other in parts) != part.errs
        ):
            return False
        tests = self._tests(self._compared.rival) if part.errs else []
        return bool(tests) and not any(self._part(name, tests).errs for name in others)

    def _swap(self, part: _Part) -> None:
        session, outcomes = self._session, self._compared.outcomes
        agent = swaps.swapped(self._lineup.arm("model").make(session.bench), part.name, len(self._cases))
        if isinstance(agent, str):
            part.skipped = agent
            return
        session.bench.kept[part.name] = agent
        arm = _Swapped(part.name, "rival", partial(_swapped, self._lineup, part.name))
        done = session.measure(
            replace(round_of(f"Swapping the {part.name}", session.bench, [arm], self._cases), folder="")
        )
        earned = {record.case: record.episodes[part.name].real for record in done.finished}
        part.won_back = difference(
            np.array([earned.get(case, np.nan) for case in outcomes.rows]), self._compared.signal("real")
        )

    def _wins(self, part: _Part, share: float) -> bool:
        if part.won_back is None or not _is_above(self._compared, part.won_back, self._compared.scale.floor):
            return False
        return summaries.mean(part.won_back) >= share * summaries.mean(
            self._compared.harm.losses[np.isfinite(part.won_back)]
        )

    def _at_fault(
        self, parts: Sequence[_Part], agreements: Floats, value_holds_endings: bool
    ) -> tuple[str | None, str | None]:
        compared, by_name = self._compared, {part.name: part for part in parts}
        is_sound, is_backwards = _is_above(compared, agreements), _is_above(compared, -agreements)
        untried = [part for part in parts if part.won_back is None and part.errs]
        winners = [part for part in parts if self._wins(part, _MOSTLY)]
        # Dropping a sound value also hides the errors of whatever led to it.
        has_other = any(part.name != "value" and part.errs for part in winners) and not is_backwards
        if has_other or (is_sound and any(part.name == "dynamics" for part in untried)):
            winners = [part for part in winners if part.name != "value"]
        if winners:
            return max(winners, key=lambda part: summaries.mean(part.won_back)).name, "swap"  # type: ignore[arg-type]
        # A sound value rises too as another fault lures the agent to its end, but dropping it wins nothing.
        if is_backwards and (by_name["value"].won_back is None or self._wins(by_name["value"], 0.0)):
            return "value", "episodes"
        # A failing agent earns less than even a sound value expects.
        excused = {"value", *(["ending"] if value_holds_endings else [])}
        suspects = sorted(
            (part for part in untried if part.name not in excused), key=lambda part: -part.error
        )
        if not suspects or any(_DOMINATES * part.error > suspects[0].error for part in suspects[1:]):
            return None, None
        first = suspects[0]
        # Under noise or hidden state even an exact part errs on single steps, so its mean must be off.
        is_lucky = compared.sides.is_noisy or hides_state(self._session.bench.experiment, self._lineup.steps)
        is_biased = not is_lucky or _is_above(compared, first.biases) or _is_above(compared, -first.biases)
        return (
            (first.name, "episodes")
            if is_biased and first.error > compared.tolerance_of_a_promise
            else (None, None)
        )


def _tested(steps: int, bench: Bench[Players], item: tuple[int, Array]) -> Along:
    return tested(bench.parts.experiments[0], *item, steps)


class _Swapped(Arm):
    def together(self, bench: Bench[Players], among: range) -> int:
        """The rows of a vector environment cannot be branched while they run together."""
        return (
            1
            if self.name == "dynamics" and bench.experiment.reference.width > 1
            else super().together(bench, among)
        )


def _swapped(lineup: Lineup, part: str, bench: Bench[Players]) -> Controller:
    controller = lineup.arm("model").make(bench)
    if part not in bench.kept:
        bench.kept[part] = swaps.swapped(controller, part, 1)
    assert isinstance(bench.kept[part], Replanning)
    return replace(controller, agent=bench.kept[part])


def stepping_of(experiment: Experiment) -> Stepping | None:
    """An ensemble is tested by its mean step. A history that cannot be copied would take too long."""
    stepping = experiment.model.stepping or (experiment.step_model and experiment.step_model.stepping)
    if not (stepping and experiment.model.has_unit) or (
        stepping.dynamics.filter and not stepping.dynamics.filter.splits
    ):
        return None
    return stepping


def episode_of(experiment: Experiment, case: int, actions: Array, steps: int) -> Trajectory:
    noise = experiment.own_noise(case, "episode noise")
    episode = experiment.reference.begin(experiment.case(case), steps, {} if noise is None else {0: noise})
    return episode.take(actions.copy()).trajectory()


def agreement_of(run: Trajectory, values: Floats, discount: float) -> float:
    """Rank the values against what followed. Unless the episode ends, that is alike from every step."""
    if not run.terminated.any():
        return math.nan
    return summaries.rank_correlation(values, followed(run, values, discount)[0])


@np.errstate(over="ignore", invalid="ignore")
def tested(experiment: Experiment, case: int, actions: Array, steps: int) -> Along:
    stepping, search = stepping_of(experiment), experiment.search
    assert stepping
    run, horizon, discount = episode_of(experiment, case, actions, steps), search.horizon, search.discount
    first, has_ended = max(run.steps - _MOST_STEPS, 0), bool(run.terminated.any())
    size, rng = run.steps - first, experiment.rng(case, "parts")
    ahead = np.arange(size)[:, None] + np.arange(horizon)
    plans = np.concatenate([actions[first : run.steps], experiment.baseline])[ahead]
    with stepping.begun(_starts(experiment, stepping, case, run, actions)[first:], rng) as cursor:
        nodes = [cursor.root]
        for t in range(horizon):
            nodes.append(cursor.after(nodes[-1].state, plans[:, t]))
    rewards, ends, values = (
        np.column_stack([getattr(node, name) for node in nodes[1:]])
        for name in ("rewards", "ended", "values")
    )

    def grounded(imagined: Array) -> Array:
        """Take a step from each real state and, past the episode's end, the model's own continuation."""
        return np.asarray(np.concatenate([imagined[:-1, 0], imagined[-1]])[ahead])

    def score(paid: Floats, ended: Flags, last: Floats) -> Floats:
        return np.asarray(
            total_return(paid, ended, discount) + np.where(ended.any(axis=1), 0.0, discount**horizon * last)
        )

    real_ends = (ahead >= size - 1) & has_ended
    own = np.concatenate([np.full(first, np.nan), cursor.root.values])
    realised, counts = followed(run, own, discount)
    real_rewards = np.append(run.rewards[first : run.steps], np.zeros(horizon))
    at_real = np.concatenate([cursor.root.values, values[-1]])[ahead[:, -1] + 1]
    scores = [
        score(rewards, ends, values[:, -1]),
        score(grounded(rewards), grounded(ends), at_real),
        score(grounded(rewards), real_ends, at_real),
        score(real_rewards[ahead], real_ends, at_real),
    ]
    kept = has_ended | (ahead[:, -1] + 1 < size)  # no plan passes the time limit
    errors = dict(zip(("dynamics", "ending", "reward"), -np.diff(scores, axis=0)[:, kept], strict=True))
    if not experiment.model.has_value:
        return Along(errors, math.nan)
    errors["value"] = discount**horizon * (own - realised)[np.isfinite(own) if has_ended else counts]
    return Along(errors, agreement_of(run, own, discount), not cursor.predicts_endings)


def _starts(
    experiment: Experiment, stepping: Stepping, case: int, run: Trajectory, actions: Array
) -> list[Start]:
    """Return a start for each step. A recurrent model's state moves on from each to the next."""
    if not (following := stepping.dynamics.filter):
        return [Start([seen]) for seen in run.observations[:-1]]
    live, starts = experiment.start(case), []
    live.is_live = True
    with stepping.dynamics.framework.session(
        experiment.rng(case, "parts' history"), stepping.dynamics.takes_noise
    ) as noise:
        for action, seen in zip(actions, run.observations[1:], strict=False):
            own, noise = stepping.dynamics.framework.split(noise)
            following.states([live], np.zeros(1, int), own)
            starts.append(live.frozen())
            live.actions.append(action)
            live.observations.append(observations.copy(seen))
    return starts
