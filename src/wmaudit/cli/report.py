"""`wmaudit report`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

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
    found, finished = _stored_run(folder) or (wmaudit.Report.load(folder), True)
    if output.out is None and folder.is_dir() and finished and not output.json:
        output = replace(output, out=folder)
    elif output.out is None and not output.json:
        print("Add --out DIR to write the page.\n", file=sys.stderr)
    output.deliver(found.to_dict()["audit"], lambda: found)


def _stored_run(out: Path) -> "tuple[wmaudit.Report, bool] | None":
    """If the folder holds a run that its report.json does not describe."""
    from wmaudit.audits.agent import reporting as agent
    from wmaudit.audits.agent.sequential import AgentStanding
    from wmaudit.audits.planner import reporting as planner
    from wmaudit.audits.planner.sequential import PlanStanding
    from wmaudit.audits.policies.sequential import PolicyStanding
    from wmaudit.experiment.sequential.rounds import stored_rounds
    from wmaudit.runs.store import FOLDER, Store, unreported

    if not unreported(out).exists() and ((out / "report.json").exists() or not (out / FOLDER).is_dir()):
        return None
    store = Store.open(out)
    read = {"agent": agent.stored_run, "planner": planner.stored_run}.get(store.head.audit)
    if store.head.identity["settings"].get("sequential"):
        standing = {"agent": AgentStanding, "planner": PlanStanding, "policies": PolicyStanding}
        read = partial(stored_rounds, reading=standing[store.head.audit])
    if read and (found := read(store)):
        return found
    raise InputError(
        f"The run in {out} has too little stored for a report. Run the audit's command again, to go on."
    )
