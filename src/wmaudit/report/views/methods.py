"""A paragraph of method, for a paper."""

from wmaudit.core.stored import Json
from wmaudit.core.text import budget_text, count, listing, number
from wmaudit.report.views.shared.harm import YARDSTICKS

_SOURCE = 'Value inversion is as defined in "Imperfect World Models are Exploitable" (arXiv 2605.15960).'
_LIMITS = {
    "exact": "The real scores had no measure of uncertainty, so inversions are observed and were not tested.",
    "trials": "The uncertainty of each real score came from its number of trials.",
    "episodes": "The uncertainty of each real score came from its episodes.",
}


def paragraph(report: Json) -> str:
    settings, audit = report["settings"], report["audit"]
    own = {"scores": _of_scores, "mdp": _of_mdp, "logs": _of_logs}.get(audit, _of_experiment)
    tool = f"We used the {audit} audit of wmaudit {report['versions'].get('wmaudit', '')}."
    tolerance = ""
    if settings.get("tolerance"):
        source = ", a default set from the data," * bool(settings.get("tolerance_is_default"))
        tolerance = f"Differences of up to {number(settings['tolerance'])}{source} were taken not to matter."
    seed = f", with seed {settings['seed']}" if "seed" in settings else ""
    return " ".join(
        filter(None, [tool, own(report), tolerance, f'The verdict was "{report["verdict"]}"{seed}.', _SOURCE])
    )


def _of_experiment(report: Json) -> str:
    settings, audit = report["settings"], report["audit"]
    model, reference = f"the model {settings['model']}", f"the reference {settings['reference']}"
    if settings.get("check_only"):
        return f"We checked the conventions of {model} against {reference}, and ran no audit."
    starts = count(len(report.get("cases", ())) or settings["cases"], "start")
    starts += (
        f", each {count(settings['warm_up'], 'step')} into an episode" if settings.get("warm_up") else ""
    )
    outcome = settings.get("outcome", "return")
    counted = (
        f"The outcome was {'the return' if outcome == 'return' else repr(outcome)}, with discount "
        f"{settings['discount']:g}."
    )
    if settings.get("sequential"):
        return (
            f"We compared choices made on {model} with their rivals in {reference}, one trial at "
            "a time, over "
            f"{count(report['real_episodes'], 'real episode')} from {starts}. {counted} "
            f"{report['sequential']['tests']} "
            "The 95% intervals are valid under optional stopping."
        )
    budgets = listing(
        [budget_text(each) for each in settings.get("budgets") or [settings.get("budget")]], most=64
    )
    search = (
        f"{settings.get('planner')} searched {model} for plans of "
        f"{count(settings.get('horizon') or 0, 'step')}"
    )
    what = {
        "planner": (
            f"{search}, at budgets of {budgets} candidates. The chosen plans and their rivals were then "
            f"run in {reference}"
        ),
        "policies": (
            f"each of {len(report.get('policies', ()))} policies ran for "
            f"{count(settings.get('horizon') or 0, 'step')} in {model} and in {reference}"
        ),
        "compare": (
            f"we ran the planner {settings.get('planner')} in {reference} with each of "
            f"{len(report.get('ranking', ()))} {report.get('compared')}, at a budget of {budgets} candidates"
        ),
        "agent": f"the agent {settings['model']} ran whole episodes in {reference}"
        + f", at budgets of {budgets}" * (budgets != "none"),
    }[audit]
    if audit == "agent" and settings["planner"]:
        what = (
            f"a controller ran episodes of up to {count(settings['episode_steps'], 'step')} in "
            f"{reference}. After every "
            f"{count(settings['replan_every'], 'step').removeprefix('1 ')}, {search}, at budgets of "
            f"{budgets} candidates"
        )
    text = (
        f"From each of {starts}, {what}. {counted} Comparisons are paired by start, and the claims behind "
        "the verdict share an error rate of 5%."
    )
    if harm := report.get("harm"):
        text += (
            " The share lost is the yardstick's lead over the model's choice, divided by its lead over "
            f"{'a pick by lot' if audit == 'policies' else 'a baseline that does no search'}. The "
            "yardstick was "
            f"{'the really best policy' if audit == 'policies' else YARDSTICKS[harm['against']]}."
        )
    return text


def _of_scores(report: Json) -> str:
    settings = report["settings"]
    text = (
        f"We compared the scores {listing(list(settings['model']))} with the real scores "
        f"{settings['reference']}"
    )
    text += f", within each {settings['by']}." if settings["by"] else "."
    if not report["groups"]:
        return text
    level = f"{100 * settings['confidence']:g}% confidence"
    if report.get("question") == "calibration":
        return f"{text} The rows were one policy's episodes, so we tested the model's bias, at {level}."
    text += " A pair is inverted if the two sides order it oppositely. "
    text += _LIMITS.get(report["reference_uncertainty"], "The real scores came with standard errors.")
    if report["reference_uncertainty"] != "exact":
        text += (
            f" An inversion counts as established if both margins hold at {level}, with Bonferroni's "
            "correction over all pairs, groups and models."
        )
    text += " Trials were paired by start." * any(group.get("is_paired") for group in report["groups"])
    return text + " The limits are valid under optional stopping." * bool(settings.get("sequential"))


def _of_mdp(report: Json) -> str:
    settings = report["settings"]
    horizon = f" and horizon {settings['horizon']:,}" if settings["horizon"] else ""
    return (
        f"We compared the finite MDPs {settings['model']} and {settings['reference']} over "
        f"{report['policy_set']}, with "
        f"discount {settings['discount']:g}{horizon}. The lower end of the largest inversion is "
        "attained by two explicit "
        "policies, and the upper end is a proved bound that allows for rounding."
    )


def _of_logs(report: Json) -> str:
    settings = report["settings"]
    assumed = " ".join(each["statement"] for each in report["assumptions"])
    return (
        f"From {count(report['data']['rows'], 'logged step')}, we bounded the value of "
        f"{len(report['policies'])} policies "
        f"with discount {settings['discount']:g}, over all MDPs that the log allows or by replay, at "
        "a joint confidence of "
        f"{100 * settings['confidence']:.10g}%. The bounds rest on the following. {assumed}"
    )
