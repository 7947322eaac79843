"""One view an audit: a module named after it, whose `layout(report)` says what to show."""

from dataclasses import replace
from importlib import import_module

from wmaudit.core.stored import Json
from wmaudit.report.layout import Layout
from wmaudit.report.views import repair


def layout_of(report: Json) -> Layout:
    is_in_rounds = report["settings"].get("sequential") and report["audit"] != "scores"
    layout: Layout = import_module(f"{__name__}.{'sequential' if is_in_rounds else report['audit']}").layout(
        report
    )
    if found := report.get("repair"):
        return replace(layout, lead=[repair.section(found), *layout.lead])
    return layout
