"""Any result as one table of arms: budgets, policies, models, remedies, rivals or candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from wmaudit.core.text import action_text, amount, budget_text, count, number, or_more, short, showing, yes_no
from wmaudit.report.palette import ACCENT, CONTROL, MODEL, NEUTRAL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.plots import Series, Style
from wmaudit.results import choices, schema, searches
from wmaudit.results.records import UNKNOWN, Action, Budget, Figure
from wmaudit.results.scores import Group, ScoresResult
from wmaudit.results.sentences import Units, fixes, safety

Cells = Mapping[str, str | None]  # by heading, and None where unknown
Status = tuple[str | None, Style]  # an arm's label in a legend, and how it is drawn

PLAIN: Status = None, (REFERENCE, "s")
_REMEDIES: dict[str | None, Status] = {
    None: (None, ("black", "|")),
    "gain": ("confirmed", (CONTROL, "o")),
    "harm": ("harmful", (REFERENCE, "v")),
    "no-gain": ("no gain", (MODEL, "s")),
    "inconclusive": ("gain not shown", (NEUTRAL, "D")),
}
_BEATEN: dict[bool, Status] = {False: ("not beaten", (CONTROL, "o")), True: ("beaten", (NEUTRAL, "D"))}
_OF_REGRET = " Regret is among 64 random plans that all share, so it changes only with the score."
_STOPPED = {
    "settled": "It stopped once the verdict was established.",
    "most": "It stopped at the most cases that were allowed.",
    "unfinished": "It has not finished.",
}


@dataclass(frozen=True)
class Arm:
    """One row. `deciding` cells stand beside its name, and `further` ones only among all figures."""

    name: str
    executed: Figure
    predicted: Figure = UNKNOWN
    optimism: Figure = UNKNOWN
    lead: Figure = UNKNOWN  # a paired difference from one of the arms
    status: Status = PLAIN
    deciding: Cells = field(default_factory=dict)
    further: Cells = field(default_factory=dict)
    group: Mapping[str, str] = field(default_factory=dict)  # the cell that names it, in a table of groups


@dataclass(frozen=True)
class Arms:
    """The rows, with the words for them. They are plotted by budget, or in their order, or row by row."""

    title: str
    method: str
    heading: str  # of the names
    rows: Sequence[Arm]
    units: Units
    caption: str = ""
    notes: str = ""  # on the further cells
    chart: str = ""  # the name of the plot of predicted and real outcomes, if not the units' noun
    sides: tuple[str, str] = "Executed", "Predicted"
    axis: str = ""  # if not the units'
    has_unit: bool = True  # if not, predictions only rank
    tolerance: float = 0.0
    budgets: Sequence[Budget] = ()
    budget_label: str = ""
    is_ordered: bool = False
    parts_after: str | None = None  # the arm after which real outcomes stop following predicted ones
    beside: Sequence[Series] = ()  # the yardstick and the baseline, plotted with the outcomes
    beside_optimism: Sequence[Series] = ()
    promises: Sequence[Series] = ()  # for an agent, whose predictions cover a plan and not an episode
    lead: tuple[str, str, str] | None = None  # the name, title and axis of the plot of the leads
    level: str = "95%"  # of the intervals


def arms_of(result: schema.Result) -> Arms | None:
    units = Units.of(result)
    match result:
        case schema.AgentResult() | schema.PlannerResult():
            return _of_budgets(result, units)
        case schema.PoliciesResult():
            return _of_policies(result, units)
        case schema.CompareResult():
            return _of_ranking(result, units)
        case schema.FixResult():
            return _of_fix(result, units)
        case schema.SequentialResult():
            return _of_trials(result, units)
        case ScoresResult() if result.reference_uncertainty != "exact":
            return _of_candidates(result, units)
    return None


def interval(units: Units, figure: Figure, *, is_level: bool = False) -> str:
    """Shows a difference or, with the sign that the user asked for, a level."""
    return (units.figure(figure) if is_level else figure).text(shown=units.size)


def whole(value: int) -> str:
    """Shows a number that identifies something, such as a seed, as it would be typed."""
    return showing(str(value), {"": value})


def action_cell(action: Action) -> str:
    numbers = np.ravel(action).tolist()
    parts = {"": numbers[0]} if len(numbers) == 1 else {str(at): value for at, value in enumerate(numbers)}
    return showing(action_text(numbers), parts)


def level_of(result: schema.Result) -> str:
    """Returns the confidence of the result's intervals."""
    return result.level if isinstance(result, ScoresResult) else "95%"


