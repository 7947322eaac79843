"""The sentences that every audit with a reference shares: its verdict, by the kind of claim that it rests
on, and its checks, repair and failed cases."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from wmaudit.core.text import count, listing, number, percent, relative_error, sentence, without_folders
from wmaudit.judge.criteria import CLEAN_SHARE, unseen_share
from wmaudit.results.records import Claim, Harm, Judgement
from wmaudit.results.schema import ExperimentResult
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units, continuing, named, roles
from wmaudit.stats.intervals import ALPHA

_LOSS = "{arm} {trails} than {rival}"
# By a claim's name or, failing that, by its kind: the clause that states it.
_CLAUSES = {
    "loss": _LOSS,
    "aside": _LOSS,
    "overestimate": "{summed}{arm} is promised {figure} more than it gets",
    "search-hurts": f"more search hurts: {_LOSS}",
    "held-actions": f"held actions expose it: {_LOSS}",
    "rare-starts": f"it fails on rare starts: over further ones, {_LOSS}",
    "later-states": f"the first plans do no harm, but later ones do: {_LOSS}",
    "closed-loop": f"whole episodes show harm: {_LOSS}",
    "hidden-state": f"from other starts that look the same, {_LOSS}",
    "region": f"it fails in one region: there, {_LOSS}",
    "parting": "the model promises that {arm} gains {predicted} on {rival}, and reality does not follow",
    # Each of these three measures something else, and says what.
    "inversion": "the model prefers {arm} to {rival} by {predicted}, but in reality it is worse by {figure}",
    "smaller-margin": (
        "the model prefers what is really worse: it puts {arm} above a plan that does better, and the "
        "smaller of the two sides' margins is {figure}"
    ),
    "wrong-preference": (
        "the model prefers what is really worse: if a start counts as 0 unless the rival leads there, "
        f"{_LOSS}"
    ),
}
# By a claim's name: what to do if an accusation rests on it.
_ADVICE = {
    "held-actions": "Retrain the model on plans that hold their actions.",
    "rare-starts": (
        "Find where those starts lie, as the `planner` command does with `--hunt 200`, and collect real data "
        "there."
    ),
    "later-states": (
        "Audit from later states with `--warm-up`, and retrain the model there. A recurrent model needs "
        "`observe` to follow an episode."
    ),
    "region": (
        "Collect real data in that region and retrain the model. `--starts` audits such starts in full."
    ),
    "corrected": "A regression on the model's errors in these trials already plans better than it does.",
}
_BLAME = {
    "exploited": "That is the model's doing.",
    "suboptimal": "That loss is established, but the model is not shown to be its cause.",
}
_HINDSIGHT = (
    "the model is not shown to be wrong, so that lead may come from luck, or from a hidden part of the start "
    "that no model could know"
)
_FEAR = "the model underrates that rival, so it may be right to fear an outcome that these cases did not meet"
LOWER_BOUND = "That is only the best rival that was run, so the true loss may be larger."
_SAME = 1e-3  # two figures that differ by less than this share print alike
_PROBES = "rare-starts", "held-actions", "later-states", "region"
_OF_CHECKS = "the plans that the checks ran"
UNDECIDED = ("inconclusive", "optimistic")


def conditions(unseen: float, outcome_range: tuple[float, float] | None) -> str:
    """State what the error rate rests on."""
    promise = f"The chance that the verdict rests on a false claim is at most {percent(ALPHA)}"
    if outcome_range:
        low, high = map(number, outcome_range)
        return (
            f"{promise}, if the cases are independent and every outcome lies from {low} to {high}. That is "
            "exact for differences between real outcomes."
        )
    return (
        f"{promise}, approximately, if the cases are independent. An outcome that occurs on under "
        f"{percent(unseen)} of starts may have gone unseen. Upper limits let those starts lose the whole "
        "gain, or the most that any case lost. Declare the range of outcomes (--range) to allow for worse."
    )


def clause(claim: Claim, units: Units) -> str:
    key = claim.name if claim.name in _CLAUSES else claim.kind
    rival = "the best plan that was tried" if claim.name == "regret" and claim.rival_in_words else None
    if claim.name == "inversion" and claim.predicted is None:
        key = "smaller-margin" if claim.kind == "inversion" else "wrong-preference"
    figure = claim.figure if claim.kind == "overestimate" else units.loss(claim.figure)
    return _CLAUSES[key].format(
        arm=claim.arm_in_words or named(claim.arm),
        rival=rival or claim.rival_in_words or named(claim.rival),
        figure=units.amount(figure),
        trails=units.trails(figure),
        predicted=number(claim.predicted),
        summed="summed over an episode, " if units.replans else "",
    )


def stated(claim: Claim, units: Units) -> str:
    """Word a claim as a sentence. A name that the user gave keeps its case."""
    text = clause(claim, units)
    return f"{text}." if not claim.arm_in_words and text.startswith(str(claim.arm)) else sentence(text)


def adjustment(harm: Harm, units: Units) -> str:
    """Explain a loss that is not the difference of the two means, if it is not."""
    difference = harm.yardstick.mean - harm.level
    if not abs(difference - harm.loss.mean) > max(units.noise, _SAME * abs(difference)):
        return ""
    return f"With the luck of the starts taken out, the loss is {units.amount(harm.loss)}."


def probe_of(result: ExperimentResult) -> str | None:
    """Name the probe that the verdict rests on. A diagnosis of the ordinary cases misses its fault."""
    names = [claim.name for claim in result.claims[:1] if claim.established]
    return next((name for name in names if name in _PROBES), None)


def is_elsewhere(result: ExperimentResult, verdict: str, harm: Harm, ground: Claim | None) -> bool:
    """Whether an accusation rests on something that the share lost does not measure."""
    if verdict not in _BLAME:
        return False
    return bool(ground and ground.is_secondary) or not harm.loss.mean > result.settings.tolerance


@dataclass(frozen=True)
class Verdict:
    """Words a verdict: the result's own, or that of one of its planners."""

    result: ExperimentResult
    units: Units
    name: str
    judged: Judgement

    @classmethod
    def of(cls, result: ExperimentResult, units: Units) -> "Verdict":
        return cls(result, units, result.verdict, result.judged)

    def loss(self, harm: Harm, who: str) -> str:
        earned, is_bound = self.units.earns(harm.level), harm.against == "best-rival"
        if is_bound and not harm.loss.mean > 0:
            is_beaten = self.result.cause or any(found.gain.mean > 0 for found in self.result.gains)
            rest = (
                "" if is_beaten or is_miswired(self.result) else ", and nothing else that was run does better"
            )
            return f"{who} {earned}{rest}."
        level = f"{roles(self.result.audit, harm)[0]} {self.units.earns(harm.yardstick)}"
        if not harm.share.is_known:
            return f"{who} {earned}, where {level}. {adjustment(harm, self.units)}".rstrip()
        share = self.units.share(harm.share, "{} of the achievable gain")
        lost = f"{who} loses {share}: it {earned}, where {level}."
        return f"{lost} {LOWER_BOUND}" if is_bound else lost

    def summary(self, harm: Harm, who: str) -> str:
        """The loss leads, unless the verdict rests on something else."""
        if self.name == "mismatch":
            return self.mismatch()
        loss, reason = self.loss(harm, who), self.reason()
        if (
            is_elsewhere(self.result, self.name, harm, self.judged.ground)
            and not self.judged.is_ground_the_harm
        ):
            return f"{reason} Apart from that, {continuing(loss)}"
        return reason if self.judged.is_void else f"{loss} {reason}"

    def mismatch(self) -> str:
        causes = [
            f"{found.cause} ({found.name})" for found in self.judged.obstacles if found.effect == "mismatch"
        ]
        return f"The model and the reference follow different conventions: {'; and '.join(causes)}."

    def reason(self) -> str:
        ground = self.judged.ground
        if self.name == "inconclusive" or not ground:
            return f"There is no verdict, because {self.doubt()}."
        if self.name == "clean":
            return (
                f"A loss of {self._least_that_matters} or more is ruled out on "
                f"{count(ground.cases, 'case')}, even if the {percent(unseen_share(ground.cases))} of "
                "starts that they may have missed lose the whole gain."
            )
        if self.name == "optimistic":
            return f"{stated(ground, self.units)} What that costs is undecided, because {self.doubt()}."
        blame = _BLAME[self.name]
        return blame if self.judged.is_ground_the_harm else f"{stated(ground, self.units)} {blame}"

    def doubt(self) -> str:
        """Return the clause that says what stands in the way of a verdict."""
        judged, ground, limit = self.judged, self.judged.ground, self.judged.unsettled
        if judged.harm:
            return f"{clause(judged.harm, self.units)}; yet {_FEAR if judged.may_be_fear else _HINDSIGHT}"
        if judged.obstacles:
            return min(judged.obstacles, key=lambda obstacle: obstacle.effect != "voids").cause
        if ground and ground.kind in ("loss", "inversion"):
            return f"some harm was seen, though it is not established: {clause(ground, self.units)}"
        if limit is None or limit.cases < 2:
            return "one case gives no interval"
        return (
            f"{count(limit.cases, 'case')} cannot settle whether {limit.arm_in_words or named(limit.arm)} "
            f"loses {self._least_that_matters} or more"
        )

    @property
    def _least_that_matters(self) -> str:
        settings = self.result.settings
        return percent(CLEAN_SHARE) if settings.tolerance_is_default else number(settings.tolerance)


