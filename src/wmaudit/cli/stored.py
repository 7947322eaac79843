"""`wmaudit report` and `replay`: the commands that begin from a stored report."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import wmaudit
from wmaudit.cli.flags import (
    MODEL,
    NAME_OR_OBJECT,
    OBJECT,
    OUTCOME,
    REFERENCE,
    Flag,
    argument,
    keywords,
    with_flags,
)
from wmaudit.cli.loading import load_model, load_object, load_planner
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError
from wmaudit.core.text import count, printable

_LOADERS: dict[str, Callable[[str], Any]] = {
    "model": load_model,
    "agent": partial(load_object, flag="--agent"),
    "planner": load_planner,
}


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


@with_flags(
    report=argument(Path, "An agent or planner audit's report.json, or its folder."),
    reference=REFERENCE,
    model=Flag(str, "The report's model.", MODEL),
    agent=Flag(str, "Or its agent.", OBJECT),
    case=Flag(list[int], "A case to rerun; may be repeated. Default: the worst ones."),
    planner=Flag(
        str,
        "Your own planner, or another of the report's. Default: the one that decided its verdict.",
        NAME_OR_OBJECT,
    ),
    outcome=OUTCOME,
    constraints=Flag(str, "Those that its MPC planned under.", OBJECT),
    export=Flag(Path, "Save the real transitions as training data.", "FILE.npz"),
    video=Flag(Path, "Write a video of the cases.", "FILE.gif|FILE.mp4"),
)
def replay(report: Path, case: list[int] | None, export: Path | None, **given: Any) -> None:
    """Rerun cases of an audit. Exits with 1 if they do not give the report's figures."""
    import numpy as np
    from rich.console import Console

    if export is not None and export.suffix != ".npz":
        raise InputError(f"--export writes a NumPy archive, so its name must end in .npz, not {export.name}.")
    with redirect_stdout(sys.stderr):
        stored = wmaudit.Report.load(report)
        own = {name: load(given[name]) for name, load in _LOADERS.items() if given[name] is not None}
        result = wmaudit.replay(stored, cases=case, **keywords(given) | own)
    if export is not None:
        export.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(export, allow_pickle=False, **result.transitions)
        written = count(len(result.transitions["rewards"]), "transition")
        print(printable(f"Wrote {written} to {export}"), file=sys.stderr)
    Console().print(result)
    if not result.reproduced:
        raise typer.Exit(1)
