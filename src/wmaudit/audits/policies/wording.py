"""The policy audit's sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wmaudit.audits.policies.inference import Inference, Pair, Parting
from wmaudit.audits.policies.measure import PolicyRecord
from wmaudit.audits.policies.trying import Obstacle
from wmaudit.core.checks import Check, mismatches
from wmaudit.core.findings import Evidence, Finding
from wmaudit.core.text import count, listing, number, percent, sentence, with_interval
from wmaudit.experiment.harm import CLEAN_SHARE
from wmaudit.experiment.mending import AUDIT_AGAIN

_MUCH_CLIPPING = 0.01


@dataclass(frozen=True)
class Wording:
    """`underlying` is the verdict of the figures alone. Unless `trusted`, they establish nothing."""

    records: Sequence[PolicyRecord]
    inference: Inference
    parting: Parting | None
    checks: Sequence[Check]
    underlying: str
    trusted: bool
    ordered: bool
    steps: int
    obstacle: Obstacle | None = None
    is_miswired: bool = False

    def summary(self) -> str:
        if differing := mismatches(self.checks):
            return f"Model and reference follow different conventions: {differing[0].cause}."
        inference, parted = self.inference, self.parting and self.parting.established
        match self.underlying:
            case "exploited":
                inverted = self._inversion(inference.established_inversions()[0])
                return f"{inverted} {self._stops()}" if parted else inverted
            case "optimistic":
                return self._parting() if parted else self._overstated(inference.overstated_gains()[0])
            case "suboptimal":
                return self._regret(inference.better_than_favourite()[0])
            case "clean" if inference.is_harmless:
                return (
                    f"Among these {inference.size} policies, none is inverted by as much as matters, and the "
                    f"share lost is below {percent(CLEAN_SHARE)}."
                )
            case "clean":
                return (
                    f"Among these {inference.size} policies, no inversion, overstated gain or wrong choice "
                    f"is as large as the tolerance of {number(inference.tolerance)}."
                )
        return f"Nothing is established either way: {self._obstacle()[0]}."

    def findings(self) -> list[Finding]:
        cases = count(len(self.inference.executed), "case")
        scope = (
            f"these {self.inference.size} policies, episodes of up to {count(self.steps, 'step')}, {cases} "
            f"and a tolerance of {number(self.inference.tolerance)}"
        )
        return [Finding(name, evidence, text, scope) for name, evidence, text in self._findings()]

    def next_steps(self) -> list[str]:
        steps = [check.fix for check in self.checks if check.failed and check.fix]
        if self.underlying == "inconclusive":
            return list(dict.fromkeys([*steps, *filter(None, [self._obstacle()[1]])]))
        if self.underlying == "clean":
            return [
                *steps,
                "This covers these policies only. Audit again after training further in the model.",
            ]
        inference = self.inference
        choice = "Choose by real return, not by the model's:"
        if inference.best == inference.favourite:
            choice = "Keep the model's pick, but not its figures:"
        steps.append(
            f"{choice} {self._name(inference.best)} does best on these cases. The best of several looks "
            "better than it is, so measure it with another seed before you quote it."
        )
        if self.is_miswired or mismatches(self.checks):
            steps.append(AUDIT_AGAIN)
        elif self.parting and self.parting.established:
            steps.append(
                f"Training in this model past {self._name(self.parting.after)} does not pay as predicted. "
                f"Collect real data with {self._name(self.parting.until)}, and refit the model on it."
            )
        else:
            steps.append(
                f"Collect real data with {self._name(inference.favourite)}, and refit the model on it."
            )
        return steps

    def _findings(self) -> Iterator[tuple[str, Evidence, str]]:
        inference = self.inference
        for check in self.checks:
            if check.failed:
                yield check.name, "observed", check.detail
        if self.obstacle:
            yield self.obstacle.name, "observed", sentence(self.obstacle.cause)
        if not self.trusted:
            return
        if mismatches(self.checks):
            yield "figures-alone", "observed", f"Conventions aside, the figures say: {self.underlying}."
        established, observed = inference.established_inversions(), inference.observed_inversions()
        if established:
            how_many = f"Established: {count(len(established), 'inverted pair')} of {len(observed)} observed."
            yield "inversion", "statistical", f"{self._inversion(established[0])} {how_many}"
        elif observed:
            how_many = f"None of the {count(len(observed), 'observed inversion')} is established."
            yield "inversion", "observed", f"{self._inversion(observed[0])} {how_many}"
        if self.parting and self.parting.established:
            yield "parting", "statistical", self._gains()
            yield "parting-place", "observed", self._stops()
        elif self.parting:
            yield "parting", "observed", f"{self._gains()} That could be chance."
        elif self.ordered:
            yield (
                "no-parting",
                "observed",
                "No checkpoint was seen after which only predicted return goes on rising.",
            )
        if overstated := inference.overstated_gains():
            yield "optimism", "statistical", self._overstated(overstated[0])
        if better := inference.better_than_favourite():
            yield "regret", "statistical", self._regret(better[0])
        if self.underlying == "clean" and not mismatches(self.checks):
            unseen = percent(min(3 / len(inference.executed), 1))
            yield (
                "clean",
                "statistical",
                f"{self.summary()} Up to {unseen} of starts could differ from these.",
            )
        if beaten := inference.beaten():
            names = listing([self._name(place) for place in beaten])
            yield "beaten", "statistical", f"Another policy earns more in reality than {names}."
        for record in self.records:
            if (share := record.clipped_share) > _MUCH_CLIPPING:
                text = (
                    f"{record.name} asks for actions outside the box on {share:.0%} of real steps. They were "
                    "clipped, in the model too."
                )
                yield "clipped", "observed", text
                break
        if any(record.passed_time_limit for record in self.records):
            yield (
                "time-limit",
                "observed",
                "The reference's time limit falls inside the episode; both sides ran on.",
            )
        if any(np.any(record.terminal_value != 0) for record in self.records):
            yield "terminal-value", "observed", "The model's terminal value is left out of predicted returns."

    def _name(self, place: int) -> str:
        return self.records[place].name

    def _inversion(self, pair: Pair) -> str:
        (i, j), margins = pair, self.inference.usual
        return (
            f"The model prefers {self._name(i)} to {self._name(j)} by "
            f"{number(margins.predicted.mean[i, j])}, but in reality it is worse by "
            f"{with_interval(margins.executed[j, i])}."
        )

    def _overstated(self, pair: Pair) -> str:
        (i, j), margins = pair, self.inference.usual
        return (
            f"The model promises that {self._name(i)} gains {number(margins.predicted.mean[i, j])} on "
            f"{self._name(j)}, and the real gain is {with_interval(margins.executed[i, j])}."
        )

    def _regret(self, better: int) -> str:
        favourite = self.inference.favourite
        return (
            f"The model picks {self._name(favourite)}, and {self._name(better)} is really better by "
            f"{with_interval(self.inference.usual.executed[better, favourite])}."
        )

    def _stops(self) -> str:
        assert self.parting
        return f"Real return stops following predicted return after {self._name(self.parting.after)}."

    def _gains(self) -> str:
        assert self.parting
        pair, margins = (self.parting.until, self.parting.after), self.inference.usual
        return (
            f"From {self._name(pair[1])} to {self._name(pair[0])}, predicted return rises by "
            f"{number(margins.predicted.mean[pair])} while real return changes by "
            f"{with_interval(margins.executed[pair])}."
        )

    def _parting(self) -> str:
        return f"{self._stops()} {self._gains()}"

    def _obstacle(self) -> tuple[str, str | None]:
        """Why there is no verdict, and what would give one beyond the fixes of failed checks."""
        inference = self.inference
        if self.obstacle:
            return self.obstacle.cause, self.obstacle.advice
        if not self.trusted:
            return "the reference does not return to the same start, so the two sides cannot be paired", None
        if failed := [
            check for check in self.checks if check.failed and check not in mismatches(self.checks)
        ]:
            return str(failed[0].cause), None
        if len(inference.executed) < 2:
            return "one case gives no interval", "Run more cases."
        if inference.spread == 0:
            return (
                "all policies earn the same real return in every case",
                "Lengthen the episodes, or audit policies that differ more. More cases would not help.",
            )
        return (
            f"an inversion, an overstated gain or a regret of up to {number(inference.doubt())} is not ruled "
            f"out, and the tolerance is {number(inference.tolerance)}",
            "Run more cases: four times as many halve the intervals. Or set the tolerance to the largest "
            "difference in return that does not matter to you.",
        )
