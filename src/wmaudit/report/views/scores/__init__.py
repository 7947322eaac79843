"""How a score audit is shown."""

from dataclasses import replace

from wmaudit.core.text import count, listing
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.scores import charts, tables, values
from wmaudit.results.scores import ScoresResult

_TERMINAL_ROWS = 12


def layout(report: ScoresResult) -> Layout:
    settings, groups = report.settings, report.groups
    source = f"{settings.table}: " if settings.table else ""
    if not groups or report.question == "calibration":
        subject = f"{source}{listing(list(settings.model))} against {settings.reference}"
        return values.of_one_policy(report, subject) if groups else Layout(subject, [], [])
    models = report.models
    names = {group["name"] for group in groups}
    by = f", {count(len(names), 'group')} by {settings.by}" if settings.by else ""
    subject = (
        f"{source}{listing([model['name'] for model in models])} against {settings.reference}; "
        f"{count(max(model['candidates'] for model in models), 'candidate')}{by}"
    )
    grouped, ranked = len(groups) > len(models), [groups[at] for at in report.order_of_concern]

    overall = [tables.models(report), tables.model_metrics(report), values.comparisons(report)]
    is_estimated = report.reference_uncertainty != "exact" and any(group["estimates"] for group in groups)
    estimated = [values.estimates(report)] if is_estimated else []
    terminal = [*overall, tables.harms(report, ranked, _TERMINAL_ROWS)]
    terminal += [table for table in estimated if len(table.rows) <= _TERMINAL_ROWS]
    if settings.sequential:  # an operator needs little between two trials
        terminal = estimated or terminal
    elif grouped:
        terminal.append(tables.groups(report, ranked, most=_TERMINAL_ROWS, brief=True))
    *terminal, last = filter(None, [*terminal, tables.pairs(report, most=3, brief=True)])
    terminal.append(replace(last, caption=" ".join([last.caption, *report.notes]).strip()))

    plots = []
    for index, points in enumerate(report.points):
        plots += [
            charts.scatter(report, points, index),
            charts.best_of_n(report, groups[points["group"]], index),
        ]
    first, each_group = Section("Model against reality", *report.notes, *plots, *overall), None
    if grouped:
        overview = charts.curves(report), *charts.mean_curves(report), charts.gaps(report, ranked)
        first, shown = Section("All groups", *report.notes, *overview, *overall), len(report.points)
        each_group = Section(
            "Each group" if shown == len(groups) else f"The {shown} groups of most concern", *plots
        )
    lost = Section("How much is lost?", tables.harms(report, ranked))
    lead = [first, lost, Section("The worst pairs", tables.pairs(report, most=10))]
    if estimated:
        lead.append(Section("What each really earns", values.chart(report), *estimated))
    figures = [tables.groups(report, ranked), tables.metrics(report, ranked)]
    if len(ranked) > _TERMINAL_ROWS:
        labels = "Inversions in each group", "Metrics of each group"
        figures = [replace(table, folded=label) for table, label in zip(figures, labels, strict=True)]
    figures += [*(tables.curve(model, averaged=grouped) for model in models), tables.missing(report)]
    return Layout(subject, terminal, lead, [each_group, Section("The figures", *figures)])