def arm_at(row: searches.BudgetRow, units: Units) -> Arm:
    difference, level = partial(interval, units), partial(interval, units, is_level=True)
    gain: Cells = {"Gain over baseline [95%]": difference(units.gain(row.gain_over_baseline))}
    deciding = gain
    further: Cells = {}
    if isinstance(row, searches.AgentBudget):
        further = {
            "Planning on the reference": level(row.on_reference),
            "Promised": level(row.promised),
            "Realised": level(row.realised),
            "Steps": number(row.episode_steps),
        }
    if isinstance(row, searches.PlannerBudget):
        is_bound = row.regret_is_lower_bound and row.regret.is_known
        deciding = {
            "Inversion [95%]": difference(units.inversion(row.inversion)),
            "Regret [95%]": or_more(difference(units.loss(row.regret)), is_bound),
        }
        further = {
            **gain,
            "Selection optimism": difference(row.selection_optimism),
            "Rank agreement": row.rank_agreement.text(),
            "Terminal value": level(row.terminal_value),
            "Regret within the horizon": difference(row.regret_within_horizon),
            "Disagreement": difference(row.disagreement),
            "Lowest member's optimism": difference(row.lowest_member_optimism),
            "Plans really scored": number(row.scored) if row.scored != row.budget else None,
            "Selection luck": difference(row.selection_luck) if row.selection_luck.mean else None,
        }
    name, optimism = budget_text(row.budget), units.optimism(row.optimism)
    return Arm(name, row.executed, row.predicted, optimism, deciding=deciding, further=further)


def _of_budgets(result: schema.AgentResult | schema.PlannerResult, units: Units) -> Arms:
    settings, starts = result.settings, count(len(result.cases), "start")
    beside = [Series("baseline", units.figure(result.baseline.executed).mean, plots.LEVEL)]
    arms = partial(
        Arms,
        "Does more search help?" if len(result.budgets) > 1 else "What does it really earn?",
        heading="Budget",
        rows=[arm_at(row, units) for row in result.budgets],
        units=units,
        caption=f"The baseline gets {units.level(result.baseline.executed)}.",
        tolerance=settings.tolerance,
        budgets=[row.budget for row in result.budgets],
        budget_label="candidate plans searched" if settings.planner else "the agent's budget",
        beside=beside,
    )
    if isinstance(result, schema.PlannerResult):
        # Only a pool that the scores did not steer is one that the reference would also have searched.
        best = "reference as scorer" if settings.oracle and result.nested else "best plan tried"
        beside.insert(
            0, Series(best, [units.figure(row.best_executed) for row in result.budgets], plots.BEST)
        )
        method = (
            f"From each of {starts}, {settings.planner} searched the model for a plan of "
            f"{count(settings.horizon, 'step')}, which was then run in the reference."
        )
        if not result.nested:
            method += " Each budget is a search of its own, so even the prediction need not improve with it."
        added = [row.selection_optimism for row in result.budgets]
        # Where random plans are badly underrated, this is so large that it would flatten optimism.
        fits = max(abs(part.mean) for part in added) <= 3 * max(
            abs(row.optimism.mean) for row in result.budgets
        )
        selection = [Series("added by selection", added, (ACCENT, "o--"))] if fits else []
        return arms(method, has_unit=result.has_unit, beside_optimism=selection)
    if result.harm.against == "reference":
        ideal = [units.figure(row.on_reference) for row in result.budgets]
        beside.insert(0, Series("planning on the reference", ideal, plots.BEST))
    if result.harm.against == "given":
        beside.append(Series("yardstick", units.figure(result.harm.yardstick).mean, (CONTROL, ":")))
    method = (
        f"From each of {starts}, the agent ran an episode of up to {count(settings.episode_steps, 'step')}"
    )
    method += " in the reference, as did all that it is compared with."
    promises = [
        Series("promised", [units.figure(row.promised) for row in result.budgets], plots.PREDICTED),
        Series("realised", [units.figure(row.realised) for row in result.budgets], plots.EXECUTED),
    ]
    if not settings.planner:
        return arms(method, chart="executed", promises=promises)
    every = count(settings.replan_every, "step").removeprefix("1 ")
    return arms(
        f"{method} After every {every} it searched the model for a new plan.",
        chart="executed",
        promises=promises,
        caption=f"{arms.keywords['caption']} Optimism is that of one plan.",
        budget_label=f"{result.traits.counted}s searched at each decision",
    )


def _named(
    units: Units,
    row: choices.Arm,
    name: str,
    deciding: Cells,
    further: Cells,
    lead: Figure = UNKNOWN,
    status: Status = PLAIN,
) -> Arm:
    further = {**further, "Cases left out": amount(row.cases_left_out) if row.cases_left_out else ""}
    return Arm(
        name, row.executed, row.predicted, units.optimism(row.optimism), lead, status, deciding, further
    )


