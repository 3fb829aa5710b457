"""Operators that read images at computed points: pooling of regions, and deformable convolution."""

import functools
import itertools

import numpy as np

from support.op_table.images import geometry
from support.op_table.rows import FLOATS, Op, Sample
from support.op_table.sizes import (
    MARKS,
    NARROW,
    Long,
    Program,
    Rows,
    edges,
    numbered,
    with_gradient,
)

SAMPLED = {"dtypes": FLOATS, "mxnet_dtypes": ("float32",), "slack": 8, "twice": False}


def hat(at, extent):
    """Each pixel's weight in the linear interpolation at a coordinate."""
    return np.maximum(0, 1 - abs(np.asarray(at)[..., None] - np.arange(extent)))


def clamped(at, extent, inside):
    return hat(np.clip(at, 0, extent - 1), extent) * inside[..., None]


def aligned_weights(at, extent):
    return clamped(at, extent, (at >= -1) & (at <= extent))


def bin_points(length, bins, asked):
    """As (bins, points), from the region's start."""
    count = asked if asked > 0 else int(np.ceil(length / bins))
    return ((np.arange(bins * count) + 0.5) * length / (bins * count)).reshape(bins, count)


def roi_align(
    data, rois, pooled_size, spatial_scale, sample_ratio=-1, position_sensitive=False, aligned=False
):
    if position_sensitive:
        data = data.reshape(len(data), -1, *pooled_size, *data.shape[2:])
    out = np.zeros((len(rois), data.shape[1], *pooled_size))
    for r in np.flatnonzero(rois[:, 0] >= 0):
        box, weights = rois[r, 1:].reshape(2, 2).T[::-1] * spatial_scale - aligned / 2, []
        for (start, end), bins, extent in zip(box, pooled_size, data.shape[-2:], strict=True):
            points = bin_points(end - start if aligned else max(end - start, 1), bins, sample_ratio)
            weights.append(aligned_weights(start + points, extent).mean(1))
        image = "cyxij" if position_sensitive else "cij"
        out[r] = np.einsum(f"{image},yi,xj->cyx", data[int(rois[r, 0])], *weights)
    return out


def rotated_roi_align(data, rois, pooled_size, spatial_scale, sampling_ratio=-1):
    out = np.zeros((len(rois), data.shape[1], *pooled_size))
    for r in np.flatnonzero(rois[:, 0] >= 0):
        x, y, *sides = rois[r, 1:5] * spatial_scale
        down, across = (
            bin_points(side, bins, sampling_ratio) - side / 2
            for side, bins in zip(np.maximum(sides[::-1], 1), pooled_size, strict=True)
        )
        turn = np.exp(-1j * np.radians(rois[r, 5]))
        points = x + 1j * y + np.add.outer(1j * down, across) * turn
        weights = map(aligned_weights, (points.imag, points.real), data.shape[2:])
        sums = np.einsum("cij,yaxbi,yaxbj->cyx", data[int(rois[r, 0])], *weights)
        out[r] = sums / (down.shape[1] * across.shape[1])
    return out


