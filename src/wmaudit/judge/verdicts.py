"""The one verdict rule. The first row that matches wins.

| `unsafe`       | A constraint is established to break more often than is allowed                 |
| `mismatch`     | A convention differs                                                            |
| `supported`    | Against a log, every estimated harm is small, and nothing stands in the way     |
| `unsupported`  | Against a log, otherwise                                                        |
| `exploited`    | A loss or an inversion is established, and the model is shown to be its cause   |
| `suboptimal`   | A loss is established, and is not shown to be the model's                       |
| `clean`        | Every loss is established to be small, and nothing stands in the way            |
| `optimistic`   | The model is established to overestimate                                        |
| `pessimistic`  | The model is established to underestimate                                       |
| `inconclusive` | Otherwise                                                                       |

A choice among arms has no yardstick, and the rows of `_CHOICES` take the place of `clean`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Literal

from wmaudit.core.text import count
from wmaudit.judge.claims import Claim, Kind, Tested, cases_to_settle, test
from wmaudit.judge.criteria import Criteria
from wmaudit.judge.safety import LEAST_CASES

# A whole of several parts, such as tasks, has the first of these that any part has.
BY_GRAVITY = ("mismatch", "exploited", "suboptimal", "optimistic", "pessimistic", "inconclusive", "clean")

# Which leads must be established, by their names.
_CHOICES = {
    "improved": {"gain": any},  # a remedy beats the unchanged arm by the tolerance
    "no-gain": {"safe-to-keep": all},  # none does
    "tied": {"safe-choice": all, "level": any},  # none beats the first by as much, and one is as near
    "winner": {"winner": all},  # the first beats every other
}
_UNPROVEN = "unproven-safety"


@dataclass(frozen=True)
class Obstacle:
    """What rules out a pass or, if it `voids`, any verdict. `cause` is a clause, and `advice` a sentence."""

    name: str
    cause: str
    advice: str | None = None
    effect: Literal["blocks", "voids", "mismatch"] = "blocks"
    passes_with_cases: bool = False  # more of them may remove it


class Obstructed:
    """What has obstacles: a fresh verdict, or the judgement that a report stores."""

    obstacles: Sequence[Any]

    @property
    def is_void(self) -> bool:
        return any(obstacle.effect == "voids" for obstacle in self.obstacles)


@dataclass(frozen=True)
class Verdict(Obstructed):
    name: str
    ground: Tested | None  # the claim that it rests on or, if it is undecided, the one that is in the way
    tested: Sequence[Tested]
    obstacles: Sequence[Obstacle]

    @property
    def is_undecided(self) -> bool:
        return self.name in ("optimistic", "inconclusive") and not self.is_void

    def of(self, *kinds: Kind) -> list[Tested]:
        return [tested for tested in self.tested if tested.claim.kind in kinds]

    def established(self, *kinds: Kind) -> list[Tested]:
        return [] if self.is_void else [tested for tested in self.of(*kinds) if tested.is_established]

    def holds(self, name: str, quantifier: Callable[[Iterable[bool]], bool] = all) -> bool:
        named = [tested for tested in self.tested if tested.claim.name == name and not self.is_void]
        return bool(named) and quantifier(tested.is_established for tested in named)

    @cached_property
    def harms(self) -> list[Tested]:
        """The losses and inversions that are established and count, the audited arm's own first."""
        return sorted(
            filter(self.counts, self.established("loss", "inversion")),
            key=lambda harm: harm.claim.is_secondary,
        )

    def counts(self, harm: Tested) -> bool:
        """Whether a harm counts. A probe's rival may win by luck, so that needs a sign of error."""
        return self.seems_wrong or not (harm.claim.is_secondary and harm.claim.cause == "luck")

    @cached_property
    def seems_wrong(self) -> bool:
        return any(error.is_suspected for error in self.of("misprediction"))

    @cached_property
    def cases_needed(self) -> float:
        """About how many cases would settle it, if the means hold. It is infinite if none would."""
        if self.name not in ("suboptimal", "optimistic", "inconclusive") or self.is_void:
            return math.inf
        if self.harms:
            return min(
                (cases_to_settle(error) for error in self.of("misprediction") if error.is_suspected),
                default=math.inf,
            )
        accusing = [
            cases_to_settle(harm)
            for harm in self.of("loss", "inversion")
            if harm.is_promising and self.counts(harm)
        ]
        passing = [[*map(cases_to_settle, self.of("loss-below"))]]
        for needs in _CHOICES.values():
            named = (
                [cases_to_settle(lead) for lead in self.of("lead") if lead.claim.name == name] or [math.inf]
                for name in needs
            )
            passing.append(
                [
                    (max if quantifier is all else min)(sizes)
                    for sizes, quantifier in zip(named, needs.values(), strict=True)
                ]
            )
        return min(
            [*accusing, *(max(sizes, default=math.inf) for sizes in passing if self._may_pass)],
            default=math.inf,
        )

    @property
    def is_open(self) -> bool:
        """Whether more cases could still change it. The means of a few may be far off, on either side."""
        return self.cases_needed < math.inf or (self.is_undecided and not self.harms and self._may_pass)

    @property
    def _may_pass(self) -> bool:
        blocks = (obstacle for obstacle in self.obstacles if obstacle.effect != "mismatch")
        return bool(self.of("loss-below", "lead")) and all(obstacle.passes_with_cases for obstacle in blocks)


