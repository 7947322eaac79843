"""The sentences of a verdict, keyed by the kind of claim that it rests on."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from wmaudit.core.findings import Claim
from wmaudit.core.stored import Json
from wmaudit.core.text import count, number, percent, sentence, with_interval, with_limits
from wmaudit.judge.claims import Tested
from wmaudit.judge.criteria import CLEAN_SHARE, unseen_share
from wmaudit.judge.outcomes import RARE
from wmaudit.judge.verdicts import Verdict, conventions_aside
from wmaudit.stats.intervals import Estimate

_LEADS = {
    "search-hurts": "More search hurts: ",
    "held-actions": "Held actions expose it: ",
    "rare-starts": "It fails on rare starts: over further ones, ",
    "later-states": "The first plans do no harm, but later ones do: ",
    "closed-loop": "Whole episodes show harm: ",
    "hidden-state": "From other starts that look the same, ",
    "region": "It fails in one region: there, ",
    "inversion": "The model prefers what is really worse: ",
}
_ADVICE = {
    "held-actions": "Retrain the model on plans that hold their actions.",
    "rare-starts": (
        "Find where those starts lie, as `wmaudit planner --hunt 200` does, and collect real data there."
    ),
    "later-states": (
        "Audit from later states with `--warm-up`, or whole episodes with `wmaudit agent`, and retrain the "
        "model there. A recurrent model needs `observe` to follow an episode."
    ),
    "region": (
        "Collect real data in that region and retrain the model. `--starts` audits such starts in full."
    ),
    "corrected": "A regression on the model's errors in these trials already plans better than it does.",
}
_HINDSIGHT = (
    "the model is not shown to be wrong, so that lead may come from luck, or from a hidden part of the start "
    "that no model could know"
)
_FEAR = "the model underrates that rival, so it may be right to fear an outcome that these cases did not meet"


@dataclass(frozen=True)
class Wording:
    verdict: Verdict
    labels: Mapping[str, str]  # by arm

    def label(self, arm: str | None) -> str:
        name = (arm or "").removeprefix(RARE)
        return self.labels.get(name, name)

    def clause(self, tested: Tested) -> str:
        claim, figure = tested.claim, with_interval(tested.figure)
        arm, rival = self.label(claim.arm), self.label(claim.rival)
        rival = "the best plan that was tried" if claim.name == "regret" and self.labels else rival
        if claim.kind == "overestimate":
            return f"{arm} is promised {figure} more than it gets"
        lead = _LEADS.get(claim.name, "")
        return f"{lead[:1].lower()}{lead[1:]}{arm} earns {figure} less than {rival}"

    def said(self, tested: Tested) -> str:
        """A name that the user gave keeps its case."""
        clause = self.clause(tested)
        is_name = clause.startswith(tested.claim.arm) and tested.claim.arm not in self.labels
        return f"{clause}." if is_name else sentence(clause)

    def harm(self, harm: Json, who: str, earned: float, yardstick: str) -> str:
        """`yardstick` is the arm that it is against."""
        level = f"{self.label(yardstick)} earns {number(harm['yardstick'].mean)}"
        if harm["against"] == "best-rival" and not harm["loss"].mean > 0:
            return f"{who} earns {number(earned)}, and nothing else that was run earns more."
        if not isinstance(share := harm["share"], Estimate):
            return f"{who} earns {number(earned)}, where {level}."
        lost = with_limits(vars(share), "{} of the achievable gain (95% interval {} to {})", percent)
        least = "at least " if harm["against"] == "best-rival" and share.lower > 0 else ""
        return f"{who} loses {least}{lost}: it earns {number(earned)}, where {level}."

    def summary(self, harm: str = "", yardstick: str | None = None) -> str:
        """The sentence of the `harm` leads, unless the verdict rests on something else."""
        verdict, reason = self.verdict, self._reason(yardstick)
        if verdict.name == "mismatch":
            causes = [
                f"{found.cause} ({found.name})" for found in verdict.obstacles if found.effect == "mismatch"
            ]
            return f"The model and the reference follow different conventions: {'; and '.join(causes)}."
        if (
            verdict.name in ("exploited", "suboptimal")
            and verdict.ground
            and verdict.ground.claim.is_secondary
        ):
            return f"{reason} Apart from that, {harm[0].lower()}{harm[1:]}"
        return reason if verdict.is_void else f"{harm} {reason}"

    def findings(self) -> Iterator[Claim]:
        verdict, seen = self.verdict, set()
        if verdict.name == "mismatch":
            text = f"The figures alone would give the verdict {conventions_aside(verdict).name}."
            yield "figures-alone", "observed", f"{text} They include the effect of the mismatch."
        if verdict.name == "clean":
            yield "clean", "statistical", self._reason(None)
        for tested in verdict.established("inversion", "loss", "aside", "overestimate"):
            if tested.claim.name not in seen and verdict.counts(tested):
                seen.add(tested.claim.name)
                yield tested.claim.name, "statistical", self.said(tested)
        for failure in [found for found in verdict.obstacles if found.name == "challenge-failed"][:1]:
            yield failure.name, "observed", f"{sentence(failure.cause)} {failure.advice}"
        if verdict.name in ("inconclusive", "optimistic") and verdict.harms:
            yield "rare-outcome" if self._may_be_fear else "hidden-state", "observed", sentence(self._doubt())

    def advice(self) -> Iterator[str]:
        verdict = self.verdict
        if verdict.name == "mismatch":
            yield "Then audit again: until the conventions match, the figures cannot judge the model."
        elif verdict.name == "exploited" and verdict.ground and verdict.ground.claim.name in _ADVICE:
            yield _ADVICE[verdict.ground.claim.name]
        elif verdict.name in ("inconclusive", "optimistic"):
            yield from dict.fromkeys(obstacle.advice for obstacle in verdict.obstacles if obstacle.advice)
            yield from self._to_settle()

    def _reason(self, yardstick: str | None) -> str:
        verdict, ground = self.verdict, self.verdict.ground
        if verdict.name in ("inconclusive", "mismatch") or not ground:
            return f"There is no verdict, because {self._doubt()}."
        if verdict.name == "clean":
            is_given = ground.criteria.tolerance is not None
            size = number(ground.criteria.tolerance) if is_given else percent(CLEAN_SHARE)
            unseen = percent(unseen_share(ground.cases))
            return (
                f"A loss of {size} or more is ruled out on {count(ground.cases, 'case')}, even if the "
                f"{unseen} of starts that they may have missed lose the whole gain."
            )
        if verdict.name == "optimistic":
            return f"{self.said(ground)} What that costs is undecided, because {self._doubt()}."
        is_told = (
            ground.claim.name in ("reference", "yardstick") and ground is verdict.of("loss", "inversion")[0]
        )
        told = "" if is_told and ground.claim.rival == yardstick else f"{self.said(ground)} "
        blame = (
            "That is the model's doing."
            if verdict.name == "exploited"
            else "That loss is established, but the model is not shown to be its cause."
        )
        return told + blame

    @property
    def _may_be_fear(self) -> bool:
        return any(error.is_shown for error in self.verdict.of("misprediction"))

    def _doubt(self) -> str:
        verdict = self.verdict
        blocking = sorted(verdict.obstacles, key=lambda obstacle: obstacle.effect != "voids")
        if not verdict.is_void and (harms := verdict.harms):
            return f"{self.clause(harms[0])}, but {_FEAR if self._may_be_fear else _HINDSIGHT}"
        if blocking:
            return blocking[0].cause
        if verdict.ground and verdict.ground.claim.kind in ("loss", "inversion"):
            return f"some harm was seen, though it is not established: {self.clause(verdict.ground)}"
        limit = next((limit for limit in verdict.of("loss-below") if not limit.is_established), None)
        if limit is None or limit.cases < 2:
            return "one case gives no interval"
        size = percent(CLEAN_SHARE) if limit.criteria.tolerance is None else number(limit.criteria.tolerance)
        return (
            f"{count(limit.cases, 'case')} cannot settle whether {self.label(limit.claim.arm)} loses {size} "
            "or more"
        )

    def _to_settle(self) -> Iterator[str]:
        verdict = self.verdict
        if verdict.harms:
            enough = count(verdict.tested[0].criteria.enough, "case")
            yield (
                f"Run {enough}, or declare the `--range`: rare outcomes decide these means."
                if self._may_be_fear
                else "Put the hidden part into the observation, or give `wmaudit agent` a policy as the "
                "yardstick: it knows no more than the agent does."
            )
        elif verdict.is_open:
            needed = verdict.cases_needed
            more = (
                f"about {2 * needed:,.0f} cases, to settle it if the means hold"
                if needed < math.inf
                else "more cases"
            )
            yield f"Run {more}. Or set the tolerance to the largest loss that does not matter to you."
