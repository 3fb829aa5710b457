"""The names that MXNet gives operators in its files and in its `_internal` modules."""

from widend._native._operator import Operator
from widend._registry import OPS

_RENAMED = {
    "broadcast_axes": "broadcast_axis",
    "cast": "Cast",
    "concat": "Concat",
    "cumsum": "_np_cumsum",
    "flatten": "Flatten",
    "flip": "reverse",
    "identity": "_copy",
    "pad": "Pad",
    "reshape": "Reshape",
    "split": "SliceChannel",
    "stop_gradient": "BlockGrad",
    "swapaxes": "SwapAxis",
}
_HIDDEN_PREFIXES = ("random_", "sample_", "shuffle", "ravel_multi", "unravel_", "eye", "linspace")
# widend's other private operators trust their callers, so no file may name them.
_PRIVATE = ("_square_sum", "_sample_unique_zipfian")


def file_name(op: Operator) -> str:
    names = op._declaration()[0]
    if renamed := next((_RENAMED[name] for name in names if name in _RENAMED), None):
        return renamed
    name = next((name for name in names if name.startswith("random_")), names[0])
    return (
        f"_{name.replace('.', '_')}" if "." in name or name.startswith(_HIDDEN_PREFIXES) else name
    )


OPERATORS = {
    file_name(op): op
    for name, op in OPS.items()
    if not op._declaration()[0][0].startswith("_") or name in _PRIVATE
}

# The operator behind each of two arrays, and behind each of an array and a number. The flag says
# whether the number is the left operand.
BINARY: dict[str, Operator] = {}
WITH_NUMBER: dict[str, tuple[Operator, bool]] = {}

ALIASES = {
    alias: name
    for name, op in OPERATORS.items()
    for path in op._declaration()[0]
    for alias in (path, f"_{path.replace('.', '_')}" if "." in path else path)
    if alias != name
} | {
    "CuDNNBatchNorm": "BatchNorm",
    "_CrossDeviceCopy": "_copy",
    "_copyto": "_copy",
    "_add": "elemwise_add",
    "_grad_add": "elemwise_add",
    "_sub": "elemwise_sub",
    "_crop_assign": "_slice_assign",
    "_crop_assign_scalar": "_slice_assign_scalar",
}

_ARITHMETIC = {"plus": "add", "minus": "sub", "mul": "mul", "div": "div"}
_OTHERS = "mod power maximum minimum hypot equal not_equal greater greater_equal lesser "
_OTHERS += "lesser_equal logical_and logical_or logical_xor"
for _short in (*_ARITHMETIC, *_OTHERS.split()):
    _op = OPS[f"broadcast_{_ARITHMETIC.get(_short, _short)}"]
    _name = f"elemwise_{_ARITHMETIC[_short]}" if _short in _ARITHMETIC else f"_{_short}"
    _camel = _short.title().replace("_", "")
    BINARY[_name], WITH_NUMBER[f"_{_short}_scalar"] = _op, (_op, False)
    ALIASES |= {f"_{_short.title()}": _name, f"_{_camel}Scalar": f"_{_short}_scalar"}
    if _short in _ARITHMETIC:
        ALIASES[f"_{_short}"] = _name
    if _short in ("minus", "div", "mod", "power"):
        WITH_NUMBER[f"_r{_short}_scalar"] = (_op, True)
        ALIASES[f"_R{_camel}Scalar"] = f"_r{_short}_scalar"
