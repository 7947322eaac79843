"""The verdict in one sentence."""

from collections.abc import Sequence

from wmaudit.audits.planner.assessment import Assessment
from wmaudit.audits.planner.evidence import LURE
from wmaudit.audits.planner.follow_ups import LATER, RARE, RIVAL
from wmaudit.audits.planner.verdict import ACCUSATIONS
from wmaudit.audits.planner.wording import attempts
from wmaudit.core.checks import Check, mismatches
from wmaudit.core.text import count, number, percent, with_interval
from wmaudit.experiment import dependence
from wmaudit.experiment.harm import CLEAN_SHARE

_STRONGER = {
    LURE: "A stronger search would exploit the model",
    RIVAL: "The model keeps the search from better plans",
    LATER: "The first plans do no harm, but later ones do",
    RARE: "The planner exploits the model on rare starts",
    "value": "The terminal value misleads the planner",
    "region": "The planner exploits the model in one region",
}


def of_mismatch(checks: Sequence[Check]) -> str:
    causes = "; and ".join(f"{check.cause} ({check.name})" for check in mismatches(checks))
    return f"The model and the reference follow different conventions: {causes}."


def loser(evidence: Assessment) -> str:
    """What the share lost is of, where the verdict rests on more than that."""
    if evidence.harm["over"] == "episodes":
        return "Over whole episodes, the planner"
    if evidence.setup.model.has_value:
        return "If its terminal value is right, the planner"
    return "In the cases' first plans, the planner" if evidence.ruling.ground in _STRONGER else "The planner"


def of_verdict(verdict: str, evidence: Assessment) -> str:
    inference = evidence.inference
    if verdict == "mismatch":
        return of_mismatch(evidence.checks)
    if verdict == "inconclusive":
        return _inconclusive(evidence)
    if verdict == "clean":
        return _clean(evidence)
    ground = evidence.ruling.ground
    if ground == "episodes":
        assert evidence.closed_loop
        return (
            "Whole episodes show harm: replanning on the model earns "
            f"{with_interval(evidence.closed_loop['harm_closed_loop'])} less than the same planner on the "
            "reference."
        )
    if ground == "ideal":
        return (
            f"The model keeps the search from better plans: given {evidence.candidates(-1)}, the same "
            f"planner earns {with_interval(evidence.harm['loss'])} more when it scores with the reference."
        )
    if ground == "flattered":
        column = evidence.established("both_optimisms")[0]
        return (
            "Search finds the model's flattering errors, and they cost: given "
            f"{evidence.candidates(column)}, the chosen plan does "
            f"{number(inference.figure('optimism', column).mean)} worse than predicted."
        )
    if ground in _STRONGER:
        return f"{_STRONGER[ground]}: {attempts.loss_in_words(ground, evidence)}."
    column = evidence.established(ACCUSATIONS[verdict])[0]
    given = f"given {evidence.candidates(column)}"

    def mean(name: str) -> str:
        return number(inference.figure(name, column).mean)

    if verdict == "exploited":
        return (
            f"The planner exploits the model: {given}, it picks a plan that the model prefers but that is "
            f"really worse than another it could have picked, by about {mean('inversion')} on average."
        )
    if verdict == "optimistic":
        return (
            f"Search finds the model's flattering errors: {given}, the chosen plan does {mean('optimism')} "
            "worse than predicted, though it is not shown to be a worse choice for that."
        )
    cause = "the model tells good plans from better ones too faintly"
    if evidence.scores_are_constant:
        cause = "the model gives every plan the same score"
    elif evidence.planner_passes_over:
        cause = "it returns a plan that its own model scores below others that it tried"
    elif evidence.is_too_noisy:
        cause = f"the model is too noisy for {count(evidence.setup.settings.repeats, 'sample')} a plan"
    return (
        f"The planner misses plans that are better by {mean('regret')} on average, {given}, because {cause}."
    )


def _clean(evidence: Assessment) -> str:
    share = evidence.losses_by_hindsight.share
    by_share = evidence.setup.settings.tolerance is None and share and share.upper < CLEAN_SHARE
    bound = f"the share lost is below {percent(CLEAN_SHARE)}"
    if not by_share:
        bound = f"inversion and regret are below the tolerance of {number(evidence.inference.tolerance)}"
    return (
        f"With up to {evidence.candidates(-1)}, search on the model did no harm that matters: {bound}, and "
        "attempts to make it fail found none."
    )


def _inconclusive(evidence: Assessment) -> str:
    ground, total = evidence.ruling.ground, evidence.setup.settings.cases
    if untried := evidence.collection.untried:
        return f"The run is unfinished at {total - untried:,} of {total:,} cases, and has no verdict yet."
    if evidence.collection.is_pending:
        return (
            "The run is unfinished: its cases are measured, but the attempts to overturn them have not run."
        )
    if not evidence.is_trusted:
        return (
            "No verdict is safe, because the reference does not return to the same start for the same seed."
        )
    if not evidence.worst:
        return "No verdict is possible, because no plan had both a finite score and a finite return."
    if ground == "flat":
        return "Nothing can be learned at this horizon, because all plans from a start earned the same."
    if ground == "baseline":
        assert evidence.closed_loop
        return (
            "Single plans show no harm, but over whole episodes replanning on the model earns "
            f"{with_interval(-evidence.closed_loop['gain_over_baseline'])} less than the baseline."
        )
    if ground in (LURE, RIVAL, LATER, RARE, "region"):
        return f"No harm is established, but some was seen: {attempts.loss_in_words(ground, evidence)}."
    if ground == "unsound":
        failing = " and ".join(check.name for check in evidence.checks if check.failed)
        cause = "cases fail" if evidence.collection.failed else f"the {failing} check fails"
        return f"No harm was found, but the model cannot be cleared while {cause}."
    obstacles = {
        "clipped": "every plan that the planner returned had to be clipped to the box",
        "stateless": dependence.UNTESTED,
        "hindsight": attempts.HINDSIGHT,
        "unchallenged": "the attempts to make the model fail did not all run",
        "value": "the terminal value chooses the plans, and is not shown to pay",
    }
    return f"No harm is established, but {obstacles.get(ground) or _open_question(evidence)}."


def _open_question(evidence: Assessment) -> str:
    inference = evidence.inference
    cases, share = count(len(inference.records), "case"), evidence.losses.share
    if evidence.setup.settings.tolerance is None and share:
        return f"{cases} cannot settle whether the planner loses {percent(CLEAN_SHARE)} or more"
    question = (
        "misses better plans" if inference.ruled_out("inversion") else "picks plans that are really worse"
    )
    return (
        f"{cases} cannot settle whether the planner {question} by more than the tolerance of "
        f"{number(inference.tolerance)}"
    )
