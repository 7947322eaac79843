"""Plan spaces and the searches over them."""

from wmaudit.planners.adapters import from_mbrl, from_pytorch_mppi, from_stable_worldmodel
from wmaudit.planners.cem import CEM, ICEM
from wmaudit.planners.gradient import GradientAscent
from wmaudit.planners.mppi import MPPI

__all__ = [
    "CEM",
    "ICEM",
    "MPPI",
    "GradientAscent",
    "from_mbrl",
    "from_pytorch_mppi",
    "from_stable_worldmodel",
]
