"""Gluon's recurrent blocks, in programs that run on widend and on MXNet."""

import json
import os
import sys
import warnings
import zlib

import numpy as np

STEPS, BATCH = 3, 2
# The source of each block, and the shape of one step of one sample.
CELLS = {
    "rnn.RNNCell(4)": (4,),
    "rnn.RNNCell(3, 'softrelu', input_size=4)": (4,),
    "rnn.LSTMCell(3, activation='softsign', recurrent_activation='relu')": (4,),
    "rnn.GRUCell(3)": (4,),
    "more.LSTMPCell(3, 2)": (4,),
    "stack(rnn.SequentialRNNCell(), rnn.LSTMCell(3), rnn.DropoutCell(0.5), rnn.GRUCell(2))": (4,),
    "stack(rnn.HybridSequentialRNNCell(), rnn.GRUCell(3), rnn.RNNCell(2))": (4,),
    "rnn.ResidualCell(rnn.GRUCell(4))": (4,),
    "rnn.ZoneoutCell(rnn.LSTMCell(3), 0.5, 0.25)": (4,),
    "rnn.BidirectionalCell(rnn.LSTMCell(3), rnn.GRUCell(2))": (4,),
    "more.VariationalDropoutCell(rnn.GRUCell(3), 0.5, 0.0, 0.25)": (4,),
    "more.VariationalDropoutCell(rnn.LSTMCell(3), 0.5, 0.5, 0.25)": (4,),
    "more.Conv1DRNNCell((2, 5), 3, 3, 3, 1)": (2, 5),
    "more.Conv2DLSTMCell((2, 5, 6), 2, 3, (3, 5), h2h_dilate=2, activation='relu')": (2, 5, 6),
    "more.Conv3DGRUCell((1, 3, 4, 3), 2, (1, 2, 3), 3, i2h_dilate=(1, 2, 1))": (1, 3, 4, 3),
}
LAYERS = [
    "rnn.RNN(3)",
    "rnn.RNN(3, 2, 'tanh', 'NTC', bidirectional=True)",
    "rnn.GRU(3, 2, 'NTC', 0.5, input_size=4)",
    "rnn.LSTM(3, 2, bidirectional=True)",
    "rnn.LSTM(3, 2, bidirectional=True, projection_size=2)",
]
# Layout, merge_outputs, and whether the samples have lengths of their own.
FORMS = [("NTC", None, False), ("TNC", True, False), ("NTC", True, True), ("TNC", False, True)]


def stack(container, *cells):
    for cell in cells:
        container.add(cell)
    return container


def build(mx, source):
    gluon = mx.gluon
    with mx.name.NameManager():
        names = {"rnn": gluon.rnn, "more": gluon.contrib.rnn, "nn": gluon.nn, "stack": stack}
        return eval(source, names)


def drawn(mx, name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-0.5, 0.5, shape)
    return mx.nd.array(values.astype("float32"))


def filled(mx, block):
    """Its parameters get values that depend only on their names, once it has been called."""

    class ByName(mx.init.Initializer):
        def __call__(self, name, array):
            array[:] = drawn(mx, str(name), array.shape)

    for parameter in block.collect_params().values():
        parameter.init = None
    block.initialize(ByName())
    return block


def flat(nested):
    is_list = isinstance(nested, (list, tuple))
    return [leaf for part in nested for leaf in flat(part)] if is_list else [nested]


def sequence(mx, step_shape, layout, batch=BATCH):
    return drawn(mx, "x", ((batch, STEPS) if layout == "NTC" else (STEPS, batch)) + step_shape)


def unrolling(mx, cell, layout="NTC", merge=True):
    """A hybrid block that unrolls the cell."""

    class Unrolling(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x, lengths=None):
            return self.cell.unroll(STEPS, x, None, layout, merge, lengths)

    block = Unrolling(prefix="net_")
    block.cell = cell
    return block


def values_and_gradients(mx, block, call, x, train_mode=False):
    x.attach_grad()
    with mx.autograd.record(train_mode=train_mode):
        outputs = flat(call(x))
        loss = sum((y * drawn(mx, "dy", y.shape)).sum() for y in outputs)
    loss.backward(train_mode=train_mode)
    gradients = [own.grad() for own in block.collect_params().values()]
    return [own.asnumpy() for own in (*outputs, x.grad, *gradients)]


def description(block, symbols):
    return {
        "repr": repr(block),
        "prefix": block.prefix,
        "states": repr(block.state_info(BATCH)),
        "parameters": [[k, list(own.shape)] for k, own in block.collect_params().items()],
        "paths": list(block._collect_params_with_prefix()),
        "outputs": [own.name for own in symbols],
    }


def node_names(mx, symbols):
    return sorted(node["name"] for node in json.loads(mx.sym.Group(symbols).tojson())["nodes"])


def cell_results(mx, source):
    cell, arrays, names = filled(mx, build(mx, source)), [], []
    for layout, merge, has_lengths in FORMS:
        lengths = mx.nd.array([2, 3]) if has_lengths else None
        x = sequence(mx, CELLS[source], layout)
        call = lambda x: cell.unroll(STEPS, x, None, layout, merge, lengths)  # noqa: B023, E731
        arrays += values_and_gradients(mx, cell, call, x)
        if not has_lengths:
            with mx.name.NameManager():
                symbols = flat(cell.unroll(STEPS, mx.sym.var("x"), None, layout, merge))
            names += [description(cell, symbols), node_names(mx, symbols)]
    return arrays, names


def layer_results(mx, source):
    layer = filled(mx, build(mx, source))
    x = sequence(mx, (4,), layer._layout)
    states = [drawn(mx, "h", info["shape"]) for info in layer.state_info(BATCH)]
    arrays = [own.asnumpy() for own in flat([layer(x), layer(x, states)])]
    if not layer._dropout and not layer._projection_size:  # MXNet has no gradients of those here.
        arrays += values_and_gradients(mx, layer, lambda x: layer(x, states), x, True)
    with mx.name.NameManager():
        symbols = [layer(mx.sym.var("x"))]
    return arrays, [description(layer, symbols), node_names(mx, symbols)]


def results(mx, source):
    return (cell_results if source in CELLS else layer_results)(mx, source)


def run_exported(mx, prefix):
    """The outputs of the model at `prefix`, for the inputs that are saved beside it."""
    inputs = mx.nd.load(f"{prefix}-inputs.params")
    files = f"{prefix}-symbol.json", sorted(inputs), f"{prefix}-0000.params"
    model = mx.gluon.SymbolBlock.imports(*files)
    return [own.asnumpy() for own in flat(model(*(inputs[key] for key in sorted(inputs))))]


if __name__ == "__main__":
    import mxnet

    warnings.simplefilter("ignore")
    folder, saved = os.path.dirname(sys.argv[1]), {}
    for source in (*CELLS, *LAYERS):
        arrays, names = results(mxnet, source)
        saved |= {f"{source}/{i}": own for i, own in enumerate(arrays)}
        saved[f"names of {source}"] = json.dumps(names)
    for file in os.listdir(folder):
        if (name := file.removesuffix("-symbol.json")) != file:
            outputs = run_exported(mxnet, os.path.join(folder, name))
            saved |= {f"{name}/{i}": own for i, own in enumerate(outputs)}
    np.savez(sys.argv[1], **saved)
