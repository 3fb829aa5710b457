"""Loops and branches of symbols. A body is called once, on variables, and becomes a subgraph."""

from collections.abc import Callable, Sequence
from typing import Any

from widend._errors import MXValueError
from widend._graph import catalog, nodes, tracing
from widend._graph.nodes import VARIABLE, Entry, Node
from widend._nesting import as_list, flatten, regroup
from widend.name import NameManager
from widend.nd._control_flow import most_iterations
from widend.symbol import _composing
from widend.symbol._symbol import Symbol, apply, symbol_of


def _entries(what: str, nested: Any) -> list[Entry]:
    return [entry for symbol in flatten(nested, Symbol, what) for entry in symbol._heads]


def _symbols(entries: Sequence[Entry], like: Any) -> Any:
    rest = iter(entries)
    return regroup(
        (symbol_of([next(rest) for _ in x._heads]) for x in flatten(like, Symbol, "")), like
    )


def _stand_in(entry: Entry, number: int) -> Entry:
    return Node(VARIABLE, f"{entry[0].name}-{number}", {}), 0


class _Body:
    """What is made from now on, up to some heads. It takes variables and older nodes as inputs."""

    def __init__(self, given: Sequence[Entry] = ()) -> None:
        self._start = next(nodes.serial_numbers)
        self.stand_ins = [_stand_in(entry, i) for i, entry in enumerate(given)]

    def close(self, heads: list[Entry], needed: Sequence[Entry] = ()) -> None:
        """Sets `heads`, and `inputs`: the outer entry or stand-in behind each of its variables."""
        used = {entry for node in self._inside(heads) for entry in node.inputs} | set(heads)
        for entry in needed:
            if entry not in used:  # The file format lists only the inputs that a head depends on.
                operands = symbol_of(heads[:1]), symbol_of([entry])
                heads[0] = apply("_identity_with_attr_like_rhs", "identity", *operands)._heads[0]
        # MXNet wants each head to be a result of its own.
        inside, seen = set(self._inside(heads)), set[Entry]()
        for i, head in enumerate(heads):
            if head[0] not in inside or head in seen:
                heads[i] = apply("_copy", "identity", symbol_of([head]))._heads[0]
            seen.add(head)
        order = self._inside(heads)
        inside = set(order)
        outer = dict.fromkeys(e for node in order for e in node.inputs if e[0] not in inside)
        replaced = {
            (node, k): (
                Node(VARIABLE, node.output_name(k), {} if node.call else dict(node.attrs)),
                0,
            )
            for node, k in outer
        }
        self.heads = nodes.copy(order, heads, replaced)
        origins = {inner[0]: entry for entry, inner in replaced.items()}
        self.inputs = [origins[node] for node in nodes.variables(nodes.walk(self.heads))]

    def _inside(self, heads: Sequence[Entry]) -> list[Node]:
        return nodes.walk(heads, lambda node: not node.call or node.serial < self._start)


def _node(op: str, bodies: Sequence[_Body], inputs: Sequence[Entry], **params: Any) -> list[Entry]:
    subgraphs = [body.heads for body in bodies]
    params |= {"num_args": len(inputs) + len(bodies), "num_outputs": len(subgraphs[-1])}
    attrs = _composing.attributes(op, None) | {key: str(value) for key, value in params.items()}
    call = catalog.bind(catalog.DEFINITIONS[op], attrs, subgraphs)
    node = Node(op, NameManager.current.get(None, op), attrs, inputs, call, subgraphs)
    if trace := tracing.current.trace:
        trace.add(node)
    return node.entries()


def _step(op: str, answer: Any, count: int) -> tuple[Any, Any, list[Entry]]:
    output, states = answer
    output = [] if output is None else output
    heads, following = _entries(f"{op}: output", output), _entries(f"{op}: states", states)
    if len(following) != count or not heads + following:
        raise MXValueError(f"{op}: the body must return {count} states, and some symbol")
    return output, states, heads + following


