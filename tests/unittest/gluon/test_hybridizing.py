"""A hybridized block gives what its code gives on arrays."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import widend as mx
from support.blocks import block_of, chain, has_graph, one, scaling, settled, value
from support.helpers import refused
from widend import autograd, gluon, nd
from widend.gluon import _graph_cache, nn


def trying(ask):
    def hybrid_forward(self, F, x):
        try:
            return x * ask(x)
        except (AttributeError, mx.base.NotImplementedForSymbol):
            return x * 1

    return hybrid_forward


def in_place(self, F, x):
    y = z = x * 1
    y += 1
    return z


@pytest.mark.parametrize(
    ("hybrid_forward", "expected"),
    [
        (lambda self, F, x: x[0], [1, 2]),
        (lambda self, F, x: x[:, 1], [2, 4]),
        (lambda self, F, x: x[:1], [[1, 2]]),
        (lambda self, F, x: x * len(x), [[2, 4], [6, 8]]),
        (lambda self, F, x: sum(x), [4, 6]),
        (lambda self, F, x: x * x.shape[0], [[2, 4], [6, 8]]),
        (lambda self, F, x: x * (2 if F is nd else 3), [[2, 4], [6, 8]]),
        (lambda self, F, x: x * (3 if isinstance(x, mx.sym.Symbol) else 2), [[2, 4], [6, 8]]),
        (lambda self, F, x: x * (2 if hasattr(x, "shape") else 3), [[2, 4], [6, 8]]),
        (lambda self, F, x: x * (3 if "sym" in F.__name__ else 2), [[2, 4], [6, 8]]),
        (lambda self, F, x: x * (2 if hasattr(F, "array") else 3), [[2, 4], [6, 8]]),
        (lambda self, F, x: x * (3 if "Symbol" in str(type(x)) else 2), [[2, 4], [6, 8]]),
        (lambda self, F, x: x if x.sum() > 0 else -x, [[1, 2], [3, 4]]),
        (lambda self, F, x: -x.astype("uint8"), [[255, 254], [253, 252]]),
        (lambda self, F, x: F.concat(x, F.zeros((0, 2)), dim=0), [[1, 2], [3, 4]]),
        (lambda self, F, x: sum(y) if isinstance(y := F.split(x, 2), list) else y[0], [[3], [7]]),
        (in_place, [[2, 3], [4, 5]]),
        (trying(lambda x: x.ndim), [[2, 4], [6, 8]]),
        (trying(lambda x: x.max().asscalar()), [[4, 8], [12, 16]]),
        (lambda self, F, x: F.zeros(()), 0),
    ],
)
def test_code_means_what_it_means_on_arrays(hybrid_forward, expected):
    block, x = block_of(hybrid_forward), nd.array([[1, 2], [3, 4]])
    assert settled(block, x).asnumpy().tolist() == expected
    block.register_op_hook(lambda *_: None)
    assert settled(block, x).asnumpy().tolist() == expected


def test_a_graph_negates_another_dtype():
    block = block_of(lambda self, F, x: -x)
    settled(block, one())
    assert has_graph(block) and value(block, one().astype("uint8")) == 255


def test_a_loop_that_takes_no_step_has_no_stacks():
    def hybrid_forward(self, F, x):
        return F.contrib.while_loop(lambda i: i < 2, lambda i: ([i], [i + 1]), [x], 3)

    block = block_of(hybrid_forward)
    settled(block, one())
    assert block(one() * 5)[0] == []


def test_a_loop_over_no_rows_has_no_stacks():
    block = block_of(lambda self, F, x: F.contrib.foreach(lambda row, _: (2 * row, []), x, []))
    assert settled(block, nd.ones((1, 2)))[0].asnumpy().tolist() == [[2, 2]]
    assert has_graph(block) and block(nd.ones((0, 2)))[0] == []
    after_one = block_of(lambda self, F, x: self.child(F.slice_axis(x, 0, 1, None)), child=block)
    settled(after_one, nd.ones((2, 2)))
    assert after_one(nd.ones((1, 2)))[0] == []


def test_the_first_inference_gives_the_bits_of_later_ones():
    net = chain(nn.Conv2D(16, 3, in_channels=16), nn.BatchNorm(in_channels=16), nn.Dropout(0.5))
    net.initialize()
    net.hybridize()
    x = nd.random.normal(shape=(2, 16, 20, 20))
    assert len({net(x).asnumpy().tobytes() for _ in range(4)}) == 1


def test_draws_with_an_array_of_means_are_those_of_arrays():
    scale = nd.array([1e-6, 0.3, 7], dtype="float16")
    block = block_of(lambda self, F, x: F.random.exponential(x, shape=5))
    settled(block, scale)
    assert has_graph(block)
    mx.random.seed(1)
    expected = nd.random.exponential(scale, shape=5).asnumpy()
    mx.random.seed(1)
    assert np.array_equal(block(scale).asnumpy(), expected)


def test_ids_get_a_gradient_of_zero():
    block, ids = block_of(lambda self, F, x: F.one_hot(x, 3)), nd.array([0, 2])
    ids.attach_grad()
    for _ in range(4):
        with autograd.record():
            block(ids).backward()
        assert ids.grad.asnumpy().tolist() == [0, 0]
    assert has_graph(block)


def test_a_graph_follows_the_rules_for_shapes():
    block = block_of(lambda self, F, x: x * (5 if mx.is_np_shape() else 2))
    settled(block, one())
    with mx.np_shape():
        assert value(block) == 5


class Square(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.slope = 2 * in_data[0]
        self.assign(out_data[0], req[0], in_data[0] ** 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], self.slope * out_grad[0])


@mx.operator.register("square_with_saved_slope")
class SquareProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Square()


@pytest.mark.parametrize("is_symbol_block", [False, True])
def test_each_call_has_its_own_custom_operator(is_symbol_block):
    block = block_of(lambda self, F, x: F.Custom(x, op_type="square_with_saved_slope"))
    if is_symbol_block:
        block = gluon.SymbolBlock(block(data := mx.sym.var("data")), data)
    inputs = [one() * i for i in range(5)]
    for x in inputs:
        x.attach_grad()
    with autograd.record():
        total = nd.add_n(*map(block, inputs))
    total.backward()
    assert [x.grad.asscalar() for x in inputs] == [0, 2, 4, 6, 8]


def test_writes_to_the_arguments_reach_the_caller():
    def hybrid_forward(self, F, x, states):
        states.append(x)
        return x + 1

    block = block_of(hybrid_forward)
    for _ in range(4):
        block(one(), states := [])
        assert len(states) == 1


def test_a_pause_inside_the_code_stops_the_gradient():
    def hybrid_forward(self, F, x):
        with autograd.pause():
            y = x * 3
        return x + y

    block, x = block_of(hybrid_forward), one()
    x.attach_grad()
    with autograd.record():
        y = settled(block, x)
    y.backward()
    assert x.grad.asscalar() == 1
    assert settled(block, x).asscalar() == 4 and has_graph(block)


def test_each_mode_has_its_graph():
    block = block_of(
        lambda self, F, x: x * (1 + autograd.is_training() + 2 * autograd.is_recording())
    )
    modes = [autograd.pause(), autograd.train_mode(), autograd.record(False), autograd.record()]
    for _ in range(3):
        for expected, mode in enumerate(modes, 1):
            with mode:
                assert value(block) == expected
    assert all(entry.graph for entry in block._graphs.entries.values())


def test_unused_operators_still_draw_and_update():
    def hybrid_forward(self, F, x):
        self.norm(x)
        F.random.uniform()
        first, second = F.random.uniform(), F.random.normal()
        return second - 2 * first + x.sum()

    results = []
    for is_active in (False, True):
        block = block_of(hybrid_forward, norm=nn.BatchNorm())
        block.hybridize(is_active)
        mx.random.seed(1)
        with autograd.train_mode():
            drawn = settled(block, nd.array([[1], [5]])).asscalar()
        results.append((drawn, block.norm.running_mean.data().asscalar()))
    assert results[0] == results[1]


def test_hooks_get_arrays_in_every_call():
    block = block_of(lambda self, F, x: self.child(x) + 1, child=scaling(2))
    settled(block, one())
    seen = []
    with block.child.register_forward_hook(lambda _, x, y: seen.append(y.asscalar())):
        settled(block, one())
    settled(block, one())
    assert seen == [2] * 3 and has_graph(block)


def test_freezing_and_thawing_take_effect():
    block = block_of(lambda self, F, x: self.child(x), child=nn.Dense(1, use_bias=False))
    weight = block.child.weight
    for req, expected in [("write", 1), ("null", None), ("add", 3), ("write", 1)]:
        weight.grad_req = req
        for _ in range(3):
            with autograd.record():
                y = block(nd.ones((1, 1)))
            if expected:
                y.backward()
        assert weight.grad().asscalar() == expected if expected else not y._is_tracked


def test_structures_and_constants_pass_through():
    block = block_of(lambda self, F, x, rest, k: (x * k, [None, rest[0] + 1, (k, "a")]))
    for k in (2, 2, 2, 2.0, -0.0, 0.0, True):
        first, (nothing, second, constants) = block(one().astype("int32"), [one(), None], k)
        expected = one().astype("int32") * k
        assert first.dtype == expected.dtype
        assert first.asnumpy().tobytes() == expected.asnumpy().tobytes()
        assert (nothing, second.asscalar(), constants) == (None, 2, (k, "a"))
    assert has_graph(block)
    block = block_of(lambda self, F, x, options: {"y": x * options["k"]})
    assert settled(block, one(), {"k": 3})["y"].asscalar() == 3


@pytest.mark.parametrize(
    "hybrid_forward",
    [
        lambda self, F, x: mx.sym.relu(self.child(x)),
        lambda self, F, x: F.elemwise_add(self.child(x), F.zeros((0, 2))),
        lambda self, F, x: F.reshape(F.relu(self.child(x))[0], (3, 2)),
    ],
)
def test_code_that_needs_symbols_runs(hybrid_forward):
    block = block_of(hybrid_forward, child=nn.Dense(2, weight_initializer="ones"))
    for _ in range(3):
        assert block(nd.ones((3, 4))).asnumpy().tolist() == [[4, 4]] * 3
    assert has_graph(block)


def test_a_range_takes_its_length_from_its_use():
    block = block_of(lambda self, F, x: x + F.arange(0, infer_range=True))
    assert settled(block, nd.ones(3)).asnumpy().tolist() == [1, 2, 3]


def test_code_that_needs_symbols_runs_once_in_each_call():
    def hybrid_forward(self, F, x):
        y = mx.sym.relu(x)
        self.count += 1
        return y * self.count

    block = block_of(hybrid_forward, count=0)
    assert [value(block) for _ in range(4)] == [1, 2, 3, 4]


@pytest.mark.parametrize("in_channels", [0, 1])
def test_code_that_needs_symbols_moves_running_statistics_once(in_channels):
    norm = nn.BatchNorm(momentum=0.5, in_channels=in_channels)
    block = block_of(lambda self, F, x: mx.sym.relu(self.norm(x)), norm=norm)
    for expected in (4, 6, 7):
        with autograd.record():
            block(nd.full((2, 1), 8))
        assert norm.running_mean.data().asscalar() == expected


def test_a_bad_input_does_not_turn_rows_into_outputs():
    block = block_of(lambda self, F, x: x[0] * self.factor, factor=1)
    block(nd.ones((2, 3)))
    block.factor = 2
    with pytest.raises(IndexError):
        block(nd.ones((0, 3)))
    assert block(nd.ones((2, 3))).shape == (3,)


@pytest.mark.parametrize(
    ("hybrid_forward", "message"),
    [
        (lambda self, F, x: x / len(x), "takes the `len` of a symbol"),
        (lambda self, F, x: F.random.multinomial(x), "has 2 outputs, where the block gave 1"),
    ],
)
def test_export_warns_where_the_graph_means_something_else(hybrid_forward, message, tmp_path):
    block = block_of(hybrid_forward)
    block(nd.ones(2) / 2)
    with pytest.warns(UserWarning, match=message):
        block.export(tmp_path / "net")


def test_an_error_is_the_one_that_arrays_give():
    def hybrid_forward(self, F, x):
        if F is nd and x.ndim != 2:
            raise ValueError("needs a matrix")
        return x

    with pytest.raises(ValueError, match="needs a matrix"):
        block_of(hybrid_forward)(one())
    with refused(ValueError, "takes NDArrays or Symbols"):
        scaling(2)(np.ones(1))


def test_a_block_without_a_graph_leaves_its_children_theirs():
    block = block_of(lambda self, F, x: self.child(x) * x.shape[0], child=scaling(2))
    for _ in range(5):
        block(one())
    assert not has_graph(block) and has_graph(block.child)


def test_constant_change_makes_ever_fewer_graphs(monkeypatch):
    block, made = scaling(0), []
    real = _graph_cache.guard_of
    monkeypatch.setattr(_graph_cache, "guard_of", lambda own: made.append(1) or real(own))
    for block.factor in range(300):
        assert value(block) == block.factor
    assert len(made) < 15


def test_an_attribute_that_the_code_ignores_keeps_the_graph():
    block = block_of(lambda self, F, x: x * 2, epoch=0, held=one())
    settled(block, one())
    (entry,) = block._graphs.entries.values()
    graph, block.epoch = entry.graph, 1
    assert value(block) == 2 and graph is entry.graph is not None


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_graphs_of_its_own(duplicate):
    block = scaling(2)
    settled(block, one())
    other = duplicate(block)
    other.factor = 5
    assert (settled(other, one()).asscalar(), value(block)) == (5, 2) and has_graph(other)


def test_a_dropped_network_is_freed_at_once():
    net = chain(nn.Dense(2), nn.BatchNorm())
    net.initialize()
    net.hybridize()
    settled(net, nd.ones((2, 2)))
    assert has_graph(net)
    gc.collect()
    weight = weakref.ref(net[0].weight.data())
    gc.disable()
    try:
        del net
        assert weight() is None
    finally:
        gc.enable()


def test_graphs_free_the_arrays_on_a_former_device():
    net = block_of(lambda self, F, x: self.child(x), child=nn.Dense(1))
    settled(net, nd.ones((1, 1)))
    weight = weakref.ref(net.child.weight.data())
    net.collect_params().reset_ctx(mx.cpu(1))
    net(nd.ones((1, 1), mx.cpu(1)))
    assert weight() is None


def test_threads_share_a_block():
    block = scaling(2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: value(block, one() * i), range(200)))
    assert results == list(range(0, 400, 2))


def test_an_operator_hook_sees_each_result():
    net, seen = nn.Dense(1, activation="relu", weight_initializer="ones", prefix="d_"), []
    net.initialize()
    net.hybridize()
    net.register_op_hook(lambda name, op, array: seen.append((name, op, array.asscalar())))
    net(nd.ones((1, 2)))
    assert seen == [
        (b"d_fwd_output", b"FullyConnected", 2),
        (b"d_relu_fwd_output", b"Activation", 2),
    ]
    net.register_op_hook(lambda name, *_: seen.append(name), monitor_all=True)
    net(nd.ones((1, 2)))
    assert seen[-2:] == [b"d_relu_fwd_input0", b"d_relu_fwd_output"]


@pytest.mark.parametrize("is_active", [False, True])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_layers_states_may_be_carried_into_the_next_batch(kind, is_active):
    layer, x = getattr(gluon.rnn, kind)(3, input_size=2), nd.ones((4, 1, 2))
    layer.initialize()
    layer.hybridize(is_active)
    gradients = []
    for detaches in (True, False):
        states = layer.begin_state(1)
        for _ in range(4):
            with autograd.record():
                y, states = layer(x, [own.detach() if detaches else own for own in states])
            y.backward()
        gradients.append(layer.l0_h2h_weight.grad().asnumpy())
    np.testing.assert_array_equal(*gradients)
