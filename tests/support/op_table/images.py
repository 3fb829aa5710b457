"""Convolution, pooling and the other operators on images."""

import itertools
import math

import numpy as np

from support.op_table.rows import FLOATS, Op, Sample, ids
from support.op_table.sizes import (
    MARKS,
    NARROW,
    Block,
    Long,
    Program,
    Rows,
    edges,
    numbered,
    with_gradient,
)

IMAGE = {"dtypes": FLOATS, "mxnet_dtypes": ("float32", "float64"), "slack": 8}


def geometry(size, kernel, stride=None, dilate=None, pad=None):
    """The positions along each axis, and for each tap its slice of the padded image."""
    rank = len(kernel)
    stride, dilate, pad = (
        np.array(x or [usual] * rank) for x, usual in ((stride, 1), (dilate, 1), (pad, 0))
    )
    positions = (size + 2 * pad - dilate * (np.array(kernel) - 1) - 1) // stride + 1
    taps = [
        (..., *map(slice, tap * dilate, tap * dilate + positions * stride, stride))
        for tap in np.ndindex(*kernel)
    ]
    return tuple(positions), taps, pad


def windows(x, **params):
    """As (samples, channels, taps, *positions)."""
    _, taps, pad = geometry(x.shape[2:], **params)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    return np.stack([padded[tap] for tap in taps], 2)


def im2col(x, **params):
    each = windows(x, **params)
    return each.reshape(len(x), math.prod(each.shape[1:3]), math.prod(each.shape[3:]))


def col2im(columns, output_size, **params):
    positions, taps, pad = geometry(output_size, **params)
    each = columns.reshape(len(columns), columns.shape[1] // len(taps), len(taps), *positions)
    padded = np.zeros((*each.shape[:2], *(output_size + 2 * pad)))
    for i, tap in enumerate(taps):
        padded[tap] += each[:, :, i]
    return padded[(..., *map(slice, pad, pad + output_size))]


def with_bias(y, bias):
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def convolution(x, w, bias=None, *, num_filter, num_group=1, no_bias=False, layout=None, **params):
    if layout == "NHWC":
        x, w = np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1)
        return np.moveaxis(convolution(x, w, bias, num_filter=num_filter, **params), 1, -1)
    positions = geometry(x.shape[2:], **params)[0]
    columns = im2col(x, **params).reshape(len(x), num_group, w[0].size, math.prod(positions))
    y = w.reshape(num_group, -1, w[0].size) @ columns
    return with_bias(y.reshape(len(x), num_filter, *positions), bias)


