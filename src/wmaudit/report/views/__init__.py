"""One view an audit: a module named after it, whose `layout(report)` says what to show."""

from dataclasses import replace
from importlib import import_module

from wmaudit.core.stored import Json
from wmaudit.report.layout import Layout
from wmaudit.report.views import repair
from wmaudit.report.views.scores.claims import without_untested_claims


def layout_of(report: Json) -> Layout:
    is_in_rounds = report["settings"].get("sequential") and report["audit"] != "scores"
    view = import_module(f"{__name__}.{'sequential' if is_in_rounds else report['audit']}")
    layout: Layout = view.layout(restated(report))
    if found := report.get("repair"):
        return replace(layout, lead=[repair.section(found), *layout.lead])
    return layout


def restated(report: Json) -> Json:
    """In today's words, if an earlier release claimed more than its figures show."""
    return without_untested_claims(report) if report["audit"] == "scores" else report
