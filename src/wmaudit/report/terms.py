"""The words that a page explains, each under the first part that uses it."""

import re

# By label: what it looks like in a text, and what it means.
_TERMS = {
    "Reference": ("reference", "What stands for reality: a simulator, a robot, or real scores."),
    "Case": ("cases?", "One start, from which everything that is compared is run under the same noise."),
    "Candidate": ("candidates?", "One of the plans or policies that the model chooses among."),
    "Budget": ("budgets?", "How much search is allowed for one decision."),
    "Return": ("returns?(?= |$)", "The sum of the rewards, after any discount."),
    "Baseline": ("baseline", "A fixed way of acting that needs no model and no search."),
    "Yardstick": (
        "yardstick",
        "What can be earned: the same planner on the reference, a policy or number that you gave, or "
        "the best rival that was run.",
    ),
    "Achievable gain": (
        "achievable gain|share lost",
        "The yardstick's lead over the baseline. The share lost is the part of it that following the "
        "model gives up.",
    ),
    "95% interval": (
        r"95% intervals?|95%\]",
        "A range that holds the true figure in 19 audits of 20. Tables give it in brackets.",
    ),
    "Tolerance": ("tolerance", "The largest difference that does not matter."),
    "Unseen starts": ("unseen starts", "Starts so rare that none of the cases need have met one."),
    "Round": ("in rounds", "A batch of further cases, which is run if the verdict is still undecided."),
    "Inversion": (
        "inversions?|inverted",
        "The model prefers one choice and reality another. Its size is the smaller of the two margins.",
    ),
    "Gap": ("gap(?! in| between|\\. These)", "The size of the largest inversion."),
    "Predicted, executed": (
        "executed",
        "What the model expects of a choice, and what the choice really earns.",
    ),
    "Promised, realised": (
        "realise[ds]",
        "What the agent expects as it decides, and the real rewards that follow.",
    ),
    "Optimism": ("optimism", "How much more the model expects than is really earned."),
    "Selection optimism": (
        "selection optimism",
        "The optimism of the chosen plan less that of a random one: the part that search brings.",
    ),
    "Selection luck": (
        "selection luck",
        "How far the model's noise inflated the winning score. All other figures use fresh draws.",
    ),
    "Regret": ("regret(?!@)", "How much more the really best candidate earns than the chosen one."),
    "Regret@k": ("regret@", "What is lost by testing only the model's best k candidates in reality."),
    "Rank agreement": (
        "rank agreement",
        "Whether the two sides order random plans alike: 1 is the same order, and 0 is unrelated.",
    ),
    "Horizon": ("horizon", "How many steps ahead a plan or a value looks."),
    "Terminal value": (
        "terminal value",
        "What the model expects after the horizon. It is kept out of the predicted return.",
    ),
    "Regret within the horizon": (
        "regret within the horizon",
        "The regret if the terminal value counts for nothing.",
    ),
    "Disagreement": (
        "disagreement",
        "The standard deviation of an ensemble's predictions for the chosen plan.",
    ),
    "Lowest member's optimism": ("lowest member", "The optimism of the ensemble member that promises least."),
    "One-step error": (
        "one-step error",
        "The error of a state predicted from a real one, in units of a typical step's change.",
    ),
    "MPC": (
        "MPC",
        "Model-predictive control: search the model for a plan, take its first steps, and search again.",
    ),
    "MMRV": (
        "MMRV",
        "Mean maximum rank violation: the real difference to a candidate's worst misordered rival, "
        "averaged over candidates.",
    ),
    "Pearson, Spearman, Kendall": (
        "Pearson",
        "Correlations of model and real scores, from -1 to 1. The last two use only the order.",
    ),
    "Best of n": (
        "best of n|best n",
        "The real score that you can expect if the model picks among n candidates drawn at random.",
    ),
    "Stationary policy": ("stationary", "One whose choice depends on the state alone, and may be random."),
    "Witness": ("witness", "The pair of policies with the largest inversion that was found."),
    "Distance δ": (
        "δ",
        "The largest total-variation distance between the two sides' next states, over all states "
        "and actions.",
    ),
    "Generic bound": ("generic bound", "The largest gap that any two MDPs at this distance could have."),
    "Safe horizon": (
        "safe horizon",
        "The longest look-ahead at which the generic bound is within the tolerance.",
    ),
    "Incumbent": ("incumbent", "The policy in use, which a new one has to beat."),
    "Logging policy": ("logging", "The policy that made the log."),
    "Robust policy": ("robust", "The best policy in the worst MDP that the log allows."),
    "Markov": ("Markov", "What happens next depends on the present state and action alone."),
}


class Glossary:
    """For one page, read from top to bottom."""

    def __init__(self, audit: str) -> None:
        self._left = dict(_TERMS)
        if audit not in ("mdp", "scores"):  # elsewhere a gap is any difference
            del self._left["Gap"]

    def first_used_in(self, *texts: str) -> list[tuple[str, str]]:
        text = "\n".join(texts)
        places = {
            label: found.start()
            for label, (pattern, _) in self._left.items()
            if (found := re.search(rf"(?im)(?<![\w-])(?:{pattern})(?![a-z])", text))
        }
        new = [(label, self._left.pop(label)[1]) for label in sorted(places, key=places.__getitem__)]
        return new and [*new, *self.first_used_in(*(meaning for _, meaning in new))]