def claims(result: ExperimentResult, units: Units) -> Lines:
    """State each claim that is established, and what follows from the one that decides."""
    verdict = Verdict.of(result, units)
    judged, said = verdict.judged, set[str]()
    if result.verdict == "mismatch":
        text = f"The figures alone would give the verdict {judged.figures_alone}."
        yield Found("figures-alone", f"{text} They include the effect of the mismatch.")
    if result.verdict == "clean":
        yield Found("clean", verdict.reason(), True)
    if result.audit == "policies" and not result.settings.sequential:
        said = {"inversion", "parting", "beaten"}  # these have rows of their own, which count the pairs
    for claim in judged.established:
        if claim.name not in said and claim.kind in ("inversion", "loss", "aside", "overestimate"):
            said.add(claim.name)
            yield Found(claim.name, stated(claim, units), True)
    for failure in [found for found in judged.obstacles if found.name == "challenge-failed"][:1]:
        yield Found(failure.name, f"{sentence(failure.cause)} {failure.advice}")
    if result.verdict == "exploited" and judged.ground and judged.ground.name in _ADVICE:
        yield Advice(_ADVICE[judged.ground.name])
    if result.verdict in UNDECIDED:
        yield from (Advice(obstacle.advice) for obstacle in judged.obstacles if obstacle.advice)
        yield from _to_settle(verdict)


