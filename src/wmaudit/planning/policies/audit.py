"""`audit_policies`: check the premises, run each policy on both sides, infer, and report."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wmaudit.core.arguments import whole
from wmaudit.core.errors import InputError
from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import stored_report
from wmaudit.core.text import count, listing
from wmaudit.planning.binding import ModelSpec
from wmaudit.planning.checks import Check, failed, passed
from wmaudit.planning.compare.models import naming, with_model
from wmaudit.planning.compare.names import named
from wmaudit.planning.conventions import check_conventions
from wmaudit.planning.experiment import Experiment, prepared
from wmaudit.planning.policies import trial
from wmaudit.planning.policies.actors import Actor
from wmaudit.planning.policies.episodes import World
from wmaudit.planning.policies.inference import Inference
from wmaudit.planning.policies.measure import PolicyRecord, measure
from wmaudit.planning.policies.results import results_of
from wmaudit.planning.policies.wording import Wording
from wmaudit.planning.settings import MOST_STEPS, Settings, default_cases
from wmaudit.planning.verdict import mismatches
from wmaudit.report.report import Report
from wmaudit.simulators.forms import ReferenceSpec
from wmaudit.simulators.starts import checked_starts

MOST_POLICIES = 100
_CHECKED_STEPS = 30  # the checks run random plans, which say no more for being longer


def audit_policies(
    *,
    model: ModelSpec | Sequence[ModelSpec] | Mapping[Any, ModelSpec],
    reference: ReferenceSpec,
    policies: Sequence[Any] | Mapping[Any, Any],
    ordered: bool = True,
    horizon: int | None = None,
    cases: int | None = None,
    starts: Any = None,
    seed: int = 0,
    discount: float = 1.0,
    tolerance: float | None = None,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    costs: bool = False,
    progress: bool | None = None,
) -> Report:
    """Find out whether policies that look better in the model are worse in the reference.

    Args:
        model: Any model that `audit_planner` takes, but for one that scores whole plans. Or one for each
            policy, as a list or under the same names, if the model was trained alongside.
        reference: As for `audit_planner`.
        policies: From 2 to 100, as a list or a dict from names. Each is `act(obs[N, ...])` returning
            `action[N, ...]`, a `torch.nn.Module`, an object with Stable-Baselines3's `predict`, or a
            `wmaudit.Policy`.
        ordered: They are checkpoints, in the order of training. The report then says where real return
            stops following predicted return.
        horizon: The most steps in an episode. By default the reference's time limit.
        cases: Start states. By default 60 or, with `starts`, the next multiple of their number.
        starts: The start states, as for `audit_planner`. By default the reference's reset draws them.
        seed: The root of every random draw.
        discount: Applied to the model's rewards and to the reference's.
        tolerance: The largest difference in return that does not matter. By default a tenth of the
            standard deviation, within a case, among the better half of the policies.
        action_bounds: `(low, high)` to clip actions to, instead of the reference's action box.
        costs: Show costs in tables and plots. The stored figures are always returns.
        progress: Show a progress bar. By default, only in a terminal or a notebook.

    Raises:
        InputError: An argument, or what the model, a policy or the reference gives, cannot be used.
        UserCodeError: One of those raised; that exception is the `__cause__`.
    """
    given = named(policies, "policies", "policy", 2, MOST_POLICIES)
    models = _one_each(model, list(given))
    starts = None if starts is None else checked_starts(starts)
    steps = None if horizon is None else whole("horizon", horizon, 1, MOST_STEPS)
    settings = Settings.checked(
        horizon=min(steps or _CHECKED_STEPS, _CHECKED_STEPS),
        budgets=[1],
        cases=default_cases(starts) if cases is None else cases,
        seed=seed,
        discount=discount,
        tolerance=tolerance,
        repeats=8,
        costs=costs,
        **dict.fromkeys(["oracle", "replan_every", "episode_steps", "check_only"]),
    )
    with ExitStack() as stack:
        # Checkpoints share their conventions, so only the last model, the best fitted, is checked.
        last = stack.enter_context(
            prepared(models[-1], reference, settings, None, action_bounds, starts=starts)
        )
        steps = steps or last.reference.time_limit
        if steps is None or steps > MOST_STEPS:
            raise InputError(
                f"The reference has no time limit of at most {MOST_STEPS:,} steps, so give a horizon."
            )
        labels = [None if own is models[-1] else name for name, own in zip(given, models, strict=True)]
        trial_starts = [last.start(case) for case in range(trial.STARTS)]
        shared, work = World(last.model), []
        for (name, policy), own, label in zip(given.items(), models, labels, strict=True):
            with naming(label):
                experiment = last if label is None else with_model(last, own, stack)
                world = shared if label is None else World(experiment.model)
                actor = Actor(name, policy, last.space, world.arrays)
                batched = trial.shares_batches(actor, world, trial_starts, settings.seed)
            batched = batched and world.batches and not experiment.model_draws
            work.append((label, partial(measure, experiment, actor, world, steps, batched=batched)))
            if experiment.model.has_unit != last.model.has_unit:
                raise InputError("Either all the models must predict returns, or all must have unit=False.")

        bar = stack.enter_context(progress_bar(progress))
        conventions, _ = check_conventions(
            _for_checks(last), partial(bar.track, description="Checking conventions")
        )
        task = bar.add_task("Running policies", total=len(work) * settings.cases)
        records = []
        for label, run in work:
            with naming(label):
                records.append(run(advance=partial(bar.advance, task)))
        seeds = [last.seed(case, "start") for case in range(settings.cases)]

    checks = [last.replays.check, *conventions, _check_finite(records)]
    predicted = np.column_stack([record.predicted for record in records])
    executed = np.column_stack([record.executed for record in records])
    inference = Inference(predicted, executed, settings.tolerance, unit=last.model.has_unit)
    # If the reference does not return to a start, a perfect model would look wrong.
    trusted = last.replays.starts
    parting = inference.parting() if ordered and trusted else None
    underlying = inference.verdict(parting, sound=last.replays.runs) if trusted else "inconclusive"
    wording = Wording(records, inference, parting, checks, underlying, trusted, bool(ordered), steps)
    stored = stored_report(
        audit="policies",
        verdict="mismatch" if mismatches(checks) else underlying,
        summary=wording.summary(),
        next_steps=wording.next_steps(),
        findings=wording.findings(),
        settings={
            "model": last.model.name + " (one for each policy)" * any(labels),
            "reference": last.reference.name,
            "ordered": bool(ordered),
            "horizon": steps,
            "cases": settings.cases,
            "starts": starts,
            "seed": settings.seed,
            "discount": settings.discount,
            "tolerance": inference.tolerance,
            "tolerance_is_default": settings.tolerance is None,
            "unit": inference.unit,
            "action_bounds": None if action_bounds is None else [last.space.low, last.space.high],
            "costs": settings.costs,
        },
        results=results_of(records, inference, parting, checks, seeds, trusted=trusted),
    )
    return Report(stored)


def _one_each(model: Any, names: list[str]) -> list[Any]:
    if isinstance(model, Mapping):
        models = {str(name): own for name, own in model.items()}
        if unmatched := sorted(set(models) ^ set(names)):
            raise InputError(
                f"The models and the policies must have the same names; {listing(unmatched)} do not."
            )
        return [models[name] for name in names]
    if not isinstance(model, list | tuple):
        return [model] * len(names)
    if len(model) != len(names):
        raise InputError(
            f"A list of models has one for each of the {len(names)} policies, not {len(model)}. For an "
            "ensemble, wrap it in wmaudit.models.Ensemble."
        )
    return list(model)


def _for_checks(experiment: Experiment) -> Experiment:
    """The user's tolerance is for whole episodes, and the checks' plans are shorter."""
    return replace(experiment, settings=replace(experiment.settings, tolerance=None))


def _check_finite(records: Sequence[PolicyRecord]) -> Check:
    causes = []
    for side, where in (("predicted", "model"), ("executed", "reference")):
        broken = {record.name: int(np.sum(~np.isfinite(getattr(record, side)))) for record in records}
        if names := [name for name, episodes in broken.items() if episodes]:
            episodes = count(sum(broken.values()), "episode")
            causes.append(f"{episodes} of {listing(names)} blew up or had no finite return in the {where}")
    if not causes:
        return passed("finite", f"All {2 * len(records) * len(records[0].executed):,} returns are finite.")
    fix = "Those cases are left out of that policy's figures, on both sides: find what blows up."
    return failed("finite", "; ".join(causes), fix)
