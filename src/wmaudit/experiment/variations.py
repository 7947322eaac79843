"""The same model under more search, other horizons and other samplers. No verdict rests on these arms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from wmaudit.agents.black_box import BlackBoxAgent
from wmaudit.agents.replanning import Replanning
from wmaudit.core.text import budget_text, count
from wmaudit.experiment import learning, lookahead
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.comparisons import Comparison
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import Records
from wmaudit.experiment.session import Session
from wmaudit.judge.claims import Claim, Tested, test
from wmaudit.judge.harm import Scale
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.safety import Safety
from wmaudit.planners import CEM, ICEM, MPPI, PUCT, GradientAscent
from wmaudit.planners.base import Planner
from wmaudit.planners.detours import WithDetours
from wmaudit.planners.iterative import InRounds
from wmaudit.planners.search import MOST_BUDGET
from wmaudit.planners.shooting import Shooting
from wmaudit.results.causes import Gain
from wmaudit.stats import summaries

_TIMES = 4  # the budget, a sampler's setting, or the furthest horizon
_LOOKS = 8, 32  # cases. Only a change that gains on the first meets the others
_LEAST_CASES = 4
_MORE, _DETOURS = "a budget of", "and a search for detours"
_NARROW = 0.15  # of the box: a sampler with less noise is also tried with more


@dataclass(frozen=True)
class Variation:
    part: Literal["search", "horizon"]
    change: str
    budget: float | None = None
    horizon: int | None = None
    planner: Planner | None = None
    every: int | None = None


class _Varied(Arm):
    def together(self, bench: Bench[Any], among: range) -> int:
        """Its few cases are not halved, since the workers have other arms to share."""
        return min(super().together(bench, range(among.start, among.stop + len(among))), len(among))


def _samplers(planner: Planner, is_continuous: bool) -> Iterator[Planner]:
    if isinstance(planner, InRounds) and is_continuous:
        factor = 1 / _TIMES if planner.deviation > _NARROW else _TIMES
        yield replace(planner, deviation=round(planner.deviation * factor, 6))
    if isinstance(planner, MPPI) and planner.temperature:
        yield replace(planner, temperature=None)
    if isinstance(planner, InRounds | Shooting) and not isinstance(planner, ICEM if is_continuous else CEM):
        yield ICEM() if is_continuous else CEM()
    if isinstance(planner, PUCT):
        yield replace(planner, exploration=_TIMES * planner.exploration or PUCT.exploration)
    if isinstance(planner, GradientAscent):
        yield replace(planner, step_size=planner.step_size / _TIMES)


def _variations(experiment: Experiment, lineup: Lineup, is_sound: bool) -> Iterator[Variation]:
    """Yield the changes to try. Tuning a sampler to a model that is at fault would only dodge its errors."""
    budget, horizon, planner = lineup.given(lineup.budgets[-1]), experiment.search.horizon, experiment.planner
    if not budget or not experiment.planner_scores or _TIMES * budget > MOST_BUDGET:
        return
    more = f"{_MORE} {budget_text(_TIMES * budget)}"
    yield Variation("search", more, budget=_TIMES * budget)
    if lineup.own_budgets:
        return
    samplers = [*_samplers(planner, experiment.space.is_continuous)] if is_sound else []
    yield from (Variation("search", f"the planner `{other.name}`", planner=other) for other in samplers)
    if lineup.is_one_plan or not experiment.takes_shorter_plans:
        return
    for other in max(horizon // 3, lineup.every), min(2 * horizon, lineup.steps):
        if min(other, lineup.steps) != min(horizon, lineup.steps):
            yield Variation("horizon", f"a horizon of {count(other, 'step')}", horizon=other)
    if is_sound and (far := min(_TIMES * horizon, lineup.steps)) > horizon and experiment.model.stepping:
        change = f"a horizon of {count(far, 'step')} {_DETOURS}"
        yield Variation("horizon", change, horizon=far, planner=WithDetours(planner), every=horizon)


def _controller(lineup: Lineup, variation: Variation, bench: Bench[Players]) -> Controller:
    controller = lineup.arm("model").make(bench)
    agent: Any = controller.agent
    assert isinstance(agent, Replanning | BlackBoxAgent)
    changes: dict[str, Any] = {name: vars(variation)[name] for name in ("budget", "planner", "every")}
    if (horizon := variation.horizon) and isinstance(agent, Replanning):
        changes["space"] = replace(agent.space, horizon=horizon)
        changes["baseline"] = agent.baseline[np.arange(horizon) % len(agent.baseline)]
    return replace(controller, agent=replace(agent, **{k: v for k, v in changes.items() if v is not None}))


def _better_model(session: Session[Players], compared: Comparison, verdict: str) -> Arm | None:
    """Return the arm that gives the model's part. Beside a yardstick that was given, none has run yet."""
    lineup, experiment = compared.lineup, session.bench.parts.experiments[compared.lineup.planner]
    for arm in lineup.arm("reference"), lineup.arm("corrected"):
        if arm.name in compared.outcomes.arms:
            return arm
    if compared.against != "given" or lineup.own_budgets or verdict == "clean":
        return None
    if not lookahead.obstacle(experiment):
        cost = lineup.arm("reference").cost(session.bench)
        is_cheap = cost.effort * _LOOKS[-1] <= lookahead.MOST_REFERENCE_STEPS
        if is_cheap and session.fitting(cost.real_steps, 0.5) >= _LOOKS[-1]:
            return lineup.arm("reference")
    if not learning.is_cheap_rival(experiment):
        return None
    return lineup.arm(
        "corrected", identified=learning.in_rounds(session, lineup.arm("model"), learning.EPISODES)[0]
    )


