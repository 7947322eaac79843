"""A run's folder as a table, without the model. This is the only code that knows runs of format 1."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from wmaudit.core.stored import Json, plain
from wmaudit.core.text import count
from wmaudit.experiment.records import Badness, Checked, Record, Records
from wmaudit.experiment.reporting import SETUP, Setup
from wmaudit.experiment.study import CHECKS, PLAN, Evidence, Plan, Table, is_settled
from wmaudit.judge.outcomes import EASE
from wmaudit.judge.verdicts import Obstacle
from wmaudit.runs.store import CASES, FORMAT, Store, parsed_as, unchecked

_GO_ON = "Run the audit's command again, to go on from the stored cases."

Judging = Callable[[Setup], tuple[Evidence, Badness]]
_RENAMED = {"promised_with_value": "promised_to_end", "taken_error": "error"}


def table_in(store: Store, judging: Judging) -> tuple[Setup, Table, bool] | None:
    """Return a stored run's table and whether it is finished, or None if too little is stored."""
    read = store.read if store.format == FORMAT else reader(store)
    setup, plan = read(SETUP, Setup), read(PLAN, Plan)
    if not (setup and plan):
        return None
    evidence, badness = judging(setup)
    records = Records(badness)
    for case in store.cases():
        if case < plan.looks[-1] and (record := read(f"{CASES}/{case:06}", Record)):
            records.keep(record)
    if not records.finished:
        return None
    table = Table(
        plan.criteria, evidence, records, setup.replay, plan.conventions_decide, read(CHECKS, Checked)
    )
    table.obstacles, table.is_last_look = list(plan.obstacles), len(records) == plan.looks[-1]
    if unchecked(store.out).exists():
        cause = "the last audit in this folder ended before it had shown that these cases still hold"
        table.obstacles.append(Obstacle("unfinished", cause, _GO_ON, "voids"))
        return setup, table, False
    if plan.criteria.sequential:
        return setup, table, table.is_last_look or is_settled(table)
    is_judged = len(records) in plan.looks and (table.is_last_look or is_settled(table))
    if not is_judged:  # looking again and again until it accuses would raise the error rate
        due = min(look for look in plan.looks if look > len(records))
        cause = f"the run is unfinished at {len(records):,} of {count(due, 'case')}"
        table.obstacles.append(Obstacle("unfinished", cause, _GO_ON, "voids"))
    elif table.verdict.name == "clean":
        is_judged = False
        table.obstacles.append(
            Obstacle("unfinished", "the run is unfinished: its probes have not run", _GO_ON)
        )
    table.changed()
    return setup, table, is_judged


def reader(store: Store) -> Callable[[str, Any], Any]:
    """Return a `store.read` for format 1, in which only agent, planner and sequential runs suffice."""
    old: Json = store.read("setup", dict) or {}

    def read(name: str, kind: Any) -> Any:
        stored = store.read("setup" if name == "plan" else name, dict) if "settings" in old else None
        if stored is None or name == "checks":
            return stored and parsed_as(kind, stored)
        if not name.startswith(CASES):
            return parsed_as(
                kind, _old_plan(store, old) if name == "plan" else _old_setup(store.head.audit, old)
            )
        episodes = (
            _of_trials(stored, old)
            if "trials" in stored
            else _of_agent(stored)
            if "arms" in stored
            else _of_planners(stored, old)
        )
        cached = stored.get("cache_reused", 0), stored.get("cache_stored", 0)
        spent = stored.get("episodes", 0)
        record: Record = parsed_as(kind, stored | {"episodes": episodes, "cached": cached, "spent": spent})
        return replace(record, batch=(0, stored.get("searched_among", old["settings"]["cases"])))

    return read


def _old_plan(store: Store, old: Json) -> Json:
    settings, is_planner = old["settings"], store.head.audit == "planner" and "planners" in old
    criteria = {name: settings.get(name) for name in ("cases", "tolerance", "outcome_range", "sequential")}
    return {
        "criteria": criteria,
        "looks": [settings["cases"]],
        "conventions_decide": is_planner,
        "obstacles": [],
    }


