"""The layout rules. Each gives a call's EinsumRule from its inputs' shapes. They need no MPI."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from widend import _arguments
from widend._errors import MXTypeError, error_prefix
from widend.dist._einsum_rule import (
    LABELS,
    Assignment,
    AxisSplit,
    EinsumRule,
    LayoutConflictError,
    merge_exclusive,
    merge_greedy,
)
from widend.dist._spec import Spec, replicated

Shape = Sequence[int]
_Rule = TypeVar("_Rule", bound=Callable[..., EinsumRule])

# The operators that take arrays of one shape, and those that broadcast them.
ELEMENTWISE = """
    abs arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh degrees erf erfinv exp
    expm1 fix floor gamma gammaln log log10 log1p log2 logical_not negative radians rcbrt
    reciprocal relu rint round rsqrt sigmoid sign sin sinh softsign sqrt square tan tanh trunc
    hard_sigmoid smooth_l1 clip Activation cast amp_cast identity BlockGrad make_loss zeros_like
    ones_like contrib.isfinite contrib.isinf contrib.isnan elemwise_add elemwise_sub elemwise_mul
    elemwise_div add_n real imag conj
"""
BROADCASTING = """
    broadcast_add broadcast_sub broadcast_mul broadcast_div broadcast_mod broadcast_power
    broadcast_maximum broadcast_minimum broadcast_hypot broadcast_equal broadcast_not_equal
    broadcast_greater broadcast_greater_equal broadcast_lesser broadcast_lesser_equal
    broadcast_logical_and broadcast_logical_or broadcast_logical_xor
