"""`audit_planner`: check the premises, measure the cases, infer, and report."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import stored_report
from wmaudit.planners.naming import PlannerSpec, planners_from
from wmaudit.planning import results, wording
from wmaudit.planning.assessment import assess, decisive
from wmaudit.planning.binding import ModelSpec
from wmaudit.planning.caching import Folder
from wmaudit.planning.checks import skipped
from wmaudit.planning.conventions import check_conventions
from wmaudit.planning.experiment import prepared
from wmaudit.planning.settings import Settings, default_cases
from wmaudit.report.report import Report
from wmaudit.simulators.forms import ReferenceSpec
from wmaudit.simulators.starts import checked_starts


def audit_planner(
    *,
    model: ModelSpec,
    reference: ReferenceSpec,
    planner: PlannerSpec | Sequence[PlannerSpec] = "shooting",
    horizon: int = 30,
    budgets: Sequence[int] = (8, 32, 128, 512, 2048),
    cases: int | None = None,
    starts: Any = None,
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
    progress: bool | None = None,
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
            whatever the reference's `set_state` takes. By default the reference's reset draws them.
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
        check_only: Run the convention checks and stop. The verdict is `mismatch` or `inconclusive`.
        costs: Show costs in tables and plots. The stored figures are always returns.
        cache: A folder in which to keep real returns, for later audits of the same reference.
        progress: Show a progress bar. By default, only in a terminal or a notebook.

    Raises:
        InputError: An argument, the model's output or the reference cannot be used.
        UserCodeError: The model or the reference raised; that exception is the `__cause__`.
    """
    starts = None if starts is None else checked_starts(starts)
    cases = default_cases(starts) if cases is None else cases
    settings = Settings.checked(**locals())
    planners = planners_from(planner)
    with ExitStack() as stack:
        shared = stack.enter_context(
            prepared(model, reference, settings, baseline, action_bounds, starts=starts, cache=cache)
        )
        if len(planners) > 1 and shared.replays.runs and shared.reference.caches:
            shared = replace(shared, shared_returns={})
        experiments = [shared.with_planner(each) for each in planners]
        bar = stack.enter_context(progress_bar(progress))
        conventions, used_tolerance = check_conventions(
            shared, partial(bar.track, description="Checking conventions")
        )
        checks = [shared.replays.check, *conventions]
        if check_only:
            checks.append(skipped("finite", "It needs the full audit."))
            experiment = experiments[0]
            story, found = wording.of_checks(checks), results.of_checks(experiment, checks)
        else:
            assessments = [assess(each, checks, len(planners), bar) for each in experiments]
            chosen = decisive(assessments)
            experiment, used_tolerance = chosen.experiment, chosen.inference.tolerance
            story, found = wording.of_audit(chosen, assessments), results.of_audit(chosen, assessments)
    stored = stored_report(
        audit="planner",
        verdict=story.verdict,
        summary=story.summary,
        next_steps=story.next_steps,
        findings=story.findings,
        settings=results.settings_of(experiment, used_tolerance, action_bounds is not None),
        results=found,
    )
    return Report(stored)
