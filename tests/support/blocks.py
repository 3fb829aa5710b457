"""Making hybrid blocks from functions, and seeing how they ran."""

from widend import gluon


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
