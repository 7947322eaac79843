"""`wmaudit agent`, `planner`, `policies`, `compare` and `fix`: the audits that run a reference."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import wmaudit
from wmaudit.cli.flags import (
    MODEL,
    NAME_OR_OBJECT,
    OBJECT,
    REFERENCE,
    REQUIRED,
    SHARED,
    Flag,
    argument,
    budgets_of,
    keywords,
    with_flags,
)
from wmaudit.cli.loading import load_model, load_name_or_object, load_object, load_planner, short_names
from wmaudit.cli.log_flags import LOG_FLAGS, log_of, with_reference
from wmaudit.cli.output import Output, with_output_flags
from wmaudit.core.errors import InputError, blaming

_PLANNERS = "shooting, cem, icem, mppi, gradient or puct, with any options (cem,population=64), or your own."
_HORIZON = Flag(int, "Steps in a plan.", default=30)
_PLAN_DISCOUNT = Flag(float, "Of the rewards within a plan. Default: --discount.")
_REPEATS = Flag(int, "Draws to average wherever a side is random.")
_SEQUENTIAL = Flag(bool, "Stop once the verdict is established. --cases is then the most.")
_BASELINE = Flag(
    str,
    "The no-search plan, or one action to hold. Default: the middle of the box, or action 0.",
    "NUMBERS|FILE.npy",
)
# Flags of `agent`, with MPC's names for them.
_OF_MPC = {name: name for name in ("planner", "horizon", "replan_every", "repeats")} | {
    "plan_discount": "discount"
}
_OF_AGENTS = {
    "model": Flag(str, "The model that MPC plans on, in any form.", MODEL),
    "agent": Flag(str, "Or a wmaudit.MPC. An audit also takes your own make(budget), or a policy.", OBJECT),
    "planner": Flag(str, f"{_PLANNERS} Default: cem.", NAME_OR_OBJECT),
    "horizon": Flag(int, "Steps in a plan. Default: 25."),
    "replan_every": Flag(int, "Steps taken of each plan. Default: 1.", "STEPS"),
    "plan_discount": _PLAN_DISCOUNT,
    "repeats": Flag(int, "Draws of a random model for each plan. Default: 1."),
    "episode_steps": Flag(int, "The most steps in an episode. Default: the reference's time limit."),
    "baseline": Flag(str, "An action to hold, or a policy. Default: no action.", f"NUMBERS|{OBJECT}"),
}


OF_AN_AGENT = _OF_AGENTS | {
    "budgets": Flag(str, "Plans to search, or your own agent's budgets. Default: 8,32,128.", "N,N,...|none"),
    "yardstick": Flag(
        str,
        "What can be earned. Default: the same planner on the reference, if that is affordable.",
        f"reference|NUMBER|{OBJECT}",
    ),
}
_OR_A_LOG = SHARED | {"reference": replace(REFERENCE, help=f"{REFERENCE.help} Or a log's file.")} | LOG_FLAGS


@with_output_flags
@with_flags(
    **OF_AN_AGENT,
    diagnose=Flag(bool, "Look for the cause too: in the wiring, model, search or horizon.", default=True),
    hunt=Flag(int, "Search this many more starts, such as 800, for rare violations.", "STARTS"),
    reuse=Flag(Path, "Use this audit's baseline and yardstick episodes again.", "REPORT"),
    sequential=_SEQUENTIAL,
    **_OR_A_LOG,
)
def agent(output: Output, **given: Any) -> None:
    """How much does an agent lose by its model, over whole real episodes?

    With --out, each case is stored as it finishes, and the same command resumes.
    """
    # It is read now, since it may be the report that this audit replaces.
    given["reuse"] = given["reuse"] and wmaudit.Report.load(given["reuse"])
    run_agent(output, **given)


def run_agent(
    output: Output,
    model: str | None,
    agent: str | None,
    budgets: str | None,
    yardstick: str | None,
    **given: Any,
) -> None:
    named = given | {"model": model, "agent": agent}
    options = _options_of_mpc(model, agent, given)
    own = {} if budgets is None else {"budgets": budgets_of(budgets, are_own=bool(agent))}
    output.audit(
        "agent",
        named,
        lambda: (
            with_reference(given)
            | own
            | {"agent": _agent(model, agent, options), "yardstick": _yardstick(yardstick)}
        ),
    )


@with_output_flags
@with_flags(
    **_OF_AGENTS,
    budget=Flag(int, "Plans scored at each decision. Default: 128."),
    episodes=Flag(int, "Real episodes to learn from.", default=8),
    data=Flag(str, "Earlier real steps to learn from too, as a log.", "FILE"),
    **LOG_FLAGS,
    **SHARED
    | {
        "cases": Flag(int, "The most fresh cases to confirm on. It stops once that is settled."),
        "tolerance": Flag(float, "The least gain that counts. Default: any that is established."),
    },
)
def fix(output: Output, model: str | None, agent: str | None, data: str | None, **given: Any) -> None:
    """Correct the model from a few real episodes, and hand back the agent if it is really better.

    With --out, each real episode is stored as it finishes, and the same command resumes.
    """
    named, options = given | {"model": model, "agent": agent}, _options_of_mpc(model, agent, given)
    log = log_of(data, given)  # now, since it may be the transitions that this run replaces
    output.audit(
        "fix", named, lambda: keywords(given) | {"agent": _agent(model, agent, options), "data": log}
    )


def _options_of_mpc(model: str | None, agent: str | None, given: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for flag, name in _OF_MPC.items() if (value := given.pop(flag)) is not None}
    if (model is None) == (agent is None) or (agent and options):
        raise InputError("Give either --model, with any settings of its planner, or --agent alone.")
    return options


def _agent(model: str | None, agent: str | None, options: dict[str, Any]) -> Any:
    if model is None:
        return load_object(agent or "", "--agent")
    planner = {"planner": load_planner(options["planner"])} if "planner" in options else {}
    return wmaudit.MPC(load_model(model), **options | planner)


def _yardstick(text: str | None) -> Any:
    try:
        return text and float(text.replace("−", "-"))
    except ValueError:
        return load_name_or_object(str(text).strip(), "--yardstick")


@with_output_flags
@with_flags(
    model=Flag(
        str,
        "Your step function, module or wrapped model; or a Gymnasium id, with any options.",
        MODEL,
        REQUIRED,
    ),
    planner=Flag(list[str], f"{_PLANNERS} Repeat it to compare several. Default: shooting.", NAME_OR_OBJECT),
    horizon=_HORIZON,
    budgets=Flag(str, "Numbers of candidate plans to search.", "N,N,...", "8,32,128,512,2048"),
    baseline=_BASELINE,
    oracle=Flag(bool, "Also score every candidate in the reference. Slow."),
    repeats=_REPEATS,
    replan_every=Flag(int, "Also run whole episodes, replanning this often.", "STEPS"),
    episode_steps=Flag(int, "Length of those episodes. Default: the reference's time limit."),
    check_only=Flag(bool, "Run the convention checks alone, with no audit."),
    cache=Flag(Path, "Keep real returns here, for the next model's audit.", "DIR"),
    hunt=Flag(int, "Search this many more starts, such as 200, for failures and violations.", "STARTS"),
    sequential=_SEQUENTIAL,
    **SHARED,
)
def planner(output: Output, **given: Any) -> None:
    """Does more search on a model pick plans that are worse in reality?

    With --out, each case is stored as it finishes, and the same command resumes.
    """
    model, planners = given["model"], map(load_planner, given["planner"] or ["shooting"])
    output.audit(
        "planner", given, lambda: keywords(given) | {"model": load_model(model), "planner": [*planners]}
    )


@with_output_flags
@with_flags(
    model=Flag(
        str, "Your model, or a list or dict with one for each policy; or a Gymnasium id.", MODEL, REQUIRED
    ),
    checkpoints=argument(
        list[Path],
        "Checkpoints for --load, taken in the order of the numbers in their names.",
        "[FILES]...",
        None,
    ),
    policy=Flag(list[str], "A list or dict of policies. Or repeat it, with one each time.", OBJECT),
    load=Flag(str, "load(path) returns the policy in a checkpoint file.", OBJECT),
    unordered=Flag(bool, "The policies are no checkpoints of one training run."),
    horizon=Flag(int, "The most steps in an episode. Default: the reference's time limit."),
    sequential=_SEQUENTIAL,
    **_OR_A_LOG,
)
def policies(output: Output, model: str, load: str | None, unordered: bool, **given: Any) -> None:
    """Do policies that look better in a model do worse in reality?"""
    targets, files = given.pop("policy") or [], given.pop("checkpoints") or []
    given["ordered"] = not unordered
    output.audit(
        "policies",
        given,
        lambda: (
            with_reference(given) | {"policies": _policies(targets, files, load), "model": load_model(model)}
        ),
    )


def _policies(targets: list[str], files: list[Path], load: str | None) -> Any:
    if bool(targets) == bool(files) or bool(files) != (load is not None):
        raise InputError(
            "Give either --policy, or checkpoint files with --load, the function that opens one."
        )
    return _several(targets, "--policy") if load is None else _checkpoints(files, load)


def _checkpoints(files: list[Path], load: str) -> dict[str, Any]:
    from wmaudit.audits.policies.audit import MOST_POLICIES

    paths = sorted({file.expanduser().absolute() for file in files}, key=_by_numbers)
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"There is no checkpoint {missing[0]}.")
    if not 2 <= len(paths) <= MOST_POLICIES:
        raise InputError(f"Give from 2 to {MOST_POLICIES} checkpoints, not {len(paths):,}.")
    opener, folder = load_object(load, "--load"), os.path.commonpath(paths)
    loaded = {}
    for path in paths:
        with blaming(f"--load, on {path.name},"):
            loaded[str(path.relative_to(folder))] = opener(str(path))
    return loaded


def _by_numbers(path: Path) -> list[tuple[str, int]]:
    """Return a key that sorts step_200 before step_1000, as a shell does not."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(path))]


