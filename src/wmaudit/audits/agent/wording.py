"""The agent audit's sentences."""

import math
from collections.abc import Iterator, Sequence

from wmaudit.audits.agent import causes
from wmaudit.audits.agent.inference import Inference, Loss
from wmaudit.audits.agent.records import BASELINE, searching
from wmaudit.audits.agent.results import why_no_share
from wmaudit.core.checks import Check
from wmaudit.core.findings import Claim, Finding
from wmaudit.core.text import budget_text, count, number, percent, with_interval, with_limits
from wmaudit.experiment.harm import CLEAN_SHARE, more_cases
from wmaudit.experiment.mending import AUDIT_AGAIN
from wmaudit.results.reports import AgentResults

_NAMED_FEATURES = 8
_REPLAY = "`wmaudit replay --export` saves the worst episodes as training data."
_HIDDEN = (
    "Starts that look the same lead to different returns, and planning on the reference knows which is "
    "which. No model could, so this is an upper bound on the harm."
)
_FOR_A_SIGNAL = (
    "More cases will hardly help while every agent gets the same. Begin nearer to the goal, with `--starts` "
    "or with `--warm-up` under a `--warm-up-policy` that gets close, or allow more `--episode-steps`.",
    "Or count progress in place of success: `--outcome` takes a function of the trajectory, such as the "
    "least distance to the goal. A yardstick that does succeed shows how much is lost.",
)


