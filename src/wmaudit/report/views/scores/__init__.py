"""How a score audit is shown."""

from dataclasses import replace

from wmaudit.core.stored import Json
from wmaudit.core.text import count, listing
from wmaudit.report.layout import Layout, Section, Table
from wmaudit.report.views.scores import charts, tables, values

_TERMINAL_ROWS = 12


def layout(report: Json) -> Layout:
    settings, groups = report["settings"], report["groups"]
    source = f"{settings['table']}: " if settings["table"] else ""
    if not groups or report.get("question") == "calibration":
        subject = f"{source}{listing(list(settings['model']))} against {settings['reference']}"
        return values.of_one_policy(report, subject) if groups else Layout(subject, [], [])
    models = report["models"]
    by = (
        f", {count(len({group['name'] for group in groups}), 'group')} by {settings['by']}"
        if settings["by"]
        else ""
    )
    subject = (
        f"{source}{listing([model['name'] for model in models])} against {settings['reference']}; "
        f"{count(max(model['candidates'] for model in models), 'candidate')}{by}"
    )
    grouped = len(groups) > len(models)
    ranked = [groups[at] for at in report["order_of_concern"]]

    overall = [tables.models(report), tables.model_metrics(report)]
    overall += [values.comparisons(report)] if report.get("comparisons") else []
    estimated = [values.estimates(report)] if values.are_estimated(report) else []
    terminal = [*overall, *(table for table in estimated if len(table.rows) <= _TERMINAL_ROWS)]
    if settings.get("sequential"):  # an operator needs little between two trials
        terminal = estimated or terminal
    elif grouped:
        terminal.append(tables.groups(report, ranked, most=_TERMINAL_ROWS, brief=True))
    if report["worst_pairs"]:
        terminal.append(tables.pairs(report, most=3, brief=True))
    terminal[-1] = replace(terminal[-1], caption=" ".join([terminal[-1].caption, *report["notes"]]).strip())

    lead = []
    if grouped:
        overview = [charts.curves(report), *charts.mean_curves(report), charts.gaps(report, ranked)]
        lead.append(Section("All groups", report["notes"], overview, overall))
    shown = report["points"]
    plots = [
        chart
        for index, points in enumerate(shown)
        for chart in (
            charts.scatter(report, points, index),
            charts.best_of_n(report, groups[points["group"]], index),
        )
    ]
    details = []
    if grouped:
        title = "Each group" if len(shown) == len(groups) else f"The {len(shown)} groups of most concern"
        details.append(Section(title, charts=plots))
    else:
        lead.append(Section("Model against reality", report["notes"], plots, overall))
    if report["worst_pairs"]:
        lead.append(Section("The worst pairs", tables=[tables.pairs(report, most=10)]))
    if estimated:
        lead.append(Section("What each really earns", charts=[values.chart(report)], tables=estimated))
    details.append(Section("The figures", tables=_figures(report, ranked, grouped)))
    return Layout(subject, terminal, lead, details)


def _figures(report: Json, ranked: list[Json], grouped: bool) -> list[Table]:
    shown = [tables.groups(report, ranked), tables.metrics(report, ranked)]
    if len(ranked) > _TERMINAL_ROWS:
        labels = ("Inversions in each group", "Metrics of each group")
        shown = [replace(table, folded=label) for table, label in zip(shown, labels, strict=True)]
    shown += [tables.curve(model, averaged=grouped) for model in report["models"]]
    return shown + ([tables.missing(report)] if report["missing"]["count"] else [])
