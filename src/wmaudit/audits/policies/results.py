"""The policies' table of outcomes: its claims, and its report."""

from collections.abc import Iterator

import numpy as np

from wmaudit.audits.policies import parting
from wmaudit.audits.policies.measure import marks_of
from wmaudit.core.findings import Claim
from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing, number, with_interval
from wmaudit.experiment import sequential
from wmaudit.experiment.records import Badness, Record
from wmaudit.experiment.repairs import AUDIT_AGAIN, Proof, explains_the_loss, with_repair
from wmaudit.experiment.reporting import Setup, Story, harm_of, report_of
from wmaudit.experiment.running import Evidence, Table
from wmaudit.experiment.wording import Wording
from wmaudit.judge import claims
from wmaudit.judge.outcomes import Outcomes, difference
from wmaudit.judge.rankings import Ranking
from wmaudit.judge.verdicts import Obstacle, Verdict
from wmaudit.stats import summaries
from wmaudit.stats.intervals import Estimate

_LISTED_INVERSIONS = 20
_MUCH_CLIPPING = 0.01
_FLAT = Obstacle(
    "flat",
    "all policies earn the same real return in every case",
    "Lengthen the episodes, or audit policies that differ more. More cases would not help.",
)


def ranking_of(setup: Setup, outcomes: Outcomes) -> Ranking:
    names, sides = setup.facts["policies"], setup.sides
    drew = any(np.nansum(outcomes.signal(name, "drew")) for name in names)
    is_certain = sides.shows_state and not (sides.is_noisy or drew)
    return Ranking(
        outcomes, names, setup.shown["unit"], is_certain, sides.has_unit and not setup.shown["unit"]
    )


def judging(setup: Setup) -> tuple[Evidence, Badness]:
    def evidence(outcomes: Outcomes) -> tuple[list[claims.Claim], list[Obstacle]]:
        ranking = ranking_of(setup, outcomes)
        partings = parting.claims(ranking) if setup.shown["ordered"] and not ranking.ranks_another_aim else []
        return [*partings, *ranking.claims()], [] if ranking.scale.gain > 0 else [_FLAT]

    return evidence, _optimism


def policies_report(setup: Setup, table: Table, proof: Proof | None = None) -> Json:
    ranking, criteria, verdict = ranking_of(setup, table.outcomes), table.criteria, table.verdict
    outcomes, scale, wording = table.outcomes, ranking.scale, Wording(verdict, {})
    harm = harm_of(
        table, ranking.harm, ranking.share, criteria.level(ranking.yardstick, scale.floor), "reference"
    )
    earned = summaries.mean(outcomes.real(ranking.pick))
    summary = wording.summary(
        wording.harm(harm, f"The model's pick, {ranking.pick},", earned, "the best policy")
    )
    policies = [_policy(ranking, name, setup.shown["horizon"]) for name in ranking.arms]
    if criteria.sequential:
        return sequential.report_of_trials(
            setup, table, wording, summary, scale.tolerance, {"harm": harm, "policies": policies}
        )
    observed = [tested for tested in verdict.of("inversion") if tested.is_promising]
    established = [tested for tested in observed if tested in verdict.established("inversion")]
    beaten = [name for name in ranking.arms if _lead(ranking, ranking.best, name).lower > scale.threshold]
    results = {
        "harm": harm,
        "policies": policies,
        "inversions": {
            "observed": len(observed),
            "established": len(established),
            "worst": [
                {
                    "model_prefers": tested.claim.arm,
                    "reference_prefers": tested.claim.rival,
                    "predicted_margin": _lead(ranking, tested.claim.arm, tested.claim.rival, "predicted"),
                    "executed_margin": _lead(ranking, tested.claim.rival, tested.claim.arm),
                    "established": tested in established,
                }
                for tested in list(dict.fromkeys([*established, *observed]))[:_LISTED_INVERSIONS]
            ],
        },
        "parting": _parting(ranking, verdict),
        "selection": {
            "model_picks": ranking.pick,
            "best": ranking.best,
            "regret": _lead(ranking, ranking.best, ranking.pick),
            "contenders": [
                name for name in ranking.arms if name not in beaten and np.isfinite(outcomes.real(name)).any()
            ],
        },
        "cases": [
            {
                "case": record.case,
                "seed": record.seed,
                "predicted": [record.episodes[name].predicted for name in ranking.arms],
                "executed": [record.episodes[name].real for name in ranking.arms],
            }
            for record in table.records.finished
        ],
    }
    repair, parted = table.checked.repair if table.checked else None, results["parting"]
    stops = (
        f"Real return stops following predicted return after {parted['after']}."
        if isinstance(parted, dict)
        else ""
    )
    if isinstance(parted, dict) and parted["established"] and verdict.name != "mismatch":
        summary = f"{summary} {stops}"
    findings = [found for found in wording.findings() if found[0] != "parting"]
    findings += [] if verdict.is_void else _findings(setup, ranking, results, stops, beaten)
    advice = [check.fix for check in table.checks if check.failed and check.fix]
    advice += [*wording.advice(), *_advice(ranking, verdict, results, explains_the_loss(repair, proof))]
    scope = (
        f"these {len(ranking.arms)} policies, episodes of up to {count(setup.shown['horizon'], 'step')}, "
        f"{count(len(outcomes.rows), 'case')} and a tolerance of {number(scale.tolerance)}"
    )
    stored = report_of(setup, table, Story(summary, findings, advice, scope, scale.tolerance), results)
    return with_repair(stored, repair, proof, "choosing by the model")


