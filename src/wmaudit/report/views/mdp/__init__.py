"""How an MDP audit is shown."""

from wmaudit.core.text import count
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.mdp import charts, maps, paper, tables
from wmaudit.results.finite import MdpResult


def layout(report: MdpResult) -> Layout:
    settings, witness = report.settings, report.witness
    horizon = f", {count(settings.horizon, 'step')}" if settings.horizon else ""
    subject = (
        f"{settings.model} against {settings.reference}: {count(len(report.states), 'state')}, "
        f"{count(len(report.actions), 'action')}, discount {settings.discount:g}{horizon}; "
        f"{report.policy_set}"
    )
    overview = [charts.inversion(witness) if witness else None, charts.bounds(report)]
    lead = [Section("The gap", *report.notes, *overview, tables.figures(report))]
    terminal = [tables.figures(report, noted=True)]
    if witness:
        explanation = f"{maps.pair_in_words(report, witness)} report.json holds both in full."
        terminal += [tables.values(witness), tables.key_states(report, witness, most=3)]
        shown = tables.values(witness), tables.key_states(report, witness)
        lead.append(Section("The witness", explanation, *maps.of_witness(report, witness), *shown))
    if report.incumbent:
        terminal.append(tables.incumbent(report.incumbent))
        lead.append(Section("Against the incumbent", terminal[-1]))
    if report.family:
        terminal.append(tables.rows(report.family, "model"))
        note = f"The rest of this page is about model {report.shown}."
        lead.insert(0, Section("Each model of the family", note, charts.family(report), terminal[-1]))
    if report.sweep:
        terminal.append(tables.rows(report.sweep, "discount"))
        lead.insert(0, Section("The gap by discount", charts.sweep(report), terminal[-1]))
    if report.paper:
        terminal = [*terminal[1:], *paper.summaries(report.paper)]
        lead = [*paper.sections(report.paper), *lead]
    elif not report.family:
        terminal.append(tables.safe_horizons(report))
    equivalence = Section("Value equivalence", tables.value_equivalence(report))
    return Layout(
        subject, terminal, lead, [equivalence, Section("The safe horizon", tables.safe_horizons(report))]
    )
