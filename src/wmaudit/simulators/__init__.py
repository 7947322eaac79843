"""References: what a plan really earns."""

from wmaudit.simulators.forms import Environment
from wmaudit.simulators.functions import FunctionSimulator

__all__ = ["Environment", "FunctionSimulator"]