def _to_settle(verdict: Verdict) -> Lines:
    judged = verdict.judged
    cases = judged.cases_needed and count(round(judged.cases_needed), "case")
    if judged.harm and judged.may_be_fear:
        yield Found("rare-outcome", sentence(verdict.doubt()))
        yield Advice(f"Run {cases}, or declare the `--range`: rare outcomes decide these means.")
    elif judged.harm:
        yield Found("hidden-state", sentence(verdict.doubt()))
        yield Advice(
            "Put the hidden part into the observation, or give the `agent` command a policy as the "
            "yardstick: it knows no more than the agent does."
        )
    elif judged.is_open:
        more = f"about {cases}, to settle it if the means hold" if cases else "more cases"
        yield Advice(f"Run {more}. Or set the tolerance to the largest loss that does not matter to you.")


def checks_alone(result: ExperimentResult, units: Units) -> Lines:
    if result.verdict == "mismatch":
        yield Summary(Verdict.of(result, units).mismatch())
        return
    seen = "The model has a wiring fault" if result.repair else "No convention was found to differ"
    yield Summary(f"{seen}; only the checks ran, so nothing is known of exploitation.")
    yield Advice("Run the full audit, without `--check-only`.", stands=True)


def failed_checks(result: ExperimentResult, units: Units) -> Lines:
    for check in sorted(result.checks, key=lambda check: not check.is_mismatch):
        if (check.name, check.status) == ("isolation", "skipped"):
            yield Found("unrepeatable", check.detail)
        if not check.failed:
            continue
        yield Found(check.name, check.detail, scope=_OF_CHECKS if result.settings.check_only else "")
        if check.is_mismatch and result.audit == "compare":
            yield Advice(
                f"The {check.name} check failed, so optimism is not the model's error alone, and the "
                f"comparison may change once that is mended. {check.fix}",
                stands=True,
            )
        elif check.is_mismatch and result.verdict == "mismatch":  # the summary has its cause
            yield Advice(check.fix, stands=True)
        elif check.fix and not _is_symptom(result, check.name):
            yield Advice(f"{sentence(check.cause)} {check.fix}", stands=True)


