import copy
import pickle

import numpy as np
import pytest

import widend as mx
from support.helpers import refused
from widend import autograd, gluon, nd
from widend.gluon import Parameter, ParameterDict

TWO = [mx.cpu(0), mx.cpu(1)]


def filled(value=1, ctx=None, **settings):
    own = Parameter("w", shape=(2,), init=mx.init.Constant(value), **settings)
    own.initialize(ctx=ctx)
    return own


def gradient_of(own):
    with autograd.record():
        y = own.data() * 3
    y.backward()
    return own.grad().asnumpy().tolist()


@pytest.mark.each_device
def test_it_is_made_on_the_current_device_with_a_gradient(ctx):
    own = filled(2)
    assert own.list_ctx() == [ctx] and own.data().asnumpy().tolist() == [2, 2]
    assert gradient_of(own) == [3, 3]
    own.zero_grad()
    assert not own.grad().asnumpy().any()


def test_each_device_has_its_copy():
    own = Parameter("w", shape=(3,))
    own.initialize(ctx=TWO)
    first, second = own.list_data()
    assert [x.context for x in own.list_grad()] == TWO and own.data(TWO[1]) is second
    np.testing.assert_array_equal(first.asnumpy(), second.asnumpy())
    with refused(RuntimeError, r"not on cpu\(2\)"):
        own.data(mx.cpu(2))
    first[:], second[:] = 1, 2
    own.reset_ctx(mx.cpu(2))
    assert own.data(mx.cpu(2)).asnumpy().tolist() == [1.5] * 3


def test_equal_copies_are_saved_exactly():
    own = gluon.Constant("c", nd.array([0.1, -np.inf]))
    own.initialize(ctx=[*TWO, mx.cpu(2)])
    np.testing.assert_array_equal(own._reduce().asnumpy(), own.value.asnumpy())


def test_its_own_initializer_comes_before_the_default():
    params = ParameterDict()
    own, other = params.get("a_bias", shape=2, init="ones"), params.get("b_bias", shape=2)
    params.initialize(mx.init.Constant(4))
    assert (own.data()[0].asscalar(), other.data()[0].asscalar()) == (1, 4)
    with pytest.warns(UserWarning, match="keeps its values"):
        params.initialize("zeros")
    params.initialize(mx.init.Mixed([".*"], [mx.init.One()]), force_reinit=True)
    assert other.data()[0].asscalar() == 0


def test_a_deferred_parameter_waits_for_its_shape():
    own = Parameter("w", shape=(2, 0), allow_deferred_init=True)
    with refused(RuntimeError, "has not been initialized"):
        own.data()
    own.initialize(ctx=TWO)
    with pytest.raises(gluon.DeferredInitializationError):
        own.data()
    with refused(AssertionError, r"has shape \(2, 0\), not \(3, 1\)"):
        own.set_data(nd.ones((3, 1)))
    own.set_data(np.ones((2, 1)))
    assert own.shape == (2, 1) and own.data(TWO[1]).sum().asscalar() == 2
    with refused(ValueError, "allow_deferred_init"):
        Parameter("w", shape=(0,)).initialize()


def test_set_data_copies_and_keeps_the_gradient():
    own, values = filled(), nd.array([5, 6], dtype="float64")
    with autograd.record():
        own.set_data(values)
    values[:] = 0
    assert own.data().asnumpy().tolist() == [5, 6] and gradient_of(own) == [3, 3]


def test_grad_req_and_cast():
    own = filled(grad_req="add")
    assert [gradient_of(own), gradient_of(own)] == [[3, 3], [6, 6]]
    own.grad_req = "null"
    with refused(RuntimeError, "has no gradient"):
        own.grad()
    own.grad_req, own.dtype = "write", "float16"
    assert gradient_of(own) == [3, 3] and own.grad().dtype == np.float16
    assert own.var().infer_type()[0] == [np.float16]
    with refused(AssertionError, "must be one of"):
        own.grad_req = "both"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_apart(duplicate):
    own = filled()
    assert gradient_of(duplicate(own)) == [3, 3] and not own.grad().asnumpy().any()


def test_a_row_sparse_parameter_gives_its_rows():
    own = Parameter("w", shape=(4, 2), init="ones", stype="row_sparse", grad_stype="row_sparse")
    own.initialize()
    ids = nd.array([1, 3], dtype="int64")
    with autograd.record():
        y = nd.Embedding(ids, own.row_sparse_data(ids), 4, 2, sparse_grad=True)
    y.backward()
    assert y.sum().asscalar() == 4 and own.grad().indices.asnumpy().tolist() == [1, 3]
    for call in (own.data, own.list_data, lambda: filled().row_sparse_data(ids)):
        with refused(RuntimeError, "is stored as"):
            call()


def test_get_shares_and_merges():
    params = ParameterDict("a_")
    own = params.get("w", shape=(2, 0), init=mx.init.Normal(1))
    sharing = ParameterDict("a_", params)
    assert sharing.get("w", shape=(0, 3), dtype="float32", init=mx.init.Normal(1)) is own
    assert own.shape == (2, 3) and list(sharing) == ["a_w"]
    for conflict in ({"shape": (3, 3)}, {"dtype": "float16"}, {"init": mx.init.Normal(2)}):
        with refused(AssertionError, "'a_w' has"):
            params.get("w", **conflict)
    with refused(AssertionError, "two parameters are called 'a_w'"):
        params.update({"a_w": Parameter("a_w")})


def test_a_constant_is_never_trained():
    params = ParameterDict()
    own = params.get_constant("c", np.array([2**40 + 1]))
    params.initialize("zeros")
    params.setattr("grad_req", "write")
    assert own.data().asscalar() == 2**40 + 1 and own.grad_req == "null"
    assert params.get_constant("c") is params.get_constant("c", [2**40 + 1]) is own
    with refused(AssertionError, "not this constant"):
        params.get_constant("c", [1])
    with refused(KeyError, "give its `value`"):
        params.get_constant("d")


def test_load_dict_copies_its_arrays():
    params, values = ParameterDict("a_"), nd.ones(2)
    own = params.get("w")
    params.load_dict({"arg:w": values}, restore_prefix="a_")
    values[:] = 0
    assert own.data().asnumpy().tolist() == [1, 1]


def test_an_array_that_was_taken_follows_a_new_grad_req():
    weight = gluon.Parameter("weight", shape=1)
    with pytest.raises(AssertionError, match="has not been initialized"):
        weight.set_data(nd.ones(1))
    weight.initialize()
    array, weight.grad_req = weight.data(), "add"
    for _ in range(2):
        with autograd.record():
            y = array * 3
        y.backward()
    assert weight.grad().asscalar() == 6
