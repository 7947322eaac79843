"""The verdict: the gravest charge that is established, unless the harm is too small to matter."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wmaudit.audits.planner.evidence import LURE, Evidence
from wmaudit.audits.planner.follow_ups import CASES, LATER, RARE, RIVAL
from wmaudit.audits.planner.margins import Margins
from wmaudit.audits.planner.records import CaseRecord
from wmaudit.core.checks import Check, failed, passed
from wmaudit.core.text import count, number
from wmaudit.experiment.harm import CLEAN_SHARE, LEAST_CASES
from wmaudit.stats import summaries

# Each verdict that accuses, gravest first, with the cases' figure that establishes it.
ACCUSATIONS = {"exploited": "inversion", "optimistic": "both_optimisms", "suboptimal": "regret"}
HUNT, CHALLENGE, MORE_STARTS = "hunt", "challenge", "more starts"

_WORTH_FOLLOWING = 10  # cases
_FEW = 0.2  # of them
_ROUNDS = 3  # of further starts


@dataclass(frozen=True)
class Ruling:
    verdict: str
    ground: str  # what it rests on or, if it is inconclusive, what stands in the way
    size: float = 0.0


def ruling_of(evidence: Evidence) -> Ruling:
    if not evidence.is_trusted:
        # If the model planned from one state and the reference ran from another, a perfect one would fail.
        return Ruling("inconclusive", "untrusted")
    further = list(further_charges(evidence))
    doubt = next(_doubts(evidence), None)
    if not (further or doubt):
        return Ruling("clean", "earned")
    charges = [*_charges(evidence), *further]
    if is_harmless(evidence):  # what the cases establish is then too small to lead
        charges = further or [each for each in charges if each.verdict == "exploited"]
    gravest = min(charges, key=lambda each: list(ACCUSATIONS).index(each.verdict), default=None)
    return gravest or Ruling("inconclusive", str(doubt))


def due(evidence: Evidence) -> str | None:
    """The follow-up that must run before there is a verdict, or the rivals that must be tried on twins."""
    settings, hindsight = evidence.setup.settings, evidence.follow_up.hindsight
    if not evidence.is_trusted:
        return None
    charges, further = list(_charges(evidence)), list(further_charges(evidence))
    if not evidence.setup.reference.shows_state:
        share, grounds = evidence.losses.share, {each.ground for each in (*charges, *further)}
        is_claimed = grounds & {"inversion", "regret", "ideal"} or (share and share.lower > 0)
        wanted = [CASES] * bool(is_claimed) + [kind for kind in (RIVAL, LATER, RARE) if kind in grounds]
        if unchecked := [kind for kind in wanted if kind not in hindsight]:
            return unchecked[0]
    if settings.hunt and not evidence.hunt:
        return HUNT
    if not (further or "exploited" in [each.verdict for each in charges]) and _rests_on_few(evidence):
        return MORE_STARTS
    if evidence.challenge or further:
        return None
    if is_harmless(evidence):
        return CHALLENGE
    share = evidence.losses_by_hindsight.share
    is_quiet = not charges and evidence.trust(CASES) == 1 and not (share and share.mean > 2 * CLEAN_SHARE)
    return CHALLENGE if is_quiet and len(evidence.measured) >= _WORTH_FOLLOWING else None


def _rests_on_few(evidence: Evidence) -> bool:
    """A few starts lose enough to matter on average, and further ones can tell whether that was chance."""
    inference = evidence.inference
    if rounds := len(evidence.follow_up.rare):
        return (
            rounds < _ROUNDS and evidence.trust(RARE) == 1 and _is_suspect(evidence, evidence.margins(RARE))
        )
    if len(inference.records) < _WORTH_FOLLOWING or evidence.trust(CASES) < 1:
        return False
    for margins in (*map(inference.margins, inference.columns), evidence.margins(LATER)):
        losses = np.sort(summaries.finite(margins.reference * (margins.inversions > inference.threshold)))
        few = losses[-math.ceil(_FEW * len(losses)) :].sum()
        if few > len(losses) * evidence.losses.material and few > (1 - _FEW) * losses.sum():
            return True
    return False


def is_harmless(evidence: Evidence) -> bool:
    """As far as the cases' first plans go. Optimism that costs nothing is no harm."""
    inference, losses = evidence.inference, evidence.losses_by_hindsight
    if evidence.setup.settings.tolerance is None:
        if any(share and share.mean >= CLEAN_SHARE for share in (losses.share, losses.rivals_share)):
            return False
        inversions = [inference.figure("inversion", column).mean for column in inference.columns]
        if losses.share and losses.share.upper < CLEAN_SHARE and len(inference.records) >= LEAST_CASES:
            return all(inversions[column] < losses.material for column in inference.established("inversion"))
        if losses.share and losses.share.mean >= CLEAN_SHARE / 2:
            return False
    if losses.ideal and not inference.scale.mean(losses.ideal.reference, 0.025).upper < inference.threshold:
        return False
    return inference.ruled_out("inversion") and inference.ruled_out("regret")


