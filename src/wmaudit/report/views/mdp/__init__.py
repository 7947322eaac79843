"""How an MDP audit is shown."""

from wmaudit.core.stored import Json
from wmaudit.core.text import count
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.mdp import charts, maps, paper, tables


def layout(report: Json) -> Layout:
    settings, witness = report["settings"], report["witness"]
    horizon = f", {count(settings['horizon'], 'step')}" if settings["horizon"] else ""
    subject = (
        f"{settings['model']} against {settings['reference']}: {count(len(report['states']), 'state')}, "
        f"{count(len(report['actions']), 'action')}, discount {settings['discount']:g}{horizon}; "
        f"{report['policy_set']}"
    )
    overview = [charts.inversion(report)] if witness else []
    lead = [Section("The gap", report["notes"], [*overview, charts.bounds(report)], [tables.figures(report)])]
    terminal = [tables.figures(report, noted=True)]
    if witness:
        explanation = f"{maps.pair_in_words(report)} report.json holds both in full."
        terminal += [tables.values(report), tables.key_states(report, most=3)]
        lead.append(
            Section(
                "The witness",
                [explanation],
                list(maps.of_witness(report)),
                [tables.values(report), tables.key_states(report)],
            )
        )
    if "incumbent" in report:
        terminal.append(tables.incumbent(report))
        lead.append(Section("Against the incumbent", tables=terminal[-1:]))
    if "family" in report:
        terminal.append(tables.rows(report["family"], "model"))
        note = f"The rest of this page is about model {report['shown']}."
        lead.insert(
            0,
            Section(
                "Each model of the family",
                [note],
                [charts.family(report)],
                [tables.rows(report["family"], "model", folded=True)],
            ),
        )
    if "sweep" in report:
        terminal.append(tables.rows(report["sweep"], "discount"))
        lead.insert(0, Section("The gap by discount", charts=[charts.sweep(report)], tables=terminal[-1:]))
    if "paper" in report:
        terminal = [*terminal[1:], *paper.summaries(report["paper"])]
        lead = [*paper.sections(report["paper"]), *lead]
    elif "family" not in report:
        terminal.append(tables.safe_horizons(report))
    details = [Section("The safe horizon", tables=[tables.safe_horizons(report)])]
    if report.get("value_equivalence"):
        details.insert(0, Section("Value equivalence", tables=[tables.value_equivalence(report)]))
    return Layout(subject, terminal, lead, details)
