"""How arguments reach operators, and what the package offers."""

import math
import operator
import pickle
import random

import numpy as np
import pytest

import widend as mx
from support.helpers import DTYPES, array, refused, run_python, same
from widend import _registry, nd
from widend._native import _runtime


def test_parameters_by_position_keyword_list_and_numpy_integer():
    x = nd.ones((2, 3))
    for got in (
        nd.sum(x, 1, True),
        nd.sum(data=x, axis=[1], keepdims=1),
        x.sum(np.int8(1), np.True_),
        nd.sum(x, axis=np.array([1]), keepdims="true"),
    ):
        same(got, [[3], [3]])


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda x: nd.sum(x, axes=1), TypeError, "sum: has no argument `axes`"),
        (lambda x: nd.sum(x, 0, axis=0), TypeError, "given twice"),
        (lambda x: nd.sum(x, 0, 0, 0, None, None, 0), TypeError, "at most 6"),
        (lambda x: nd.sum(), TypeError, "`data` must be given"),
        (lambda x: nd.sum(np.ones(2)), TypeError, "must be an NDArray, not ndarray"),
        (lambda x: nd.sum(x, axis=1.0), TypeError, "`axis` must be an integer, not 1.0"),
        (lambda x: nd.sum(x, axis=2**64), ValueError, "must fit in 64 bits"),
        (lambda x: nd.sum(x, keepdims="maybe"), TypeError, "True or False"),
        (lambda x: nd.sum(x, out=[0]), TypeError, "`out` must be an NDArray"),
        (lambda x: nd.Embedding(x, x, 2, 3, deterministic=True), TypeError, "`deterministic`"),
        (lambda x: x + np.ones((2, 3)), TypeError, "convert it with nd.array"),
        (lambda x: x * "2", TypeError, "not str"),
        (lambda x: nd.NDArray(), TypeError, "nd.array"),
        (lambda x: nd.NDArray.__new__(nd.NDArray) + x, TypeError, "nd.array"),
    ],
)
def test_wrong_arguments(call, kind, message):
    with refused(kind, message):
        call(nd.ones((2, 3)))


def test_no_keyword_is_ignored():
    x = nd.array([1.234])
    for function in (nd.exp, nd.round, nd.sum, nd.NDArray.sqrt):
        with refused(TypeError, "has no argument `base`"):
            function(x, base=2)
    same(np.round(x, 2), [1.23], 1e-6)
    for like, value in ((nd.zeros_like, 0), (nd.ones_like, 1)):
        made = like(x, ctx=mx.cpu(1), dtype="int8")
        same(made, np.array([value], "int8"))
        assert made.context == mx.cpu(1)


def test_numpys_and_pythons_functions_give_their_usual_values():
    x = nd.array([[1, 2], [4, 3]])
    same(np.take(x, nd.array([1, 2])), [2, 4])
    same(np.mean(x), [2.5])
    assert math.floor(nd.array([2**60 + 1])) == math.ceil(nd.array([2**60 + 1])) == 2**60 + 1


def test_an_operand_of_an_unknown_type_gets_its_turn():
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
        other = type("Other", (), {f"__r{name}__": lambda self, left: "reflected"})()
        for function in (getattr(operator, name), getattr(operator, f"i{name}")):
            assert function(nd.ones((2, 2)), other) == "reflected"
    assert (nd.ones(2) < type("Other", (), {"__gt__": lambda self, left: "greater"})()) == "greater"


def test_one_element_takes_a_numbers_format():
    assert f"{nd.array([1, 2, 4]).mean():.2f} {nd.array([2**60 + 1]):d}" == f"2.33 {2**60 + 1}"
    with refused(TypeError, r"shape is \(2,\)"):
        format(nd.ones(2), ".2f")


def test_out_may_be_a_list_of_one():
    out = nd.zeros(1)
    nd.exp(out, out=[out])
    same(out, [1])


def test_operators_pickle_by_name():
    assert pickle.loads(pickle.dumps(nd.contrib.SparseEmbedding)) is nd.contrib.SparseEmbedding


@pytest.mark.each_device
def test_odd_calls_give_a_result_or_our_error():
    rng = random.Random(3)
    shapes = [(), (0,), (1,), (3,), (0, 2), (2, 0), (3, 2), (2, 3), (2, 1, 3)]
    arrays = [nd.ones(shape, dtype=dtype) for shape in shapes for dtype in DTYPES]
    arrays += [nd.ones((3, 2)).tostype("row_sparse"), nd.zeros((3, 2), stype="csr")] * 8
    arrays += [nd.eye(2).tostype("csr"), nd.eye(2), nd.eye(2, 3).tostype("csr")] * 8
    arrays += [array([np.nan, np.inf, -1e30], "float32"), array([2**63 - 1, -(2**63), 2])] * 8
    values = [
        None,
        0,
        1,
        2,
        3,
        -1,
        -4,
        2**62,
        -(2**63),
        0.5,
        np.nan,
        True,
        (),
        (0,),
        (3, 2),
        (1, 0),
    ]
    values += [(-1, 2), (2**62, 2**62), "int8", "float16", "wrap", "row_sparse", "", "(", mx.gpu()]
    succeeded = 0
    for _ in range(30_000):
        op = rng.choice(list(_registry.OPS.values()))
        inputs = [rng.choice(arrays).copy() for _ in op._inputs()]
        params = {p[0]: rng.choice(values) for p in op._params() if not p[2] or rng.random() < 0.3}
        try:
            result = op(*inputs, **params)
        except mx.base.MXNetError:
            continue
        succeeded += isinstance(result, (nd.NDArray, list))
    assert succeeded > 3000


def test_contexts():
    assert mx.current_context() == mx.cpu() == mx.Context("cpu", 0) != mx.cpu(1)
    with mx.cpu(1):
        x = nd.ones(2)
        with mx.cpu(2):
            assert nd.array([1]).context == mx.cpu(2)
        assert mx.current_context() == mx.cpu(1)
    assert (str(x.ctx), (x + x).context, nd.ones(1).context) == ("cpu(1)", mx.cpu(1), mx.cpu())
    assert x.as_in_context(mx.cpu(1)) is x
    moved = x.as_in_context(mx.cpu())
    moved += 1
    assert moved.context == mx.cpu()
    same(x, [1, 1])
    with refused(ValueError, "'cpu', 'gpu'"):
        mx.Context("tpu")


@pytest.mark.skipif(bool(_runtime.gpu_build()), reason="this build has a CUDA back end")
def test_a_build_without_cuda_says_so():
    assert mx.context.num_gpus() == 0
    for call in (
        lambda: nd.zeros(2, mx.gpu()),
        lambda: nd.array([1], mx.gpu()),
        lambda: nd.ones(1).as_in_context(mx.gpu()),
    ):
        with refused(RuntimeError, r"gpu\(0\): this build has no CUDA"):
            call()


@pytest.mark.parametrize("name", ["npx", "np"])
def test_what_is_not_offered_says_so(name):
    with refused(AttributeError, f"mx.{name} is not offered"):
        getattr(mx, name)


def test_ndarray_is_another_name_for_nd():
    from widend.ndarray.sparse import RowSparseNDArray

    assert nd.ndarray.NDArray is nd.NDArray and nd.op.exp is nd.exp
    assert mx.ndarray is nd and RowSparseNDArray is nd.sparse.RowSparseNDArray


def test_importing_loads_nothing_heavy():
    loaded = run_python("import sys; print(*sys.modules)").split()
    assert not {"scipy", "ml_dtypes", "rich"} & set(loaded)