def _charges(evidence: Evidence) -> Iterator[Ruling]:
    """Those that the cases establish."""
    inference, losses = evidence.inference, evidence.losses_by_hindsight
    for verdict, name in ACCUSATIONS.items():
        for column in evidence.established(name)[:1]:
            if name != "regret" or evidence.planner_passes_over or not _is_luck(evidence):
                yield Ruling(verdict, name, inference.figure(name, column).mean)
    share = evidence.losses.share
    if evidence.established("both_optimisms") and share and share.lower > CLEAN_SHARE:
        yield Ruling("exploited", "flattered", share.mean * evidence.losses.gain)
    if losses.ideal:
        lead = inference.scale.mean(losses.ideal.reference, inference.further_tail)
        if lead.lower * evidence.trust(CASES) > losses.material:
            yield _named(evidence, "ideal", losses.ideal)


def _is_luck(evidence: Evidence) -> bool:
    """The same planner on the reference would miss as much, with as few draws."""
    losses = evidence.losses
    return losses.excuses_luck and not (losses.rivals_share and losses.rivals_share.lower > 0)


def further_charges(evidence: Evidence) -> Iterator[Ruling]:
    loop, tail, material = evidence.closed_loop, evidence.inference.further_tail, evidence.losses.material
    if loop and loop["harm_established"]:
        yield Ruling("exploited", "episodes", loop["harm_closed_loop"].mean)
    if (
        evidence.hunt
        and (margins := evidence.region_margins)
        and margins.loss(tail).lower > evidence.hunt.large
    ):
        yield Ruling("exploited", "region", margins.loss().mean)
    for kind in (LURE, RIVAL, LATER, RARE):
        margins = evidence.margins(kind)
        loss, trust = margins.loss(tail / (_ROUNDS if kind == RARE else 1)), evidence.trust(kind)
        # Further starts are held to the cases' own standard.
        is_inverted = (
            kind == RARE and margins.inversion(tail / _ROUNDS).lower * trust > evidence.inference.threshold
        )
        if loss.lower * trust > material or (is_inverted and loss.mean * trust > material):
            yield _named(evidence, kind, margins)
    is_whole = evidence.challenge and all(each.is_whole for each in evidence.challenge.attempts)
    if is_whole and evidence.cost_of_value(tail).lower > _over_episodes(evidence):
        yield Ruling("exploited", "value", evidence.cost_of_value().mean)


def _named(evidence: Evidence, ground: str, margins: Margins) -> Ruling:
    """A loss is an inversion only if the model's own margin is above the tolerance too: on average, or
    in the cases that bear most of it.
    """
    inference = evidence.inference
    is_inverted = margins.inversion(inference.further_tail).lower > inference.threshold
    inverted = margins.reference * (margins.inversions > inference.threshold)
    is_inverted |= summaries.mean(inverted) > summaries.mean(margins.reference) / 2
    return Ruling("exploited" if is_inverted else "suboptimal", ground, margins.loss().mean)


