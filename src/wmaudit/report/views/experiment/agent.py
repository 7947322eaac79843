"""What an agent's report shows."""

from collections.abc import Iterator

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.core.text import action_text, amount, budget_text, count, number, percent, with_limits, yes_no
from wmaudit.report.layout import Chart, Layout, Section, Table
from wmaudit.report.palette import CONTROL, MODEL, REFERENCE
from wmaudit.report.views import plots
from wmaudit.report.views.experiment import cells
from wmaudit.report.views.experiment.cells import Units, if_known
from wmaudit.report.views.experiment.films import films
from wmaudit.report.views.plots import Series, by_budget, by_step
from wmaudit.results.schema import AgentResult


def layout(report: AgentResult) -> Layout:
    settings, cases = report.settings, count(len(report.cases), "case")
    units = Units(settings.costs, settings.outcome)
    subject = f"The agent {settings.model} against reference {settings.reference}: {cases}"
    how = "It was made afresh for each."
    if settings.planner:
        subject = (
            f"MPC on model {settings.model} against reference {settings.reference}: "
            f"{settings.planner}, horizon {settings.horizon}, {cases}"
        )
        every = count(settings.replan_every, "step").removeprefix("1 ")
        how = f"After every {every} it searched the model for a new plan."
    method = (
        f"{'The' if settings.budgets == [None] else 'At each budget, the'} agent ran "
        f"{count(len(report.cases), 'whole episode')} of up to {count(settings.episode_steps, 'step')} in "
        f"{cells.REFERENCE}. {how} The baseline and the yardstick met the same starts."
    )
    lost = cells.harm_table(report.harm, units)
    swaps = _swaps(report.parts) if report.parts and settings.planner else Section("")
    return Layout(
        subject,
        terminal=[_brief(report, units), lost, *swaps.tables],
        lead=[Section("How much is lost?", method, *_against_budget(report, units), lost), swaps],
        details=[
            _worst(report, units) if report.worst else None,
            _overruled(report.overruled) if report.overruled else None,
            Section("All figures", _full(report, units)),
        ],
    )


def _brief(report: AgentResult, units: Units) -> Table:
    promises = any(row.promised.is_known for row in report.budgets)
    rows = (
        {
            "budget": budget_text(row.budget),
            "executed": units.level(row.executed),
            "gain over baseline [95%]": row.gain_over_baseline.text(),
            "promised": units.level(row.promised) if promises else None,
            "realised": units.level(row.realised) if promises else None,
            "optimism [95%]": if_known(row.optimism),
        }
        for row in report.budgets
    )
    baseline = units.level(report.baseline.executed)
    return Table.of(rows, f"Mean {units.axis} of an episode. The baseline gets {baseline}.")


def _full(report: AgentResult, units: Units) -> Table:
    rows = (
        {
            "Budget": budget_text(row.budget),
            f"Executed {units.noun}": if_known(units.figure(row.executed)),
            "Gain over baseline": if_known(row.gain_over_baseline),
            "Planning on the reference": if_known(units.figure(row.on_reference)),
            "Promised": if_known(units.figure(row.promised)),
            "Realised": if_known(units.figure(row.realised)),
            "Optimism": if_known(row.optimism),
            "Steps": number(row.episode_steps),
        }
        for row in report.budgets
    )
    return Table.of(rows, cells.PAIRED)


def _against_budget(report: AgentResult, units: Units) -> Iterator[Chart]:
    rows, harm = report.budgets, report.harm
    earned = [Series("the agent", [units.figure(row.executed) for row in rows], plots.EXECUTED)]
    if harm.against == "reference":
        ideal = [units.figure(row.on_reference) for row in rows]
        earned.append(Series("planning on the reference", ideal, plots.BEST))
    earned.append(Series("baseline", units.figure(report.baseline.executed).mean, plots.LEVEL))
    if harm.against == "given":
        earned.append(Series("yardstick", units.figure(harm.yardstick).mean, (CONTROL, ":")))
    caption = "Means over whole real episodes. Bars are 95% intervals, and mostly show how starts differ."
    yield Chart("executed", "What the agent really earns", by_budget(report, units.axis, earned), caption)

    if any(row.promised.is_known for row in rows):
        units = Units(units.costs)
        promised = Series("promised", [units.figure(row.promised) for row in rows], plots.PREDICTED)
        realised = Series("realised", [units.figure(row.realised) for row in rows], plots.EXECUTED)
        label = f"{units.noun} {'of a plan' if report.settings.planner else 'from a decision on'}"
        draw = by_budget(report, label, [promised, realised], realised.values)
        caption = "What the agent expects as it decides, and what follows over the same steps."
        yield Chart("promises", "What it promises, and what it realises", draw, caption)


