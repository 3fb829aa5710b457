"""mx.viz. Graphviz is replaced by a mock that keeps what it is given."""

import sys
import types

import widend as mx
from support.helpers import refused
from widend import symbol as sym

SHAPE = {"data": (1, 4, 5, 5)}


def network(name="conv"):
    net = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=6, num_group=2, name=name)
    net = sym.FullyConnected(sym.BatchNorm(net, name="norm"), num_hidden=7, name="dense")
    shared = sym.var("w")
    for own in ("first", "second"):
        net = sym.FullyConnected(net, shared, num_hidden=7, no_bias=True, name=own)
    return net


def test_parameters_are_counted_from_their_shapes(capsys):
    mx.viz.print_summary(network(), SHAPE)
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line[0] not in "_="]
    assert rows[1:] == [
        ["data(null)", "4x5x5", "0"],
        ["conv(Convolution)", "6x3x3", "114", "data"],
        ["norm(BatchNorm)", "6x3x3", "12", "conv"],
        ["dense(FullyConnected)", "7", "385", "norm"],
        ["first(FullyConnected)", "7", "49", "dense"],
        ["second(FullyConnected)", "7", "49", "first"],
        ["Total", "params:", "560"],
    ]


def test_a_variable_that_is_no_input_is_a_parameter(capsys):
    net = sym.broadcast_mul(network(), sym.var("scale", shape=(1, 7)))
    mx.viz.print_summary(sym.SoftmaxOutput(net, name="softmax"), SHAPE)
    assert "Total params: 567" in capsys.readouterr().out


def test_an_unknown_count_is_not_guessed(capsys):
    mx.viz.print_summary(network("a\x1b[2J"))
    text = capsys.readouterr().out
    assert "Total params: ?" in text
    assert "\x1b" not in text
    with refused(ValueError, "must also have 'data'"):
        mx.viz.print_summary(network(), {})
    with refused(ValueError, "no input 'x'; its inputs are 'data'"):
        mx.viz.print_summary(network(), {"x": (1,)})


class Digraph:
    def __init__(self, name, format):
        self.labels, self.edges = {}, []

    def node(self, name, label, **look):
        self.labels[name] = label

    def edge(self, tail, head, label, **look):
        self.edges.append((self.labels[head], label))


def test_a_plot_has_the_layers_with_their_names_as_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", types.SimpleNamespace(Digraph=Digraph))
    graph = mx.viz.plot_network(network('<b>:"\\N'), shape=SHAPE, dtype={"data": "float16"})
    assert len(graph.labels) == 6
    assert graph.edges[:2] == [
        ("data", "4x5x5 (float16)"),
        (r"&#60;b&#62;:&#34;\\N\nConvolution\n(3, 3), 6", "6x3x3 (float16)"),
    ]
    assert len(mx.viz.plot_network(network(), hide_weights=False).labels) == 15


def test_without_graphviz_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with refused(ImportError, r"widend\[plot\]"):
        mx.viz.plot_network(network())
