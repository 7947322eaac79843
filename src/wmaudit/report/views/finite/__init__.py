"""The page of an audit of a finite state space, `mdp` or `logs`: its sections, top card and method."""

from wmaudit.core.findings import Evidence
from wmaudit.core.text import count, listing, percent
from wmaudit.report.layout import Layout, Section
from wmaudit.report.views.finite import charts, demos, tables
from wmaudit.results.finite import GIVEN_SETS, MdpResult, Witness
from wmaudit.results.logs import LogsResult
from wmaudit.results.sentences import Answer, Meter


def layout(report: MdpResult | LogsResult) -> Layout:
    shape = f"{count(len(report.actions), 'action')}, discount {report.settings.discount:g}"
    return _of_pair(report, shape) if isinstance(report, MdpResult) else _of_log(report, shape)


def _of_pair(report: MdpResult, shape: str) -> Layout:
    settings, witness, figures = report.settings, report.witness, tables.figures(report)
    if settings.horizon:
        shape += f", {count(settings.horizon, 'step')}"
    subject = (
        f"The model {settings.model} against the reference {settings.reference}: "
        f"{count(len(report.states), 'state')}, {shape}; {report.policy_set}"
    )
    lead = [Section("The gap", charts.inversion(witness) if witness else None, charts.gap(report), figures)]
    terminal = [figures]
    if witness:
        values, text = tables.values(witness), f"{_in_words(report, witness)} report.json holds both in full."
        terminal += [values, tables.key_states(report, witness, most=3)]
        maps = charts.maps(report, witness)
        lead.append(Section("The witness", text, *maps, values, tables.key_states(report, witness)))
    if report.incumbent:
        terminal.append(tables.incumbent(report, report.incumbent))
        lead.append(Section("Against the incumbent", terminal[-1]))
    if report.family or report.sweep:
        terminal.append(tables.rows(report))
        title = "Each model of the family" if report.family else "The gap by discount"
        about = f"model {report.shown}" if report.family else f"discount {settings.discount:g}"
        note = f"The rest of this page is about {about}."
        lead.insert(0, Section(title, note, charts.rows(report), terminal[-1]))
    if report.paper:
        terminal = [*terminal[1:], *demos.paper_tables(report.paper)]
        lead = [*demos.paper_sections(report.paper), *lead]
    elif not report.family:
        terminal.append(tables.safe_horizons(report))
    details = [
        Section("Value equivalence", tables.value_equivalence(report)),
        Section("The safe horizon", tables.safe_horizons(report)),
    ]
    return Layout(subject, terminal, lead, details, report.notes)


def _of_log(report: LogsResult, shape: str) -> Layout:
    settings, data = report.settings, report.data
    episodes = f" in {count(data.episodes, 'episode')}" if data.episodes else ""
    subject = (
        f"{settings.log}: {count(data.rows, 'step')}{episodes}, {data.entered_states:,} of "
        f"{count(data.states, 'state')} entered, {shape}; "
        f"planned in {settings.model or 'a model fitted to it'}"
    )
    study = demos.horizon_section(report.horizon_study) if report.horizon_study else Section("")
    terminal = [*study.tables, tables.policies(report, brief=True)]
    if any(policy.role == "given" for policy in report.policies):
        terminal.append(tables.rankings(report))
    worth = *charts.policies(report), tables.policies(report), tables.methods(report)
    details = [
        Section("Assumptions", tables.assumptions(report)),
        Section("Rankings", tables.rankings(report)),
        Section("Where more data would help", tables.more_data(report)),
        Section("The recommended policy", tables.recommended(report)),
        Section("Distance and horizon", charts.discounts(report), tables.figures(report)),
        Section("The safe horizon", tables.safe_horizons(report)),
    ]
    lead = [study, Section("What each policy is worth", *worth)]
    return Layout(subject, [*terminal, tables.figures(report)], lead, details)


def answer(report: MdpResult | LogsResult) -> Answer:
    return _pair_answer(report) if isinstance(report, MdpResult) else _log_answer(report)


