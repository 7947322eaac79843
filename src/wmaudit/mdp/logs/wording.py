"""The sentences of a log audit. They read the stored records and nothing else."""

from wmaudit.core.findings import Evidence, Finding
from wmaudit.core.stored import Json
from wmaudit.core.text import at_least, at_most, count, listing, number, span

_FLAGS = {"reward_range": "`--reward-range`", "states": "`--states`"}
_FEW_EPISODES = 1000
_UNFINISHED = {
    "bounds": (
        "Solving for the bounds stopped at its limit of work. They hold, and are wider than the log alone "
        "makes them. A lower discount or a narrower `--return-range` needs less work."
    ),
    "values": (
        "Some values in the model or the reference could not be solved precisely, and are null. No bound "
        "rests on them."
    ),
}
_DOUBTS = {
    "conflict": "Two bounds on one policy contradict each other, so an assumption fails: the states may not "
    "be Markov, the task may have changed, or a policy declared independent was chosen on this log.",
    "logger": "The episodes' returns do not match the value of their action frequencies, so no one "
    "stationary policy logged them, or the states are not Markov. The logging policy's bounds cover both.",
    "order": "Outcomes or starts drift along the log: it was sorted by them, or the task changed while it "
    "was logged. Replay needs the order of collection, so only the wider robust bounds are given. If the "
    "task changed, those do not hold either.",
}


