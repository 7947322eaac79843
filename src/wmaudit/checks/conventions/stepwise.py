"""`timing`, `discount`, `reward` and `termination` for a step model, from its one-step predictions."""

from dataclasses import replace

import numpy as np

from wmaudit.checks.conventions import explanations
from wmaudit.checks.conventions.explanations import MOST_LEFT, Fit, left_by, shifted
from wmaudit.checks.conventions.trials import Trials, branch
from wmaudit.checks.forcing import Agreement, Forced, agreement
from wmaudit.checks.margins import EXACT, ROUNDING, STRICTER, TINY
from wmaudit.core.arrays import Array, Flags, Floats
from wmaudit.core.checks import Check, failed, passed, skipped
from wmaudit.core.returns import total_return
from wmaudit.core.text import number
from wmaudit.stats import summaries

_REWARD_CHECKS = ("timing", "discount", "reward")
_CLOSE = 0.1  # of a typical one-step change: near enough to tell this step's reward from the next one's
_CLOSER = _CLOSE / 10  # tried next, for a change of reward that error at the first would hide
_AGREES = 0.3  # a model that predicts no motion is off by 1
# A reward is blamed only when it is this many times further off than the states that it may come from.
_NAMED_MARGIN = 5
_FORMULA_MARGIN = 10  # twice that, as no named convention backs the charge
_PAID_SHARE = 0.2  # of the gap; a reward that is really late moves by all of it
# The shares of steps that must agree before a formula is blamed, since a few may be a network's best ones.
_MOST_STEPS, _HALF_THE_STEPS = 0.8, 0.5
_FAR_OFF = 0.5  # of a typical step
_LEAST_ENDINGS = 3  # one or two may lie on the very threshold
# A small error in the state carries some steps across any threshold. This many times that error is the share
# of endings that it excuses, up to a share that leaves a rule that nearly always differs to be found.
_EXCUSED_BY_ERROR, _MOST_EXCUSED = 10, 0.75
_RECURS = 0.25  # of a difference, on fresh draws. The largest were picked, so even a real one shrinks
_CONFIRMING_ERRORS = 5  # standard errors, which luck all but never passes
_CONFIRMING_POINTS = 16
_CONFIRMING_DRAWS = 16  # at each point: 256 in all, so five standard errors are a third of a deviation


