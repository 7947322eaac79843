"""What the judge found: the loss, the claims that it tested, the inverted pairs and the probes."""

import math
from dataclasses import replace

import numpy as np

from wmaudit.core.text import amount, count, number, or_more, percent, showing, yes_no
from wmaudit.report.layout import Chart, Section, Table
from wmaudit.report.palette import NEUTRAL, REFERENCE
from wmaudit.report.views.outcomes.tabulation import (
    Cells,
    group_cell,
    interval,
    level_of,
    name_cell,
    ranked_groups,
)
from wmaudit.report.views.plots import Series, by_step
from wmaudit.results.records import Claim, Harm
from wmaudit.results.schema import ExperimentResult, PoliciesResult, Result, SequentialResult
from wmaudit.results.scores import ScoresResult
from wmaudit.results.sentences import PROBES, Units, roles

_KINDS = {
    "violation": "the arm breaks a constraint in too large a share of episodes",
    "loss": "the rival earns more",
    "aside": "a finding that decides nothing",
    "inversion": "the model prefers the arm, and the rival earns more",
    "misprediction": "the model overrates the arm against the rival",
    "overestimate": "the model promises the arm too much",
    "underestimate": "the model promises the arm too little",
    "loss-below": "the arm loses little to the rival",
    "lead": "the arm beats the rival",
}
_ONE_SIDED = {"loss-below": ("at most", "upper"), "lead": ("at least", "lower")}
_LUCK = "A run tends to stop on a lucky streak, so the mean may overstate the loss. The interval does not."


def harm(result: Result) -> Section:
    units, level = Units.of(result), level_of(result)

    def cells(found: Harm) -> Cells:
        is_bound = found.is_lower_bound and found.loss.mean > 0
        return {
            f"Share lost [{level}]": or_more(
                found.share.text(shown=percent), is_bound and found.share.is_known
            ),
            f"Loss [{level}]": or_more(interval(units, found.loss), is_bound),
            "Yardstick": units.level(found.yardstick),
        }

    rows: list[Cells] = []
    yardstick, baseline, scope, no_share, skipped = "the really best candidate", "a pick by lot", "", "", ""
    if isinstance(result, ScoresResult):
        rows = [
            {**group_cell(result, group.model, group.name), **cells(group.harm)}
            for group in ranked_groups(result)
            if group.harm
        ]
        rows += [{"Model": model.name, **cells(model.pooled.harm)} for model in result.models if model.pooled]
    elif isinstance(result, ExperimentResult) and (found := result.harm):
        rows, no_share, skipped = [cells(found)], found.share.reason, found.reference_skipped
        yardstick, baseline = roles(result.audit, found)
        scope = ", at the largest budget" if len(result.settings.budgets) > 1 else ""
        scope += ", over whole episodes" if found.over == "episodes" else ""
        if result.judgement and result.judgement.harm and result.judgement.harm.is_secondary:
            skipped += (
                " The verdict rests on a loss that is not in these figures, as the top of the page says."
            )

    meaning = (
        "The loss is what the yardstick really earns over the model's choice. The share is that, over what "
        f"the yardstick gains on {baseline}."
    )
    table = Table.of(rows, f"Against {yardstick}{scope}. {no_share}".strip())
    return Section("How much is lost?", f"{meaning} {skipped.strip()}".strip() if rows else None, table)


def tested(result: Result) -> Section | None:
    if not isinstance(result, ExperimentResult):
        return None
    units = Units.of(result)
    rows = (
        {
            "Claim": f"{claim.name}: {_KINDS.get(claim.kind, claim.kind)}",
            "Established": yes_no(claim.established),
            "Figure [95%]": _figure(claim, units),
            "Threshold": units.size(claim.threshold),
            "Arm": claim.arm_in_words or claim.arm or "",
            "Rival": claim.rival_in_words or claim.rival or "",
            "Cases": amount(claim.cases) if claim.cases else "",
        }
        for claim in result.claims
    )
    caption = (
        "The claim that decided comes first, and of a long list the report keeps the start. Each interval is "
        "for one figure. To be established, a claim must pass its threshold in a test that allows for all."
    )
    if any(claim.kind in _ONE_SIDED for claim in result.claims):
        caption += ' "At least" and "at most" hold even if starts that went unseen go badly.'
    label = f"{count(len(result.claims), 'claim')}, with the figures"
    return Section("The claims that were tested", Table.of(rows, caption, folded=label))


