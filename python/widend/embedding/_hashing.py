"""Keys for text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend._errors import MXTypeError, MXValueError


def hash_keys(values: Any) -> NumpyArray[np.int64]:
    """Returns an int64 key for each string, as a NumPy array of the same shape.

    A key is the XXH3-64 hash of the UTF-8 bytes, with seed 0, read as signed. So any language can
    compute it, and it is the same in every process.

    Parameters
    ----------
    values
        Strings or bytes, in a list, a NumPy array or an Arrow array.
    """
    from xxhash import xxh3_64_intdigest

    if getattr(values, "null_count", 0):  # NumPy would give a dictionary's null one of its values.
        values = values.to_pylist()
    items = np.asarray(values, dtype=object)
    flat = items.ravel().tolist()
    try:
        if not {*map(type, flat)} <= {str, bytes}:
            position = next(
                (i for i, item in enumerate(flat) if not isinstance(item, (str, bytes))), None
            )
            if position is not None:
                raise MXTypeError(
                    f"hash_keys: `values` must hold str or bytes, but item {position} is "
                    f"{flat[position]!r:.80}"
                )
        encoded = (item.encode() if isinstance(item, str) else item for item in flat)
        keys = np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(flat))
    except UnicodeEncodeError as error:
        raise MXValueError(f"hash_keys: {error.object!r:.80} has no UTF-8 form") from None
    return keys.view(np.int64).reshape(items.shape)


hash_keys.__module__ = "widend.embedding"
