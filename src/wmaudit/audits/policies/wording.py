"""The policy audit's sentences."""

from collections.abc import Iterator
from dataclasses import dataclass

from wmaudit.core.findings import Claim
from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing, number, sentence, with_interval
from wmaudit.experiment.repairs import AUDIT_AGAIN
from wmaudit.experiment.reporting import Setup, Story
from wmaudit.experiment.running import Table
from wmaudit.experiment.wording import Wording
from wmaudit.judge.claims import Tested
from wmaudit.judge.rankings import Ranking
from wmaudit.judge.verdicts import Verdict
from wmaudit.stats import summaries

_MUCH_CLIPPING = 0.01


@dataclass(frozen=True)
class PoliciesWording(Wording):
    ranking: Ranking

    def clause(self, tested: Tested) -> str:
        claim, figure = tested.claim, with_interval(tested.figure)
        arm, rival = claim.arm, claim.rival
        promised = number(summaries.mean(claim.conditions[0][0])) if claim.conditions else ""
        if claim.name == "inversion":
            return f"the model prefers {arm} to {rival} by {promised}, but in reality it is worse by {figure}"
        if claim.name == "parting":
            return f"the model promises that {arm} gains {promised} on {rival}, and reality does not follow"
        if claim.name == "regret":
            return f"the model picks {arm}, and {rival} is really better by {figure}"
        return super().clause(tested)

    def headline(self, harm: Json) -> str:
        pick = self.ranking.pick
        earned = summaries.mean(self.ranking.outcomes.real(pick))
        return self.summary(self.harm(harm, f"The model's pick, {pick},", earned, "the best policy"))

    def story(self, setup: Setup, table: Table, results: Json, is_miswired: bool) -> Story:
        ranking, summary, parted = self.ranking, self.headline(results["harm"]), results["parting"]
        if parted and parted["established"] and self.verdict.name != "mismatch":
            summary += f" {_stops(parted)}"
        findings = [found for found in self.findings() if found[0] not in ("inversion", "parting", "beaten")]
        if not self.verdict.is_void:
            findings = [*self._of_the_order(results, setup.shown["ordered"]), *findings]
            findings += [(found.name, "observed", sentence(found.cause)) for found in table.obstacles]
            findings += self._of_further_cases(table)
            findings += _remarks(results["policies"])
        advice = [check.fix for check in table.checks if check.failed and check.fix]
        advice += [*self.advice(), *self._next_steps(parted, is_miswired)]
        cases, tolerance = count(len(ranking.outcomes.rows), "case"), ranking.scale.tolerance
        scope = (
            f"these {len(ranking.arms)} policies, episodes of up to {count(setup.shown['horizon'], 'step')}, "
            f"{cases} and a tolerance of {number(tolerance)}"
        )
        return Story(summary, findings, advice, scope, tolerance)

    def _of_the_order(self, results: Json, is_ordered: bool) -> Iterator[Claim]:
        verdict, parted = self.verdict, results["parting"]
        observed = [tested for tested in verdict.of("inversion") if tested.is_promising]
        if established := verdict.established("inversion"):
            tally = f"Established: {count(len(established), 'inverted pair')} of {len(observed)} observed."
            yield "inversion", "statistical", f"{self.said(established[0])} {tally}"
        elif observed:
            tally = f"None of the {count(len(observed), 'observed inversion')} is established."
            yield "inversion", "observed", f"{self.said(observed[0])} {tally}"
        if parted and parted["established"]:
            yield "parting", "statistical", _gains(parted)
            yield "parting-place", "observed", _stops(parted)
        elif parted:
            yield "parting", "observed", f"{_gains(parted)} That could be chance."
        elif is_ordered:
            text = "No checkpoint was seen after which only predicted return goes on rising."
            yield "no-parting", "observed", text
        if beaten := beaten_in(verdict):
            yield "beaten", "statistical", f"Another policy earns more in reality than {listing(beaten)}."

    def _of_further_cases(self, table: Table) -> Iterator[Claim]:
        further = sum(bool(row.keys() & set(self.ranking.arms)) for row in table.probed.values())
        if further and not self.verdict.harms:
            text = (
                f"The model seemed to underrate a policy, but {count(further, 'further case')} showed the "
                "rare outcome that it fears. Such outcomes decide these means."
            )
            yield "rare-outcome", "observed", text

    def _next_steps(self, parted: Json | None, is_miswired: bool) -> Iterator[str]:
        verdict, pick, best = self.verdict.name, self.ranking.pick, self.ranking.best
        has_parted = bool(parted and parted["established"])
        if verdict == "clean":
            yield "This covers these policies only. Audit again after training further in the model."
        if verdict == "inconclusive" or (verdict == "clean" and not has_parted):
            return
        choice = "Choose by real return, not by the model's:"
        if best == pick:
            choice = "Keep the model's pick, but not its figures:"
        yield (
            f"{choice} {best} does best on these cases. The best of several looks better than it is, so "
            "measure it with another seed before you quote it."
        )
        if is_miswired:
            yield AUDIT_AGAIN
        elif verdict == "mismatch":
            return
        elif parted and has_parted:
            yield (
                f"Training in this model past {parted['after']} does not pay as predicted. Collect real data "
                f"with {parted['until']}, and refit the model on it."
            )
        else:
            yield f"Collect real data with {pick}, and refit the model on it."


def beaten_in(verdict: Verdict) -> list[str]:
    return [tested.claim.arm for tested in verdict.established("aside") if tested.claim.name == "beaten"]


def _stops(parted: Json) -> str:
    return f"Real return stops following predicted return after {parted['after']}."


def _gains(parted: Json) -> str:
    return (
        f"From {parted['after']} to {parted['until']}, predicted return rises by "
        f"{number(parted['predicted_gain'].mean)} while real return changes by "
        f"{with_interval(parted['executed_gain'])}."
    )


def _remarks(policies: list[Json]) -> Iterator[Claim]:
    if policy := next((policy for policy in policies if policy["clipped_share"] > _MUCH_CLIPPING), None):
        text = (
            f"{policy['name']} asks for actions outside the box on {policy['clipped_share']:.0%} of real "
            "steps. They were clipped, in the model too."
        )
        yield "clipped", "observed", text
    if any(policy["terminal_value"] for policy in policies):
        yield "terminal-value", "observed", "The model's terminal value is left out of predicted returns."
