"""`fix`: learn a correction from a few real episodes, and hand it back only if fresh cases confirm it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from wmaudit.agents.forms import MPC
from wmaudit.checks import causes, wiring
from wmaudit.core import observations
from wmaudit.core.arguments import whole
from wmaudit.core.errors import InputError
from wmaudit.core.stored import Json
from wmaudit.data.log import Log
from wmaudit.experiment import learning, margins
from wmaudit.experiment.agent_job import AgentJob, settings_of
from wmaudit.experiment.arms import Arm, Controller, round_of
from wmaudit.experiment.comparisons import Sides
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.handover import Recipe
from wmaudit.experiment.job import Bench
from wmaudit.experiment.learning import Identification
from wmaudit.experiment.lineups import Lineup, Players
from wmaudit.experiment.records import Checked, Record, Records
from wmaudit.experiment.reporting import Setup, case_of, fields_of, setup_of
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.runner import run_audit
from wmaudit.experiment.session import LEARNING, MARGINS, Session
from wmaudit.experiment.settings import Shared, checked, with_shared
from wmaudit.experiment.study import Study, Table, run
from wmaudit.judge.claims import Claim
from wmaudit.judge.harm import Scale
from wmaudit.judge.outcomes import Outcomes
from wmaudit.judge.safety import Safety
from wmaudit.judge.selection import BASELINE
from wmaudit.judge.verdicts import Obstacle
from wmaudit.models.constraints import Constraints
from wmaudit.models.scorers import Unpredicted
from wmaudit.report.report import Report
from wmaudit.results import sentences
from wmaudit.results.choices import Correction
from wmaudit.results.constraints import Caution
from wmaudit.results.figures import judgement_of
from wmaudit.results.records import Figure
from wmaudit.results.schema import FixResult
from wmaudit.simulators import ReferenceSpec
from wmaudit.stats import summaries
from wmaudit.stats.intervals import LEAST_UNBOUNDED, estimate

BEFORE, AFTER, WIDER = "before", "after", "wider"
_LABELS = {BEFORE: "the agent that was given", AFTER: "the corrected agent", BASELINE: "the baseline"}
_LABELS[WIDER] = "the corrected agent with twice its margins"
_MOST_EPISODES = 1000
_WIDER_CASES = 10
_FIRST_MARGIN_CASE = 5_000_000
_MARGIN_ROUNDS = 2  # each of twice the episodes that are learned from
_BASELINE_CASES = 4  # it only gives the scale of a difference, so it need not spend more
_TO_LEARN = 1 / 4  # of a cap. It leaves 8 episodes to learn from just when 24, the fewest, can confirm
_FLAT_CASES = 30  # with no difference at all, after which more would be wasted
_FLAT = Obstacle(
    "flat",
    "both agents and the baseline earned exactly the same in every case",
    "Begin nearer to the goal with `--starts`, or give steps that reach it as `--data`.",
    "voids",
)


@with_shared
def fix(
    *,
    agent: MPC,
    reference: ReferenceSpec,
    episodes: int = learning.EPISODES,
    data: Log | None = None,
    budget: int | None = None,
    episode_steps: int | None = None,
    baseline: Any = None,
    **shared: Unpack[Shared],
) -> Report:
    """Correct an MPC's model from a few real episodes, and compare the agent before and after on fresh cases.

    `report.agent` is the corrected agent if the verdict is `improved`, and otherwise the one that was given.
    Under constraints it also plans with the least margins that keep them, and an agent that violates less
    is the better one. The arguments that are not described here are as for `audit_agent`.

    Args:
        agent: A `wmaudit.MPC`. Its model is left as it is.
        reference: As for `audit_agent`, but no `Log`. It need not repeat a start.
        episodes: Real episodes to learn from. A little noise is added to the agent's actions in them.
        data: Earlier real steps to learn from too, such as those that the model was trained on.
        budget: Plans to score at each decision. By default 128.
        cases: The most fresh cases, in each of which both agents run. It stops once the verdict is settled.
        tolerance: The least gain that counts. By default any gain that is established does, and `no-gain`
            rules out one of 5% of the gain over the baseline.
        out: A folder for each real episode as it finishes, so that the same call resumes, and then for the
            report, the file that `load_agent` opens, and all the real transitions.

    Raises:
        InputError: An argument, the model's output, the reference or the log cannot be used.
        UserCodeError: Your code raised. That exception is the `__cause__`.
    """
    if not isinstance(agent, MPC):
        raise InputError(
            f"fix corrects the model of a wmaudit.MPC, and agent is a {type(agent).__name__}. Give "
            "wmaudit.MPC(model, planner), where the planner may be your own."
        )
    if not (data is None or isinstance(data, Log)):
        raise InputError(f"data must be a wmaudit.Log, not a {type(data).__name__}. Give wmaudit.Log(data).")
    episodes = whole("episodes", episodes, 1, _MOST_EPISODES)
    budget = whole("budget", agent._budget if budget is None else budget, 1)
    task, criteria, execution = checked(shared, reference, episode_steps, sequential=True)
    job = AgentJob.of(agent, [budget], task, criteria, rival=baseline, data=data)
    return run_audit(job, execution, partial(_fix, agent, episodes), films=False)


def _fix(given: MPC, episodes: int, session: Session[Players]) -> Json:
    job, (experiment,) = session.job, session.bench.parts.experiments
    assert isinstance(job, AgentJob)
    if why_not := learning.obstacle(experiment):
        raise InputError(f"This agent cannot be corrected. {why_not}")
    lineup, logged = job.lineup(experiment), experiment.logged
    own = settings_of(job, experiment, lineup) | {"budget": lineup.budgets[-1], "episodes": episodes}
    data = logged and observations.digest(tuple(logged)).hex()
    session.resume(
        "fix",
        planner=own["planner"],
        held=own["baseline"],
        episodes=episodes,
        data=data,
        max_violations=job.criteria.max_violations or None,
    )
    setup = setup_of(session, "fix", own, Sides.of(experiment), [lineup])
    keeping = _predictable(experiment)
    affordable = _affordable(session, episodes, lineup.steps * (3 if keeping else 1))
    identified, learned = learning.in_rounds(
        session, lineup.arm("model"), affordable, wiring.repair_in, keeping
    )
    identified, calibrated = _with_margins(session, lineup, identified, 2 * affordable)
    kept = identified.constraints or experiment.planned
    is_changed = bool(identified.mending) or kept.by_name != experiment.planned.by_name
    arms = [Arm(name, "rival", partial(_controller, lineup, identified, name)) for name in _LABELS]
    cases = {BASELINE: _BASELINE_CASES, WIDER: _WIDER_CASES * bool(keeping and kept.offsets.any())}

    def next_round(table: Table) -> Round:
        """An arm that is shown to be unsafe runs no more."""
        due = (
            [arm for arm in arms if len(table.records) < cases.get(arm.name, np.inf)]
            if is_changed
            else arms[:1]
        )
        safety = Safety.of(table.outcomes)
        return round_of(
            "Confirming", session.bench, [arm for arm in due if not safety.is_unsafe(arm.name)] or due
        )

    work = round_of("Confirming", session.bench, arms[:2])
    study = Study(work, partial(_evidence, is_changed), lambda record: 0.0, needs_pairs=False)
    table = run(session, study, next_round)
    table.checked, safety = Checked((), identified.repair), Safety.of(table.outcomes)
    after, before = (summaries.mean(safety.violated(arm)) for arm in (AFTER, BEFORE))
    is_safer = safety.breaks(BEFORE) and after < before
    is_better, agent = bool(table.verdict.name == "improved" or is_safer), arms[0].make(session.bench).agent
    changes = {"mending": identified.mending, "margins": kept.by_name} if is_better else {}
    recipe, earlier = Recipe.of(experiment, agent, **changes), [*learned.finished, *calibrated]  # type: ignore[arg-type]
    handed = recipe.around(given._model, given._planner, kept) if is_better else given
    session.handover = recipe.handed_over(
        handed, learning.steps_of(experiment, [*earlier, *table.records.finished])
    )
    steps = learning.steps_of(experiment, learned.finished) if is_better and identified.mending else None
    extras: Json = {"cause": steps and causes.cause_in(experiment, steps, identified.repair)}
    extras["correction"] = _correction(identified, learned, job.data)
    if judged := table.verdict.of("violation"):
        extras["caution"] = _caution(table, earlier, kept.by_name != experiment.planned.by_name, is_better)
        setup = (
            replace(setup, shown=setup.shown | {"margins": kept.by_name})
            if judged[0].claim.arm == AFTER
            else setup
        )
    return _report(setup, table, extras, earlier)


def _predictable(experiment: Experiment) -> Constraints | None:
    """Return the agent's own constraints with all those of the audit that its model can predict, if any."""
    found, asked, plans = {}, experiment.limits.with_cost, experiment.baseline[None, None]
    for name, function in asked.functions.items():
        with suppress(Unpredicted):
            experiment.model.under(
                asked.only([name]), [experiment.start(0)], plans, experiment.rng(0, "trial")
            )
            found[name] = function
    return Constraints({**found, **experiment.planned.functions}) if found else None