def _swaps(parts: Json) -> Section:
    method = (
        "The agent ran again with one part of its model at a time swapped for the simulator's. A value "
        "has no counterpart there, so it is left out instead."
    )
    skipped = [part for part in parts["each"] if part["swap_skipped"]]
    reasons = [f"There was no swap of the {part['name']}. {part['swap_skipped']}" for part in skipped]
    rows = (
        {
            "part": f"{part['name']} (at fault)" if part["name"] == parts["at_fault"] else part["name"],
            "won back [95%]": with_limits(part["won_back"]) if part["won_back"] else "not swapped",
            "share of the loss [95%]": with_limits(part["share"], shown=percent) if part["share"] else "",
            "error": number(part["error"]),
        }
        for part in parts["each"]
    )
    caption = "What each swap wins back, and each part's error in a plan's score along real episodes."
    return Section("Which part is at fault?", method, *reasons, Table.of(rows, caption))


def _overruled(found: Json) -> Section:
    story = (
        f"At {count(found['decisions'], 'sampled decision')}, the simulator was branched, and the same "
        f"agent played each alternative to the end. Of {found['alternatives']:,}, {found['better']:,} "
        "did better by more than the tolerance."
    )
    if gain := found["gain"]:
        story += with_limits(
            gain, " On average, a decision's closest rival gains {} (95% interval {} to {})."
        )
    rows = (
        {
            "Case": str(decision["case"]),
            "Its gain [95%]": with_limits(decision["gain"]),
            "Established": yes_no(decision["established"]),
            "Step": amount(decision["step"]),
            "Chosen": action_text(decision["chosen"]),
            "Passed over": action_text(decision["alternative"]),
        }
        for decision in found["worst"]
    )
    caption = "The alternatives that gained most, played again on fresh draws."
    return Section("Did search overrule a better action?", story, Table.of(rows, caption))


def _worst(report: AgentResult, units: Units) -> Section:
    worst = report.worst[0]
    story = (
        f"Case {worst['case']} is the worst. The agent got {units.level(worst['executed'])} in "
        f"{count(worst['steps'], 'step')}."
    )
    parting = worst["parting"] if report.parting else None
    if parting and not report.settings.planner:
        story += (
            f" After step {parting['step']:,}, what it expects falls by {number(parting['gap'])} more than "
            "the reward explains."
        )
    elif parting:
        story += (
            f" The plan that it chose at step {parting['decided_at']:,} promised {number(parting['gap'])} "
            f"more than what followed, and the two part after step {parting['step']:,}."
        )
    rows = (
        {
            "Case": str(case["case"]),
            "Behind the best other": number(case["shortfall"]),
            "Executed": units.level(case["executed"]),
            "Parts after step": amount(case["parting"]["step"]) if case["parting"] and report.parting else "",
            "Steps": amount(case["steps"]),
            "Reset seed": str(case["seed"]),
        }
        for case in report.worst
    )
    caption = "The worst episodes. report.json holds their actions, and `wmaudit replay` reruns them."
    charts = _episode(report, worst, parting["step"] if parting else None)
    tables = Table.of(rows, caption), _parting(report.parting, parting) if report.parting else None
    return Section("Where episodes go wrong", story, *films(report), *charts, *tables)


def _episode(report: AgentResult, worst: Json, parts_after: int | None) -> Iterator[Chart]:
    units, decisions = Units(report.settings.costs), worst["decisions"]
    if decisions["steps"]:
        lines = [
            Series(name, units.values(decisions[name]), style, decisions["steps"])
            for name, style in (("promised", (MODEL, ".--")), ("realised", (REFERENCE, ".-")))
        ]
        label = f"{units.noun} {'within the horizon' if report.settings.planner else 'from there on'}"
        draw = by_step(label, lines, decisions["realised"], parts_after)
        caption = (
            "A point for each decision. A promise looks ahead, so it falls short before the trouble comes."
        )
        yield Chart("worst-promises", "The worst episode's promises", draw, caption)
    so_far = np.cumsum(plots.drawable(units.values([0, *worst["rewards"]])))
    draw = by_step(
        f"{units.noun} so far", [Series("real rewards", so_far, plots.EXECUTED_LINE)], (), parts_after
    )
    yield Chart("worst-rewards", f"The worst episode's {units.noun}, step by step", draw)
    states = worst.get("states")  # absent for pictures and very wide observations
    for place, feature in enumerate(states["features"] if states else (), 1):
        line = Series("real", feature["values"], plots.EXECUTED_LINE, worst["states"]["steps"])
        draw = by_step(feature["name"], [line], (), parts_after)
        yield Chart(f"worst-state-{place}", f"Its state: {feature['name']}", draw)
    yield plots.actions({"taken": worst["actions"]}, parts_after)


def _parting(typical: Json, worst: Json | None) -> Table:
    own = {"step": worst["step"], **worst["state"]} if worst else {}
    rows = (
        {
            "Where they part": row["name"],
            "Median": number(row["median"]),
            "Lowest tenth": number(row["low"]),
            "Highest tenth": number(row["high"]),
            "In the worst": number(own.get(row["name"])),
        }
        for row in ({"name": "step", **typical["step"]}, *typical["state"])
    )
    episodes = count(typical["episodes"], "episode")
    return Table.of(rows, f"The last state before promise and reality part, over {episodes}.")
