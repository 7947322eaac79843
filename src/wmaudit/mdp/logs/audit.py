"""`audit_logs`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from typing import Any, Literal

from wmaudit.core.arguments import lookalikes
from wmaudit.core.kernels import compiling_noted
from wmaudit.core.progress import progress_bar
from wmaudit.core.stored import plain, stored_report
from wmaudit.mdp.logs import wording
from wmaudit.mdp.logs.judging import Judgement
from wmaudit.mdp.logs.problem import Settings, read_problem
from wmaudit.mdp.logs.records import more_needed, results
from wmaudit.report.report import Report
from wmaudit.results.finite import LogsResult


def audit_logs(
    log: Any,
    *,
    discount: float,
    reward_range: Sequence[float] | None = None,
    states: int | None = None,
    return_range: Sequence[float] | None = None,
    support: Any = None,
    start: Any = None,
    model: Any = None,
    reference: Any = None,
    incumbent: Any = None,
    policies: Any = None,
    independent: bool = False,
    tolerance: float = 0.0,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool | None = None,
    columns: Mapping[str, str] | str | None = None,
    done: Literal["ending", "time-limit"] | None = None,
) -> Report:
    """Find what logged transitions guarantee without a simulator, and the policy that keeps the guarantee.

    Args:
        log: A file, a pandas or Polars frame, or a dict of arrays, with one row a step: `episode`, `state`,
            `action`, `reward`, `next_state` and `terminated`. Or a Minari data set, its folder or its id.
        discount: From 0 to 1. A discount of 1 needs `return_range`.
        reward_range: (low, high), which holds every possible reward. Nothing is certified without it.
        states: How many states there are, seen or not. Nothing is certified without it.
        return_range: (low, high), which holds the return from any step on, under any policy.
        support: Every possible transition: a file of `state,action,next_state`, or an MDP.
        start: A file, a mapping from states to probabilities, or an array. By default, as the log's episodes.
        model: An MDP to plan in, instead of the one fitted to the log.
        reference: The true MDP, if it is known. The report then adds each policy's true value.
        incumbent: The policy to beat. By default, the logging policy.
        policies: More policies to bound and rank: a file, a mapping by name, or a list.
        independent: `incumbent` and `policies` were chosen without this log, which narrows their bounds.
        tolerance: A loss to the incumbent up to this size is allowed.
        confidence: It holds for all bounds of the report together.
        seed: The root of the random draws, in cross-validation and replay.
        progress: Whether to show a bar. By default, only in a terminal or a notebook.
        columns: The log's own names, such as `{"state": "s", "next_state": "sp"}`.
        done: What a lone column `done` marks: the task's own ending, or a time limit.
    """
    ranges: list[Any] = [reward_range, return_range]
    checked = Settings(discount, ranges[0], states, ranges[1], bool(independent), tolerance, confidence, seed)
    given = {"support": support, "start": start, "model": model, "reference": reference}
    given |= {"incumbent": incumbent, "policies": policies}
    with progress_bar(progress) as bar, compiling_noted(bar.console):
        stage = bar.add_task("Reading the log", total=3)
        problem = read_problem(log, checked, given, mapped=columns, done=done)
        bar.update(stage, advance=1, description="Bounding the policies")
        judgement = Judgement(problem)
        bar.update(stage, advance=1, description="Ranking them")
        found = results(judgement)
        is_sound = not problem.undeclared and "conflict" not in judgement.doubts
        best = judgement.recommended
        is_enough = judgement.gain(best, judgement.incumbent)[0] >= -checked.tolerance
        is_certified = is_sound and is_enough and not judgement.is_incumbent(best.policy)
        found["more_needed"] = more_needed(judgement) if is_sound and not is_certified else None
        bar.update(stage, visible=False)

    log = problem.log
    described = {role: _described(source) for role, source in given.items()}
    settings = {"log": log.name, **asdict(problem.settings), **described}
    verdict = "certified" if is_certified else "inconclusive"
    stored = stored_report("logs", verdict, "", [], [], settings, {"assumptions": [], **found})
    result = LogsResult.model_validate(stored)
    assumed = [*((name, "assumed", text) for name, text in log.assumed.items()), *wording.assumptions(result)]
    slips = lookalikes(log.states, "the states") + lookalikes(log.actions, "the actions")
    sentences = {
        "summary": " ".join(filter(None, [wording.summary(result), log.assumed.get("terminal"), *slips])),
        "next_steps": list(wording.next_steps(result)),
        "findings": list(wording.findings(result)),
        "assumptions": [{"name": name, "basis": basis, "statement": text} for name, basis, text in assumed],
    }
    return Report(stored | plain(sentences))


def _described(source: Any) -> str | None:
    if source is None:
        return None
    return str(source) if isinstance(source, str | PathLike) else f"a given {type(source).__name__}"
