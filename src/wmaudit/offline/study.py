"""An audit against a log: its own arms run in the drawn worlds, and all that they earn is an estimate."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from wmaudit.agents.replanning import Replanning
from wmaudit.checks.causes import cause_in
from wmaudit.checks.effects import effects_in
from wmaudit.core import observations
from wmaudit.core.stored import Json
from wmaudit.experiment import lookahead, rounds
from wmaudit.experiment.arms import Arm, Controller
from wmaudit.experiment.comparisons import Sides
from wmaudit.experiment.job import Bench, Job, Parts
from wmaudit.experiment.records import ACTIONS
from wmaudit.experiment.reporting import fields_of, setup_of
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.runner import run_audit
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Execution
from wmaudit.experiment.stretches import Stretches
from wmaudit.experiment.study import Study, Table, run
from wmaudit.judge.outcomes import difference
from wmaudit.judge.verdicts import Obstacle
from wmaudit.offline.coverage import Support
from wmaudit.offline.estimates import CLEARLY, MOST_OUTSIDE, Entry, Estimates, Field, Known
from wmaudit.offline.opening import Opened, on_log
from wmaudit.offline.validation import Validation, examined, predicted
from wmaudit.offline.worlds import WORLDS, OnWorlds
from wmaudit.planners import planner_from
from wmaudit.report.report import Report
from wmaudit.results import sentences
from wmaudit.results.estimates import Estimated, EstimateResult, Logged, Trial
from wmaudit.results.records import Case
from wmaudit.runs.store import Store
from wmaudit.stats import summaries

YARDSTICK = " yardstick"  # no name of the user's begins with a space
_BUDGET = 256  # of the yardstick's own search, if it cannot use the agent's
_CASES = 4 * WORLDS, 8 * WORLDS, 16 * WORLDS
_DEARER = 3  # a world's step, against a simple simulator's
_TRIALS, _PROMISES = 3, 200
_VALUE = Obstacle(
    "value",
    "the terminal value chooses the plans, and the yardstick plans without one",
    "Give a policy or a number as the yardstick, or audit without the value.",
)


def run_on_log(
    job: Job[Parts], execution: Execution, audit: Callable[[Opened, Session[Parts]], Json], *, searches: bool
) -> Report:
    """Run an audit whose reference is a log. It takes no real step, so it needs no cap on them."""
    job, log = on_log(job, searches=searches)
    return run_audit(job, replace(execution, max_real_steps=None), partial(audit, log), films=False)


def with_planner(field: Field, like: Arm, bench: Bench[Any]) -> tuple[Field, Arm]:
    """Return the field with its yardstick, which searches as `like` does, on each case's own world."""
    own = like.make(bench)
    planner = "the same planner" if _can_plan(own) else f"CEM with {_BUDGET} plans"
    is_blind = own.experiment.model.has_value and own.steps > own.experiment.search.horizon
    field = replace(
        field,
        yardstick=YARDSTICK,
        in_words=f"{planner} on each world",
        obstacles=[_VALUE] if is_blind else [],
    )
    return field, Arm(YARDSTICK, "oracle", partial(_on_worlds, like))


def _can_plan(own: Controller) -> bool:
    return isinstance(own.agent, Replanning) and not lookahead.obstacle(own.experiment)


def _on_worlds(like: Arm, bench: Bench[Any]) -> Controller:
    if YARDSTICK not in bench.kept:
        own = like.make(bench)
        experiment, search = own.experiment, own.experiment.search
        if not _can_plan(own):
            search = search.but(budgets=[_BUDGET], replan_every=search.replan_every or 1)
            experiment = replace(
                experiment, planner=planner_from("cem"), search=search, planned=experiment.limits.constraints
            )
        perfect = OnWorlds(experiment.task.reference, search.discount)
        experiment = replace(experiment, model=perfect, model_draws=False)
        bench.kept[YARDSTICK] = Controller(
            experiment, experiment.replanning(own.steps), own.steps, is_oracle=True
        )
    controller: Controller = bench.kept[YARDSTICK]
    return controller