def _figure(claim: Claim, units: Units) -> str:
    """A claim that clears an arm tests one limit, which is wider than that of the figure's interval."""
    figure = claim.figure
    if claim.is_harm or claim.kind == "aside":
        figure = units.loss(figure)
        is_reversed = figure.mean < 0 and figure is not units.lost  # the pair may be tested both ways round
        figure = units.gain(figure) if is_reversed else figure
    if claim.kind not in _ONE_SIDED:
        return interval(units, figure)
    words, end = _ONE_SIDED[claim.kind]
    limit = getattr(figure, end)
    text = units.size(figure.mean) + (f", {words} {units.size(limit)}" if math.isfinite(limit) else "")
    return showing(text, {"": figure.mean, "lower": figure.lower, "upper": figure.upper})


def evidence(result: Result) -> Section:
    """Shows how a sequential audit's evidence grew, and where each rival stands."""
    if not isinstance(result, SequentialResult):
        return Section("")
    trials, tolerance, units = result.sequential, result.settings.tolerance, Units.of(result)
    rows = (
        {
            "Rival": compared.rival,
            "Lead [95%]": interval(units, units.loss(compared.lead)),
            "Established": yes_no(compared.is_established),
            "Model prefers": compared.preferred,
            "Cases": amount(compared.pairs),
        }
        for compared in sorted(trials.contests, key=lambda compared: not compared.is_deciding)
    )
    episodes, leads = [look.real_episodes for look in trials.course], [look.lead for look in trials.course]
    lines = [
        Series("mean lead", [lead.mean for lead in leads], (REFERENCE, ".-"), episodes),
        Series("lower limit", [lead.lower for lead in leads], (REFERENCE, "^--"), episodes),
        Series("upper limit", [lead.upper for lead in leads], (NEUTRAL, "v--"), episodes),
    ]
    lines = [line for line in lines if np.isfinite(line.values).any()]
    draw = by_step(
        "the rival's real lead",
        [*lines, Series("tolerance", tolerance, (NEUTRAL, ":"))],
        xlabel="real episodes",
    )
    return Section(
        "Does a rival lead?",
        _LUCK if trials.stopped == "settled" else None,
        Chart("course", "The evidence, trial by trial", draw, "The limits are those of a 95% interval.")
        if lines
        else None,
        Table.of(rows, f"A rival's real lead matters above {units.size(tolerance)}."),
    )


def pairs(result: Result, *, brief: bool = False) -> Section:
    """Tabulates the inverted pairs that the report keeps, with the established ones first."""
    units, rows = Units.of(result), list[Cells]()
    if isinstance(result, PoliciesResult):
        rows = [
            {
                "Model prefers": pair.model_prefers,
                "Reference prefers": pair.reference_prefers,
                "Established": yes_no(pair.established),
                "Reference's margin [95%]": interval(units, units.loss(pair.executed_margin)),
                "Model's margin [95%]": interval(units, pair.predicted_margin),
            }
            for pair in result.inversions.worst
        ]
    elif isinstance(result, ScoresResult):
        is_tested = result.reference_uncertainty != "exact"
        for found in (
            *result.established_pairs,
            *(pair for pair in result.worst_pairs if not pair.established),
        ):
            first, second = found.model_prefers, found.reference_prefers
            row = {
                **(group_cell(result, found.model, found.group) if result.groups[1:] else {}),
                "Model prefers": name_cell(first.name),
                "Reference prefers": name_cell(second.name),
                "Size": units.size(found.size),
                "Established": yes_no(found.established) if is_tested else None,
                "Model scores": None if brief else _versus(first.model, second.model),
                "Real scores": None if brief else _versus(first.reference, second.reference),
            }
            rows.append(row)
    else:
        return Section("")
    observed = result.inversions.observed
    caption = f"The report keeps the worst of {observed:,} inverted pairs." if len(rows) < observed else ""
    return Section("The worst pairs", replace(Table.of(rows, caption), most=10))


def _versus(first: float, second: float) -> str:
    return showing(f"{number(first, 4)} vs {number(second, 4)}", {"first": first, "second": second})


def probes(result: Result) -> Section | None:
    if not isinstance(result, ExperimentResult) or result.migrated_from:  # format 1 stored other figures
        return None
    units = Units.of(result)
    rows = (
        {
            "Probe": PROBES.get(probe.name, probe.name),
            "Harm [95%]": interval(units, units.loss(probe.loss)),
            "Established": yes_no(probe.established),
            "Cases": amount(probe.cases),
        }
        for probe in filter(None, (result.challenge, result.rare_starts, result.hindsight))
    )
    caption = (
        "Each tries to overturn the verdict, with episodes that are in no other figure. Its harm is the "
        "loss, or the model's error, that came nearest to being established. Below 0, it found none."
    )
    return Section("Probes", Table.of(rows, caption))
