"""A call of each operator in the registry.

An operator that takes arrays of one shape and needs no parameter gets matrices, and an optimizer
gets what its inputs are named for. Only the others are listed here.
"""

import functools
from collections.abc import Iterator
from typing import Any

from widend._native._operator import Operator
from widend._registry import OPS
from widend.opperf._calls import Call, Input, Sizes, ids, normal, uniform
from widend.opperf._detection_inputs import detection

_Calls = dict[str, Call]


def _each(names: str, call: Call, prefix: str = "") -> _Calls:
    return {prefix + name: call for name in names.split()}


def _unary(s: Sizes) -> _Calls:
    x, inside = normal(s.rows, s.width), uniform(s.rows, s.width)
    return {
        **_each("sqrt rsqrt rcbrt reciprocal log log2 log10 log1p gamma gammaln", Call(inside)),
        **_each("tan arcsin arccos arctanh erfinv", Call(inside)),
        "arccosh": Call(uniform(s.rows, s.width, low=1.1, high=9)),
        "clip": Call(x, a_min=-1, a_max=1),
        "smooth_l1": Call(x, scalar=1),
        **_each("cast amp_cast", Call(x, dtype="float16")),
        **_each("zeros_like ones_like", Call(x, _reads=0)),
    }


def _binary(s: Sizes) -> _Calls:
    x, positive = normal(s.rows, s.width), uniform(s.rows, s.width, low=0.5, high=2)
    return {
        **_each("broadcast_div broadcast_mod elemwise_div", Call(x, positive)),
        "broadcast_power": Call(positive, x),
        "add_n": Call(x, x, x),
        "where": Call(ids(s.rows, s.width, below=2, dtype=None), x, x),
        "amp_multicast": Call(x, x, num_outputs=2),
    }


def _reduction(s: Sizes) -> _Calls:
    x, near_one = normal(s.rows, s.width), uniform(s.rows, s.width, low=0.99, high=1.01)
    return {
        **_each("sum mean nansum max min norm cumsum", Call(x, axis=1)),
        **_each("argmax argmin", Call(x, axis=1, _backward=False)),
        **_each("prod nanprod", Call(near_one, axis=1)),
        "moments": Call(x, axes=(1,)),
        **_each("argmax_channel all_finite multi_all_finite", Call(x, _backward=False)),
        "contrib.allclose": Call(x, x, _backward=False),
    }


