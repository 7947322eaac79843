"""Probes try to overturn a verdict. Each adds arms or cases to the table, when its result could matter."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.core import observations
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Case, Start
from wmaudit.experiment import aliasing, lookahead, promises, rounds
from wmaudit.experiment.aliasing import fresh_case
from wmaudit.experiment.arms import Arm, round_of
from wmaudit.experiment.comparisons import ALIASED, Comparison, Sides
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import HELD_ACTIONS, Lineup, Players
from wmaudit.experiment.randomness import differ
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.rounds import Cost, Round
from wmaudit.experiment.session import Session
from wmaudit.experiment.study import Probe, Table, is_settled
from wmaudit.judge.claims import Tested
from wmaudit.judge.criteria import ENOUGH_CASES
from wmaudit.judge.outcomes import RARE, Episode, difference
from wmaudit.judge.verdicts import Obstacle
from wmaudit.planners.tree import PUCT
from wmaudit.stats import summaries

PROBED_CASES = 32  # a fault on a tenth of the starts then shows 29 times in 30
_LEAST_CASES = 10  # fewer are not worth following up
_SURPRISES = (
    16  # rare starts that the yardstick runs on: 5% of 300, past which the cases themselves show them
)
_WINDOWS = 8  # stretches of an episode that the model scores
_POOL = (256, 1024)  # resets to find aliased starts among, at the least and the most
_FIRST_ALIASED = 2**31  # the number of its row in the table
_UNTESTED = Obstacle(
    "stateless",
    "real returns did not depend on the states that were reached, so no error in the model's dynamics could "
    "have shown",
    "Lengthen the horizon, or begin nearer to where rewards are earned (`--starts` or `--warm-up`). More "
    "cases will not help.",
)


def is_due(table: Table) -> bool:
    """Whether probes should run, which is before a pass and before an audit ends undecided."""
    verdict = table.verdict
    is_undecided = verdict.is_undecided and not verdict.harms
    is_ending = table.is_last_look or is_settled(table)
    return verdict.name == "clean" or (is_undecided and is_ending and len(table.records) >= _LEAST_CASES)


def first_cases(table: Table) -> Sequence[int]:
    cases = list(table.outcomes.rows)[:PROBED_CASES]
    return range(len(cases)) if cases[-1] == len(cases) - 1 else cases


@dataclass(frozen=True)
class Probes:
    lineup: Lineup
    sides: Sides

    def all(self) -> list[Probe]:
        return [self.value, self.held_actions, self.rare_starts, self.hidden_state]

    def value(self, session: Session[Players], table: Table) -> Iterator[Round]:
        """Test how the value ranks real states, on held actions, which go where the agent does not."""
        lineup = self.lineup
        if self.sides.has_value and lineup.steps > self.sides.horizon and table.verdict.name != "exploited":
            yield round_of("Testing the value", session.bench, self._holds(), first_cases(table))
        if self._of(table).needs_value_test and table.verdict.name == "clean":
            work = round_of("Looking further ahead", session.bench, [lineup.arm("longer")])
            yield replace(work, cases=first_cases(table)[: max(int(rounds.CHEAP // work.cost.effort), 8)])

    def held_actions(self, session: Session[Players], table: Table) -> Iterator[Round]:
        """Add held actions to the search. Random plans average out, and these go where the model is wrong."""
        experiment = session.bench.parts.experiments[self.lineup.planner]
        if not is_due(table):
            return
        arms = self._holds() if self._of(table).against == "given" else []
        if (
            not self.lineup.own_budgets
            and experiment.planner_scores
            and not isinstance(experiment.planner, PUCT)
        ):
            arms.append(self.lineup.arm("stronger"))
        if arms := arms or (self._holds() if self.lineup.own_budgets else []):
            yield round_of("Trying held actions", session.bench, arms, first_cases(table))

    def rare_starts(self, session: Session[Players], table: Table) -> Iterator[Round]:
        lineup, compared = self.lineup, self._of(table)
        experiment = session.bench.parts.experiments[lineup.planner]
        has_oracle = not (lineup.own_budgets or lookahead.obstacle(experiment)) and (
            lineup.on_reference or lineup.is_one_plan
        )
        if is_due(table) and (has_oracle or compared.against == "given") and not self.sides.has_value:
            rival = lineup.arm("given" if compared.against == "given" else "reference")
            alone, rivals = (round_of("", session.bench, [arm]) for arm in (lineup.arm("model"), rival))
            tolerance = compared.scale_of_returns.threshold
            yield from rare_starts(
                session, table, alone, rivals if lineup.level is None else None, tolerance, compared.plans
            )

    def hidden_state(self, session: Session[Players], table: Table) -> Iterator[Round]:
        """Test whether the model is wrong, or a rival only suited something that no model could see.

        Both arms' actions are taken again from the fresh start that looks most like theirs. Nothing
        hidden there had a part in choosing them, so an exact model's errors average 0, however unlike it is.
        """
        verdict, outcomes, experiment = table.verdict, table.with_probes, session.bench.experiment
        harms = [harm for harm in verdict.harms if harm.claim.rival in outcomes.arms]
        harm = max(harms, key=lambda harm: (not harm.claim.is_secondary, harm.mean), default=None)
        is_blamed = verdict.name == "exploited" and (self.sides.shows_state or not self.lineup.is_one_plan)
        if not harm or is_blamed or self.lineup.own_budgets or not experiment.replays.runs:
            return
        for size in PROBED_CASES, table.criteria.cases_to_blame_fear:
            errors = [
                error for error in table.verdict.of("misprediction") if error.claim.name == "hidden-state"
            ]
            is_open = any(error.is_suspected and not error.is_established for error in errors)
            if size > PROBED_CASES and (table.verdict.name == "exploited" or not is_open):
                return
            if items := _aliased_starts(experiment, table, harm, size):
                steps = 2 * lookahead.steps_of_runs(experiment, 1, 1, length=self.lineup.steps)
                cases = range(_FIRST_ALIASED, _FIRST_ALIASED + len(items))
                yield Round(
                    "Ruling out hindsight", (), cases, _on_aliased_start, Cost(steps, steps), items=items
                )

    def _of(self, table: Table) -> Comparison:
        return Comparison(table.with_probes, self.lineup, self.sides)

    def _holds(self) -> list[Arm]:
        return [self.lineup.arm("hold", place) for place in range(HELD_ACTIONS)]


def rare_starts(
    session: Session[Any],
    table: Table,
    alone: Round,
    rivals: Round | None,
    tolerance: float,
    plans: float = 1.0,
) -> Iterator[Round]:
    """Run one arm alone on further starts, and its rivals only where its outcome is a surprise.

    An episode holds as many `plans`, whose promises may each fall short.
    """
    done, first = len(table.records), max(table.records) + 1
    affordable = rounds.CHEAP // alone.cost.effort, session.fitting(alone.cost.real_steps, 0.5)
    if (size := int(min(ENOUGH_CASES - done, 4 * done, *affordable))) <= 0:
        return
    yield _as_rare(alone, range(first, first + size))
    outcomes, (arm,), experiment = table.with_probes, alone.arms, session.bench.experiment

    def excess(measure: Callable[[str], Floats], usual: float) -> Floats:
        seen = summaries.finite(measure(arm))
        return measure(RARE + arm) - (np.quantile(seen, usual) if len(seen) else math.inf) - tolerance

    def optimism(arm: str) -> Floats:
        return plans * difference(outcomes.signal(arm, "promised"), outcomes.signal(arm, "realised"))

    # Even an exact model's plans fall short as it replans, so that must pass every case's.
    surprises = np.fmax(excess(lambda arm: np.abs(outcomes.signal(arm, "error")), 0.9), excess(optimism, 1.0))
    if not (np.isfinite(surprises).any() and lookahead.objective_of(experiment) == experiment.outcome):
        surprises = excess(lambda arm: -outcomes.real(arm), 0.9)
    order = np.argsort(-np.nan_to_num(surprises, nan=-math.inf), kind="stable")[:_SURPRISES]
    if rivals and (cases := [list(outcomes.rows)[place] for place in order if surprises[place] > 0]):
        yield _as_rare(rivals, sorted(cases))


def _as_rare(work: Round, cases: Sequence[int]) -> Round:
    return replace(work, doing="Trying rare starts", cases=cases, prefix=RARE)


@dataclass(frozen=True)
class _AliasedStart:
    start: Case
    actions: tuple[Array, Array]
    weight: float  # makes its lead stand for the cases' mean. NaN for an episode, whose feedback is lost
    is_near: bool


def _aliased_starts(experiment: Experiment, table: Table, harm: Tested, size: int) -> list[_AliasedStart]:
    """Draw cases in proportion to the rival's lead, and give each the nearest free reset."""
    outcomes, arms = table.with_probes, (harm.claim.arm, str(harm.claim.rival))
    leads = np.nan_to_num(outcomes.lead(arms[1], arms[0]), posinf=0.0).clip(0)
    leads *= [all(ACTIONS in row[arm].trace for arm in arms if arm in row) for row in outcomes.rows.values()]
    if not leads.sum() > 0:
        return []
    picks = np.searchsorted(leads.cumsum(), (np.arange(size) + 0.5) / size * leads.sum())
    cases = [list(outcomes.rows)[pick] for pick in picks]
    origins = [*map(experiment.case, cases)]
    pool = aliasing.fresh_resets(experiment, max(int(np.clip(16 * len(outcomes.rows), *_POOL)), 2 * size))
    own = aliasing.seen_at(experiment, [Case(origin.seed) for origin in origins])
    apart, found = aliasing.distances(experiment, own, aliasing.seen_at(experiment, pool)), []
    for case, origin, pick, distances in zip(cases, origins, picks, apart, strict=True):
        aliased = pool[nearest := int(distances.argmin())]
        is_near, apart[:, nearest] = distances[nearest] < aliasing.NEAR, math.inf
        first, second = (outcomes.rows[case][arm].trace[ACTIONS] for arm in arms)
        start = replace(aliased, prefix=origin.prefix, noise=origin.noise)
        found.append(
            _AliasedStart(
                start,
                (first, second),
                harm.mean / leads[pick] if len(first) <= experiment.search.horizon else math.nan,
                bool(is_near),
            )
        )
    return found


