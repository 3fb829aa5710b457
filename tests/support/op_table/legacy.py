"""The operators that only old models use."""

import numpy as np

from support.op_table.contrib import batch_norm_row, with_statistics
from support.op_table.images import IMAGE, ONE_FILTER, PAIRS, STEPS, convolution, pooling
from support.op_table.rows import ALL, FLOATS, Op, Sample, ids
from support.op_table.sizes import NARROW, WIDE, Block, Long, Rows


def crop(x, like=None, offset=(0, 0), h_w=None, center_crop=False):
    size = np.array(h_w or like.shape[2:])
    first = (x.shape[2:] - size) // 2 if center_crop else np.array(offset)
    return x[(..., *map(slice, first, first + size))]


def pooling_v1(x, pad=None, pool_type="max", **params):
    padded = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in pad)]) if pad else x
    if pool_type != "avg" or params.get("global_pool"):
        return pooling(padded, pool_type=pool_type, **params)
    return pooling(padded, pool_type="sum", **params) / np.prod(params["kernel"])


PLANES, AVERAGES = (2, 2, 4, 6), ids(0.25, 0.5, 0.75, dtype="float32")
OVERHANGING = {"kernel": (3, 3), "stride": (2, 2), "pooling_convention": "full"}

OPS = [
    Op(
        "Crop",
        crop,
        [
            Sample(PLANES, h_w=(2, 3), offset=(1, 2)),
            Sample(PLANES, (1, 1, 3, 2), offset=(1, 0)),
            Sample(PLANES, h_w=(1, 3), center_crop=True),
        ],
        [
            (Sample(PLANES, h_w=(2, 3), offset=(3, 0)), "height 2 from position 3 .* of 4"),
            (Sample(PLANES), "height 0"),
            (Sample(PLANES, PLANES, PLANES), "1 or 2 arrays, not 3"),
        ],
        dtypes=ALL,
        mxnet_dtypes=("float32",),
        large=[
            Rows((2, 1, 3, 83), h_w=(2, 2), offset=(1, 80)),
            Long((1, 1, 2, WIDE), h_w=(1, WIDE), offset=(1, 0)),
        ],
    ),
    # MXNet's `nd` has no way to pass this one's running statistics, or the next one's average.
    batch_norm_row("BatchNorm_v1", with_statistics),
    Op(
        "IdentityAttachKLSparseReg",
        lambda x, moving_avg, **_: x,
        [
            Sample((4, 3), AVERAGES),
            Sample((0, 3), AVERAGES),
            Sample((2, 3, 2), AVERAGES, penalty=1),
        ],
        [(Sample((4, 2), AVERAGES), r"must have shape \(2,\)")],
        dtypes=FLOATS,
        mxnet_dtypes=(),
        differentiable=False,  # Its gradient is not its derivative, so the unit tests check that.
        large=[
            Long(
                (WIDE, 1), AVERAGES[1:2], momentum=1, penalty=1, gradient=lambda x, y, dy: dy + 1.6
            )
        ],
    ),
    Op(
        "Convolution_v1",
        convolution,
        [
            Sample((2, 3, 5, 6), (4, 3, 3, 3), kernel=(3, 3), num_filter=4, no_bias=True),
            Sample(
                (1, 5, 6, 3),
                (2, 3, 2, 3),
                (2,),
                kernel=(3, 2),
                num_filter=2,
                layout="NHWC",
                mxnet=False,
            ),
            Sample((2, 4, 6, 5), (6, 2, 3, 2), (6,), **STEPS, num_filter=6, num_group=2),
        ],
        [(Sample((1, 3, 5), (4, 2, 3), (4,), kernel=(3,), num_filter=4), r"shape \(4, 3, 3\)")],
        large=[Long((1, 1, NARROW), (1, 1, 3), (1,), **ONE_FILTER)],
        **IMAGE,
    ),
    Op(
        "Pooling_v1",
        pooling_v1,
        [
            Sample(PLANES, kernel=(2, 2), stride=(2, 2)),
            Sample(PLANES, global_pool=True, pool_type="avg"),
            *(
                Sample(PLANES, **OVERHANGING, pad=pad, pool_type=kind)
                for kind in ("max", "avg", "sum")
                for pad in [(0, 0), (1, 1)]
            ),
        ],
        [(Sample((1, 1, 2, 2), kernel=(3, 3)), "spans 3")],
        twice=False,
        large=[Long((1, 1, Block(6)), **PAIRS, gib=28)],
        **IMAGE,
    ),
]
