"""Faults that show in the model alone: a memory that outlasts a call, rows that affect each other, and a
state that is never advanced."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from wmaudit.agents.holdings import holdings
from wmaudit.checks.margins import EXACT
from wmaudit.checks.wiring.adapters import as_comment, call_of, function_of, is_plain
from wmaudit.checks.wiring.evidence import NEGLIGIBLE, Evidence, Steps
from wmaudit.core import observations, seeds
from wmaudit.core.arrays import Array, Floats
from wmaudit.core.cases import Start
from wmaudit.core.checks import Repair, repaired
from wmaudit.core.errors import InputError
from wmaudit.core.seeds import global_generators_from
from wmaudit.core.text import listing
from wmaudit.models.scorers import PlanScorer

# (which of three batches comes first, which second, the generator) -> what the model says of each row
Ask = Callable[[int, int, np.random.Generator], Floats]

_ROWS = 8  # in each of the two halves of a call
_MATTERS = 0.01  # of the differences among the model's own answers
_MOSTLY = 0.9  # of the squared error, for unmoved features to be the fault
_ROUNDING = 1e-4  # of an answer: a float32 network may add up in another order in another batch
_UNCHANGED = 2e-7  # of a feature: what a cast to float32 and back can change
_RESETS = ("reset", "reset_state", "reset_hidden", "reset_memory", "clear")


def of_calls(evidence: Evidence, starts: list[Start], plans: Array) -> Repair | None:
    """Looks for a memory between calls, and for rows that affect each other. Plans are [case, plan, ...]."""
    ask, source = _asking(evidence, starts, plans), evidence.experiment.source
    held = holdings(source, "model")

    def answers(earlier: int, beside: int) -> tuple[Floats, object, list[str]]:
        """Asks about the first batch, after another call and beside other rows, and puts the model back."""
        with global_generators_from(0):
            ask(earlier, earlier, np.random.default_rng(0))
        now = holdings(source, "model")
        changed = [name for name, before in held.items() if name in now and now[name].mark != before.mark]
        for name in changed:
            if held[name].is_generator:
                held[name].restore()
        with global_generators_from(0):
            predicted = ask(0, beside, rng := np.random.default_rng(0))
        for name in changed:
            held[name].restore()
        return predicted, seeds.position(rng), [name for name in changed if not held[name].is_generator]

    answers(1, 1)  # it may fill a cache, or size its memory
    held = holdings(source, "model")
    usual, drawn, changed = answers(1, 1)
    if _differ(usual, answers(1, 1)[0]):  # it has noise of its own, which hides everything else
        return None
    if _differ(usual, (later := answers(2, 1))[0]):
        return _memory(evidence, list(dict.fromkeys([*changed, *later[2]])))
    # A sampler may use more draws for other rows, and so shift the noise of these.
    others = (answers(1, beside) for beside in (0, 2))
    is_coupled = any(_differ(usual, predicted) and position == drawn for predicted, position, _ in others)
    return _coupling(evidence) if is_coupled else None


def _asking(evidence: Evidence, starts: list[Start], plans: Array) -> Ask:
    if not isinstance(evidence, Steps):
        batches = np.resize(plans, (3, _ROWS, *plans.shape[2:]))
        batches[0] = batches[0, 0]

        def scores(first: int, second: int, rng: np.random.Generator) -> Floats:
            start = replace(starts[first % len(starts)].frozen(), beliefs={})
            batch = np.concatenate(batches[[first, second]])
            return evidence.experiment.model.score(start, batch, rng)[:, None]

        return scores
    rows = np.resize(np.arange(evidence.count), 3 * (evidence.count // 3 or 1)).reshape(3, -1)
    rows = rows[:, np.arange(_ROWS) * rows.shape[1] // _ROWS]
    # The first is one typical row over and over, and the last one as unlike it as may be.
    sides = evidence.real, evidence.rows.actions[:, 0].reshape(evidence.count, -1)
    ranks = np.array([np.abs(side).max(axis=1).argsort().argsort() for side in sides])
    rows[0], rows[2] = np.abs(ranks - evidence.count / 2).sum(axis=0).argmin(), ranks.sum(axis=0).argmax()
    # One row that ends may restart all the others, so only the last batch has any.
    if 0 < (ended := evidence.rows.ended).sum() < evidence.count:
        rows[ended[rows]], rows[2, -1] = ended.argmin(), ended.argmax()

    def steps(first: int, second: int, rng: np.random.Generator) -> Floats:
        real = evidence.rows.taken(np.append(rows[first], rows[second]))
        before = evidence.columns.of(real.before, 0 * real.rewards)
        step = evidence.model.step(real.before, real.actions[:, 0].copy(), rng)
        return evidence.columns.of(step.observations, step.rewards) - before

    return steps


def _differ(usual: Floats, other: Floats) -> bool:
    """Says whether the first batch's rows differ by more than rounding."""
    apart = np.sqrt(np.square(usual - other)[:_ROWS].mean(axis=0))
    rounding = _ROUNDING * np.abs(usual).max(axis=0) + EXACT * (usual.shape[1] > 1)
    return bool(np.any(apart > _MATTERS * usual.std(axis=0) + rounding))


