"""A table of layers."""

from collections.abc import Mapping, Sequence

from widend._errors import MXValueError
from widend.symbol import Symbol
from widend.visualization._outline import INPUT, PARAMETER, Outline, printable


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Sequence[int]] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Prints each layer's output shape without the batch, its parameters, and what feeds it.

    The total counts shared parameters once. A count that needs an input's shape is `?` without it.

    Parameters
    ----------
    symbol
        The network.
    shape
        The shapes of its inputs, by name.
    line_length
        The table's width in characters.
    positions
        Where each of the four columns ends: in characters, or as fractions of the width.
    """
    outline = Outline.of("print_summary", symbol, shape)
    if len(positions) != 4:
        raise MXValueError(f"print_summary: `positions` must have 4 numbers, not {positions}")
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions]

    def print_row(*cells: str) -> None:
        line = ""
        for cell, end in zip(cells, ends, strict=True):
            line = f"{line}{cell} ".ljust(end)  # A long cell pushes the next, and is not cut.
        print(line.rstrip())

    def counted(variables: Sequence[int]) -> str:
        return "?" if (count := outline.count(variables)) is None else str(count)

    print("_" * line_length)
    print_row("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    print("=" * line_length)
    shown = sorted([*outline.having(INPUT), *outline.layers])
    for number in shown:
        node, extents = outline.nodes[number], outline.shapes.get((number, 0)) or ()
        first, *others = [*map(printable, outline.names(outline.sources(number)))] or [""]
        label = f"{printable(node.name)}({node.op})"
        print_row(
            label, "x".join(map(str, extents[1:])), counted(outline.parameters(number)), first
        )
        for name in others:
            print_row("", "", "", name)
        print("_="[number == shown[-1]] * line_length)
    print(f"Total params: {counted(outline.having(PARAMETER))}")
    print("_" * line_length)
