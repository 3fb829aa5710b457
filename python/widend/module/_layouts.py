"""Where a batch's samples are in each array of a graph, to split batches and to drop padding."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from widend import _arguments, nd
from widend._graph.nodes import Entry, Node
from widend._graph.specs import Shape
from widend.module._labels import LOSS_LAYERS
from widend.nd import NDArray


class Layout(NamedTuple):
    """The extent of `axis` is `outer` x the batch size x the rest."""

    axis: int
    outer: int = 1
    is_separate: bool = True  # Whether it is certain that no sample has affected another.


MIXED = Layout(-1, 1, False)
Operand = tuple[Layout, Shape]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ELEMENTWISE = _names(
    "activation leakyrelu dropout blockgrad stop_gradient makeloss make_loss cast amp_cast copy "
    "identity cast_storage add_n elementwisesum plus minus mul div power maximum minimum relu "
    "sigmoid tanh softsign exp expm1 log log1p sqrt rsqrt square abs sign negative reciprocal "
    "clip erf sin cos smooth_l1 zeros_like ones_like pad"
)
# These treat each entry of their first input's first axis alone.
_BY_ROW = _names(
    "fullyconnected convolution deconvolution pooling batchnorm instancenorm l2normalization lrn "
    "upsampling softmaxactivation dot"
)
_LOOKUPS = _names("embedding contrib_sparseembedding one_hot")
# The parameter that names the axes along which an operator works, and its default.
_ALONG: dict[str, tuple[str, int | None]] = {
    **dict.fromkeys(_names("softmax log_softmax layernorm pick"), ("axis", -1)),
    **dict.fromkeys(_names("sum mean max min prod norm argmax argmin"), ("axis", None)),
    **dict.fromkeys(_names("slice_axis expand_dims squeeze"), ("axis", None)),
    **dict.fromkeys(_names("slicechannel split"), ("axis", 1)),
    **dict.fromkeys(_names("flip reverse cumsum"), ("axis", None)),
    **dict.fromkeys(_names("sort argsort topk"), ("axis", -1)),
    "concat": ("dim", 1),
    "stack": ("axis", 0),
}


def _flag(node: Node, name: str, default: bool = False) -> bool:
    return _arguments.flag(node.attrs.get(name, default))


def _axes(node: Node, name: str, default: int | None, ndim: int) -> list[int]:
    text = node.attrs.get(name, str(default))
    return [] if text == "None" else [axis % ndim for axis in _arguments.integers(text)]


def _reshaped(layout: Layout, before: Shape, after: Shape, samples: int) -> Layout:
    outer = math.prod(before[: layout.axis]) * layout.outer
    for axis, extent in enumerate(after):
        leading = math.prod(after[:axis])
        if outer % leading == 0 and leading * extent % (outer * samples) == 0:
            return layout._replace(axis=axis, outer=outer // leading)
    return MIXED


def _axis_after(node: Node, op: str, axis: int, ndim: int, result_ndim: int) -> int | None:
    """Where an input's batch axis goes, or None unless the operator keeps samples apart."""
    if op in _ELEMENTWISE or op.endswith("_scalar") or op.startswith(("elemwise_", "broadcast_")):
        return axis + result_ndim - ndim
    if op == "transpose":
        return (_axes(node, "axes", None, ndim) or [*reversed(range(ndim))]).index(axis)
    if op in ("swapaxis", "swapaxes"):
        first, second = _axes(node, "dim1", 0, ndim) + _axes(node, "dim2", 0, ndim)
        return {first: second, second: first}.get(axis, axis)
    if op in _ALONG and not _flag(node, "exclude"):
        along = _axes(node, *_ALONG[op], max(ndim, result_ndim))
        if result_ndim > ndim:
            return axis + (along[0] <= axis)
        if not along or axis in along:
            return MIXED.axis
        return axis - sum(own < axis for own in along) * (result_ndim < ndim)
    if op in ("sequencelast", "sequencemask", "sequencereverse"):
        batch_axis = 1 - int(node.attrs.get("axis", 0))
        if ndim > 1 and axis != batch_axis:
            return MIXED.axis
        return 0 if op == "sequencelast" else batch_axis
    if op == "slice" and "-" not in node.attrs.get("step", ""):
        return axis
    if op == "fullyconnected" and not _flag(node, "flatten", True):
        return axis if axis < ndim - 1 else MIXED.axis
    if op in _BY_ROW or op == "batch_dot" or node.op in LOSS_LAYERS:
        is_summed = op == "dot" and (ndim == 1 or _flag(node, "transpose_a"))
        return MIXED.axis if is_summed else 0 if axis == 0 else None
    return axis if op in _LOOKUPS or (op == "rnn" and axis == 1) else None


