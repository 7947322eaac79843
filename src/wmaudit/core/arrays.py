"""Names for the array types in signatures, and an array inside a stored record."""

from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]


def to_numpy(value: Any) -> Array:
    """Converts a value of any library, also a PyTorch tensor that has a gradient or is on another device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value  # NumPy has no such type
    return np.asarray(value)


class _Plain(pydantic.BaseModel):
    """Its type, its shape and its numbers, all exact."""

    dtype: Annotated[str, pydantic.StringConstraints(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]
    shape: list[pydantic.NonNegativeInt]
    values: list[int | float | Literal["NaN", "Infinity", "-Infinity"]]


def _written(array: Array) -> dict[str, Any]:
    values = array.ravel().tolist()
    for place in np.flatnonzero(~np.isfinite(array)):
        values[place] = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[str(values[place])]
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": values}


def _read(given: Any) -> Array:
    if isinstance(given, np.ndarray):
        return given
    plain = _Plain.model_validate(given)
    return np.array(plain.values, dtype=object).astype(plain.dtype).reshape(plain.shape)


StoredArray = Annotated[Array, pydantic.PlainValidator(_read), pydantic.PlainSerializer(_written)]