def foreach(
    body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach"
) -> tuple[Any, Any]:
    """Runs `body` on each row of `data`. Returns its outputs, stacked, and the last states.

    `body(row, states)` returns its output and the next states, and starts from `init_states`. Each
    of these is a symbol or a list of them. `name` has no effect.
    """
    sequences, states = (
        _entries("foreach: data", data),
        _entries("foreach: init_states", init_states),
    )
    if not sequences:
        raise MXValueError("foreach: `data` must hold at least one symbol")
    inner, count = _Body(sequences + states), len(sequences)
    answer = body(_symbols(inner.stand_ins, data), _symbols(inner.stand_ins[count:], init_states))
    output, following, heads = _step("foreach", answer, len(states))
    inner.close(heads, inner.stand_ins)
    given = [inner.inputs.index(entry) for entry in inner.stand_ins]
    rest = [i for i in range(len(inner.inputs)) if i not in given]
    stacks = len(heads) - len(states)
    results = _node(
        "_foreach",
        [inner],
        sequences + states + [inner.inputs[i] for i in rest],
        in_data_locs=given[:count],
        in_state_locs=given[count:],
        remain_locs=rest,
        num_out_data=stacks,
    )
    return _symbols(results, output), _symbols(results[stacks:], following)


def _shared_inputs(bodies: Sequence[_Body]) -> tuple[list[Entry], list[list[int]]]:
    inputs = dict.fromkeys(entry for body in bodies for entry in body.inputs)
    numbers = {entry: i for i, entry in enumerate(inputs)}
    return [*inputs], [[numbers[entry] for entry in body.inputs] for body in bodies]


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """Runs `func` while `cond` holds. Returns its outputs, stacked, and the last variables.

    Both take the symbols of `loop_vars` as arguments, and `func` returns its output and their next
    values. Each stack has `max_iterations` rows, with zeros after the last step.
    `name` has no effect.
    """
    most, states = most_iterations(max_iterations), _entries("while_loop: loop_vars", loop_vars)
    test = _Body(states)
    arguments = as_list(_symbols(test.stand_ins, loop_vars))
    test.close([_composing.entry_of("while_loop", "cond", cond(*arguments))])
    step = _Body()
    output, following, heads = _step("while_loop", func(*arguments), len(states))
    step.close(heads, test.stand_ins)
    inputs, (for_test, for_step) = _shared_inputs([test, step])
    firsts, stacks = dict(zip(test.stand_ins, states, strict=True)), len(heads) - len(states)
    results = _node(
        "_while_loop",
        [test, step],
        [firsts.get(entry, entry) for entry in inputs],
        cond_input_locs=for_test,
        func_input_locs=for_step,
        func_var_locs=[step.inputs.index(entry) for entry in test.stand_ins],
        max_iterations=most,
        num_out_data=stacks,
    )
    return _symbols(results, output), _symbols(results[stacks:], following)


def cond(
    pred: Symbol, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond"
) -> Any:
    """What `then_func` returns if the one element of `pred` is not 0, or else `else_func`.

    Only the chosen branch runs. `name` has no effect.
    """
    bodies, answers = [], []
    for function in (lambda: pred, then_func, else_func):
        bodies.append(_Body())
        answers.append(function())
        bodies[-1].close(_entries("cond: result", answers[-1]))
    counts = [len(body.heads) for body in bodies]
    if counts[0] != 1 or counts[1] != counts[2] or not counts[1]:
        raise MXValueError(
            f"cond: takes one symbol as `pred`, and branches with equally many, not {counts}"
        )
    inputs, own = _shared_inputs(bodies)
    results = _node(
        "_cond",
        bodies,
        inputs,
        cond_input_locs=own[0],
        then_input_locs=own[1],
        else_input_locs=own[2],
    )
    return _symbols(results, answers[1])
