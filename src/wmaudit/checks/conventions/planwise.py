"""`timing`, `discount`, `reward`, `termination` and `action-repeat` for a plan scorer, from totals alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from wmaudit.checks.conventions import explanations, repeats
from wmaudit.checks.conventions.explanations import EXACT_FIT, MOST_LEFT, Explanation, Fit, left_by, shifted
from wmaudit.checks.conventions.trials import CASES, Trials, of_kind, run_plan, typical
from wmaudit.checks.margins import LUCK, ROUNDING, STRICTER, TINY
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.checks import Check, Gap, failed, passed, skipped
from wmaudit.core.errors import InputError
from wmaudit.core.returns import total_return
from wmaudit.stats import summaries

_CHECKS = ("timing", "discount", "termination", "reward", "action-repeat")
# With no states to compare, a dozen explanations are tried, and a wrong gain often fits one of them to 90%.
_MOST_LEFT_WITHOUT_NOISE = 0.04
_LEFT_WITHIN_CASES = 0.5  # a lag must explain half by itself, since a free level a case fits much else
_LEFT_ON_SEARCHED = 3 * MOST_LEFT  # looser, as search seeks out the model's own error
_TIMES = repeats.TIMES[:3]  # the commonest, since each needs runs of its own
_FURTHER_PLANS = 4  # of each case, for explanations that need runs of their own
_ONLY_TOTALS = "If that is already so, the dynamics are wrong: totals cannot always tell the two apart."

_MOST_REWARDS = 8  # distinct values; with more, returns coincide by chance
_MOST_STEPS = 200  # candidates of each kind, which bounds the time
_LEAST_FOREIGN = 8  # scores that the reference never gives; a few could be rare outcomes
_MOSTLY = 0.8  # the rarest values are drawn on one side only
_LEVEL_LEFT = 0.25  # of the difference in means, beyond luck: the values decide, so this is loose


class PlanChecks:
    """Arrays are [case, plan]: means over the repeats."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.discount = trials.experiment.search.discount
        self.predicted = trials.scores.mean(axis=-1)
        self.actual = trials.executed.mean(axis=-1)
        self.random = np.broadcast_to(of_kind("random"), self.predicted.shape)
        self.train = self.random & (np.arange(self.predicted.shape[1]) % 2 == 1)
        self.gap = typical(trials.scores - trials.executed)
        self.noise_var: Floats | None = None
        if trials.experiment.model_draws and trials.experiment.reference_varies:
            # Under the right explanation, the reference's side is as noisy as the model's.
            self.noise_var = 2 * trials.scores.var(axis=-1, ddof=1) / trials.scores.shape[-1]

    def run(self) -> list[Check]:
        if not self.gap > max(self.trials.tolerance / STRICTER, ROUNDING * summaries.rms(self.actual)):
            return [passed(name, "The scores match the reference's returns.") for name in _CHECKS]
        is_one_step = self.trials.experiment.reference.is_one_step  # which has no timing, discount or ending
        fits = [self._fit(own) for own in self._from_the_trials() if own.check == "reward" or not is_one_step]
        if not (any(fit.is_exact for fit in fits) or self._is_too_noisy() or is_one_step):
            # These go past the horizon or hold actions; a side that cannot is not wrong for that.
            with suppress(InputError):
                for explanation in self._from_further_runs():
                    fits.append(self._fit(explanation))
        best = explanations.best_of(fits)
        if best is None and self._is_too_noisy() and (exact := explanation_by_values(self.trials)):
            return self._blaming(exact, exact.fix, self.trials.gap(exact.fitted))
        if best is None or not explanations.matters(best, self.gap, self.trials.tolerance):
            return self._unexplained()
        found = best.explanation
        fix = found.fix if best.is_exact else f"{found.fix} {_ONLY_TOTALS}"
        return self._blaming(found, fix, self._gap_after(found))

    def _blaming(self, found: Explanation, fix: str, gap: Gap) -> list[Check]:
        blamed = failed(found.check, found.cause, fix, gap)
        reason = f"The scores are explained by {found.check}."
        return [blamed if name == found.check else passed(name, reason) for name in _CHECKS]

    def _from_the_trials(self) -> Iterator[Explanation]:
        trials = self.trials

        def reduce(rewards: Floats) -> Floats:
            return np.asarray(trials.total(rewards).mean(axis=-1))

        late = reduce(shifted(trials.rewards, 1, 0.0))
        yield explanations.timing(1, late)
        # The first reward then comes from the start, which is the same for all plans of a case.
        first = np.array(
            [[summaries.mean(row[kept])] for row, kept in zip(self.predicted - late, self.train, strict=True)]
        )
        within_cases = [self._centred(values) for values in (late, self.predicted, self.actual)]
        if (
            left_by(within_cases[0], within_cases[1], within_cases[2], self.random, self.noise_var)
            <= _LEFT_WITHIN_CASES
        ):
            yield explanations.timing(1, late + first, parameters=1)
        if trials.terminated.any() and self.predicted.any():
            yield from self._running_on()
        yield from explanations.rescalings(self.predicted, trials.rewards, reduce, self.train, self.discount)

    def _running_on(self) -> Iterator[Explanation]:
        """Supposes a model that never ends, and keeps paying the last reward or the one before a penalty."""
        trials = self.trials
        for back in (1, 2):
            last = np.maximum(trials.alive.sum(axis=-1, keepdims=True) - back, 0)
            kept = trials.alive if back == 1 else trials.alive & ~trials.terminated
            rewards = np.where(kept, trials.rewards, np.take_along_axis(trials.rewards, last, axis=-1))
            yield Explanation(
                "termination",
                "the scores fit a model that runs on to the horizon where the reference terminates",
                "Stop adding rewards in the model once an episode has terminated.",
                0,
                total_return(rewards, np.zeros_like(trials.terminated), self.discount).mean(axis=-1),
            )

    def _from_further_runs(self) -> Iterator[Explanation]:
        horizon = self.trials.experiment.search.horizon
        for times in _TIMES:
            if times <= horizon:
                yield self._reference_repeats(times)
        # With the first action taken again, what the actions cost adds up to the same.
        rewards, terminated = self._run_further(np.append(np.arange(horizon), 0))
        yield explanations.timing(
            -1, total_return(rewards[..., 1:], terminated[..., :-1], self.discount).mean(axis=-1)
        )
        for times in _TIMES:
            rewards, terminated = self._run_further(np.repeat(np.arange(horizon), times))
            groups = (*rewards.shape[:-1], horizon, times)
            ended = np.asarray(terminated.reshape(groups).any(axis=-1))
            totals = total_return(rewards.reshape(groups).sum(axis=-1), ended, self.discount)
            yield repeats.repeating(times, "reference", totals.mean(axis=-1))

    def _run_further(self, steps: Array) -> tuple[Floats, Flags]:
        """Runs the reference on some plans with their steps rearranged. The others get NaN."""
        experiment = self.trials.experiment
        which = (np.arange(self.predicted.shape[1]) < _FURTHER_PLANS) | of_kind("searched")
        count = self.trials.scores.shape[-1] if experiment.reference_varies else 1
        rewards = np.full((*self.predicted.shape, count, len(steps)), np.nan)
        terminated = np.zeros(rewards.shape, dtype=bool)
        for case, plan, repeat in np.ndindex(rewards.shape[:-1]):
            if which[plan]:
                run = run_plan(experiment, case, self.trials.plans[case, plan][steps], repeat)
                rewards[case, plan, repeat], terminated[case, plan, repeat] = run.rewards, run.terminated
        return rewards, terminated

    def _reference_repeats(self, times: int) -> Explanation:
        """Supposes a model that gives a plan's real return when each action is held `times` steps."""
        trials, experiment = self.trials, self.trials.experiment
        horizon = experiment.search.horizon
        try:  # a part of a real step can only be guessed at, so the plan stops before it
            held = self._held(times, length := horizon - horizon % times)
        except InputError:
            held = self._held(times, length := horizon)
        covered = np.clip(length / times - np.arange(horizon), 0.0, 1.0)
        real = trials.total(trials.rewards * covered).mean(axis=-1)
        # Stated as a miss on the scores themselves, so that it competes with the other explanations.
        miss = (held - real) * summaries.rms(self.actual) / max(summaries.rms(real), TINY)
        follows = real.any() and self._tracks(real, held, real, self.random)
        fitted = self.predicted - miss if follows else np.full_like(miss, np.nan)
        return replace(repeats.repeating(times, "model", fitted), is_tracked=True)

    def _held(self, times: int, length: int) -> Floats:
        trials, experiment, held = self.trials, self.trials.experiment, np.zeros_like(self.predicted)
        for case in range(CASES):
            plans = np.repeat(
                trials.plans[case][:, np.arange(length) // times], trials.scores.shape[-1], axis=0
            )
            scores = experiment.model.score(experiment.start(case), plans, experiment.rng(case, "held plans"))
            held[case] = scores.reshape(trials.scores.shape[1:]).mean(axis=-1)
        return np.asarray(held)

    def _fit(self, explanation: Explanation) -> Fit:
        fitted, predicted, actual = explanation.fitted, self.predicted, self.actual
        if explanation.check == "termination":
            # A model with too weak a force also outlasts the reference, but it ends on a constant push.
            every = np.ones_like(self.random)
            left = left_by(fitted, predicted, actual, every, self.noise_var)
            holds = self._tracks(fitted, predicted, predicted, every)
        else:
            held_out = self.random & ~self.train if explanation.parameters else self.random
            left = left_by(fitted, predicted, actual, held_out, self.noise_var)
            # A loose fit that says nothing of the plans that search finds would excuse an exploit.
            searched = np.broadcast_to(of_kind("searched"), predicted.shape)
            holds = (explanation.is_tracked or self._tracks(fitted, predicted, actual, self.random)) and (
                left <= EXACT_FIT
                or left_by(fitted, predicted, actual, searched, self.noise_var) <= _LEFT_ON_SEARCHED
            )
        most_left = _MOST_LEFT_WITHOUT_NOISE if self.noise_var is None else MOST_LEFT
        return Fit(explanation, left if holds and left <= most_left else np.inf)

    def _tracks(self, fitted: Floats, predicted: Floats, actual: Floats, rows: Flags) -> bool:
        unknown = np.where(np.isfinite(fitted), 0.0, np.nan)
        fitted, predicted, actual = (
            self._centred(values + unknown)[rows] for values in (fitted, predicted, actual)
        )
        noise_var = 0.0 if self.noise_var is None else summaries.mean((self.noise_var + unknown)[rows])
        return explanations.tracks(fitted, predicted, actual, summaries.rms(self.actual), noise_var)

    def _centred(self, values: Floats) -> Floats:
        """Takes off each case's mean: starts differ so much that pooled scores correlate for any model."""
        means = [[summaries.mean(row[of_kind("random")])] for row in values]
        return np.asarray(values - means)

    def _gap_after(self, found: Explanation) -> Gap:
        trials = self.trials
        return trials.gap(trials.executed + (found.fitted - self.actual)[..., None])

    def _is_too_noisy(self) -> bool:
        """Says whether noise is over half of the gap, or of the differences between a case's plans."""
        noise = (
            summaries.mean((self.trials.scores - self.trials.executed).var(axis=-1))
            / self.trials.scores.shape[-1]
        )
        within_cases = summaries.rms(self._centred(self.actual)[self.random])
        return bool(np.sqrt(noise) > min(self.gap, within_cases) / 2)

    def _unexplained(self) -> list[Check]:
        trials = self.trials
        if self.gap <= trials.tolerance:
            return [
                passed(name, "The scores match the reference's returns to the tolerance.") for name in _CHECKS
            ]
        if trials.experiment.reference.is_one_step:
            return [passed("reward", "No sign, scale or offset is seen to explain the scores.")]
        if self._is_too_noisy():
            reason = "Whole returns are too noisy to test this. A step function shows more."
            return [skipped(name, reason) for name in _CHECKS]
        ends = "A plan scorer does not show where it ends, and running on to the horizon does not fit it."
        return [
            passed("timing", "Paying a step earlier or later does not explain the scores."),
            passed("discount", "No other discount explains the scores."),
            skipped("termination", ends)
            if trials.terminated.any()
            else passed("termination", "The reference never terminated within the horizon."),
            skipped(
                "reward",
                "No sign, scale or offset explains the scores; another formula needs a step function to "
                "test.",
            ),
            passed(
                "action-repeat",
                "Repeating each action 2 to 4 times on either side does not explain the scores.",
            ),
        ]


def explanation_by_values(trials: Trials) -> Explanation | None:
    """Looks for a convention in noisy returns that take few values, as with a rare goal on a slippery grid.

    Means say next to nothing there. But another sign, scale, offset or discount gives returns that the
    reference never does, and each says exactly which.

    Its `fitted` is for each run.
    """
    predicted, actual, rewards = trials.scores, trials.executed, np.unique(trials.rewards[trials.alive])
    if len(rewards) > _MOST_REWARDS or not (np.isfinite(predicted).all() and np.isfinite(rewards).all()):
        return None
    foreign = predicted[~_among(predicted, actual)]
    if len(foreign) < _LEAST_FOREIGN:
        return None

    def agreement(explanation: Explanation) -> float:
        fitted = explanation.fitted
        changed, error = (
            fitted[~_among(fitted, actual)],
            np.sqrt((predicted.var() + fitted.var()) / predicted.size),
        )
        is_level = abs(predicted.mean() - fitted.mean()) <= LUCK * error + _LEVEL_LEFT * abs(
            predicted.mean() - actual.mean()
        )
        if not (is_level and changed.size):
            return 0.0
        return float(min(_among(foreign, changed).mean(), _among(changed, predicted).mean()))

    values, counts = np.unique(foreign, return_counts=True)
    best = max(_giving(float(values[counts.argmax()]), trials, rewards[rewards != 0]), key=agreement)
    return best if agreement(best) >= _MOSTLY else None


def _giving(value: float, trials: Trials, rewards: Floats) -> Iterator[Explanation]:
    """Yields each convention under which some real run would return this."""
    actual, discount = trials.executed, trials.experiment.search.discount
    yield explanations.flipped(-actual)
    steps = trials.total(np.ones_like(trials.rewards))
    runs, counts = np.unique(np.column_stack([actual.ravel(), steps.ravel()]), axis=0, return_counts=True)
    for total, length in runs[np.argsort(-counts, kind="stable")[:_MOST_STEPS]].tolist():
        if total:
            yield explanations.rescaled(value / total, None, actual * (value / total))
        yield explanations.rescaled(None, offset := (value - total) / length, actual + offset * steps)
    for share in (ratio for ratio in (value / rewards).tolist() if 0 < ratio < 1):
        for step in range(1, min(trials.rewards.shape[-1], _MOST_STEPS)):
            other = share ** (1 / step)
            yield explanations.discounted(
                other, discount, total_return(trials.rewards, trials.terminated, other)
            )


def _among(values: Floats, others: Floats) -> Flags:
    known = np.unique(others)
    places = np.searchsorted(known, values)
    nearest = np.take(known, [places - 1, places], mode="clip")
    return np.asarray(np.isclose(nearest, values, rtol=ROUNDING, atol=1e-12).any(axis=0))