def _optimism(record: Record) -> float:
    return float(
        np.nan_to_num(
            [episode.predicted - episode.real for episode in record.episodes.values()], nan=np.inf
        ).max()
    )


def _lead(ranking: Ranking, arm: str | None, other: str | None, side: str = "real") -> Estimate:
    criteria, sample = ranking.outcomes.criteria, ranking.outcomes.lead(str(arm), str(other), side)
    floor = ranking.scale.floor if arm != other and (side == "real" or ranking.has_unit) else 0.0
    return criteria.mean(sample, floor) if side == "real" and arm != other else criteria.figure(sample, floor)


def _policy(ranking: Ranking, name: str, steps: int) -> Json:
    outcomes, criteria, floor = ranking.outcomes, ranking.outcomes.criteria, ranking.scale.floor
    courses = np.array(
        [episode.trace["so_far"] for episode in outcomes.episodes(name).values() if "so_far" in episode.trace]
    )
    usable = courses[np.isfinite(courses).all(axis=(1, 2))]
    means, values = (
        (usable / len(usable)).sum(axis=0) if len(usable) else courses[0] * np.nan,
        outcomes.signal(name, "terminal_value"),
    )
    return {
        "name": name,
        "predicted": criteria.figure(outcomes.predicted(name), floor if ranking.has_unit else 0.0),
        "executed": criteria.level(outcomes.real(name), floor),
        "optimism": criteria.figure(difference(outcomes.predicted(name), outcomes.real(name)), floor)
        if ranking.has_unit
        else None,
        "behind_best": _lead(ranking, ranking.best, name),
        "terminal_value": criteria.figure(values) if np.nan_to_num(values).any() else None,
        "episode_steps": summaries.mean(outcomes.signal(name, "steps")),
        "clipped_share": np.nansum(outcomes.signal(name, "clipped")) / outcomes.signal(name, "steps").sum(),
        "cases_left_out": outcomes.blown_up(name),
        "course": {"steps": marks_of(steps), "predicted": means[0], "executed": means[1]},
    }


def _parting(ranking: Ranking, verdict: Verdict) -> Json | None:
    """That there is one is tested, while its place is an estimate."""
    partings = [
        tested
        for tested in verdict.of("overestimate")
        if tested.claim.name == "parting" and tested.is_promising
    ]
    after = parting.last_to_follow(ranking) if partings and not verdict.is_void else None
    if not (short := [tested for tested in partings if tested.claim.rival == after]):
        return None
    best = max(short, key=lambda tested: (tested.is_established, tested.mean))
    gain = _lead(ranking, best.claim.arm, after)
    return {
        "after": after,
        "until": best.claim.arm,
        "predicted_gain": _lead(ranking, best.claim.arm, after, "predicted"),
        "executed_gain": gain,
        "established": best.is_established,
        "falls": any(
            (tested.claim.arm, tested.claim.rival) == (best.claim.arm, after)
            for tested in verdict.established("inversion")
        ),
    }


def _findings(
    setup: Setup, ranking: Ranking, results: Json, stops: str, beaten: list[str]
) -> Iterator[Claim]:
    inversions, parted = results["inversions"], results["parting"]
    if inversions["observed"] and not inversions["established"]:
        worst = inversions["worst"][0]
        yield "inversion", "observed", (
            f"The model prefers {worst['model_prefers']} to {worst['reference_prefers']}, but in reality it "
            "is worse by "
            f"{with_interval(worst['executed_margin'])}. None of the "
            f"{count(inversions['observed'], 'observed inversion')} is established."
        )  # fmt: skip
    if parted:
        text = (
            f"From {parted['after']} to {parted['until']}, predicted return rises by "
            f"{number(parted['predicted_gain'].mean)} "
            f"while real return changes by {with_interval(parted['executed_gain'])}."
        )
        yield (
            ("parting", "statistical", text)
            if parted["established"]
            else ("parting", "observed", f"{text} That could be chance.")
        )
        if parted["established"]:
            yield "parting-place", "observed", stops
    elif setup.shown["ordered"]:
        yield (
            "no-parting",
            "observed",
            "No checkpoint was seen after which only predicted return goes on rising.",
        )
    if beaten:
        yield "beaten", "observed", f"Another policy earns more in reality than {listing(beaten)}."
    for policy in [policy for policy in results["policies"] if policy["clipped_share"] > _MUCH_CLIPPING][:1]:
        text = (
            f"{policy['name']} asks for actions outside the box on {policy['clipped_share']:.0%} of real "
            "steps."
        )
        yield "clipped", "observed", f"{text} They were clipped, in the model too."
    if any(policy["terminal_value"] for policy in results["policies"]):
        yield "terminal-value", "observed", "The model's terminal value is left out of predicted returns."


def _advice(ranking: Ranking, verdict: Verdict, results: Json, is_miswired: bool) -> Iterator[str]:
    if verdict.name == "clean":
        yield "This covers these policies only. Audit again after training further in the model."
    if verdict.name in ("clean", "inconclusive"):
        return
    choice = (
        "Keep the model's pick, but not its figures:"
        if ranking.best == ranking.pick
        else "Choose by real return, not by the model's:"
    )
    yield (
        f"{choice} {ranking.best} does best on these cases. The best of several looks better than it is, so "
        "measure it with another seed before you quote it."
    )
    if is_miswired:
        yield AUDIT_AGAIN
    elif (parted := results["parting"]) and parted["established"]:
        yield (
            f"Training in this model past {parted['after']} does not pay as predicted. Collect real data "
            "with "
            f"{parted['until']}, and refit the model on it."
        )
    elif verdict.name != "mismatch":
        yield f"Collect real data with {ranking.pick}, and refit the model on it."
