"""Evaluating and optimising policies. Each result carries an error bound from its Bellman residual."""

from wmaudit.mdp.solving.evaluation import Evaluation, blend
from wmaudit.mdp.solving.optimum import Extremes, Optimum, extremes, maximise

__all__ = ["Evaluation", "Extremes", "Optimum", "blend", "extremes", "maximise"]
