"""The table that `Block.summary` prints."""

import contextlib
import math
from collections.abc import Collection, Sequence
from typing import Any

from widend.gluon._parameter import Parameter
from widend.nd import NDArray

_RULE = 80


def _shapes(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return ", ".join(f"[{_shapes(x)}]" if isinstance(x, list) else _shapes(x) for x in value)
    return str(value.shape) if isinstance(value, NDArray) else str(value)


def _size(parameters: Collection[Parameter]) -> int:
    return sum(math.prod(own.shape or (0,)) for own in parameters)


def table(network: Any, inputs: Sequence[Any]) -> str:
    rows = [("Input", _shapes(inputs), 0)]
    used: list[Parameter] = []

    def note(block: Any, _: Any, outputs: Any) -> None:
        used.extend(own := block.params.values())
        rows.append((f"{type(block).__name__}-{len(rows)}", _shapes(outputs), _size(own)))

    blocks: dict[int, Any] = {}
    network.apply(lambda block: blocks.setdefault(id(block), block))
    with contextlib.ExitStack() as hooks:
        for block in blocks.values():
            if not block._is_container:
                hooks.enter_context(block.register_forward_hook(note))
        network(*inputs)
    total, unique = _size(used), _size(set(used))
    trained = _size([own for own in used if own.grad_req != "null"])
    line = "{:>20}  {:>42} {:>15}".format
    return "\n".join(
        [
            "-" * _RULE,
            line("Layer", "Output shape", "Parameters"),
            "=" * _RULE,
            *(line(*row) for row in rows),
            "=" * _RULE,
            f"Total params: {total}",
            f"Trainable params: {trained}",
            f"Non-trainable params: {total - trained}",
            f"Counted more than once, since they are shared: {total - unique}",
            f"Without those: {unique}",
            "-" * _RULE,
        ]
    )
