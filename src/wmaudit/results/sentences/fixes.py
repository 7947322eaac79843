"""What `fix` says: which agent it hands back and why, and what it corrected."""

from wmaudit.core.text import count, listing, number, relative_error
from wmaudit.results.schema import ExperimentResult, FixResult
from wmaudit.results.sentences.phrases import Advice, Found, Lines, Summary, Units

TO_LOAD = "It is `report.agent`, and `wmaudit.load_agent(folder, model=model)` opens it from `--out`."
_RETRAIN = "With `--out`, report.transitions.npz holds all these real steps, to retrain on."


def is_changed(result: FixResult) -> bool:
    return bool(
        result.correction.parts or result.correction.is_rewired or (result.caution and result.caution.is_new)
    )


def gain(result: FixResult, units: Units) -> Lines:
    learned, cases = count(result.correction.episodes, "real episode"), count(len(result.cases), "fresh case")
    levels = f"it {units.earns(result.after)}, where the agent that was given {units.earns(result.before)}"
    if not is_changed(result):
        yield Summary(
            f"In {learned}, the model made no error that a correction could learn. So the agent is handed "
            f"back as it was given: it {units.earns(result.before)} on {cases}."
        )
        yield Advice("If it earns too little, the `agent` command tests its search and its horizon.")
    elif result.verdict == "improved":
        text = f"The corrected agent gains {units.amount(result.gain)} on {cases}: {levels}."
        yield from (Summary(text), Found("gain", text, True))
        yield Advice(f"Deploy the corrected agent. {TO_LOAD}")
        yield Advice("It may still lose something. To learn how much, audit it with the `agent` command.")
        yield Advice(_RETRAIN)
    else:
        why = f"no gain is established on {cases}"
        if result.verdict == "no-gain":
            why = f"a gain of {number(result.settings.tolerance)} or more is ruled out on {cases}"
        if result.gain.upper < 0:
            why = f"the correction does harm on {cases}"
        for obstacle in result.judged.obstacles:
            why = obstacle.cause
            yield Advice(obstacle.advice)
        text = f"The corrected agent changes real {units.noun} by {units.amount(units.figure(result.gain))}"
        yield Summary(f"The agent is handed back as it was given, because {why}.")
        yield Summary(
            f"{text}: {levels}." if result.gain.is_known else "No case ran both to a finite outcome."
        )
        yield Found("gain", f"{text}.", result.verdict == "no-gain")
        if result.verdict == "inconclusive" and result.gain.mean > 0:
            more = "a higher `--max-real-steps`" if result.left_out else "more `--cases`"
            yield Advice(f"Run the same command with the same `--out` and {more}. It goes on from these.")
        yield Advice(f"Learn from more `--episodes`, or give earlier steps as `--data`. {_RETRAIN}")
    if not result.starts_repeat:
        text = "The reference does not repeat a start, so each episode had its own, in an order drawn by lot."
        yield Found("unrepeatable-starts", text)


def described(result: FixResult) -> str:
    """Say what was corrected, and from what."""
    found = result.correction
    data = f"{count(found.episodes, 'real episode')}"
    data += f" and {count(found.logged_steps, 'logged step')}" if found.logged_steps else ""
    done = ["repairs the wiring"] if found.is_rewired else []
    done += [f"corrects the {listing(found.parts)}"] if found.parts else []
    done += ["plans under the constraints"] if result.caution and result.caution.is_new else []
    text = f"It {' and '.join(done)}, from {data}."
    if found.replaces_model:
        text = f"The model shows no steps to correct, so one that was learned from {data} takes its place."
    return f"{text} It also reads about the last {count(found.history, 'step')}." if found.history else text


def correction(result: FixResult, units: Units) -> Lines:
    if repair := result.repair:
        unused = "" if result.correction.is_rewired else " No formula mends that, so it was not applied."
        yield Found("wiring", repair.detail + unused, scope="the steps that it learned from")
        yield Advice(f"Check the wiring in the model itself too. {repair.detail}")
    if is_changed(result):
        yield Summary(described(result))
    for error in result.correction.errors:
        before, after = relative_error(error.before), relative_error(error.after)
        text = f"The error of the {error.part} falls from {before} to {after}, on steps that were held out."
        yield Found("correction", text, scope="the steps that it learned from")
    yield from (Found("log", remark, scope="the log") for remark in result.correction.log_remarks)


def to_fix(result: ExperimentResult, units: Units) -> Lines:
    """Lead an agent or a planner whose model is at fault to `fix`, which needs no training code."""
    kind = result.cause.kind if result.cause else None
    is_the_models = kind in ("dynamics", "reward", "ending") or (result.verdict == "exploited" and not kind)
    if is_the_models and result.settings.planner and result.is_correctable and result.audit != "policies":
        text = "For an agent to deploy, run the `fix` command. It corrects the model in a few real episodes."
        yield Advice(text, stands=True, is_last=True)