def _with_margins(
    session: Session[Players], lineup: Lineup, identified: Identification, size: int
) -> tuple[Identification, list[Record]]:
    """Narrow the margins to what the corrected agent needs. That changes its episodes, so it is repeated."""
    records, experiment = Records(), session.bench.experiment
    for first in range(_FIRST_MARGIN_CASE, _FIRST_MARGIN_CASE + _MARGIN_ROUNDS * size, size):
        if identified.constraints:
            arm = Arm(AFTER, "rival", partial(_controller, lineup, identified, AFTER))
            work = round_of("Finding margins", session.bench, [arm], range(first, first + size))
            session.measure(replace(work, folder=MARGINS, survives_failures=False), records, session.store)
            identified = replace(
                identified, constraints=margins.least(experiment, identified.constraints, records.finished)
            )
    return identified, records.finished


def _caution(table: Table, earlier: list[Record], is_new: bool, hands_back: bool) -> Caution:
    safety, cost = Safety.of(table.outcomes), table.outcomes.lead(AFTER, WIDER)
    learning, confirming = (
        [safety.excess(episode) > 0 for record in records for episode in record.episodes.values()]
        for records in (earlier, table.records.finished)
    )
    return Caution(
        episodes=len(learning + confirming),
        violations=sum(learning + confirming),
        while_learning=sum(learning),
        margin_cost=estimate(cost) if np.isfinite(cost).any() else None,
        is_new=is_new,
        hands_back=hands_back,
    )


