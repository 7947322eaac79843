"""`run(session, study)`: measure cases in rounds, and probe them, until the verdict is settled."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from wmaudit.core.checks import Check, failed, mismatches, passed
from wmaudit.core.meter import OutOfSteps
from wmaudit.core.text import count, listing
from wmaudit.experiment import rounds
from wmaudit.experiment.arms import Arm, round_of
from wmaudit.experiment.experiment import Experiment
from wmaudit.experiment.job import Bench
from wmaudit.experiment.records import Badness, Checked, Records
from wmaudit.experiment.resuming import digest
from wmaudit.experiment.rounds import Round
from wmaudit.experiment.session import PROBES, Session
from wmaudit.judge import claims, verdicts
from wmaudit.judge.claims import Claim
from wmaudit.judge.criteria import ENOUGH_CASES, MOST_CASES, MOST_SEQUENTIAL_CASES, Criteria
from wmaudit.judge.outcomes import Episode, Outcomes
from wmaudit.judge.safety import DOUBLINGS, FURTHER, Safety
from wmaudit.judge.verdicts import Obstacle, Verdict
from wmaudit.runs.store import Store

CHECKS, PLAN = "checks", "plan"
_EVERY_CASE = 40  # up to here a sequential audit looks after each, and then after each twentieth more
_FIRST_FURTHER = 6_000_000  # of the cases that only count violations
TO_CLEAR = 18  # over the allowed share: three times the trials in which betting rules that share out

Evidence = Callable[[Outcomes], tuple[Sequence[Claim], Iterable[Obstacle]]]


@dataclass
class Table:
    """All that an audit has measured. The probes' episodes stay out of its means."""

    criteria: Criteria
    evidence: Evidence
    records: Records
    replay: Check
    conventions_decide: bool = False  # if not, real returns stand whatever the conventions
    checked: Checked | None = None
    probed: dict[int, dict[str, Episode]] = field(default_factory=dict)
    of_probes: dict[str, Records] = field(default_factory=dict)  # all that they ever played, by folder
    obstacles: list[Obstacle] = field(default_factory=list)  # that the probes met
    claims: list[Claim] = field(default_factory=list)  # of probes whose trials are no episodes
    is_last_look: bool = False

    def changed(self) -> None:
        for name in ("outcomes", "with_probes", "verdict"):
            vars(self).pop(name, None)

    @cached_property
    def outcomes(self) -> Outcomes:
        rows: dict[int, dict[str, Episode]] = {}
        for record in self.records.finished:
            rows.setdefault(record.row, {}).update(record.episodes)
        return Outcomes(rows, self.criteria, self.probed)

    @cached_property
    def with_probes(self) -> Outcomes:
        rows = self.outcomes.rows
        joined = {case: {**rows.get(case, {}), **episodes} for case, episodes in self.probed.items()}
        return Outcomes(rows | joined, self.criteria) if joined else self.outcomes

    @cached_property
    def verdict(self) -> Verdict:
        found, obstacles = self.evidence(self.with_probes)
        clears = any(claim.kind == "loss-below" for claim in found)
        return verdicts.verdict(
            claims.test([*found, *self.claims], self.criteria), [*self._of_the_run(clears), *obstacles]
        )

    @property
    def checks(self) -> list[Check]:
        """All the checks. Of an agent's isolation, that is the worst that any case found."""
        own = (
            episode.check for row in self.outcomes.rows.values() for episode in row.values() if episode.check
        )
        isolation = sorted(own, key=lambda check: (not check.failed, check.status == "passed"))[:1]
        return [self.replay, *(self.checked.checks if self.checked else ()), *isolation, self._finite()]

    def _finite(self) -> Check:
        outcomes = self.outcomes
        broken = {arm: outcomes.blown_up(arm) for arm in outcomes.arms}
        episodes = [episode for row in outcomes.rows.values() for episode in row.values()]
        unscored = int(sum(episode.signals.get("bad_scores", 0) for episode in episodes))
        causes = []
        if arms := [arm for arm, size in broken.items() if size]:
            causes.append(
                f"{count(sum(broken.values()), 'episode')} of {listing(arms)} blew up or had no finite "
                "outcome"
            )
        if unscored:
            causes.append(f"the model's score was NaN or infinite {count(unscored, 'time')}")
        if undefined := int(sum(episode.signals.get("returned_nan", 0) for episode in episodes)):
            causes.append(f"the planner returned a plan that holds NaN in {undefined:,} of its searches")
        if unrun := int(sum(episode.signals.get("bad_returns", 0) for episode in episodes)):
            causes.append(f"the reference blew up or gave a non-finite return on {count(unrun, 'plan')}")
        if not causes:
            return passed(
                "finite", f"All {sum(bool(episode.steps) for episode in episodes):,} outcomes are finite."
            )
        return failed(
            "finite", "; ".join(causes), "Find what blows up. It is left out of the figures that it spoils."
        )

    def _of_the_run(self, clears: bool) -> Iterator[Obstacle]:
        checks = self.checks
        for check in mismatches(checks) if self.conventions_decide else ():
            yield Obstacle(check.name, str(check.cause), effect="mismatch")
        for check in (check for check in checks if check.failed):
            if check.name == "isolation":  # what a case earns then depends on what ran before it
                yield Obstacle(check.name, str(check.cause), effect="voids")
            elif clears and (check.name == "finite" or (check.name == "replay" and self.conventions_decide)):
                yield Obstacle(check.name, f"nothing can be cleared while {check.cause}")
        yield from self.obstacles
        if lost := self.records.failed:
            yield Obstacle("failed-cases", f"nothing can be cleared while {count(len(lost), 'case')} failed")


