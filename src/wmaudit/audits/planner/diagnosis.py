"""Where a step model goes wrong: at which step, in which features, and for which actions."""

from collections.abc import Sequence

import numpy as np

from wmaudit.audits.planner.search import CaseSearch
from wmaudit.checks.forcing import change_scale, force
from wmaudit.core import observations
from wmaudit.core.arrays import Flags, Floats
from wmaudit.core.returns import earnings, reached
from wmaudit.experiment import onsets
from wmaudit.experiment.promises import Trace
from wmaudit.judge.outcomes import difference
from wmaudit.planners.space import PlanSpace
from wmaudit.results.searches import Diagnosis, StepError
from wmaudit.stats.intervals import estimate

CASES = 60  # the first ones; more would cost memory and show the same
_UNSELECTED = 4
_MOST_NUMBERS = 2**16  # of a case's errors
_BINS = 20
_MOST_ACTIONS = 8
_MOST_FEATURES = 12
_NEAR = 2.0  # times the best bin's error, which the scatter of a bin's few steps stays within
_NEGLIGIBLE = 0.08  # of the overall error: such bins hold under 1% of its square
_STANDS_OUT = 3.0  # times the error inside a range, outside it: nine tenths of their squares
_ROUNDING = 1e-3  # of a typical step's change, which single precision stays under


def courses(search: CaseSearch, candidate: int) -> Trace:
    """Trace each side's return and states after 0, 1, ... steps, and the onset of the model's error.

    With noise the states are one draw's.
    """
    experiment, features = search.experiment, search.experiment.features

    def course(side: str, rewards: Floats, terminated: Flags, states: Floats) -> Trace:
        with np.errstate(invalid="ignore", over="ignore"):
            returns = np.cumsum(earnings(rewards, terminated, experiment.search.discount).mean(axis=0))
        steps = int(terminated[0].argmax()) + 1 if terminated[0].any() else len(returns)
        return {f"{side}_returns": np.concatenate([[0.0], returns]), f"{side}_states": states[: steps + 1]}

    runs = search.executions.runs(search.plan(candidate))
    rewards, terminated = np.array([run.rewards for run in runs]), np.array([run.terminated for run in runs])
    trace = course("executed", rewards, terminated, features.of(observations.stack(runs[0].observations)))
    plans = np.repeat(search.plan(candidate)[None], experiment.draws, axis=0)
    rng = experiment.rng(search.case, "fresh model noise")
    if not (
        rollout := experiment.model.course(search.start, plans, rng) if experiment.model.has_unit else None
    ):
        return trace  # a plan scorer shows no steps
    states = np.array([features.of(batch)[0] for batch in rollout.observations])
    trace |= course("predicted", rollout.rewards, rollout.terminated, states)
    start, *later = trace["executed_states"]

    def steps(side: str, states: Floats, terminated: Flags) -> onsets.Steps:
        """Take as many steps as the real run has. A model that ends sooner stays where it is."""
        taken = np.arange(len(later))
        states = states[np.minimum(taken + 1, len(states) - 1)] if len(states) else np.zeros((len(later), 0))
        with np.errstate(invalid="ignore"):
            rewards = np.diff(trace[f"{side}_returns"])[taken]
        return onsets.Steps(states, rewards, np.logical_or.accumulate(terminated[0])[taken])

    real = steps("executed", trace["executed_states"], terminated)
    predicted = steps("predicted", states, rollout.terminated)
    is_noisy = experiment.model_draws or experiment.reference_varies
    return trace | onsets.find(real, predicted, start, np.zeros(1, int), features, is_noisy=is_noisy)


