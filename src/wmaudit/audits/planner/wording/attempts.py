"""The attempts that followed the cases, in words."""

from collections.abc import Iterator

from wmaudit.audits.planner.evidence import LURE, Evidence
from wmaudit.audits.planner.follow_ups import CASES, LATER, RARE, RIVAL, Region
from wmaudit.audits.planner.verdict import further_charges
from wmaudit.core.findings import Claim
from wmaudit.core.text import count, number, percent, sentence, with_interval
from wmaudit.stats import summaries

HINDSIGHT = (
    "the plans that beat the planner's do not keep their lead from other starts that look the same, so it "
    "may come from a hidden part of the start, which no model could know"
)
_NAMES = {LURE: "held-actions", RIVAL: "outside-rival", LATER: "later-states"}


def loss_in_words(kind: str, evidence: Evidence) -> str:
    """A clause, for any ground that follows the cases."""
    if kind == "value":
        return (
            "over whole episodes the planner earns "
            f"{with_interval(evidence.cost_of_value())} less with its terminal value than with none"
        )
    if kind == "region" and evidence.hunt and (region := evidence.hunt.region) and evidence.region_margins:
        among = "the states that episodes reach" if region.is_later else "the starts"
        return (
            f"{region_in_words(region, evidence)}, which is {percent(region.share)} of {among}, the "
            f"planner's choice loses {with_interval(evidence.region_margins.loss())} to a plan that the "
            "model scores lower"
        )
    margins = evidence.margins(kind)
    loss = with_interval(margins.loss())
    if kind == RARE:
        inverted = int((margins.inversions > evidence.losses.material).sum())
        return (
            f"in {inverted:,} of {count(len(margins.model), 'further start')} its choice is far worse than "
            f"a plan that the model scores lower, which costs {loss} on average over all"
        )
    return {
        LURE: f"the model prefers a plan that holds its actions, and that plan is really worse by {loss}",
        RIVAL: f"a plan from outside the search, which the model scores lower, is really better by {loss}",
        LATER: (
            f"over the course of an episode, a chosen plan loses {loss} to one that the model scores lower"
        ),
    }[kind]


def region_in_words(region: Region, evidence: Evidence) -> str:
    parts = [
        f"{evidence.setup.features[each.feature]} {each.relation} {each.value:.6g}"
        for each in region.conditions
    ]
    return f"with {' and '.join(parts)}" if parts else "from any start"


def findings(evidence: Evidence) -> Iterator[Claim]:
    if not evidence.is_trusted:
        return
    established = {each.ground for each in further_charges(evidence)}
    if evidence.follow_up.rare:
        text = sentence(
            f"a few cases lost much, so the planner was run again: {loss_in_words(RARE, evidence)}"
        )
        yield "rare-starts", "statistical" if RARE in established else "observed", text
    yield from _challenge(evidence, established)
    yield from _hunt(evidence, "region" in established)
    for where, hindsight in evidence.follow_up.hindsight.items():
        if evidence.trust(where) < 1:
            figures = " The inversion and the regret in the tables include that hindsight." * (where == CASES)
            yield "hidden-state", "observed", (
                "Rivals were found by their real returns, and then tried again from the most similar of "
                f"other starts. There they keep {percent(hindsight.kept.mean)} of their lead, so the "
                "observation may hide a part of the state. The verdict and the harm count only what they "
                f"keep.{figures}"
            )  # fmt: skip
        elif not hindsight.is_near:
            yield "hidden-state-untested", "observed", (
                "No two starts look alike, so it could not be tested whether the observation hides a part of "
                "the state. The model is wrong in any case; but if it does, the harm includes hindsight."
            )  # fmt: skip


def _challenge(evidence: Evidence, established: set[str]) -> Iterator[Claim]:
    if not (challenge := evidence.challenge):
        return
    if challenge.trouble:
        yield (
            "challenge-failed",
            "observed",
            f"An attempt to make the model fail did not run. {challenge.trouble}",
        )
    if not challenge.attempts:
        return
    for kind, name in _NAMES.items():
        if kind in established or evidence.margins(kind).loss().mean > evidence.losses.material:
            yield (
                name,
                "statistical" if kind in established else "observed",
                sentence(loss_in_words(kind, evidence)),
            )
    steps = round(summaries.mean([each.steps for each in challenge.attempts]))
    later = f"the states of episodes that lasted {count(steps, 'step')} on average"
    rival = (
        "the same planner's choice on the reference"
        if evidence.losses.ideal
        else "rivals from outside the search"
    )
    yield "challenge", "observed", (
        f"In {count(len(challenge.attempts), 'case')}, the audit tried to make the model fail with plans "
        f"that hold their actions, {rival}, and {later}."
    )  # fmt: skip
    if evidence.setup.model.has_value:
        yield "terminal-value-test", "statistical" if "value" in established else "observed", (
            "Over those episodes, planning with the terminal value gains "
            f"{with_interval(-evidence.cost_of_value())} over planning with none."
        )  # fmt: skip


def _hunt(evidence: Evidence, is_established: bool) -> Iterator[Claim]:
    if not (hunt := evidence.hunt):
        return
    failed = f" Another {count(hunt.failed, 'start')} could not be run." * bool(hunt.failed)
    tried = (
        f"A hunt tried {count(hunt.tried, 'further start')}, and {hunt.found or 'none'} lost over "
        f"{number(hunt.large)}."
    )
    if not hunt.region:
        yield "hunt", "observed", f"{tried} That does not show that no start does.{failed}"
    elif len(hunt.region.duels) < 2:
        where = region_in_words(hunt.region, evidence)
        yield (
            "hunt",
            "observed",
            f"{tried} The worst lie {where}, where too few fresh starts fell to confirm it.{failed}",
        )
    else:
        fresh = count(len(hunt.region.duels), "fresh start")
        outcome = (
            f"It is confirmed on {fresh}" if is_established else f"On {fresh}, no such loss is established"
        )
        text = f"{tried} {outcome}: {loss_in_words('region', evidence)}.{failed}"
        yield "hunt", "statistical" if is_established else "observed", text
