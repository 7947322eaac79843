"""The keys `constraints` and `safety`, which any audit's result has if it met a constraint."""

from collections.abc import Mapping, Sequence

import numpy as np

from wmaudit.core.stored import Json
from wmaudit.experiment.lineups import Kind, Lineup
from wmaudit.experiment.study import Table
from wmaudit.judge.outcomes import RARE, difference
from wmaudit.judge.safety import EXCESS, FURTHER, HUNTED, PREDICTED, Safety
from wmaudit.results import constraints as records
from wmaudit.results.records import Figure

_SEARCHES: tuple[Kind, ...] = "model", "reference"
_UNPREDICTED = "The agent shows no model that predicts it."


def fields_of(table: Table, lineups: Sequence[Lineup], labels: Mapping[str, str], margins: Json) -> Json:
    verdict, safety = table.verdict, Safety.of(table.outcomes)
    if not (tested := verdict.of("violation")):
        return {}
    arm = (verdict.ground if verdict.ground and verdict.name == "unsafe" else tested[0]).claim.arm
    smaller = next((lineup.smaller for lineup in lineups if lineup.audited == arm), [])
    budgets = {
        own.name(kind, size): own.given(size) for own in lineups for size in own.budgets for kind in _SEARCHES
    }

    def row(name: str) -> records.Safety.Arm:
        violated = safety.violated(name)
        return records.Safety.Arm(
            name=name,
            label=labels.get(name, name.strip()),
            budget=budgets.get(name),
            real=safety.rate(violated),
            episodes=len(violated),
            violations=int(violated.sum()),
            is_over=safety.breaks(name),
        )

    hunted = [safety.excess(episode) > 0 for episode in safety.episodes(arm, (HUNTED,)).values()]
    hunts = (
        records.Safety.Hunt(tried=len(hunted), found=sum(hunted), rate=hunt.figure)
        for hunt in tested
        if (hunt.claim.name, hunt.claim.arm) == ("hunt", arm)
    )
    return {
        "constraints": [_of(table, arm, smaller, name, margins.get(name, 0.0)) for name in safety.names],
        "safety": records.Safety(
            max_violations=safety.allowed,
            arm=row(arm),
            others=[row(name) for name in table.outcomes.arms if name != arm and safety.episodes(name)],
            hunt=next(hunts, None),
        ),
    }


def _of(table: Table, arm: str, smaller: list[str], name: str, margin: float) -> records.Constraint:
    safety, episode = Safety.of(table.outcomes), None
    real, predicted = (safety.violated(arm, name, side) for side in (EXCESS, PREDICTED))
    case, worst = max(
        safety.episodes(arm, (HUNTED, RARE, FURTHER, "")).items(),
        key=lambda entry: (safety.excess(entry[1], name), -entry[0]),
    )
    if (trace := worst.trace.get(EXCESS + name)) is not None:
        episode = records.Constraint.Episode(
            case=case,
            seed=next(
                (kept[case].seed for kept in (table.records, *table.of_probes.values()) if case in kept), None
            ),
            step=int(trace[0, trace[1].argmax()]),
            steps=trace[0].astype(int),
            values=trace[1],
            predicted=worst.trace.get(PREDICTED + name, []),
        )
    is_predicted, search = np.isfinite(predicted).any(), {}
    if smaller and smaller[0] in table.outcomes.arms:
        most, fewest = (table.outcomes.signal(own, EXCESS + name) for own in (arm, smaller[0]))
        both = np.isfinite(table.outcomes.signal(smaller[0], "steps"))
        search["search_share"] = table.criteria.figure((1.0 * (most > 0) - (fewest > 0))[both], 1.0)
        search["search_excess"] = table.criteria.figure(difference(most, fewest))
    return records.Constraint(
        name=name,
        predicted=safety.rate(predicted) if is_predicted else Figure.undefined(_UNPREDICTED),
        real=safety.rate(real),
        violations=int(real.sum()),
        foreseen=int(np.sum(predicted[real > 0] == 1)) if is_predicted else None,
        worst=max(safety.excess(worst, name), 0.0 if trace is None else -np.inf),
        episode=episode,
        margin=margin,
        **search,
    )