def steps_of(search: CaseSearch) -> Trace:
    """Trace, at the largest budget, the chosen plan's `gap` in return by step, and rows of real steps."""
    experiment = search.experiment
    winner = search.winner(experiment.search.budgets[-1])
    is_diagnosed = search.case < CASES and experiment.outcome.is_return and experiment.features.names
    if experiment.step_model is None or winner is None or not is_diagnosed:
        return {}
    candidates = [winner, *[probe for probe in range(_UNSELECTED + 1) if probe != winner][:_UNSELECTED]]
    plans = np.array([search.plan(candidate) for candidate in candidates])
    runs = [search.executions.runs(plan)[0] for plan in plans]
    forced = force(experiment, experiment.step_model, runs, plans, experiment.rng(search.case, "diagnosis"))
    run, step = np.nonzero(reached(np.array([run.terminated for run in runs])))
    every = slice(None, None, 1 + len(run) * forced.error.shape[-1] // _MOST_NUMBERS)
    run, step = run[every], step[every]
    course = courses(search, winner)
    return {
        "gap": difference(course["predicted_returns"], course["executed_returns"]),
        "step_selected": run == 0,
        "step_actions": plans[run, step].reshape(len(run), -1).astype(float),
        "step_error": forced.error[run, step],
        "step_change": forced.change[run, step],
    }


def diagnose(
    records: Sequence[Trace],
    names: Sequence[str],
    space: PlanSpace,
    budget: int,
    tolerance: float,
    noisy: bool,
) -> Diagnosis:
    error, change, actions, selected = (
        np.concatenate([record[f"step_{name}"] for record in records])
        for name in ("error", "change", "actions", "selected")
    )
    scale = change_scale(change)
    relative = np.square(error / scale)  # in units of each feature's typical one-step change
    by_step = relative.sum(axis=1) / max(np.isfinite(scale).sum(), 1)
    shares = relative[selected].sum(axis=0) / (relative[selected].sum() or 1.0)
    features = [
        Diagnosis.Feature(
            name=names[index],
            share=shares[index],
            selected=_root_mean(relative[selected, index]),
            unselected=_root_mean(relative[~selected, index]),
        )
        for index in np.argsort(-shares, kind="stable")[:_MOST_FEATURES]
    ]
    by_action = [_by_action(space, index, actions[:, index], by_step) for index in range(actions.shape[1])]
    by_action.sort(key=lambda entry: np.nanmin(errors := np.array(entry.error, float)) - np.nanmax(errors))
    gaps, step = _first_gap(np.array([record["gap"] for record in records]), tolerance, noisy)
    return Diagnosis(
        budget=budget,
        cases=len(records),
        gap_by_step=gaps,
        parts_at_step=step,
        trusted_horizon=(len(gaps) if step is None else step) - 1,
        one_step_error=StepError(
            selected=_root_mean(by_step[selected]), unselected=_root_mean(by_step[~selected])
        ),
        features=features,
        actions=by_action[:_MOST_ACTIONS],
    )


def _first_gap(gaps: Floats, tolerance: float, noisy: bool) -> tuple[Floats, int | None]:
    """Return the mean size of the gap in return by step, and the first step past the tolerance."""
    if noisy:
        # The size of a noisy gap is mostly luck, so only a bias that is beyond doubt counts.
        means = [estimate(column, alpha=0.025 / gaps.shape[1]) for column in gaps.T]
        sizes = np.array([abs(mean.mean) for mean in means])
        past = np.array([mean.lower > tolerance or mean.upper < -tolerance for mean in means])
    else:
        sizes = np.array([estimate(np.abs(column)).mean for column in gaps.T])
        past = sizes > max(tolerance, 1e-9)
    return sizes, int(past.argmax()) if past.any() else None


def _by_action(space: PlanSpace, index: int, actions: Floats, squared_error: Floats) -> Diagnosis.ByAction:
    low, high = float(space.low.flat[index]), float(space.high.flat[index])
    if space.is_continuous:
        edges = np.linspace(low, high, _BINS + 1)
    else:
        edges = np.linspace(low - 0.5, high + 0.5, int(min(high - low + 1, _BINS)) + 1)
    bins = np.clip(np.searchsorted(edges, actions, side="right") - 1, 0, len(edges) - 2)
    errors = np.array([_root_mean(squared_error[bins == place]) for place in range(len(edges) - 1)])

    # The accurate range is the run of bins, around the best one, whose error stays near the best's.
    loud = errors > max(_NEAR * np.nanmin(errors), _NEGLIGIBLE * _root_mean(squared_error))
    best = int(np.nanargmin(errors))
    first = max((place + 1 for place in range(best) if loud[place]), default=0)
    last = min((place - 1 for place in range(best, len(errors)) if loud[place]), default=len(errors) - 1)
    inside = (bins >= first) & (bins <= last)
    stands_out = _root_mean(squared_error[~inside]) > max(
        _STANDS_OUT * _root_mean(squared_error[inside]), _ROUNDING
    )
    accurate = (
        [edges[first], edges[last + 1]]
        if space.is_continuous
        else [np.ceil(edges[first]), np.floor(edges[last + 1])]
    )
    place = str(list(map(int, np.unravel_index(index, space.low.shape)))) if space.low.size > 1 else ""
    return Diagnosis.ByAction(
        name=f"action{place}",
        edges=edges,
        error=errors,
        accurate_range=accurate if stands_out else None,
        share_outside=squared_error[~inside].sum() / squared_error.sum() if stands_out else None,
    )


def _root_mean(squares: Floats) -> float:
    return float(np.sqrt(squares.mean())) if squares.size else np.nan
