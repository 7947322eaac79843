"""Reading archives of arrays, and refusing any file that is too large before memory is spent on it."""

import gzip
import math
import re
import zipfile
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import ZipFile

import numpy as np

from wmaudit.core.arrays import Array
from wmaudit.core.errors import InputError

MOST_BYTES = 4 * 10**9  # unpacked
MOST_ROWS = 50_000_000
MOST_COLUMNS = 10_000
MOST_CELLS = 400_000_000
_MOST_WORKBOOK_BYTES = 10**9
_MOST_SHEET_CELLS = 50_000_000
_CHUNK = 2**24

# What a damaged archive or array header raises.
UNREADABLE = (
    OSError,
    ValueError,
    TypeError,
    EOFError,
    RuntimeError,
    OverflowError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)

ARCHIVES = (".npz", ".h5", ".hdf5")


def require_at_most(name: str | PathLike[str], amount: int, most: int, what: str) -> None:
    if amount > most:
        raise InputError(f"{name} has over {most:,} {what}, which is the limit.")


def check_table(name: str | PathLike[str], rows: int, columns: int) -> None:
    require_at_most(name, rows, MOST_ROWS, "rows")
    require_at_most(name, columns, MOST_COLUMNS, "columns")
    require_at_most(name, rows * columns, MOST_CELLS, "cells")


def unpacked(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def lines_in(path: Path) -> int:
    """Counts the lines of a text file, which may be gzipped. It stops at the first limit passed."""
    require_at_most(path, path.stat().st_size, MOST_BYTES, "bytes")
    lines = size = 0
    try:
        with unpacked(path) as file:
            while chunk := file.read(_CHUNK):
                size += len(chunk)
                lines += chunk.count(b"\n") or chunk.count(b"\r")
                require_at_most(path, size, MOST_BYTES, "bytes when unpacked")
                require_at_most(path, lines - 1, MOST_ROWS, "rows")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"Cannot unpack {path}: {error}") from None
    return lines


def check_dense(name: str, shape: tuple[int, ...], item_bytes: int = 8) -> None:
    if (size := math.prod(shape) * max(item_bytes, 8)) > MOST_BYTES:
        raise InputError(
            f"{name}: a dense array of shape {shape} takes {size / 1e9:,.1f} GB, and the limit is "
            f"{MOST_BYTES / 1e9:g} GB."
        )


def read_npy(file: IO[bytes], name: str) -> np.ndarray:
    """Reads an array after checking its size: NumPy would allocate whatever the header asks for."""
    is_first = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, _, kind = header(file)
    check_dense(name, shape, kind.itemsize)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def check_workbook(path: Path) -> None:
    """Refuses too large a sheet. It is held as one block, so one far stray cell can exhaust memory."""
    if not zipfile.is_zipfile(path):  # .xls, whose sheets are small
        return
    with zipfile.ZipFile(path) as book:
        size = sum(member.file_size for member in book.infolist())
        require_at_most(path, size, _MOST_WORKBOOK_BYTES, "bytes when unpacked")
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, book.namelist()):
            with book.open(name) as sheet:
                text = sheet.read(4096)
                declared = re.findall(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"', text)
                if declared and _area(declared) <= _MOST_SHEET_CELLS:
                    continue
                # The declared range also counts cells that are only coloured.
                filled = re.findall(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>', text + sheet.read())
            if _area(filled) > _MOST_SHEET_CELLS:
                raise InputError(
                    f"{path} has a sheet that spans {_area(filled):,} cells, and the limit is "
                    f"{_MOST_SHEET_CELLS:,}. Look for a stray cell, or save the table as CSV."
                )


def _area(cells: list[tuple[bytes, bytes]]) -> int:
    letters = max((column for column, _ in cells), key=lambda column: (len(column), column), default=b"")
    width: int = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
    return width * max((int(row) for _, row in cells), default=0)


def read_arrays(path: str, is_wanted: Callable[[str], bool]) -> tuple[list[str], dict[str, Array]]:
    """Returns the names of all, and the arrays that are wanted."""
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
