"""The optimizers' operators. Each reference gives the result, and then the new states."""

import numpy as np

from support.op_table.rows import FLOATS, Op, Sample, ids, listed
from support.op_table.sizes import (
    NARROW,
    WIDE,
    Long,
    Program,
    edges,
    marked,
    numbered,
)

W = (5, 7)
SCALED = {"wd": 0.5, "rescale_grad": 0.5, "clip_gradient": 1}


def clip(x, limit):
    return x if limit < 0 else np.clip(x, -limit, limit)


def sgd(w, g, lr, wd=0, rescale_grad=1, clip_gradient=-1):
    return [w - lr * (clip(rescale_grad * g, clip_gradient) + wd * w)]


def sgd_mom(w, g, m, momentum=0, **params):
    m = momentum * m + sgd(w, g, **params)[0] - w
    return [w + m, m]


def nag(w, g, m, momentum=0, **params):
    m = sgd_mom(w, g, m, momentum, **params)[1]
    return [sgd(w, g, **params)[0] + momentum * m, m]


def signsgd(w, g, lr, wd=0, **_):
    return sgd(w, np.sign(g), lr, wd)


def signum(w, g, m, lr, momentum=0, wd_lh=0, **params):
    m = sgd_mom(w, g, m, momentum, lr=1 - momentum, **params)[1]
    return [w + lr * (np.sign(m) - wd_lh * w), m]


def moments(g, m, v, beta1=0.9, beta2=0.999):
    return beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g


def adam(w, g, m, v, lr, epsilon=1e-8, wd=0, rescale_grad=1, clip_gradient=-1, **betas):
    m, v = moments(clip(rescale_grad * g + wd * w, clip_gradient), m, v, **betas)
    return [w - lr * m / (np.sqrt(v) + epsilon), m, v]


def adamw(w, g, m, v, eta, wd=0, **params):
    moved, m, v = adam(w, g, m, v, **params)
    return [w + eta * (moved - w - wd * w), m, v]


def lamb1(
    w,
    g,
    m,
    v,
    t,
    wd,
    bias_correction=True,
    beta1=0.9,
    beta2=0.999,
    epsilon=1e-6,
    rescale_grad=1,
    clip_gradient=-1,
):
    m, v = moments(clip(rescale_grad * g, clip_gradient), m, v, beta1, beta2)
    first, second = (1 - beta1**t, 1 - beta2**t) if bias_correction else (1, 1)
    return [m / first / (np.sqrt(v / second) + epsilon) + wd * w, m, v]


def lamb2(w, g, r1, r2, lr, lower_bound=0, upper_bound=np.inf):
    return [w - lr * g * (np.clip(r1, lower_bound, upper_bound) / r2 if r2 else 1)]


def ftml(
    w, g, d, v, z, lr, t, beta1=0.6, beta2=0.999, epsilon=1e-8, wd=0, rescale_grad=1, clip_grad=-1
):
    z, v = moments(clip(rescale_grad * g + wd * w, clip_grad), z, v, beta1, beta2)
    new = (1 - beta1**t) / lr * (np.sqrt(v / (1 - beta2**t)) + epsilon)
    z = z - (new - beta1 * d) * w
    return [-z / new, new, v, z]


def rmsprop(
    w,
    g,
    n,
    *more,
    lr,
    gamma1=0.95,
    gamma2=0.9,
    epsilon=1e-8,
    wd=0,
    rescale_grad=1,
    clip_gradient=-1,
    clip_weights=-1,
):
    g = clip(rescale_grad * g + wd * w, clip_gradient)
    mean, n = moments(g, more[0] if more else 0, n, gamma1, gamma1)
    if not more:
        return [clip(w - lr * g / np.sqrt(n + epsilon), clip_weights), n]
    delta = gamma2 * more[1] - lr * g / np.sqrt(n - mean**2 + epsilon)
    return [clip(w + delta, clip_weights), n, mean, delta]


