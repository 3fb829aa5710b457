"""The definitions of the registry's operators, and of MXNet's variants of them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from widend import _arguments, _dtypes, _mxnet_names
from widend._errors import error_prefix
from widend._graph import specs
from widend._graph.definition import Definition, Params, adder, numbered_outputs
from widend._graph.nodes import Call, Site
from widend._native._operator import Operator
from widend._registry import OPS

ONE = ("output",)
_STATISTICS = ("output", "mean", "var")
_OUTPUT_NAMES: dict[str, Sequence[str]] = {
    "BatchNorm": _STATISTICS,
    "BatchNorm_v1": _STATISTICS,
    "_contrib_BatchNormWithReLU": _STATISTICS,
    "_contrib_SyncBatchNorm": _STATISTICS,
    "LayerNorm": ("output", "mean", "std"),
    "GroupNorm": ("output", "mean", "std"),
    "_contrib_MultiBoxTarget": ("loc_target", "loc_mask", "cls_target"),
    "_contrib_Proposal": ("output", "score"),
    "_contrib_MultiProposal": ("output", "score"),
    "_contrib_hawkesll": ("output", "out_state"),
    "RNN": ("output", "state_output", "statecell_output"),
    "make_loss": ("loss",),
}
# Even a lone result of these is numbered.
_NUMBERED = ("SliceChannel", "CTCLoss", "sort", "_contrib_box_nms", "_linalg_det")


def _param_names(op: Operator) -> list[str]:
    return [name for name, *_ in op._params()]


def _plain(name: str, op: Operator) -> Definition:
    def make(params: Params, _: Any) -> Call:
        bound = op._with({key: value for key, value in params.items() if key != "ctx"})
        count = bound.output_count
        is_numbered = count != 1 or name in _NUMBERED
        outputs = _OUTPUT_NAMES.get(name) or (numbered_outputs(count) if is_numbered else ONE)
        return Call(
            None if op._is_variadic() else [own for own, _ in bound.inputs],
            outputs[:count],
            adder(bound, presumes_one_shape=name == "add_n"),
            [i for i, (_, is_auxiliary) in enumerate(bound.inputs) if is_auxiliary],
        )

    inputs = None if op._is_variadic() else [own for own, _ in op._inputs()]
    return Definition(name, inputs, _param_names(op), make, op)


def _binary(name: str, op: Operator) -> Definition:
    call = Call(("lhs", "rhs"), ONE, adder(op._with({}), presumes_one_shape=True))
    return Definition(name, call.inputs, (), lambda *_: call, OPS.get(name))


def _with_number(name: str, op: Operator, number_is_first: bool) -> Definition:
    bound = op._with({})

    def make(params: Params, _: Any) -> Call:
        with error_prefix(f"{name}: `scalar`"):
            number = _arguments.exact_number(params.get("scalar", 1))
            if _arguments.flag(params.get("is_int", False)) and number % 1 == 0:
                number = int(number)
        return Call(("data",), ONE, adder(bound, number=number, number_is_first=number_is_first))

    return Definition(name, ("data",), ("scalar", "is_int"), make)


def _creation(name: str, op: Operator, names: Sequence[str], **fixed: Any) -> Definition:
    """An operator without inputs, whose shape may be left for its uses to decide."""

    def make(params: Params, _: Any) -> Call:
        own: dict[str, Any] = {"val" if key == "value" else key: v for key, v in params.items()}
        own = {key: value for key, value in own.items() if key != "ctx"} | fixed
        with error_prefix(f"{name}: `shape`"):
            shape = specs.parse_shape(own.pop("shape", None))
        with error_prefix(f"{name}: `dtype`"):
            dtype = specs.parse_dtype(own.pop("dtype", ""))
        if dtype is None and name != "_zeros_without_dtype":
            dtype = _dtypes.CODES["int32" if name == "_random_randint" else "float32"]
        result = specs.Spec(shape, dtype)
        if not result.has_whole_shape or dtype is None:
            return Call((), ONE, adder(op._with(own), result=result))
        own |= {"shape": shape, "dtype": _dtypes.NAMES[dtype]}
        if name == "_zeros":  # These take no memory until they are written.
            del own["val"]
            return Call((), ONE, adder(OPS[name]._with(own)))
        return Call((), ONE, adder(op._with(own)))

    return Definition(name, (), names, make, None if op is OPS["_full"] else op)


def _arange(params: Params, _: Any) -> Call:
    own = {key: value for key, value in params.items() if key not in ("ctx", "infer_range")}
    own.setdefault("dtype", "float32")
    if own.get("stop", "None") != "None":
        return Call((), ONE, adder(OPS["_arange"]._with(own)))
    with error_prefix("arange: `infer_range`"):
        if not _arguments.flag(params.get("infer_range", False)):
            own |= {"start": "0", "stop": own.get("start", "None")}
            return Call((), ONE, adder(OPS["_arange"]._with(own)))
    with error_prefix("arange: `dtype`"):
        result = specs.Spec((-1,), specs.parse_dtype(own.pop("dtype")))
    own.pop("stop", None)
    blank = adder(OPS["_full"]._with({"val": 0}), result=result)
    like = adder(OPS["contrib.arange_like"]._with(own))
    return Call((), ONE, lambda site, _: like(site, [*blank(site, [])]))


def _split_v2(params: Params, _: Any) -> Call:
    with error_prefix("split_v2: its parameters"):
        axis, sections = (
            _arguments.integer(params.get(*x)) for x in (("axis", 1), ("sections", 0))
        )
        squeezes = _arguments.flag(params.get("squeeze_axis", False))
        starts = [*map(_arguments.integer, _arguments.numbers(params.get("indices", ())))]
    if sections or not starts:
        split = OPS["split"]._with(
            {"num_outputs": sections, "axis": axis, "squeeze_axis": squeezes}
        )
        return Call(("data",), numbered_outputs(sections), adder(split))
    squeeze = adder(OPS["squeeze"]._with({"axis": axis}))
    parts = [
        adder(OPS["slice_axis"]._with({"axis": axis, "begin": begin, "end": end}))
        for begin, end in pairwise([*starts, None])
    ]

    def add(site: Site, inputs: list[int]) -> list[int]:
        slices = [part(site, inputs)[0] for part in parts]
        return [squeeze(site, [own])[0] for own in slices] if squeezes else slices

    return Call(("data",), numbered_outputs(len(parts)), add)


def _renamed(definition: Definition, name: str) -> Definition:
    return dataclasses.replace(definition, name=name, op=None)


def _with_weight(make: Callable[..., Call]) -> Callable[..., Call]:
    """Bilinear upsampling has named inputs, so that it gets a weight of its own."""

    def own(params: Params, subgraphs: Any) -> Call:
        if params.get("sample_type") != "bilinear":
            return make(params, subgraphs)
        call = make({key: value for key, value in params.items() if key != "num_args"}, subgraphs)
        return dataclasses.replace(call, inputs=("data", "weight"))

    return own


def definitions() -> Iterator[Definition]:
    """A later one replaces an earlier one of the same name."""
    for name, op in _mxnet_names.OPERATORS.items():
        if not op._inputs() and "shape" in _param_names(op) and name.startswith("_random"):
            yield _creation(name, op, _param_names(op))
            continue
        plain = _plain(name, op)
        yield (
            dataclasses.replace(plain, make=_with_weight(plain.make))
            if name == "UpSampling"
            else plain
        )
    yield from (_binary(name, op) for name, op in _mxnet_names.BINARY.items())
    yield from (_with_number(name, *rule) for name, rule in _mxnet_names.WITH_NUMBER.items())
    usual = ("shape", "ctx", "dtype")
    yield _creation("_zeros", OPS["_full"], usual, val=0)
    yield _creation("_zeros_without_dtype", OPS["_full"], usual, val=0)
    yield _creation("_ones", OPS["_full"], usual, val=1)
    yield _creation("_full", OPS["_full"], (*usual, "value"))
    steps = ("start", "stop", "step", "repeat", "infer_range", "ctx", "dtype")
    yield Definition("_arange", (), steps, _arange)
    yield Definition(
        "_split_v2", ("data",), ("indices", "axis", "squeeze_axis", "sections"), _split_v2
    )
    yield _renamed(_plain("Concat", OPS["concat"]), "_rnn_param_concat")