def estimated(
    session: Session[Any],
    audit: str,
    own: Json,
    log: Opened,
    field: Field,
    work: Round,
    store: Store | None = None,
) -> Json:
    """Run the `work`, which holds the field's arms, and report. `own` holds the audit's further settings."""
    experiment = session.bench.experiment
    cheap = [cases for cases in _CASES if cases * work.cost.effort * _DEARER <= rounds.CHEAP]
    criteria = experiment.criteria.but(cases=experiment.criteria.cases or max(cheap, default=_CASES[0]))
    session.bench = replace(session.bench, experiment=replace(experiment, criteria=criteria))
    validation = Validation(experiment, log, log.is_held)
    models = {entry.experiment.model: entry.experiment for entry in field.entries}
    errors = {model: validation.of_model(with_it) for model, with_it in models.items()}
    support = Support(log, experiment.task.feature_names or [], experiment.rng(0, "support"))
    by_arm = {entry.arm: errors[entry.experiment.model] for entry in field.entries}
    known = Known(log, field, validation, support, by_arm)
    estimates = lru_cache(1)(partial(Estimates, known))
    setup = setup_of(session, audit, own, Sides.of(experiment))
    study = Study(
        work, lambda outcomes: estimates(outcomes).evidence(estimates(outcomes).choice), lambda _: 0.0
    )
    table = run(session, replace(study, store=store))
    found = estimates(table.outcomes)
    chosen = next(entry for entry in field.entries if entry.arm == found.choice)
    effects, is_worse = [], known.is_beaten(chosen.arm, CLEARLY)
    if known.errors[chosen.arm]:
        table.checked, effects = (
            examined(chosen.experiment, log, is_worse),
            effects_in(chosen.experiment, log.steps),
        )
    # Where the learner errs as much, what fits no formula may be noise.
    effects = [effect for effect in effects if is_worse or effect.formula]
    fields = fields_of(setup, table, found.scale.tolerance, {})
    # Those are of real outcomes.
    fields |= {"claims": [], "error_rate": None, "real_episodes": 0}
    fields["checks"] = [check for check in table.checks if check is not table.replay]
    return sentences.report_of(EstimateResult(**fields | _figures(found, table, chosen), effects=effects))


def _figures(found: Estimates, table: Table, chosen: Entry) -> Json:
    known, log, verdict = found.known, found.known.log, table.verdict
    entries = {entry.arm: entry for entry in found.field.entries}
    rows = {arm: _row(found, entries[arm]) for arm in found.ranking}
    row = rows[chosen.arm] = rows[chosen.arm].but(verdict=verdict.name)  # the run may have its own obstacles
    is_faulty = bool(
        table.checked and (table.checked.repair or any(check.failed for check in table.checked.checks))
    )
    says = "against" if found.is_contradicted(chosen.arm, is_faulty) else "cannot-tell"
    says = "for" if verdict.name == "supported" else says
    is_split = log.is_marked.any() and not log.is_marked.all()
    logged = Logged(
        steps=log.logged_steps,
        held_out=log.is_held.sum(),
        is_marked=log.is_marked.any(),
        remarks=log.remarks,
        tied_actions=known.support.tied,
        learner=known.validation.learner,
        history=log.worlds.drawn.tested.history,
        worlds=WORLDS,
        has_box=log.has_box,
        has_rewards=log.has_rewards,
        elsewhere=replace(known.validation, among=~log.is_marked).of_model(chosen.experiment)
        if is_split
        else None,
    )
    points = known.support.points(found.placed(chosen.arm))
    return {
        "choice": chosen.arm,
        "estimated": row.estimated,
        "estimated_share_lost": row.estimated_share_lost,
        "estimated_yardstick": found.level(found.yardstick),
        "estimated_baseline": found.level(found.baseline),
        "yardstick_outside": max(map(found.outside, found.others(chosen.arm)), default=math.nan),
        "yardstick_in_words": found.field.in_words,
        "coverage": row.coverage.but(points=points),
        "constraints": [*found.constraints(chosen.arm)],
        "log_says": says,
        "cause": cause_in(chosen.experiment, log.steps, table.checked.repair)
        if says == "against" and table.checked
        else None,
        "doubts": verdict.obstacles,
        "ranking": list(rows.values()),
        "trials": [] if verdict.name == "supported" else [*_trials(found, chosen.arm)],
        "log": logged,
        "cases": [
            Case(case=record.case, seed=record.seed, executed=[]).but(
                world=world, estimated=[record.episodes[arm].real for arm in rows], estimated_yardstick=best
            )
            for record, world, best in zip(table.records.finished, found.worlds, found.yardstick, strict=True)
        ],
    }