def ftrl(w, g, z, n, lr, lamda1=0.01, beta=1, wd=0, rescale_grad=1, clip_gradient=-1):
    g = clip(rescale_grad * g, clip_gradient)
    z, n = z + g - (np.sqrt(n + g * g) - np.sqrt(n)) * w / lr, n + g * g
    return [(abs(z) > lamda1) * (np.sign(z) * lamda1 - z) / ((beta + np.sqrt(n)) / lr + wd), z, n]


def adagrad(w, g, h, lr, epsilon=1e-7, wd=0, rescale_grad=1, clip_gradient=-1):
    g = clip(rescale_grad * g, clip_gradient)
    h = h + (g * g if h.shape == w.shape else np.mean(g * g, 1, keepdims=True))
    return [w - lr * (g / np.sqrt(h + epsilon) + wd * w), h]


def large_case(op):
    """A lazy update of tables of width 1, in which the gradient stores rows at the edges."""
    sample = op.samples[-1]

    def large(nd, n, same):
        columns = [(6, 1) if type(x) is tuple and len(x) == 2 else x for x in sample.inputs]
        small, rows = op.draw(Sample(*columns), "float32"), nd.array(edges(n), dtype="int64")
        arrays = [nd.array(x) for x in small]
        for i, x in enumerate(small):
            if i - 1 in (op.weights or [0]):
                arrays[i] = nd.sparse.row_sparse_array((x, rows), shape=(n, 1))
            elif x.ndim == 2:
                arrays[i] = marked(nd, (n, 1), edges(n), x[:, 0], "float32")
        options = {} if "phase2" in op.name or "group" in op.name else {"lazy_update": True}
        options["out"] = [arrays[i] for i in op.weights] or None
        results = listed(op.plain(nd)(*arrays, **sample.params, **options))
        wanted = op.reference(*(x.astype("float64") for x in small), **sample.params)
        for got, want in zip([*results, *(arrays[i] for i in op.changes)], wanted, strict=True):
            same(got[rows] if got.stype == "default" else got.data, want.tolist(), 1e-5)
            assert got.stype != "default" or not got[[1, 999]].asnumpy().any()

    tables = sum(type(x) is tuple for x in sample.inputs) - len(op.weights or [0])
    return [Program(large, 0, 16 * tables, "lazy")]


def row(name, reference, samples, errors, changes, **options):
    options = {"dtypes": FLOATS, "mxnet_dtypes": ("float32",), "slack": 4, **options}
    options.setdefault("weights", [] if "phase1" in name else [0])
    op = Op(
        name,
        reference,
        samples,
        errors,
        changes=changes,
        differentiable=False,
        large=None,
        **options,
    )
    op.large = large_case(op)
    return op


def update(name, reference, states, plain, varied, extra=(), master=False, right=True, **options):
    """`states` bring each into its domain. `right` is whether MXNet gets the varied call right."""
    inputs = [W] * (2 + len(states)) + list(extra)
    changes = range(2, 2 + len(states))
    empty = [(0, 3) if x is W else x for x in inputs]
    samples = [
        Sample(*inputs, **plain),
        Sample(*empty, **plain, mxnet=False),
        Sample(*inputs, **{**plain, **varied}, mxnet=right),
    ]
    errors = [(Sample(W, (3, 4), *inputs[2:], **plain), r"has shape \(3, 4\)")]
    prepare = [np.copy, np.copy, *states]
    yield row(name, reference, samples, errors, changes, prepare=prepare, **options)
    if not master:
        return

    def with_master(w, *rest, **params):
        results = reference(rest[-1], *rest[:-1], **params)
        return [*results, rest[-1] if "phase1" in name else results[0]]

    def longer(sample):
        # MXNet takes only float16 weights for LAMB, which network_programs.py gives it.
        return Sample(
            *sample.inputs,
            sample.inputs[0],
            **sample.params,
            mxnet=sample.mxnet and "lamb" not in name,
        )

    errors = [(longer(errors[0][0]), errors[0][1])]
    yield row(
        f"mp_{name}",
        with_master,
        [*map(longer, samples)],
        errors,
        [*changes, len(inputs)],
        prepare=prepare,
        dtypes=["float32"],
    )


