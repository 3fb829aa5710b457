"""Loops, branches and operators in Python: on arrays and on symbols alike."""

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import autograd, nd, sym

pytestmark = pytest.mark.each_device


def scan(F, x, w):
    def step(row, states):
        (total,), _unused = states
        return [row * total, row], [[F.tanh(total * w + row)], w]

    (products, rows), ((total,), last) = F.contrib.foreach(step, x, [[w + 1], w])
    return [products, rows, total, last]


def nested(F, x, w):
    def inner(value, total):
        return [], F.contrib.cond(value > 0.5, lambda: total + value * w, lambda: total * 0.5)

    def outer(row, total):
        return (total := F.contrib.foreach(inner, row, total)[1]), total

    return list(F.contrib.foreach(outer, x, w))


def counted(F, x, w):
    output, last = F.contrib.while_loop(
        lambda n, y: n < 2.5, lambda n, y: (y * 2, [n + 1, y * w]), [w.sum() * 0, x], 5
    )
    return [output, *last]


@mx.operator.register("scaled_pair")
class ScaledPair(mx.operator.CustomOpProp):
    def __init__(self, factor="1"):
        super().__init__()
        self.factor = float(factor)

    def list_arguments(self):
        return ["data", "gain"]

    def list_outputs(self):
        return ["product", "copy"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0][-1:]], [in_shape[0]] * 2

    def create_operator(self, ctx, in_shapes, in_dtypes):
        factor = self.factor

        class Op(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                if factor < 0:
                    raise KeyError("from the operator")
                self.assign(out_data[0], req[0], in_data[0] * in_data[1] * factor)
                self.assign(out_data[1], req[1], in_data[0].asnumpy())

            def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
                self.assign(in_grad[0], req[0], out_grad[0] * in_data[1] * factor + out_grad[1])
                self.assign(in_grad[1], req[1], (out_grad[0] * in_data[0] * factor).sum(0))

        return Op()


def custom(F, x, w):
    return list(F.Custom(x, gain=w, op_type="scaled_pair", factor=2))


@pytest.mark.parametrize("program", [scan, nested, counted, custom])
def test_symbols_and_arrays_agree(program, ctx):
    values = np.random.default_rng(0).random((4, 2), "float32")
    arrays = {"x": nd.array(values[:3]), "w": nd.array(values[3])}
    net = sym.load_json(sym.Group(program(sym, sym.var("x"), sym.var("w"))).tojson())
    executor = net.simple_bind(ctx, x=(3, 2), w=(2,))
    inferred = [x.shape for x in executor.outputs]
    got = executor.forward(True, **arrays)
    executor.backward()
    for array in arrays.values():
        array.attach_grad()
    with autograd.record():
        wanted = program(nd, **arrays)
    autograd.backward(wanted)
    assert inferred == [x.shape for x in wanted]
    got += [executor.grad_dict[name] for name in arrays]
    for ours, want in zip(got, wanted + [x.grad for x in arrays.values()], strict=True):
        same(ours, want.asnumpy(), rtol=1e-5)


def test_values():
    x, w = nd.array([[1, 2]]), nd.array([2, 3])
    output, count, last = counted(nd, x, w)
    same(output[:, 0], [[2, 4], [4, 12], [8, 36], [0, 0], [0, 0]])
    same(count, [3]), same(last, [[8, 54]])
    same(custom(nd, x, w)[0], [[4, 12]])


def test_a_body_has_weights_and_states_of_its_own(ctx):
    def step(row, state):
        hidden = sym.BatchNorm(sym.FullyConnected(row, num_hidden=3, name="fc"), name="bn")
        return [], hidden + state

    net = sym.contrib.foreach(step, sym.var("x"), sym.zeros((0, 3)))[1]
    executor = net.simple_bind(ctx, x=(2, 4, 5))
    assert executor.arg_dict["fc_weight"].shape == (3, 5) and executor.outputs[0].shape == (4, 3)
    executor.forward(True, fc_bias=[1, 1, 1])
    same(executor.aux_dict["bn_moving_mean"], [0.19] * 3, rtol=1e-5)


def test_a_loop_without_a_turn_and_a_branch_that_is_not_taken(ctx):
    x, w = sym.var("x"), sym.var("w")
    output, last = sym.contrib.while_loop(lambda y: y.sum() < 0, lambda y: (y * 2, y + 1), x, 2)
    chosen = sym.contrib.cond(x.sum() > 0, lambda: x, lambda: w * 3)
    executor = sym.Group([output, last, chosen]).simple_bind(ctx, x=(2,), w=(2,))
    executor.grad_dict["w"][:] = 1
    results = executor.forward(x=[1, 2])
    executor.backward()
    assert [y.asnumpy().tolist() for y in results] == [[[0, 0]] * 2, [1, 2], [1, 2]]
    assert [y.asnumpy().tolist() for y in executor.grad_arrays] == [[2, 2], [0, 0]]


def test_a_state_may_grow_and_a_body_may_give_a_group(ctx):
    def step(row, state):
        return row.split(2, axis=0), sym.concat(state, row, dim=0)

    halves, grown = sym.contrib.foreach(step, sym.var("x"), sym.ones(1))
    assert grown.infer_shape(x=(2, 2))[1] == [()]
    results = sym.Group([halves, grown]).eval(x=nd.array([[2, 3], [4, 5]]))
    assert [x.asnumpy().tolist() for x in results] == [[[2], [4]], [[3], [5]], [1, 2, 3, 4, 5]]


def test_refusals(ctx):
    x = sym.var("x")

    def deep(levels):
        return sym.contrib.cond(x, lambda: deep(levels - 1), lambda: x) if levels else x

    same(deep(8).eval(x=nd.ones(1))[0], [1])
    with refused(ValueError, "at most 8 deep"):
        deep(9)
    with refused(ValueError, "one element"):
        deep(1).eval(x=nd.ones(2))
    for F, value in ((sym, x), (nd, nd.ones(1))):
        with refused(TypeError, "max_iterations"):
            F.contrib.while_loop(lambda y: y, lambda y: (y, y), value)
        with refused(ValueError, "no operator is registered as `op_type` 'other'"):
            F.Custom(value, op_type="other")
    failing = sym.Custom(x, op_type="scaled_pair", factor=-1).simple_bind(ctx, x=(1, 2))
    with refused(KeyError, "from the operator"):
        failing.forward()
