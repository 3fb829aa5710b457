"""The definitions of loops and branches. Their parameters say which input each variable is."""

from collections.abc import Callable, Iterator, Sequence

from widend import _arguments
from widend._errors import MXValueError, error_prefix
from widend._graph import nodes
from widend._graph.definition import Definition, Params, Subgraphs, numbered_outputs
from widend._graph.nodes import Call, Site
from widend._graph.program import Program
from widend._native import _graph

_Bodies = list[tuple[_graph.Graph, Sequence[int]]]


def _positions(op: str, params: Params, name: str) -> list[int]:
    with error_prefix(f"{op}: `{name}`"):
        return [*map(_arguments.integer, _arguments.numbers(params.get(name)))]


def _call(
    op: str,
    subgraphs: Subgraphs,
    sources: Sequence[Sequence[int]],
    make: Callable[[_Bodies], _graph.Compound],
) -> Call:
    """The last subgraph has a head for each result."""
    nodes.check_nesting(op, subgraphs)
    auxiliary = set()
    for heads, own in zip(subgraphs, sources, strict=True):
        order = nodes.walk(heads)
        variables, states = nodes.variables(order), nodes.auxiliary_names(order)
        if len(variables) != len(own) or min(own, default=0) < 0:
            raise MXValueError(f"{op}: a subgraph has {len(variables)} inputs, but is given {own}")
        auxiliary |= {i for i, node in zip(own, variables, strict=True) if node.name in states}
    count = len(subgraphs[-1])
    inputs = 1 + max((i for own in sources for i in own), default=-1)
    if inputs > sum(map(len, sources)):
        raise MXValueError(f"{op}: its subgraphs name input {inputs - 1}, which it does not have")

    def add(site: Site, inputs: list[int]) -> range:
        graphs = [Program(heads, is_nested=True, keeps_state=False).graph for heads in subgraphs]
        work = make([*zip(graphs, sources, strict=True)])
        first = site.graph.add_compound(site.name, work, inputs, count, site.device)
        return range(first, first + count)

    outputs = numbered_outputs(count) if count != 1 else ["output"]
    return Call([f"arg{i}" for i in range(inputs)], outputs, add, auxiliary)


def _foreach(params: Params, subgraphs: Subgraphs) -> Call:
    names = ("in_data_locs", "in_state_locs", "remain_locs")
    data, states, rest = (_positions("foreach", params, name) for name in names)
    order = data + states + rest
    if sorted(order) != list(range(len(order))):
        raise MXValueError(f"foreach: {', '.join(names)} must name each input of the body once")
    sources = sorted(range(len(order)), key=order.__getitem__)
    carried = range(len(data), len(data) + len(states))
    return _call(
        "foreach", subgraphs, [sources], lambda own: _graph.foreach(own[0], len(data), carried)
    )


def _while_loop(params: Params, subgraphs: Subgraphs) -> Call:
    names = ("cond_input_locs", "func_input_locs", "func_var_locs", "max_iterations")
    condition, body, variables, most = (_positions("while_loop", params, name) for name in names)
    if len(most) != 1 or not all(0 <= i < len(body) for i in variables):
        raise MXValueError("while_loop: `func_var_locs` or `max_iterations` is out of range")
    states = [body[i] for i in variables]
    return _call(
        "while_loop",
        subgraphs,
        [condition, body],
        lambda own: _graph.while_loop(own[0], own[1], states, most[0]),
    )


def _cond(params: Params, subgraphs: Subgraphs) -> Call:
    sources = [
        _positions("cond", params, f"{part}_input_locs") for part in ("cond", "then", "else")
    ]
    return _call("cond", subgraphs, sources, lambda own: _graph.cond(*own))


def definitions() -> Iterator[Definition]:
    yield Definition("_foreach", None, None, _foreach, subgraph_count=1)
    yield Definition("_while_loop", None, None, _while_loop, subgraph_count=2)
    yield Definition("_cond", None, None, _cond, subgraph_count=3)