def _memory(evidence: Evidence, variables: list[str]) -> Repair:
    source = evidence.experiment.source
    where = f" It keeps it in {listing(variables, 3)}." if variables else ""
    detail = (
        "The model has a memory that is not reset: what it says depends on earlier calls, for other "
        f"plans.{where}"
    )
    owner = "model.__self__" if hasattr(source, "__self__") else "model"
    resets = [
        f"{owner}.{name}()"
        for name in _RESETS
        if callable(getattr(getattr(source, "__self__", source), name, None))
    ]
    options = [
        function_of(source, [reset, f"return {call_of(source)}"]) for reset in resets if is_plain(source)
    ]
    advice = (
        "No wrapper can mend this. Keep the memory in the state of a wmaudit.models.LatentModel, whose "
        "encode begins it afresh, and nowhere else."
    )
    return _best("memory-not-reset", detail, evidence, options, advice)


def _coupling(evidence: Evidence) -> Repair:
    source, options = evidence.experiment.source, []
    detail = (
        "Rows of a batch affect each other: the model's answer for one depends on the others. Look for a "
        "sum, mean or norm with no axis, a normalisation by the batch's own statistics, or a reset of all "
        "rows when one ends."
    )
    if is_plain(source) and isinstance(evidence.seen, np.ndarray):
        by_row = f"rows = [{call_of(source, '[[i]]')} for i in range(len(action))]"
        options.append(function_of(source, [by_row, "return tuple(map(np.concatenate, zip(*rows)))"]))
    elif isinstance(source, PlanScorer) and not (source._call.takes_noise or source._call.takes_goal):
        options.append(
            "import wmaudit\n\n@wmaudit.PlanScorer\ndef repaired(obs, plans):\n"
            "    return [model(obs, plan[None])[0] for plan in plans]"
        )
    advice = "No wrapper can mend this. Give each reduction its axis, and normalise by fixed statistics."
    return replace(_best("rows-coupled", detail, evidence, options, advice), is_slow=True)


def _best(kind: str, detail: str, evidence: Evidence, options: list[str], advice: str) -> Repair:
    """Returns the first of the lines that halves the error, if any does."""
    before, experiment = evidence.misses(()).size, evidence.experiment
    for lines in options:
        with suppress(InputError):
            mended = experiment.with_model(repaired(experiment.source, lines))
            if (after := evidence.of_model(mended).misses(()).size) < before / 2:
                return Repair((kind,), detail, lines, evidence.measures, before, after)
    return Repair((kind,), detail, as_comment(advice), evidence.measures, before, None)


def of_stillness(evidence: Steps) -> Repair | None:
    """Looks for moving features that the model hands back bit for bit, and that hold most of its error."""
    step, rows = evidence.stepped(()), evidence.rows
    before = evidence.columns.of(rows.before, rows.rewards)[:, :-1]
    predicted = evidence.columns.of(step.observations, step.rewards)[:, :-1].reshape(
        evidence.count, evidence.draws, -1
    )
    is_same = np.all(np.abs(predicted - before[:, None]) <= _UNCHANGED * np.abs(before[:, None]), axis=(0, 1))
    misses = evidence.misses(())
    squares = np.square(misses.values).mean(axis=0)
    if not (misses.size >= NEGLIGIBLE and squares[is_same].sum() >= _MOSTLY * squares.sum()):
        return None
    detail = (
        "The model never advances the state: it returns the observation that it was given, so "
        "next_obs == obs."
    )
    if not is_same.all():
        features = evidence.experiment.features
        first_draws = observations.take(step.observations, np.arange(evidence.count) * evidence.draws)
        first, last, theirs = map(features.of, (rows.before, rows.after, first_draws))
        stuck = np.all(np.isclose(theirs, first, rtol=_UNCHANGED, atol=0), axis=0) & (
            np.mean(first != last, axis=0) > 0.5
        )
        if not stuck.any():
            return None
        names = listing([features.names[at] for at in np.flatnonzero(stuck)])
        detail = f"The model never advances a part of the state: next_obs == obs in {names}."
    advice = (
        "No wrapper can supply a state that the model does not return. Have it return the one that it "
        "computes, and not obs."
    )
    return Repair(("state-not-advanced",), detail, as_comment(advice), evidence.measures, misses.size, None)
