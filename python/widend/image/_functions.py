"""Decoding, resizing, cropping and rotating images."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from widend import _arguments, _opencv, autograd, nd
from widend._arguments import Path
from widend._errors import MXTypeError, MXValueError, error_prefix, file_errors
from widend.io._base import at_least
from widend.nd import NDArray

Size = Sequence[int]
Rectangle = tuple[int, int, int, int]

_RESIZED_BY_OPENCV = (np.uint8, np.float32, np.float64)
_BORDERS: dict[int, Any] = {1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}


def height_and_width(op: str, src: Any) -> tuple[int, int]:
    if not isinstance(src, NDArray):
        raise MXTypeError(f"{op}: `src` must be an NDArray, not {type(src).__name__}")
    if src.ndim not in (2, 3) or not src.size:
        raise MXValueError(f"{op}: `src` must be height x width x channels, not {src.shape}")
    return src.shape[0], src.shape[1]


def as_float(src: NDArray) -> NDArray:
    return src.astype("float32") if np.dtype(src.dtype).kind in "biu" else src


def like(src: NDArray, values: Any) -> Any:
    """Numbers that are to be combined with `src`."""
    return values if _arguments.is_number(values) else nd.array(values, src.context, src.dtype)


def _pair(op: str, size: Any) -> tuple[int, int]:
    with error_prefix(f"{op}: `size` must be a width and a height, not {size}:"):
        width, height = size
    return at_least(1, width, op, "size"), at_least(1, height, op, "size")


def _into(out: NDArray | None, result: NDArray) -> NDArray:
    return result if out is None else nd.identity(result, out=out)


def _decoded(op: str, data: Any, flag: int, to_rgb: bool, out: NDArray | None) -> NDArray:
    flags = _opencv.COLOR if at_least(0, flag, op, "flag") else _opencv.GRAY
    # MXNet turns a camera's JPEG upright, but not one that starts with a JFIF header.
    if not _opencv.is_jpeg(data) or data[6:10] == b"JFIF":
        flags |= _opencv.IGNORE_ORIENTATION
    pixels = _opencv.decode(op, data, flags)
    return _into(out, nd.from_numpy(_opencv.with_channels(op, pixels, to_rgb)))


def imread(
    filename: Path, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None
) -> NDArray:
    """Returns the image in the file `filename`. `flag`, `to_rgb` and `out` are as in `imdecode`."""
    path = _arguments.checked_path(filename, "imread: `filename`:")
    with file_errors("imread", path), open(path, "rb") as file:
        return _decoded(f"imread: {path}", file.read(), flag, to_rgb, out)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """Returns an image as uint8, of height x width x channels.

    Parameters
    ----------
    buf
        An image file's bytes, or an array of them.
    flag
        1 for three channels, and 0 for one of grey.
    to_rgb
        Whether the channels are in RGB order, and not in OpenCV's BGR.
    out
        An array that receives the result.
    """
    if isinstance(buf, (NDArray, np.ndarray)):
        buf = np.asarray(buf).tobytes()
    if not isinstance(buf, (bytes, bytearray, memoryview)):
        raise MXValueError(f"imdecode: `buf` must be bytes or an array, not {type(buf).__name__}")
    return _decoded("imdecode", buf, flag, to_rgb, out)


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    """OpenCV's number for `interp`. `sizes` are the old height and width, and the new ones."""
    if interp not in _opencv.INTERPOLATIONS:
        raise MXValueError(f"`interp` must be 0 to 4, 9 or 10, not {interp!r}")
    if interp == _opencv.BY_SIZE:
        return _opencv.interpolation_for(*sizes) if sizes else _opencv.CUBIC
    return random.randint(0, _opencv.LANCZOS) if interp == _opencv.AT_RANDOM else int(interp)


def imresize(src: NDArray, w: int, h: int, interp: int = 1, out: NDArray | None = None) -> NDArray:
    """Returns the image `src` with the width `w` and the height `h`, in `out` if that is given.

    `interp` is 0 for nearest, 1 for bilinear, 2 for bicubic, 3 for by area, and 4 for Lanczos. 9
    takes bicubic to enlarge and area to shrink, and 10 takes any of the five at random.
    """
    op = "imresize"
    w, h = at_least(1, w, op, "w"), at_least(1, h, op, "h")
    method = _get_interp_method(interp, (*height_and_width(op, src), h, w))
    needs_gradient = autograd.is_recording() and src._is_tracked
    planes = src.reshape((*src.shape[:2], -1))
    by_opencv = src.dtype in _RESIZED_BY_OPENCV and planes.shape[2] <= 4
    if by_opencv and src.context.device_type == "cpu" and not needs_gradient:
        resized = nd.from_numpy(_opencv.resize(op, np.asarray(src), w, h, method))
        return _into(out, resized.as_in_context(src.context))
    return _into(
        out, nd.image.resize(planes, (w, h), interp=method).reshape((h, w, *src.shape[2:]))
    )


