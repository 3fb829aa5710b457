"""The layers of `nd.contrib`, other than those for detection."""

import numpy as np

from support.op_table.layers import C1, C3, MOVING, NORM, batch_norm
from support.op_table.pixels import centers, interpolation
from support.op_table.rows import FLOATS, Op, Sample, ids
from support.op_table.sizes import NARROW, WIDE, Block, Long, Repeated, Rows


def adaptive_pooling(x, output_size=1):
    def means(n, m):
        rows, columns = np.arange(m)[:, None], np.arange(n)
        touches = (columns * m < (rows + 1) * n) & ((columns + 1) * m > rows * n)
        return touches / touches.sum(1, keepdims=True)

    down, across = map(means, x.shape[2:], np.broadcast_to(output_size, 2))
    return down @ x @ across.T


def bilinear_resize(x, like=None, mode="size", align_corners=True, **params):
    def extent(n, name):
        scale = params.get(f"scale_{name}")
        if mode == "size":
            return int(n * scale + 1e-9) if scale else params.get(name, 1)
        if mode == "odd_scale":
            return int((n - 1) * scale) + 1 if n % 2 else int(n * scale)
        return n if n % 2 == ("odd" in mode) else n + (1 if "up" in mode else -1)

    def matrix(n, m):
        return interpolation(np.linspace(0, n - 1, m) if align_corners else centers(n, m), n)

    size = like.shape[2:] if mode == "like" else map(extent, x.shape[2:], ("height", "width"))
    down, across = map(matrix, x.shape[2:], size)
    return down @ x @ across.T


def with_statistics(x, gamma, beta, mean, var, output_mean_var=False, ndev=1, **params):
    y = batch_norm(x, gamma, beta, mean, var, **params)
    if not params.get("use_global_stats"):
        others = (0, *range(2, x.ndim))
        mean, var = x.mean(others), x.var(others)
    return [y, mean, var] if output_mean_var else y


def batch_norm_row(name, reference, samples=(), errors=(), mxnet=False, **long):
    return Op(
        name,
        reference,
        [
            Sample((2, 3, 4, 5), *C3, *MOVING, fix_gamma=False, mxnet=mxnet),
            Sample((4, 3), *C3, *MOVING, use_global_stats=True, mxnet=False),
            *samples,
        ],
        [(Sample((5, 3), *C3, (3,), (2,)), "`moving_var` has shape"), *errors],
        training=True,
        result_dtype=lambda dtype, params: [
            dtype,
            *["float32"] * 2 * ("output_mean_var" in params),
        ],
        large=[
            Rows((2, 3, 83), *C3, *MOVING, fixed=[1, 2, 3, 4], use_global_stats=True, **long),
            Long((NARROW, 1), *C1, *(x[:1] for x in MOVING), use_global_stats=True, **long),
        ],
        **{**NORM, "mxnet_dtypes": ("float32",)},
    )


