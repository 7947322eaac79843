"""`audit_agent`: settle the yardstick, run whole episodes at each budget, infer, and report."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any, Literal

from numpy.typing import ArrayLike

from wmaudit.audits.agent import diagnosis, reusing
from wmaudit.audits.agent.arms import AgentJob, Arms, MPCJob, OwnAgentJob, is_policy, objective_of
from wmaudit.audits.agent.forms import BUDGETS, job_for
from wmaudit.audits.agent.playing import study_of
from wmaudit.audits.agent.records import BASELINE, GIVEN, Against, Collection, Setup, searching
from wmaudit.audits.agent.reporting import report_of
from wmaudit.audits.agent.sequential import audit_in_rounds
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json, plain
from wmaudit.experiment.caching import Folder
from wmaudit.experiment.conducting import conduct
from wmaudit.experiment.lookahead import (
    IN_BATCHES,
    MOST_REFERENCE_STEPS,
    is_batched,
    obstacle,
    reference_draws,
    steps_for_a_candidate,
)
from wmaudit.experiment.session import Session
from wmaudit.experiment.twins import hides_state
from wmaudit.models.calls import name_of
from wmaudit.planners.own import OwnPlanner
from wmaudit.planners.tree import PUCT
from wmaudit.report.report import Report
from wmaudit.simulators.forms import ReferenceSpec
from wmaudit.simulators.outcomes import OutcomeSpec

_CASES = 16
_WHEN_ASKED = 10  # times the steps that run unasked, for each worker


def audit_agent(
    *,
    agent: Any,
    reference: ReferenceSpec,
    budgets: Sequence[float] | None = BUDGETS,
    cases: int | None = None,
    episode_steps: int | None = None,
    baseline: Any = None,
    yardstick: Any = None,
    discount: float = 1.0,
    outcome: OutcomeSpec = "return",
    starts: Any = None,
    warm_up: int | None = None,
    warm_up_policy: Any = None,
    seed: int = 0,
    tolerance: float | None = None,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    costs: bool = False,
    out: Folder | None = None,
    on_change: Literal["refuse", "restart", "trust"] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    case_timeout: float | None = None,
    progress: bool | None = None,
    outcome_range: tuple[float, float] | None = None,
    worker_gpus: float | None = None,
    diagnose: bool = True,
    reuse: Report | Folder | None = None,
    sequential: bool = False,
    feature_names: Sequence[str] | None = None,
) -> Report:
    """Find out how much an agent loses by its model over whole real episodes, and where they go wrong.

    The arguments that are not described here are as for `audit_planner`.

    Args:
        agent: A `wmaudit.MPC`. Or your own: `make(budget)` or `make()`, which is called for each episode
            and returns `act(obs)`, which returns an action or a `wmaudit.Decision`. Or a `wmaudit.Batched`
            one, or a single policy in any form that `audit_policies` takes.
        reference: As for `audit_planner`.
        budgets: Numbers of plans to score at each decision. For your own agent they are any numbers, or None
            for no budget. The verdict is for the largest.
        cases: Episodes at each budget, from the same starts. Intervals are across them. By default 16,
            or at most 60 if `sequential`.
        episode_steps: The most steps in an episode. By default, up to the reference's time limit.
        baseline: What acting without search earns: a policy in any form that `audit_policies` takes, or an
            action to hold. By default action 0, or the middle of the box.
        yardstick: What can be earned: "reference", the same planner scoring with the simulator; a policy;
            or a number. By default "reference" where that is affordable, and else the best rival that ran.
        discount: Of an episode's return, and of what a `Decision`'s value is held against.
        tolerance: The largest loss, and the largest optimism, that does not matter. By default 5% of the
            gain over the baseline that the best agent makes, and for optimism a plan's share of that.
        diagnose: Also look for the cause: check conventions, swap a model's parts, play the alternatives
            of decisions, and film the worst episodes. The verdict is the same without.
        reuse: The report of an earlier audit with the same settings, or its path. The episodes of its
            baseline and yardstick are rechecked and used again.

    Raises:
        InputError: An argument, the model's output or the reference cannot be used, or the yardstick that
            was asked for is unaffordable.
        UserCodeError: Your code raised on its first trial, or in every case. That exception is the
            `__cause__`. Where only some cases fail, the report lists them.
    """
    given = dict(locals())
    if isinstance(baseline, str):
        raise InputError(f"baseline must be a policy or an action, not {baseline!r}.")
    is_number = isinstance(yardstick, Real) and not isinstance(yardstick, bool) and math.isfinite(yardstick)
    is_named = isinstance(yardstick, str) and yardstick == "reference"
    if not (yardstick is None or is_named or is_number or is_policy(yardstick)):
        raise InputError(
            f"yardstick must be 'reference', a policy or a finite number, not {yardstick!r:.100}."
        )
    if sequential and (is_named or reuse is not None):
        raise InputError(
            f"{'reuse' if reuse is not None else 'The yardstick reference'} cannot be used with sequential."
        )
    if cases is None and not sequential:
        given["cases"] = _CASES
    job = job_for(given)
    return conduct(job, given, partial(_audit, earlier=reusing.opened(reuse), diagnose=bool(diagnose)))


def _audit(session: Session[Arms], *, earlier: Json | None, diagnose: bool) -> Report:
    job, arms = session.job, session.bench.parts
    assert isinstance(job, AgentJob)
    experiment, settings = arms.experiment, job.settings
    against, why_not = _against(job, arms, session.placement.workers or 1)
    sides: list[Literal["model", "reference"]] = (
        ["model", "reference"] if against == "reference" else ["model"]
    )
    searches = [searching(side, budget) for budget in settings.budgets for side in sides]
    own = _agents_settings(job, arms) | {
        "episode_steps": arms.steps,
        "baseline": _shown(experiment.baseline[0] if job.rival is None else job.rival),
        "yardstick": _shown(job.yardstick),
    }
    own_budgets = job.own_budgets if isinstance(job, OwnAgentJob) else None
    # A number takes no episodes, so a stored run may be held against another.
    store = session.resume(
        "agent",
        planner=own["planner"],
        outcome_discount=job.outcome_discount,
        held=own["baseline"],
        own_budgets=own_budgets,
    )
    if settings.sequential:
        return audit_in_rounds(session, own)
    session.warm_up(range(settings.cases), survives_failures=True)
    names, shown = (
        (BASELINE, *[GIVEN] * is_policy(job.yardstick), *searches),
        plain(own | session.shown_settings()),
    )
    known, reused = reusing.episodes_of(earlier, session, names, shown)
    setup = Setup(
        settings,
        arms.steps,
        experiment.outcome.discount,
        names,
        against,
        float(job.yardstick) if isinstance(job.yardstick, Real) else None,
        why_not,
        arms.why_no_promise,
        experiment.model.has_value or bool(own_budgets),
        experiment.is_noisy,
        tuple(experiment.features.names),
        experiment.replays.check,
        shown,
        tuple(session.remarks()),
        session.doubts,
        against == "reference" and hides_state(experiment, arms.steps),
        own_budgets,
        "simulation" if isinstance(experiment.planner, PUCT) else "plan",
        reused,
    )
    session.keep(setup)
    collection = Collection(setup, store)
    session.run(study_of(collection, arms, known, checks=diagnose and not own_budgets))
    return report_of(collection, diagnosis.diagnosed(session, collection, asked=diagnose))


def _agents_settings(job: AgentJob, arms: Arms) -> Json:
    settings, is_mpc = job.settings, isinstance(job, MPCJob)
    planner = arms.experiment.planner
    of_mpc = {
        "planner": planner.name,
        "planner_is_built_in": not isinstance(planner, OwnPlanner),
        **{name: getattr(settings, name) for name in ("horizon", "replan_every", "repeats")},
        "plan_discount": settings.discount,
    }
    return {
        "model": arms.experiment.model.name,
        **(of_mpc if is_mpc else dict.fromkeys(of_mpc)),
        "budgets": job.own_budgets if isinstance(job, OwnAgentJob) else settings.budgets,
    }


def _against(job: AgentJob, arms: Arms, workers: int) -> tuple[Against, str | None]:
    """The kind of yardstick, and why it is not the reference. Steps decide, since seconds vary."""
    if not ((yardstick := job.yardstick) is None or isinstance(yardstick, str)):
        return "given", None
    if job.settings.sequential:
        return "best-rival", None
    if isinstance(job, OwnAgentJob):
        why = "An agent of your own cannot be made to plan on the reference."
        if yardstick:
            raise InputError(f"The yardstick 'reference' is impossible. {why} Give a policy or a number.")
        return "best-rival", why
    experiment, settings = arms.experiment, arms.experiment.settings
    cost = steps_for_a_candidate(experiment, arms.steps, settings.replan_every or 1)
    cost *= sum(settings.budgets) * settings.cases * reference_draws(experiment)
    most = MOST_REFERENCE_STEPS * (IN_BATCHES if is_batched(experiment, objective_of(experiment)) else 1)
    most *= _WHEN_ASKED * workers if yardstick else 1
    why_not = obstacle(experiment)
    if cost > most and not why_not:
        why_not = f"Planning on the reference would take {cost:,} of its steps, past the limit of {most:,}."
    if why_not and yardstick:
        problem = "impossible" if obstacle(experiment) else "unaffordable"
        fewer = " Or lower the budgets, the cases or the episode's steps." * (not obstacle(experiment))
        raise InputError(
            f"The yardstick 'reference' is {problem}. {why_not} Give a policy or a number.{fewer}"
        )
    return "best-rival" if why_not else "reference", why_not


def _shown(given: Any) -> Any:
    return getattr(given, "__name__", name_of(given)) if is_policy(given) else given