Probe = Callable[[Session[Any], Table], Iterable[Round]]  # gives the rounds that are due, each after the last
NextRound = Callable[
    [Table], Round | Iterator[Round]
]  # for all the cases until the next look, or one for each


@dataclass(frozen=True)
class Study:
    round: Round
    evidence: Evidence
    badness: Badness
    first_look: int = 60
    first_case: int = 0
    probes: Sequence[Probe] = ()
    check: Callable[[Experiment], Checked] | None = None  # of the conventions, if a mismatch is a verdict
    needs_pairs: bool = True  # nothing is established unless the reference returns to its starts
    effort: float = 0.0  # of a case, besides the round's
    may_pass: bool = True
    store: Store | None = None  # for the cases, if they depend on more than the run's identity
    of_arm: Callable[[str], Round] | None = None  # plays one arm alone, if the round's works are no arms
    is_settled: Callable[[Table], bool] | None = None  # if that takes more or less than a verdict

    def alone(self, bench: Bench[Any], name: str) -> Round:
        arms = [work for work in self.round.works if isinstance(work, Arm) and work.name == name]
        return self.of_arm(name) if self.of_arm else round_of("", bench, arms)


@dataclass(frozen=True)
class Plan:
    """How a study is judged, as far as that is known before any case. It is kept with the run."""

    criteria: Criteria
    looks: list[int]
    conventions_decide: bool
    obstacles: tuple[Obstacle, ...]


def _planned(experiment: Experiment, study: Study) -> tuple[Criteria, list[int]]:
    """Return the criteria with their plan of rounds, and the numbers of cases at which to look."""
    criteria, reference = experiment.criteria, experiment.reference
    effort, starts = study.round.cost.effort + study.effort, len(reference.starts or [0])
    if criteria.sequential:
        # Only a simulator that is known to be one is taken to be cheap.
        enough = rounds.enough_cases(False)
        is_cheap = study.may_pass and reference.shows_state and enough * effort <= rounds.CHEAP
        fewest = enough if is_cheap else rounds.SEQUENTIAL_CASES
        most = criteria.cases or (2 * fewest if study.may_pass else fewest)  # the fewest clear no loss but 0
        if criteria.max_violations and not criteria.cases:
            most = min(max(most, round(TO_CLEAR / criteria.max_violations)), MOST_SEQUENTIAL_CASES)
        bounds = criteria.outcome_range or ((0.0, 1.0) if experiment.outcome.name == "success" else None)
        least = min(enough, most) if is_cheap else 0
        return criteria.but(cases=most, outcome_range=bounds, least_to_clear=least), list(range(1, most + 1))
    enough = rounds.enough_cases(experiment.reference_varies or experiment.trial_run.drew)
    if criteria.cases:
        return criteria.but(enough=enough), [criteria.cases]
    looks = rounds.looks_from(study.first_look, effort, starts)
    least = max(
        (size for size in (rounds.enough_cases(False), enough) if size * effort <= rounds.CHEAP), default=0
    )
    return criteria.but(looks=len(looks), least_to_clear=min(least, looks[-1]), enough=enough), looks