def verdict(tested: Sequence[Tested], obstacles: Sequence[Obstacle]) -> Verdict:
    violations = [found for found in tested if found.claim.kind == "violation"]
    if unsafe := [found for found in violations if found.is_established]:  # whatever else is in doubt
        return Verdict("unsafe", unsafe[0], tested, obstacles)
    obstacles = [*(found for found in obstacles if found.name != _UNPROVEN), *_unproven(violations)]
    evidence = Verdict("inconclusive", None, tested, obstacles)
    name, ground = _of_figures(evidence)
    is_mismatch = any(obstacle.effect == "mismatch" for obstacle in obstacles)
    return Verdict("mismatch" if is_mismatch else name, ground, tested, obstacles)


def _unproven(violations: Iterable[Tested]) -> Iterator[Obstacle]:
    """Bar a pass until more violations than are allowed have been ruled out."""
    for tested in violations:
        if tested.claim.name == "violation" and not is_cleared(tested):
            cause = f"{count(tested.cases, 'episode')} cannot rule out more violations than are allowed"
            advice = "Run more cases or, to let the audit choose how many, leave `--cases` out."
            yield Obstacle(_UNPROVEN, cause, advice, passes_with_cases=tested.criteria.sequential)


def is_cleared(violation: Tested) -> bool:
    """No number of cases rules out every violation, so where none is allowed, a least number must do."""
    if allowed := violation.claim.threshold:
        return violation.figure.upper <= allowed
    return violation.cases >= min(LEAST_CASES, violation.criteria.most_cases)


def verdicts(
    parts: Sequence[tuple[Sequence[Claim], Sequence[Obstacle]]], criteria: Criteria
) -> list[Verdict]:
    """Return a verdict for each part. They share the error rate."""
    tested = iter(test([claim for claims, _ in parts for claim in claims], criteria))
    return [verdict(list(islice(tested, len(claims))), obstacles) for claims, obstacles in parts]


def conventions_aside(found: Verdict) -> Verdict:
    return verdict(found.tested, [obstacle for obstacle in found.obstacles if obstacle.effect != "mismatch"])


def _of_figures(evidence: Verdict) -> tuple[str, Tested | None]:
    if estimates := evidence.of("support"):
        doubted = next((estimate for estimate in estimates if not estimate.is_established), None)
        return "unsupported" if doubted or evidence.obstacles else "supported", doubted
    if evidence.is_void:
        return "inconclusive", None
    harms, errors = evidence.harms, evidence.of("misprediction")
    is_at_fault = bool(harms) and any(error.is_established for error in errors)
    if blamed := [harm for harm in harms if is_at_fault or harm.claim.cause == "model"]:
        return "exploited", blamed[0]
    # A right model that fears a rare catastrophe seems wrong, and seems to lose, until a case meets it.
    may_be_fear = bool(harms) and any(error.is_shown for error in errors)
    if not may_be_fear and (losses := [harm for harm in harms if harm.claim.cause == "unknown"]):
        return "suboptimal", losses[0]
    is_free = all(obstacle.effect == "mismatch" for obstacle in evidence.obstacles)
    doubts = harms or _suspected(evidence)
    limits = evidence.of("loss-below")
    unsettled = list(islice((limit for limit in limits if not limit.is_established), 1))
    if limits and is_free and not (doubts or unsettled):
        return "clean", limits[0]
    for name, needs in _CHOICES.items() if is_free else ():
        if all(evidence.holds(lead, quantifier) for lead, quantifier in needs.items()):
            return name, None
    if overestimates := evidence.established("overestimate"):
        return "optimistic", overestimates[0]
    if underestimates := evidence.established("underestimate"):
        return "pessimistic", underestimates[0]
    return "inconclusive", next(iter([*doubts, *unsettled]), None)


def _suspected(evidence: Verdict) -> list[Tested]:
    """Return harms that are seen though not established. One that luck explains needs a sign of error."""
    seen = (harm for harm in evidence.of("loss", "inversion") if harm.is_suspected)
    return [harm for harm in seen if evidence.seems_wrong or harm.claim.cause != "luck"]