def _old_setup(audit: str, old: Json) -> Json:
    settings, model, reference = old["settings"], old.get("model", {}), old.get("reference", {})
    shown = {
        "outcome": "return",
        "starts": reference.get("starts"),
        "warm_up": None,
        "probes": 64,
        "unit": True,
    } | settings
    shown |= old.get("shown") or {
        "model": model["name"],
        "reference": reference["name"],
        "baseline": plain(_array(old["baseline"])),
    }
    shown |= {
        "tolerance_is_default": settings["tolerance"] is None,
        "action_bounds": shown.get("action_bounds"),
    }
    steps = old.get("steps", settings["horizon"])
    lineup = {
        "budgets": settings["budgets"],
        "steps": steps,
        "every": settings["horizon"] if audit == "planner" else settings["replan_every"] or 1,
        "on_reference": old.get("against") == "reference",
        "has_given": "given" in old.get("arms", ()) and old.get("level") is None,
        "level": old.get("level"),
        "own_budgets": old.get("own_budgets")
        or (shown["budgets"] if shown.get("planner", "") is None else None),
        "counted": old.get("counted", "candidate" if audit == "planner" else "plan"),
    }
    lineups: list[Json] = [
        lineup | {"prefix": _prefix(place), "planner": place}
        for place in range(len(old.get("planners", [0])))
    ]
    for first, loop in zip(
        lineups[:], (planner["loop"] for planner in old.get("planners", ())), strict=False
    ):
        whole = loop and first | {
            "budgets": settings["budgets"][-1:],
            "steps": loop["steps"],
            "on_reference": not loop["why_not_on_reference"],
        }
        lineups += (
            [whole | {"prefix": first["prefix"] + "closed loop ", "every": settings["replan_every"]}]
            if whole
            else []
        )
    sides = {
        "has_unit": model.get("has_unit", old.get("has_unit", not old.get("why_no_promise"))),
        "has_value": model.get("has_value", old.get("has_value") and not old.get("own_budgets")) or False,
        "model_draws": model.get("draws", old.get("model_draws", False)),
        "reference_varies": reference.get("varies", old.get("is_noisy", False)),
        "shows_state": reference.get("shows_state", old.get("may_be_exact", "planners" in old)),
        "has_same_aim": shown["outcome"] == "return",
        "horizon": settings["horizon"],
        "plans_discount": settings["discount"],
    }
    facts = {
        "why_not_on_reference": {} if "planners" in old else old.get("why_not_on_reference"),
        "planners": old.get("planners", [{}]),
        "policies": old.get("arms"),
        "asked_horizon": settings["horizon"],
        "members": model.get("members"),
        "is_simulator": model.get("is_simulator", False),
        "restores": reference.get("restores"),
        "is_cached": reference.get("is_cached"),
    }
    replay = old.get("replay") or old.get("check") or old["replays"]["check"]
    kept = {"features": (), "space": None} | {
        name: old[name] for name in ("features", "space", "remarks", "doubts") if name in old
    }
    return kept | {
        "audit": audit,
        "shown": shown,
        "replay": replay,
        "sides": sides,
        "lineups": lineups,
        "facts": facts,
    }


def _prefix(planner: int) -> str:
    return f"planner {planner} " if planner else ""


def _array(stored: Json) -> Any:
    return np.array(stored["values"], dtype=object).astype(stored["dtype"]).reshape(stored["shape"])


def _numbers(stored: Json | None) -> Json:
    """Return those of its fields that are known numbers, under today's names."""
    found = {
        _RENAMED.get(name, name): value
        for name, value in (stored or {}).items()
        if isinstance(value, int | float)
    }
    return {name: float(value) for name, value in found.items() if not math.isnan(value)}


