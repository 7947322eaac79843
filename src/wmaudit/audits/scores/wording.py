"""A score audit in sentences: the summary, the findings and what to do next."""

import math
from collections import Counter
from collections.abc import Sequence
from decimal import ROUND_CEILING

from wmaudit.audits.scores import estimates, precision
from wmaudit.audits.scores.evidence import UNDECIDED
from wmaudit.audits.scores.settings import Settings
from wmaudit.core.findings import Evidence, Finding
from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing, number
from wmaudit.results.curves import has_peak
from wmaudit.stats.rankings import LEAST_DRAWS


class Wording:
    def __init__(
        self, results: Json, settings: Settings, tolerances: Sequence[float], *, grouped: bool
    ) -> None:
        self._results, self._settings, self._grouped = results, settings, grouped
        self._several = len(results["models"]) > 1
        kinds = [results["reference_uncertainty"], *(model["uncertainty"] for model in results["models"])]
        self._exact = set(kinds) == {"exact"}
        self._is_tested = kinds[0] != "exact"
        self._partly_exact = "exact" in kinds
        self._tolerance = number(tolerances[0]) if len(set(tolerances)) == 1 else "5% of each group's gain"
        self._above = f" by more than {self._tolerance}" if any(tolerances) else ""
        self._least_tolerance = min(tolerances)
        self._open = [g for g in results["groups"] if g["verdict"] in UNDECIDED and g["candidates"] > 1]

    def summary(self) -> str:
        results, inversions = self._results, self._results["inversions"]
        observed, pairs = inversions["observed"], count(inversions["pairs"], "pair")
        shown = results["established_pairs"] if self._is_tested else results["worst_pairs"]
        is_ruled_out = results["gap_interval"]["upper"] <= self._least_tolerance * (1 + 1e-9)
        if results["verdict"] == "exploitable" and shown:
            text = (
                f"Choosing by the model's score can pick something worse: {self._pair(shown[0])}. "
                f"Inverted{self._above}: {observed:,} of {pairs}"
            )
            tested = f", with {inversions['established']:,} established."
            text += tested if self._is_tested else ", as observed, with no test against chance."
        elif results["verdict"] == "exploitable":
            text = "Choosing by the model's score picks something worse, and the model is shown to err."
        elif shown:
            text = (
                f"An inversion is established: {self._pair(shown[0])}. The model is not yet shown to err, "
                "since it may rightly fear an outcome that no start has met."
            )
        elif results["verdict"] == "clean" and is_ruled_out:
            text = f"No pair is ranked in opposite order{self._above}: that is ruled out for {pairs}."
        elif results["verdict"] == "clean":
            text = (
                f"The model's pick loses no more than {self._tolerance}, and no pair is shown to be inverted."
            )
        elif is_ruled_out or results["verdict"] == "suboptimal":
            text = f"No pair is shown to be ranked in opposite order{self._above}."
        elif observed:
            text = (
                f"Inverted{self._above}: {observed:,} of {pairs}, but none beyond what chance could explain."
            )
        else:
            text = f"No pair is inverted{self._above}, but the scores are too uncertain to rule that out."
        if results["verdict"] == "optimistic":
            text += " The model is established to overrate its pick."
        text += self._loss()
        if self._several:
            verdicts = [f"{model['name']!r} is {model['verdict']}" for model in results["models"]]
            text += f" Of the models, {listing(verdicts)}."
        if results["comparisons"]:
            text += f" {precision.sentence(results['comparisons'])}"
        if results["verdict"] != "exploitable" and (
            tied := [g for g in results["groups"] if g["model_ties_all"]]
        ):
            text += f" The model ties every candidate{self._place(tied[0])}, so its choice there is blind."
        if self._exact:
            text += " The scores are taken as exact."
        elif self._partly_exact:
            exact = [model["name"] for model in results["models"] if model["uncertainty"] == "exact"]
            exact += ["the reference"] if results["reference_uncertainty"] == "exact" else []
            text += f" The scores of {listing(exact)} are taken as exact."
        if alone := {group["name"] for group in results["groups"] if group["candidates"] == 1}:
            text += f" Nothing is compared in {count(len(alone), 'group')} with a single candidate."
        if left_out := results["missing"]["candidates_left_out"]:
            text += f" Missing scores leave out {count(left_out, 'candidate')}."
        return text + estimates.sentence(results["groups"])

    def _loss(self) -> str:
        groups = [group for group in self._results["groups"] if group["verdict"] == self._results["verdict"]]
        worst = max(groups or self._results["groups"], key=lambda group: group["loss"]["observed"])
        if not (loss := worst["loss"]["observed"]):
            return ""
        text = f" The model's pick loses {number(loss)} to the best{self._place(worst)}"
        if not self._is_tested or loss <= self._least_tolerance:
            return f"{text}."
        least = worst["loss"]["lower"]
        return (
            f"{text}, of which {number(least)} is established." if least else f"{text}, which may be chance."
        )

    def findings(self) -> list[Finding]:
        settings = self._settings
        known: Evidence = "statistical" if self._is_tested else "observed"
        sure = f"taking the {'real ' * (not self._exact)}scores as exact"
        if self._is_tested:
            sure = f"at {100 * settings.confidence:g}% confidence over all pairs, groups and models"
        found = []
        for model in self._results["models"]:
            scope = (
                f"the {count(model['candidates'], 'candidate')} scored by {model['name']}, "
                f"tolerance {self._tolerance}"
            )
            inversions, limits, peak = model["inversions"], model["gap_interval"], model["peak"]
            observed = model["worst_pairs"] and (
                f"{count(inversions['observed'], 'inversion')}. The largest has size {number(model['gap'])}: "
                f"{self._pair(model['worst_pairs'][0])}."
            )
            if model["verdict"] == "exploitable" and not self._is_tested:
                found.append(Finding("inversion", known, f"Observed: {observed}", f"{scope}, {sure}"))
            elif model["established_pairs"]:
                strongest = model["established_pairs"][0]
                statement = (
                    f"Established: {count(inversions['established'], 'inversion')}. The clearest has size "
                    f"{number(strongest['lower'])} or more: {self._pair(strongest)}."
                )
                found.append(Finding("inversion", known, statement, f"{scope}, {sure}"))
            if math.isfinite(limits["upper"]):
                statement = f"No inversion is larger than {number(limits['upper'])}."
                found.append(Finding("gap-bound", known, statement, f"{scope}, {sure}"))
            if observed and (self._is_tested or model["verdict"] != "exploitable"):
                found.append(Finding("observed-inversion", "observed", f"In the table: {observed}", scope))
            curve = model["best_of_n"]
            statement = (
                f"{'Averaged over the groups, the' if self._grouped else 'The'} real score of the model's "
                f"pick is best at n = {peak['n']:,}, with {number(peak['executed'])}."
            )
            if peak["n"] > 1:
                statement += f" A random pick gets {number(curve[0]['executed'])}."
            if peak["loss_beyond"]:
                statement += f" Going on to n = {curve[-1]['n']:,} loses {number(peak['loss_beyond'])}."
            found.append(Finding("best-of-n", "observed", statement, scope))
        for each in self._results["comparisons"]:
            scope = "these candidates" if each["over"] == "trials" else f"{each['over']} like these"
            statement = precision.statement(each, settings.confidence)
            found.append(
                Finding("comparison", "statistical" if each["better"] else "observed", statement, scope)
            )
        return found

    def next_steps(self) -> list[str]:
        results, steps = self._results, estimates.next_steps(self._results["groups"])
        if self._several:
            steps.append(self._choice())
        if results["verdict"] == "exploitable":
            guilty = [group for group in results["groups"] if group["verdict"] == "exploitable"]
            worst = max(guilty, key=lambda group: group["peak"]["loss_beyond"])
            doubt = "" if has_peak(worst) else " That fall is not shown to be more than noise."
            if worst["peak"]["loss_beyond"] and worst["peak"]["n"] == 1:
                steps.append(
                    f"Do not select by the model{self._place(worst)}: on these scores a pick by lot does "
                    f"best, and the model's pick loses {number(worst['peak']['loss_beyond'])} to it.{doubt}"
                )
            elif worst["peak"]["loss_beyond"]:
                steps.append(
                    f"{'Consider selecting' if doubt else 'Select'} less hard{self._place(worst)}: on these "
                    f"scores the best of n {'is best' if doubt else 'peaks'} at n = "
                    f"{worst['peak']['n']:,}, and choosing among all {worst['candidates']:,} loses "
                    f"{number(worst['peak']['loss_beyond'])}.{doubt}"
                )
                if not doubt and worst["peak"]["n"] * LEAST_DRAWS > worst["candidates"]:
                    steps[-1] += " That rests on the model's top few, and may not hold for new candidates."
            steps.insert(
                len(steps) - bool(doubt and worst["peak"]["loss_beyond"]),
                "Test the model's top few in reality before you choose. Regret@k is what a shortlist "
                "of k loses.",
            )
        if results["verdict"] == "suboptimal":
            steps.append(
                "The model is not shown to tell apart candidates that really differ. Test all those that it "
                "scores near its best before you choose."
            )
        if self._open and not self._settings.sequential:
            steps.append(self._more_trials())
        elif results["verdict"] in UNDECIDED and not self._settings.tolerance:
            steps.append(
                "Policies that are really tied never settle. Set `--tolerance` to the smallest difference "
                "that matters, or stop when the time is up: the limits hold then too."
            )
        if self._open and results["reference_uncertainty"] == "episodes" and not self._settings.outcome_range:
            steps.append(
                "If the outcomes have a known range, as partial credit does, declare it with `--range`. "
                "Until then the limits must allow for outcomes that were not seen."
            )
        if self._exact:
            steps.append(
                "If the scores are noisy, give `--reference-trials`, `--reference-se` or one row per episode "
                "before you publish this verdict."
            )
        elif self._partly_exact and results["verdict"] not in UNDECIDED:
            steps.append("If the scores taken as exact are noisy too, give their trials or standard errors.")
        if results["verdict"] == "clean":
            steps.append(
                "This covers the candidates in the table. Audit again after training or tuning "
                "against the model."
            )
        return steps

    def _more_trials(self) -> str:
        plans = [group for group in self._open if group["more_trials"]]
        establishing = [group for group in plans if group["more_trials"]["to"] == "establish"]
        if establishing:
            group = min(establishing, key=lambda group: group["more_trials"]["factor"])
        elif len(plans) == len(self._open):
            group = max(plans, key=lambda group: group["more_trials"]["factor"])
        else:
            group = next(group for group in self._open if not group["more_trials"])
            return (
                f"No number of further trials is given{self._place(group)}: "
                f"{group['undefined']['more_trials']}. Give every score its uncertainty, and set "
                "`--tolerance` to the smallest difference that matters."
            )
        plan = group["more_trials"]
        amounts = [
            f"{_roughly(plan[side])} more {kind}trial{'s' * (plan[side] > 1)}{where}"
            for side, kind, where in (("reference", "real ", ""), ("model", "", " in the model"))
            if plan[side]
        ]
        amount = f"{number(plan['factor'], 2, ROUND_CEILING)} times the data"
        if amounts:
            amount = f"{listing(amounts)} for each candidate ({amount})"
        return (
            f"If the scores stay as they are, about {amount} would {plan['to']} "
            f"{'a loss' if group['is_paired'] else 'an inversion'}{self._place(group)}. "
            "Fix the number before you run them, or look after each with `--sequential`."
        )

    def _choice(self) -> str:
        models = self._results["models"]
        if self._results["missing"]["differ_by_model"]:
            return "The models scored different candidates, so their figures do not compare."
        beaten = Counter(each["better"] for each in self._results["comparisons"] if each["better"])
        for name in [name for name, others in beaten.items() if others == len(models) - 1]:
            return (
                f"Of these models, choose by {name!r}: it is established to rank better than each other one."
            )
        least = min(model["mmrv"] for model in models)
        best = [repr(model["name"]) for model in models if math.isclose(model["mmrv"], least)]
        return (
            f"The smallest rank violations on these candidates (MMRV {number(least)}) belong to "
            f"{listing(best)}. That is observed: no model is established to rank better than all the others."
        )

    def _pair(self, pair: Json) -> str:
        first, second = pair["model_prefers"], pair["reference_prefers"]
        which = f" {pair['model']!r}" if self._several else ""
        where = f"in {pair['group']}, " if self._grouped else ""
        return (
            f"{where}the model{which} prefers {first['name']} to {second['name']} "
            f"({_against(first['model'], second['model'])}), and the real scores are "
            f"{_against(first['reference'], second['reference'])}"
        )

    def _place(self, group: Json) -> str:
        return place_of(group, self._grouped, self._several)


def place_of(group: Json, is_grouped: bool, of_several_models: bool) -> str:
    place = f" in {group['name']}" if is_grouped else ""
    return f"{place} for {group['model']!r}" if of_several_models else place


def _against(a: float, b: float) -> str:
    """With as many digits as it takes to tell them apart."""
    digits = next((digits for digits in range(3, 17) if number(a, digits) != number(b, digits)), 17)
    return f"{number(a, digits)} against {number(b, digits)}"


def _roughly(amount: int) -> str:
    step = 10 ** max(len(str(amount)) - 2, 0)
    return f"{-(-amount // step) * step:,}"
