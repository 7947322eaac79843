"""The forms that a model may take. To the planner audit, each is a scorer of plans."""

from wmaudit.models.adapters import Rewired, from_mbrl, from_pytorch_mppi, from_stable_worldmodel
from wmaudit.models.forms import Ensemble, JaxModel, LatentModel, TorchModel

__all__ = [
    "Ensemble",
    "JaxModel",
    "LatentModel",
    "Rewired",
    "TorchModel",
    "from_mbrl",
    "from_pytorch_mppi",
    "from_stable_worldmodel",
]