def run(session: Session[Any], study: Study, next_round: NextRound | None = None) -> Table:
    """Measure and judge, look by look. If sequential, `next_round` chooses each case's arms."""
    experiment, store = session.bench.experiment, session.store
    criteria, looks = _planned(experiment, study)
    criteria = criteria.but(most_cases=looks[-1])
    plan = Plan(criteria, looks, study.check is not None, _unpaired(experiment) if study.needs_pairs else ())
    if store:
        store.write(PLAN, plan)
    records = Records(study.badness, study.first_case)
    table = Table(criteria, study.evidence, records, experiment.replays.check, plan.conventions_decide)
    due, work = 0, study.round
    coming: Round | Iterator[Round] = work
    for look in looks:
        if next_round:
            coming = next_round(table) if look > due else coming
            work = coming if isinstance(coming, Round) else next(coming)
            order = experiment.rng(look - 1, "order of trials").permutation(len(work.works))
            # By lot, so that wear, heat or a draining battery favours no arm.
            work = replace(
                work, works=[work.works[place] for place in order], arms=(), survives_failures=False
            )
        is_capped = not _measured(session, table, work, study.first_case, look, study.store or store)
        table.is_last_look = is_capped or look == looks[-1]
        if next_round and look <= due and not table.is_last_look:
            continue
        due = look + look // 20 if look > _EVERY_CASE else look
        table.probed, table.obstacles = {}, list(plan.obstacles)
        _probe(session, table, study)
        if table.is_last_look or (study.is_settled or is_settled)(table):
            break
    if is_capped and (criteria.cases or table.verdict.is_open or table.verdict.is_undecided):
        what = "cases" if work.start is None else "episodes"
        session.leave_out(f"the {what} after the first {len(records):,}")
    if store and not (is_capped or records.failed):
        store.mark_stopped(looks[-1] if next_round else len(records))
    return table


def is_settled(table: Table) -> bool:
    """Whether to stop. A sequential audit goes on while undecided, since a few cases may show nothing."""
    verdict = table.verdict
    is_waiting = table.criteria.sequential and verdict.is_undecided
    # Stopping for want of hope raises no error rate.
    most, cases = table.criteria.most_cases, len(table.records)
    is_hopeless = cases >= ENOUGH_CASES / 3 and verdict.cases_needed > 2 * most
    return not (is_waiting or (verdict.is_open and not is_hopeless))


def _unpaired(experiment: Experiment) -> tuple[Obstacle, ...]:
    """Void any verdict if starts do not repeat, since a perfect model would plan from another state."""
    if experiment.replays.starts or experiment.criteria.sequential:
        return ()
    return (
        Obstacle(
            "replay", "the reference does not return to the same start for the same seed", effect="voids"
        ),
    )


def check_conventions(session: Session[Any], table: Table, check: Callable[[Experiment], Checked]) -> None:
    """Run the convention checks, on cases that are known to run."""
    working = tuple(record.case for record in table.records.finished[: rounds.CHECKED_CASES])
    with session.optional("the convention checks", share=0.5):
        done = session.map(
            "Checking conventions", partial(_checked, check), [working if table.records.failed else ()]
        )
        if done.failed:
            raise session.error("The convention checks failed.", done[0].failure)
        table.checked = done[0].result
        if session.store:
            session.store.write(CHECKS, table.checked)
    table.changed()


def _checked(check: Callable[[Experiment], Checked], bench: Bench[Any], starts: tuple[int, ...]) -> Checked:
    return check(replace(bench.experiment, only_starts=starts))


