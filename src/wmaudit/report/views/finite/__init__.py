"""How the audits of a finite state space, `mdp` and `logs`, are shown."""

from wmaudit.core.text import count, listing, number, span
from wmaudit.report.layout import Answer, Layout, Meter
from wmaudit.report.views import logs, mdp
from wmaudit.report.views.mdp import maps
from wmaudit.report.views.mdp.intervals import interval
from wmaudit.results.finite import LogsResult, MdpResult
from wmaudit.results.optimum import shown


def layout(report: MdpResult | LogsResult) -> Layout:
    return mdp.layout(report) if isinstance(report, MdpResult) else logs.layout(report)


def answer(report: MdpResult | LogsResult) -> Answer:
    return _mdp_answer(report) if isinstance(report, MdpResult) else _logs_answer(report)


def method(report: MdpResult | LogsResult) -> str:
    return _mdp_method(report) if isinstance(report, MdpResult) else _logs_method(report)


def _mdp_answer(report: MdpResult) -> Answer:
    optimal, gap, where = report.optimal, report.gap, report.distance_at
    size = (
        f"The model's best policy really earns {shown(optimal, 'executed')}, where "
        f"{shown(optimal, 'reference')} could be earned. The largest inversion has size {interval(gap)}."
    )
    meter = None
    if optimal["regret"] is not None and optimal["reference"] > 0 <= optimal["executed"]:
        ends = f"Nothing lost ({number(optimal['reference'])})", "Nothing earned (0)"
        meter = Meter(optimal["regret"] / optimal["reference"], *ends)
    why = "The two sides have the same transitions."
    if report.witness:
        why = maps.pair_in_words(report, report.witness)
    elif where and report.distance:
        why = f"The transitions differ most in state {where['state']}, under action {where['action']}."
    if report.verdict == "inconclusive":
        return Answer(size, None, "The proved limits lie on both sides of what matters.", why, meter)
    sure = f"It holds for {report.policy_set} of these two MDPs."
    if gap["bound"] == "equivalence" and report.differs:
        sure += " The proof uses exact arithmetic at random points, which leaves a vanishing chance of error."
    return Answer(size, "certified", sure, why, meter)


def _logs_answer(report: LogsResult) -> Answer:
    size = f"The recommended policy, {report.recommended}, is really worth {span(report.value)}."
    if report.improvement:
        incumbent = report.incumbent.removesuffix(" policy")
        size += f" Its gain over the {incumbent} policy is {span(report.improvement)}."
    level = f"{100 * report.settings.confidence:.10g}%"
    sure = f"All bounds hold together at {level} confidence, if the assumptions below hold."
    data = report.data
    why = (
        f"The log has {count(data['rows'], 'step')}, which enter {data['entered_states']:,} of "
        f"{count(data['states'], 'state')}."
    )
    if report.more_data:
        pairs = dict.fromkeys(f"action {row['action']} in state {row['state']}" for row in report.more_data)
        why += f" Most of the doubt is about {listing(list(pairs)[:2])}."
    if report.undeclared:
        sure = "The range of rewards or the number of states was not declared, so nothing is guaranteed."
        return Answer(size, "observed", sure, why)
    return Answer(size, "statistical" if report.verdict == "certified" else None, sure, why)


def _mdp_method(report: MdpResult) -> str:
    settings = report.settings
    horizon = f" and horizon {settings.horizon:,}" if settings.horizon else ""
    return (
        f"We compared the finite MDPs {settings.model} and {settings.reference} over {report.policy_set}, "
        f"with discount {settings.discount:g}{horizon}. The lower end of the largest inversion is attained "
        "by two explicit policies, and the upper end is a proved bound that allows for rounding."
    )


def _logs_method(report: LogsResult) -> str:
    assumed = " ".join(assumption["statement"] for assumption in report.assumptions)
    return (
        f"From {count(report.data['rows'], 'logged step')}, we bounded the value of {len(report.policies)} "
        f"policies with discount {report.settings.discount:g}, over all MDPs that the log allows or by "
        f"replay, at a joint confidence of {100 * report.settings.confidence:.10g}%. The bounds rest on the "
        f"following. {assumed}"
    )