def _affordable(session: Session[Players], episodes: int, steps: int) -> int:
    """Return the episodes to learn from. Under a cap, they leave most of it to confirm."""
    cap, store = session.execution.max_real_steps, session.store
    most = max(int(_TO_LEARN * cap / (steps + 2 * (session.job.task.warm_up or 0))), 1) if cap else episodes
    if store and store.cases():  # those are of the agent that the stored episodes gave
        most = len(store.cases(LEARNING))
    if most < episodes:
        session.left_out.append(f"A cap on real steps left only {most:,} of the episodes to learn from.")
    return min(most, episodes)


def _controller(lineup: Lineup, identified: Identification, name: str, bench: Bench[Players]) -> Controller:
    kind: Any = {BEFORE: "model", BASELINE: "baseline"}.get(name, "corrected")
    if name == WIDER and (kept := identified.constraints):
        doubled = {own: 2 * margin for own, margin in kept.margins.items()}
        identified = replace(identified, constraints=replace(kept, margins=doubled))
    return lineup.arm(kind, identified=replace(identified, goes_on=True)).make(bench)


def _scale(outcomes: Outcomes) -> Scale:
    gains = [outcomes.lead(arm, BASELINE) for arm in (BEFORE, AFTER)]
    return Scale.of(gains, outcomes.real(BEFORE), outcomes.criteria.tolerance)