def _of_agent(stored: Json) -> Json:
    episodes = {}
    for arm, played in stored["arms"].items():
        promise, course = played.get("promise") or {}, played.get("course") or {}
        signals = _numbers(promise) | {"return": played["total"], "terminated": played["terminated"]}
        trace = {name: value for name, value in course.items() if isinstance(value, dict)}
        if course:
            actions = _array(course["actions"])
            trace |= {"prefix": actions[: -played["steps"]], "actions": actions[-played["steps"] :]}
        if parting := promise.get("parting"):
            signals |= {
                "parted_at": parting["decided_at"],
                "parting_step": parting["step"],
                "parting_gap": parting["gap"],
            }
            trace["parting_state"] = parting["state"]
        episodes[arm] = {
            "real": played["outcome"],
            "steps": played["steps"],
            "signals": signals,
            "trace": trace,
            "check": played.get("isolation"),
        }
    return episodes


def _of_trials(stored: Json, old: Json) -> Json:
    names = {"chosen": f"model {old['settings']['budgets'][-1]}"} if old["audit"] == "planner" else {}
    return {
        names.get(arm, arm.replace("budget ", "model ") if names else arm): {
            "real": trial["outcome"],
            "predicted": trial["predicted"].get(arm, math.nan),
            "steps": trial["steps"],
            "signals": _numbers(
                {"error": trial["error"], "drew": trial["drew"], EASE: trial["guesses"].get(arm)}
            ),
        }
        for arm, trial in stored["trials"].items()
    }


def _of_planners(stored: Json, old: Json) -> Json:
    episodes: Json = {}
    budgets, steps = old["settings"]["budgets"], old["settings"]["horizon"]
    for place, measured in enumerate(stored["planners"]):
        record, detail, own = measured["record"], measured["detail"], {}
        of_case = _numbers(record) | {
            "largest_return": record["largest_executed"],
            "runs": record["executed_plans"],
        }
        of_case |= dict(zip(("wildest_candidate", "wildest_score"), record["wildest_score"], strict=True))
        real, predicted = (float(record[f"baseline_{side}"]) for side in ("executed", "predicted"))
        own["baseline"] = {
            "real": real,
            "predicted": predicted,
            "signals": of_case | {"error": predicted - real},
        }
        for column, (budget, outcome) in enumerate(zip(budgets, record["outcomes"], strict=True)):
            signals = _numbers(outcome) | _numbers(record["efforts"][column] if record["efforts"] else None)
            trace = {}
            real, predicted = (signals.get(side, math.nan) for side in ("executed", "predicted"))
            signals |= _numbers(
                {"probe_error": record["probe_optimism"], "probe_disagreement": record["probe_disagreement"]}
            )
            signals |= {
                "error": predicted - real,
                "regret_within_horizon": signals.get("best_executed", math.nan) - real,
            }
            if detail and detail["budget"] == budget:
                trace = _of_detail(detail, old["features"])
            if measured["steps"] and budget == budgets[-1]:
                trace |= {
                    name if name == "gap" else f"step_{name}": part
                    for name, part in measured["steps"].items()
                }
            own[f"model {budget}"] = {
                "real": real,
                "predicted": predicted,
                "signals": signals,
                "trace": trace,
            }
            own[f"best {budget}"] = {
                "real": real + max(signals.get("regret", 0.0), signals.get("reference_margin", 0.0))
            }
        for name, real in (measured["episodes"] or {}).items():
            loop = "open loop" if name.endswith("open_loop") else "closed loop"
            side = "reference" if name.startswith("reference") else "model"
            own[f"{loop} baseline" if name == "baseline" else f"{loop} {side} {budgets[-1]}"] = {"real": real}
        episodes |= {_prefix(place) + arm: episode | {"steps": steps} for arm, episode in own.items()}
    return episodes


def _of_detail(detail: Json, features: list[str]) -> Json:
    trace = {
        "actions": detail["selected"]["actions"],
        "features": np.array([*map(features.index, detail["features"])], int),
    }
    for side in ("executed", "predicted"):
        trace |= {f"{side}_{name}": part for name, part in (detail[side] or {}).items()}
    if rival := detail["rival"]:
        figures = (
            -1 if rival["candidate"] is None else rival["candidate"],
            rival["predicted"],
            rival["executed"],
        )
        trace |= {"rival_actions": rival["actions"], "rival": np.array(figures, float)}
    return trace