def copyMakeBorder(
    src: NDArray,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Any = (),
    out: NDArray | None = None,
) -> NDArray:
    """Returns the image `src` with `top` and `bot` more rows, and `left` and `right` more columns.

    The border's `type` is 0 for a constant, 1 to repeat the edge, 2 to mirror with the edge, 3 to
    wrap around, and 4 to mirror without the edge. The constant is `value`, or `values` with one
    for each channel. `out` is an array that receives the result.
    """
    op = "copyMakeBorder"
    height, width = height_and_width(op, src)
    sides = {"top": top, "bot": bot, "left": left, "right": right}
    top, bot, left, right = (at_least(0, side, op, name) for name, side in sides.items())
    if type != 0 and type not in _BORDERS:
        raise MXValueError(f"{op}: `type` must be 0 to 4, not {type!r}")
    result = nd.empty(
        (top + height + bot, left + width + right, *src.shape[2:]), src.context, src.dtype
    )
    if type:
        for axis, ends in enumerate([(top, bot), (left, right)]):
            positions = np.pad(np.arange(src.shape[axis]), ends, _BORDERS[type])
            src = nd.take(src, nd.array(positions, src.context, "int64"), axis)
        return _into(out, src)
    channels = math.prod(src.shape[2:])
    with error_prefix(f"{op}: `value` or `values`"):
        given = _arguments.numbers(values) or _arguments.numbers(value) * channels
    color = np.array((given + [0] * channels)[:channels])
    result[:] = like(src, np.rint(color) if np.dtype(src.dtype).kind in "iu" else color)
    result[top : top + height, left : left + width] = src
    return _into(out, result)


def scale_down(src_size: Size, size: Size) -> tuple[int, int]:
    """Returns the width and height `size`, shrunk in proportion until they fit into `src_size`."""
    width, height = map(float, size)
    if height > src_size[1]:
        width, height = width * src_size[1] / height, src_size[1]
    if width > src_size[0]:
        width, height = src_size[0], height * src_size[0] / width
    return int(width), int(height)


def resize_short(src: NDArray, size: int, interp: int = 2) -> NDArray:
    """Returns the image `src` resized by `interp`, so that its shorter side is `size`."""
    op = "resize_short"
    side = at_least(1, size, op, "size")
    return imresize(src, *_opencv.short_side_size(*height_and_width(op, src), side), interp)


def fixed_crop(
    src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2
) -> NDArray:
    """Returns `w` columns from `x0` and `h` rows from `y0` of the image `src`, as far as it goes.

    With a `size`, as (width, height), they are resized to it by `interp`.
    """
    op = "fixed_crop"
    height, width = height_and_width(op, src)
    with error_prefix(f"{op}: each of `x0`, `y0`, `w` and `h`"):
        x0, y0, w, h = map(_arguments.integer, (x0, y0, w, h))
    if not (0 <= x0 < width and 0 <= y0 < height and min(w, h) > 0):
        raise MXValueError(
            f"{op}: a crop of width {w} and height {h} at ({x0}, {y0}) does not begin within an "
            f"image of width {width} and height {height}"
        )
    w, h = min(w, width - x0), min(h, height - y0)
    crop = nd.slice(src, (y0, x0), (y0 + h, x0 + w))
    return (
        crop
        if size is None or _pair(op, size) == (w, h)
        else imresize(crop, size[0], size[1], interp)
    )


def _crop(
    op: str, src: NDArray, size: Size, interp: int, at_random: bool
) -> tuple[NDArray, Rectangle]:
    height, width = height_and_width(op, src)
    w, h = (max(side, 1) for side in scale_down((width, height), _pair(op, size)))
    x0, y0 = (
        random.randint(0, room) if at_random else room // 2 for room in (width - w, height - h)
    )
    return fixed_crop(src, x0, y0, w, h, size, interp), (x0, y0, w, h)


def random_crop(src: NDArray, size: Size, interp: int = 2) -> tuple[NDArray, Rectangle]:
    """Returns a crop of `size`, as (width, height), from anywhere in `src`, and its (x, y, w, h).

    From an image that is too small it takes a crop of that shape, and enlarges it by `interp`.
    """
    return _crop("random_crop", src, size, interp, True)


def center_crop(src: NDArray, size: Size, interp: int = 2) -> tuple[NDArray, Rectangle]:
    """As `random_crop` of `src`, `size` and `interp`, but from the image's middle."""
    return _crop("center_crop", src, size, interp, False)