def _follow(node: Node, inputs: Mapping[int, Operand], shape: Shape, samples: int) -> Layout:
    """The layout of a result, from those of the inputs that have samples."""
    op, operands = node.op.lower().lstrip("_"), list(inputs.values())
    if 0 in shape or any(layout == MIXED for layout, _ in operands):
        return MIXED
    if (op in _BY_ROW or op in _LOOKUPS) and list(inputs) != [0]:
        return MIXED
    first, before = operands[0]
    if op in ("reshape", "flatten"):
        return _reshaped(first, before, shape, samples)
    if op == "concat" and _axes(node, "dim", 1, len(shape)) == [first.axis]:
        is_regular = operands == [operands[0]] * len(node.inputs)
        return first._replace(outer=first.outer * len(operands)) if is_regular else MIXED
    found, is_separate = set(), True
    for layout, own in operands:
        axis = _axis_after(node, op, layout.axis, len(own), len(shape))
        is_separate = is_separate and layout.is_separate and axis is not None
        if axis is None:  # A guess, for the graphs that cannot be run again without the padding.
            axis = layout.axis if layout.axis == 0 or len(own) == len(shape) else MIXED.axis
        if not 0 <= axis < len(shape) or shape[axis] != own[layout.axis]:
            return MIXED
        found.add((axis, layout.outer))
    return Layout(*found.pop(), is_separate) if len(found) == 1 else MIXED


class Trace:
    """The layouts of a graph's arrays. Those that do not depend on the batch have none."""

    def __init__(
        self,
        nodes: Sequence[Node],
        shapes: Mapping[Entry, Shape | None],
        inputs: Mapping[str, Layout],
        samples: int,
    ) -> None:
        self._nodes, self._shapes, self._samples = nodes, shapes, samples
        self.layouts: dict[Entry, Layout] = {}
        for node in nodes:
            if not node.call and node.name in inputs:
                self.layouts[node, 0] = inputs[node.name]
            read = node.inputs[:1] if node.op in LOSS_LAYERS else node.inputs
            operands = {
                i: (self.layouts[entry], shapes[entry] or ())
                for i, entry in enumerate(read)
                if entry in self.layouts
            }
            for entry in node.entries() if operands else ():
                shape = shapes[entry]
                is_known = shape and samples and -1 not in shape
                self.layouts[entry] = (
                    _follow(node, operands, shape or (), samples) if is_known else MIXED
                )

    def can_split(self, heads: Sequence[Entry]) -> bool:
        """Whether parts of the batch give the outputs, and sum to the gradients, of the whole."""
        for node in self._nodes:
            if node.attrs.get("normalization", "null") != "null":
                return False
            if node.op in LOSS_LAYERS:
                data, label = map(self.layouts.get, node.inputs)
                if label not in (None, data):
                    return False
        return all(self.layouts.get(head, MIXED).is_separate for head in heads)

    def scales_to(self, shapes: Mapping[Entry, Shape | None], samples: int) -> bool:
        """Whether `shapes` are those of another batch size. A reshape may have fixed the size."""
        for entry, layout in self.layouts.items():
            if layout != MIXED:
                expected = list(self._shapes[entry] or ())
                expected[layout.axis] = expected[layout.axis] // self._samples * samples
                if tuple(expected) != shapes[entry]:
                    is_bad_guess = not layout.is_separate and entry[0].op.lower() != "reshape"
                    return is_bad_guess
        return True


def _unfolded(array: NDArray, layout: Layout) -> NDArray:
    shape, axis = array.shape, layout.axis
    return array.reshape((*shape[:axis], layout.outer, -1, *shape[axis + 1 :]))


def _folded(array: NDArray, layout: Layout) -> NDArray:
    return array.reshape((*array.shape[: layout.axis], -1, *array.shape[layout.axis + 2 :]))


def cut(array: Any, layout: Layout | None, part: slice, samples: int) -> Any:
    """A `part` of the `samples` that an NDArray or a NumPy array holds."""
    if layout is None or (part.start, part.stop) == (0, samples):
        return array
    if layout.outer > 1:
        inner = Layout(layout.axis + 1)
        return _folded(cut(_unfolded(array, layout), inner, part, samples), layout)
    each = array.shape[layout.axis] // samples
    begin, end = part.start * each, part.stop * each
    if not isinstance(array, NDArray):
        return array[(slice(None),) * layout.axis + (slice(begin, end),)]
    if array.stype == "csr" and layout.axis == 0:
        return array[begin:end]
    return nd.slice_axis(array, axis=layout.axis, begin=begin, end=end)


def join(parts: Sequence[NDArray], layout: Layout | None) -> NDArray:
    """Undoes `cut`, on the first part's device. Without a known layout it uses the first axis."""
    if len(parts) == 1:
        return parts[0]
    layout = Layout(0) if layout is None or layout == MIXED else layout
    parts = [part.as_in_context(parts[0].context) for part in parts]
    if layout.outer == 1:
        return nd.concat(*parts, dim=layout.axis)
    return _folded(nd.concat(*(_unfolded(x, layout) for x in parts), dim=layout.axis + 1), layout)