def _measured(
    session: Session[Any], table: Table, work: Round, first: int, cases: int, store: Store | None
) -> bool:
    """Whether the real steps sufficed. A cost is the most that a case takes, so the last ones go singly."""
    records, steps = table.records, work.cost.real_steps
    try:
        while len(records) < cases:
            # Under a cap the first case goes alone, and shows whether the reference pads its batches.
            fits = session.fitting(steps) if records or not session.execution.max_real_steps else 1
            size = int(min(max(fits, 1), cases - len(records)))
            done = first + len(records)
            before = session.real_steps
            session.measure(replace(work, cases=range(done, done + size)), records, store)
            steps = max(steps, 1.2 * (session.real_steps - before) / size)
    except OutOfSteps:
        if not records.finished:
            raise
    table.changed()
    if not records.finished:
        raise session.error("Every case failed.", records.failed[0].failure)
    return len(records) >= cases


def _probe(session: Session[Any], table: Table, study: Study) -> None:
    """Run the probes that are due, which depends on the cases so far."""
    table.changed()
    if table.criteria.sequential:  # nothing else may spend real episodes
        return
    if study.check and not table.checked and not session.left_out:
        check_conventions(session, table, study.check)
    probes: list[Probe] = [partial(_further_cases, study), *study.probes]
    for probe in probes:
        try:
            for work in (
                ()
                if table.verdict.is_void or table.verdict.name in ("unsafe", "mismatch")
                else probe(session, table)
            ):
                add_probe(session, table, work, study.store or session.store)
        except OutOfSteps:
            session.leave_out("some of the probes, which try to overturn the verdict")
            table.obstacles.append(
                Obstacle("unprobed", "the probes did not all run", "Raise `--max-real-steps`.")
            )
        table.changed()


def _further_cases(study: Study, session: Session[Any], table: Table) -> Iterator[Round]:
    """Run an arm alone, on the cases that settle how often it violates.

    Where none is allowed, no number would settle it, and as many run as are cheap.
    """
    stages = Counter[str]()
    while not (table.criteria.cases or table.verdict.name == "unsafe"):
        safety = Safety.of(table.outcomes)
        due = [
            tested.claim.arm
            for tested in table.verdict.of("violation")
            if stages[tested.claim.arm]
            < (len(DOUBLINGS) * (not verdicts.is_cleared(tested)) if safety.allowed else 1)
            and tested.claim.name == "violation"
        ]
        if not due:
            return
        work, stage = study.alone(session.bench, due[0]), stages[due[0]]
        ends = [0, *(min(times * safety.cases_needed, MOST_CASES) for times in DOUBLINGS)]
        if not safety.allowed:
            cheap = min(
                ENOUGH_CASES, rounds.CHEAP // work.cost.effort, session.fitting(work.cost.real_steps, 0.5)
            )
            ends[1] = int(max(cheap, safety.cases_needed))
        stages[due[0]] += 1
        cases = range(_FIRST_FURTHER + ends[stage], _FIRST_FURTHER + ends[stage + 1])
        yield replace(work, doing="Counting violations", cases=cases, prefix=FURTHER)


def add_probe(session: Session[Any], table: Table, work: Round, store: Store | None) -> None:
    if session.fitting(work.cost.real_steps) < len(work.cases) / 2:
        raise OutOfSteps
    # An arm's episode depends on its case alone, so it serves every look, and a run that is resumed.
    folder = f"{PROBES}-{digest(work.arms)}" if work.signers else ""
    known = table.of_probes.setdefault(folder, Records()) if folder else None
    records = session.measure(
        replace(work, folder=folder, survives_failures=True), known, store if folder else None
    )
    done = [records[case] for case in work.cases]
    for record in (record for record in done if not record.failure):
        episodes = {work.prefix + arm: episode for arm, episode in record.episodes.items()}
        table.probed[record.case] = table.probed.get(record.case, {}) | episodes
    causes = [record.failure.message.strip()[:300] for record in done if record.failure]
    # A few starts that the reference itself cannot run say nothing of the model.
    if causes and not (
        len(causes) < len(done) / 2 and all(cause.startswith("The reference") for cause in causes)
    ):
        advice = f"{causes[0]} Let the model take any plan in the action box, from any state of an episode."
        table.obstacles.append(
            Obstacle("challenge-failed", "the probes that try to make the model fail did not all run", advice)
        )
    table.changed()