@with_output_flags
@with_flags(
    model=Flag(
        list[str],
        "One model, to try remedies on. To rank several, repeat it, or name a list or dict of them.",
        MODEL,
    ),
    agent=Flag(list[str], "Or a list or dict of agents. Or repeat it, with one each time.", OBJECT),
    remedy=Flag(
        list[str],
        "budget, horizon, replan, penalty, worst-member, halt, limit, correct, retrain, identify or "
        "randomise, with any settings to choose among (replan=5,10). Repeat it for several. Default: all "
        "that apply.",
        "NAME[=SETTING,...]",
    ),
    train=Flag(str, "For retrain: train(transitions) returns a new model.", OBJECT),
    parameter=Flag(
        list[str],
        "For identify and randomise: one of the model's parameters, with its range. Repeat it for several.",
        "NAME=LOW:HIGH",
    ),
    planner=Flag(str, _PLANNERS, NAME_OR_OBJECT, "shooting"),
    horizon=_HORIZON,
    budget=Flag(int, "Plans scored in one search. Default: 512, or for an agent 128."),
    replan_every=Flag(int, "Steps taken of each plan before any remedy. Default: all.", "STEPS"),
    episode_steps=Flag(int, "Steps over which returns are counted. Default: the horizon."),
    plan_discount=_PLAN_DISCOUNT,
    choosing_cases=Flag(int, "Other start states, to choose settings on.", default=30),
    baseline=_BASELINE,
    repeats=_REPEATS,
    sequential=Flag(
        bool, "Spend each real episode where it helps the choice most. --cases is the most in all."
    ),
    prior=Flag(str, "With --sequential: a dict of scores by name, which say what to try first.", OBJECT),
    data=Flag(str, "Or a log, whose estimates say what to try first.", "FILE"),
    **_OR_A_LOG,
)
def compare(
    output: Output, model: list[str] | None, agent: list[str] | None, planner: str, **given: Any
) -> None:
    """Which model, agent or remedy really earns the most?"""
    given |= {"remedies": given.pop("remedy") or None, "parameters": given.pop("parameter") or None}
    prior = {"prior": load_object(target, "--prior")} if (target := given.pop("prior")) else {}
    if data := given.pop("data"):  # the log's flags are then its own, and not the reference's
        prior["data"] = log_of(data, given)
        given |= dict.fromkeys(LOG_FLAGS)
    output.audit(
        "compare",
        given,
        lambda: (
            with_reference(given)
            | _models(model or [])
            | _agents(agent or [])
            | prior
            | {"planner": load_planner(planner)}
        ),
    )


def _agents(targets: list[str]) -> dict[str, Any]:
    return {"agents": _several(targets, "--agent")} if targets else {}


def _several(targets: list[str], flag: str) -> Any:
    loaded = [load_object(target, flag) for target in targets]
    return loaded[0] if len(loaded) == 1 else dict(zip(short_names(targets, flag), loaded, strict=True))


def _models(targets: list[str]) -> dict[str, Any]:
    if not targets:
        return {}
    if len(targets) > 1:
        return {"models": dict(zip(short_names(targets, "--model"), map(load_model, targets), strict=True))}
    found = load_model(targets[0])
    return {"models" if isinstance(found, list | tuple | Mapping) else "model": found}