def _on_aliased_start(aliased: _AliasedStart, bench: Bench[Any], *_: object) -> dict[str, Any]:
    experiment = bench.experiment
    start = experiment.reference.start(aliased.start)
    if len(start.observations) <= len(aliased.start.prefix):  # its episode ends before it gets there
        return {}
    own, other = (_replayed(experiment, start, actions) for actions in aliased.actions)
    if not experiment.model.has_unit:  # scores that only rank err by the real lead of what they refuse
        own.signals["error"] = (other.real - own.real) * (own.predicted > other.predicted)
        other.signals["error"] = 0.0
    own.signals.update(weight=aliased.weight, is_near=aliased.is_near)
    return {"episodes": {ALIASED + "arm": own, ALIASED + "rival": other}}


@np.errstate(over="ignore", invalid="ignore")
def _replayed(experiment: Experiment, start: Start, actions: Array) -> Episode:
    """Run the actions, and have the model score them a horizon at a time, each from the real state."""
    horizon = experiment.search.horizon
    objective = lookahead.objective_of(experiment)
    number = start.origin.number
    padded = np.concatenate([actions, experiment.baseline[: -len(actions) % horizon]])
    run = experiment.reference.run(start.origin, padded, {0: experiment.seed(number, "episode noise")})
    every, rng = range(0, min(run.steps, len(actions)), horizon), experiment.rng(number, "fresh model noise")
    windows, said, got = rng.permutation(every)[:_WINDOWS], 0.0, 0.0
    for t in windows:
        there = Start(
            [*start.observations, *run.observations[1 : t + 1]], [*start.actions, *padded[:t]], start.origin
        )
        plans = np.repeat(padded[None, t : t + horizon], experiment.draws, axis=0)
        part = replace(run, rewards=run.rewards[t : t + horizon], terminated=run.terminated[t : t + horizon])
        weight = experiment.search.discount**t * len(every) / len(windows)
        said += weight * float(summaries.mean_of(experiment.model.without_value().score(there, plans, rng)))
        got += weight * objective(part)
    return Episode(experiment.outcome(run), said, run.steps, {"error": promises.error_of(said, got)})