class Wording:
    def __init__(self, found: Json, settings: Json) -> None:
        self._found, self._settings = found, settings
        self._confidence = f"{100 * settings['confidence']:.10g}% confidence"
        chosen = next(each for each in found["policies"] if each["name"] == found["recommended"])
        self._policy = ("the given policy {!r}" if chosen["role"] == "given" else "the {} policy").format(
            chosen["name"]
        )
        self._incumbent = "the logging policy" if found["incumbent"] == "logging" else "the incumbent"
        self._missing = listing([_FLAGS[name] for name in found["undeclared"]])

    def summary(self, verdict: str) -> str:
        found, tolerance = self._found, self._settings["tolerance"]
        gain, worth = found["improvement"], f"worth {span(found['value'])}"
        if verdict == "certified":
            claim = f"beats {self._incumbent} by at least {at_least(gain['lower'])}"
            if gain["lower"] <= 0:
                claim = f"is no worse than {self._incumbent}"
            if gain["lower"] < 0:
                claim += f" within the tolerance of {tolerance:g}: it loses at most {at_most(-gain['lower'])}"
            caveat = (
                " That assumes an unchanging task, and the log drifts." if "order" in found["doubts"] else ""
            )
            return f"At {self._confidence}, {self._policy} is {worth}, and {claim}.{caveat}"
        if "conflict" in found["doubts"]:
            return "The log contradicts an assumption of the bounds, so nothing is guaranteed."
        if found["undeclared"]:
            return (
                f"Nothing is guaranteed without {self._missing.replace('`', '')}. If the log has shown all "
                f"that can happen, {self._policy} is {worth}, and gains {span(gain)} over {self._incumbent}."
            )
        if found["is_incumbent"]:
            return f"The best guarantee is that of {self._incumbent} itself: {worth}, at {self._confidence}."
        return (
            f"No policy is shown to be as good as {self._incumbent}. At {self._confidence}, {self._policy} "
            f"is {worth}, and its gain is {span(gain)}."
        )

    def next_steps(self, verdict: str) -> list[str]:
        found, settings = self._found, self._settings
        gain, data, steps = found["improvement"], found["data"], [_DOUBTS[name] for name in found["doubts"]]
        steps += [_UNFINISHED[name] for name in found["unfinished"]]
        if verdict == "certified":
            return [*steps, "Check the assumptions against your task. Then use `policy` in the JSON report."]
        if found["undeclared"]:
            return [
                *steps,
                f"Declare {self._missing} from what you know of the task, not from the log: a log may miss "
                "the rewards and states that matter most.",
            ]
        steps.append(f"Keep {self._incumbent} for now.")
        if needed := found["more_needed"]:
            states = [f"{each['more']:,} from state {each['state']}" for each in needed["states"][:3]]
            steps.append(
                f"If the log goes on as it has, about {needed['steps']:,} more steps would certify a better "
                f"policy. That is a log {needed['factor']:,} times the size. These matter most: "
                f"{listing(states)}."
            )
        if found["is_incumbent"]:
            return [*steps, "To find a better policy, log other actions than the ones it takes."]
        if wanted := [row for row in found["more_data"] if row["policy"] == found["recommended"]][:3]:
            pairs = [f"action {row['action']} in state {row['state']}" for row in wanted]
            steps.append(f"Log more of {listing(pairs)}.")
        if settings["start"] is None and data["episodes"] < _FEW_EPISODES:
            episodes = count(data["episodes"], "episode")
            steps.append(f"The start distribution rests on {episodes}. If you know it, give `--start`.")
        if settings["support"] is None:
            steps.append("If you know which transitions are possible, declare them with `--support`.")
        if settings["return_range"] is None:
            widest = " to ".join(map(number, data["value_range"]))
            steps.append(f"If returns have a narrower range than {widest}, declare it with `--return-range`.")
        if settings["incumbent"] and not settings["independent"]:
            steps.append("If the incumbent was chosen without this log, `--independent` narrows its bounds.")
        if gain["lower"] < 0 < gain["estimate"] and "conflict" not in found["doubts"]:
            steps.append(f"If you can accept a loss of {at_most(-gain['lower'])}, make it the `--tolerance`.")
        return steps

    def findings(self) -> list[Finding]:
        found = self._found
        sound = not found["undeclared"] and "conflict" not in found["doubts"]
        evidence: Evidence = "statistical" if sound else "observed"
        scope = f"discount {self._settings['discount']:g}, under the listed assumptions"
        scope += f", at {self._confidence} for all bounds together" if sound else ""
        claims = {
            "value": f"The true value of {self._policy} is {span(found['value'])}.",
            "improvement": f"Its gain over {self._incumbent} is {span(found['improvement'])}.",
            "distance": self._distance(),
        }
        wrong = [each for each in found["policies"] if _overrated(each, self._settings["tolerance"])]
        if wrong:
            worst = max(wrong, key=lambda each: each["predicted"] - each["value"]["upper"])
            claims["optimism"] = (
                f"The model promises {number(worst['predicted'], 4)} for the policy {worst['name']}, which "
                f"is really worth at most {at_most(worst['value']['upper'])}."
            )
        if inverted := [each for each in found["rankings"] if each["inverted"]]:
            worst = max(inverted, key=lambda each: each["gain"]["lower"])
            claims["inversion"] = (
                f"The model prefers the policy {worst['worse']} to {worst['better']}, which is really "
                f"better by at least {at_least(worst['gain']['lower'])}."
            )
        findings = [Finding(name, evidence, statement, scope) for name, statement in claims.items()]
        findings += [
            Finding("unfinished", "observed", _UNFINISHED[name], scope) for name in found["unfinished"]
        ]
        if found["best_true"] is not None:
            findings.append(
                Finding("reference", "observed", self._reference(), "the reference that was given")
            )
        return findings

    def assumptions(self) -> list[Json]:
        settings, data = self._settings, self._found["data"]
        rewards = f"{data['reward_range'][0]:g} to {data['reward_range'][1]:g}"
        entries = {
            "markov": (
                "assumed",
                "States are Markov: reward and next state depend only on the state and action, in the same "
                "way throughout the log and afterwards. Nothing hidden affected both actions and outcomes.",
            ),
            "sampling": (
                "assumed",
                "No step or episode was dropped or repeated because of how it turned out, and episodes are "
                "numbered or listed in the order of collection.",
            ),
            "logging_policy": (
                "assumed",
                "For claims about the logging policy: it was one stationary policy.",
            ),
            "reward_range": ("declared", f"Every reward is from {rewards}.")
            if settings["reward_range"]
            else ("observed", f"The logged rewards run from {rewards}. That is no bound on the others."),
            "states": ("declared", f"There are at most {count(data['states'], 'state')}.")
            if settings["states"]
            else ("observed", f"The inputs name {count(data['states'], 'state')}. There may be more."),
            "start": ("declared", "Episodes start from the given distribution.")
            if settings["start"]
            else (
                "assumed",
                f"Episodes start as the log's {data['episodes']:,} did, each by an independent draw.",
            ),
        }
        if returns := settings["return_range"]:
            entries["return_range"] = (
                "declared",
                f"Under any policy, the return from any step on is from {returns[0]:g} to {returns[1]:g}.",
            )
        if settings["support"]:
            entries["support"] = ("declared", f"Only the transitions of {settings['support']} are possible.")
        if settings["independent"]:
            entries["independent"] = ("declared", "The given policies were chosen without this log.")
        return [{"name": name, "basis": basis, "statement": text} for name, (basis, text) in entries.items()]

    def _distance(self) -> str:
        found, where = self._found, self._found["distance_at"]
        place = f"action {where['action']} in state {where['state']}"
        least = f"at least {at_least(found['distance_lower'])} and " if found["distance_lower"] else ""
        cause = f"That limit is for {place}, with {count(where['visits'], 'visit')}."
        if found["untried_pairs"]:
            cause = f"The log never tried {count(found['untried_pairs'], 'state-action pair')} of the model."
        return (
            f"The model's distance δ from the truth is {least}at most {at_most(found['distance'])}. {cause}"
        )

    def _reference(self) -> str:
        found = self._found
        true = {each["name"]: each["true"] for each in found["policies"]}
        naive = "" if found["recommended"] == "naive" else f", the naive policy {number(true['naive'], 4)}"
        statement = (
            f"In the reference, {self._policy} earns {number(true[found['recommended']], 4)}{naive}, and the "
            f"best policy {number(found['best_true'], 4)}."
        )
        # The logging policy's own value is unknown: only that of its frequencies can be computed.
        rounding = 1e-6 * max(map(abs, found["data"]["value_range"]))
        missed = [
            each["name"]
            for each in found["policies"]
            if each["role"] != "logging"
            and max(each["value"]["lower"] - each["true"], each["true"] - each["value"]["upper"]) > rounding
        ]
        if missed:
            statement += f" The bounds of {listing(missed)} miss it, so it may not be the log's source."
        return statement


def _overrated(policy: Json, tolerance: float) -> bool:
    excess = policy["predicted"] - policy["value"]["upper"] - 1e-6 * abs(policy["predicted"])
    return bool(policy["role"] != "logging" and excess > tolerance)
