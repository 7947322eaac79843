"""Named arrays from an .npz or HDF5 file."""

from collections.abc import Callable
from zipfile import ZipFile

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError
from wmaudit.core.sizes import UNREADABLE, check_dense, read_npy

SUFFIXES = (".npz", ".h5", ".hdf5")


def read_arrays(path: str, is_wanted: Callable[[str], bool]) -> tuple[list[str], dict[str, Array]]:
    """The names of all, and the arrays that are wanted."""
    is_npz = path.lower().endswith(".npz")
    try:
        return (_from_npz if is_npz else _from_hdf5)(path, is_wanted)
    except InputError:
        raise
    except (*UNREADABLE, KeyError) as error:
        kind = ".npz" if is_npz else "HDF5"
        raise InputError(f"Cannot read {path} as an {kind} file of plain arrays: {error}") from None


def _from_npz(path: str, is_wanted: Callable[[str], bool]) -> tuple[list[str], dict[str, Array]]:
    with ZipFile(path) as archive:
        held, arrays = [name.removesuffix(".npy") for name in archive.namelist()], {}
        for name in filter(is_wanted, held):
            with archive.open(f"{name}.npy") as file:
                arrays[name] = read_npy(file, f"{path}, {name}")
    return held, arrays


def _from_hdf5(path: str, is_wanted: Callable[[str], bool]) -> tuple[list[str], dict[str, Array]]:
    try:
        import h5py
    except ImportError:
        raise InputError(f"Reading {path} needs `pip install 'wmaudit[hdf5]'`.") from None
    with h5py.File(path, "r") as file:
        found: dict[str, h5py.Dataset] = {}
        file.visititems(
            lambda name, item: found.update({name: item}) if isinstance(item, h5py.Dataset) else None
        )
        wanted = {name: item for name, item in found.items() if is_wanted(name)}
        for name, item in wanted.items():
            check_dense(f"{path}, {name}", item.shape or (), item.dtype.itemsize)
            if item.external or item.is_virtual:
                raise InputError(f"{path} keeps {name} in another file, which is not read.")
        return list(found), {
            name: (item.asstr() if h5py.check_string_dtype(item.dtype) else item)[()]
            for name, item in wanted.items()
        }
