"""The operators of `nd.image`."""

import colorsys

import numpy as np

from support.op_table.rows import ALL, FLOATS, Holds, Op, Sample
from support.op_table.sizes import NARROW, WIDE, Block, Long, Rows

LUMA = np.array([0.299, 0.587, 0.114])
PRINCIPAL_COLORS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
) * [55.46, 4.794, 1.148]


def cubic(d):
    return np.where(d < 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)


KERNELS = {1: (1, lambda d: 1 - d), 2: (2, cubic), 4: (4, lambda d: np.sinc(d) * np.sinc(d / 4))}


def interpolation(points, n, interp=1):
    """The matrix that samples a line of n pixels, whose edges repeat."""
    radius, kernel = KERNELS[interp]
    taps = np.floor(points).astype(int)[:, None] + np.arange(1 - radius, radius + 1)
    weights, matrix = kernel(abs(taps - points[:, None])), np.zeros((len(points), n))
    rows = np.arange(len(points))[:, None]
    np.add.at(matrix, (rows, taps.clip(0, n - 1)), weights / weights.sum(1, keepdims=True))
    return matrix


def centers(n, m):
    return (np.arange(m) + 0.5) * n / m - 0.5


def resizing(n, m, interp, shrinks):
    starts = np.arange(m) * (1 / (m / n))
    if interp == 0:
        return np.eye(n)[starts.astype(int)]
    if interp != 3:
        return interpolation(centers(n, m), n, interp)
    if shrinks:
        return np.eye(n).repeat(m, 0).reshape(m, n, n).mean(1)
    beyond = np.arange(1, m + 1) - (np.floor(starts) + 1) * (m / n)
    return interpolation(np.floor(starts) + np.where(beyond < 1 - 1e-9, beyond.clip(0), 0), n)


def resize(x, size, keep_ratio=False, interp=1):
    height, width = x.shape[-3:-1]
    if isinstance(size, int):
        shorter = min(height, width)
        size = (width * size // shorter, height * size // shorter) if keep_ratio else (size, size)
    shrinks = size[0] <= width and size[1] <= height
    down, across = (
        resizing(n, m, interp, shrinks) for n, m in [(height, size[1]), (width, size[0])]
    )
    return np.einsum("ih,jw,...hwc->...ijc", down, across, x, optimize=True)


def normalize(x, mean=0, std=1):
    return (x - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))


def as_pixels(y, x):
    """Integers are taken to be uint8."""
    return y if x.dtype.kind == "f" else np.floor(y.clip(0, 255) + 1e-6)


def grey(x):
    return x if x.shape[-1] == 1 else (x @ LUMA)[..., None]


def contrast(x, factor):
    return factor * x + (1 - factor) * grey(x).mean((-3, -2), keepdims=True)


def hue(x, factor):
    def turned(pixel):
        low, spread = pixel.min(), np.ptp(pixel) or 1
        h, s, v = colorsys.rgb_to_hsv(*(pixel - low) / spread)
        return low + spread * np.array(colorsys.hsv_to_rgb((h + factor) % 1, s, v))

    return x if x.shape[-1] == 1 else np.apply_along_axis(turned, -1, x)


def relit(x, alpha):
    return as_pixels(x + (PRINCIPAL_COLORS @ alpha if x.shape[-1] == 3 else 0), x)


def randomly_lit(x, alpha_std=0.05):
    def test(y):
        shifts = (y.astype("float64") - x).reshape(-1, 3)
        return np.ptp(shifts, 0).max() < 0.3 and abs(shifts).max() < 200 * alpha_std

    return Holds(x.shape, test)


def jittered(x, brightness, **_):
    """The rows give the other three so little reach that the result is nearly a multiple."""

    def test(y):
        y = y.astype("float64")
        factor = y.sum() / x.sum()
        return abs(factor - 1) < brightness + 0.01 and np.allclose(y, factor * x, 0.03, 0.03)

    return Holds(x.shape, test)


IMAGE, BATCH = (4, 5, 3), (2, 3, 4, 3)
NO_IMAGE = (Sample((4, 5)), "3 or more axes")
# MXNet's gradients for these are missing, or are those of a copy.
PIXELS = {"mxnet_gradient": False, "mxnet_dtypes": ("float32",)}
COLORS = {**PIXELS, "dtypes": (*FLOATS, "uint8"), "within": (0, 255)}
DRAWN = {**PIXELS, "random": True, "differentiable": False}
SLIGHT = {"brightness": 0.5, "contrast": 0.001, "saturation": 0.001, "hue": 0.0001}


def adjustment_row(name, change, *, mxnet=True, long=(1, NARROW, 1), gib=None, **options):
    """Its ranges hold one factor; the unit tests check the draws."""

    def fixed(factor):
        return {"min_factor": factor, "max_factor": factor}

    return Op(
        f"image.random_{name}",
        lambda x, min_factor, max_factor: as_pixels(change(x, min_factor), x),
        [
            Sample(IMAGE, **fixed(0.3), mxnet=mxnet),
            Sample((2, 3, 1), **fixed(0.5), mxnet=name != "hue"),
            Sample(BATCH, **fixed(1.6), mxnet=False),
        ],
        [
            (Sample(IMAGE, min_factor=2, max_factor=1), "`min_factor` 2.* is above"),
            (Sample(IMAGE, min_factor=0, max_factor=np.inf), "must be finite"),
        ],
        large=[Rows((2, 3, 83, 3), **fixed(0.3)), Long(long, **fixed(0.3), gib=gib)],
        **COLORS,
        **options,
    )


