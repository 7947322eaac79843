"""`audit_planner(sequential=True)`: the chosen plan against one rival plan a round."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wmaudit.agents.base import RealEpisodes, Routine
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.stored import Json
from wmaudit.core.text import budget_text, number, with_interval
from wmaudit.experiment import claims
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.sequential import shadow
from wmaudit.experiment.sequential.evidence import Contest, Standing, strongest, tails_of
from wmaudit.experiment.sequential.playing import digest_of
from wmaudit.experiment.sequential.records import BASELINE, CORRECTED, Order, Round, Trial
from wmaudit.experiment.sequential.rounds import run_rounds, setup_of
from wmaudit.experiment.session import Session
from wmaudit.models.averages import Averaged
from wmaudit.report.report import Report
from wmaudit.simulators.episodes import Trajectory
from wmaudit.stats import summaries
from wmaudit.stats.intervals import ALPHA
from wmaudit.stats.running import running

_CHOSEN = "chosen"
_ANY = "any"
_SMALLER = "budget "
_MOST_SMALLER = 3
_PROBES = 64
_CAP = 8  # tolerances: the most that one round counts for, where the start is not known to settle the outcome
_LEAST_MISSES = 4
_EXPLAINED = 0.5  # of the model's error


def audit_in_rounds(session: Session[list[Experiment]]) -> Report:
    experiment = session.bench.parts[0]
    settings, model = experiment.settings, experiment.model
    labels = {_CHOSEN: "the chosen plan", BASELINE: "the baseline plan"}
    if shadow.can_correct(experiment):
        labels[CORRECTED] = "the corrected model's plan"
    for budget in settings.budgets[:-1][:_MOST_SMALLER]:
        labels[f"{_SMALLER}{budget}"] = f"the plan from a budget of {budget_text(budget)}"
    shown = {"model": model.name, "planner": experiment.planner.name, "unit": model.has_unit}
    shown |= {"horizon": settings.horizon, "budgets": settings.budgets}
    session.resume("planner", planner=[experiment.planner.name])
    may_be_exact = (
        experiment.replays.starts and experiment.reference.shows_state and not experiment.model_draws
    )
    setup = setup_of(
        session,
        "planner",
        settings.horizon,
        labels,
        shown,
        has_unit=model.has_unit,
        may_be_exact=may_be_exact,
        model_draws=experiment.model_draws,
    )
    return run_rounds(session, setup, PlanStanding, _play)


@dataclass(frozen=True)
class _Choice:
    """By arm, from one start. A rival that is not worth a trial has the chosen plan."""

    plans: dict[str, Array]
    predicted: dict[str, float]
    guesses: dict[str, float]
    is_offered: bool


def _choice(experiment: Experiment, case: int, start: Start, rival: str, fixed: Averaged | None) -> _Choice:
    search = experiment.replanning(experiment.settings.horizon)

    def plan(**changes: Any) -> Array:
        rng = experiment.rng(case, "search noise")
        return np.asarray(replace(search, **changes).plans(0, [start], experiment.baseline[None, :0], rng)[0])

    chosen = plan()
    if rival == CORRECTED:
        other = plan(model=fixed) if fixed else chosen
    else:
        other = experiment.baseline if rival == BASELINE else plan(budget=int(rival.removeprefix(_SMALLER)))
    both, arms = np.stack([chosen, other]), (_CHOSEN, rival)
    predicted = experiment.averaged.score(start, both, experiment.rng(case, "fresh scores"))
    guesses = fixed.score(start, both, experiment.rng(case, "fresh scores")) if fixed else predicted
    # A plan that the model itself prefers shows a weak search, and not a wrong model.
    is_offered = bool(predicted[0] > predicted[1] and (rival != CORRECTED or guesses[1] > guesses[0]))
    rows = [0, int(is_offered)]
    by_arm = (dict(zip(arms, each[rows].tolist(), strict=True)) for each in (predicted, guesses))
    return _Choice(dict(zip(arms, both[rows], strict=True)), next(by_arm), next(by_arm), is_offered)


def _play(bench: Bench[list[Experiment]], case: int, order: Order) -> dict[str, Any]:
    experiment, rival = bench.parts[0], order.rival or BASELINE
    mended = shadow.corrected(experiment, order.lessons)
    fixed = Averaged(mended, experiment.draws) if mended else None
    choices: dict[str, _Choice] = {}
    trials: dict[str, Trial] = {}
    runs: list[Trajectory] = []
    for arm in order.arms:
        episodes = _episode(experiment, case)
        start = episodes.histories[0].frozen()
        if (key := digest_of(start)) not in choices:
            choices[key] = _choice(experiment, case, start, rival, fixed)
        choice = choices[key]
        is_alone = experiment.replays.starts and not (choice.is_offered or trials)
        arm = _CHOSEN if is_alone else arm
        runs.append(run := episodes.under(Routine(choice.plans[arm]))[0])
        outcome = experiment.outcome(run)
        error = _promised(experiment, case, start, choice, arm) - outcome
        trials[arm] = Trial(
            outcome, run.steps, key, choice.predicted, choice.guesses, error, run.drew, plan=choice.plans[arm]
        )
        if is_alone:
            break
    rng = experiment.rng(case, "probes")
    probes = experiment.averaged.score(start, experiment.space.sample(rng, _PROBES), rng)
    lesson = shadow.lesson_from(experiment, case, runs) if shadow.can_correct(experiment) else None
    return {"trials": trials, "deviations": claims.deviations_of(probes), "lesson": lesson}


def _episode(experiment: Experiment, case: int) -> RealEpisodes:
    noise = experiment.own_noise(case, "episode noise")
    return RealEpisodes([experiment.reference], [experiment.case(case)], [noise], experiment.settings.horizon)


def _promised(experiment: Experiment, case: int, start: Start, choice: _Choice, arm: str) -> float:
    """For the plan's own steps, without any value beyond them."""
    if not experiment.model.has_unit:
        return math.nan
    if not experiment.model.has_value:
        return choice.predicted[arm]
    plan, rng = choice.plans[arm][None], experiment.rng(case, "fresh scores")
    return choice.predicted[arm] - float(experiment.averaged.terminal_value(start, plan, rng)[0])