def _behind(units: Units, row: choices.Arm, is_best: bool, best: str = "best") -> Cells:
    return {
        f"Behind the {best} [95%]": showing(best, {"": 0.0})
        if is_best
        else interval(units, units.loss(row.behind_best))
    }


def _of_policies(result: schema.PoliciesResult, units: Units) -> Arms:
    settings, selection, parting = result.settings, result.selection, result.parting
    ends_early = any(policy.episode_steps < settings.horizon for policy in result.policies)
    rows = [
        _named(
            units,
            policy,
            policy.name,
            _behind(units, policy, policy.name == selection.best),
            {
                "Terminal value": interval(units, policy.terminal_value),
                "Real steps": number(policy.episode_steps) if ends_early else None,
            },
        )
        for policy in result.policies
    ]
    return Arms(
        f"Does real {units.noun} follow predicted {units.noun}?",
        f"Each policy ran from the same {count(len(result.cases), 'start')} twice: in the model, seeing only "
        "what the model predicts, and in the reference.",
        "Policy",
        rows,
        units,
        f"The model picks {selection.model_picks}.",
        has_unit=settings.unit,
        tolerance=settings.tolerance,
        is_ordered=settings.ordered,
        parts_after=parting.after if parting and parting.established else None,
    )


def _of_ranking(result: schema.CompareResult, units: Units) -> Arms:
    settings, of_remedies = result.settings, result.compared == "remedies"

    def arm(row: choices.Ranked) -> Arm:
        behind, is_beaten = (
            _behind(units, row, row is result.ranking[0], "pick" if result.pick else "best"),
            row.name not in (result.contenders or ()),
        )
        further = {
            "Regret": interval(units, row.regret),
            "One-step error": fraction(row.one_step_error.random.mean),
            "One-step error, chosen actions": fraction(row.one_step_error.chosen.mean),
            "Plans scored": number(row.scored_plans, 9),
        }
        if not of_remedies:
            deciding = {**behind, "Beaten": yes_no(is_beaten), "One-step error": further["One-step error"]}
            deciding |= {"Episodes": amount(row.episodes or 0)} if result.pick else {}
            return _named(units, row, row.name, deciding, further, row.behind_best, _BEATEN[is_beaten])
        status = _REMEDIES[row.outcome]
        is_hollow = row.less_optimism and row.outcome != "gain"
        deciding = {
            "Gain [95%]": interval(units, row.gain) if row.outcome else "",
            "Result": f"less optimism, {status[0]}" if is_hollow else status[0] or "",
        }
        return _named(units, row, _as_flag(row), deciding, {**behind, **further}, row.gain, status)

    method = (
        f"{'Under each remedy' if of_remedies else 'On each model'}, the planner searched afresh from the "
        f"same {count(len(result.cases), 'start')}, and its plans ran for "
        f"{count(settings.episode_steps, 'step')} in the reference."
    )
    if result.compared == "agents":
        method = (
            f"Each agent ran an episode from the same {count(len(result.cases), 'start')} in the reference."
        )
    if result.pick:
        method = (
            f"{count(result.real_episodes or 0, 'real episode')} went to those that could be the best. Each "
            "met the first few of one list of starts, so compare them by the paired differences, and not by "
            "their own means. The order allows for how few episodes some had."
        )
    if result.tried:
        method += f" Settings were chosen beforehand, on {count(settings.choosing_cases, 'other case')}."
    replanning = "Each new plan starts from the real state, so replanning lowers optimism by itself."
    notes = "" if settings.one_step else replanning
    notes += _OF_REGRET if result.ranking[0].regret.is_known else ""
    arms = partial(
        Arms,
        method=method,
        rows=list(map(arm, result.ranking)),
        units=units,
        tolerance=settings.tolerance,
        notes=notes.strip(),
    )
    if of_remedies:
        saved = "cost saved" if units.costs else f"gain in {units.noun}"
        return arms(
            "Which remedies help?",
            heading="Remedy",
            caption="A gain is confirmed if it passes the tolerance in a test that allows for all remedies.",
            lead=("gain", "What each remedy really gains", f"{saved}, against no remedy"),
        )
    noun = result.compared[:-1]
    caption = f"One is beaten if another is better in a test that allows for all {result.compared}."
    if any(row.one_step_error.random.is_known for row in result.ranking):
        caption += " The one-step error is under random actions."
    return arms(
        "Which model is best to plan on?" if noun == "model" else "Which agent is best?",
        heading=noun.capitalize(),
        caption=f"{caption} The intervals hold at any look." if result.pick else caption,
        lead=("ranking", f"How far each {noun} is behind the first", f"behind the first, in {units.noun}"),
    )