def _sorting(s: Sizes) -> _Calls:
    line = normal(s.share(s.elements // 4, 1))
    return {
        "sort": Call(line),
        "argsort": Call(line, _compared="order", _backward=False),
        "topk": Call(normal(s.rows, s.width), k=min(10, s.width), ret_typ="both"),
    }


def _arranging(s: Sizes) -> _Calls:
    rows, width = s.rows, s.width
    x, row, like = normal(rows, width), normal(1, width), normal(rows, width, constant=True)
    images, half = normal(s.count_of(16 * s.pixels**2), 16, s.pixels, s.pixels), -(-width // 2)
    return {
        **_each("transpose flatten", Call(x)),
        "reshape": Call(x, shape=(width, rows)),
        "reshape_like": Call(x, normal(width, rows, constant=True), _reads=1),
        "expand_dims": Call(x, axis=0),
        "squeeze": Call(normal(rows, 1, width)),
        **_each("shape_array size_array", Call(x, _reads=None, _backward=False)),
        "swapaxes": Call(x, dim1=0, dim2=1),
        **_each("depth_to_space space_to_depth", Call(images, block_size=2)),
        "broadcast_to": Call(row, shape=(rows, width)),
        "broadcast_axes": Call(row, axis=0, size=rows),
        "broadcast_like": Call(row, like, _reads=1),
        "tile": Call(normal(rows, half), reps=(1, 2)),
        "repeat": Call(normal(rows, half), repeats=2, axis=1),
        "slice": Call(x, begin=(0, 1), end=(rows, max(2, width - 1))),
        "slice_axis": Call(x, axis=1, begin=1, end=width),
        "slice_like": Call(x, normal(rows, max(1, width - 1), constant=True), _reads=1),
        "flip": Call(x, axis=1),
        "concat": Call(x, x, dim=1),
        "stack": Call(x, x),
        "split": Call(normal(rows, 2 * half), num_outputs=2),
        "pad": Call(images, mode="edge", pad_width=(0, 0, 0, 0, 1, 1, 1, 1)),
        "diag": Call(x, _reads=0),
    }


def _creation(s: Sizes) -> _Calls:
    return {
        "eye": Call(N=s.rows, M=s.width, dtype=None),
        "linspace": Call(start=0, stop=1, num=s.elements, dtype=None),
        "contrib.arange_like": Call(normal(s.rows, s.width), _reads=0, _backward=False),
    }


def _indexing(s: Sizes) -> _Calls:
    rows, width = s.rows, s.width
    x, row_ids, columns = normal(rows, width), ids(rows, below=rows), ids(rows, below=width)
    in_order = Input((rows,), "steps", dtype="int64", constant=True)
    few = s.share(s.elements // 4, 1)
    return {
        "take": Call(x, row_ids),
        **_each(
            "Embedding contrib.SparseEmbedding", Call(row_ids, x, input_dim=rows, output_dim=width)
        ),
        "pick": Call(x, columns, _reads=0),
        "batch_take": Call(x, ids(rows, below=width, dtype="int32"), _reads=0),
        "fill_element_0index": Call(x, normal(rows), ids(rows, below=width, dtype="float32")),
        "one_hot": Call(columns, depth=width, dtype=None),
        "gather_nd": Call(x, ids(1, rows, below=rows)),
        "scatter_nd": Call(
            x, Input((1, rows), "steps", dtype="int64", constant=True), shape=(rows, width)
        ),
        "ravel_multi_index": Call(ids(2, few, below=100), shape=(100, 100)),
        "unravel_index": Call(ids(few, below=10_000), shape=(100, 100)),
        "contrib.boolean_mask": Call(x, ids(rows, below=2, dtype="float32")),
        "contrib.index_copy": Call(x, in_order, x),
        "contrib.index_array": Call(
            normal(s.share(rows // 4, width), width), _reads=0, _backward=False
        ),
    }


def _sparse(s: Sizes) -> _Calls:
    few = Input((s.rows, s.width), "few")
    kept = Input((-(-s.rows // 2),), "steps", high=2, dtype="int64", constant=True)
    return {
        "cast_storage": Call(few, stype="csr"),
        "sparse.retain": Call(normal(s.rows, s.width, stype="row_sparse"), kept, _backward=False),
        "contrib.getnnz": Call(
            Input(few.shape, "few", stype="csr"), axis=1, _reads=0, _backward=False
        ),
    }


def _linalg(s: Sizes) -> _Calls:
    side, own = -(-s.width // 4), min(64, -(-s.width // 4))
    tall, square = normal(s.share(side, side), side), normal(side, side)
    count = s.share(s.count_of(16 * own * own), own * own)
    stack, definite = normal(count, own, own), Input((count, own, own), "definite")
    return {
        "dot": Call(tall, square),
        **_each("batch_dot linalg.gemm2", Call(stack, stack)),
        "linalg.gemm": Call(stack, stack, stack),
        **_each("syrk extracttrian", Call(stack), "linalg."),
        **_each("extractdiag sumlogdiag", Call(definite, _reads=0), "linalg."),
        **_each("potrf potri inverse det slogdet gelqf syevd", Call(definite), "linalg."),
        **_each("trmm trsm", Call(definite, stack), "linalg."),
        "linalg.makediag": Call(normal(count, own)),
        "linalg.maketrian": Call(normal(count, own * (own + 1) // 2)),
        "khatri_rao": Call(normal(-(-s.rows // 64), s.width), normal(64, s.width)),
        **_each("fft ifft", Call(normal(s.share(s.rows // 4, 2 * side), 2 * side)), "contrib."),
    }


def _random(s: Sizes) -> _Calls:
    """The samplers that draw each element by itself take a quarter of the elements."""
    rows = s.share(s.rows // 4, s.width)
    drawn = functools.partial(Call, _compared="moments", _backward=False)
    calls: _Calls = {}
    for name, params in {
        "uniform": (0.05, 0.95),
        "normal": (0, 1),
        "exponential": (2,),
        "gamma": (2, 0.5),
        "poisson": (2,),
        "negative_binomial": (3, 0.5),
        "generalized_negative_binomial": (2, 0.5),
    }.items():
        shape = (s.rows if name in ("uniform", "normal") else rows, s.width)
        each = [uniform(rows, low=x, high=x) for x in params]
        calls[f"random_{name}"] = drawn(shape=shape, dtype=None)
        calls[f"random.{name}_like"] = drawn(normal(*shape), _reads=0)
        calls[f"sample_{name}"] = drawn(*each, shape=(s.width,), dtype=None)
        whole = "poisson" in name or "binomial" in name
        points = Input((rows, s.width), "integers", high=5) if whole else uniform(rows, s.width)
        calls[f"random_pdf_{name}"] = Call(points, *each)
    return {
        **calls,
        "random_pdf_dirichlet": Call(uniform(rows, -(-s.width // 4), 4), uniform(rows, 4)),
        "random_randint": drawn(low=0, high=4, shape=(s.rows, s.width)),
        "sample_multinomial": drawn(uniform(rows, 4, low=0.25, high=0.25), shape=(s.width,)),
        "shuffle": drawn(normal(s.rows, s.width)),
    }


def convolution(s: Sizes, stride: int = 1, groups: int = 1) -> Call:
    c, samples = s.channels, s.samples or s.share(32, s.channels * s.pixels**2)
    arrays = (
        normal(samples, c, s.pixels, s.pixels),
        normal(c, c // groups, 3, 3, scale=0.1),
        normal(c),
    )
    sizes: dict[str, Any] = {
        "kernel": (3, 3),
        "stride": (stride, stride),
        "pad": (1, 1),
        "num_group": groups,
    }
    return Call(*arrays, _op="Convolution", num_filter=c, **sizes)


def recurrent(s: Sizes, mode: str) -> Call:
    size, lstm = 4 * s.channels, mode == "lstm"
    samples = s.samples or s.share(32, s.pixels * size)
    x, packed = (
        normal(s.pixels, samples, size),
        normal(2 * (3 + lstm) * size * (size + 1), scale=0.05),
    )
    states = [normal(1, samples, size, scale=0.1, constant=True)] * (1 + lstm)
    return Call(x, packed, *states, _op="RNN", state_size=size, num_layers=1, mode=mode)


def _layer(s: Sizes) -> _Calls:
    x, vector, side = normal(s.rows, s.width), normal(s.width), -(-s.width // 4)
    images, c = convolution(s).inputs[0], s.channels
    sequences = normal(s.pixels, s.count_of(s.pixels * s.width), s.width)
    lengths = ids(sequences.shape[1], low=1, below=s.pixels, dtype="float32")
    moving = uniform(c, dtype="float32", constant=True)
    return {
        **_variants(s),
        "FullyConnected": Call(
            normal(s.share(side, side), side), normal(side, side), normal(side), num_hidden=side
        ),
        "Activation": Call(x, act_type="tanh"),
        **_each("LeakyReLU softmax softmin log_softmax SoftmaxActivation L2Normalization", Call(x)),
        "Dropout": Call(x, p=0.5, mode="always", _compared="moments"),
        "LayerNorm": Call(x, vector, vector),
        "GroupNorm": Call(images, normal(2), normal(2), num_groups=2),
        "InstanceNorm": Call(images, normal(c), normal(c)),
        "BatchNorm": Call(images, normal(c), normal(c), moving, moving, fix_gamma=False),
        "LRN": Call(images, nsize=5),
        "RNN": recurrent(s, "lstm"),
        **_each(
            "Last Mask Reverse", Call(sequences, lengths, use_sequence_length=True), "Sequence"
        ),
    }


def _image(s: Sizes) -> _Calls:
    images, weight, _ = convolution(s).inputs
    (samples, c, side, _), plane = images.shape, images.shape[2:]
    fewer, matrices = s.share(samples // 8, 9 * c * side**2), normal(samples, 6, scale=0.5)
    window: dict[str, Any] = {"kernel": (3, 3), "pad": (1, 1)}
    affine: dict[str, Any] = {"transform_type": "affine", "target_shape": plane}
    regions = Input((samples * 4, 5), "integers", 0, min(samples, side), constant=True)
    return {
        **_pixels(s),
        "Convolution": convolution(s),
        "Deconvolution": Call(images, weight, num_filter=c, **window),
        "im2col": Call(normal(fewer, c, *plane), **window),
        "col2im": Call(normal(fewer, 9 * c, side**2), output_size=plane, **window),
        "Pooling": Call(images, kernel=(2, 2), stride=(2, 2)),
        "UpSampling": Call(
            normal(samples, c, side // 2, side // 2), scale=2, sample_type="nearest"
        ),
        "ROIPooling": Call(images, regions, pooled_size=(7, 7), spatial_scale=1, _reads=0),
        "BilinearSampler": Call(images, uniform(samples, 2, *plane, low=-1, high=1)),
        "GridGenerator": Call(normal(samples * c // 2, 6), **affine),
        "SpatialTransformer": Call(images, matrices, sampler_type="bilinear", **affine),
        "Correlation": Call(*[normal(s.share(samples // 8, c * side**2), c, *plane)] * 2),
    }


def _variants(s: Sizes) -> _Calls:
    """Layers from `contrib`, and older forms of the others."""
    images, weight, bias = convolution(s).inputs
    c, side = s.channels, s.pixels
    moving = uniform(c, dtype="float32", constant=True)
    fewer = normal(s.share(images.shape[0] // 4, 4 * c * side**2), c, side, side)
    batch, heads = s.count_of(12 * c * side), 4
    qkv, kv, queries = (normal(side, batch, parts * heads * c) for parts in (3, 2, 1))
    weights, product = uniform(batch * heads, side, side), "contrib.interleaved_matmul_"
    rows = s.share(s.rows // 4, s.width)
    rates, events = uniform(rows, 4), ids(rows, s.width, below=4, dtype="int32")
    lengths = ids(rows, below=s.width, dtype=None)
    ends = uniform(rows, low=s.width, high=s.width + 1, constant=True)
    lags = uniform(rows, s.width, constant=True)
    return {
        **_each(
            "BatchNorm_v1 contrib.SyncBatchNorm contrib.BatchNormWithReLU",
            Call(images, normal(c), normal(c), moving, moving, fix_gamma=False),
        ),
        "Convolution_v1": Call(images, weight, bias, kernel=(3, 3), pad=(1, 1), num_filter=c),
        "Pooling_v1": Call(images, kernel=(2, 2), stride=(2, 2)),
        "Crop": Call(images, h_w=(side - 1, side - 1)),
        "IdentityAttachKLSparseReg": Call(uniform(s.count_of(c), c), moving),
        "contrib.AdaptiveAvgPooling2D": Call(images, output_size=3),
        "contrib.BilinearResize2D": Call(fewer, height=2 * side, width=2 * side),
        f"{product}selfatt_qk": Call(qkv, heads=heads),
        f"{product}selfatt_valatt": Call(qkv, weights, heads=heads),
        f"{product}encdec_qk": Call(queries, kv, heads=heads),
        f"{product}encdec_valatt": Call(kv, weights, heads=heads),
        "contrib.count_sketch": Call(
            normal(s.rows, s.width),
            ids(1, s.width, below=c, dtype=None),
            normal(1, s.width, constant=True),
            out_dim=c,
        ),
        "contrib.hawkesll": Call(rates, uniform(4), uniform(4), rates, lags, events, lengths, ends),
    }


def _pixels(s: Sizes) -> _Calls:
    height = s.count_of(3 * s.width)
    x = uniform(height, s.width, 3)
    half: dict[str, Any] = {"width": -(-s.width // 2), "height": -(-height // 2)}
    drawn = functools.partial(Call, x, _compared="moments", _backward=False)
    calls = {
        **_each("to_tensor flip_left_right flip_top_bottom", Call(x)),
        "normalize": Call(uniform(3, height, s.width), mean=(0.5,), std=(0.25,)),
        "crop": Call(x, x=0, y=0, **half),
        "resize": Call(x, size=tuple(half.values())),
        **_each("flip_left_right flip_top_bottom", drawn(), "random_"),
        **_each(
            "brightness contrast saturation hue", Call(x, min_factor=0.9, max_factor=0.9), "random_"
        ),
        "random_color_jitter": drawn(brightness=0.01, contrast=0.01, saturation=0.01, hue=0.01),
        "adjust_lighting": Call(x, alpha=(0.1, 0.1, 0.1)),
        "random_lighting": drawn(alpha_std=1e-4),
    }
    return {f"image.{name}": call for name, call in calls.items()}


def _loss(s: Sizes) -> _Calls:
    x, labels = normal(s.rows, s.width), ids(s.rows, below=min(256, s.width), dtype=None)
    samples = s.share(32, s.pixels * s.channels)
    transcripts = ids(samples, s.pixels // 4 + 1, low=1, below=s.channels, dtype=None)
    return {
        **_each("softmax_cross_entropy SoftmaxOutput SVMOutput", Call(x, labels)),
        **{
            f"{kind}RegressionOutput": Call(x, uniform(s.rows, s.width, constant=True), _reads=1)
            for kind in ("Linear", "Logistic", "MAE")
        },
        **_each("MakeLoss make_loss", Call(x)),
        "CTCLoss": Call(normal(s.pixels, samples, s.channels), transcripts),
    }


def _optimizer(s: Sizes) -> _Calls:
    x, update = (
        normal(s.rows, s.width),
        functools.partial(Call, lr=0.01, _outs=[0], _backward=False),
    )
    rows = normal(s.rows, s.width, stype="row_sparse")
    rates = [uniform(s.elements)] * 4
    return {
        "contrib.group_adagrad_update": update(x, rows, uniform(s.rows, 1)),
        "sparse.adagrad_update": update(x, rows, uniform(s.rows, s.width)),
        "multi_sum_sq": Call(x, num_arrays=1, _backward=False),
        "reset_arrays": Call(x, num_arrays=1, _reads=None, _backward=False),
        "multi_lars": Call(*rates, eta=0.001, eps=1e-8, _backward=False),
    }


def _update(name: str, op: Operator, s: Sizes) -> Call:
    """An `mp_` form has float16 weights, and float32 for the rest."""
    mixed, many = "mp_" in name, "multi_" in name
    names = [own for own, _ in op._inputs()]
    if many:
        names = ["weight", "grad", *["mom"] * ("mom" in name), *["weight32"] * mixed]
        names += ["lrs", "wds"] * ("preloaded" in name)

    def array(own: str) -> Input:
        narrow = own in ("weight", "grad")
        dtype = None if not mixed else "float16" if narrow else "float32"
        if own in ("r1", "r2", "lrs", "wds"):
            return uniform(1, high=0.2, dtype="float32" if many else dtype)
        if own == "g" and "alex" in name:  # Its square must stay below the mean of squares.
            return uniform(s.rows, s.width, low=0, high=0.1)
        return (
            normal(s.rows, s.width, dtype=dtype)
            if narrow
            else uniform(s.rows, s.width, dtype=dtype)
        )

    usual: dict[str, Any] = {
        "lr": 0.01,
        "lrs": (0.01,),
        "wds": (0,),
        "wd": 0,
        "t": 1,
        "eta": 1,
        "rescale_grad": 1,
    }
    params = {own: usual[own] for own, _, default, _ in op._params() if default is None}
    params |= {"num_weights": 1} if many else {}
    outs = [] if "phase1" in name else [0]
    return Call(*map(array, names), _outs=outs, _backward=False, **params)


_LISTED = (_unary, _binary, _reduction, _sorting, _arranging, _creation, _indexing, _sparse)
_CATEGORIES = {
    function.__name__.lstrip("_"): function
    for function in (*_LISTED, _linalg, _random, _layer, _image, detection, _loss, _optimizer)
}
CATEGORIES = tuple(_CATEGORIES)


def default_calls(s: Sizes) -> Iterator[tuple[str, str, Call]]:
    """The category, the name and a call of each public operator, in the order of the first two."""
    listed = {
        name: (category, call)
        for category, calls in _CATEGORIES.items()
        for name, call in calls(s).items()
    }

    def entry(name: str, op: Operator) -> tuple[str, str, Call]:
        if name in listed:
            return listed[name][0], name, listed[name][1]
        if "_update" in name:
            return "optimizer", name, _update(name, op, s)
        count = len(op._inputs()) - len(op._optional_inputs())
        return "unary" if count == 1 else "binary", name, Call(*[normal(s.rows, s.width)] * count)

    public = {op._declaration()[0][0]: op for name, op in OPS.items() if not name.startswith("_")}
    entries = [entry(name, op) for name, op in public.items()]
    return iter(sorted(entries, key=lambda own: (CATEGORIES.index(own[0]), own[1].lower())))