def multi(one, preloaded):
    """The form of an operator's row for two weights."""
    group = len(one.samples[0].inputs)

    def reference(*arrays, num_weights, lrs=None, wds=None, **params):
        lrs, wds = arrays[-2:] if preloaded else (lrs, wds)
        each = [
            one.reference(*arrays[i * group : (i + 1) * group], lr=lrs[i], wd=wds[i], **params)
            for i in range(num_weights)
        ]
        return [own[0] for own in each] + [state for own in each for state in own[1:]]

    def sample(second, num_weights=2, **params):
        rates = {"lrs": (0.5, 0.125), "wds": (0, 0.25)}
        arrays = [ids(*values, dtype="float32") for values in rates.values()] if preloaded else []
        params.update({} if preloaded else rates)
        return Sample(*[W] * group, *[second] * group, *arrays, num_weights=num_weights, **params)

    varied = {k: v for k, v in one.samples[-1].params.items() if k not in ("lr", "wd")}
    return row(
        f"{'preloaded_' * preloaded}multi_{one.name}",
        reference,
        [sample((3,)), sample((0,), mxnet=False), sample(W, **varied)],
        [(sample(W, 3), "`num_weights` is 3")],
        [i + k * group for k in range(2) for i in one.changes],
        dtypes=one.dtypes,
        weights=[0, group],
        # It ignores the copies of float32 weights, so network_programs.py gives it float16 ones.
        mxnet_dtypes=() if "mp_" in one.name else ("float32",),
    )


def lars(lrs, weights, grads, wds, eta, eps, rescale_grad=1):
    w, g = np.sqrt(weights), np.sqrt(grads)
    return lrs * np.where(w * g > 0, eta * w / (rescale_grad * g + wds * w + eps), 1)


def large_reset(nd, n, same):
    x = numbered(nd, n)
    nd.reset_arrays(x[1:], num_arrays=1)
    same(x[edges(n)], [1, 0, 0, 0, 0, 0])


RATE, MOMENTUM = {"lr": 0.125}, {**SCALED, "momentum": 0.75}
BETAS = {**SCALED, "beta1": 0.5, "beta2": 0.75, "epsilon": 0.125}
RMS = {**SCALED, "gamma1": 0.5, "epsilon": 0.125, "clip_weights": 2}
NORMS = ids(3, dtype="float32"), ids(2, dtype="float32")
SPARSE = {"stype": {1: "row_sparse"}}
DESCENTS = [
    *update("sgd_update", sgd, [], RATE, SCALED, master=True),
    *update("sgd_mom_update", sgd_mom, [np.copy], RATE, MOMENTUM, master=True),
]
DESCENTS[0].samples.insert(0, Sample(W, W, lr=0.1, clip_gradient=0))
# The optimizers share their dense loop, so these two cases check it.
DESCENTS[0].large.append(Long((WIDE,), (WIDE,), lr=0.5))
DESCENTS[2].large.append(Long((WIDE,), (WIDE,), (WIDE,), lr=0.5, momentum=0.5))

