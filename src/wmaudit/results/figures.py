"""What the judge found, as the records that a result holds."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from wmaudit.judge import harm as harms
from wmaudit.judge.claims import Tested
from wmaudit.judge.outcomes import RARE
from wmaudit.judge.selection import Selection
from wmaudit.judge.verdicts import Verdict, conventions_aside
from wmaudit.results.choices import Pick
from wmaudit.results.records import Claim, Figure, Harm, Judgement
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate

_LISTED_CLAIMS = 40
# The judge's count gives an even chance of settling a claim. Twice as many give about four in five.
_FOR_POWER = 2


def harm_of(
    verdict: Verdict,
    harm: harms.Harm,
    share: Estimate | None,
    yardstick: Estimate,
    against: Literal["reference", "given", "best-rival"] = "reference",
    why_not: str | None = None,
) -> Harm:
    """`why_not` says why the yardstick is not the same planner on the reference."""
    is_whole = all(obstacle.effect == "mismatch" for obstacle in verdict.obstacles)
    is_elsewhere = bool(verdict.harms) and verdict.harms[0].claim.is_secondary
    why_no_share = "Nothing is established from these cases." if verdict.is_void else harms.NO_GAIN
    loss = harm.loss()
    if verdict.harms and conventions_aside(verdict).is_undecided:
        # All of it may be hindsight, or the price of a rightful fear.
        loss = replace(loss, lower=min(loss.lower, 0.0))
        share = share and replace(share, lower=min(share.lower, 0.0))
    return Harm(
        loss=loss,
        share=share if share and not verdict.is_void else Figure.undefined(why_no_share),
        against=against,
        yardstick=yardstick,
        is_lower_bound=against == "best-rival" or is_elsewhere or not is_whole,
        reference_skipped=why_not,
    )


def pick_of(selection: Selection, verdict: Verdict) -> Pick:
    return Pick(
        name=selection.pick,
        is_settled=not verdict.is_void and verdict.holds("safe-choice") and not verdict.obstacles,
        most_lost=selection.most_lost(verdict),
        expected_loss=selection.expected_loss,
        tolerance=selection.scale.tolerance,
        contenders=selection.contenders(verdict),
        untried=sum(not episodes for episodes in selection.episodes.values()),
    )


def claims_of(verdict: Verdict, labels: Mapping[str, str]) -> list[Claim]:
    """List the claim that decided, then those that are established, then those that came near."""
    ran = [tested for tested in verdict.tested if tested.cases]
    ran.sort(
        key=lambda tested: (tested is not verdict.ground, not tested.is_established, not tested.is_promising)
    )
    return [_claim(tested, verdict, labels) for tested in ran[:_LISTED_CLAIMS]]


def judgement_of(verdict: Verdict, labels: Mapping[str, str], yardstick: str | None = None) -> Judgement:
    """`labels` words the arms that the user did not name. `yardstick` is the arm that the harm is against."""

    def claim(tested: Tested | None) -> Claim | None:
        return _claim(tested, verdict, labels) if tested else None

    ground, limits = verdict.ground, verdict.of("loss-below")
    first: dict[tuple[str, str], Tested] = {}
    for tested in filter(verdict.counts, verdict.established("inversion", "loss", "aside", "overestimate")):
        first.setdefault((tested.claim.kind, tested.claim.name), tested)
    is_undecided = conventions_aside(verdict).is_undecided
    may_be_fear = bool(verdict.harms) and any(error.is_shown for error in verdict.of("misprediction"))
    needed = _FOR_POWER * verdict.cases_needed if is_undecided else math.inf
    needed = verdict.harms[0].criteria.enough if may_be_fear and is_undecided else needed
    return Judgement(
        figures_alone=conventions_aside(verdict).name,
        ground=claim(ground),
        is_ground_the_harm=bool(
            ground
            and ground.claim.name in ("reference", "yardstick")
            and ground.claim.rival == yardstick
            and ground is verdict.of("loss", "inversion")[0]
        ),
        harm=claim(next(iter(verdict.harms), None)),
        unsettled=claim(next((limit for limit in limits if not limit.is_established), None)),
        established=[*map(claim, first.values())],
        obstacles=verdict.obstacles,
        budgets_cleared=len({limit.claim.arm for limit in limits if limit.is_established}),
        may_be_fear=may_be_fear and is_undecided,
        is_open=is_undecided and verdict.is_open,
        cases_needed=needed if needed < math.inf else None,
    )


def _claim(tested: Tested, verdict: Verdict, labels: Mapping[str, str]) -> Claim:
    def in_words(arm: str | None) -> str:
        name = (arm or "").removeprefix(RARE)
        return labels.get(name, "" if name == arm else name)

    claim, is_limit = tested.claim, tested.claim.kind == "loss-below"
    has_margin = claim.conditions and claim.name in ("inversion", "parting")
    return Claim(
        kind=claim.kind,
        name=claim.name,
        arm=claim.arm,
        rival=claim.rival,
        figure=-tested.figure if is_limit else tested.figure,
        threshold=abs(claim.threshold) if is_limit else claim.threshold,
        established=tested.is_established and (claim.kind == "violation" or not verdict.is_void),
        cases=tested.cases,
        arm_in_words=in_words(claim.arm),
        rival_in_words=in_words(claim.rival),
        predicted=summaries.mean(claim.conditions[0][0]) if has_margin else None,
        is_secondary=claim.is_secondary,
    )
