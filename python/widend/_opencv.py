"""Calls of OpenCV, which is imported on first use, made so that they give MXNet's pixels."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend._errors import MXValueError, OutOfMemoryError
from widend._fork_safety import critical_section
from widend._native import _runtime
from widend.base import MXNetError

Pixels = NumpyArray[Any]

NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM = 0, 1, 2, 3, 4, 9, 10
INTERPOLATIONS = (NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM)
UNCHANGED, GRAY, COLOR, IGNORE_ORIENTATION = -1, 0, 1, 128


class MissingOpenCVError(MXNetError, ImportError):
    """OpenCV is needed, and does not import."""


@functools.cache
def _load() -> Any:
    import cv2

    # A child lacks the threads of OpenCV's pool. With 1 in place of 0, it would try to join them.
    os.register_at_fork(after_in_child=lambda: cv2.setNumThreads(0))
    return cv2


@contextlib.contextmanager
def opencv(op: str) -> Iterator[Any]:
    """Gives the module `cv2`, and turns its errors into those of the call `op`."""
    with critical_section():
        try:
            cv2 = _load()
        except ImportError as error:
            raise MissingOpenCVError(
                f"{op}: needs OpenCV: pip install 'widend[image]' ({error})"
            ) from None
        # Intel's routines round otherwise, and MXNet lacked them. The flag is for this thread.
        used_ipp = cv2.ipp.useIPP()
        cv2.ipp.setUseIPP(False)
        try:
            yield cv2
        except cv2.error as error:
            raise MXValueError(f"{op}: OpenCV refused: {str(error).strip()}") from None
        finally:
            cv2.ipp.setUseIPP(used_ipp)


def require_room(op: str, shape: tuple[int, ...], itemsize: int) -> None:
    """NumPy's and OpenCV's memory is outside the budget that guards our own arrays."""
    size = math.prod(shape) * itemsize
    if size > 2**28 and size > _runtime.available_memory():
        raise OutOfMemoryError(f"{op}: an array of shape {shape} does not fit in memory")


def decode(op: str, data: Any, flags: int) -> Pixels:
    """An image file's pixels, in OpenCV's layout."""
    with opencv(op) as cv2:
        pixels: Pixels | None = (
            cv2.imdecode(np.frombuffer(data, "uint8"), flags) if len(data) else None
        )
    if pixels is None:
        raise MXValueError(
            f"{op}: these {len(data)} bytes are not an image, or one that is cut short or damaged"
        )
    return pixels


def is_jpeg(data: Any) -> bool:
    return bytes(data[:2]) == b"\xff\xd8"


def with_channels(op: str, pixels: Pixels, to_rgb: bool) -> Pixels:
    """Decoded pixels as height x width x channels."""
    if pixels.ndim == 2:
        return pixels[..., None]
    if to_rgb:
        with opencv(op) as cv2:
            code = cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA
            pixels = cv2.cvtColor(pixels, code)
    return pixels


def interpolation_for(height: float, width: float, new_height: float, new_width: float) -> int:
    if new_height > height and new_width > width:
        return CUBIC
    return AREA if new_height < height and new_width < width else LINEAR


def short_side_size(height: int, width: int, side: int) -> tuple[int, int]:
    """The width and height with which the shorter side has the length `side`."""
    shorter = max(min(height, width), 1)
    return width * side // shorter, height * side // shorter


def resize(op: str, pixels: Pixels, width: int, height: int, interpolation: int) -> Pixels:
    shape = (height, width, *pixels.shape[2:])
    require_room(op, shape, pixels.itemsize)
    with opencv(op) as cv2:
        resized: Pixels = cv2.resize(pixels, (width, height), interpolation=interpolation)
    return resized.reshape(shape)


def warp(
    op: str, pixels: Pixels, matrix: Pixels, width: int, height: int, interpolation: int, fill: int
) -> Pixels:
    """An affine map, with positions in 32nds of a pixel. OpenCV's own has since become finer."""
    require_room(op, (height, width), 32)
    columns, rows = np.arange(width), np.arange(height)[:, None]
    with opencv(op) as cv2:
        x, y = (
            np.rint(a * columns * 1024).astype("int32")
            + np.rint((b * rows + c) * 1024).astype("int32")
            for a, b, c in cv2.invertAffineTransform(matrix.astype("float32").astype("float64"))
        )
        if interpolation == NEAREST:
            x, y, fractions = (x + 512) >> 10, (y + 512) >> 10, None
        else:
            x, y = (x + 16) >> 5, (y + 16) >> 5
            x, y, fractions = x >> 5, y >> 5, ((y & 31) * 32 + (x & 31)).astype("uint16")
        positions = np.dstack([x, y]).clip(-(2**15), 2**15 - 1).astype("int16")
        method = LINEAR if interpolation == AREA else interpolation
        warped: Pixels = cv2.remap(pixels, positions, fractions, method, borderValue=(fill,) * 4)
    return warped.reshape(height, width, -1)