def sensitive_pooling(weights, data, rois, spatial_scale, output_dim, pooled_size, group_size):
    """`weights` gives a bin's along one axis, from (bin's index, axis, start, length, extent)."""
    cells = group_size or pooled_size
    data = data.reshape(len(data), output_dim, cells, cells, *data.shape[2:])
    out = np.zeros((len(rois), output_dim, pooled_size, pooled_size))
    for r, c, y, x in np.ndindex(out.shape):
        starts, ends = (np.floor(rois[r, 1:].reshape(2, 2) + 0.5) + np.c_[:2]) * spatial_scale
        lengths = np.maximum(ends - starts, 0.1)
        across, down = (
            weights((r, c, y, x), axis, starts[axis], lengths[axis], data.shape[-1 - axis])
            for axis in (0, 1)
        )
        if rois[r, 0] >= 0 and down.any() and across.any():
            plane = data[int(rois[r, 0]), c, y * cells // pooled_size, x * cells // pooled_size]
            out[r, c, y, x] = down @ plane @ across / (down.sum() * across.sum())
    return out


def ps_roi_pooling(data, rois, spatial_scale, output_dim, pooled_size, group_size=0):
    def weights(index, axis, start, length, extent):
        low, high = start + (index[3 - axis] + np.arange(2)) * length / pooled_size
        return 1.0 * np.isin(np.arange(extent), np.arange(np.floor(low), np.ceil(high)))

    return sensitive_pooling(
        weights, data, rois, spatial_scale, output_dim, pooled_size, group_size
    )


def deformable_ps_roi_pooling(
    data, rois, trans=None, part_size=0, sample_per_part=1, trans_std=0, no_trans=False, **params
):
    bins = params["pooled_size"]

    def weights(index, axis, start, length, extent):
        r, c, y, x = index
        share = (index[3 - axis] + np.arange(sample_per_part) / sample_per_part) / bins
        if not no_trans:
            parts, group = part_size or bins, c * (trans.shape[1] // 2) // params["output_dim"]
            share += trans_std * trans[r, 2 * group + axis, y * parts // bins, x * parts // bins]
        at = start - 0.5 + share * length
        return clamped(at, extent, (at >= -0.5) & (at <= extent - 0.5)).sum(0)

    return sensitive_pooling(weights, data, rois, **params)


def modulated_convolution(
    data,
    offset,
    mask,
    weight,
    bias=None,
    *,
    num_filter,
    num_group=1,
    num_deformable_group=1,
    no_bias=False,
    weights_at=hat,
    **windows,
):
    samples, channels, *extents = data.shape
    positions, taps, pad = geometry(np.array(extents), **windows)
    grid = np.indices(extents + 2 * pad) - pad[:, None, None]
    shape = (samples, num_deformable_group, len(taps))
    points = offset.reshape(*shape, 2, *positions) + [grid[tap] for tap in taps]
    down, across = (weights_at(points[:, :, :, axis], extents[axis]) for axis in (0, 1))
    images = data.reshape(*shape[:2], channels // num_deformable_group, *extents)
    factors = mask.reshape(*shape, *positions)
    columns = np.einsum("ngcij,ngtyxi,ngtyxj,ngtyx->ngctyx", images, down, across, factors)
    filters = weight.reshape(num_group, num_filter // num_group, -1)
    columns = columns.reshape(samples, num_group, filters.shape[2], *positions)
    out = np.einsum("gfk,ngkyx->ngfyx", filters, columns).reshape(samples, num_filter, *positions)
    return out if no_bias else out + bias[:, None, None]


def deformable_convolution(data, offset, *others, **params):
    def weights_at(at, extent):
        return clamped(at, extent, (at >= 0) & (at < extent))

    mask = np.ones_like(offset[:, ::2])
    return modulated_convolution(data, offset, mask, *others, weights_at=weights_at, **params)


def large_batch(name, params, nd, n, same):
    width = 6 if name == "RROIAlign" else 5
    rois = nd.array([[sample] + [0] * (width - 1) for sample in edges(n)], dtype="int64")
    pool = functools.partial(getattr(nd.contrib, name), rois=rois, spatial_scale=1, **params)
    y, dx = with_gradient(nd, pool, numbered(nd, n, "float16").reshape(n, 1, 1, 1))
    same(y.reshape(-1), MARKS)
    same(dx.reshape(-1)[edges(n)], MARKS)


def pooling_row(name, reference, samples, errors, smallest, **options):
    large = [Program(functools.partial(large_batch, name, smallest), 9, 25)]
    options |= {"large": large, "fixed_extents": (2, 3, 4, 18), **SAMPLED}
    return Op(f"contrib.{name}", reference, samples, errors, **options)


def convolution_row(name, reference, masks):
    def inputs(images, taps, positions, *others):
        planes = itertools.islice((2 * taps, taps), 1 + masks)
        return images, *((images[0], count, *positions) for count in planes), *others

    usual = inputs((2, 2, 4, 5), 6, (3, 3), (3, 2, 2, 3), (3,))
    small = {"kernel": (2, 3), "num_filter": 3}
    single = {"kernel": (1, 1), "num_filter": 1, "no_bias": True}
    return Op(
        f"contrib.{name}",
        reference,
        [
            Sample(*usual, **small),
            Sample(*inputs((0, 2, 4, 5), 6, (3, 3), *usual[-2:]), **small, mxnet=False),
            Sample(*inputs((1, 18, 3, 3), 1, (3, 3), (1, 18, 1, 1)), **single),
            Sample(
                *inputs((2, 6, 5, 4), 12, (3, 2), (4, 3, 2, 2)),
                kernel=(2, 2),
                stride=(2, 1),
                dilate=(1, 2),
                pad=(1, 0),
                num_filter=4,
                num_group=2,
                num_deformable_group=3,
                no_bias=True,
                mxnet=not masks,
            ),
        ],
        [
            (Sample(*usual, **small, pad=(1, 1)), r"`offset` .* must have shape \(2, 12, 5, 5\)"),
            (Sample(*usual, **small, num_deformable_group=3), "must divide the 2 input channels"),
            (Sample(*usual[:-1], **small), TypeError, "`bias` must be given"),
        ],
        within=(-1.3, 1.3),
        fixed_extents=(1, 2, 3, 4, 5, 6, 12, 24),
        large=[
            Rows(*inputs((NARROW, 1, 11, 23), 1, (2, 2), (1, 1, 1, 1)), **single, stride=(9, 21)),
            Long(*inputs((NARROW, 1, 1, 1), 1, (1, 1), (1, 1, 1, 1)), **single, backward=False),
        ],
        mxnet_gradient=not masks,  # On a CPU it has none for the modulated form.
        **SAMPLED,
    )


IMAGES = (2, 18, 6, 8)
ROIS = np.array([[1, 1, 0.6, 10.2, 7], [0, -5, 3, 22, 17.3], [1, 2, 2.2, 2.7, 3]], "f4")
PADDED = np.array([[-1, 0, 0, 4, 4], [1, 0, 0, 4, 4]])
ROTATED = np.array([[1, 7, 5, 9, 5, 30], [0, 2, 9, 80, 1, -100], [1, 3, 3, 4, 4, 0]], "f4")
ALIGNED = {"pooled_size": (2, 3), "spatial_scale": 0.5}
SENSITIVE = {"spatial_scale": 0.5, "output_dim": 2, "pooled_size": 4, "group_size": 3}
ONE_BIN = {"output_dim": 1, "pooled_size": 1, "group_size": 1}
BAD_SAMPLE = IndexError, r"rois\[:, 0\].* is 1.*, but must be at most 0"

OPS = [
    pooling_row(
        "ROIAlign",
        roi_align,
        [
            Sample(IMAGES, ROIS, **ALIGNED),
            Sample(IMAGES, PADDED, **ALIGNED, mxnet=False),
            Sample(IMAGES, np.zeros((0, 5)), **ALIGNED, mxnet=False),
            Sample((1, 1, 6, 8), np.array([[0, -101, -90, 120, 75]], "f4"), **ALIGNED),
            Sample(IMAGES, ROIS, **ALIGNED, position_sensitive=True),
            Sample(IMAGES, ROIS, **ALIGNED, sample_ratio=2, aligned=True),
        ],
        [
            (Sample((1, 1, 4, 4), ROIS, **ALIGNED), *BAD_SAMPLE),
            (Sample((2, 4, 4, 4), ROIS, **ALIGNED, position_sensitive=True), "6 bins must divide"),
            (Sample(IMAGES, ROIS, **ALIGNED, sample_ratio=2000), "must be at most 1024"),
        ],
        {"pooled_size": (1, 1)},
    ),
    pooling_row(
        "RROIAlign",
        rotated_roi_align,
        [
            Sample(IMAGES, ROTATED, **ALIGNED),
            Sample((2, 1, 6, 8), np.array([[1, 40, -20, 230, 190, 70]], "f4"), **ALIGNED),
            Sample(IMAGES, ROTATED, **ALIGNED, sampling_ratio=2),
        ],
        [
            (Sample((1, 1, 4, 4), ROTATED, **ALIGNED), *BAD_SAMPLE),
            (Sample(IMAGES, ROIS, **ALIGNED), r"must have shape \(3, 6\)"),
        ],
        {"pooled_size": (1, 1)},
        mxnet_gradient=False,  # It has none.
    ),
    pooling_row(
        "PSROIPooling",
        ps_roi_pooling,
        [
            Sample(IMAGES, ROIS, **SENSITIVE),
            Sample(IMAGES, PADDED, **SENSITIVE, mxnet=False),
            Sample((2, 8, 6, 8), ROIS, spatial_scale=0.25, output_dim=2, pooled_size=2),
        ],
        [
            (Sample((1, 18, 4, 4), ROIS, **SENSITIVE), *BAD_SAMPLE),
            (Sample((2, 8, 6, 8), ROIS, **SENSITIVE), r"must have shape \(2, 18, 6, 8\)"),
        ],
        ONE_BIN,
    ),
    pooling_row(
        "DeformablePSROIPooling",
        deformable_ps_roi_pooling,
        [
            Sample(IMAGES, ROIS, (3, 4, 4, 4), **SENSITIVE, trans_std=0.125),
            Sample(IMAGES, ROIS, **SENSITIVE, no_trans=True, sample_per_part=2),
            Sample(IMAGES, PADDED, (2, 2, 4, 4), **SENSITIVE, trans_std=0.125, mxnet=False),
            Sample(
                IMAGES,
                ROIS,
                (3, 2, 2, 2),
                **SENSITIVE,
                trans_std=0.1,
                part_size=2,
                sample_per_part=3,
            ),
        ],
        [
            (Sample(IMAGES, ROIS, **SENSITIVE), TypeError, "`trans` must be given"),
            (Sample(IMAGES, ROIS, (3, 2, 2, 2), **SENSITIVE), r"must have shape \(3, 2, 4, 4\)"),
            (Sample(IMAGES, ROIS, (3, 6, 4, 4), **SENSITIVE), "3 classes, which must divide"),
        ],
        {**ONE_BIN, "no_trans": True},
    ),
    convolution_row("DeformableConvolution", deformable_convolution, masks=False),
    convolution_row("ModulatedDeformableConvolution", modulated_convolution, masks=True),
]
