"""Inference from specs alone gives what the calls give, and refuses what needs no values."""

import contextlib
import itertools

import numpy as np
import pytest

from support import storage_rules
from support.helpers import array, numpy_dtype, refused
from support.op_table import OPS
from support.op_table.rows import listed
from widend import _dtypes, _registry, autograd, nd

STYPES = ("default", "row_sparse", "csr")
OPERATORS = {op._declaration()[0][0]: op for op in _registry.OPS.values()}


def operator_of(row):
    """None for a function that is written in Python."""
    function = row.plain(nd)
    return function if function in OPERATORS.values() else None


ROWS = [row for row in OPS if operator_of(row)]


def inferred(op, *arrays, **params):
    return [
        (shape, _dtypes.NAMES[dtype], STYPES[stype])
        for shape, dtype, stype in op._infer(*arrays, **params)
    ]


def check(op, *arrays, **params):
    specs, results = inferred(op, *arrays, **params), listed(op(*arrays, **params))
    assert len(specs) == len(results)
    for (shape, dtype, stype), result in zip(specs, results, strict=True):
        if op._shape_depends_on_values():
            pairs = zip(shape, result.shape, strict=True)
            shape = tuple(real if extent is None else extent for extent, real in pairs)
        if len(arrays) == 2 and () in (x.shape for x in arrays) and stype == "default":
            stype = result.stype  # The value of the operand of rank 0 may keep the other sparse.
        assert (shape, dtype, stype) == (result.shape, np.dtype(result.dtype).name, result.stype)


def arrays_for(row, sample, dtype="float32", stypes=None):
    stypes = {**(stypes or {}), **(row.stype or {})}
    arrays = [array(x) for x in row.draw(sample, numpy_dtype(dtype))]
    return [x.tostype(stypes[i]) if i in stypes else x for i, x in enumerate(arrays)]


def mode_of(row):
    return autograd.train_mode() if row.training else contextlib.nullcontext()


def test_every_public_operator_is_checked_here():
    public = {op for name, op in OPERATORS.items() if not name.startswith("_")}
    assert public - set(map(operator_of, ROWS)) == set()


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_inferred_specs_are_the_results_in_every_dtype(row):
    for sample, dtype in itertools.product(row.samples, row.dtypes):
        with mode_of(row):
            check(operator_of(row), *arrays_for(row, sample, dtype), **sample.params)


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_inferred_specs_are_the_results_for_sparse_inputs(row):
    op = operator_of(row)
    for sample, stype in itertools.product(row.samples, STYPES[1:]):
        drawn = [i for i, shape in enumerate(sample.inputs) if type(shape) is tuple]
        able = [
            i for i in drawn if len(sample.inputs[i]) in ((2,) if stype == "csr" else range(1, 6))
        ]
        for chosen in {tuple(able), *((i,) for i in able)} - {()}:
            arrays = arrays_for(row, sample, stypes=dict.fromkeys(chosen, stype))
            with mode_of(row):
                try:
                    inferred(op, *arrays, **sample.params)
                except TypeError:
                    with refused(TypeError, "csr"):
                        op(*arrays, **sample.params)
                else:
                    check(op, *arrays, **sample.params)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "greater", "equal", "power"])
@pytest.mark.parametrize("stype", STYPES)
def test_a_number_has_a_spec_that_decides_dtype_and_storage_type(name, stype):
    op = OPERATORS[f"broadcast_{name}"]
    for dtype, number in itertools.product(("float16", "float32", "int8"), (0.0, 0.1, 1, 2)):
        x = nd.ones((2, 3), dtype=dtype).tostype(stype)
        result = op._arithmetic(x, number)
        assert inferred(op, x, number) == [((2, 3), np.dtype(result.dtype).name, result.stype)]