def random_size_crop(
    src: NDArray,
    size: Size,
    area: Any,
    ratio: Sequence[float],
    interp: int = 2,
    *,
    min_area: float | None = None,
) -> tuple[NDArray, Rectangle]:
    """Returns a random crop of `src`, resized to `size` by `interp`, and its (x, y, w, h).

    `area` is the range of its fraction of the image, or the least, which is also called
    `min_area`. `ratio` is the range of its width over its height. After ten crops that do not fit
    it gives `center_crop`.
    """
    height, width = height_and_width("random_size_crop", src)
    area = area if min_area is None else min_area
    with error_prefix(f"random_size_crop: `area` {area} and `ratio` {ratio} must be ranges:"):
        least, most = (area, 1.0) if _arguments.is_number(area) else area
        narrowest, widest = map(math.log, ratio)
        for _ in range(10):
            pixels = random.uniform(least, most) * (height * width)
            shape = math.exp(random.uniform(narrowest, widest))
            w, h = round(math.sqrt(pixels * shape)), round(math.sqrt(pixels / shape))
            if 0 < w <= width and 0 < h <= height:
                x0, y0 = random.randint(0, width - w), random.randint(0, height - h)
                return fixed_crop(src, x0, y0, w, h, size, interp), (x0, y0, w, h)
    return center_crop(src, size, interp)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """Returns (`src` - `mean`) / `std` as floats, in a new array. Either may be None."""
    if isinstance(src, np.ndarray):
        return color_normalize(nd.array(src, dtype=src.dtype), mean, std).asnumpy()
    src = as_float(src)
    centered = nd.subtract(src, like(src, 0 if mean is None else mean))
    result: NDArray = centered if std is None else centered / like(src, std)
    return result


def imrotate(
    src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """Returns images turned anticlockwise about their centres, with zeros where nothing lands.

    Parameters
    ----------
    src
        Floats: an image of channels x height x width, or a batch of them.
    rotation_degrees
        The angle, or for a batch an array with one for each image.
    zoom_in
        Whether the image is enlarged until it fills the result.
    zoom_out
        Whether the image is shrunk until all of it shows.
    """
    if zoom_in and zoom_out:
        raise MXValueError("imrotate: only one of `zoom_in` and `zoom_out` may be true")
    if not isinstance(src, NDArray) or np.dtype(src.dtype).kind in "biu":
        kind = np.dtype(src.dtype) if isinstance(src, NDArray) else type(src).__name__
        raise MXTypeError(f"imrotate: `src` must be an NDArray of floats, not {kind}")
    if src.ndim not in (3, 4) or not src.size:
        raise MXValueError(f"imrotate: `src` must be an image or a batch, not of shape {src.shape}")
    if src.ndim == 3 and not _arguments.is_number(rotation_degrees):
        raise MXTypeError("imrotate: for one image, `rotation_degrees` must be a number")
    images = src if src.ndim == 4 else src.expand_dims(0)
    count, _, height, width = images.shape
    if _arguments.is_number(rotation_degrees):
        rotation_degrees = [rotation_degrees] * count
    angles = nd.radians(nd.array(rotation_degrees, src.context, "float32").reshape((-1, 1, 1, 1)))
    if len(angles) != count:
        raise MXValueError(
            f"imrotate: `rotation_degrees` has {len(angles)} angles for {count} images"
        )
    cos, sin = nd.cos(angles), nd.sin(angles)
    if zoom_in or zoom_out:
        growth = abs(cos) + abs(sin) * max(height / width, width / height)
        cos, sin = (cos * growth, sin * growth) if zoom_out else (cos / growth, sin / growth)
    half_x, half_y = (width - 1) / 2, (height - 1) / 2
    x = nd.arange(width, ctx=src.context) - half_x
    y = nd.arange(height, ctx=src.context).reshape((-1, 1)) - half_y
    grid = nd.concat(
        (x * cos - y * sin) / (half_x or 1), (x * sin + y * cos) / (half_y or 1), dim=1
    )
    return nd.BilinearSampler(images, grid.astype(src.dtype, copy=False)).reshape(src.shape)


def random_rotate(
    src: NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """As `imrotate` of `src`, `zoom_in` and `zoom_out`, by angles drawn within `angle_limits`."""
    with error_prefix(f"random_rotate: `angle_limits` must be two angles, not {angle_limits}:"):
        low, high = angle_limits
        angles = np.random.uniform(low, high, len(src) if np.ndim(src) == 4 else None)
    return imrotate(src, angles, zoom_in, zoom_out)
