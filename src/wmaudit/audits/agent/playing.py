"""An agent audit as a study: the episodes of each arm."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wmaudit.agents.black_box import Deciding
from wmaudit.agents.following import Following
from wmaudit.agents.leaks import Isolation
from wmaudit.agents.replanning import Replanning
from wmaudit.audits.agent import values
from wmaudit.audits.agent.arms import Arms
from wmaudit.audits.agent.promises import Ledger, course_of
from wmaudit.audits.agent.records import CaseResult, Collection, Played
from wmaudit.checks.conventions.noise import NORMAL
from wmaudit.checks.premises import examined
from wmaudit.core import observations
from wmaudit.core.arrays import Floats
from wmaudit.core.checks import skipped
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Checked, Route
from wmaudit.experiment.study import Pieces, Study
from wmaudit.simulators.episodes import Trajectory

_ISOLATED_CASES = 3
_SEEN_STEPS, _SEEN_FEATURES = 120, 8
_MOST_FEATURES = 400  # more are a picture, whose single numbers tell nothing


@dataclass(frozen=True)
class Playing:
    arm: str

    def __call__(self, bench: Bench[Arms], cases: range) -> list[Played]:
        return [played for played, _ in self.with_runs(bench.parts, cases)]

    def with_runs(self, arms: Arms, cases: range) -> list[tuple[Played, Trajectory]]:
        experiment, agent, ledger = arms.experiment, arms.agents[self.arm](), None
        is_audited = self.arm == arms.audited
        is_isolated = is_audited and cases[0] < _ISOLATED_CASES
        isolation = Isolation(agent) if isinstance(agent, Deciding) and is_isolated else None
        if isinstance(agent, Replanning) and self.arm.startswith("model") and not arms.why_no_promise:
            ledger = Ledger(experiment, len(cases), branches=is_audited)
            agent = replace(agent, watch=ledger.watch)
        episodes, found = experiment.whole_episodes(cases, arms.steps), []
        runs = episodes.under(agent)
        check = isolation.checked(episodes.histories) if isolation else None
        for row, (run, history) in enumerate(zip(runs, episodes.histories, strict=True)):
            if isinstance(agent, Following) and not agent.is_finite:
                run = replace(run, rewards=np.full_like(run.rewards, np.nan))
            if isinstance(agent, Deciding):
                promise, course = values.settled(experiment, agent.chosen[row], run, history)
            else:
                promise, course = (
                    ledger.settled(row, run, history) if ledger else (None, course_of(run, history))
                )
            if is_audited:
                course = replace(course, seen=_seen(experiment, run))
            earned = experiment.outcome(run), run.total(experiment.outcome.discount)
            played = Played(
                *earned, run.steps, bool(run.terminated.any()), promise, course if is_audited else None, check
            )
            found.append((played, run))
        return found


def _seen(experiment: Experiment, run: Trajectory) -> Floats | None:
    if not 0 < len(experiment.features.names) <= _MOST_FEATURES:
        return None
    steps = np.unique(np.linspace(0, run.steps, _SEEN_STEPS).astype(int))
    features = experiment.features.of(observations.stack([run.observations[step] for step in steps]))
    return np.column_stack([steps, features[:, :_SEEN_FEATURES]])


@dataclass(frozen=True)
class Recalling:
    """Episodes that an earlier audit ran, by case."""

    arm: str
    played: tuple[Played, ...]

    def __call__(self, bench: Bench[Arms], cases: range) -> list[Played]:
        # A stored run may have had more cases, which are not looked at.
        return [self.played[min(case, len(self.played) - 1)] for case in cases]


def study_of(
    collection: Collection, arms: Arms, known: Mapping[str, tuple[Played, ...]], *, checks: bool
) -> Study:
    def shared(cases: int) -> dict[Any, int]:
        # The dearest come first, so that workers finish together.
        played = {
            Playing(arm): arms.together(arm, cases)
            for arm in reversed(collection.setup.arms)
            if arm not in known
        }
        return {**played, **{Recalling(*each): cases for each in known.items()}}

    parts = (
        "Running episodes",
        collection,
        _measure,
        shared(len(collection.cases)),
        _check if checks else None,
    )
    return Study(
        *parts, survives_failures=True, outcomes=_outcomes, badness=collection.shortfall, shared_among=shared
    )


def _outcomes(record: CaseResult) -> list[float]:
    return [played.outcome for played in record.arms.values()]


def _measure(bench: Bench[Arms], case: int, played: Pieces, _: None) -> dict[str, Any]:
    routes = [Route(each.course.actions[-each.steps :]) for each in played.values() if each.course]
    return {"arms": {work.arm: each for work, each in played.items()}, "routes": routes}


def _check(experiment: Experiment) -> Checked:
    """Briefly, since no verdict rests on them. They run single plans, and a tolerance is for episodes."""
    found = examined(replace(experiment, settings=replace(experiment.settings, tolerance=None)), briefly=True)
    checks = (skipped("noise", NORMAL) if check.name == "noise" else check for check in found.checks)
    return replace(found, checks=tuple(checks))
