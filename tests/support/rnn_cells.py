"""Unrolled cells, built and run by either library. As a program, it records MXNet's answers."""

import itertools
import json
import os
import sys
import warnings

import numpy as np

STEPS, BATCH, WIDTH = 3, 2, 4


def stack(rnn, *cells):
    made = rnn.SequentialRNNCell()
    for cell in cells:
        made.add(cell)
    return made


CELLS = {
    "elman": lambda rnn: rnn.RNNCell(5, "relu"),
    "lstm": lambda rnn: rnn.LSTMCell(5, forget_bias=2.0),
    "gru": lambda rnn: rnn.GRUCell(5),
    "fused_lstm": lambda rnn: rnn.FusedRNNCell(5, 2, bidirectional=True, get_next_state=True),
    "fused_gru": lambda rnn: rnn.FusedRNNCell(5, mode="gru"),
    "unfused": lambda rnn: rnn.FusedRNNCell(5, 2, "rnn_tanh", True, 0.5).unfuse(),
    "stack": lambda rnn: stack(rnn, rnn.GRUCell(5), rnn.DropoutCell(0.5), rnn.LSTMCell(3)),
    "both_ways": lambda rnn: rnn.BidirectionalCell(rnn.LSTMCell(5), rnn.GRUCell(3)),
    "half_fused": lambda rnn: rnn.BidirectionalCell(rnn.FusedRNNCell(5), rnn.GRUCell(3)),
    "residual": lambda rnn: rnn.ResidualCell(rnn.GRUCell(WIDTH)),
    "zoneout": lambda rnn: rnn.ZoneoutCell(rnn.LSTMCell(5), 0.25, 0.5),
    "conv_elman": lambda rnn: rnn.ConvRNNCell((1, WIDTH, 5, 5), 2, h2h_dilate=(2, 2)),
    # With 8 filters, MXNet fails to slice oneDNN's layout.
    "conv_lstm": lambda rnn: rnn.ConvLSTMCell((1, WIDTH, 5, 5), 1, i2h_stride=(2, 2)),
    "conv_gru": lambda rnn: rnn.ConvGRUCell((1, WIDTH, 5, 5), 2),
}
FORMS = [("NTC", None), ("TNC", True), ("NTC", False)]
CASES = [(name, *form) for name, form in itertools.product(CELLS, FORMS)]


def symbols_in(value):
    return [s for own in value for s in symbols_in(own)] if isinstance(value, list) else [value]


def results(mx, name, layout, merged):
    with mx.name.NameManager():
        cell = CELLS[name](mx.rnn)
        outputs, states = cell.unroll(STEPS, mx.sym.var("x"), None, layout, merged)
    net = mx.sym.Group(symbols_in([outputs, states]))
    shape = (BATCH, STEPS) if layout == "NTC" else (STEPS, BATCH)
    # An output may be a state too, and MXNet drops one gradient of a head that comes twice.
    heads = mx.sym.Group([head * 2 for head in symbols_in([outputs, states])])
    executor = heads.simple_bind(mx.cpu(), x=(*shape, WIDTH, *(5, 5) * name.startswith("conv")))
    draws = np.random.RandomState(0)
    for array in executor.arg_arrays:
        array[:] = draws.uniform(-0.5, 0.5, array.shape)
    found = {f"output{i}": y.asnumpy() for i, y in enumerate(executor.forward())}
    found |= {key: own.asnumpy() for key, own in cell.unpack_weights(executor.arg_dict).items()}
    if name not in ("unfused", "stack", "zoneout"):  # Their training is random.
        executor.backward([y.copy() for y in executor.forward(is_train=True)])
        found |= {f"gradient of {key}": own.asnumpy() for key, own in executor.grad_dict.items()}
    nodes = [node["name"] for node in json.loads(net.tojson())["nodes"]]
    inits = {key: own["__init__"] for key, own in net.attr_dict().items() if "__init__" in own}
    names = [nodes, net.list_arguments(), net.list_outputs(), inits, cell.state_info]
    return found | {"names": np.array(json.dumps(names, sort_keys=True))}


def sentences(mx):
    words = [[1, 2], [3, 4], [5], [1, 2, 3], [4, 5, 6], [7, 8, 9]]
    batches = mx.rnn.BucketSentenceIter(words, 3, [2, 3, 10], 0, layout="TN")
    seen = sorted(
        (
            b.bucket_key,
            b.pad,
            sorted(np.vstack([b.data[0].asnumpy(), b.label[0].asnumpy()]).T.tolist()),
        )
        for b in batches
    )
    encoded = mx.rnn.encode_sentences(["abc", "cad"], invalid_label=2, start_label=1)
    return json.dumps([seen, batches.default_bucket_key, batches.provide_data, encoded])


if __name__ == "__main__":
    os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
    import mxnet

    warnings.simplefilter("ignore")
    saved = {f"{case}{key}": own for case in CASES for key, own in results(mxnet, *case).items()}
    np.savez(sys.argv[1], sentences=sentences(mxnet), **saved)
