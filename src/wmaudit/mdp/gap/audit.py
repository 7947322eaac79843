"""`audit_mdp`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from wmaudit.core.arguments import real
from wmaudit.core.errors import InputError, no_exits
from wmaudit.core.progress import progress_bar
from wmaudit.core.seeds import generator
from wmaudit.core.stored import Json, plain, stored_report
from wmaudit.mdp.gap import records, wording
from wmaudit.mdp.gap.decision import Gap, refuse_too_long
from wmaudit.mdp.gap.grids import grid_of
from wmaudit.mdp.gap.incumbent import against_incumbent
from wmaudit.mdp.gap.policy_sets import policy_set
from wmaudit.mdp.gap.records import best_of_list, certificate_of, loss_record, optimal_record
from wmaudit.mdp.gap.sides import read_sides
from wmaudit.mdp.horizon import difference, horizon_records
from wmaudit.mdp.model import MDP
from wmaudit.mdp.pair import Pair, pair_up, with_shared_endings
from wmaudit.mdp.readers.distributions import read_start
from wmaudit.mdp.scheduling import Clock, Deadline, running_clock
from wmaudit.report.report import Report
from wmaudit.results.finite import Interval, MdpResult

_COMPILED_AHEAD = ("wmaudit.mdp.gap.search.moves", "wmaudit.mdp.gap.search.mean_field")
# A family is shown by the member whose verdict comes first here.
_CONCERN = ("exploitable", "suboptimal", "inconclusive", "unexploitable", "trivial", "equivalent")


def audit_mdp(
    *,
    model: Any,
    reference: Any,
    discount: float | None = None,
    horizon: int | None = None,
    policies: Any = "stationary",
    tolerance: float = 0.0,
    start: Any = None,
    incumbent: Any = None,
    missing: str | None = None,
    reference_rewards: bool = False,
    layout: str | None = None,
    sweep: Sequence[float] = (),
    time_limit: float = 10.0,
    seed: int = 0,
    progress: bool | None = None,
    terminal: Any = None,
    goal: Any = None,
    reward: str | None = None,
) -> Report:
    """Find the pair of policies that two finite MDPs disagree about most, and bound all other pairs.

    Args:
        model: an `MDP`, or anything that `wmaudit.mdp.read_mdp` reads. It may be a family.
        reference: the same, but no family.
        discount: from 0 to 1. By default it is 1 with a horizon or a goal, or else the reference's own.
        horizon: a finite number of steps. Policies may then depend on the step.
        policies: "stationary", "deterministic", "non-stationary", "near-optimal=SLACK",
            "nearly-deterministic=PROBABILITY", "theta", "between=FILE", a `PolicyFamily`, or a list, mapping
            or file of policies.
        tolerance: inversions up to this size do not count.
        start: a file, a mapping from states to probabilities, or an array.
        incumbent: a policy. The report adds the worst policy that the model says is better.
        missing: "end", "stay" or "uniform": what the states and actions that one side lacks do there.
        reference_rewards: pay the reference's rewards on both sides.
        layout: "quantecon" or "pymdptoolbox", for arrays with as many actions as states.
        sweep: further discounts at which to set the gap beside the generic bound.
        time_limit: seconds for all solving and searching together.
        seed: the root of the search's random draws.
        progress: whether to show a bar. By default, only in a terminal or a notebook.
        terminal: states in which the episode is over: their names or labels, a mask, or a file.
        goal: states, given likewise. A policy's value is then its chance of reaching one.
        reward: the reward model to use, where a file has several.
    """
    tolerance = real("The tolerance", tolerance)
    time_limit = real("The time limit", time_limit)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    discounts = sorted({real("Each discount of the sweep", value, 0, 1) for value in sweep})
    objective = {"terminal": terminal, "goal": goal, "reward": reward}
    given = {"layout": layout, "start": start, "policies": policies, "incumbent": incumbent}
    sides = read_sides(model, reference, given | objective)
    truth, members = sides.reference, sides.members
    if sides.controllers:
        policies, start = sides.controllers, None
    if discount is None and horizon is None:
        discount = truth.discount if goal is None else 1.0
    if discounts and len(members) > 1:
        raise InputError("A sweep is for one pair. Pick one model of the family, as in FILE#0.")

    def paired(member: MDP, at: float | None) -> Pair:
        return pair_up(
            model=member,
            reference=truth,
            discount=at,
            horizon=horizon,
            start=start,
            missing=missing,
            reference_rewards=reference_rewards,
        )

    if start is not None:
        # Read once, and matched by label to each member.
        states = tuple(dict.fromkeys(truth.states + next(iter(members.values())).states))
        start = read_start(start, states)
    # Every input is checked before the long work starts.
    pairs = [paired(member, discount) for member in members.values()]
    own = pairs[0].reference.discount
    pairs += [paired(next(iter(members.values())), value) for value in discounts if value != own]
    question = _Question(policies, incumbent, horizon, tolerance, seed, bool(sides.controllers))
    decided = _decide_all(question, pairs, len(members), time_limit, progress)

    audited = decided[: len(members)]
    at = min(
        range(len(audited)),
        key=lambda index: (_CONCERN.index(audited[index].verdict), -audited[index].results["gap"]["lower"]),
    )
    shown, verdict = audited[at], audited[at].verdict
    found = dict(shown.results) | {"grid": grid_of(truth)}
    if len(members) > 1:
        if verdict in ("trivial", "equivalent") and len({one.verdict for one in audited}) > 1:
            verdict = "unexploitable"
        found["shown"] = list(members)[at]
        found["family"] = [{"model": name, **one.row} for name, one in zip(members, audited, strict=True)]
    if discounts:
        rows = {pair.reference.discount: one.row for pair, one in zip(pairs, decided, strict=True)}
        found["sweep"] = [{"discount": value, **rows[value]} for value in discounts]
    settings = {
        "model": list(members.values())[at].name,
        "reference": truth.name,
        "discount": own,
        "horizon": horizon,
        **shown.settings,
        **sides.settings,
        "tolerance": tolerance,
        "start": pairs[at].start_source,
        "missing": missing,
        "reference_rewards": reference_rewards,
        "layout": layout,
        "time_limit": time_limit,
        "seed": seed,
    }
    stored = stored_report("mdp", verdict, "", [], [], settings, found)
    result = MdpResult.model_validate(stored)
    sentences = {
        "summary": wording.summary(result),
        "next_steps": list(wording.next_steps(result)),
        "findings": list(wording.findings(result)),
    }
    return Report(stored | plain(sentences))


@dataclass(frozen=True)
class _Question:
    policies: Any
    incumbent: Any
    horizon: int | None
    tolerance: float
    seed: int
    is_hidden: bool  # the policies do not see the state


@dataclass(frozen=True)
class _Decided:
    verdict: str
    results: Json
    settings: Json

    @property
    def row(self) -> Json:
        optimal = {key: value for key, value in self.results["optimal"].items() if key != "policy"}
        row = {key: self.results[key] for key in ("gap", "distance", "generic_bound")}
        if "incumbent" in self.results:
            row["incumbent_loss"] = self.results["incumbent"]["loss"]
        return {"verdict": self.verdict, **row, "optimal": optimal}


@no_exits()
def _decide_all(
    question: _Question, pairs: list[Pair], members: int, time_limit: float, progress: bool | None
) -> list[_Decided]:
    from wmaudit.core.kernels import compiling_noted

    with progress_bar(progress) as bar, compiling_noted(bar.console, _COMPILED_AHEAD):
        task, doing = bar.add_task("Solving", total=max(round(time_limit), 1)), "Solving"

        def tick(clock: Clock) -> None:
            bar.update(task, description=doing, completed=min(clock.now(), time_limit))

        def show(lower: float, upper: float) -> None:
            nonlocal doing
            doing = f"Gap {Interval(lower=lower, upper=upper).text()}"

        with running_clock(time_limit) as clock:
            deadline, decided = Deadline(time_limit, partial(tick, clock), clock), []
            for index, pair in enumerate(pairs):
                asked = question if index < members else replace(question, incumbent=None)
                decided.append(_decide(asked, pair, deadline.share(1 / (len(pairs) - index)), show))
        bar.update(task, visible=False)
    return decided


def _decide(
    question: _Question, base: Pair, deadline: Deadline, show: Callable[[float, float], None]
) -> _Decided:
    base = with_shared_endings(base)
    policies = policy_set(question.policies, base)
    incumbent = (
        None if question.incumbent is None else base.policy_reader.one(question.incumbent, "The incumbent")
    )
    if question.horizon is not None:
        refuse_too_long(base, question.horizon, deadline)
        pair = base.expanded(question.horizon, repeats=False)
    elif incumbent is not None and len(incumbent) > policies.steps:
        raise InputError("The incumbent must be stationary, unless there is a finite horizon.")
    else:
        pair = base.expanded(policies.steps, repeats=True) if policies.steps > 1 else base

    in_use = None if incumbent is None else pair.spread(incumbent)
    apart = difference(base)
    bound = apart.bound(base, question.horizon)
    rng = generator(question.seed, 0, "witness")
    for_gap = deadline.share(0.95 if incumbent is None else 0.6)
    gap = Gap(pair, policies, bound, question.tolerance, rng, for_gap, show)
    same_rewards = np.array_equal(base.reference.rewards, base.model.rewards)
    differs = ["dynamics"] * (apart.distance > 0) + ["rewards"] * (not same_rewards)
    notes = list(base.notes)
    if differs == ["rewards"]:
        notes.append("Only the rewards differ, so an inversion here is reward hacking.")
    elif len(differs) == 2:
        notes.append(
            "Both the dynamics and the expected rewards differ, and each side pays its own. "
            "`--reference-rewards` pays the reference's on both."
        )
    found = {
        "gap": records.gap_record(gap),
        "policy_set": policies.describe(question.horizon),
        "trivial": gap.outcome.trivial,
        "differs": differs,
        "notes": notes,
        "distance": apart.distance,
        "distance_at": {"state": apart.state, "action": apart.action} if apart.distance else None,
        "generic_bound": bound,
        **horizon_records(apart, question.tolerance, gap.reference.spread),
        "optimal": (
            optimal := best_of_list(gap)
            if question.is_hidden
            else optimal_record(gap, deadline.at_least(0.1))
        ),
        "loss": (loss := loss_record(gap, optimal)),
        "witness": records.witness_record(gap.outcome.witness) if gap.outcome.witness else None,
        "certificate": certificate_of(gap, base),
        "value_equivalence": records.value_equivalence_records(gap, in_use, deadline),
        "states": base.states,
        "actions": base.actions,
        "start": base.reference.start,
    }
    if in_use is not None:
        found["incumbent"] = against_incumbent(gap, in_use, question.tolerance, rng, deadline)
    return _Decided(gap.verdict(question.tolerance, loss), found, policies.settings())
