"""An `.npz` file of arrays."""

from zipfile import ZipFile

from wmaudit.core.errors import InputError
from wmaudit.core.sizes import UNREADABLE, read_npy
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
}


def read_npz(path: str, layout: str | None) -> MDP:
    try:
        with ZipFile(path) as archive:
            held = [name.removesuffix(".npy") for name in archive.namelist()]
            arrays = {}
            for role, known in _NPZ_NAMES.items():
                for name in [name for name in known if f"{name}.npy" in archive.namelist()][:1]:
                    with archive.open(f"{name}.npy") as file:
                        arrays[role] = read_npy(file, f"{path}, {name}")
    except InputError:
        raise
    except UNREADABLE as error:
        raise InputError(f"Cannot read {path} as an .npz file of plain arrays: {error}") from None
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
    )
    return MDP(**fields)