def flip_rows(name, axis):
    def either(x):
        return Holds(x.shape, lambda y: any((y == z).all() for z in (x, np.flip(x, axis))))

    shared = {
        # MXNet does not write the middle of an odd extent.
        "samples": [Sample((4, 6, 3)), Sample((3, 5, 1), mxnet=False), Sample(BATCH, mxnet=False)],
        "errors": [NO_IMAGE],
        "dtypes": ALL,
        "large": [Rows((2, 3, 83, 3)), Long((1, WIDE, 1) if axis == -2 else (WIDE, 1, 1))],
    }
    yield Op(f"image.flip_{name}", lambda x: np.flip(x, axis), **shared, **PIXELS)
    yield Op(f"image.random_flip_{name}", either, **shared, **DRAWN)


OPS = [
    Op(
        "image.to_tensor",
        lambda x: np.moveaxis(x, -1, -3) / 255,
        [Sample(IMAGE), Sample((0, 2, 3), mxnet=False), Sample(BATCH)],
        [NO_IMAGE],
        result_dtype="float32",
        large=[Long((1, WIDE, 1), gradient=lambda x, y, dy: np.moveaxis(dy, -3, -1) / 255)],
        differentiable=False,  # Its result is too coarse for finite differences.
        dtypes=(*FLOATS, "uint8"),
        mxnet_dtypes=("uint8",),
    ),
    Op(
        "image.normalize",
        normalize,
        [
            Sample((3, 4, 5), mean=(1, 2, 3), std=(2, 0.5, 4)),
            Sample((2, 4, 5), mxnet=False),
            Sample((2, 3, 2, 2), mean=0.5, std=(1, 2, 3)),
        ],
        [(Sample((3, 2, 2), std=(1, 2)), "`std` has 2 entries")],
        promotion="real",
        large=[Rows((2, 3, 2, 83), mean=(1, 2, 3), std=2), Long((1, 1, WIDE), mean=1, std=2)],
    ),
    Op(
        "image.crop",
        lambda data, x, y, width, height: data[..., y : y + height, x : x + width, :],
        [Sample(IMAGE, x=1, y=2, width=3, height=2), Sample(BATCH, x=0, y=0, width=4, height=3)],
        [(Sample(IMAGE, x=3, y=0, width=3, height=1), "width 3 from position 3 .* of 5")],
        dtypes=ALL,
        large=[
            Rows((2, 3, 83, 3), x=80, y=1, width=2, height=2),
            Long((2, WIDE, 1), x=0, y=1, width=WIDE, height=1),
        ],
    ),
    Op(
        "image.resize",
        resize,
        [
            *(
                Sample((7, 9, 3), size=size, interp=interp)
                for interp in range(5)
                for size in [(4, 3), (20, 11), (5, 12)]
            ),
            Sample((1, 1, 2), size=3, interp=4, mxnet=False),
            Sample(BATCH, size=5, keep_ratio=True),
        ],
        [
            (Sample(IMAGE, size=(0, 2)), r"positive numbers, not \(0, 2\)"),
            (Sample(IMAGE, size=2, interp=9), "0 to 4, not 9"),
            (Sample((0, 2, 3), size=2), "no pixels"),
        ],
        dtypes=FLOATS,
        slack=2,
        large=[
            Rows((2, 3, 83, 3), size=(5, 2), interp=2),
            Long((1, Block(6), 1), size=(Block(3), 1), backward=False),
        ],
        **PIXELS,
    ),
    *flip_rows("left_right", -2),
    *flip_rows("top_bottom", -3),
    adjustment_row("brightness", np.multiply),
    # Each image, here of one pixel, has its mean in float64.
    adjustment_row("contrast", contrast, long=(NARROW, 1, 1, 1), gib=48),
    adjustment_row("saturation", lambda x, f: f * x + (1 - f) * grey(x), mxnet=False),
    adjustment_row("hue", hue, twice=False),
    Op(
        "image.random_color_jitter",
        jittered,
        [Sample(IMAGE, **SLIGHT)],
        [(Sample((2, 2, 4), **SLIGHT), "1 or 3 channels")],
        dtypes=FLOATS,
        positive=True,
        large=[
            Rows((2, 3, 83, 3), **SLIGHT, gib=24),
            Long((1, NARROW, 1), **SLIGHT, gib=24),
        ],
        **DRAWN,
    ),
    Op(
        "image.adjust_lighting",
        relit,
        [
            Sample(IMAGE, alpha=(0.5, -2, 3)),
            Sample((2, 3, 1), alpha=(1, 1, 1), mxnet=False),
            Sample(BATCH, alpha=(-1, 0, 1), mxnet=False),
        ],
        [(Sample(IMAGE, alpha=(1, 2)), "3 entries, not 2")],
        large=[Rows((2, 3, 83, 3), alpha=(0.5, -2, 3)), Long((1, NARROW, 3), alpha=(0.5, -2, 3))],
        **COLORS,
    ),
    Op(
        "image.random_lighting",
        randomly_lit,
        [Sample(IMAGE), Sample(IMAGE, alpha_std=0.1)],
        [(Sample(IMAGE, alpha_std=-1), "at least 0, not -1")],
        dtypes=FLOATS,
        large=[Rows((2, 3, 83, 3)), Long((3, NARROW, 1))],
        **DRAWN,
    ),
]
