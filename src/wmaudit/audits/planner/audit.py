"""`audit_planner`: check the premises, measure the cases, infer, and report."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from numpy.typing import ArrayLike

from wmaudit.agents.binding import ModelSpec
from wmaudit.audits.planner import study
from wmaudit.audits.planner.hunt import Hunt, Hunter
from wmaudit.audits.planner.results import planner_report, planners_in, report_of_checks
from wmaudit.audits.planner.study import FEW_PROBES, FIRST_LOOK, LATER, PlannerJob, lineups_of
from wmaudit.checks import causes, examined
from wmaudit.core.arguments import whole
from wmaudit.core.checks import mismatches
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.experiment import rare_violations, repairs, sequential
from wmaudit.experiment.arms import round_of
from wmaudit.experiment.comparisons import Sides
from wmaudit.experiment.executions import Folder
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.reporting import Setup, setup_of
from wmaudit.experiment.runner import run_audit
from wmaudit.experiment.session import Session
from wmaudit.experiment.settings import Shared, checked, with_shared
from wmaudit.experiment.study import Study, Table, run
from wmaudit.models.forms import EnsembleModel
from wmaudit.planners import PlannerSpec, planners_from
from wmaudit.planners.adapters import OwnPlanner
from wmaudit.planners.search import Search
from wmaudit.report.report import Report
from wmaudit.simulators import ReferenceSpec
from wmaudit.simulators.as_model import is_environment


@with_shared
def audit_planner(
    *,
    model: ModelSpec,
    reference: ReferenceSpec,
    planner: PlannerSpec | Sequence[PlannerSpec] = "shooting",
    horizon: int = 30,
    budgets: Sequence[int] = (8, 32, 128, 512, 2048),
    baseline: ArrayLike | None = None,
    oracle: bool = False,
    repeats: int = 8,
    replan_every: int | None = None,
    episode_steps: int | None = None,
    check_only: bool = False,
    cache: Folder | None = None,
    hunt: int = 0,
    sequential: bool = False,
    **shared: Unpack[Shared],
) -> Report:
    """Find out whether more search on the model picks plans that are worse in the reference.

    The arguments that are not described here are as for `audit_agent`.

    Args:
        model: `step(obs[N, ...], action[N, ...])`, returning `(next_obs, reward[N])` or
            `(next_obs, reward[N], terminated[N])`, in NumPy or as a `torch.nn.Module`. It is passed a
            NumPy generator if it has a parameter named `rng`. Or a `PlanScorer`, anything from
            `wmaudit.models`, or another environment: its id, or a `wmaudit.simulators.Environment`.
        reference: As for `audit_agent`, but no `Log`.
        planner: "shooting", "cem", "icem", "mppi", "gradient" or "puct", with options ("cem,population=64");
            anything from `wmaudit.planners`; or your own `planner(score, space, budget, rng) -> plan`.
            A list of these compares them in one report.
        horizon: Steps in a plan.
        budgets: Numbers of plans to score. Under shooting, each pool holds the smaller ones.
        cases: Start states, each with its own search. Intervals are across them. By default the audit
            begins with 60, or the next multiple of the number of `starts`, and goes on in rounds while it is
            undecided.
        baseline: The no-search plan `[horizon, ...]`, or one action to hold. By default the middle of
            the action box, or action 0.
        oracle: Execute every candidate, for exact regret and the reference's own choice as a control.
        repeats: Draws to average wherever the model or the reference is random.
        replan_every: Also run whole episodes at the largest budget, replanning after this many steps.
        episode_steps: Their length. By default the reference's time limit, or else the horizon.
        check_only: Run the convention checks and the search for a wiring fault, and stop.
            The verdict is `mismatch` or `inconclusive`.
        cache: A folder in which to keep real returns, for later audits of the same reference.
        hunt: Try this many further starts, chosen to differ, in search of a region where the model fails.
            About 200 find one that holds 1% of the starts. No figure over the cases includes them.
            Under constraints, as many again go in search of rare violations.

    Raises:
        InputError: An argument, the model's output or the reference cannot be used.
        UserCodeError: The model or the reference raised on its first trial, or in every case. That
            exception is the `__cause__`. Where only some cases fail, the report lists them.
    """
    if replan_every is None and episode_steps is not None:
        raise InputError("episode_steps is for closed-loop episodes, so it needs replan_every.")
    planners, hunt = planners_from(planner), whole("hunt", hunt, 0, rare_violations.MOST_TRIES)
    dear = {
        "oracle": oracle,
        "replan_every": replan_every,
        "check_only": check_only,
        "hunt": hunt,
        "cache": cache,
    }
    if sequential and (name := next(filter(dear.get, dear), None)):
        further = " For whole episodes, use the agent audit." if name == "replan_every" else ""
        raise InputError(f"{name} runs many real episodes, so it cannot be used with sequential.{further}")
    if sequential and len(planners) > 1:
        raise InputError("A sequential audit takes one planner.")
    task, criteria, execution = checked(shared, reference, episode_steps=episode_steps, sequential=sequential)
    search = Search(
        horizon=horizon,
        budgets=budgets,
        replan_every=replan_every,
        discount=task.discount,
        repeats=repeats,
        oracle=oracle,
    )
    cache = None if cache is None else Path(cache).expanduser().absolute()
    job = PlannerJob(
        model=model,
        task=task,
        search=search,
        criteria=criteria,
        baseline=baseline,
        cache=cache,
        planners=planners,
        max_real_steps=execution.max_real_steps,
    )
    return run_audit(job, execution, partial(_audit, bool(check_only), hunt), is_whole=not check_only)


def _audit(check_only: bool, hunt: int, session: Session[Players]) -> Json:
    experiments, criteria = session.bench.parts.experiments, session.job.criteria
    if check_only:
        found = examined(
            session.bench.experiment, partial(session.bar.track, description="Checking conventions")
        )
        return report_of_checks(
            _setup(session, [], {}, check_only=True, hunt=0), found, criteria.cases or FIRST_LOOK
        )
    if experiments[0].search.probes == FEW_PROBES:
        session.leave_out(f"all but {FEW_PROBES} of each case's random plans")
    lineups, why_not = lineups_of(session)
    session.resume("planner", planner=[experiment.planner.name for experiment in experiments])
    setup = _setup(
        session, lineups[:1] if criteria.sequential else lineups, why_not, check_only=False, hunt=hunt
    )
    if criteria.sequential:
        trials = Study(
            round_of("Trying", session.bench, lineups[0].arms(experiments[0])),
            *study.judging(setup),
            may_pass=False,
        )
        return planner_report(
            setup, run(session, trials, partial(sequential.next_rival, session, lineups[0]))
        )
    table, found_by_hunt = run(session, work := study.study_of(session, setup)), None
    with session.optional("the hunt"):
        rare_violations.hunt(session, work, table, hunt)
        if hunt and table.verdict.name not in ("unsafe", "mismatch") and not table.verdict.is_void:
            found_by_hunt = _hunted(session, setup, table, hunt)
    deciding = planners_in(setup, table)[0].deciding  # the repair's gain is in the same terms as the harm
    repairs.prove(
        session, table, partial(repairs.planning_again, session, deciding.lineup), deciding.scale.floor
    )
    if table.verdict.is_void:
        return planner_report(setup, table, found_by_hunt)
    why = causes.inquiry(session, table, deciding)
    part = causes.part_in(experiments[deciding.lineup.planner], why.examined) if why.is_the_models else None
    return planner_report(setup, table, found_by_hunt, why.fields(_part_at_fault(table, part)))


def _part_at_fault(table: Table, along_plans: str | None) -> str | None:
    """A value shows beyond single plans, and most conventions belong to no part."""
    for check in mismatches(table.checks)[:1]:
        return along_plans if check.name in ("reward", "termination", "action-repeat") else None
    errors = table.verdict.established("misprediction") if table.verdict.name == "exploited" else []
    return "value" if any(error.claim.name == "value" for error in errors) else along_plans


def _hunted(session: Session[Players], setup: Setup, table: Table, tries: int) -> Hunt:
    """Run the hunt, and hand its claim to the judge with all the others."""
    chosen = planners_in(setup, table)[0]
    later = next((lineup for lineup in setup.lineups if lineup.prefix == chosen.lineup.prefix + LATER), None)
    hunt = Hunter(session, chosen.compared, later, tries).hunt()
    table.claims += [hunt.claim] if hunt.claim else []
    table.changed()
    return hunt


def _setup(
    session: Session[Players], lineups: list[Lineup], why_not: dict[str, str], **options: Any
) -> Setup:
    experiments = session.bench.parts.experiments
    first, model = experiments[0], experiments[0].model
    planners = [
        {"name": planner.name, "nested": planner.nested, "is_built_in": not isinstance(planner, OwnPlanner)}
        for planner in (experiment.planner for experiment in experiments)
    ]
    own = {
        "model": model.name,
        "planner": planners[0]["name"],
        "planner_is_built_in": planners[0]["is_built_in"],
        "unit": model.has_unit,
    }
    own |= (
        dict(first.search) | options | {"episode_steps": first.task.episode_steps, "baseline": first.baseline}
    )
    return setup_of(
        session,
        "planner",
        own,
        Sides.of(first),
        lineups,
        planners=planners,
        asked_horizon=session.job.search.horizon,
        why_not_on_reference=why_not,
        members=int(model.size) if isinstance(model, EnsembleModel) else None,
        is_simulator=is_environment(model),
        restores=first.reference.restores,
        is_cached=bool(first.cache),
    )
