"""How the audit went: its checks, a repair, the cases that failed, and the remedies that it tried."""

import math
from functools import partial

from wmaudit.core.text import count, number, showing
from wmaudit.report.layout import Section, Table
from wmaudit.report.views.outcomes.tabulation import fraction, interval, whole
from wmaudit.results.choices import Identification
from wmaudit.results.schema import AgentResult, CompareResult, ExperimentResult, Result
from wmaudit.results.sentences import Units

_HOW_TO_REPAIR = (
    'Give your model the name "model". These lines then define "repaired", which you can audit in its place.'
)
_ERROR_UNITS = {
    "states": "one step ahead, in units of a typical step's change",
    "states and rewards": "one step ahead, in units of a typical step's change and of the reward's spread",
}
_REMEDIES = {
    "budget": "Score fewer plans.",
    "horizon": "Plan fewer steps ahead, and plan again from the real state when those run out.",
    "replan": "Plan over the whole horizon again, from the real state, this often.",
    "penalty": "Subtract this many standard deviations of the ensemble members' returns from a plan's score.",
    "worst-member": "Score a plan by the ensemble member that expects the least of it.",
    "halt": "Pay a low reward from where members disagree, by enough to halt this share of random plans.",
    "limit": "Search a smaller action box.",
    "correct": "Add a regression on the model's errors, learned from this many real episodes.",
    "retrain": "Train again, adding real episodes of the planner's own plans.",
    "identify": "Fit the model's parameters to this many real episodes.",
    "randomise": "Plan on the mean of this many models, with parameters spread over their ranges.",
    "random-data": "Train again, adding as many real steps of random actions.",
}


def checks(result: Result) -> Section:
    if not (isinstance(result, ExperimentResult) and result.checks):
        return Section("")
    why = "Other things than exploitation open a gap between prediction and reality. These look for them"
    why += f" in {result.settings.model}." if isinstance(result, CompareResult) else "."
    if isinstance(result, AgentResult):
        why += " Real returns stand whatever they find."
    rows = [[check.name, check.status, check.detail] for check in result.checks]
    table = Table(["Check", "Result", "Detail"], rows, prose=True)
    return Section("Checks", None if result.settings.sequential else why, table)


def repair(result: Result) -> Section | None:
    if not (isinstance(result, ExperimentResult) and (found := result.repair)):
        return None
    unit = _ERROR_UNITS.get(found.error_of, "in units of their spread in the reference")
    proof = (
        f"The gain is on {count(found.cases, 'fresh case')}." if found.gain.is_known else found.gain.reason
    )
    caption = f"The error is of the model's {found.error_of}, {unit}, on held-out real steps."
    row = {
        "Error as it is": fraction(found.error_before),
        "Error once repaired": fraction(found.error_after),
        "Real return won back [95%]": interval(Units.of(result), found.gain),
    }
    how = None if math.isnan(found.error_after) else _HOW_TO_REPAIR
    table = Table.of([row], f"{caption} {proof}")
    return Section("The model has a wiring fault", found.detail, how, table, code=found.code)


def failed_cases(result: Result) -> Section | None:
    if not (isinstance(result, ExperimentResult) and result.failed_cases):
        return None
    rows = [[whole(case.case), whole(case.seed), case.kind, case.message] for case in result.failed_cases]
    caption = "report.json has any traceback, under failed_cases."
    table = Table(["Case", "Reset seed", "How it ended", "Cause"], rows, caption, prose=True)
    return Section("Cases that failed", "These are in none of the figures.", table)


def remedies(result: Result) -> list[Table]:
    """Tabulates the parameters that were fitted, and what each remedy does."""
    if not (isinstance(result, CompareResult) and result.compared == "remedies"):
        return []
    meanings = [[row.name, _REMEDIES[row.name]] for row in result.ranking if row.name in _REMEDIES]
    fitted = [_parameters(result.identification)] if result.identification else []
    return [*fitted, Table(["Remedy", "What it does"], meanings, prose=True, folded="What each remedy does")]


def _parameters(found: Identification) -> Table:
    rows = (
        {
            "Parameter": row.name,
            "Fitted [95%]": row.value.text(shown=partial(number, digits=4)) if row.is_determined else None,
            "Remark": "not determined"
            if not row.is_determined
            else "at its limit"
            if row.is_at_limit
            else "",
            "Range": showing(
                " to ".join(map(number, row.range)), {"lower": row.range[0], "upper": row.range[1]}
            ),
        }
        for row in found.parameters
    )
    return Table.of(
        rows, f"Fitted to {found.episodes:,} real episodes, of {found.transitions:,} steps in all."
    )


def settings_tried(result: Result) -> Section | None:
    if not isinstance(result, CompareResult):
        return None
    units = Units.of(result)
    rows = (
        {
            "Remedy": row.remedy,
            "Setting": row.setting_in_words,
            "Gain": units.size(row.gain),
            "Optimism": units.size(row.optimism),
            "Chosen": "yes" if row.chosen else "",
        }
        for row in result.tried
    )
    caption = (
        "Means over the choosing cases. The best of several flatters, so none of these counts as evidence."
    )
    return Section("How settings were chosen", Table.of(rows, caption))


def skipped(result: Result) -> Section:
    by_reason: dict[str, list[str]] = {}
    for row in result.skipped if isinstance(result, CompareResult) else ():
        by_reason.setdefault(row.reason, []).append(row.remedy)
    rows = [[", ".join(names), why] for why, names in by_reason.items()]
    return Section("Remedies that could not be tried", Table(["Not tried", "Why"], rows, prose=True))
