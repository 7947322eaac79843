"""Whether a repair pays: the same search on the mended model and on the model as it is, on fresh cases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.agents.base import RealEpisodes
from wmaudit.agents.replanning import Replanning
from wmaudit.core.arrays import Floats
from wmaudit.core.errors import InputError
from wmaudit.core.repairs import Proof, Repair, repaired
from wmaudit.core.stored import plain
from wmaudit.experiment.errands import only_piece
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Records
from wmaudit.experiment.resuming import digest
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Settings
from wmaudit.results.figures import undefined, with_reasons
from wmaudit.stats.intervals import estimate

FIRST_CASE = 3_000_000  # nothing else uses these
MOST_CASES = 30

_NAME = "proof"
_ROW_BY_ROW_BUDGET = 128

Gains = Callable[[Repair, range], tuple[Floats, int]]  # in each case; and the real episodes that it took
# (the bench, an experiment with either model) -> where to run, the agent, and whether episodes are whole
Planning = Callable[[Bench[Any], Experiment], tuple[Experiment, Replanning, bool]]


def prove(session: Session[Any], records: Records[Any], gains: Gains, spread: float, reach: float) -> None:
    """It is kept in `records`. No verdict rests on it, so it takes no share of the error rate."""
    repair, settings = records.repair, session.job.settings
    if not (repair and repair.mends):
        return
    cases = range(FIRST_CASE, FIRST_CASE + min(settings.cases, MOST_CASES))
    try:
        if len(cases) < 2:
            raise InputError("One case gives no interval.")
        found, episodes = gains(repair, cases)
        figure = plain(with_reasons(estimate(found, spread=spread, reach=reach)))
        proof = Proof(figure, int(np.isfinite(found).sum()), episodes)
    except InputError as error:
        proof = Proof(undefined(f"The repaired model was not tried. {error}"))
    records.proof = replace(proof, made_for=_purpose(repair, settings))
    if records.store:
        records.store.write(_NAME, records.proof)


def proof_in(records: Records[Any], settings: Settings) -> Proof | None:
    repair = records.repair
    proof = records.proof or (records.store and records.store.read(_NAME, Proof))
    return proof if repair and proof and proof.made_for == _purpose(repair, settings) else None


def by_planning(
    session: Session[Any], planning: Planning, repair: Repair, cases: range
) -> tuple[Floats, int]:
    experiment, agent, _ = planning(session.bench, session.bench.experiment)
    if not experiment.planner_scores:
        raise InputError("The planner never calls the score function.")
    session.warm_up(cases, survives_failures=True)
    work = _Trying(planning, repair.code, _ROW_BY_ROW_BUDGET if repair.is_slow else agent.budget)
    size = (
        1
        if repair.is_slow
        else min(experiment.episodes_in_a_batch(agent.budget, agent.steps), MOST_CASES // 2)
    )
    done = session.each("Planning on the repaired model", only_piece, cases, {work: size})
    if not done.results:
        raise InputError(done.failures()[0]["message"])
    gains = [gain for place, gain in done.results.items() if cases[place] not in session.lost]
    return np.array(gains), 2 * len(gains) * len(_noises(experiment, agent))


@dataclass(frozen=True)
class _Trying:
    planning: Planning
    code: str
    most_budget: int

    def __call__(self, bench: Bench[Any], places: range) -> list[float]:
        if self not in bench.kept:
            mended = bench.experiment.with_model(repaired(bench.experiment.source, self.code))
            bench.kept[self] = [self.planning(bench, each) for each in (mended, bench.experiment)]
        cases = [FIRST_CASE + place for place in places]
        after, before = (self._earned(cases, *side) for side in bench.kept[self])
        return [ours - theirs for ours, theirs in zip(after, before, strict=True)]

    def _earned(
        self, cases: Sequence[int], experiment: Experiment, agent: Replanning, are_whole: bool
    ) -> list[float]:
        agent = replace(agent, budget=min(agent.budget, self.most_budget))
        begun: Callable[..., RealEpisodes] = experiment.whole_episodes if are_whole else experiment.episodes
        runs = [begun(cases, agent.steps, noise).under(agent) for noise in _noises(experiment, agent)]
        return [sum(map(experiment.outcome, own)) / len(own) for own in zip(*runs, strict=True)]


def _noises(experiment: Experiment, agent: Replanning) -> list[str]:
    """Repeats of a single plan cost no further search."""
    return experiment.noise_purposes("episode noise")[: None if agent.every >= agent.steps else 1]


def _purpose(repair: Repair, settings: Settings) -> str:
    return digest((repair.code, settings))
