"""Making hybrid blocks from functions, and seeing how they ran."""

from widend import gluon, nd
from widend.gluon import nn


def block_of(hybrid_forward, **attributes):
    block = type("Net", (gluon.HybridBlock,), {"hybrid_forward": hybrid_forward})()
    for name, value in attributes.items():
        setattr(block, name, value)
    block.initialize()
    block.hybridize()
    return block


def has_graph(block):
    return any(entry.graph for entry in block._graphs.entries.values())


def settled(block, *inputs):
    """Its result once it has had the calls that it needs to make a graph."""
    return [block(*inputs) for _ in range(3)][-1]


def one():
    return nd.ones(1)


def value(block, *inputs):
    return block(*(inputs or [one()])).asscalar()


def scaling(factor):
    return block_of(lambda self, F, x: x * self.factor, factor=factor)


def chain(*blocks):
    net = nn.HybridSequential()
    net.add(*blocks)
    return net
