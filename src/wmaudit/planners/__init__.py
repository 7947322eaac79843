"""Plan spaces and the searches over them."""

from wmaudit.planners.adapters import from_mbrl, from_pytorch_mppi, from_stable_worldmodel
from wmaudit.planners.gradient import GradientAscent
from wmaudit.planners.sampling import CEM, ICEM, MPPI
from wmaudit.planners.tree import PUCT

__all__ = [
    "CEM",
    "ICEM",
    "MPPI",
    "PUCT",
    "GradientAscent",
    "from_mbrl",
    "from_pytorch_mppi",
    "from_stable_worldmodel",
]
