"""mx.rnn. tests/parity has its names and values beside MXNet's."""

import numpy as np
import pytest

import widend as mx
from support import rnn_cells
from support.helpers import refused, same
from widend import nd, rnn

X = mx.sym.var("x")


def drawn(net, **shapes):
    sizes = net.infer_shape(**shapes)[0]
    pairs = zip(net.list_arguments(), sizes, strict=True)
    return {name: nd.random.uniform(-0.5, 0.5, shape) for name, shape in pairs}


@pytest.mark.parametrize("mode", ["rnn_relu", "rnn_tanh", "lstm", "gru"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_a_fused_checkpoint_runs_unfused(mode, bidirectional, tmp_path):
    fused = rnn.FusedRNNCell(5, 2, mode, bidirectional)
    plain = fused.unfuse()
    fast, slow = (cell.unroll(3, X, merge_outputs=True)[0] for cell in (fused, plain))
    args = drawn(fast, x=(2, 3, 4))
    save = rnn.do_rnn_checkpoint(fused, tmp_path / "m", period=2)
    for epoch in range(3):
        save(epoch, fast, args, {})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m-0002.params", "m-symbol.json"]
    weights = rnn.load_rnn_checkpoint([plain], tmp_path / "m", 2)[1]
    same(slow.eval(**weights)[0], fast.eval(**args)[0].asnumpy(), 1e-5)
    repacked = rnn.load_rnn_checkpoint(fused, tmp_path / "m", 2)[1]
    same(repacked[f"{mode}_parameters"], args[f"{mode}_parameters"].asnumpy())


@pytest.mark.parametrize("name", rnn_cells.CELLS)
def test_the_batch_of_first_states_is_inferred(name):
    assert rnn_cells.results(mx, name, "NTC", True)["output0"].shape[:2] == (2, 3)


def test_the_batch_is_inferred_with_numpys_shapes():
    with mx.np_shape(True):
        out = rnn.ZoneoutCell(rnn.GRUCell(5), 0.5).unroll(2, X, merge_outputs=True)[0]
        assert out.infer_shape(x=(7, 2, 4))[1] == [(7, 2, 5)]


def test_each_bucket_has_the_same_arguments():
    cell = rnn_cells.stack(rnn, rnn.ZoneoutCell(rnn.LSTMCell(4), 0.5), rnn.GRUCell(4))

    def arguments(length):
        cell.reset()
        return cell.unroll(length, X, cell.begin_state(func=mx.sym.var))[0][-1].list_arguments()

    assert sorted(arguments(2)) == sorted(arguments(5))
    assert "lstm_begin_state_1" in arguments(2)


def test_cells_that_share_weights_unpack_them_once():
    first = rnn.GRUCell(4)
    cell = rnn_cells.stack(rnn, first, rnn.GRUCell(4, "second_", first.params))
    args = drawn(cell.unroll(2, X, merge_outputs=True)[0], x=(1, 2, 4))
    unpacked = cell.unpack_weights(args)
    assert (len(args), len(unpacked)) == (5, 13)
    same(cell.pack_weights(unpacked)["gru_h2h_weight"], args["gru_h2h_weight"].asnumpy())


def test_zoneout_keeps_old_values_while_training():
    outputs, _ = rnn.ZoneoutCell(rnn.RNNCell(500), 0.5).unroll(2, X)
    net = mx.sym.Group(outputs)
    executor = net.bind(mx.current_context(), drawn(net, x=(2, 2, 3)))
    first, second = (y.asnumpy() for y in executor.forward(is_train=True))
    assert 0.4 < (first == 0).mean() < 0.6
    assert 0.4 < (first == second).mean() < 0.6


def test_rnn_unroll_makes_inputs():
    outputs, _ = rnn.rnn_unroll(rnn.RNNCell(2), 2, input_prefix="in_")
    assert {"in_t0_data", "in_t1_data"} < set(outputs[1].list_arguments())


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: rnn.GRUCell(2).unroll(3, [X, X]), "`length` is 3, but there are 2"),
        (lambda: rnn.GRUCell(2).unroll(3, X, layout="NCT"), "`layout`"),
        (lambda: rnn.LSTMCell(2).unroll(3, X, [X]), "has 1 states, but this LSTMCell has 2"),
        (lambda: rnn.LSTMCell(0), "`num_hidden`"),
        (lambda: rnn.FusedRNNCell(2, mode="elman"), "`mode`"),
        (lambda: rnn.DropoutCell(2), "from 0 to 1"),
        (lambda: rnn.ConvGRUCell((1, 1, 4, 4), 2, (2, 2)), "must be odd"),
        (lambda: rnn.GRUCell(2).pack_weights({}), "no array 'gru_i2h_r_weight'"),
        (lambda: rnn.FusedRNNCell(2).unpack_weights({"lstm_parameters": nd.ones(7)}), "7 elements"),
        (lambda: rnn.encode_sentences(["ab"], {"a": 0}), "lacks 'b'"),
        (lambda: rnn.BucketSentenceIter([[300]], 1, dtype="int8"), "cannot hold"),
        (lambda: rnn.BucketSentenceIter([[1]], 2), "none of 1 sentences"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with refused(ValueError, message):
        call()


def test_an_unknown_word_never_takes_a_known_words_id():
    assert rnn.encode_sentences(["az"], {"a": 0, "?": 5}, unknown_token="?")[0] == [[0, 5]]
    assert rnn.encode_sentences(["azy"], {"a": 0}, unknown_token="?")[0] == [[0, 1, 1]]
    assert rnn.encode_sentences(["aza"], unknown_token="?")[0] == [[0, 1, 0]]


@pytest.mark.parametrize("word, dtype", [(9, "f4"), (2**24 + 1, "f8"), (2**53 + 1, "i8")])
def test_sentences_keep_large_ids(word, dtype):
    with pytest.warns(UserWarning, match="left out 1 sentences"):
        batches = rnn.BucketSentenceIter([[1, word], [1] * 4], 1, [3])
    [batch] = batches
    same(batch.data[0], np.array([[1, word, -1]], dtype))
    same(batch.label[0], np.array([[word, -1, -1]], dtype))
    assert batches.provide_data[0].dtype == np.dtype(dtype)