def test_private_operators_infer_too():
    given = storage_rules.operands(nd)
    dense, csr, rows = given["d"], given["c"], given["r"]
    ids, half = nd.array([2, 0], dtype="int64"), dense.astype("float16")
    view = {"offset": 1, "shape": (2, 2), "strides": (3, 1)}
    keys = {"shape": (2, 3), "extents": (3,), "strides": (1,)}
    calls = {
        "_floor_divide": ([dense, dense[0]], {}),
        "_digamma": ([dense], {}),
        "_index": ([ids.astype("int8")], {"axis": 0, "extent": 3}),
        "_getitem_rows": ([dense, ids.reshape(2, 1)], keys),
        "_setitem_rows": ([dense.copy(), dense[0], ids.reshape(2, 1)], keys),
        "_element": ([dense[0, :1]], {}),
        "_nonzero": ([dense], {}),
        "_count_nonzero": ([csr], {}),
        "_triangle": ([dense], {}),
        "_adadelta_update": ([rows, dense, rows.zeros_like(), rows.zeros_like()], {}),
        "_adamax_update": ([dense, rows, dense.copy(), dense.copy()], {"lr": 0.1}),
        "_sync_master": ([half, half, dense.copy()], {}),
        "_square_sum": ([rows], {"axis": 1, "keepdims": True}),
        "_sample_unique_zipfian": ([], {"range_max": 5, "shape": (2, 3)}),
        "_checksum": ([dense], {}),
        "_histogram": ([dense, nd.arange(4)], {}),
        "_row_sparse_array": ([dense[:2], ids], {"shape": (5, 3)}),
        "_csr_matrix": ([csr.data, csr.indices, csr.indptr], {"shape": (3, 3)}),
        "_coo_matrix": ([dense[0, :2], ids, ids], {"shape": (3, 4)}),
        "_sparse_part": ([rows], {"part": "data"}),
        "_snapshot": ([csr], {}),
        "_to_csr": ([rows], {}),
        "_to_dense": ([csr], {}),
        "_copyto": ([rows], {}),
        "_zeros": ([], {"shape": (2, 3), "stype": "csr"}),
        "_array": ([], {"shape": (2, 3), "dtype": "int8"}),
        "_full": ([], {"val": 2**30 + 1, "shape": (2,)}),
        "_arange": ([], {"start": 1, "stop": 9, "step": 3, "repeat": 2}),
        "_reshape": ([dense], {"shape": (-1,)}),
        "_flatten_view": ([dense[0]], {}),
        "_expand_dims_view": ([dense], {"axis": 1}),
        "_squeeze_view": ([dense[:1]], {}),
        "_getitem": ([dense], view),
        "_setitem": ([dense.copy(), dense[0, :2]], view),
    }
    assert set(calls) == {name for name in OPERATORS if name.startswith("_")}
    for name, (arrays, params) in calls.items():
        check(OPERATORS[name], *arrays, **params)
    for part in ("data", "indices", "indptr"):
        check(OPERATORS["_sparse_part"], csr, part=part)


def test_operators_say_when_a_spec_depends_on_values():
    shapes = {name for name, op in OPERATORS.items() if op._shape_depends_on_values()}
    assert shapes == {"contrib.boolean_mask", "_nonzero", "_sparse_part"}
    dtypes = {name for name, op in OPERATORS.items() if op._dtype_depends_on_values()}
    assert dtypes == {"ravel_multi_index", "unravel_index"}
    assert all("the inputs' values" in OPERATORS[name].__doc__ for name in shapes | dtypes)
    specs = inferred(nd.contrib.boolean_mask, nd.ones((3, 2)), nd.ones(3))
    assert specs == [((None, 2), "float32", "default")]


# These refuse some of the table's bad calls for their values. Elsewhere only an IndexError does.
REFUSE_VALUES = ("linalg.potr", "linalg.inverse", "sample_", "broadcast_", "elemwise_div")


@pytest.mark.parametrize("row", [row for row in ROWS if row.errors], ids=str)
def test_inference_refuses_the_bad_calls_that_need_no_values(row):
    for sample, *kind, message in row.errors:
        arrays = arrays_for(row, sample)
        try:
            with mode_of(row):
                operator_of(row)._infer(*arrays, **sample.params)
        except (ValueError, TypeError, IndexError):
            with refused(kind[0] if kind else ValueError, f"^{row.name}: .*{message}"):
                operator_of(row)._infer(*arrays, **sample.params)
        else:
            assert kind == [IndexError] or row.name.startswith(REFUSE_VALUES), message


def test_inference_reads_no_values_and_allocates_no_result():
    ids, table = nd.array([99]), nd.ones((3, 2))
    assert inferred(nd.Embedding, ids, table, 3, 2) == [((1, 2), "float32", "default")]
    small, large = nd.ones(2, dtype="int8"), nd.array([1000], dtype="int64").reshape(())
    assert inferred(nd.broadcast_add, small, large) == [((2,), "int8", "default")]
    with refused(ValueError, "int8 cannot hold"):
        small + large
    assert inferred(nd.tile, table, (2**25, 2**25))[0][0] == (3 * 2**25, 2**26)