def _evidence(is_changed: bool, outcomes: Outcomes) -> tuple[list[Claim], list[Obstacle]]:
    scale = _scale(outcomes)
    if not is_changed:  # the gain is exactly 0, and the cases only measure the agent
        same = Claim("lead", "safe-to-keep", BEFORE, AFTER, 0 * outcomes.real(BEFORE), -np.inf)
        least = min(LEAST_UNBOUNDED, outcomes.criteria.most_cases)
        return [
            replace(same, least_cases=least, lower_limit=lambda alpha: 0.0),
            *Claim.violations(outcomes, [BEFORE]),
        ], []
    least_gain = scale.threshold - (scale.tolerance if outcomes.criteria.tolerance is None else 0.0)
    claims = [
        Claim.lead("gain", AFTER, BEFORE, outcomes, BASELINE, scale, least_gain),
        Claim.lead("safe-to-keep", BEFORE, AFTER, outcomes, BASELINE, scale, -scale.threshold),
    ]
    is_flat = len(outcomes.rows) >= _FLAT_CASES and not (scale.gain or outcomes.lead(AFTER, BEFORE).any())
    safety = Safety.of(outcomes)
    is_ahead = safety.breaks(BEFORE) or summaries.mean(outcomes.lead(AFTER, BEFORE)) > 0
    claims += Claim.violations(outcomes, safety.keeping([AFTER, BEFORE] if is_ahead else [BEFORE, AFTER])[:1])
    return [replace(claim, least_cases=0) for claim in claims], [_FLAT] if is_flat and not safety.breaks(
        BEFORE
    ) else []


def _correction(identified: Identification, learned: Records, log: Log | None) -> Correction:
    corrections = identified.mending.corrections
    return Correction(
        episodes=len(learned),
        steps=identified.steps,
        logged_steps=len(log._transitions.runs) if log else 0,
        log_remarks=log._remarks if log else [],
        is_rewired=bool(identified.mending.layers),
        parts=list(dict.fromkeys(part for found in corrections for part in found.parts)),
        history=max((found.history for found in corrections), default=0),
        replaces_model=any(found.stands_alone for found in corrections),
        errors=[
            Correction.Error(part=part, before=before, after=after)
            for part, (before, after) in identified.errors.items()
        ],
        returns=[record.episodes[LEARNING].real for record in learned.finished],
    )


def _report(setup: Setup, table: Table, extras: Json, earlier: list[Record]) -> Json:
    outcomes, criteria, verdict = table.outcomes, table.criteria, table.verdict
    gains = [tested.figure for tested in verdict.tested if tested.claim.name == "gain"]
    after = AFTER if gains else BEFORE
    fields = fields_of(setup, table, _scale(outcomes).tolerance, _LABELS)
    fields["real_episodes"] += sum(1 + (record.prefix is not None) for record in earlier)
    result = FixResult(
        **fields,
        judgement=judgement_of(verdict, _LABELS),
        before=criteria.level(outcomes.real(BEFORE)),
        after=criteria.level(outcomes.real(after)),
        gain=gains[0] if gains else Figure(mean=0.0, se=0.0, lower=0.0, upper=0.0),
        **extras,
        starts_repeat=setup.replay.status == "passed",
        cases=[
            case_of(record, executed=[outcomes.real(arm)[row] for arm in (BEFORE, after)])
            for row, record in enumerate(table.records.finished)
        ],
    )
    return sentences.report_of(result)