def deconvolution(
    x, w, bias=None, *, num_filter, num_group=1, no_bias=True, adj=0, target_shape=None, **params
):
    stride, dilate, pad = (
        np.array(params.get(k, v)) for k, v in (("stride", 1), ("dilate", 1), ("pad", 0))
    )
    whole = stride * (np.array(x.shape[2:]) - 1) + dilate * (np.array(params["kernel"]) - 1) + 1
    size = target_shape or tuple(whole - 2 * pad + adj)
    if target_shape:
        params["pad"] = tuple((whole - target_shape + 1) // 2)
    rows, positions = len(w) // num_group, math.prod(x.shape[2:])
    columns = w.reshape(num_group, rows, -1).swapaxes(1, 2) @ x.reshape(
        len(x), num_group, rows, positions
    )
    return with_bias(
        col2im(columns.reshape(len(x), num_group * w[0].size, positions), size, **params), bias
    )


def pooling(
    x,
    kernel=(),
    pool_type="max",
    global_pool=False,
    pooling_convention="valid",
    stride=None,
    pad=None,
    p_value=1,
    count_include_pad=True,
    layout=None,
):
    last = layout == "NHWC"
    x = np.moveaxis(x, -1, 1) if last else x
    size = np.array(x.shape[2:])
    kernel = size if global_pool else np.array(kernel)
    stride, pad = np.array(stride or 1), np.array(pad or 0)
    room = size + 2 * pad - kernel
    positions = {
        "valid": room // stride + 1,
        "full": -(-room // stride) + 1,
        "same": -(-size // stride),
    }[pooling_convention]
    y = np.empty((*x.shape[:2], *positions))
    for position in np.ndindex(*positions):
        start = position * stride - pad
        window = x[(..., *map(slice, start.clip(0), start + kernel))]
        window = window.reshape(*x.shape[:2], math.prod(window.shape[2:]))
        count = (
            np.prod(np.minimum(start + kernel, size + pad) - start)
            if count_include_pad
            else window.shape[2]
        )
        sums = (window**p_value).sum(2)
        root = np.sign(sums) * abs(sums) ** (1 / p_value)
        y[(..., *position)] = {"max": window.max(2), "avg": sums / count}.get(pool_type, root)
    return np.moveaxis(y, 1, -1) if last else y


def upsampling(*images, scale, sample_type, num_filter=0, multi_input_mode="concat", **_):
    if sample_type == "bilinear":
        sizes = {"kernel": images[1].shape[2:], "stride": (scale,) * 2, "pad": (scale // 2,) * 2}
        return deconvolution(*images, num_filter=num_filter, num_group=num_filter, **sizes)
    factors = [scale * images[0].shape[2] // x.shape[2] for x in images]
    large = [x.repeat(k, 2).repeat(k, 3) for x, k in zip(images, factors, strict=True)]
    return sum(large) if multi_input_mode == "sum" else np.concatenate(large, 1)


def roi_pooling(x, rois, pooled_size, spatial_scale):
    y = np.zeros((len(rois), x.shape[1], *pooled_size))
    for r, (sample, *corners) in enumerate(rois):
        left, top, right, bottom = (math.floor(c * spatial_scale + 0.5) for c in corners)
        for position in np.ndindex(*pooled_size):
            cuts = [
                slice(
                    max(0, start + i * extent // bins), max(0, start - (-(i + 1) * extent // bins))
                )
                for start, extent, i, bins in zip(
                    (top, left),
                    (bottom - top + 1, right - left + 1),
                    position,
                    pooled_size,
                    strict=True,
                )
            ]
            cell = x[(int(sample) % len(x), ..., *cuts)]
            y[(r, ..., *position)] = cell.max((1, 2)) if cell.size and 0 <= sample < len(x) else 0
    return y


def large_regions(nd, n, same):
    rois = nd.array([[0, position, 0, position, 0] for position in edges(n)], dtype="int64")
    x = numbered(nd, n, "float32").reshape(1, 1, 1, n)
    y, dx = with_gradient(nd, lambda x: nd.ROIPooling(x, rois, (1, 1), 1), x)
    same(y.reshape(-1), MARKS)
    same(dx.reshape(-1)[edges(n)], MARKS)


def bilinear_sampler(x, grid):
    def weights(coordinate, extent):
        return np.maximum(
            0, 1 - abs((coordinate[..., None] + 1) * (extent - 1) / 2 - np.arange(extent))
        )

    return np.einsum(
        "ncij,nhwi,nhwj->nchw", x, weights(grid[:, 1], x.shape[2]), weights(grid[:, 0], x.shape[3])
    )


def grid_generator(data, transform_type, target_shape=None):
    height, width = target_shape or data.shape[2:]
    plain = np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))
    if transform_type == "warp":
        return plain + 2 * data / np.reshape([width - 1, height - 1], (2, 1, 1))
    matrices = data.reshape(len(data), 2, 3)
    return np.einsum("nij,jhw->nihw", matrices[..., :2], plain) + matrices[..., 2, None, None]


def correlation(
    a, b, kernel_size=1, max_displacement=1, stride1=1, stride2=1, pad_size=0, is_multiply=True
):
    a, b = (np.pad(x, [(0, 0), (0, 0), *[(pad_size, pad_size)] * 2]) for x in (a, b))
    inner = (..., *[slice(max_displacement, -max_displacement or None)] * 2)
    moves, maps = (
        stride2 * np.arange(-(max_displacement // stride2), max_displacement // stride2 + 1),
        [],
    )
    for move in itertools.product(-moves, repeat=2):
        moved = np.roll(b, move, (2, 3))
        terms = (a * moved if is_multiply else abs(a - moved))[inner]
        maps.append(windows(terms, kernel=(kernel_size,) * 2, stride=(stride1,) * 2).mean((1, 2)))
    return np.stack(maps, 1)


STEPS = {"kernel": (3, 2), "stride": (2, 1), "dilate": (1, 2), "pad": (1, 2)}
AFFINE = {"transform_type": "affine", "target_shape": (3, 4)}
BILINEAR = {**AFFINE, "sampler_type": "bilinear"}
ONE_FILTER = {"kernel": (3,), "pad": (1,), "num_filter": 1, "reach": True}
PAIRS = {"kernel": (2,), "stride": (2,)}
REGIONS = {"pooled_size": (2, 3), "spatial_scale": 0.5}

OPS = [
    Op(
        "Convolution",
        convolution,
        [
            Sample((2, 3, 5, 6), (4, 3, 3, 3), (4,), kernel=(3, 3), num_filter=4),
            Sample((0, 3, 5), (4, 3, 3), (4,), kernel=(3,), num_filter=4, mxnet=False),
            Sample(
                (2, 4, 9),
                (4, 1, 3),
                kernel=(3,),
                stride=(4,),
                num_filter=4,
                num_group=4,
                no_bias=True,
            ),
            Sample(
                (1, 2, 4, 3, 5),
                (3, 2, 2, 1, 3),
                (3,),
                kernel=(2, 1, 3),
                stride=(1, 2, 2),
                pad=(1, 0, 1),
                num_filter=3,
            ),
            Sample(
                (1, 1, 9, 8),
                (2, 1, 3, 3),
                (2,),
                kernel=(3, 3),
                stride=(2, 4),
                dilate=(2, 2),
                num_filter=2,
            ),
            Sample(
                (2, 5, 6, 3),
                (4, 3, 2, 3),
                (4,),
                kernel=(3, 2),
                num_filter=4,
                layout="NHWC",
                mxnet=False,
            ),
            Sample((2, 4, 6, 5), (6, 2, 3, 2), (6,), **STEPS, num_filter=6, num_group=2),
        ],
        [
            (Sample((1, 3, 5), (4, 2, 3), (4,), kernel=(3,), num_filter=4), r"shape \(4, 3, 3\)"),
            (Sample((1, 1, 2), (1, 1, 3), (1,), kernel=(3,), num_filter=1), "spans 3, .* only 2"),
            (
                Sample((1, 1, 5), (1, 1, 3), (1,), kernel=(3,), num_filter=1, stride=(0,)),
                "at least 1",
            ),
            (
                Sample((1, 3, 5), (2, 1, 3), (2,), kernel=(3,), num_filter=2, num_group=2),
                "must divide both",
            ),
            (
                Sample((1, 1, 5), (1, 1, 3), (1,), kernel=(3, 3), num_filter=1),
                r"`kernel` is \(3, 3\)",
            ),
        ],
        large=[
            Rows((2, 4, 251), (1, 4, 2), (1,), fixed=[1, 2], kernel=(2,), num_filter=1),
            Long((1, 1, NARROW), (1, 1, 3), (1,), **ONE_FILTER),
        ],
        **IMAGE,
    ),
    Op(
        "Deconvolution",
        deconvolution,
        [
            Sample((2, 3, 4, 5), (3, 2, 3, 3), kernel=(3, 3), num_filter=2),
            Sample((0, 3, 4), (3, 2, 3), kernel=(3,), num_filter=2, mxnet=False),
            Sample(
                (2, 2, 3),
                (2, 3, 2),
                (3,),
                kernel=(2,),
                stride=(3,),
                adj=(2,),
                num_filter=3,
                no_bias=False,
                mxnet=("float64",),
            ),
            Sample(
                (1, 2, 2, 3, 2),
                (2, 1, 2, 1, 3),
                kernel=(2, 1, 3),
                stride=(2, 1, 2),
                num_filter=1,
                mxnet=False,
            ),
            Sample(
                (1, 2, 3, 3),
                (2, 2, 3, 3),
                kernel=(3, 3),
                stride=(2, 2),
                target_shape=(6, 5),
                num_filter=2,
                mxnet=("float64",),
            ),
            Sample((2, 4, 3, 5), (4, 3, 3, 2), **STEPS, num_filter=6, num_group=2),
        ],
        [
            (Sample((1, 3, 5), (4, 3, 3), kernel=(3,), num_filter=4), r"shape \(3, 4, 3\)"),
            (Sample((1, 1, 2), (1, 1, 3), kernel=(3,), num_filter=1, target_shape=(5,)), "cover 4"),
        ],
        large=[
            Rows((2, 1, 251), (1, 4, 2), fixed=[1], kernel=(2,), stride=(2,), num_filter=4),
            Long((1, 1, NARROW), (1, 1, 3), **ONE_FILTER),
        ],
        **IMAGE,
    ),
    Op(
        "im2col",
        im2col,
        [
            Sample((2, 3, 7), kernel=(3,), mxnet=False),
            Sample((0, 3, 7), kernel=(3,), mxnet=False),
            Sample((1, 2, 3, 4, 3), kernel=(2, 2, 2), pad=(1, 0, 0), mxnet=False),
            Sample((2, 2, 6, 5), **STEPS),
        ],
        [(Sample((2, 3), kernel=(3,)), "3 to 5 axes")],
        large=[Rows((2, 1, 251), kernel=(3,)), Long((1, 1, Block(6)), **PAIRS)],
        **IMAGE,
    ),
    Op(
        "col2im",
        col2im,
        [
            Sample((2, 6, 5), output_size=(7,), kernel=(3,), mxnet=False),
            Sample((0, 6, 5), output_size=(7,), kernel=(3,), mxnet=False),
            Sample((1, 8, 8), output_size=(3, 3, 3), kernel=(2, 2, 2), mxnet=False),
            Sample((2, 12, 21), output_size=(6, 5), **STEPS),
        ],
        [(Sample((2, 6, 4), output_size=(7,), kernel=(3,)), r"must have shape \(2, 6, 5\)")],
        large=[
            Rows((2, 3, 249), output_size=(251,), kernel=(3,)),
            Long((1, 2, Block(3)), output_size=(Block(6),), **PAIRS),
        ],
        **IMAGE,
    ),
    Op(
        "Pooling",
        pooling,
        [
            Sample((2, 3, 6, 5), kernel=(2, 2), stride=(2, 2)),
            Sample((0, 3, 6), kernel=(2,), mxnet=False),
            Sample(
                (2, 2, 7),
                kernel=(4,),
                stride=(2,),
                pad=(0,),
                pooling_convention="same",
                mxnet=False,
            ),
            Sample(
                (1, 2, 3, 4, 5), kernel=(2, 3, 2), stride=(1, 2, 2), pad=(1, 1, 0), pool_type="avg"
            ),
            Sample((2, 5, 4, 3), kernel=(2, 3), layout="NHWC", mxnet=("float64",)),
            *(
                Sample((2, 3, 4, 5), global_pool=True, pool_type=kind)
                for kind in ("max", "avg", "sum")
            ),
            *(Sample((2, 2, 6), kernel=(3,), pool_type="lp", p_value=p) for p in (1, 2, 3)),
            *(
                Sample(
                    (1, 2, 6, 7),
                    kernel=(3, 3),
                    stride=(2, 2),
                    pad=(1, 0),
                    pooling_convention="full",
                    **kind,
                )
                for kind in (
                    {},
                    {"pool_type": "avg"},
                    {"pool_type": "avg", "count_include_pad": False},
                )
            ),
        ],
        [
            (Sample((1, 1, 2), kernel=(3,)), "spans 3"),
            (Sample((1, 1, 4), kernel=(3,), pool_type="lp"), "`p_value`"),
        ],
        twice=False,
        large=[
            Rows((2, 1, 251), kernel=(3,), stride=(3,), gib=14),
            Long((1, 1, Block(6)), **PAIRS, gib=28),
        ],
        **IMAGE,
    ),
    Op(
        "UpSampling",
        upsampling,
        [
            Sample((2, 3, 2, 3), scale=3, sample_type="nearest"),
            Sample((0, 3, 2, 3), scale=3, sample_type="nearest", mxnet=False),
            Sample((1, 2, 2, 2), (1, 1, 4, 4), scale=2, sample_type="nearest"),
            Sample(
                (1, 2, 2, 2), (1, 2, 1, 1), scale=2, sample_type="nearest", multi_input_mode="sum"
            ),
            *(
                Sample(
                    (2, 2, 3, 2), (2, 1, k, k), scale=scale, sample_type="bilinear", num_filter=2
                )
                for scale, k in ((2, 4), (3, 5))
            ),
        ],
        [
            (
                Sample((1, 1, 2, 2), (1, 1, 3, 3), scale=2, sample_type="nearest"),
                "by an integer factor",
            )
        ],
        large=[
            Rows((2, 1, 1, 251), scale=2, sample_type="nearest", gib=26),
            Long((1, 1, 1, NARROW), scale=2, sample_type="nearest", backward=False),
        ],
        **IMAGE,
    ),
    Op(
        "ROIPooling",
        roi_pooling,
        [
            Sample(
                (2, 2, 6, 8),
                ids([1, 0, 0, 10, 6], [0, 4, 2, 20, 16], [1, 2, 2, 6, 4], dtype="f4"),
                **REGIONS,
            ),
            Sample((2, 2, 6, 8), ids([-1, 0, 0, 4, 4], [1, 0, 0, 4, 4]), **REGIONS, mxnet=False),
            Sample((2, 2, 6, 8), np.zeros((0, 5)), **REGIONS, mxnet=False),
        ],
        [(Sample((2, 1, 4, 4), ids([0, 0, 1, 1]), **REGIONS), r"must have shape \(1, 5\)")],
        twice=False,
        large=[Program(large_regions, 0, 33)],
        **{**IMAGE, "mxnet_dtypes": ("float32",)},
    ),
    Op(
        "BilinearSampler",
        bilinear_sampler,
        [Sample((2, 3, 4, 5), (2, 2, 3, 6)), Sample((0, 3, 4, 5), (0, 2, 3, 6), mxnet=False)],
        [(Sample((2, 3, 4, 5), (2, 3, 3, 6)), r"must have shape \(2, 2, 3, 6\)")],
        within=(-1.3, 1.3),
        twice=False,
        large=[
            Rows((2, 1, 11, 23), (2, 2, 1, 2)),
            Long((1, NARROW, 1, 1), (1, 2, 1, 1), backward=False),
        ],
        **IMAGE,
    ),
    Op(
        "GridGenerator",
        grid_generator,
        [
            Sample((2, 2, 3, 4), transform_type="warp"),
            Sample((0, 6), **AFFINE, mxnet=False),
            Sample((2, 6), **AFFINE),
        ],
        [(Sample((2, 6), transform_type="affine"), "two positive numbers")],
        large=[
            Rows((2, 6), transform_type="affine", target_shape=(11, 23)),
            Long((NARROW, 6), **{**AFFINE, "target_shape": (1, 1)}, backward=False),
        ],
        **{**IMAGE, "mxnet_dtypes": ("float32",)},
    ),
    Op(
        "SpatialTransformer",
        lambda x, loc, sampler_type, **params: bilinear_sampler(x, grid_generator(loc, **params)),
        [
            Sample((2, 3, 4, 5), (2, 6), **BILINEAR),
            Sample((0, 3, 4, 5), (0, 6), **BILINEAR, mxnet=False),
        ],
        [(Sample((2, 3, 4, 5), (1, 6), **BILINEAR), "`loc` has shape")],
        within=(-0.8, 0.8),
        twice=False,
        large=[
            Rows((2, 1, 31, 33), (2, 6), **BILINEAR, gib=9.5),  # With the grid and its gradient.
            Long((1, NARROW, 1, 1), (1, 6), **{**BILINEAR, "target_shape": (1, 1)}, backward=False),
        ],
        **IMAGE,
    ),
    Op(
        "Correlation",
        correlation,
        [
            Sample((2, 3, 5, 4), (2, 3, 5, 4)),
            Sample((0, 3, 5, 4), (0, 3, 5, 4), mxnet=False),
            Sample((1, 2, 5, 6), (1, 2, 5, 6), kernel_size=3, pad_size=2, is_multiply=False),
            Sample(
                (1, 2, 7, 8),
                (1, 2, 7, 8),
                kernel_size=3,
                max_displacement=2,
                stride1=2,
                stride2=2,
                pad_size=2,
            ),
        ],
        [
            (Sample((1, 1, 2, 4), (1, 1, 2, 4)), "is too small"),
            (Sample((1, 1, 5, 5), (1, 1, 5, 5), kernel_size=2), "odd"),
        ],
        twice=False,
        large=[
            Rows((2, 29, 1, 9), (2, 29, 1, 9), max_displacement=0),
            Long((1, 1, 1, NARROW), (1, 1, 1, NARROW), max_displacement=0, backward=False),
        ],
        **IMAGE,
    ),
]
