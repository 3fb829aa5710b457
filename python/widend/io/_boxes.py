"""Objects in images: rows of a class, a box as fractions of the image, and any further values.

A box, and a window on an image, is (left, top, right, bottom).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend._errors import MXValueError

Table = NumpyArray[Any]


def objects_of(op: str, label: Table) -> Table:
    """A view of the objects in a flat label, which starts with its header's and rows' lengths."""
    header, width = label[:2].tolist() if label.size >= 2 else (0, 0)
    if not (2 <= header <= label.size and width >= 5 and header % 1 == width % 1 == 0) or (
        (label.size - header) % width
    ):
        raise MXValueError(
            f"{op}: a label must have its header's length, an object's length, the rest of the "
            f"header and whole objects of 5 or more values, but one of {label.size} values starts "
            f"with {label[:4].tolist()}"
        )
    return label[int(header) :].reshape(-1, int(width))


def areas(boxes: Table) -> Table:
    sides: Table = (boxes[:, 2:] - boxes[:, :2]).clip(0)
    return sides[:, 0] * sides[:, 1]


def overlaps(objects: Table, window: Sequence[float]) -> Table:
    """The area that each object has within the window."""
    return areas(objects[:, 1:5].clip(np.tile(window[:2], 2), np.tile(window[2:], 2)))


def coverages(objects: Table, window: Sequence[float]) -> Table:
    """The fraction of each object that is within the window."""
    fractions: Table = overlaps(objects, window) / areas(objects[:, 1:5]).clip(1e-30)
    return fractions


def seen_through(objects: Table, window: Sequence[float]) -> Table:
    """The objects with their boxes as fractions of the window, and cut to it."""
    left, top, right, bottom = window
    moved = objects.astype(np.result_type(objects, "float32"))
    boxes = (objects[:, 1:5] - [left, top] * 2) / ([right - left, bottom - top] * 2)
    moved[:, 1:5] = boxes.clip(0, 1)
    return moved


def mirrored(objects: Table) -> Table:
    flipped = objects.copy()
    flipped[:, 1], flipped[:, 3] = 1 - objects[:, 3], 1 - objects[:, 1]
    return flipped
