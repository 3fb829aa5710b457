"""Shapes, dtypes and storage types, forwards and backwards."""

import numpy as np
import pytest

import widend as mx
from support.helpers import refused
from widend import sym


def shapes(symbol, **given):
    arguments, outputs, _ = symbol.infer_shape(**given)
    return dict(zip(symbol.list_arguments(), arguments, strict=True)) | {"out": outputs[0]}


@pytest.mark.parametrize(
    "layer, partial, result, whole",
    [
        (lambda x: x, (0, 10), (12, 0), (12, 10)),
        (lambda x: sym.FullyConnected(x, num_hidden=21), (0, 10), (5, 0), (5, 10)),
        (lambda x: x.split(10, squeeze_axis=True)[0], (0, 10), (5,), (5, 10)),
        (lambda x: x.split(3, axis=2)[0], (0, 15, 0), (3, 15, 2), (3, 15, 6)),
        (lambda x: sym.concat(x, sym.ones((0, 5))), (0, 10), (2, 0), (2, 10)),
        (lambda x: sym.concat(x, sym.ones((2, 5))), (0, 0), (2, 8), (2, 3)),
        (lambda x: sym.stack(x, x).transpose(), (0, 3), (3, 7, 2), (7, 3)),
        (lambda x: x.reshape(-1), (4, 0), (2**34,), (4, 2**32)),
        (
            lambda x: sym.Convolution(x, kernel=(3, 3), num_filter=21),
            (0, 10, 0, 0),
            (5, 21, 32, 30),
            (5, 10, 34, 32),
        ),
    ],
)
def test_an_input_follows_from_the_use_of_its_result(layer, partial, result, whole):
    net = layer(sym.var("x", shape=partial)) + sym.var("y", shape=result)
    assert shapes(net)["x"] == whole


def test_an_extent_that_several_would_give_stays_open():
    pooled = sym.Pooling(sym.var("x", shape=(1, 1, 0)), kernel=(2,), stride=(2,))
    net = pooled + sym.var("y", shape=(1, 1, 4))
    assert net.infer_shape_partial()[0][0] == (1, 1, 0)
    with pytest.warns(UserWarning, match=r"shapes of x \(1, 1, 0\)"):
        assert net.infer_shape() == (None, None, None)


@pytest.mark.parametrize("batch", [1, 5])
def test_a_recurrent_states_batch_follows_from_its_use(batch):
    state, weight = sym.zeros((0, 4)), sym.var("w")
    for row in sym.var("data").split(300, axis=1, squeeze_axis=True):
        state = sym.tanh(sym.FullyConnected(state, weight, num_hidden=4, no_bias=True) + row)
    wanted = {"w": (4, 4), "data": (batch, 300, 4), "out": (batch, 4)}
    assert shapes(state, data=wanted["data"]) == wanted
    fused = sym.RNN(
        sym.var("data"), state=sym.zeros((1, 0, 4)), mode="gru", state_size=4, num_layers=1
    )
    assert shapes(fused, data=(7, batch, 2))["out"] == (7, batch, 4)


def test_what_is_certain_goes_before_what_is_presumed():
    x, bias = sym.var("x"), sym.var("bias")
    net = sym.FullyConnected(x + bias, bias=bias, num_hidden=3, name="fc")
    assert shapes(net, x=(5, 3))["bias"] == (3,)
    assert sym.broadcast_add(x, bias).infer_shape_partial(x=(5, 3))[0][1] == ()


def test_zero_is_an_extent_with_numpys_shapes():
    net = sym.FullyConnected(sym.var("x"), num_hidden=2, name="fc")
    assert net.infer_shape_partial(x=(3, 0))[0][1] == (2, 0)
    with mx.np_shape():
        assert net.infer_shape(x=(0, 3))[1] == [(0, 2)]
        assert net.infer_shape_partial(x=(-1, 3))[1] == [(-1, 2)]
        assert net.infer_shape_partial()[0][0] is None


def test_a_shape_may_depend_on_values():
    kept = sym.contrib.boolean_mask(sym.var("x"), sym.var("mask"))
    net = sym.FullyConnected(kept, num_hidden=2, name="fc")
    found = shapes(net, x=(5, 3), mask=(5,))
    assert (found["fc_weight"], found["out"]) == ((2, 3), (0, 2))


def test_dtypes():
    x = sym.var("x")
    net = sym.BatchNorm(sym.Convolution(x.astype("float16"), kernel=(3, 3), num_filter=2))
    half, single = np.float16, np.float32
    assert net.infer_type(x="uint8") == (
        [np.uint8, half, half, single, single],
        [half],
        [single] * 2,
    )
    assert net.infer_type_partial()[0][:2] == [None, half]
    assert (sym.relu(x) + sym.var("y", dtype="float64")).infer_type()[0] == [np.float64] * 2
    assert sym.Group([x.sum(), x.sqrt()]).infer_type("int8")[1] == [np.int64, single]
    # Ids never take a table's dtype, in which they could be rounded.
    assert sym.take(x, sym.var("ids")).infer_type_partial(x="float16")[:2] == ([half, None], [half])
    table = sym.Embedding(x, input_dim=9, output_dim=2, dtype="float64")
    assert table.infer_type(x="int64")[:2] == ([np.int64, np.float64], [np.float64])


def test_dtypes_need_no_ranks():
    joined = sym.concat(sym.var("a"), sym.var("b"), dim=2)
    assert joined.infer_type(a="float16")[1] == [np.float16]


def test_storage_types():
    x, w, v = sym.var("x", stype="csr"), sym.var("w", shape=(0, 2)), sym.var("v", shape=(4, 2))
    net = sym.Group([sym.dot(x, w), sym.dot(x, v), v.sum(), x * 2])
    executor = net.simple_bind(mx.cpu(), x=(3, 4), grad_req={"w": "write", "v": "write"})
    assert [executor.grad_dict[name].stype for name in "wv"] == ["row_sparse", "default"]
    assert [executor.arg_dict["x"].stype, executor.outputs[3].stype] == ["csr", "csr"]


def test_a_sparse_table_with_a_penalty_has_a_sparse_gradient():
    table = sym.var("table", stype="row_sparse")
    rows = sym.Embedding(sym.var("ids"), table, 2**33, 2, sparse_grad=True)
    net = sym.Group([rows, sym._internal._square_sum(table), table * 2])
    assert net.simple_bind(mx.cpu(), ids=(1,)).grad_dict["table"].stype == "row_sparse"


def test_labels_and_indices():
    x = sym.var("x")
    assert shapes(sym.SoftmaxOutput(x, multi_output=True, name="s"), x=(2, 3, 4, 5))["s_label"] == (
        2,
        20,
    )
    assert shapes(sym.pick(x, name="p"), x=(2, 3))["p_index"] == (2,)


def test_an_error_names_the_node_its_operator_and_the_shapes():
    net = sym.FullyConnected(sym.var("x"), num_hidden=2, name="top")
    message = r"FullyConnected: `weight` has .* node 'top', whose inputs are \(5, 3\).*\(2, 9\)"
    with refused(ValueError, message):
        net.infer_shape(x=(5, 3), top_weight=(2, 9))
    with refused(ValueError, "has no argument `y`"):
        net.infer_shape(y=(5, 3))
    with refused(ValueError, "nothing decides the shapes of x, top_weight"):
        net.simple_bind(mx.cpu())