"""

RULES: dict[str, Callable[..., EinsumRule]] = {}


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def axes_in(shape: Shape, axes: Any) -> list[int]:
    """One axis or several, counted from the front."""
    given = _arguments.integers(axes)
    for axis in given:
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"axis {axis} is out of range for shape {tuple(shape)}")
    return [axis % len(shape) for axis in given]


def subscripts_for(shape: Shape) -> str:
    return LABELS[: len(shape)]


@_rule("elementwise", "subtract", "multiply", "divide", "modulo", "pow", "where")
@_rule(*ELEMENTWISE.split(), *BROADCASTING.split(), *BROADCASTING.replace("broadcast_", "").split())
def elementwise(*shapes: Shape) -> EinsumRule:
    rank = max(map(len, shapes))
    operands = [
        "".join("_" if n == 1 else LABELS[rank - len(shape) + i] for i, n in enumerate(shape))
        for shape in shapes
    ]
    return EinsumRule(
        operands, ["".join(c if c in "".join(operands) else "_" for c in LABELS[:rank])]
    )


@_rule("embedding")
def embedding(
    ids: Shape, table: Shape, /, padding_idx: int | None = -1, sparse: bool = False
) -> EinsumRule:
    """The rule of a table lookup. Neither attribute limits the layouts."""
    batch, row = subscripts_for(ids), LABELS[len(ids) :][: max(0, len(table) - 1)]
    return EinsumRule([batch, f"j{row}"], [batch + row], merge=merge_exclusive)


def _by_priority(splits: Sequence[AxisSplit]) -> Assignment:
    """Gives each mesh dimension to a batch label, or to the longer of m and n, or to k."""

    def order(split: AxisSplit) -> tuple[int, int]:
        if split.label in "mn":
            return 1, -split.extent
        dims = {other.dim for other in splits if other.label == split.label}
        return (2, 0) if split.label == "k" else (0, len(dims))

    return merge_greedy(sorted(splits, key=order))


@_rule("matmul")
def matmul(x: Shape, y: Shape, /, trans_x: bool = False, trans_y: bool = False) -> EinsumRule:
    def matrix(shape: Shape, subscripts: str, transposed: Any) -> str:
        if len(shape) < 1 + _arguments.flag(transposed):
            raise ValueError(f"an operand of shape {tuple(shape)} has too few axes")
        return (
            "k"
            if len(shape) == 1
            else subscripts[::-1]
            if _arguments.flag(transposed)
            else subscripts
        )

    left, right = matrix(x, "mk", trans_x), matrix(y, "kn", trans_y)
    batch = elementwise(x[:-2], y[:-2])
    return EinsumRule(
        [batch.inputs[0] + left, batch.inputs[1] + right],
        [batch.outputs[0] + (left + right).replace("k", "")],
        merge=_by_priority,
    )


def reduction(kind: str, x: Shape, /, axis: Any = (), keepdim: bool = False) -> EinsumRule:
    subscripts = subscripts_for(x)
    reduced = axes_in(x, () if axis is None else axis) or range(len(x))
    left = "_" if _arguments.flag(keepdim) else ""
    return EinsumRule(
        [subscripts],
        ["".join(left if i in reduced else c for i, c in enumerate(subscripts))],
        reduction=kind,
    )


for _name, _kind in {
    "sum": "sum",
    "nansum": "sum",
    "mean": "sum",
    "max": "max",
    "min": "min",
}.items():
    RULES[_name] = functools.partial(reduction, _kind)


@_rule("softmax", "log_softmax", "softmin")
def softmax(x: Shape, /, axis: int = -1) -> EinsumRule:
    subscripts = subscripts_for(x)
    return EinsumRule(
        [subscripts], [subscripts], unsplit=subscripts[axes_in(x, _arguments.integer(axis))[0]]
    )


@_rule("layer_norm")
def layer_norm(
    x: Shape, /, *parameters: Shape, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> EinsumRule:
    subscripts, first = subscripts_for(x), axes_in(x, _arguments.integer(begin_norm_axis))[0]
    inputs = [subscripts, *("_" * len(shape) for shape in parameters)]
    return EinsumRule(
        inputs, [subscripts, subscripts[:first], subscripts[:first]], unsplit=subscripts[first:]
    )


@_rule("transpose")
def transpose(x: Shape, /, perm: Sequence[int]) -> EinsumRule:
    subscripts, order = subscripts_for(x), axes_in(x, perm)
    if sorted(order) != list(range(len(x))):
        raise ValueError(f"{_arguments.integers(perm)} is not a permutation of {len(x)} axes")
    return EinsumRule(
        [subscripts], ["".join(subscripts[axis] for axis in order)], passes_partial=True
    )


def _specs(given: Any, name: str) -> list[Spec]:
    if not isinstance(given, (list, tuple)) or not all(isinstance(own, Spec) for own in given):
        raise TypeError(f"`{name}` must be a list of Spec")
    return list(given)


def _infer(
    call: str, op: str, specs: Sequence[Spec], wanted: Sequence[Spec] | None, attrs: dict[str, Any]
) -> tuple[list[Spec], list[Spec]]:
    if not isinstance(op, str):
        raise MXTypeError(f"{call}: `op` must be a name, not {type(op).__name__}")
    with error_prefix(f"{call}: {op}:"):
        specs = _specs(specs, "specs")
        outputs = [] if call == "infer_forward" else _specs(wanted, "output_specs")
        if op not in RULES:
            return [replicated(s.shape) for s in specs], [replicated(s.shape) for s in outputs]
        shapes = [spec.shape for spec in specs]
        attrs = {} if RULES[op] is elementwise else attrs
        inspect.signature(RULES[op]).bind(*shapes, **attrs)  # For its plainer errors.
        rule = RULES[op](*shapes, **attrs)
        try:
            if wanted is None:
                return rule.layouts(specs, rule.assign(specs))
            return rule.backward(specs, outputs)
        except LayoutConflictError as error:
            raise ValueError(error) from None


def infer_forward(op: str, specs: Sequence[Spec], **attrs: Any) -> tuple[list[Spec], list[Spec]]:
    """Returns the layouts that an operator's inputs must be given, and those of its outputs.

    The keywords are the operator's attributes, such as `axis`. An `op` without a rule gets
    replicated inputs. Its outputs are replicated too, but are not listed, since their shapes are
    unknown.

    Parameters
    ----------
    op
        The name of a layout rule, such as 'matmul', or of an elementwise operator.
    specs
        The current layout of each input.
    """
    return _infer("infer_forward", op, specs, None, attrs)


def infer_backward(
    op: str, specs: Sequence[Spec], output_specs: Sequence[Spec], **attrs: Any
) -> tuple[list[Spec], list[Spec]]:
    """Returns the layouts of the inputs and outputs that are nearest to the wanted outputs'.

    None of them is partial. The keywords are the operator's attributes, such as `axis`.

    Parameters
    ----------
    op
        The name of a layout rule, such as 'matmul', or of an elementwise operator.
    specs
        The current layout of each input.
    output_specs
        The wanted layout of each output.
    """
    return _infer("infer_backward", op, specs, output_specs, attrs)
