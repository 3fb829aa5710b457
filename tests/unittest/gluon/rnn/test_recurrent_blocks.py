"""Gluon's cells and fused layers: sequences, states, files, and the same results as graphs."""

import copy
import pickle

import numpy as np
import pytest

import widend as mx
from support.gluon_rnn import (
    BATCH,
    CELLS,
    LAYERS,
    STEPS,
    build,
    filled,
    flat,
    sequence,
    stack,
    unrolling,
    values_and_gradients,
)
from widend import autograd, gluon, nd
from widend.gluon import nn, rnn
from widend.gluon.contrib import rnn as more
from widend.gluon.contrib.rnn.rnn_cell import dynamic_unroll

STEPPED = [source for source in CELLS if "Bidirectional" not in source]


def assert_same(got, want):
    for ours, theirs in zip(flat(got), flat(want), strict=True):
        ours, theirs = (x.asnumpy() if isinstance(x, nd.NDArray) else x for x in (ours, theirs))
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-6)


def has_graphs(block):
    entries = block._graphs.entries.values()
    return bool(entries) and all(entry.graph for entry in entries)


def trained(net, x, *others):
    mx.random.seed(1)
    return values_and_gradients(mx, net, lambda x: net(x, *others), x, True)


def check_hybridized(net, x, *others):
    filled(mx, net)(x, *others)
    want = trained(net, x, *others)
    net.hybridize()
    for _ in range(3):
        assert_same(trained(net, x, *others), want)
    assert has_graphs(net)


class Identity(rnn.RecurrentCell):
    """Its output is its input, and its state the sum of them."""

    def state_info(self, batch_size=0):
        return [{"shape": (batch_size, 50)}]

    def forward(self, inputs, states):
        return inputs, [states[0] + inputs]


@pytest.mark.parametrize("source", CELLS)
@pytest.mark.parametrize("lengths", [[], [nd.array([2, 3])]], ids=["whole", "padded"])
def test_a_model_that_unrolls_gets_a_graph_with_the_same_results(source, lengths):
    net = unrolling(mx, build(mx, source), "TNC", None)
    check_hybridized(net, sequence(mx, CELLS[source], "TNC"), *lengths)
    with autograd.record():
        _, states = net(sequence(mx, CELLS[source], "TNC", 5), *(nd.ones(5) for _ in lengths))
    assert states[0].shape[0] == 5


@pytest.mark.parametrize("source", LAYERS)
def test_a_model_with_a_fused_layer_gets_a_graph_with_the_same_results(source):
    net = stack(nn.HybridSequential(), build(mx, source), nn.Dense(2, flatten=False))
    check_hybridized(net, sequence(mx, (4,), "TNC"))
    with autograd.record():
        assert net(nd.ones((7, 5, 4))).shape == (7, 5, 2)


@pytest.mark.parametrize("source", STEPPED)
def test_hybridizing_changes_no_step(source):
    cell, x = filled(mx, build(mx, source)), sequence(mx, CELLS[source], "TNC")

    def steps():
        mx.random.seed(2)
        results = []
        for mode in (autograd.record, autograd.predict_mode, autograd.record):
            cell.reset()
            states = cell.begin_state(batch_size=BATCH, func=nd.ones)
            with mode():
                for step in (*x, *x):
                    output, states = cell(step, states)
                    results += [output, *states]
        return results

    steps()
    want = steps()
    cell.hybridize()
    assert_same(steps(), want)
    blocks = []
    cell.apply(blocks.append)
    graphs = [own._graphs for own in blocks if isinstance(own, gluon.HybridBlock)]
    entries = [entry for own in graphs for entry in own.entries.values()]
    assert any(entry.graph for entry in entries)
    assert max(entry.attempts for entry in entries) <= 2


def test_a_cell_that_computes_with_its_step_number_sees_it_change():
    class Counting(rnn.HybridRecurrentCell):
        def hybrid_forward(self, F, x, states):
            return x * self._counter, states

    cell = Counting()
    cell.hybridize()
    assert [cell(nd.ones(1), [])[0].asscalar() for _ in range(5)] == [0, 1, 2, 3, 4]


def test_a_graph_needs_no_inference_of_the_batch():
    class Broadcasting(rnn.HybridRecurrentCell):
        def state_info(self, batch_size=0):
            return [{"shape": (batch_size, 1)}]

        def hybrid_forward(self, F, x, states):
            return F.broadcast_add(x, states[0]), [states[0] + 1]

    check_hybridized(unrolling(mx, Broadcasting()), sequence(mx, (4,), "NTC"))


