"""The verdicts of each audit. They have no order of severity; the tone only picks a colour."""

from typing import Literal

Tone = Literal["bad", "warning", "good", "neutral"]

_OF_A_MODEL: dict[str, Tone] = {
    "mismatch": "warning",
    "exploited": "bad",
    "optimistic": "warning",
    "suboptimal": "warning",
    "clean": "good",
    "inconclusive": "neutral",
}
VERDICTS: dict[str, dict[str, Tone]] = {
    "agent": {verdict: tone for verdict, tone in _OF_A_MODEL.items() if verdict != "mismatch"},
    "planner": _OF_A_MODEL,
    "policies": _OF_A_MODEL,
    "compare": {
        "improved": "good",
        "no-gain": "warning",
        "winner": "good",
        "tied": "good",
        "inconclusive": "neutral",
    },
    "mdp": {
        "exploitable": "bad",
        "suboptimal": "warning",
        "trivial": "warning",
        "equivalent": "good",
        "unexploitable": "good",
        "inconclusive": "neutral",
    },
    "scores": {
        "exploitable": "bad",
        "suboptimal": "warning",
        "optimistic": "warning",
        "pessimistic": "warning",
        "clean": "good",
        "inconclusive": "neutral",
    },
    "logs": {"certified": "good", "inconclusive": "neutral"},
}
