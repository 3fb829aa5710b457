"""Dense layers, activations, softmax and normalisation."""

import math

import numpy as np

from support.op_table.rows import FLOATS, Holds, Op, Sample, ids
from support.op_table.sizes import (
    NARROW,
    WIDE,
    Long,
    Rows,
    towering,
)

LAYER = {"dtypes": FLOATS, "mxnet_dtypes": ("float32", "float64")}


def fully_connected(data, weight, bias=0, flatten=True, **_):
    return (data.reshape(len(data), weight.shape[1]) if flatten else data) @ weight.T + bias


def activation(x, act_type):
    return {
        "relu": np.maximum(x, 0),
        "sigmoid": 1 / (1 + np.exp(-x)),
        "softrelu": np.logaddexp(x, 0),
        "softsign": x / (1 + abs(x)),
        "tanh": np.tanh(x),
    }[act_type]


def leaky(x, gamma=None, act_type="leaky", slope=0.25, lower_bound=0.125, upper_bound=0.334):
    if act_type == "gelu":
        return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2
    if act_type in ("elu", "selu"):
        depth, scale = (slope, 1) if act_type == "elu" else (1.6732632423543772, 1.0507009873554805)
        return scale * np.where(x > 0, x, depth * np.expm1(x))
    if act_type == "prelu":
        slope = gamma.reshape(-1, *[1] * (x.ndim - 2)) if gamma.ndim == 1 else gamma
    return np.where(x > 0, x, slope * x)


def dropped(x, p, axes=(), mode=None):
    def test(y):
        y = y.astype("float64")
        kept = y != 0
        shared = all((kept == kept.any(axis, keepdims=True)).all() for axis in axes)
        fair = x.size < 1000 or abs(kept.mean() - (1 - p)) < 0.06
        return shared and fair and np.allclose(y, x * kept / (1 - p), rtol=1e-2)

    return Holds(x.shape, test)


def log_softmax(x, axis=-1, temperature=1, **_):
    shifted = x / temperature - np.max(x / temperature, axis, keepdims=True, initial=-1e300)
    return shifted - np.log(np.maximum(np.exp(shifted).sum(axis, keepdims=True), 1))


def softmax(x, length=None, axis=-1, **params):
    if length is None:
        return np.exp(log_softmax(x, axis, **params))
    counts = np.indices(x.shape)[axis] < np.expand_dims(length, axis)
    return counts * softmax(np.where(counts, x, -1e9), None, axis, **params)


def softmax_row(name, reference, samples=(), errors=(), shaped=towering):
    shared = [
        Sample((3, 5)),
        Sample((2, 70, 3), axis=1),
        Sample((0, 3), mxnet=False),
        Sample((3, 0), mxnet=False),
        Sample((2, 1100), temperature=0.5),
        Sample((4, 3), axis=0, temperature=3),
    ]
    refused = [(Sample((2,), axis=1), "axis 1"), (Sample((2,), temperature=0), "must not be 0")]
    return Op(
        name,
        reference,
        [*shared, *samples],
        [*refused, *errors],
        large=[Rows((2, 251)), Long((NARROW,), shaped=shaped)],
        **LAYER,
    )


def standardized(x, axes, eps):
    if x.size == 0:
        return x
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def along(vector, x, axis=1):
    return np.moveaxis(vector.reshape(-1, *[1] * (x.ndim - 1)), 0, axis)


def layer_norm(x, gamma, beta, axis=-1, eps=1e-5):
    return standardized(x, axis, eps) * along(gamma, x, axis) + along(beta, x, axis)


def group_norm(x, gamma, beta, num_groups=1, eps=1e-5):
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    return instance_norm(groups, gamma, beta, eps).reshape(x.shape)


def instance_norm(x, gamma, beta, eps=1e-3):
    return standardized(x, tuple(range(2, x.ndim)), eps) * along(gamma, x) + along(beta, x)


def batch_norm(x, gamma, beta, mean, var, eps=1e-3, fix_gamma=True, use_global_stats=False, axis=1):
    if use_global_stats:
        y = (x - along(mean, x, axis)) / np.sqrt(along(var, x, axis) + eps)
    else:
        y = standardized(x, tuple(np.delete(range(x.ndim), axis)), eps)
    return y * (1 if fix_gamma else along(gamma, x, axis)) + along(beta, x, axis)


def unit_length(x, eps=1e-10, mode="instance"):
    axes = 1 if mode == "channel" else tuple(range(2 if mode == "spatial" else 1, x.ndim))
    return x / np.sqrt((x * x).sum(axes, keepdims=True) + eps)


