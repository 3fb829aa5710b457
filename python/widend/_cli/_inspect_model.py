"""What `widend inspect` says of a model."""

import argparse
import collections
from collections.abc import Iterable

import numpy as np
from rich.filesize import decimal

from widend._cli._model import Model
from widend.base import MXNetError
from widend.visualization._outline import INPUT, PARAMETER, STATE, Outline, printable


def print_table(table: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _section(heads: str, rows: Iterable[list[str]]) -> None:
    if cells := [[cell and printable(cell) for cell in row] for row in rows]:
        print()
        print_table([heads.split(","), *cells])


def _shape(outline: Outline, number: int, index: int = 0) -> str:
    return "?" if (shape := outline.shapes.get((number, index))) is None else str(shape)


def _count(outline: Outline, variables: Iterable[int]) -> str:
    return "?" if (count := outline.count(variables)) is None else f"{count:,}"


def _print_graph(model: Model) -> None:
    outline, nodes = model.outline, model.outline.nodes

    def array(number: int, index: int = 0) -> list[str]:
        dtype, name = outline.dtypes.get((number, index)), nodes[number].name
        name += f"[{index}]" * bool(index)
        return [name, _shape(outline, number, index), np.dtype(dtype).name if dtype else "?"]

    def layer(number: int) -> list[str]:
        node, own = nodes[number], outline.parameters(number)
        sources = ", ".join(outline.names(outline.sources(number)))
        return [
            node.name,
            node.op,
            _shape(outline, number),
            _count(outline, own) * bool(own),
            sources,
        ]

    def variable(number: int) -> list[str]:
        is_absent = bool(model.params) and nodes[number].name not in model.stored
        notes = ["auxiliary"] * (outline.roles[number] == STATE) + ["not in the file"] * is_absent
        return [*array(number), _count(outline, [number]), ", ".join(notes)]

    _section("input,shape,dtype", map(array, outline.having(INPUT)))
    _section("output,shape,dtype", (array(*head) for head in outline.document.heads))
    _section("layer,operator,output,parameters,from", map(layer, outline.layers))
    variables = (number for number, role in outline.roles.items() if role != INPUT)
    _section("parameter,shape,dtype,count,", map(variable, variables))


def describe(path: str, options: argparse.Namespace) -> str | None:
    """Returns the path of the parameters."""
    model, failure = Model("inspect", path, options), None
    outline = model.outline
    try:
        model.infer()
    except MXNetError as error:
        failure = error
    source = f"{model.params} ({decimal(model.stored_bytes)})" if model.params else "no file"
    print(f"A model of {len(outline.layers)} layers, with parameters from {printable(source)}")
    _print_graph(model)

    states = outline.having(STATE)
    more = f", and {_count(outline, states)} in auxiliary states" * bool(states)
    print(f"\nParameters: {_count(outline, outline.having(PARAMETER))}{more}")
    if unused := [name for name in model.stored if name not in model.variables]:
        print(f"In the file but not in the graph: {', '.join(map(printable, unused))}")
    missing = collections.Counter(outline.document.missing_operators())
    lacking = ", ".join(f"{printable(op)} ({count})" for op, count in missing.most_common())
    print(f"Operators that widend lacks: {lacking or 'none'}")
    if failure:
        reason = printable(str(failure))
        if options.shape:
            raise MXNetError(reason)
        print(f"Shapes could not be inferred: {reason}")
    elif advice := model.advice():
        print(f"For the shapes of outputs, add {advice}")
    return model.params
