"""`audit_planner`: check the premises, measure the cases, infer, and report."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from wmaudit.audits.planner.reporting import report_of, report_of_checks
from wmaudit.audits.planner.sequential import audit_in_rounds
from wmaudit.audits.planner.setup import Setup, setup_of
from wmaudit.audits.planner.tasks import Collection, PlannerJob, study_of
from wmaudit.audits.planner.trying import follow_up
from wmaudit.audits.planner.trying.repairing import try_repair
from wmaudit.checks.premises import examined
from wmaudit.core.errors import InputError
from wmaudit.experiment.binding import ModelSpec
from wmaudit.experiment.caching import Folder
from wmaudit.experiment.conducting import conduct
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.resuming import SETUP
from wmaudit.experiment.session import Session
from wmaudit.planners.naming import PlannerSpec, planners_from
from wmaudit.report.report import Report
from wmaudit.simulators.forms import ReferenceSpec
from wmaudit.simulators.outcomes import OutcomeSpec


def audit_planner(
    *,
    model: ModelSpec,
    reference: ReferenceSpec,
    planner: PlannerSpec | Sequence[PlannerSpec] = "shooting",
    horizon: int = 30,
    budgets: Sequence[int] = (8, 32, 128, 512, 2048),
    cases: int | None = None,
    starts: Any = None,
    outcome: OutcomeSpec = "return",
    warm_up: int | None = None,
    warm_up_policy: Any = None,
    seed: int = 0,
    baseline: ArrayLike | None = None,
    discount: float = 1.0,
    tolerance: float | None = None,
    oracle: bool = False,
    repeats: int = 8,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    replan_every: int | None = None,
    episode_steps: int | None = None,
    check_only: bool = False,
    costs: bool = False,
    cache: Folder | None = None,
    out: Folder | None = None,
    on_change: Literal["refuse", "restart", "trust"] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    case_timeout: float | None = None,
    progress: bool | None = None,
    outcome_range: tuple[float, float] | None = None,
    hunt: int = 0,
    feature_names: Sequence[str] | None = None,
    worker_gpus: float | None = None,
    sequential: bool = False,
) -> Report:
    """Find out whether more search on the model picks plans that are worse in the reference.

    Args:
        model: `step(obs[N, ...], action[N, ...])`, returning `(next_obs, reward[N])` or
            `(next_obs, reward[N], terminated[N])`, in NumPy or as a `torch.nn.Module`. It is passed a
            NumPy generator if it has a parameter named `rng`. Or a `PlanScorer`, anything from
            `wmaudit.models`, or another environment: its id, or a `wmaudit.simulators.Environment`.
        reference: A Gymnasium id, a function of no arguments that makes a `gymnasium.Env`, or anything
            from `wmaudit.simulators`.
        planner: "shooting", "cem", "icem", "mppi" or "gradient", with any options ("cem,population=64");
            anything from `wmaudit.planners`; or your own `planner(score, space, budget, rng) -> plan`.
            A list of these compares them in one report.
        horizon: Steps in a plan.
        budgets: Numbers of plans to score. Under shooting, each pool holds the smaller ones.
        cases: Start states, each with its own search. Intervals are across them. By default 60 or, with
            `starts`, the next multiple of their number.
        starts: The start states, which cases take in turn: observations, or dicts of reset options, or
            whatever the reference's `set_state` takes. Or logged episodes, inside which the cases begin: an
            `.npz` file or dict with their seeds and actions. By default the reference's reset draws them.
        outcome: What counts: "return"; "final", the last reward; "success", whether `info` ever held a true
            `success` or `is_success`; or `fn(trajectory) -> float`.
        warm_up: Begin each case this many steps into an episode, with its history.
        warm_up_policy: What acts until then, in any form that `audit_policies` takes. By default the first
            planner, at the largest budget.
        seed: The root of every random draw.
        baseline: The no-search plan `[horizon, ...]`, or one action to hold. By default the middle of
            the action box, or action 0.
        discount: Applied to a step function's rewards and to the reference's.
        tolerance: The largest difference in return that does not matter. By default a tenth of the
            standard deviation among a start's good plans.
        oracle: Execute every candidate, for exact regret and the reference's own choice as a control.
        repeats: Draws to average wherever the model or the reference is random.
        action_bounds: `(low, high)` to search instead of the reference's action box.
        replan_every: Also run whole episodes at the largest budget, replanning after this many steps.
        episode_steps: Their length. By default the reference's time limit, or else the horizon.
        check_only: Run the convention checks and the search for a wiring fault, and stop.
            The verdict is `mismatch` or `inconclusive`.
        costs: Show costs in tables and plots. The stored figures are always returns.
        cache: A folder in which to keep real returns, for later audits of the same reference.
        out: A folder for each case as it finishes, and then for the report. The same call rechecks the
            cases of an unfinished run and goes on from them, as does one with more `cases`. A run that
            has finished or changed is moved to `out/earlier`, and measured afresh.
        on_change: "refuse" raises if `out` holds a run of other settings, or another model or reference.
            "trust" reuses its cases, even all of them, if they recheck and only fingerprints differ.
            "restart" always discards it.
        workers: Run the cases in this many other processes, of one thread each.
        ray: Run them on the Ray cluster at this address, by default with a worker for each CPU.
        worker_gpus: Reserve a GPU for each worker, here or on Ray: 1, or a share of one, such as 0.5.
        case_timeout: Stop a case after this many seconds, and record it as failed. It needs another
            process, so it implies one worker.
        progress: Show a progress bar. By default, only in a terminal or a notebook.
        outcome_range: `(low, high)`, if every real outcome is known to lie there. The error rate then holds
            exactly, whatever rare outcome went unseen, and the intervals are wider.
        hunt: Try this many further starts, chosen to differ, in search of a region where the model fails.
            About 200 find one that holds 1% of the starts. No figure over the cases includes them.
        feature_names: A name for each number of an observation, for the report to use.
        sequential: Spend real episodes one at a time, only where they may decide the verdict, and stop once
            it is established. `cases` is then the most. The reference need not repeat a start.

    Raises:
        InputError: An argument, the model's output or the reference cannot be used.
        UserCodeError: The model or the reference raised on its first trial, or in every case. That
            exception is the `__cause__`. Where only some cases fail, the report lists them.
    """
    if replan_every is None and episode_steps is not None:
        raise InputError("episode_steps is for closed-loop episodes, so it needs replan_every.")
    if sequential:
        _refuse_with_sequential(locals())
    cache = None if cache is None else Path(cache).expanduser().absolute()
    return conduct(PlannerJob.checked(locals(), planners=planners_from(planner)), locals(), _audit)


def _refuse_with_sequential(given: dict[str, Any]) -> None:
    for name in ("oracle", "replan_every", "check_only", "hunt", "cache"):
        if given[name]:
            further = " For whole episodes, use the agent audit." * (name == "replan_every")
            raise InputError(
                f"{name} runs many real episodes, so it cannot be used with sequential.{further}"
            )
    if len(planners_from(given["planner"])) > 1:
        raise InputError("A sequential audit takes one planner.")


def _audit(session: Session[list[Experiment]]) -> Report:
    if session.job.settings.sequential:
        return audit_in_rounds(session)
    experiments = session.bench.parts
    setup = setup_of(experiments, session.job.action_bounds is not None)
    if setup.settings.check_only:
        track = partial(session.bar.track, description="Checking conventions")
        return report_of_checks(setup, examined(session.bench.experiment, track))
    store = session.resume("planner", planner=[planner.name for planner in setup.planners])
    earlier = store and store.read(SETUP, Setup)
    if earlier and any(each.loop and each.loop.stops_at_end is None for each in earlier.planners):
        setup = setup.with_loops(stops_at_end=None)  # its stored episodes must not be mixed with another kind
    session.keep(setup := replace(setup, doubts=session.doubts))
    collection = Collection(setup, store)
    session.run(study_of(collection, experiments))
    follow_up(session, collection)
    try_repair(session, collection)
    return report_of(collection)
