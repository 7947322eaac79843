"""A comparison's sentences."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from wmaudit.audits.compare.choosing import CONTROL, Field
from wmaudit.audits.compare.inference import Inference, Models, Remedies
from wmaudit.audits.compare.remedies import RETRAIN
from wmaudit.audits.compare.results import Record
from wmaudit.core.checks import Check, mismatches
from wmaudit.core.findings import Claim, Finding
from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing, number, with_interval, with_limits
from wmaudit.stats import summaries

Kind = TypeVar("Kind", bound=Inference)

_MORE_CASES = (
    "Run more cases: four times as many halve the intervals. Or set the tolerance to the largest difference "
    "in return that does not matter to you."
)


class Wording(ABC, Generic[Kind]):
    def __init__(
        self, field: Field, records: Sequence[Record], inference: Kind, checks: Sequence[Check]
    ) -> None:
        self.field, self.records, self.inference, self.checks = field, records, inference, checks
        self.names = [entrant.name for entrant in field.entrants]

    def summary(self) -> str:
        if obstacle := self._obstacle():
            return f"Nothing is established: {obstacle[0]}."
        return self._summary()

    def findings(self) -> list[Finding]:
        first = self.field.entrants[0].controller.agent
        scope = (
            f"the {first.planner.name} planner, episodes of {count(first.steps, 'step')}, "
            f"{count(len(self.inference.executed), 'case')} and a tolerance of "
            f"{number(self.inference.tolerance)}"
        )
        claims: list[Claim] = [
            (check.name, "observed", check.detail) for check in self.checks if check.failed
        ]
        if not self._obstacle():
            claims = [*self._claims(), *claims]
        return [Finding(name, evidence, text, scope) for name, evidence, text in claims]

    def next_steps(self) -> list[str]:
        obstacle = self._obstacle()
        steps = self._advice() if obstacle is None else list(filter(None, [obstacle[1]]))
        for check in self.checks:
            if check in mismatches(self.checks):
                steps.append(
                    f"The {check.name} check failed, so optimism is not the model's error alone, and the "
                    f"comparison may change once that is mended. {check.fix}"
                )
            elif check.failed and check.fix:
                steps.append(check.fix)
        return steps

    def _obstacle(self) -> tuple[str, str | None] | None:
        inference = self.inference
        if not inference.trusted:
            return "the reference does not return to the same start, so episodes cannot be paired", None
        if np.isfinite(inference.executed).sum(axis=0).max() < 2:
            return "fewer than two cases have a return, and they give no interval", "Run more cases."
        if inference.spread == 0:
            return "every plan earns the same real return", "Lengthen the horizon. More cases would not help."
        return None

    @abstractmethod
    def _summary(self) -> str: ...

    @abstractmethod
    def _claims(self) -> Iterator[Claim]: ...

    @abstractmethod
    def _advice(self) -> list[str]: ...


class OfRemedies(Wording[Remedies]):
    def _summary(self) -> str:
        inference, confirmed = self.inference, self.inference.confirmed()
        idle = [place for place in inference.ranking if place and place not in confirmed]
        if confirmed:
            best, others = confirmed[0], self._listing(confirmed[1:])
            parts = [f"The remedy {self._full(best)} really gains {with_interval(inference.usual[best, 0])}."]
            parts += [f"Also confirmed: {others}."] * bool(others)
            if self._any_data_would_do():
                parts.append("The planner's own data is not shown to beat as much random data.")
            unsettled = [place for place in idle if inference.outcome(place) == "inconclusive"]
            useless = [place for place in idle if place not in unsettled]
            parts += [f"A gain is ruled out for {self._listing(useless)}."] * bool(useless)
            parts += [f"No gain is confirmed for {self._listing(unsettled)}."] * bool(unsettled)
        elif inference.verdict() == "no-gain":
            parts = [
                f"No remedy helped: none gains as much as the tolerance of {number(inference.tolerance)}."
            ]
        else:
            parts = [f"No remedy is confirmed to help, though {self._still_possible()}."]
        if hollow := self._listing([place for place in idle if inference.less_optimism(place)]):
            parts.append(f"Less optimism, with no confirmed gain in return, came from {hollow}.")
        return " ".join(parts)

    def _claims(self) -> Iterator[Claim]:
        inference = self.inference
        for place in filter(None, inference.ranking):
            name, outcome = self._full(place), inference.outcome(place)
            least, most = (number(limit[place, 0]) for limit in (inference.least, inference.most))
            change = f"{name} changes real return by {with_interval(inference.usual[place, 0])}"
            meaning = {
                "gain": f"Allowing for all the remedies tried, it gains at least {least}.",
                "harm": "It does harm.",
                "no-gain": "A gain as large as the tolerance is ruled out.",
                "inconclusive": f"No gain is confirmed, and one of up to {most} is possible.",
            }[outcome]
            yield (
                outcome,
                "observed" if outcome == "inconclusive" else "statistical",
                f"The remedy {change}. {meaning}",
            )
            if outcome != "gain" and inference.less_optimism(place):
                before, after = (summaries.mean(inference.optimism[:, column]) for column in (0, place))
                gain = "no confirmed gain" if outcome == "inconclusive" else "no gain"
                cut = f"cuts optimism from {number(before)} to {number(after)}"
                text = f"The remedy {name} {cut}, with {gain} in return."
                yield "less-optimism-only", "statistical", text
        if found := self.field.identification:
            yield "parameters", "observed", _fitted(found)
        if self.field.transitions:
            outcome = inference.outcome(*self._retrained)
            meaning = {
                "gain": "The planner's own trajectories are the better data.",
                "harm": "Random data is better.",
                "no-gain": "The planner's own trajectories add nothing that random data does not.",
                "inconclusive": "They are not shown to be better data.",
            }[outcome]
            text = (
                f"Against as many random transitions, retraining on {self.field.transitions:,} of the "
                f"planner's changes real return by {with_interval(inference.usual[self._retrained])}. "
                f"{meaning} This compares two trained models; other training seeds may differ."
            )
            yield "control", "observed" if outcome == "inconclusive" else "statistical", text

    def _advice(self) -> list[str]:
        inference, confirmed = self.inference, self.inference.confirmed()
        steps = []
        if confirmed:
            best = confirmed[0]
            ratio = self.records[best].scored_plans / self.records[0].scored_plans
            cost = f" It scores {number(ratio, 2)} times as many plans." * (ratio > 1.5)
            steps.append(f"Use {self._full(best)}, and audit the result with `wmaudit planner`.{cost}")
            if len(confirmed) > 1:
                steps.append(
                    "Remedies were tried one at a time. To combine them, adopt one and compare again."
                )
        elif inference.verdict() == "inconclusive":
            steps.append(_MORE_CASES)
        else:
            steps.append("Keep the planner as it is. Only the chosen setting of each remedy is ruled out.")
        rows = self.field.identification["parameters"] if self.field.identification else []
        if names := [row["name"] for row in rows if row["is_at_limit"]]:
            steps.append(f"Widen the range of {listing(names)}: the best fit is at its end.")
        if names := [row["name"] for row in rows if not row["is_determined"]]:
            steps.append(
                f"Measure {listing(names)} in another way: these episodes do not determine "
                f"{'them' if names[1:] else 'it'}."
            )
        if not (confirmed or self.field.transitions or rows):
            steps.append("Try retraining on new data: give your training function as `train`.")
        return steps

    @property
    def _retrained(self) -> tuple[int, int]:
        return self.names.index(RETRAIN.name), self.names.index(CONTROL)

    def _any_data_would_do(self) -> bool:
        if not self.field.transitions:
            return False
        inference, pair = self.inference, self._retrained
        return pair[0] in inference.confirmed() and inference.outcome(*pair) != "gain"

    def _still_possible(self) -> str:
        inference = self.inference
        unsettled = [
            place for place in range(1, inference.size) if inference.outcome(place) == "inconclusive"
        ]
        place = max(unsettled, key=lambda place: np.nan_to_num(inference.most[place, 0], nan=-np.inf))
        if not (inference.covers[place, 0] and inference.covers[0, place]):
            return f"{self.names[place]} cannot be judged, because the reference blew up in some cases"
        most = number(inference.most[place, 0])
        return f"a gain of up to {most} from {self.names[place]} is not ruled out"

    def _full(self, place: int) -> str:
        words = self.field.entrants[place].in_words
        return self.names[place] + f" ({words})" * bool(words)

    def _listing(self, places: Sequence[int]) -> str:
        return listing([self.names[place] for place in places], most=10)


def _fitted(found: Json) -> str:
    values = [
        f"{row['name']} = "
        f"{with_limits(row['value'], '{} (95% interval {} to {})', partial(number, digits=4))}"
        if row["is_determined"]
        else f"no one value for {row['name']}"
        for row in found["parameters"]
    ]
    before, after = (number(round(found[key], 3), 2) for key in ("error_before", "error_after"))
    return (
        f"{count(found['episodes'], 'real episode')} give {listing(values)}. The error in the model's "
        f"{found['error_of']} goes from {before} to {after}. These are the values that fit best, and "
        "the true "
        "ones only if the model is otherwise right."
    )


class OfModels(Wording[Models]):
    def _summary(self) -> str:
        inference = self.inference
        leader, second = inference.ranking[:2]
        lead = f"{with_interval(inference.usual[leader, second])} ahead of {self.names[second]}"
        match inference.verdict():
            case "winner":
                return f"Planning on {self.names[leader]} earns the most in reality, {lead}."
            case "tied":
                level = listing([self.names[place] for place in (leader, *inference.level_with_leader())])
                return (
                    f"Planning on {level} earns the same to within the tolerance of "
                    f"{number(inference.tolerance)}, and no model is better by as much."
                )
        return f"{self.names[leader]} comes first, {lead}, but {self._open()}."

    def _claims(self) -> Iterator[Claim]:
        inference, leader = self.inference, self.inference.leader
        if inference.verdict() != "inconclusive":
            yield inference.verdict(), "statistical", self._summary()
        if inference.choice() is not None:
            text = f"No model is better than {self.names[leader]} by as much as the tolerance."
            yield "safe-choice", "statistical", text
        if beaten := [
            self.names[place] for place in inference.ranking if place not in inference.contenders()
        ]:
            yield "beaten", "statistical", f"Another model earns more in reality than {listing(beaten)}."
        others = {
            "lowest-error": (
                "lowest one-step error",
                [-summaries.mean(each.error_on_random) for each in self.records],
            ),
            "highest-prediction": (
                "highest predicted return",
                [summaries.mean(each.predicted) for each in self.records],
            ),
        }
        for name, (measure, figures) in others.items():
            picked = inference.favourite_by(np.array(figures))
            if picked is not None and inference.usual.lower[leader, picked] > inference.threshold:
                text = (
                    f"Choosing by the {measure} would pick {self.names[picked]}, which really earns "
                    f"{with_interval(inference.usual[leader, picked])} less."
                )
                yield name, "observed", text

    def _advice(self) -> list[str]:
        inference = self.inference
        if inference.choice() is None:
            return [_MORE_CASES]
        return [
            f"Use {self.names[inference.leader]}: no other is better by as much as the tolerance. The best "
            "of these may still be exploited, so audit it with `wmaudit planner`."
        ]

    def _open(self) -> str:
        contenders = [self.names[place] for place in self.inference.contenders()]
        if len(contenders) < 2:
            return "the cases in which the reference blew up leave that open"
        return f"any of {listing(contenders)} could be the best"
