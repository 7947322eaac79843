"""What people call the parts of a table of scores."""

import re

NAMES = ("name", "policy", "candidate", "checkpoint", "method", "agent", "algorithm")
GROUPS = ("task", "env", "environment", "game", "dataset", "scene", "group")
AVERAGE = (
    r"(?i)[*_]*(average|avg|overall|aggregate|mean|median|total|sum|all)\.?"
    r"( ?\(.*\)| (of|over|across) .*| tasks| score)?:?[*_]*"
)


def _words(*words: str) -> re.Pattern[str]:
    return re.compile(rf"(?i)(?<![a-z])({'|'.join(words)})(?![a-z])")


MODEL = _words(
    "sim", "simulat[a-z]+", "simpler", "pred[a-z]*", "model", "wm", "ope", "estimated?", "proxy", "imagined"
)
REAL = _words(
    "real", "reality", "reference", "true", "truth", "online", "gold", "actual", "robot", "hardware"
)
TRIALS = _words("trials", "episodes", "rollouts", "runs", "n", "count")
ERROR = _words("se", "sem", "stderr", "err", "error")
MEASURE = _words(
    TRIALS.pattern[4:],
    ERROR.pattern[4:],
    "success(es)?",
    "rate",
    "score",
    "return",
    "reward",
    "std",
    "sd",
    "value",
)
REPEAT = re.compile(r"(?i)seed|episode|trial|run|start|case|rollout")