def _pair_answer(report: MdpResult) -> Answer:
    optimal, meter = report.optimal, None
    size = f"For model {report.shown} of the family, the" if report.family else "The"
    size += f" largest inversion has size {report.shown_gap}."
    if report.settings.policies in GIVEN_SETS:
        if report.loss and report.loss.lower > report.gap.rounding:
            size += f" The model's pick from the set loses {report.loss.text()}."
        elif report.loss and report.loss.is_solved:
            size += " The model's own pick is the best of the set."
    elif optimal.regret <= optimal.error:
        size += (
            " It is among other policies than the model's own pick, which"
            if report.witness
            else " The model's own pick"
        )
        size += f" earns the best that is possible, {optimal.shown('reference')}."
    else:
        size += (
            f" The model's optimal policy really earns {optimal.shown('executed')}, where "
            f"{optimal.shown('reference')} could be earned."
        )
        if optimal.reference > 0 <= optimal.executed:
            ends = f"Nothing lost ({optimal.shown('reference')})", "Nothing earned (0)"
            meter = Meter(optimal.regret / optimal.reference, *ends)
    why = "The two sides have the same transitions."
    if report.witness:
        why = _in_words(report, report.witness)
    elif report.shown_distance != "0":
        why = f"The transitions differ most for {report.distance_at}."
    if report.verdict == "inconclusive":
        return Answer(size, None, "The proved limits lie on both sides of what matters.", why, meter)
    sure = f"It holds for {report.policy_set} of these two MDPs."
    if report.gap.bound == "equivalence" and report.differs:
        sure += " The proof uses exact arithmetic at random points, which leaves a vanishing chance of error."
    return Answer(size, "certified", sure, why, meter)


def _in_words(report: MdpResult, witness: Witness) -> str:
    """Says how the two sides value the witness's policies, and where those differ most."""
    (a, b), shown = witness.values.both, witness.shown
    text = (
        f"The model prefers policy A to policy B ({shown(a.model)} against {shown(b.model)}), but they "
        f"really earn {shown(a.reference)} and {shown(b.reference)}."
    )

    def does(row: list[float]) -> str:
        action = report.actions[row.index(max(row))]
        way = report.grid and report.grid.ways.get(action)
        often = f" with probability {max(row):.1%}" if max(row) < 1 - tables.LEAST_CHANCE else ""
        return f"goes {way}{often}" if way else f"takes action {action}{often}"

    for key in witness.key_states[:1]:
        first, second = map(does, key.both)
        text += f" They differ most in state {tables.place(key)}, where A {first} and B {second}."
    return text


def _log_answer(report: LogsResult) -> Answer:
    data = report.data
    size = (
        f"The recommended policy, {report.recommended}, is really worth {report.value.text()}. Its gain over "
        f"{report.rival} is {report.improvement.text()}."
    )
    why = (
        f"The log has {count(data.rows, 'step')}, which enter {data.entered_states:,} of "
        f"{count(data.states, 'state')}."
    )
    if pairs := [pair for pair in report.more_data if pair.policy == report.recommended][:2]:
        shares = listing([f"{pair} makes {percent(pair.share)}" for pair in pairs])
        why += f" Of the width of the recommended policy's robust bounds, {shares}."
    evidence: Evidence | None = "statistical" if report.verdict == "certified" else None
    return Answer(size, "observed" if report.undeclared else evidence, tables.resting_on(report), why)


def method(report: MdpResult | LogsResult) -> str:
    """Writes this audit's part of the paragraph of method."""
    discount = f"with discount {report.settings.discount:g}"
    if isinstance(report, LogsResult):
        level = (
            "with no guarantee" if report.undeclared else f"at {report.confidence} for all bounds together"
        )
        return (
            f"From {count(report.data.rows, 'logged step')}, we bounded the value of {len(report.policies)} "
            f"policies {discount}, over all MDPs that the log allows or by replay, {level}. The bounds rest "
            f"on the following. {' '.join(assumption.statement for assumption in report.assumptions)}"
        )
    settings = report.settings
    horizon = f" and horizon {settings.horizon:,}" if settings.horizon else ""
    attained = " The lower end is attained by two explicit policies." if report.witness else ""
    return (
        f"We compared the finite MDPs {settings.model} and {settings.reference} over {report.policy_set}, "
        f"{discount}{horizon}. The largest inversion is {report.shown_gap}.{attained} The upper end is a "
        "proved bound that allows for rounding."
    )