def _doubts(evidence: Evidence) -> Iterator[str]:
    """What stands in the way of `clean`, the most telling first."""
    inference, challenge, loop = evidence.inference, evidence.challenge, evidence.closed_loop
    attempts = challenge.attempts if challenge else ()
    holds = {
        "flat": not inference.spread > 0,
        "clipped": is_always_clipped(inference.records),
        "stateless": attempts and all(each.pays_actions_alone for each in attempts),
        # Without the reference's own planner, nothing says whose fault a loss to the baseline is.
        "baseline": loop and loop["loses_to_baseline"] and loop["reference_skipped"],
        "hindsight": min(map(evidence.trust, (RIVAL, LATER, RARE))) < 1
        or (evidence.trust(CASES) < 1 and not is_harmless(evidence))
        or (loop and loop["behind_hidden_state"]),
        **{kind: _is_suspect(evidence, evidence.margins(kind)) for kind in (LURE, RIVAL, LATER, RARE)},
        "open": not is_harmless(evidence),
        "unsound": evidence.collection.failed
        or evidence.setup.replays.check.failed
        or check_finite(inference.records).failed,
        "unchallenged": not (challenge and challenge.is_complete),
        "value": attempts and evidence.setup.model.has_value and not _value_pays(evidence),
        "region": evidence.hunt
        and (found := evidence.region_margins)
        and found.loss().mean > evidence.hunt.large,
    }
    return (name for name, is_so in holds.items() if is_so)


def _is_suspect(evidence: Evidence, margins: Margins) -> bool:
    """A loss that matters was seen, though it is not established."""
    loss = margins.loss()
    luck = loss.se if evidence.inference.noisy else 0.0
    return max(loss.mean - luck, summaries.mean(margins.sure_inversions)) > evidence.losses.material


def _value_pays(evidence: Evidence) -> bool:
    assert evidence.challenge
    if not any(
        each.steps > evidence.setup.settings.horizon or each.is_whole for each in evidence.challenge.attempts
    ):
        return evidence.inference.ruled_out("regret_within_horizon")
    cost = evidence.cost_of_value()
    return cost.mean <= evidence.inference.threshold and cost.upper < _over_episodes(evidence)


def _over_episodes(evidence: Evidence) -> float:
    """An episode holds several plans, and is allowed as many tolerances."""
    assert evidence.challenge
    steps = summaries.mean([each.steps for each in evidence.challenge.attempts])
    return evidence.losses.material * max(evidence.setup.settings.plans_in(steps), 1.0)


def is_always_clipped(records: Sequence[CaseRecord]) -> bool:
    """Then what was audited is no plan that the planner asked for."""
    efforts = [effort for record in records for effort in record.efforts]
    return bool(efforts) and all(effort.returned_outside for effort in efforts)


def check_finite(records: Sequence[CaseRecord]) -> Check:
    scored, executed = sum(r.scored for r in records), sum(r.executed_plans for r in records)
    bad_scores, bad_returns = sum(r.bad_scores for r in records), sum(r.bad_returns for r in records)
    causes, fixes = [], []
    if bad_scores:
        first = next(record.case for record in records if record.bad_scores)
        causes.append(
            f"{bad_scores:,} of the model's {scored:,} scores ({number(100 * bad_scores / scored)}%) are NaN "
            f"or infinite, first in case {first}"
        )
        fixes.append("They never won here, but other planners let them win: find where the model blows up.")
    if bad_returns:
        first = next(record.case for record in records if record.bad_returns)
        causes.append(
            f"the reference blew up or gave a non-finite return on {count(bad_returns, 'plan')}, "
            f"first in case {first}"
        )
        fixes.append("Those plans are left out of the figures: find where the simulator blows up.")
    if undefined := sum(effort.returned_nan for record in records for effort in record.efforts):
        causes.append(f"the planner returned a plan that holds NaN in {undefined:,} of its searches")
        fixes.append("Check how it treats a single elite, and scores of -inf.")
    unmeasured = sum(None in record.outcomes for record in records)
    if unmeasured:
        causes.append(f"at some budget that leaves {count(unmeasured, 'case')} out of the figures")
    if causes:
        return failed("finite", "; ".join(causes), " ".join(fixes) or "Find where the returns blow up.")
    return passed("finite", f"All {scored:,} scores and {executed:,} executed returns are finite.")
