"""What a graph does with its labels, and so whether it can run without them."""

from collections.abc import Collection

from widend._graph import nodes
from widend.symbol._symbol import Symbol, symbol_of

# Their second input is a label, which only their gradient reads.
LOSS_LAYERS = (
    "SoftmaxOutput",
    "Softmax",
    "LinearRegressionOutput",
    "LogisticRegressionOutput",
    "MAERegressionOutput",
    "SVMOutput",
)


def read_by_outputs(symbol: Symbol) -> set[str]:
    """The variables whose values the outputs depend on."""
    needed = {node for node, _ in symbol._heads}
    for node in reversed(nodes.walk(symbol._heads)):
        if node in needed:
            read = node.inputs[:1] if node.op in LOSS_LAYERS else node.inputs
            needed.update(source for source, _ in read)
    return {node.name for node in needed if not node.call}


def unread(symbol: Symbol) -> list[str]:
    """The variables that are labels by their names and by their use."""
    read = read_by_outputs(symbol)
    return [name for name in symbol.list_arguments() if name.endswith("label") and name not in read]


def without(symbol: Symbol, labels: Collection[str]) -> Symbol:
    """A copy whose loss layers have variables of their own in place of `labels`.

    Their shapes can be inferred, which that of a label behind a reshape cannot.
    """
    heads = nodes.copy(nodes.walk(symbol._heads), symbol._heads, {})
    derived: set[nodes.Node] = set()
    for node in nodes.walk(heads):
        if node.op in LOSS_LAYERS and (label := node.inputs[1][0]) in derived and label.call:
            name = f"{node.name}_unused_label{len(derived)}"
            node.inputs = [node.inputs[0], (nodes.Node(nodes.VARIABLE, name, {}), 0)]
        reads = node.inputs[:1] if node.op in LOSS_LAYERS else node.inputs
        if any(x in derived for x, _ in reads) or (not node.call and node.name in labels):
            derived.add(node)
    return symbol_of(heads)