def head_parts(x, heads, parts):
    """As (parts, batch * heads, steps, width)."""
    steps, batch, channels = x.shape
    return x.reshape(steps, batch * heads, parts, channels // heads // parts).transpose(2, 1, 0, 3)


def scores(queries, keys):
    return np.einsum("bqd,bkd->bqk", queries, keys) / np.sqrt(queries.shape[2])


def attended(x, attention, heads, parts):
    mixed = np.einsum("bqk,bkd->qbd", attention, head_parts(x, heads, parts)[-1])
    return mixed.reshape(len(mixed), x.shape[1], x.shape[2] // parts)


def attention_row(name, reference, shapes, wrong, message):
    """`shapes` gives the inputs' for a number of steps, a batch, heads and a width."""

    def large(kind, steps, width, **options):
        inputs = shapes(steps, NARROW, 1, width)
        return kind(
            *(tuple(NARROW if n == 5 else n for n in x) for x in inputs), heads=1, **options
        )

    return Op(
        f"contrib.interleaved_matmul_{name}",
        reference,
        [
            Sample(*shapes(3, 2, 2, 4), heads=2),
            Sample(*shapes(2, 0, 2, 4), heads=2, mxnet=False),
            Sample(*shapes(1, 1, 1, 3), heads=1),
            Sample(*shapes(4, 1, 3, 2), heads=3),
        ],
        [(Sample(*wrong, heads=2), message), (Sample(*wrong, heads=0), "`heads` must be at least")],
        dtypes=FLOATS,
        mxnet_dtypes=("float32",),
        slack=8,
        large=[large(Rows, 2, 7, gib=28), large(Long, 1, 1, backward=False, gib=32)],
    )


def count_sketch(x, h, s, out_dim):
    return (x * s.ravel()) @ (h.reshape(-1, 1) == np.arange(out_dim))


def hawkes(lda, alpha, beta, state, lags, marks, valid_length, max_time):
    """From the definition, with a sum over all earlier events."""
    likelihoods, states = np.zeros(len(lda)), np.zeros(lda.shape)
    for n, end in enumerate(max_time):
        times = lags[n, : int(valid_length[n])].cumsum()
        for k, rate in enumerate(beta):
            own = times[marks[n, : len(times)] == k]
            starts, sizes = np.append(0, own), np.append(state[n, k], np.ones(len(own)))
            for j, time in enumerate(own, 1):
                level = sizes[:j] @ np.exp(-rate * (time - starts[:j]))
                likelihoods[n] += np.log(lda[n, k] + alpha[k] * rate * level)
            states[n, k] = sizes @ np.exp(-rate * (end - starts))
            likelihoods[n] -= lda[n, k] * end + alpha[k] * (sizes.sum() - states[n, k])
    return [likelihoods, states]


def copying_row(name, reference, factor=1, **params):
    """Its gradient is not its derivative, so the unit tests check that."""
    return Op(
        f"contrib.{name}",
        reference,
        [Sample((0, 2), mxnet=False), Sample((3, 4), **params)],
        differentiable=False,
        large=[Long((WIDE,), gradient=lambda x, y, dy: dy * factor, **params)],
    )


# MXNet has float32 weights for float64 too.
RESIZING = {"dtypes": FLOATS, "mxnet_dtypes": ("float32",), "slack": 2}
PLANES, PAIRS = (2, 2, 4, 5), (1, 1, 1, Block(6))
BUCKETS = ids([2, 0, 2, 3, 0], dtype="float32")
MARKS = ids([0, 1, 0, 0], [1, 1, 0, 1], [1, 0, 0, 0], dtype="int32")
LENGTHS, ENDS = ids(4, 2, 0, dtype="float32"), ids(13, 7, 2, dtype="float32")
PROCESSES = (3, 2), (2,), (2,), (3, 2)

OPS = [
    Op(
        "contrib.AdaptiveAvgPooling2D",
        adaptive_pooling,
        [
            Sample(PLANES),
            Sample((0, 2, 3, 3), output_size=2, mxnet=False),
            Sample((1, 2, 7, 40), output_size=(3, 17)),
            Sample(PLANES, output_size=(6, 13)),
            Sample(PLANES, output_size=3),
        ],
        [(Sample((2, 3, 4)), "4 axes"), (Sample(PLANES, output_size=-1), r"not \(-1,\)")],
        large=[
            Rows((2, 1, 3, 83), output_size=(2, 5)),
            Long(PAIRS, output_size=(1, Block(3)), backward=False),
        ],
        **RESIZING,
    ),
    Op(
        "contrib.BilinearResize2D",
        bilinear_resize,
        [
            Sample(PLANES, height=9, width=21),
            Sample(PLANES),
            Sample((0, 2, 3, 3), height=2, width=2, mxnet=False),
            Sample((1, 1, 1, 2), height=7, width=30),
            Sample((1, 2, 9, 40), height=2, width=17, align_corners=False),
            Sample(PLANES, height=11, width=7, align_corners=False),
            Sample(PLANES, align_corners=False, mxnet=False),
            Sample(PLANES, (1, 1, 3, 8), mode="like", mxnet=False),  # Its backward crashes.
            Sample((1, 1, 10, 30), scale_height=0.7, scale_width=0.9),
            Sample(PLANES, height=2, scale_width=2, mxnet=False),
            *(Sample(PLANES, mode=f"to_{a}_{b}") for a in ("even", "odd") for b in ("down", "up")),
            Sample(PLANES, scale_height=1.5, scale_width=3, mode="odd_scale"),
        ],
        [
            (Sample(PLANES, height=0), r"positive, not \(0, 1\)"),
            (Sample(PLANES, mode="like"), TypeError, "`like` must be given"),
            (Sample(PLANES, mode="odd_scale"), "needs `scale_height`"),
            (Sample(PLANES, scale_width=1e300), "cannot scale an extent of 5"),
            (Sample((1, 1, 0, 2)), "no pixels"),
        ],
        large=[
            Rows((2, 1, 3, 83), height=2, width=7),
            Long(PAIRS, width=Block(3), align_corners=False, backward=False),
        ],
        **RESIZING,
    ),
    batch_norm_row(
        "contrib.SyncBatchNorm",
        with_statistics,
        [Sample((4, 3), *C3, *MOVING, use_global_stats=True, ndev=2, mxnet=False)],
        [(Sample((4, 3), *C3, *MOVING, ndev=0), "`ndev` must be at least 1")],
    ),
    batch_norm_row(
        "contrib.BatchNormWithReLU",
        lambda *inputs, **params: batch_norm(*inputs, **params).clip(0),
        [Sample((2, 4, 3), *C3, *MOVING, axis=-1, eps=0.5, mxnet=False)],
        mxnet=True,
        gib=32,
    ),
    attention_row(
        "selfatt_qk",
        lambda x, heads: scores(*head_parts(x, heads, 3)[:2]),
        lambda steps, batch, heads, width: [(steps, batch, 3 * heads * width)],
        [(2, 1, 9)],
        "multiple of 3 x 2 heads",
    ),
    attention_row(
        "selfatt_valatt",
        lambda x, attention, heads: attended(x, attention, heads, 3),
        lambda n, batch, heads, width: [(n, batch, 3 * heads * width), (batch * heads, n, n)],
        [(2, 1, 6), (2, 3, 2)],
        r"must have shape \(2, 2, 2\)",
    ),
    attention_row(
        "encdec_qk",
        lambda q, x, heads: scores(head_parts(q, heads, 1)[0], head_parts(x, heads, 2)[0]),
        lambda n, batch, heads, width: [
            (n * n, batch, heads * width),
            (n, batch, 2 * heads * width),
        ],
        [(3, 1, 4), (2, 1, 4)],
        r"must have shape \(3, 1, 2\)",
    ),
    attention_row(
        "encdec_valatt",
        lambda x, attention, heads: attended(x, attention, heads, 2),
        lambda n, batch, heads, width: [(n, batch, 2 * heads * width), (batch * heads, n * n, n)],
        [(2, 1, 4), (2, 3, 3)],
        r"must have shape \(2, 3, 2\)",
    ),
    Op(
        "contrib.div_sqrt_dim",
        lambda x: x / np.sqrt(max(x.shape[-1], 1)),
        [Sample((2, 3, 5)), Sample((2, 0), mxnet=False), Sample((4, 3))],
        [(Sample(()), "1 or more axes")],
        promotion="real",
        large=[Long((WIDE, 1), backward=False), Rows((2, 251))],
    ),
    Op(
        "contrib.quadratic",
        lambda x, a=0, b=0, c=0: a * x**2 + b * x + c,
        [Sample((3, 4)), Sample((3, 4), a=2), Sample((2, 5), a=0.5, b=-2, c=1.5)],
        promotion="real",
        slack=2,
        large=[Long((WIDE,), a=0.5, b=-2, c=1.5)],
    ),
    copying_row("gradientmultiplier", lambda x, scalar=1: x, -0.5, scalar=-0.5),
    copying_row("round_ste", lambda x: np.sign(x) * np.floor(abs(x) + 0.5)),
    copying_row("sign_ste", np.sign),
    Op(
        "contrib.count_sketch",
        count_sketch,
        [
            Sample((3, 5), BUCKETS, (1, 5), out_dim=4),
            Sample((0, 5), BUCKETS, (1, 5), out_dim=4),
            Sample((5,), BUCKETS, (5,), out_dim=4),
            Sample((2, 1, 3, 5), BUCKETS[0], (5,), out_dim=7),
        ],
        [
            (Sample((3, 5), BUCKETS, (1, 5), out_dim=3), IndexError, "from 0 to 2"),
            (Sample((3, 4), BUCKETS, (1, 4), out_dim=4), r"must have shape \(1, 4\)"),
        ],
        dtypes=FLOATS,
        mxnet_dtypes=(),  # It has this only for GPUs.
        slack=4,
        large=[
            Rows((3, 5), BUCKETS, ids(1, -1, -1, 1, 1), fixed=[1, 2], out_dim=4, gib=24),
            Long((NARROW, 1), ids(0), ids(-1), out_dim=1, backward=False),
        ],
    ),
    Op(
        "contrib.hawkesll",
        hawkes,
        [
            Sample(*PROCESSES, (3, 4), MARKS, LENGTHS, (3,), mxnet=False),
            Sample(*PROCESSES, (3, 0), MARKS[:, :0], 0 * LENGTHS, ENDS, mxnet=False),
            Sample(*PROCESSES, (3, 4), MARKS, LENGTHS, ENDS),
        ],
        [
            (Sample(*PROCESSES, (3, 4), 2 * MARKS, LENGTHS, ENDS), IndexError, r"\[0, 1\] is 2"),
            (Sample(*PROCESSES, (3, 4), MARKS, LENGTHS + 1, ENDS), IndexError, "from 0 to 4"),
            (Sample(*PROCESSES, (3, 3), MARKS, LENGTHS, ENDS), "`marks` has shape"),
        ],
        dtypes=FLOATS,
        prepare=[np.abs] * 4 + [lambda lags: abs(lags) / 30] + [np.abs] * 3,
        twice=False,
        mxnet_dtypes=("float32",),
        mxnet_gradient=False,  # It leaves out those of the states and the times.
        large=[
            Long(
                *[(NARROW, 1), (1,), (1,), (NARROW, 1), (NARROW, 1)],
                Repeated(np.zeros((5, 1), "uint8")),
                Repeated(ids(1, 0, 1, 1, 0, dtype="uint8")),
                (NARROW,),
                gib=48,
            )
        ],
    ),
]