def _scale_of_planners(compared: Comparison) -> Scale:
    """Beside a baseline that fails badly, the default tolerance may hide the whole cost that is left.

    A change of planner is then judged against that cost, which is all that it could gain.
    """
    real, scale = compared.signal("real"), compared.scale
    is_hidden = np.all(summaries.finite(real) <= 0) and 0 < -summaries.mean(real) < _TIMES * scale.tolerance
    return (
        Scale.of([-real], real, None) if is_hidden and compared.outcomes.criteria.tolerance is None else scale
    )


def gains_in(session: Session[Players], compared: Comparison, verdict: str) -> list[Gain]:
    """Measure what a better model and each change of planner gain."""
    lineup, outcomes, scale = compared.lineup, compared.outcomes, compared.scale
    of_planners = _scale_of_planners(compared)
    experiment, cases = session.bench.parts.experiments[lineup.planner], max(outcomes.rows) + 1
    if cases < _LEAST_CASES:
        return []
    arms: dict[Arm, tuple[Any, str]] = {
        _Varied(varied.change, "rival", partial(_controller, lineup, varied)): (varied.part, varied.change)
        for varied in _variations(experiment, lineup, verdict != "exploited")
    }
    if better := _better_model(session, compared, verdict):
        arms = {better: ("model", compared.labels[better.name])} | arms
    played = {arm: Records() for arm in arms if arm.name not in outcomes.arms}

    def claim(arm: Arm) -> Claim:
        own = {record.case: record.episodes for record in played[arm].finished} if arm in played else {}
        both = Outcomes(
            {case: {**row, **own.get(case, {})} for case, row in outcomes.rows.items()}, outcomes.criteria
        )
        # One that fails, blows up or breaks a constraint in some cases gains nothing by the others.
        is_void = (
            (arm in played and played[arm].failed)
            or both.blown_up(arm.name)
            or Safety.of(both).breaks(arm.name)
        )
        sample = both.lead(arm.name, lineup.audited) * (np.nan if is_void else 1.0)
        by = scale if arm is better else of_planners
        return Claim("aside", arms[arm][0], lineup.audited, arm.name, sample, by.threshold, by.floor)

    tested: dict[Arm, Tested] = {}
    # Beside a loss that is the model's, a small gain is not worth more cases.
    least = summaries.mean(compared.harm.losses) / _TIMES if verdict == "exploited" else 0.0
    for look in min(_LOOKS[0], max(cases // _TIMES, _LEAST_CASES)), _LOOKS[1]:
        # More search goes on if it gains, and so does the best of the samplers and of the horizons.
        ranked = sorted(tested, key=lambda arm: np.nan_to_num(tested[arm].mean, nan=-np.inf))
        best = {
            (arms[arm][0], arm.name.startswith(_MORE)): arm
            for arm in ranked
            if tested[arm].is_promising and tested[arm].mean > least
        }
        for arm in played:
            # A search for detours is dear, and no user's own. It runs if no plain horizon gains.
            earlier = (claim(other) for other in played if arms[other][0] == "horizon" and played[other])
            if (
                not tested
                and arm.name.endswith(_DETOURS)
                and any(summaries.mean(one.sample) > one.threshold for one in earlier)
            ):
                continue
            if not tested or (arm in best.values() and not tested[arm].is_established):
                work = round_of("Trying other planners", session.bench, [arm], range(min(look, cases)))
                with session.optional("some of the other planners that look for the cause", share=0.5):
                    session.measure(replace(work, folder=""), played[arm])
        criteria = outcomes.criteria.but(looks=len(_LOOKS) + 1)
        tested = dict(zip(arms, test([*map(claim, arms)], criteria), strict=True))
    return [
        Gain(
            part=arms[arm][0],
            change=arms[arm][1],
            gain=outcomes.criteria.mean(found.claim.sample, found.claim.floor),
            cases=found.cases,
            established=found.is_established,
            is_offered=not arm.name.endswith(_DETOURS),
        )
        for arm, found in tested.items()
        if found.cases > 1
    ]
