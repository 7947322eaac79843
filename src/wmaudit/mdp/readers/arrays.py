"""An `.npz` file of arrays."""

from wmaudit.core.archives import read_arrays
from wmaudit.core.errors import InputError
from wmaudit.core.text import listing
from wmaudit.mdp.layouts import from_layout
from wmaudit.mdp.model import MDP

_NPZ_NAMES = {
    "transitions": ("transitions", "P", "T", "Q", "tx_mat"),
    "rewards": ("rewards", "R", "r_mat"),
    "start": ("start", "d0", "d_0", "initial", "initial_state_distrib"),
    "state_indices": ("state_indices", "s_indices"),
    "action_indices": ("action_indices", "a_indices"),
    "states": ("states",),
    "actions": ("actions",),
    "layout": ("layout",),
    "terminal": ("terminal", "terminals", "terminal_mask", "is_terminal"),
}


def read_npz(path: str, layout: str | None) -> MDP:
    held, found = read_arrays(path, {name for names in _NPZ_NAMES.values() for name in names}.__contains__)
    arrays = {
        role: found[name] for role, names in _NPZ_NAMES.items() for name in reversed(names) if name in found
    }
    for role in ("transitions", "rewards"):
        if role not in arrays:
            raise InputError(f"{path} has no array named {role!r}. It holds {listing(held) or 'nothing'}.")
    fields = from_layout(
        path,
        arrays["transitions"],
        arrays["rewards"],
        str(arrays["layout"]) if "layout" in arrays else layout,
        arrays.get("start"),
        (arrays.get("states"), arrays.get("actions")),
        (arrays.get("state_indices"), arrays.get("action_indices")),
        arrays.get("terminal"),
    )
    return MDP(**fields)
