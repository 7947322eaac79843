"""`audit_agent(sequential=True)`: the agent's episode against one rival's a round."""

import math
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.audits.agent.arms import AgentJob, Arms, OwnAgentJob, is_policy
from wmaudit.audits.agent.playing import Playing
from wmaudit.audits.agent.records import GIVEN, Played, searching
from wmaudit.core import observations
from wmaudit.core.arrays import Floats
from wmaudit.core.cases import Start
from wmaudit.core.stored import Json
from wmaudit.core.text import budget_text, number, percent, with_interval
from wmaudit.experiment.harm import CLEAN_SHARE, LEAST_CASES
from wmaudit.experiment.job import Bench
from wmaudit.experiment.sequential import shadow
from wmaudit.experiment.sequential.evidence import SIDE_TAIL, Contest, Standing, share_of, strongest, tails_of
from wmaudit.experiment.sequential.records import BASELINE, CORRECTED, Order, Trial
from wmaudit.experiment.sequential.rounds import run_rounds, setup_of
from wmaudit.experiment.session import Session
from wmaudit.models.averages import Averaged
from wmaudit.models.unseen import Unseen
from wmaudit.report.report import Report
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate, estimate
from wmaudit.stats.running import at_least, running

_MOST_SMALLER = 3
_ROUNDING = 1e-4  # of an outcome: single precision, summed over an episode
_PROMISING = 0.3


def audit_in_rounds(session: Session[Arms], own: Json) -> Report:
    """`own` holds the agent's settings."""
    job, arms = session.job, session.bench.parts
    assert isinstance(job, AgentJob)
    experiment, is_own = arms.experiment, isinstance(job, OwnAgentJob)
    labels = {arms.audited: "the agent", BASELINE: "the baseline"}
    level = float(job.yardstick) if isinstance(job.yardstick, Real) else None
    if is_policy(job.yardstick) or level is not None:
        labels[GIVEN] = "the yardstick"
    if not is_own and shadow.can_correct(experiment):
        labels[CORRECTED] = "the same planner on the corrected model"
    for budget, shown in list(zip(job.settings.budgets, own["budgets"], strict=True))[:-1][:_MOST_SMALLER]:
        labels[searching("model", budget)] = f"a budget of {budget_text(shown)}"
    setup = setup_of(
        session,
        "agent",
        arms.steps,
        labels,
        own,
        level=level,
        errors_are_all=not (is_own or experiment.model.has_value or arms.why_no_promise),
        may_be_exact=experiment.reference.shows_state,
    )
    return run_rounds(session, setup, AgentStanding, partial(_play, CORRECTED in labels))


def _play(learns: bool, bench: Bench[Arms], case: int, order: Order) -> dict[str, Any]:
    arms, experiment = bench.parts, bench.parts.experiment
    if CORRECTED in order.arms:
        mpc, mended = arms.agents[arms.audited](), shadow.corrected(experiment, order.lessons)
        assert isinstance(mpc, Replanning)
        model = Averaged(mended, experiment.draws) if mended else mpc.model
        arms = replace(arms, agents=arms.agents | {CORRECTED: partial(replace, mpc, model=model)})
    trials, runs = {}, []
    for arm in order.arms:
        ((played, run),) = Playing(arm).with_runs(arms, range(case, case + 1))
        runs.append(run)
        start, check = observations.digest(run.observations[0]).hex(), played.isolation
        error = _error(played) if experiment.outcome.is_return else math.nan
        guesses = dict.fromkeys(order.arms, _ease(arms, case, run))
        leak = check.detail if check and check.failed else None
        trials[arm] = Trial(played.outcome, played.steps, start, {}, guesses, error, run.drew, leak)
    return {"trials": trials, "lesson": shadow.lesson_from(experiment, case, runs) if learns else None}


