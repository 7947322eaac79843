"""`wmaudit report`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import wmaudit
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError


@with_output_flags
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An audit's --out folder, or a report.json.")],
    output: Output,
) -> None:
    """Show a stored report again, or an unfinished run so far, without the model."""
    from wmaudit.report.commands import SOURCES, sources_in

    found, finished = _stored_run(folder) or (wmaudit.Report.load(folder), True)
    if output.out is None and folder.is_dir() and finished and not output.json:
        output = replace(output, out=folder)
    elif output.out is None and not output.json:
        print("Add --out DIR to write the page.\n", file=sys.stderr)
    before = SOURCES.set(sources_in(folder if folder.is_dir() else folder.parent))
    try:
        output.deliver(found.to_dict()["audit"], lambda: found)
    finally:
        SOURCES.reset(before)


def _stored_run(out: Path) -> "tuple[wmaudit.Report, bool] | None":
    """Reports the folder's run if its report.json does not, and says whether that run is finished."""
    from wmaudit.audits.agent import results as agent
    from wmaudit.audits.planner import results as planner
    from wmaudit.audits.planner import study
    from wmaudit.audits.policies import results as policies
    from wmaudit.experiment.stored_runs import table_in
    from wmaudit.runs.store import FOLDER, Store, unreported

    if not unreported(out).exists() and ((out / "report.json").exists() or not (out / FOLDER).is_dir()):
        return None
    store = Store.open(out)
    audits: dict[str, Any] = {
        "agent": (agent.judging, agent.agent_report),
        "planner": (study.judging, planner.planner_report),
        "policies": (policies.judging, policies.policies_report),
    }
    judging, report_of = audits.get(store.head.audit, (None, None))
    if judging and (found := table_in(store, judging)):
        setup, table, is_finished = found
        return wmaudit.Report(report_of(setup, table) | {"real_steps": store.steps() or None}), is_finished
    raise InputError(
        f"The run in {out} has too little stored for a report. Run the audit's command again, to go on."
    )