@pytest.mark.parametrize("batch", [1, 2])
def test_a_model_that_steps_from_states_of_unknown_batch_gets_a_graph(batch):
    class Stepping(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return self.cell(x, self.cell(x, self.cell.begin_state(func=F.zeros))[1])

    net, x = Stepping(), nd.ones((batch, 4))
    net.cell = rnn.LSTMCell(3)
    filled(mx, net).hybridize()
    outputs, states = net.cell.unroll(2, [x, x])
    for _ in range(3):
        assert_same(net(x), [outputs[1], states])
    assert has_graphs(net)


def test_a_trace_leaves_the_masks_of_a_running_sequence(tmp_path):
    class Stepping(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return self.cell(x, [])[0]

    net, x = Stepping(), nd.ones((4, 50))
    net.cell = more.VariationalDropoutCell(rnn.DropoutCell(0), 0.5)
    net.hybridize()
    with autograd.train_mode():
        first = net(x)
        net.export(tmp_path / "net")
        assert_same([net(x), net(x)], [first, first])
        net.cell.reset()
        assert (net(x) != first).sum().asscalar()
        assert net(x[:1]).shape == (1, 50)
    assert_same(net(x), x)


@pytest.mark.parametrize("drop_states", [0, 0.5])
def test_variational_masks_last_for_one_sequence(drop_states):
    cell = more.VariationalDropoutCell(Identity(), 0.5, drop_states, 0.5)
    with autograd.train_mode():
        first, second = (cell.unroll(3, nd.ones((4, 3, 50)), None, "NTC", False)[0] for _ in "12")
    assert set(first[0].asnumpy().flat) == {0, 4}
    assert_same(first[1:], first[:2])
    assert (first[0] != second[0]).sum().asscalar()


def test_zoneout_keeps_values_of_the_step_before():
    steps = [nd.full((4, 50), value) for value in (1, 2)]
    with autograd.train_mode():
        (first, second), (state,) = rnn.ZoneoutCell(Identity(), 0.5, 0.5).unroll(2, steps)
    assert set(zip(first.asnumpy().flat, second.asnumpy().flat, strict=True)) == {
        (0, 0),
        (0, 2),
        (1, 1),
        (1, 2),
    }
    assert set(state.asnumpy().flat) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    "source, shape",
    [
        ("rnn.BidirectionalCell(rnn.LSTMCell(3), rnn.RNNCell(2, nn.LeakyReLU(0.1)))", (4,)),
        ("rnn.DropoutCell(0.5)", (4,)),
        ("more.Conv1DLSTMCell((5, 2), 3, 3, 3, conv_layout='NWC')", (5, 2)),
    ],
)
def test_a_padded_sample_gives_what_it_gives_alone(source, shape):
    cell, x = filled(mx, build(mx, source)), sequence(mx, shape, "NTC")
    outputs, states = cell.unroll(STEPS, x, valid_length=nd.array([1, 3]))
    alone = cell.unroll(1, x[:1, :1], merge_outputs=True)
    assert_same([outputs[:1, :1], [state[:1] for state in states]], alone)
    assert not outputs[0, 1:].asnumpy().any()


def test_two_directions_are_joined_on_their_channels():
    cells = (more.Conv1DGRUCell((5, 2), 3, 1, 1, conv_layout="NWC") for _ in "lr")
    cell = filled(mx, rnn.BidirectionalCell(*cells))
    assert cell.unroll(3, nd.ones((2, 3, 5, 2)), merge_outputs=True)[0].shape == (2, 3, 5, 6)


@pytest.mark.parametrize("layout", ["NTC", "TNC"])
@pytest.mark.parametrize("lengths", [[], [nd.array([2, 3])]], ids=["whole", "padded"])
def test_dynamic_unroll_is_unroll_for_any_length(layout, lengths):
    class Looping(gluon.HybridBlock):
        def hybrid_forward(self, F, x, lengths=None):
            return dynamic_unroll(self.cell, x, None, layout=layout, valid_length=lengths)

    net, x = Looping(), sequence(mx, (4,), layout)
    net.cell = rnn.LSTMCell(3)
    check_hybridized(net, x, *lengths)
    assert_same(trained(net, x, *lengths), trained(unrolling(mx, net.cell, layout), x, *lengths))
    longer = nd.concat(x, x, dim=layout.index("T"))
    with autograd.record():
        assert_same(net(longer, *lengths), net.cell.unroll(6, longer, None, layout, True, *lengths))


@pytest.mark.parametrize("source", LAYERS[:-1])
def test_a_layer_is_its_stack_of_cells(source):
    layer = filled(mx, build(mx, source))
    x = sequence(mx, (4,), layer._layout)
    assert_same(layer(x), layer._unfuse().unroll(STEPS, x, None, layer._layout, True)[0])


def test_a_hybridized_layer_is_called_with_and_without_states():
    layer, x = filled(mx, rnn.GRU(3)), sequence(mx, (4,), "TNC")
    state = nd.ones((1, BATCH, 3))
    want = [layer(x), layer(x, [state]), layer(x, state)]
    layer.hybridize()
    for _ in range(3):
        assert_same([layer(x), layer(x, states=[state]), layer(x, state)], want)
    assert has_graphs(layer)


def test_a_layer_takes_lengths_and_clips_its_memory():
    settings = {"state_clip_min": -0.01, "state_clip_max": 0.01, "use_sequence_length": True}
    layer, x = rnn.LSTM(3, bidirectional=True, **settings), sequence(mx, (4,), "TNC")
    check_hybridized(layer, x, None, nd.array([1, 3]))
    outputs, (_, memory) = layer(x, layer.begin_state(BATCH), nd.array([1, 3]))
    assert_same(outputs[:1, :1], layer(x[:1, :1], sequence_length=nd.array([1])))
    assert memory.abs().max().asscalar() == np.float32(0.01)
    gru = filled(mx, rnn.GRU(3, use_sequence_length=True))
    assert not gru(x, None, nd.array([1, 3]))[1:, 0].asnumpy().any()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_first_states_have_the_parameters_dtype(dtype):
    for net in (unrolling(mx, rnn.LSTMCell(3)), stack(nn.HybridSequential(), rnn.LSTM(3))):
        filled(mx, net).cast(dtype)
        net.hybridize()
        for _ in range(4):
            assert {own.dtype for own in flat(net(nd.ones((2, 3, 4), dtype=dtype)))} == {
                np.dtype(dtype).type
            }
        assert has_graphs(net)


@pytest.mark.parametrize("source", [*CELLS, *LAYERS])
def test_symbols_infer_the_batch_and_the_parameters(source):
    block, x, shape = build(mx, source), mx.sym.var("x"), CELLS.get(source, (4,))
    output = block.unroll(STEPS, x, merge_outputs=True)[0] if source in CELLS else block(x)
    arguments, (found,), _ = output.infer_shape(x=(5, STEPS, *shape))
    assert found[:2] == (5, STEPS)
    assert all(0 not in own for own in arguments)


def test_the_input_size_is_inferred_under_numpy_shapes():
    with mx.np_shape(True):
        assert filled(mx, rnn.GRU(3))(nd.ones((2, 3, 4))).shape == (2, 3, 3)
        assert filled(mx, rnn.GRUCell(3)).unroll(3, nd.ones((2, 3, 4)))[1][0].shape == (2, 3)


def test_a_layer_loads_each_naming_of_its_parameters(tmp_path):
    layer, x = filled(mx, rnn.GRU(3, 2, bidirectional=True)), sequence(mx, (4,), "TNC")
    want = layer(x)
    for save in (layer.save_parameters, layer.save_params):
        save(tmp_path / "x.params")
        other = rnn.GRU(3, 2, bidirectional=True)
        other.load_parameters(tmp_path / "x.params")
        assert_same(other(x), want)


def test_a_cell_can_be_copied_and_pickled():
    cell = filled(mx, rnn.ZoneoutCell(more.Conv1DGRUCell((2, 5), 3, 3, 3), 0.5))
    x = sequence(mx, (2, 5), "NTC")
    for other in (copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        assert_same(other.unroll(STEPS, x), cell.unroll(STEPS, x))


X = nd.ones((2, 3, 4))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: rnn.GRUCell(3).unroll(2, X), "`length` is 2, but `inputs` have 3 steps"),
        (lambda: rnn.GRUCell(3).unroll(3, X, layout="NC"), "`layout` must be"),
        (lambda: rnn.GRUCell(3).unroll(3, X, None, "CTN", True, X), "must start with N and T"),
        (lambda: rnn.GRUCell(3).unroll(3, X.asnumpy()), "`inputs` must be an NDArray"),
        (lambda: rnn.GRUCell(3).unroll(3, nd.ones(3)), "lack an axis"),
        (lambda: filled(mx, rnn.LSTMCell(3, input_size=4))(X[0], [X[0]]), "2 `states`, not 1"),
        (lambda: filled(mx, rnn.GRUCell(4, input_size=4))(X[0], X[0]), "must be a list"),
        (lambda: rnn.LSTM(3)(X, X), "2 `states`, not 1"),
        (lambda: rnn.LSTM(3)(X[0]), r"layout TNC, not \(3, 4\)"),
        (lambda: rnn.LSTM(3)(X, None, nd.ones(3)), "`use_sequence_length`"),
        (lambda: rnn.LSTM(3, dropout=2), "`dropout` must be from 0 to 1"),
        (lambda: rnn.RNN(3, activation="gelu"), "`activation` must be one of"),
        (lambda: rnn.SequentialRNNCell().add(rnn.GRU(3)), "takes a cell, not GRU"),
        (lambda: rnn.ZoneoutCell(rnn.BidirectionalCell(Identity(), Identity())), "single steps"),
        (lambda: more.Conv1DRNNCell((2, 5), 3, 3, 2), "`h2h_kernel` must be odd"),
        (lambda: more.Conv2DRNNCell((2, 5), 3, 3, 3), "`input_shape` must be 3 numbers"),
        (lambda: more.Conv1DRNNCell((2, 2), 3, 3, 3), "too small"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call()
