"""Making symbols: names, attributes, composition, and each operator of the table."""

import copy
import pickle
import threading

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from support.op_table import OPS
from support.op_table.rows import listed
from widend import nd, sym


def network():
    hidden = sym.BatchNorm(sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc"), name="bn")
    return sym.SoftmaxOutput(hidden, name="softmax")


def has_symbol(op):
    return not op.random and not op.weights and hasattr(op.plain(nd), "_declaration")


@pytest.mark.parametrize("op", [*filter(has_symbol, OPS)], ids=str)
def test_each_operator_gives_what_it_gives_on_arrays(op):
    for sample in op.samples if op.name not in ("linspace", "eye") else ():
        values = op.draw(sample, op.dtypes[0])
        arrays = [nd.array(x, dtype=x.dtype) for x in values]
        arrays = [x.tostype((op.stype or {}).get(i, "default")) for i, x in enumerate(arrays)]
        named = {f"x{i}": x.copy() for i, x in enumerate(arrays)}
        symbol = op.plain(sym)(*map(sym.var, named), **sample.params)
        wanted = listed(op.plain(nd)(*arrays, **sample.params))
        if wanted:
            got = sym.load_json(symbol.tojson(remove_amp_cast=False)).eval(**named)
            assert [x.stype for x in got] == [x.stype for x in wanted]
            for ours, want in zip(got, wanted, strict=True):
                same(ours, want.asnumpy())


def test_variables_are_made_for_inputs_that_are_left_out():
    net = network()
    assert net.list_arguments() == [
        "data",
        "fc_weight",
        "fc_bias",
        "bn_gamma",
        "bn_beta",
        "softmax_label",
    ]
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.get_children().list_outputs() == ["bn_output", "softmax_label"]
    assert net.get_internals()["fc_output"].list_arguments() == ["data", "fc_weight", "fc_bias"]
    unbiased = sym.FullyConnected(num_hidden=1, no_bias=True, name="f")
    assert sym.Concat(arg1=sym.var("b"), arg0=sym.var("a")).list_inputs() == ["a", "b"]
    assert unbiased.list_inputs() == ["f_data", "f_weight"]


def test_each_thread_numbers_its_own_names():
    names = []

    def make():
        with mx.name.Prefix("p_"):
            names.append(sym.relu(sym.var("x")).name)
        names.extend(sym.relu(sym.var("x")).name for _ in range(2))

    for _ in range(2):
        (thread := threading.Thread(target=make)).start()
        thread.join()
    assert names == ["p_relu0", "relu0", "relu1"] * 2


def test_attributes_nest_and_survive_a_file():
    with mx.AttrScope(group="outer", ctx_group="a"), mx.AttrScope(group="inner"):
        x = sym.var("x", attr={"note": 'é "\n'}, lr_mult=2)
        y = sym.FullyConnected(x, num_hidden=1, name="y", wd_mult=0)
    assert sym.var("z").list_attr() == {}
    for own in (y, sym.load_json(y.tojson()), pickle.loads(pickle.dumps(y)), copy.deepcopy(y)):
        assert [own.attr(key) for key in ("group", "ctx_group", "wd_mult")] == ["inner", "a", "0"]
        assert own.attr_dict()["x"]["note"] == 'é "\n' and own.attr_dict()["x"]["lr_mult"] == "2"
        assert own.attr_dict()["y_weight"]["__wd_mult__"] == "0"


def test_composition_leaves_the_original_alone():
    top = sym.relu(sym.var("a")) + sym.var("b")
    joined = top(a=sym.var("c") * 2, name="sum")
    assert (top.list_arguments(), joined.list_arguments()) == (["a", "b"], ["c", "b"])
    assert joined.name == "sum" != top.name
    same(joined.eval(c=nd.array([-1, 2]), b=nd.ones(2))[0], [1, 5])


def test_variables_of_one_name_are_one():
    twice = sym.var("x") * sym.var("x")
    executor = twice.simple_bind(mx.cpu(), x=(1,))
    executor.forward(x=[3]), executor.backward()
    assert twice.list_arguments() == ["x"]
    same(executor.grad_dict["x"], [6])


def test_log_uniform_samples():
    mx.random.seed(1)
    got = sym.Group(sym.contrib.rand_zipfian(sym.var("x"), 5, 9)).eval(x=nd.array([2]))
    mx.random.seed(1)
    for ours, want in zip(got, nd.contrib.rand_zipfian(nd.array([2]), 5, 9), strict=True):
        same(ours, want.asnumpy())


def test_numbers_are_exact():
    x = nd.array([1], dtype="int64")
    results = sym.Group([sym.var("x") + (2**60 + 1), -sym.var("x"), sym.var("x") * 0.5]).eval(x=x)
    for got, want in zip(results, [[2**60 + 2], [-1], [0.5]], strict=True):
        same(got, np.array(want))
    same(sym.arange(2**40, 2**40 + 2).eval()[0], [2**40, 2**40 + 1])
    assert sym.var("x").astype("f4").attr("dtype") == "float32"
    assert sym.reshape(sym.var("x"), (np.int64(2), -1)).attr("shape") == "(2, -1)"


@pytest.mark.parametrize(
    "make, kind, message",
    [
        (lambda x: sym.relu(x, axis=1), TypeError, "relu: has no argument `axis`"),
        (lambda x: sym.relu(nd.ones(1)), TypeError, "`data` must be a Symbol, not NDArray"),
        (lambda x: x + nd.ones(1), TypeError, "cannot be combined with an NDArray"),
        (lambda x: sym.relu(x.split(2)), ValueError, "`data` has 2 outputs"),
        (lambda x: sym.FullyConnected(x), TypeError, "`num_hidden` must be given"),
        (lambda x: sym.softmax(x, x), TypeError, "takes the symbols data, but was given length"),
        (lambda x: sym.concat(dim=0), TypeError, "at least one symbol"),
        (lambda x: x.split(0), ValueError, "`num_outputs` must be from 1"),
        (lambda x: x[1], IndexError, "has 1 outputs"),
        (lambda x: x[0, 1], TypeError, "use sym.slice"),
        (lambda x: x(y=x), ValueError, "has no argument `y`"),
        (lambda x: sym.var("v", shape=(-3,)), ValueError, "negative extents"),
        (lambda x: sym.var("v", attr={"k": 1}), ValueError, "must be a string"),
        (bool, mx.base.NotImplementedForSymbol, "Symbol"),
    ],
)
def test_refusals(make, kind, message):
    with refused(kind, message):
        make(sym.var("x"))
