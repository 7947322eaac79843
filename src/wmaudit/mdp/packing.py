"""Tables of doubles as text. Written out digit by digit, they would take most of a report's size and time."""

import base64
import math
import zlib

import numpy as np

from wmaudit.mdp.tables import Floats


def packed(table: Floats) -> str:
    """zlib is there for its checksum: doubles hardly compress."""
    return base64.b64encode(zlib.compress(table.astype("<f8").tobytes(), 0)).decode()


def unpacked(text: str, *shape: int) -> Floats:
    reader, size = zlib.decompressobj(), 8 * math.prod(shape)
    try:
        data = reader.decompress(base64.b64decode(text, validate=True), size + 1)
    except zlib.error as error:
        raise ValueError(f"a table of the certificate cannot be read: {error}") from None
    if len(data) != size or not reader.eof or not np.isfinite(table := np.frombuffer(data, "<f8")).all():
        raise ValueError(f"a table of the certificate does not hold {size // 8:,} finite numbers")
    return table.reshape(shape)
