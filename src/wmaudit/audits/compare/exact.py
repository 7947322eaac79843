"""Whether a change of planner that is confirmed would help an exact model as much."""

from dataclasses import replace
from functools import partial

from wmaudit.audits.compare.measure import FIRST_CASE
from wmaudit.audits.compare.remedies import Planning
from wmaudit.audits.compare.results import Judged
from wmaudit.core.stored import Json
from wmaudit.experiment import lookahead
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.job import Bench
from wmaudit.experiment.session import Session
from wmaudit.judge.claims import Claim, test
from wmaudit.judge.outcomes import Outcomes, difference
from wmaudit.results.records import Figure
from wmaudit.stats import summaries

_OF_THE_PLANNER = ("budget", "horizon", "replan", "limit")
_CASES = 16
_AS_MUCH = 0.75  # of a remedy's gain. Half of it must be established


def _on_reference(place: int, bench: Bench[list[Planning]]) -> Controller:
    given = bench.parts[place]
    agent = lookahead.on_reference(given.experiment, given.agent)
    return Controller(given.experiment, agent, given.steps, is_oracle=True)


def if_exact(session: Session[list[Planning]], judged: Judged) -> dict[str, Json]:
    """Return more fields for each such remedy's row, from planning on the reference with it and without."""
    names = [name for name in judged.confirmed if name in _OF_THE_PLANNER]
    if not names or lookahead.obstacle(session.bench.parts[0].experiment):
        return {}
    unchanged, criteria = judged.names[0], judged.outcomes.criteria.but(looks=1)
    arms = [
        Arm(name, "oracle", partial(_on_reference, judged.names.index(name))) for name in (unchanged, *names)
    ]
    cases = range(FIRST_CASE, FIRST_CASE + min(len(judged.outcomes.rows), _CASES))
    work = round_of("Trying remedies on an exact model", session.bench, arms, cases)
    if len(cases) * work.cost.effort > lookahead.MOST_REFERENCE_STEPS:
        return {}
    rows = {record.case: record.episodes for record in session.measure(replace(work, folder="")).finished}
    exact = Outcomes(rows, criteria)
    given = Outcomes({case: judged.outcomes.rows.get(case, {}) for case in rows}, criteria)
    pairs = {name: (exact.lead(name, unchanged), given.lead(name, unchanged)) for name in names}
    claims = [
        Claim("aside", name, name, unchanged, difference(own, gain / 2), 0.0)
        for name, (own, gain) in pairs.items()
    ]
    return {
        name: {
            "gain_if_exact": Figure.of(criteria.mean(own, judged.scale.floor)),
            "helps_exact": tested.is_established and summaries.mean(own) >= _AS_MUCH * summaries.mean(gain),
        }
        for tested, (name, (own, gain)) in zip(test(claims, criteria), pairs.items(), strict=True)
    }