OPS = [
    *DESCENTS,
    *(multi(one, preloaded) for one in DESCENTS for preloaded in (False, True)),
    *update(
        "nag_mom_update",
        nag,
        [np.copy],
        {**RATE, **MOMENTUM, "wd": 0},
        MOMENTUM,
        master=True,
        right=False,
    ),
    *update("signsgd_update", signsgd, [], RATE, SCALED),
    *update("signum_update", signum, [np.copy], RATE, {**MOMENTUM, "wd_lh": 0.25}),
    *update("adam_update", adam, [np.copy, abs], RATE, BETAS),
    *update(
        "contrib.adamw_update",
        adamw,
        [np.copy, abs],
        {**RATE, "rescale_grad": 1, "eta": 0.5},
        BETAS,
    ),
    *update(
        "lamb_update_phase1",
        lamb1,
        [np.copy, abs],
        {"t": 3, "wd": 0.0, "beta2": 0.5},
        {**BETAS, "bias_correction": False},
        master=True,
    ),
    *update(
        "lamb_update_phase2",
        lamb2,
        [],
        RATE,
        {"lower_bound": 1, "upper_bound": 2.5},
        NORMS,
        master=True,
    ),
    *update(
        "ftml_update",
        ftml,
        [abs, abs, np.copy],
        {**RATE, "t": 2, "beta2": 0.5},
        {"wd": 0.5, "rescale_grad": 0.5, "clip_grad": 1},
    ),
    *update("rmsprop_update", rmsprop, [abs], RATE, RMS),
    *update(
        "rmspropalex_update",
        rmsprop,
        [lambda n: n + 16, np.copy, np.copy],
        RATE,
        {**RMS, "gamma2": 0.25},
    ),
    *update("ftrl_update", ftrl, [np.copy, abs], RATE, {**SCALED, "lamda1": 1, "beta": 0.5}),
    *update(
        "sparse.adagrad_update",
        adagrad,
        [abs],
        RATE,
        {**SCALED, "wd": 0, "epsilon": 0.125},
        **SPARSE,
    ),
    row(
        "contrib.group_adagrad_update",
        lambda *arrays, epsilon=1e-5, **params: adagrad(*arrays, epsilon=epsilon, **params),
        [
            Sample(W, W, (5, 1), **RATE),
            Sample((0, 3), (0, 3), (0, 1), **RATE, mxnet=False),
            Sample(W, W, (5, 1), **RATE, rescale_grad=0.5, clip_gradient=1, epsilon=0.125),
        ],
        [(Sample(W, W, W, **RATE), r"must have shape \(5, 1\)")],
        [2],
        prepare=[np.copy, np.copy, abs],
        **SPARSE,
    ),
    Op(
        "multi_sum_sq",
        lambda *arrays, num_arrays: np.array([np.sum(x * x) for x in arrays]),
        [Sample(W, (3,), num_arrays=2), Sample((0,), num_arrays=1, mxnet=False)],
        [(Sample(W, num_arrays=2), "there are 1")],
        dtypes=FLOATS,
        result_dtype="float32",
        differentiable=False,
        mxnet_dtypes=("float32", "float64"),
        large=[Long((NARROW,), (3,), num_arrays=2)],
    ),
    Op(
        "reset_arrays",
        lambda *arrays, num_arrays: [np.zeros_like(x) for x in arrays],
        [Sample(W, (3,), num_arrays=2), Sample((0,), num_arrays=1, mxnet=False)],
        [(Sample(W, num_arrays=2), "there are 1")],
        changes=[0, 1],
        differentiable=False,
        takes_out=False,
        mxnet_dtypes=("float32",),
        large=[Program(large_reset, 0, 4)],
    ),
    Op(
        "multi_lars",
        lars,
        [
            Sample(*[(0,)] * 4, eta=0.5, eps=0, mxnet=False),
            Sample(*[(9,)] * 4, eta=0.5, eps=0.125, rescale_grad=0.5),
        ],
        [(Sample((2,), (2,), (3,), (2,), eta=1, eps=0), "`grads_sum_sq` has shape")],
        dtypes=FLOATS,
        positive=True,
        prepare=[np.copy, np.floor, np.floor],
        differentiable=False,
        mxnet_dtypes=("float32",),
        large=[Long(*[(WIDE,)] * 4, eta=0.5, eps=0.125)],
    ),
]