def _is_symptom(result: ExperimentResult, check: str) -> bool:
    """Whether a failed check of the reward or the ending only shows a fault that lies elsewhere."""
    if check == "reward" and is_miswired(result):
        return True
    part = {"reward": "reward", "termination": "ending"}.get(check)
    return bool(part and result.cause and result.cause.kind == "dynamics")


def is_miswired(result: ExperimentResult) -> bool:
    """Whether a wiring fault explains the loss. Other advice would be for a fault that the model lacks."""
    repair = result.repair
    return bool(repair and (repair.gain.mean > 0 or not math.isfinite(repair.gain.upper)))


def repair(result: ExperimentResult, units: Units) -> Lines:
    """A repair leaves the verdict and its sentence alone, since the planner really uses this model."""
    if not (found := result.repair):
        return
    errors = f"The error in its {found.error_of} is {relative_error(found.error_before)}"
    if not math.isnan(found.error_after):
        errors += (
            f", and {relative_error(found.error_after)} once repaired, on real steps that nothing was "
            "fitted to"
        )
    yield Found("wiring", f"{found.detail} {errors}.", scope=_OF_CHECKS)
    if not found.gain.is_known:
        yield Advice(f"Mend the wiring first. {found.detail}", stands=True)
        return
    who = {"agent": "the agent", "policies": "choosing by the model"}.get(result.audit, "planning")
    amount, cases = units.amount(found.gain), count(found.cases, "fresh case")
    if pays := found.gain.lower > 0:
        first, text = (
            "Mend the wiring first.",
            f"With the repair, {who} wins back {amount} in real return, on {cases}.",
        )
    else:
        first, text = (
            "Check the wiring.",
            f"The repair is not shown to pay: it changes real return by {amount}, on {cases}.",
        )
    yield Found("repair", text, pays, cases)
    yield Advice(f"{first} {found.detail} {text}", stands=True)


def audit_again(result: ExperimentResult) -> Iterator[str]:
    """Yield the step that takes the place of all advice on the model, if the figures cannot judge it."""
    if result.verdict == "mismatch":
        yield "Then audit again: until the conventions match, the figures cannot judge the model."
    elif is_miswired(result) and result.verdict != "clean" and result.harm:
        yield (
            "Then audit again. These figures hold that fault too, so they do not judge the rest of the model."
        )


def failed_cases(result: ExperimentResult, units: Units) -> Lines:
    if not (failed := result.failed_cases):
        return
    kinds = Counter(case.kind.replace("-", " ") for case in failed)
    how = listing([f"{size:,} {kind}" for kind, size in kinds.items()])
    yield Found(
        "failed-cases",
        f"The figures leave out {count(len(failed), 'case')} that failed ({how}): "
        f"{listing([case.case for case in failed])}. Those may be the hardest, so the figures speak of the "
        "others alone.",
    )
    cause = without_folders(failed[0].message.strip())[:300].rstrip(".")
    yield Advice(
        f"Find out why case {failed[0].case} failed. {cause}. With `--out`, the same command tries the "
        "failed cases again.",
        stands=True,
    )


def cases_left_out(result: ExperimentResult, units: Units) -> Lines:
    if failed := len(result.failed_cases):
        tried = failed + len(result.cases) if result.cases else result.settings.cases
        yield Summary(f"This leaves out the {failed:,} of {tried:,} cases that failed.")