class StepChecks:
    def __init__(self, trials: Trials, forced: Forced) -> None:
        self.trials = trials
        self.forced = forced
        self.alive = trials.alive
        self.predicted = forced.rewards.reshape(self.alive.shape)
        self.ends = forced.terminated.reshape(self.alive.shape)
        self.close = agreement(forced, self.alive, _CLOSE)
        # The returns of the real trajectories under all of the model's conventions.
        self.allowed = total_return(self.predicted, self.ends, trials.experiment.search.discount)
        self.reward_effect = summaries.rms(trials.total(self.predicted) - trials.executed)

    def run(self) -> list[Check]:
        return [*self._rewards(), self._termination()]

    def _rewards(self) -> list[Check]:
        blamed = self._named_explanation() or self._another_formula()
        if blamed:
            reason = f"The rewards are explained by {blamed.name}."
            return [blamed if name == blamed.name else passed(name, reason) for name in _REWARD_CHECKS]
        if self.reward_effect <= self.trials.tolerance or self._reward_error(self.alive) < ROUNDING:
            detail = "From real states, the model's rewards match the reference's step by step."
            return [passed(name, detail) for name in _REWARD_CHECKS]
        if self.close is None:
            reason = "The model's next states are too far off to tell a convention from model error."
            return [skipped(name, reason) for name in _REWARD_CHECKS]
        detail = "The rewards differ only as far as error in the dynamics, or noise, can account for."
        return [passed(name, detail) for name in _REWARD_CHECKS]

    def _named_explanation(self) -> Check | None:
        if self.close is None:
            return None
        actual = np.where(self.alive, self.trials.rewards, np.nan)
        fits = []
        if self.close.error <= 2 * _CLOSE:  # a model that predicts no change also seems to pay late
            fits += [self._fit(shift, self.close.rows) for shift in self._shifts(actual)]
        for agreed in (self.close, agreement(self.forced, self.alive, _CLOSER)):
            if agreed and self._reward_error(agreed.rows) > _NAMED_MARGIN * agreed.error:
                fits += self._rescalings(actual, agreed.rows)
                break
        best = explanations.best_of(fits)
        if best is None or not explanations.matters(best, self.reward_effect, self.trials.tolerance):
            return None
        found = best.explanation
        cause = f"{found.cause}, with the states agreeing"
        return failed(found.check, cause, found.fix, self.trials.gap(self.allowed))

    def _rescalings(self, actual: Floats, rows: Flags) -> list[Fit]:
        # Runs that hold a reward alternate between fitting and testing, so that sparse ones reach both.
        rewarded = (rows & ((actual != 0) | (self.predicted != 0))).any(axis=-1, keepdims=True)
        train = np.cumsum(rewarded).reshape(rewarded.shape) % 2 == 1
        discount = self.trials.experiment.search.discount
        found = explanations.rescalings(
            self.predicted, actual, lambda rewards: rewards, rows & train, discount
        )
        return [self._fit(rescaling, rows & ~train) for rescaling in found]

    def _shifts(self, actual: Floats) -> list[explanations.Explanation]:
        actions = self.trials.plans.reshape(*self.trials.plans.shape[:3], -1)
        shifts = []
        for steps in (1, -1):
            moved = shifted(actual, steps, np.nan)
            same_action = (actions == np.roll(actions, steps, axis=2)).all(axis=-1)[:, :, None]
            shifts += [
                explanations.timing(steps, fitted)
                for fitted in (moved, np.where(same_action, moved, np.nan))
                if self._pays_the_changes(actual, steps, np.isfinite(fitted))
            ]
        return shifts

    def _pays_the_changes(self, actual: Floats, steps: int, rows: Flags) -> bool:
        """Says whether the model's reward moves at all. One that misses a last penalty only seems late."""
        change = self.predicted - shifted(self.predicted, steps, np.nan)
        return summaries.rms(change[rows]) > _PAID_SHARE * summaries.rms((self.predicted - actual)[rows])

    def _fit(self, explanation: explanations.Explanation, rows: Flags) -> Fit:
        fitted, actual = explanation.fitted, self.trials.rewards
        fit = Fit(explanation, left_by(fitted, self.predicted, actual, rows))
        if fit.left > MOST_LEFT or explanations.tracks(
            fitted[rows], self.predicted[rows], actual[rows], summaries.rms(actual[rows])
        ):
            return fit
        return replace(fit, left=np.inf)

    def _another_formula(self) -> Check | None:
        trials = self.trials
        knows_nothing = not any(summaries.deviation(scores) > 0 for scores in trials.scores)
        # Without states that respond to the plan, a model is its reward, and a wrong one is model error.
        if knows_nothing or not trials.states_respond or self.reward_effect <= trials.tolerance:
            return None
        agreed = self._agreement_for_formula()
        if agreed is None:
            return None
        gap = trials.gap(self.allowed)
        difference = np.where(agreed.rows, self.predicted - trials.rewards, 0.0)
        if not (
            trials.experiment.is_noisy or agreed.error < EXACT or gap.after**2 <= MOST_LEFT * gap.before**2
        ):
            return None
        if not self._holds_on_average(difference, "rewards"):
            return None
        return failed(
            "reward",
            "the dynamics agree, but the model pays another reward on the same states "
            f"(off by {number(summaries.rms(difference[agreed.rows]))} a step)",
            "Give the model the reference's reward formula; if its reward is learned, retrain that part.",
        )

    def _agreement_for_formula(self) -> Agreement | None:
        """Returns the agreeing steps if nearly all do: a network's best ones say nothing of its reward."""
        same = agreement(self.forced, self.alive, EXACT)
        options = [
            (agreement(self.forced, self.alive), 1.0, _FORMULA_MARGIN),
            (same, _MOST_STEPS, _FORMULA_MARGIN),
        ]
        if self.trials.states_vary:  # even the nearest of many draws is a little off
            options.append((self.close, _HALF_THE_STEPS, _NAMED_MARGIN))
        for agreed, share, margin in options:
            if (
                agreed
                and agreed.share >= share
                and agreed.error <= _AGREES
                and self._reward_error(agreed.rows) > max(margin * agreed.error, ROUNDING)
            ):
                return agreed
        return None

    def _misses_real_endings(self) -> bool:
        """Whether the model has a rule for endings, and stays far from the states where it would apply."""
        experiment, ends = self.trials.experiment, self.trials.terminated & self.alive
        if not experiment.step_model or agreement(self.forced, ends, _FAR_OFF):
            return False
        assert experiment.step_model.stepping
        with experiment.step_model.stepping.begun(
            [experiment.start(0)], experiment.rng(0, "trial")
        ) as cursor:
            cursor.after(cursor.root.state, experiment.baseline[:1])
            return cursor.predicts_endings

    def _termination(self) -> Check:
        trials = self.trials
        real_ends = trials.terminated
        effect = summaries.rms(self.allowed - trials.total(self.predicted))
        if not real_ends.any() and not (self.ends & self.alive).any():
            return passed("termination", "Neither side terminated within the horizon.")
        if not effect > trials.tolerance / STRICTER:
            return passed("termination", "Where the two sides end makes no difference to the return.")
        gap = trials.gap(self.allowed)
        if not (self.forced.can_terminate.any() or self._misses_real_endings()):
            ended = real_ends.any(axis=-1)
            cause = (
                f"the reference terminates on {number(100 * ended.mean())}% of plans, after "
                f"{number(self.alive.sum(axis=-1)[ended].mean())} steps on average, and the model never does"
            )
            return failed("termination", cause, "Return (next_obs, reward, terminated) from the model.", gap)
        agreed = self.close
        events = self.alive & (real_ends | self.ends) & (agreed.rows if agreed else False)
        if agreed is None or events.sum() < _LEAST_ENDINGS:
            return skipped("termination", "Too few plans end where the states agree to compare the rules.")
        difference = np.where(events, self.ends.astype(float) - real_ends, 0.0)
        disputed = np.count_nonzero(difference)
        excused = min(_EXCUSED_BY_ERROR * agreed.error, _MOST_EXCUSED) * events.sum()
        if disputed < max(_LEAST_ENDINGS, excused) or not self._holds_on_average(difference, "terminated"):
            return passed("termination", "Where the states agree, both sides end at the same step.")
        side = "reference" if difference.sum() < 0 else "model"
        cause = (
            f"the states agree, yet at {disputed} of {events.sum()} endings only one side terminates, "
            f"mostly the {side}"
        )
        fix = "Give the model the reference's termination rule. A time limit is not a termination."
        return failed("termination", cause, fix, gap)

    def _reward_error(self, rows: Flags) -> float:
        actual, predicted = self.trials.rewards[rows], self.predicted[rows]
        return summaries.rms(predicted - actual) / (max(summaries.rms(actual), TINY))

    def _holds_on_average(self, difference: Floats, what: str) -> bool:
        """Draws both sides again where they differed most, and says whether that was more than luck."""
        if not (self.trials.drew or self.trials.experiment.model_draws):
            return True
        sizes = np.nan_to_num(np.abs(difference))
        order = np.argsort(-sizes, axis=None, kind="stable")[
            : min(_CONFIRMING_POINTS, np.count_nonzero(sizes))
        ]
        if not order.size:
            return False
        points: Array = np.transpose(np.unravel_index(order, sizes.shape))
        real, modelled = (getattr(draws, what) for draws in branch(self.trials, points, _CONFIRMING_DRAWS))
        again = (modelled - real) * np.sign(difference.flat[order])[:, None]
        error = again.std(ddof=1) / np.sqrt(again.size)
        return bool(again.mean() > max(_CONFIRMING_ERRORS * error, _RECURS * sizes.flat[order].mean()))