def local_response(x, nsize, alpha=1e-4, beta=0.75, knorm=2):
    near = abs(np.subtract.outer(*[np.arange(x.shape[1])] * 2)) <= nsize // 2
    return x / (knorm + alpha / nsize * np.einsum("ij,nj...->ni...", near, x * x)) ** beta


def among_zeros(*inputs, **params):
    """A normalisation along the long axis, whose other values are zeros."""

    def reference(n, x, gamma, beta, *_):
        mean = x.sum() / n
        return (x - mean) / np.sqrt((x * x).sum() / n - mean**2 + 2**-40) * gamma + beta

    return Long(*inputs, counted=reference, drawn_as="bfloat16", eps=2**-40, **params)


C1 = (1,), (1,)
C3 = (3,), (3,)
MOVING = ids(0.5, -1, 0, dtype="float32"), ids(1, 2, 0.25, dtype="float32")
NORM = {**LAYER, "twice": False, "slack": 2}

OPS = [
    Op(
        "FullyConnected",
        fully_connected,
        [
            Sample((4, 3), (2, 3), (2,), num_hidden=2),
            Sample((0, 3), (2, 3), (2,), num_hidden=2, mxnet=False),
            Sample((4, 3, 2), (5, 6), num_hidden=5, no_bias=True),
            Sample((4, 3, 2), (5, 2), (5,), num_hidden=5, flatten=False),
        ],
        [
            (Sample((4, 3), (3, 2), (2,), num_hidden=2), r"must have shape \(2, 3\)"),
            (Sample((4, 3), (2, 3), num_hidden=2), TypeError, "`bias` must be given"),
            (Sample((4, 3), (2, 3), (2,), num_hidden=2, no_bias=True), TypeError, "only then"),
        ],
        slack=8,
        large=[
            Rows((2, 251), (2, 251), (2,), num_hidden=2, fixed=[1, 2]),
            Long((1, NARROW), (1, NARROW), (1,), num_hidden=1),
        ],
        **LAYER,
    ),
    Op(
        "Activation",
        activation,
        [
            Sample((0, 2), act_type="relu", mxnet=False),
            *(
                Sample((3, 13), act_type=kind)
                for kind in ("relu", "sigmoid", "softrelu", "softsign", "tanh")
            ),
        ],
        [
            (Sample((2,), act_type="swish"), "'softrelu'"),
            (Sample((2,)), TypeError, "must be given"),
        ],
        large=[Long((WIDE,), act_type="softrelu")],
        **LAYER,
    ),
    Op(
        "LeakyReLU",
        leaky,
        [
            Sample((3, 13)),
            Sample((0, 2), mxnet=False),
            Sample((3, 13), act_type="selu", mxnet=False),
            Sample((3, 13), act_type="gelu", mxnet=("float32",)),
            Sample((2, 3, 4), (3,), act_type="prelu"),
            Sample((2, 3), (1,), act_type="prelu"),
            Sample((2, 3, 4), (1, 3, 4), act_type="prelu", mxnet=False),
            Sample((2, 3), (2, 3), act_type="prelu"),
            Sample((3, 13), act_type="elu", slope=0.5),
        ],
        [
            (Sample((2, 3), act_type="prelu"), TypeError, "`gamma` must be given"),
            (Sample((2, 1), (3,), act_type="prelu"), "`gamma` has shape"),
        ],
        large=[Long((WIDE,))],
        **LAYER,
    ),
    Op(
        "Dropout",
        dropped,
        [
            Sample((41, 51), p=0.25),
            Sample((0, 2), p=0.5, mxnet=False),
            Sample((3, 1500, 2), p=0.5, axes=(0, 2)),
        ],
        [(Sample((2,), p=1.5), "from 0 to 1"), (Sample((2,), axes=(1,)), "axis 1")],
        random=True,
        training=True,
        differentiable=False,
        large=[Long((WIDE,), p=0.25, gradient=lambda x, y, dy: dy * (y != 0) / 0.75)],
        **LAYER,
    ),
    softmax_row(
        "softmax",
        softmax,
        [
            Sample((2, 4, 2), ids([0, 4], [1, 3], dtype="int32"), axis=1, use_length=True),
            Sample((3, 40), ids(2, 35, 40, dtype="int32"), use_length=True),
        ],
        [
            (Sample((2, 3), ids(1, 4), use_length=True), IndexError, r"length\[1\] is 4"),
            (Sample((2, 3), ids(1, 2)), TypeError, "use_length=True"),
        ],
    ),
    softmax_row(
        "softmin", lambda x, **params: softmax(-x, **params), shaped=lambda x: -towering(x)
    ),
    softmax_row("log_softmax", log_softmax),
    Op(
        "SoftmaxActivation",
        lambda x, mode="instance": softmax(x, axis=1 if mode == "channel" else -1),
        [
            Sample((2, 3)),
            Sample((2, 3, 4), mxnet=False),
            Sample((0, 3), mxnet=False),
            Sample((2, 3, 4), mode="channel"),
        ],
        [(Sample((2,), mode="channel"), "2 or more axes")],
        large=[Rows((2, 251)), Long((1, NARROW), shaped=towering)],
        **{**LAYER, "mxnet_dtypes": ("float32",)},
    ),
    Op(
        "LayerNorm",
        layer_norm,
        [
            Sample((4, 3), *C3),
            Sample((0, 3), *C3, mxnet=False),
            Sample((2, 1100), (1100,), (1100,)),
            Sample((2, 3, 4), *C3, axis=1, eps=0.5),
        ],
        [(Sample((4, 2), *C3), r"`gamma` has shape \(3,\), but must have shape \(2,\)")],
        large=[
            Rows((2, 251), (251,), (251,), fixed=[1, 2]),
            among_zeros((NARROW,), (NARROW,), (NARROW,), backward=False),
        ],
        **NORM,
    ),
    Op(
        "GroupNorm",
        group_norm,
        [
            Sample((2, 4, 5), (1,), (1,)),
            Sample((0, 3, 2), *C3, num_groups=3, mxnet=False),
            Sample((2, 6, 4, 5), *C3, num_groups=3, eps=0.5),
        ],
        [(Sample((2, 4, 5), *C3, num_groups=3), "is 3, but must divide the 4 channels")],
        large=[Rows((2, 3, 83), *C3, fixed=[1, 2], num_groups=3), among_zeros((1, 1, NARROW), *C1)],
        **NORM,
    ),
    Op(
        "InstanceNorm",
        instance_norm,
        [
            Sample((2, 3, 5), *C3),
            Sample((0, 3, 2), *C3, mxnet=False),
            Sample((2, 3, 6, 7), *C3, eps=0.5),
        ],
        [(Sample((2, 3), *C3), "3 or more axes")],
        large=[Rows((2, 3, 83), *C3, fixed=[1, 2]), among_zeros((1, 1, NARROW), *C1)],
        **{**NORM, "mxnet_dtypes": ("float32",)},
    ),
    Op(
        "BatchNorm",
        batch_norm,
        [
            Sample((5, 3), *C3, *MOVING),
            Sample((0, 3), *C3, *MOVING, mxnet=False),
            Sample((2, 3, 4, 5), *C3, *MOVING, fix_gamma=False),
            Sample((2, 3, 40), *C3, *MOVING, fix_gamma=False, use_global_stats=True),
            Sample((4, 3), *C3, *MOVING, use_global_stats=True),
            Sample((2, 4, 3), *C3, *MOVING, fix_gamma=False, axis=-1, eps=0.5),
        ],
        [(Sample((5, 3), *C3, (3,), (2,)), "`moving_var` has shape")],
        training=True,
        large=[
            Rows((2, 3, 83), *C3, *MOVING, fixed=[1, 2, 3, 4], use_global_stats=True),
            among_zeros((NARROW, 1), *C1, *(x[:1] for x in MOVING), fix_gamma=False),
        ],
        **{**NORM, "mxnet_dtypes": ("float32",)},
    ),
    Op(
        "L2Normalization",
        unit_length,
        [
            Sample((2, 3, 20)),
            Sample((0, 3), mxnet=False),
            Sample((2, 3, 4), mode="channel"),
            Sample((2, 3, 4, 2), mode="spatial", eps=0.5),
        ],
        [(Sample((2, 3), mode="spatial"), "3 or more axes")],
        large=[Rows((2, 251)), Long((1, NARROW))],
        **NORM,
    ),
    Op(
        "LRN",
        local_response,
        [
            Sample((2, 5, 3, 2), nsize=3, alpha=0.5),
            Sample((0, 5), nsize=3, mxnet=False),
            Sample((1, 4, 2, 2), nsize=5, alpha=1, beta=0.5, knorm=1),
        ],
        [(Sample((2, 5), nsize=2), "must be odd")],
        large=[
            Rows((2, 3, 83), nsize=3, alpha=1),
            Long((1, NARROW, 1), nsize=3, alpha=1, reach=True, backward=False),
        ],
        **{**NORM, "mxnet_dtypes": ("float32",)},
    ),
]