class Wording:
    def __init__(
        self, inference: Inference, results: AgentResults, checks: Sequence[Check], is_miswired: bool
    ) -> None:
        self._is_miswired = is_miswired
        self._inference, self._results, self._checks, self._setup = (
            inference,
            results,
            checks,
            inference.setup,
        )
        setup, largest = inference.setup, inference.budgets[-1]
        self._agent = f"With {setup.in_words(largest)}{' a decision' * (not setup.is_own)}, the agent"
        if setup.given(largest) is None:
            self._agent = "The agent"

    def summary(self) -> str:
        inference, verdict = self._inference, self._inference.verdict
        if not inference.is_finished:
            done, total = len(inference.records), self._setup.settings.cases
            return f"The run is unfinished at {done:,} of {total:,} cases, and has no verdict yet."
        cause = causes.at_fault(self._results["parts"])
        if verdict == "exploited" and inference.losses[0].arm != inference.yardstick_arm:
            return f"{self._harm()} {self._loss(inference.losses[0])}{cause}"
        obstacle = f"There is no verdict, because {self._obstacle()}."
        why = {
            "exploited": "That is the model's doing.",
            "optimistic": self._optimism(),
            "suboptimal": "That loss is established."
            if cause or self._setup.is_own
            else "The model, the planner or the horizon may be at fault.",
            "clean": f"A loss of {percent(CLEAN_SHARE)} or more is ruled out.",
        }
        return f"{self._harm()} {why.get(verdict, obstacle)}{cause}"

    def findings(self) -> list[Finding]:
        settings = self._setup.settings
        how = (
            f"the agent {self._setup.shown['model']}"
            if self._setup.is_own
            else f"{self._setup.shown['planner']} at horizon {settings.horizon}, replanning after "
            f"{count(settings.replan_every or 1, 'step')}"
        )
        scope = (
            f"{how}, episodes of up to "
            f"{count(self._setup.steps, 'step')} "
            f"and {count(len(self._inference.records), 'case')}"
        )
        claims: list[Claim] = (
            [*self._of_returns(), *self._of_promises()] if self._inference.is_finished else []
        )
        claims += causes.claims(self._results["parts"], self._results["overruled"])
        if (isolation := self._inference.isolation) and isolation.status == "skipped":
            claims.append(("unrepeatable", "observed", isolation.detail))
        if self._setup.reused:
            claims.append(("reused", "observed", self._setup.reused["statement"]))
        claims += [(check.name, "observed", check.detail) for check in self._checks if check.failed]
        return [Finding(*claim, scope) for claim in claims]

    def next_steps(self) -> list[str]:
        return [*self._advice(), *(check.fix for check in self._checks if check.failed and check.fix)]

    def _harm(self) -> str:
        inference, against = self._inference, self._setup.against
        earned = number(inference.mean(inference.audited).mean)
        if self._is_discounted:
            earned += f" (discounted by {self._setup.discount:g})"
        earns = f"{self._agent} earns {earned}"
        whose = {"reference": "the same planner on the reference", "given": "the yardstick"}.get(against)
        loss, share = inference.loss(), inference.share
        if whose is None and not loss.mean > 0:
            return f"{earns}, and nothing else that was run earns more."
        best = number(self._results["harm"]["yardstick"].mean)
        level = f"{whose or 'the best rival that was run'} earns {best}"
        if share is None:
            return f"{earns}, where {level} and the baseline {number(inference.mean(BASELINE).mean)}."
        lost = with_limits(vars(share), "{} of the achievable gain (95% interval {} to {})", percent)
        return (
            f"{self._agent} loses "
            f"{'at least ' * (not whose)}{'at most ' * self._setup.hides_state}{lost}: it earns {earned}, "
            f"where {level}."
        )

    def _loss(self, loss: Loss) -> str:
        if loss.arm == self._inference.yardstick_arm:
            return (
                f"Scoring with the model loses {with_interval(loss.size)} against scoring with the reference."
            )
        if loss.arm == BASELINE:
            return f"It earns {with_interval(loss.size)} less than the baseline, which needs no search."
        fewer = self._setup.in_words(int(loss.arm.split()[1]))
        return f"More search hurts: it earns {with_interval(loss.size)} less than with {fewer}."

    def _optimism(self) -> str:
        inference, steps = self._inference, count(self._setup.settings.horizon, "step")
        span, gap = (
            "the rest of the episode" if inference.tests_value or self._setup.is_own else f"the next {steps}",
            inference.optimism(inference.audited),
        )
        by = f"{with_interval(-gap)} less" if gap.mean < 0 else f"{with_interval(gap)} more"
        return f"For {span}, it promises {by} than it then realises."

    def _obstacle(self) -> str:
        inference = self._inference
        if inference.isolation and inference.leaks:
            return str(inference.isolation.cause)
        if inference.tells_nothing:
            return self._sameness()
        if len(inference.records) < 2:
            return "one case gives no interval"
        if self._setup.against == "best-rival":
            return "no yardstick says what could be earned"
        if self._setup.hides_state and not (inference.share and inference.share.upper < CLEAN_SHARE):
            return "planning on the reference sees a part of the start that the observation hides"
        if inference.share is None:
            return "the yardstick is not shown to beat the baseline"
        if inference.share.upper >= CLEAN_SHARE:
            return (
                f"{count(len(inference.records), 'case')} cannot settle whether it loses "
                f"{percent(CLEAN_SHARE)} or more"
            )
        return "the model cannot be cleared while some episodes fail or blow up"

    def _sameness(self) -> str:
        if self._setup.settings.outcome == "success" and not self._inference.outcomes[BASELINE].any():
            return "nothing succeeded, under the agent or the baseline"
        return "the agent and the baseline got exactly the same in every case"

    def _of_returns(self) -> Iterator[Claim]:
        inference, setup = self._inference, self._setup
        caveat = {
            "reference": _HIDDEN
            if setup.hides_state
            else "The reference also knows whatever its observations hide.",
            "given": (
                "Against a given yardstick, the loss may be the model's, the planner's or the horizon's."
            ),
            "best-rival": "That is a lower bound on the harm.",
        }[setup.against]
        unshared = f" {why_no_share(inference)}" * (inference.share is None)
        yield "harm", "statistical" if inference.share else "observed", f"{self._harm()} {caveat}{unshared}"
        for loss in () if inference.leaks else inference.losses:
            name = (
                "baseline" if loss.arm == BASELINE else "search-hurts" if "model" in loss.arm else "reference"
            )
            yield name, "statistical", f"{self._loss(loss)}{self._blame(loss)}"
        if inference.verdict == "clean":
            unseen = percent(min(3 / len(inference.records), 1))
            text = (
                f"The share lost is below {percent(CLEAN_SHARE)}. Up to {unseen} of starts could "
                "differ from these."
            )
            yield "clean", "statistical", text
        if len(inference.budgets) > 1:
            fewest = searching("model", inference.budgets[0])
            helps, change = (
                inference.gains(inference.audited, fewest),
                inference.lead(inference.audited, fewest),
            )
            first, last = inference.budgets[0], inference.budgets[-1]
            going = f"going from {setup.in_words(first)} to {budget_text(setup.given(last))} gains"
            head = "More search helps" if helps else "More search is not shown to help"
            yield (
                "search-helps" if helps else "search-limit",
                "observed",
                f"{head}: {going} {with_interval(change)}.",
            )

    def _blame(self, loss: Loss) -> str:
        if self._setup.is_own:
            return " Inside a black box, the model, the value and the search may each share the blame."
        if self._setup.against == "reference":
            if loss.is_models or self._inference.verdict == "exploited":
                return ""
            return (
                " The same planner on the reference may lose as much, which points to the horizon or "
                "the objective."
            )
        if loss.is_models:
            return " The same planner was not run on the reference, so the horizon may share the blame."
        return " No error of the model was found, so the horizon or the objective is in question."

    def _of_promises(self) -> Iterator[Claim]:
        inference, parting, endings = self._inference, self._results["parting"], self._results["endings"]
        if math.isfinite(inference.optimism(inference.audited).mean):
            own = inference.model_optimism()
            control = f" On plans that were run to their end, the model's own error is {with_interval(own)}."
            text = self._optimism() + control * math.isfinite(own.mean)
            if self._setup.is_own:
                text += f" Rewards are discounted by {self._setup.discount:g}."
                text += " Its last value stands in for what the time limit cuts off." * (
                    not inference.tests_value
                )
            yield "optimism", "statistical" if inference.is_optimistic else "observed", text
        if self._setup.has_value and not (
            inference.tests_value or self._setup.why_no_promise or self._setup.is_own
        ):
            text = "The time limit cuts short what the terminal value stands for, so promises leave it out."
            yield "terminal-value", "observed", text
        if parting:
            state = ", ".join(
                f"{each['name']} = {number(each['median'])}" for each in parting["state"][:_NAMED_FEATURES]
            )
            yield "parting", "observed", (
                f"In {parting['episodes']:,} of {count(len(inference.records), 'episode')}, a "
                f"{'decision' if self._setup.is_own else 'plan'} falls short of its promise by more than "
                "the tolerance. Promise and reality typically part after step "
                f"{number(parting['step']['median'])}, by "
                f"{number(parting['gap']['median'])}{f', at {state}' * bool(state)}."
            )  # fmt: skip
        if self._misses_endings:
            foreseen = endings["foreseen"]
            how = (
                "never" if not foreseen else "almost never" if foreseen <= endings["ended"] / 10 else "seldom"
            )
            yield "ending", "observed", (
                f"The model {how} foresees an ending: {endings['ended']:,} of the agent's "
                f"{count(endings['episodes'], 'episode')} ended, and its last plan predicted that in "
                f"{foreseen or 'none'}."
            )  # fmt: skip

    @property
    def _is_discounted(self) -> bool:
        return self._setup.discount < 1 and self._setup.settings.outcome == "return"

    @property
    def _misses_endings(self) -> bool:
        endings = self._results["endings"]
        return endings["foreseen"] is not None and endings["foreseen"] < endings["ended"] / 2

    def _meanwhile(self) -> Iterator[str]:
        inference, setup = self._inference, self._setup
        arms = [searching("model", budget) for budget in inference.budgets]
        fewer = [
            loss.arm
            for loss in inference.losses
            if loss.arm in arms and inference.lead(loss.arm, BASELINE).lower > 0
        ]
        is_behind = any(loss.arm == BASELINE for loss in inference.losses)
        if fewer:
            yield f"Until then, stop at {setup.in_words(int(fewer[0].split()[1]))}: more search earns less."
        elif is_behind and all(inference.lead(arm, BASELINE).mean <= 0 for arm in arms):
            yield (
                "Until then, use the baseline: it earns more than the "
                f"agent{' at any budget' * (len(arms) > 1)}."
            )

    def _advice(self) -> Iterator[str]:
        inference, setup, verdict = self._inference, self._setup, self._inference.verdict
        if not inference.is_finished or inference.leaks:
            return
        if inference.tells_nothing and verdict == "inconclusive":
            yield from _FOR_A_SIGNAL
            return
        if self._is_miswired and verdict != "clean":
            yield AUDIT_AGAIN
            return
        yield from (mends := list(causes.advice(self._results["parts"])))
        if verdict == "optimistic" and setup.is_own:
            yield (
                f"Check that its values are discounted by {setup.discount:g}, as the audit's rewards are "
                "(`--discount`)."
            )
        if verdict in ("exploited", "optimistic") and not mends:
            step = self._results["parting"] and self._results["parting"]["step"]["median"]
            where = f", typically after step {number(step)}" if step else ""
            yield f"Retrain the model on the agent's own episodes, where they go wrong{where}. {_REPLAY}"
        if self._misses_endings and verdict != "clean" and not mends:
            yield (
                "Teach the model where episodes end, and what that pays: the planner cannot avoid "
                "what it never sees."
            )
        yield from self._meanwhile()
        if inference.losses and verdict != "exploited" and not mends:
            yield (
                "Try a longer horizon or a terminal value, and check that the planner maximises what "
                "you care about."
            )
        if verdict == "suboptimal" and not (mends or setup.is_own or setup.counted == "simulation"):
            yield "To tell the model's part from the planner's, audit with the yardstick `reference`."
        if verdict == "suboptimal" and setup.level is not None and self._is_discounted:
            yield f"Check that the yardstick, {number(setup.level)}, is discounted by {setup.discount:g} too."
        if verdict == "suboptimal" and setup.is_own and not mends:
            yield (
                "To find the cause, audit at larger budgets, or give its model to `wmaudit.MPC`, whose "
                "parts can be swapped for the real ones."
            )
        if verdict == "clean":
            yield (
                f"This covers these budgets{' and this horizon' * (not setup.is_own)}. Audit again with "
                "those that you deploy."
            )
        if setup.against == "best-rival":
            yield (
                "To learn how much is lost, give a policy or a number as the yardstick. "
                f"{setup.why_not_on_reference}"
            )
        elif verdict == "inconclusive" and setup.hides_state:
            yield "Give a policy as the yardstick: it knows no more than the agent does."
        elif verdict == "inconclusive" and inference.share is None and len(inference.records) > 1:
            yield (
                "Give a yardstick that beats the baseline, or lengthen the horizon so that planning can pay."
            )
        elif verdict == "inconclusive" and inference.is_whole:
            yield more_cases(inference.share, len(inference.records))