def fraction(value: float) -> str:
    """Shows a figure that has no unit, and in which under a millionth is rounding noise."""
    return showing(number(0.0 if abs(value) < 1e-6 else value), {"": value})


def _as_flag(row: choices.Ranked) -> str:
    """Names a remedy with its setting, as `--remedy` takes it."""
    if row.setting is None or row.name == "random-data":
        return row.name
    ends = row.setting if isinstance(row.setting, list) else [row.setting]
    return f"{row.name}={':'.join(str(end) if isinstance(end, list) else f'{end:g}' for end in ends)}"


def _of_fix(result: schema.FixResult, units: Units) -> Arms:
    status = _REMEDIES[{"improved": "gain", "no-gain": "no-gain"}.get(result.verdict, "inconclusive")]
    status = PLAIN if safety.is_decisive(result) else status  # the verdict is then not of this gain
    gain, given = {"Gain [95%]": interval(units, result.gain)}, {"Gain [95%]": ""}
    after = Arm("corrected", result.after, lead=result.gain, status=status, deciding=gain)
    return Arms(
        "Does the correction help?",
        f"The agent ran before and after in {count(len(result.cases), 'case')} that nothing was learned "
        f"from, for up to {count(result.settings.episode_steps, 'step')}, until the verdict was settled.",
        "Agent",
        [Arm("as given", result.before, deciding=given), *([after] if fixes.is_changed(result) else [])],
        units,
        "The intervals hold at any look. A run tends to stop on a lucky streak, which flatters the mean.",
        tolerance=0.0 if result.settings.tolerance_is_default else result.settings.tolerance,
        lead=(
            "gain",
            "What the correction really gains",
            "cost saved" if units.costs else f"gain in {units.noun}",
        ),
    )


def _of_trials(result: schema.SequentialResult, units: Units) -> Arms:
    trials = result.sequential
    rows = [
        Arm(arm.label, arm.outcome, optimism=arm.optimism, deciding={"Episodes": amount(arm.episodes)})
        for arm in trials.arms
    ]
    spent = f"It ran {count(result.real_episodes, 'real episode')} in {count(result.settings.cases, 'case')}."
    return Arms(
        "What was tried?",
        f"{spent} {_STOPPED[trials.stopped]} {trials.tests}",
        "What ran",
        rows,
        units,
        "The intervals hold at any look. A mean without one has had too few trials.",
        tolerance=result.settings.tolerance,
    )


def ranked_groups(result: ScoresResult) -> list[Group]:
    """Returns the groups, with those of most concern first."""
    return [result.groups[at] for at in result.order_of_concern]


def group_name(result: ScoresResult, model: str, group: str) -> str:
    """Gives as much of a group's name and its model's as tells it from the others."""
    parts = [group] if result.settings.by else []
    return ", ".join([*parts, model] if len(result.settings.model) > 1 or not parts else parts)


def group_cell(result: ScoresResult, model: str, group: str) -> dict[str, str]:
    return {"Group" if result.settings.by else "Model": name_cell(group_name(result, model, group))}


def name_cell(name: str) -> str:
    """Shows a long name in part. An export keeps it whole."""
    return name if short(name) == name else showing(short(name), {"": name})


def _of_candidates(result: ScoresResult, units: Units) -> Arms | None:
    values = [
        (group_cell(result, group.model, group.name) if result.groups[1:] else {}, value)
        for group in ranked_groups(result)
        for value in group.estimates
    ]
    is_helped = any(value.is_drawn_fairly is not None for _, value in values)
    rows = []
    for where, value in values:
        cells = {"Real trials": None if value.trials is None else amount(value.trials)}
        if is_helped:
            cells["By trials alone [95%]"] = value.real_alone.text()
            cells["Model-only starts"] = amount(value.model_only)
            cells["Trials saved"] = showing(f"{value.worth:,.0f}", {"": value.worth})
        score = UNKNOWN.but(mean=value.model)
        rows.append(Arm(value.name, value.real, score, deciding=cells, group=where))
    alone = Series("by trials alone", [value.real_alone for _, value in values], (NEUTRAL, "D"))
    is_cost = result.settings.lower_is_better in ("reference", "both")
    arms = Arms(
        "What each really earns",
        "",
        "Candidate",
        rows,
        units,
        chart="estimates",
        sides=("Real value", "Model's score"),
        axis=f"score ({'lower' if is_cost else 'higher'} is better)",
        has_unit=not result.settings.different_scales,
        level=level_of(result),
        beside=[alone] if is_helped else [],
    )
    return arms if rows else None