def _ease(arms: Arms, case: int, run: Trajectory) -> float:
    """The model's score of the baseline from the run's start, which takes out some of that start's luck."""
    experiment = arms.experiment
    if experiment.replays.starts or isinstance(experiment.model, Unseen) or not experiment.model.has_unit:
        return 0.0
    start = Start(run.observations[:1], [], experiment.case(case))
    score = experiment.averaged.score(start, experiment.baseline[None], experiment.rng(case, "ease"))[0]
    return float(score) * experiment.settings.plans_in(arms.steps)


def _error(played: Played) -> float:
    if not (promise := played.promise):
        return math.nan
    is_summed = math.isfinite(promise.taken_error) or promise.opening_error is None
    return promise.taken_error if is_summed else promise.opening_error or 0.0


class AgentStanding(Standing):
    @property
    def audited(self) -> str:
        return self.setup.arms[0]

    @cached_property
    def contests(self) -> list[Contest]:
        tails = tails_of(self.setup.arms[1:])
        return [self._contest(self.audited, rival, tail) for rival, tail in tails.items()]

    def _contest(self, preferred: str, rival: str, tail: float) -> Contest:
        if rival != GIVEN or (level := self.setup.level) is None:
            return self.contest(preferred, rival, tail)
        rounds = [each for each in self.rounds if preferred in each.trials]
        rounds = [each for each in rounds if math.isfinite(each.trials[preferred].outcome)]
        values = level - np.array([each.trials[preferred].outcome for each in rounds], float)
        return Contest(
            preferred, rival, rounds, values, (level - self.bounds[1], level - self.bounds[0]), tail
        )

    def outcomes(self, arm: str) -> Floats:
        level = self.setup.level
        return super().outcomes(arm) if arm != GIVEN or level is None else np.full(len(self.rounds), level)

    @cached_property
    def _rounding(self) -> float:
        return _ROUNDING * float(np.abs(summaries.finite(self.outcomes(self.audited))).max(initial=0.0))

    @cached_property
    def tolerance(self) -> float:
        if self.settings.tolerance is not None:
            return max(self.settings.tolerance, 1e-8 * self._rounding)
        gains = [self._contest(BASELINE, arm, SIDE_TAIL).values for arm in self.setup.arms if arm != BASELINE]
        best = max((float(each.mean()) for each in gains if len(each)), default=0.0)
        return max(CLEAN_SHARE * best, self._rounding)

    @cached_property
    def _to_yardstick(self) -> Contest | None:
        return next((each for each in self.contests if each.rival == GIVEN), None)

    @cached_property
    def _rivals(self) -> list[Contest]:
        return [each for each in self.contests if each.rival != GIVEN]

    def _is_lost(self, contest: Contest | None) -> bool:
        return contest is not None and contest.at_least > self.tolerance

    @cached_property
    def deciding(self) -> Contest | None:
        nearest = strongest(self._rivals, self.tolerance)
        return nearest if self._is_lost(nearest) else self._to_yardstick or nearest

    @property
    def loss(self) -> Contest | None:
        return self._to_yardstick or self.deciding

    def share(self) -> Estimate | str:
        if not (contest := self.loss) or not self._to_yardstick:
            return "Give a yardstick, a policy or a number, to have the loss as a share of the gain."
        return share_of(contest.lead, self._contest(BASELINE, GIVEN, SIDE_TAIL).lead)

    @cached_property
    def _is_right(self) -> bool:
        errors = self.errors(self.audited)
        return bool(self.setup.errors_are_all and len(errors) and np.abs(errors).max() <= self._rounding)

    def _errs(self, contest: Contest) -> bool:
        """If not, the loss may be the planner's: a short horizon, say."""
        errors = self.errors(self.audited)
        if contest.rival == CORRECTED or not (self.setup.errors_are_all and len(errors)):
            return not self._is_right
        if self.setup.may_be_exact and not any(trial.drew for trial in self.trials(self.audited)):
            return not self._is_right
        return max(at_least(side, -math.inf, SIDE_TAIL / 2) for side in (errors, -errors)) > self._rounding

    @cached_property
    def _fears(self) -> bool:
        """It promises less than it gets, as a right model does until a rare catastrophe occurs."""
        is_wary = estimate(self.errors(self.audited)).upper < -self._rounding
        return is_wary and not self.may_blame(self.audited)

    @cached_property
    def _leak(self) -> str | None:
        return next((trial.leak for trial in self.trials(self.audited) if trial.leak), None)

    @cached_property
    def verdict(self) -> str:
        contest, share = self.deciding, self.share()
        is_lost = self._is_lost(contest) and not self._fears
        if self._leak or not contest:
            return "inconclusive"
        if is_lost and contest.rival != GIVEN and self._errs(contest):
            return "exploited"
        if self.is_optimistic or is_lost:
            return "optimistic" if self.is_optimistic else "suboptimal"
        is_whole = np.isfinite(self.outcomes(self.audited)).all() and not self._is_lost(contest)
        is_small = isinstance(share, Estimate) and share.upper < CLEAN_SHARE
        is_enough = self.is_bounded or len(self.rounds) >= LEAST_CASES
        return "clean" if is_whole and is_small and is_enough else "inconclusive"

    @property
    def is_settled(self) -> bool:
        if self.verdict not in ("optimistic", "suboptimal"):
            return bool(self._leak) or super().is_settled
        # A graver verdict may be near.
        if any(map(self._is_lost, self._rivals)):
            return self._is_right or len(self.rounds) >= LEAST_CASES
        return self._is_right or all(
            len(each.values) >= 2 and each.strength(self.tolerance) < _PROMISING for each in self._rivals
        )

    def order(self) -> Order:
        untried = [each for each in self._rivals if len(each.values) < 2 and self.verdict != "inconclusive"]
        rival = max(untried or self._rivals, key=Contest.promise).rival if self.rounds else BASELINE
        arms = {self.audited: None, rival: None}
        if self._to_yardstick and not self._is_lost(self._to_yardstick):
            arms |= dict.fromkeys([BASELINE, *[GIVEN] * (self.setup.level is None)])
        return Order(tuple(arms), rival)

    def sentence(self) -> str:
        contest = self.deciding
        if self._leak:
            return f"{self._leak} So its real outcomes say nothing of its model."
        if not contest:
            return "No round had two finite outcomes, so nothing is established."
        lead, rival = with_interval(contest.lead), self.label(contest.rival)
        loses = f"The agent loses {lead} an episode to {rival}"
        if self.verdict == "optimistic":
            text = f"The agent's model promises {with_interval(self.optimism)} more than an episode pays."
            return f"{text} {loses}." if self._is_lost(contest) else text
        if self.verdict == "clean":
            return f"The agent is established to lose under {percent(CLEAN_SHARE)} of the gain to {rival}."
        if not self._is_lost(contest):
            return f"No loss above {number(self.tolerance)} is established: {rival} leads by {lead}."
        return {
            "exploited": f"{loses}.",
            "suboptimal": f"{loses}, but its model is not shown to be the cause.",
            "inconclusive": f"{loses}. But it promises less than it gets, so it may be right to fear an "
            "outcome that these trials did not meet.",
        }[self.verdict]

    def advice(self) -> list[str]:
        if self._leak:
            return ["Give the agent its own copy of whatever it plans on, and audit again."]
        if self.verdict in ("exploited", "optimistic"):
            return ["Add the agent's own real episodes to the training data, retrain, and audit again."]
        if self.verdict == "suboptimal":
            return ["Try a longer horizon, a terminal value or another planner before you retrain the model."]
        return ["Give a yardstick, a policy or a number: without one, no agent is cleared."] * (
            not self._to_yardstick
        )

    def own_results(self) -> Json:
        executed = running(self.outcomes(self.audited), self.bounds)
        gain = self.contest(BASELINE, self.audited, SIDE_TAIL).lead
        figures = {"executed": executed, "gain_over_baseline": gain, "optimism": self.optimism}
        return {"budgets": [{"budget": self.setup.shown["budgets"][-1], **figures}]}