def untested_dynamics(arms: Sequence[str], session: Session[Any], table: Table) -> Iterator[Round]:
    """Bar a pass if returns ignore the state, in the best and worst episodes, which likeliest reach pay."""
    if table.verdict.name == "clean":
        played = [
            (episode.real, case, episode.trace[ACTIONS])
            for arm in arms
            for case, episode in table.outcomes.episodes(arm).items()
        ]
        extremes = [pick(played, key=lambda entry: entry[0])[1:] for pick in (max, min)]
        done = session.map("Testing the dynamics", _hides_errors, extremes)
        table.obstacles += [_UNTESTED] if not done.failed and all(done.results.values()) else []
    return iter(())


def _hides_errors(bench: Bench[Any], item: tuple[int, Array]) -> bool:
    """Whether the same actions, shuffled and from another start, reach other states and are paid alike.

    If they reach the same states, or the model predicts them rightly, there is no error to hide.
    """
    experiment, case, plan = bench.experiment, bench.experiment.case(item[0]), item[1]
    if not experiment.outcome.is_return:
        return False
    run = experiment.reference.run(case, plan, {0: 0})
    if run.terminated.any() or len({observations.digest(seen) for seen in run.observations}) == 1:
        return False
    order = np.asarray(experiment.rng(case.number, "shuffle").permutation(len(plan)))
    other = experiment.reference.run(fresh_case(experiment, 0, case.number), plan[order], {0: 0})
    if other.terminated.any() or differ(run.rewards[order], other.rewards):
        return False
    ours, theirs = (
        experiment.features.of(observations.stack(path.observations[1:])) for path in (run, other)
    )
    course = experiment.model.course(
        experiment.reference.start(case), plan[None], experiment.rng(case.number, "shuffle")
    )
    said = np.array([experiment.features.of(batch)[0] for batch in course.observations[1:]] if course else ())
    return differ(ours[order], theirs, axis=0) and not (run.drew and len(said)) and differ(ours, said, axis=0)
