"""Describing a call of an operator, so that any library's process can make the same one."""

import dataclasses
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Sizes:
    """The default inputs are a matrix of `rows` x `width`, or have about as many elements."""

    rows: int
    width: int
    channels: int = 64  # Of an image.
    pixels: int = 56  # Along each of its sides, or the steps of a sequence.
    samples: int | None = None

    @property
    def elements(self) -> int:
        return self.rows * self.width

    def count_of(self, each: int) -> int:
        return -(-self.elements // each)

    def share(self, usual: int, each: int) -> int:
        """A first extent for heavy work, which takes fewer elements unless the size is large."""
        return self.count_of(each) if self.elements > 2**32 else max(1, usual)


SIZES = {
    "small": Sizes(64, 64, channels=4, pixels=8),
    "default": Sizes(4096, 4096),
    "large": Sizes(2**20 + 1, 4096),
}


@dataclasses.dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    # "normal" with deviation `high`; "even", "integers" or "few" (1% are not zero) in [low, high);
    # "steps" of `high` from `low`; or "definite" matrices.
    kind: str = "normal"
    low: float = 0
    high: float = 1
    dtype: str | None = None  # If not the one being timed.
    stype: str = "default"
    constant: bool = False  # Whether the backward pass leaves it out.


def normal(*shape: int, scale: float = 1, **rest: Any) -> Input:
    return Input(shape, high=scale, **rest)


def uniform(*shape: int, low: float = 0.1, high: float = 0.9, **rest: Any) -> Input:
    return Input(shape, "even", low, high, **rest)


def ids(*shape: int, below: int, low: int = 0, dtype: str | None = "int64") -> Input:
    return Input(shape, "integers", low, below, dtype, constant=True)


class Call:
    """The keywords that start with an underscore are not the operator's.

    _op: the operator, if the call is not listed under its name.
    _outs: the inputs that are also `out`.
    _reads: how many inputs' values it reads, if not all; None if it moves no elements at all.
    _compared: how results are checked across libraries: "values", "moments" or "order".
    _backward: False where it has no gradient.
    """

    def __init__(
        self,
        *inputs: Input,
        _op: str | None = None,
        _outs: Sequence[int] = (),
        _reads: int | None = 99,
        _compared: str = "values",
        _backward: bool = True,
        **params: Any,
    ) -> None:
        self.inputs, self.params, self.op, self.outs = inputs, params, _op, list(_outs)
        self.reads, self.compared = _reads, _compared
        self.variables = [i for i, x in enumerate(inputs) if _backward and not x.constant]

    def settings(self, name: str, dtype: str) -> dict[str, Any]:
        """What opperf/_workers/calls.py reads. A parameter of None stands for the dtype."""
        return {
            "op": self.op or name,
            "arrays": [{**dataclasses.asdict(x), "dtype": x.dtype or dtype} for x in self.inputs],
            "params": {key: dtype if x is None else x for key, x in self.params.items()},
            **{key: getattr(self, key) for key in ("outs", "reads", "compared", "variables")},
        }

    def described(self, dtype: str) -> str:
        def text(x: Input) -> str:
            own = [x.dtype or "", x.stype.replace("default", "")]
            return " ".join(filter(None, ["x".join(map(str, x.shape)), *own]))

        params = [f"{key}={x}".replace(" ", "") for key, x in self.params.items() if x is not None]
        return f"{', '.join([*map(text, self.inputs), *params])}; {dtype}"