def _row(found: Estimates, entry: Entry) -> Estimated:
    arm, known, gain = entry.arm, found.known, found.scale.gain
    loss, coverage = found.loss(arm, found.yardstick), known.support.coverage(found.placed(arm))
    shares = {part: getattr(loss, part) / gain for part in ("mean", "se", "lower", "upper") if found.has_gain}
    return Estimated(
        name=arm,
        **{"budget": entry.budget} if found.field.are_budgets else {},
        verdict=found.verdict(arm).name,
        estimated=found.level(found.outcomes.real(arm)),
        estimated_loss=loss,
        estimated_share_lost=replace(loss, **shares) if shares else None,
        estimated_violations=found.violations(arm) if found.safety.names else None,
        predicted=summaries.mean(found.outcomes.predicted(arm)),
        coverage=coverage.but(promised_gain_outside=_promised_outside(found, entry)),
        validation=known.errors[arm],
        learner_is_better=known.is_beaten(arm),
    )


@np.errstate(all="ignore")
def _promised_outside(found: Estimates, entry: Entry) -> float:
    """Return the share of the promised lead over the baseline that comes once a plan has left the log."""
    experiment, steps = entry.experiment, found.steps(entry.arm)
    if not experiment.model.has_unit:
        return math.nan
    firsts = np.flatnonzero(steps.ages % experiment.search.horizon == 0)
    taken = Stretches(steps, firsts[:: math.ceil(len(firsts) / _PROMISES)], experiment.search.horizon)
    idle = np.broadcast_to(experiment.baseline, taken.plans.shape).copy()
    gains = difference(predicted(experiment, taken, taken.plans)[0], predicted(experiment, taken, idle)[0])
    has_left = np.logical_or.accumulate(found.placed(entry.arm).is_outside[taken.rows], axis=1)
    gains = gains * taken.is_taken[:, : gains.shape[1]]
    whole, outside = np.nansum(gains), np.nansum(gains * has_left[:, -gains.shape[1] :])
    return float(np.clip(outside / whole, 0, 1)) if whole > 0 else math.nan


def _trials(found: Estimates, chosen: str) -> Iterator[Trial]:
    """Take the starts that lose most, for the arm and for any rival that leaves the log."""
    far = [arm for arm in found.others(chosen) if found.outside(arm) >= MOST_OUTSIDE]
    losses = difference(found.yardstick, found.outcomes.real(chosen))
    for arm in [chosen, *far[:1]]:
        steps, is_outside = found.steps(arm), found.placed(arm).is_outside
        episodes = list(found.outcomes.episodes(arm).values())
        leaves = np.bincount(steps.runs, is_outside) > 0
        order = np.lexsort([-np.nan_to_num(losses), ~leaves])
        for row in order[np.sort(np.unique(found.starts[order], return_index=True)[1])][:_TRIALS]:
            episode, rows = episodes[row], np.flatnonzero(steps.runs == row)
            yield Trial(
                start=observations.map_arrays(np.ndarray.tolist, observations.take(steps.before, rows[0])),
                actions=episode.trace[ACTIONS],
                whose=arm.strip(),
                leaves_at=is_outside[rows].argmax() if leaves[row] else None,
                estimated=episode.real,
                predicted=episode.predicted,
            )