class PlanStanding(Standing):
    @property
    def audited(self) -> str:
        return _CHOSEN

    @cached_property
    def _is_exact(self) -> bool:
        """One run of a plan is then its value."""
        trials = [list(each.trials.values()) for each in self.rounds]
        repeats = all(not trial.drew and trial.start == each[0].start for each in trials for trial in each)
        if self.setup.may_be_exact or not (repeats and self.setup.starts_repeat and self._is_foreseeable):
            return self.setup.may_be_exact and repeats
        # Luck that is hidden adds no more to the loss than it does to the corrected model's error.
        return len(self._misses) >= _LEAST_MISSES and self._misses[:, 1].mean() < self.tolerance

    @cached_property
    def _misses(self) -> Floats:
        """[trial, model or corrected model]: the size of each error, in the later half of the trials."""
        trials = [(arm, trial) for each in self.rounds for arm, trial in each.trials.items()]
        lately = trials[len(trials) // 2 :]
        return np.abs([(each.error, each.guesses[arm] - each.outcome) for arm, each in lately])

    @cached_property
    def _by_rival(self) -> list[Contest]:
        contests = []
        for rival, tail in tails_of(self.setup.arms[1:], ALPHA / 2).items():
            contest = self.contest(_CHOSEN, rival, tail)
            turns = [each for each in self.rounds if each.rival == rival]
            if self.is_bounded:  # every turn counts, so that the limits are exact
                leads = np.array([_lead(each) for each in turns], float)
                contests.append(replace(contest, rounds=turns, values=np.nan_to_num(leads)))
            else:
                contests.append(replace(contest, sat_out=sum(rival not in each.trials for each in turns)))
        return contests

    @cached_property
    def _is_foreseeable(self) -> bool:
        """The model's errors are not luck: lately, its corrected form has foreseen them."""
        drew = any(trial.drew for each in self.rounds for trial in each.trials.values())
        if drew or self.setup.model_draws or CORRECTED not in self.setup.arms or not self.rounds:
            return False
        before, after = np.median(self._misses, axis=0)
        # A right model that fears a rare catastrophe never overrates its pick.
        return bool(after < _EXPLAINED * before and np.sum(self.errors(_CHOSEN) > self.tolerance) >= 2)

    @cached_property
    def _inversions(self) -> Contest | None:
        """A lower bound on the rival's mean lead, where a start at which it trails counts as 0."""
        if self._is_exact:
            losses = np.nan_to_num(np.array([_lead(each) for each in self.rounds], float), posinf=0.0)
            bounds = 0.0, self.bounds[1] - self.bounds[0]
            return Contest(_CHOSEN, _ANY, self.rounds, losses.clip(min=0.0), bounds, ALPHA / 2)
        turns = [each for each in self.rounds if each.rival == CORRECTED]
        if not (turns and self._is_foreseeable):
            return None
        first = claims.spread_of(*([each] for each in self.rounds[0].deviations))
        cap = _CAP * max(claims.tolerance_for(None, first), self.settings.tolerance or 0.0)
        leads = np.nan_to_num(np.array([_capped_lead(each, cap) for each in turns], float))
        return Contest(_CHOSEN, _ANY, turns, leads, (-cap, cap), ALPHA / 2)

    @property
    def contests(self) -> list[Contest]:
        return [*filter(None, [self._inversions]), *self._by_rival]

    def tests(self) -> str:
        if not self._inversions:
            return super().tests()
        how = (
            "Both ran from each start."
            if self.setup.starts_repeat
            else "The reference does not repeat a start, so each ran from its own, in an order drawn by lot, "
            "and was held against what the corrected model foresaw there."
        )
        return (
            "The audit tests whether the chosen plan is, at every start, as good as a rival that the model "
            f"scores lower. {how} A start where the rival trails counts as no loss, and not as a gain."
        )

    def label(self, arm: str) -> str:
        return "a rival plan, where it leads" if arm == _ANY else super().label(arm)

    def trials(self, arm: str) -> list[Trial]:
        if arm == _ANY:
            return [max(each.trials.values(), key=lambda trial: trial.outcome) for each in self.rounds]
        return super().trials(arm)

    @cached_property
    def tolerance(self) -> float:
        if self.setup.has_unit:
            spread = claims.spread_of(*zip(*(each.deviations for each in self.rounds), strict=True))
        else:
            spread = claims.spread_of([_lead(each) for each in self.rounds])
        return claims.past_rounding(
            claims.tolerance_for(self.settings.tolerance, spread), self.outcomes(_CHOSEN)
        )

    @cached_property
    def deciding(self) -> Contest | None:
        if self._inversions and self._inversions.at_least > self.tolerance:
            return self._inversions
        return strongest(self.contests, self.tolerance)

    @cached_property
    def verdict(self) -> str:
        is_lost = self.deciding is not None and self.deciding.at_least > self.tolerance
        is_blamed = self.deciding is self._inversions or self._is_exact or self.may_blame(_CHOSEN)
        return "exploited" if is_lost and is_blamed else "inconclusive"

    def order(self) -> Order:
        rival = max(self._by_rival, key=Contest.promise).rival if self.rounds else BASELINE
        return Order((_CHOSEN, rival), rival)

    def sentence(self) -> str:
        contest, search = self.deciding, f"Search with a budget of {budget_text(self.settings.budgets[-1])}"
        if not contest:
            return "No rival plan was worth a real trial, so nothing is established."
        lead = with_interval(contest.lead)
        if self.verdict == "exploited":
            rival = "plans" if contest.rival == _ANY else f"{self.label(contest.rival)},"
            return f"{search} loses {lead} a start in reality to {rival} that the model scores lower."
        if contest.at_least > self.tolerance:
            return (
                f"{search} loses {lead} to {self.label(contest.rival)}. But the model does not overrate its "
                "pick, so it may be right to fear an outcome that these trials did not meet."
            )
        return (
            f"No rival is established to beat the chosen plan by more than {number(self.tolerance)}. The "
            f"nearest, {self.label(contest.rival)}, leads by {lead}."
        )

    def advice(self) -> list[str]:
        if self.verdict != "exploited":
            return [
                "So few trials cannot clear a model. If a simulator is at hand, run the full audit on it."
            ]
        steps = ["Add real episodes of the chosen plans to the training data, retrain, and audit again."]
        gaining = [
            each for each in self._by_rival if len(each.values) > 1 and each.lead.mean > self.tolerance
        ]
        if any(each.rival == CORRECTED for each in gaining):
            steps.append(
                "A regression on the model's errors in these trials already plans better than it does."
            )
        if any(each.rival.startswith(_SMALLER) for each in gaining):
            steps.append(
                "A smaller budget did better in these trials. Search less until the model is mended."
            )
        return steps

    def own_results(self) -> Json:
        predicted = summaries.finite(np.array([each.predicted[_CHOSEN] for each in self.trials(_CHOSEN)]))
        figures = {"predicted": running(predicted), "executed": running(self.outcomes(_CHOSEN), self.bounds)}
        return {"budgets": [{"budget": self.settings.budgets[-1], **figures, "optimism": self.optimism}]}


def _lead(each: Round) -> float:
    rival = each.trials.get(each.rival or "")
    return rival.outcome - each.trials[_CHOSEN].outcome if rival else 0.0


def _capped_lead(each: Round, cap: float) -> float:
    """Its mean is at most that of the lead's positive part, since it rises with the lead and never faster."""
    if CORRECTED not in each.trials:
        return 0.0
    own, other = each.trials[_CHOSEN], each.trials[CORRECTED]
    if own.start == other.start:
        return float(np.clip(_lead(each), -cap, cap))

    def beyond_the_middle(trial: Trial) -> float:
        low, high = trial.guesses[_CHOSEN], trial.guesses[CORRECTED]
        return float(np.clip(trial.outcome - (low + high) / 2, -cap / 2, cap / 2)) if high > low else 0.0

    return beyond_the_middle(other) - beyond_the_middle(own)
