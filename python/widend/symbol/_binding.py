"""Inference and binding, from the arguments that `Symbol`'s methods take."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend import _arguments, _errors
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._graph import specs
from widend._graph.executor import Executor, zeros_of
from widend._graph.program import Goal, Inferred, Program
from widend._graph.specs import Spec
from widend.context import Context
from widend.nd import NDArray


def _by_name(
    op: str, program: Program, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    if args and kwargs:
        raise MXValueError(f"{op}: give the arguments in order or by name, but not both ways")
    if len(args) > len(program.arguments):
        raise MXValueError(
            f"{op}: the symbol has {len(program.arguments)} arguments, not {len(args)}"
        )
    for name in kwargs.keys() - program.variables.keys():
        raise MXValueError(
            f"{op}: the symbol has no argument `{name}`; it takes {', '.join(program.arguments)}"
        )
    return dict(zip(program.arguments, args, strict=False)) | kwargs


def _spec(op: str, program: Program, name: str, shape: Any, dtype: Any, stype: Any) -> Spec:
    with error_prefix(f"{op}: the shape of `{name}`"):
        extents = specs.parse_shape(shape)
    with error_prefix(f"{op}: the dtype of `{name}`"):
        code = None if dtype is None else _arguments.dtype(dtype)
    if stype is None:
        return Spec(extents, code, program.declared(name).stype)
    with error_prefix(f"{op}: the storage type of `{name}`"):
        return Spec(extents, code, _arguments.choice(stype, _arguments.STYPES))


def _listed(program: Program, found: Inferred, show: Callable[[Spec], Any]) -> Any:
    arguments = [show(found.variables[name]) for name in program.arguments]
    auxiliary = [show(found.variables[name]) for name in program.auxiliary]
    return arguments, [*map(show, found.outputs)], auxiliary


def _open_shapes(found: Inferred) -> str:
    unknown = [
        f"{name or repr(name)} {specs.shown_shape(spec.shape) or ''}".strip()
        for name, spec in found.variables.items()
        if not spec.has_whole_shape
    ]
    return ", ".join(unknown[:10]) + ", ..." * (len(unknown) > 10)


def infer_shape(program: Program, is_partial: bool, args: Any, kwargs: dict[str, Any]) -> Any:
    op = "infer_shape"
    given = _by_name(op, program, args, kwargs)
    known = {name: _spec(op, program, name, shape, None, None) for name, shape in given.items()}
    found = program.infer(known, Goal.SHAPES)
    if not is_partial and (unknown := _open_shapes(found)):
        _errors.warn(f"{op}: nothing decides the shapes of {unknown}; give them", UserWarning)
        return None, None, None
    return _listed(program, found, lambda spec: specs.shown_shape(spec.shape))


def infer_type(program: Program, is_partial: bool, args: Any, kwargs: dict[str, Any]) -> Any:
    op = "infer_type"
    given = _by_name(op, program, args, kwargs)
    known = {name: _spec(op, program, name, None, dtype, None) for name, dtype in given.items()}
    found = program.infer(known, Goal.DTYPES_TOO)
    unknown = [name for name, spec in found.variables.items() if spec.dtype is None]
    if not is_partial and unknown:
        _errors.warn(f"{op}: nothing decides the dtypes of {', '.join(unknown[:10])}", UserWarning)
        return None, None, None
    return _listed(program, found, lambda spec: specs.shown_dtype(spec.dtype))


def _named(what: str, given: Any, names: list[str]) -> dict[str, Any]:
    """From a list in the order of `names`, or from a dict, which may have others too."""
    if isinstance(given, Mapping):
        return {name: given[name] for name in names if name in given}
    if not isinstance(given, (list, tuple)):
        raise MXTypeError(f"bind: `{what}` must be a list or a dict, not {type(given).__name__}")
    if len(given) != len(names):
        raise MXValueError(
            f"bind: `{what}` has {len(given)} entries, but must have one for each of {names}"
        )
    return dict(zip(names, given, strict=True))


def _arrays(what: str, given: Any, names: list[str], are_needed: bool) -> dict[str, NDArray]:
    found = _named(what, {} if given is None else given, names)
    found = {name: array for name, array in found.items() if array is not None}
    if are_needed and (missing := [name for name in names if name not in found]):
        raise MXValueError(f"bind: `{what}` lacks {', '.join(missing)}")
    for name, array in found.items():
        if not isinstance(array, NDArray):
            raise MXTypeError(
                f"bind: `{what}` has a {type(array).__name__} for {name!r}, not an NDArray"
            )
    return found


def _requests(grad_req: Any, names: list[str]) -> dict[str, str]:
    is_one = isinstance(grad_req, str)
    given = dict.fromkeys(names, grad_req) if is_one else _named("grad_req", grad_req, names)
    with error_prefix("bind: `grad_req`"):
        for req in [grad_req] if is_one else given.values():
            _arguments.choice(req, _arguments.GRAD_REQS)
    return {name: given.get(name, "null") for name in names}


def _context(ctx: Any) -> Context:
    if not isinstance(ctx, Context):
        raise MXTypeError(f"bind: `ctx` must be a context such as mx.cpu(), not {ctx!r}")
    return ctx


def bind(
    symbol: Any,
    ctx: Context,
    args: Any,
    args_grad: Any,
    grad_req: Any,
    aux_states: Any,
    groups: Any,
) -> Executor:
    program = Program(symbol._heads, groups, _context(ctx))
    arrays = _arrays("args", args, program.arguments, True)
    arrays |= _arrays("aux_states", aux_states, program.auxiliary, True)
    grads = _arrays("args_grad", args_grad, program.arguments, False)
    reqs = _requests(grad_req, program.arguments)
    for name, array in arrays.items():
        here, there = array.context, program.context_of(name) or ctx
        if not groups and here != there and "gpu" in (here.device_type, there.device_type):
            raise MXValueError(f"bind: {name!r} is on {here}, but the executor is on {there}")
        grad = grads.get(name)
        if grad is not None and reqs[name] != "null" and Spec.of(grad)[:2] != Spec.of(array)[:2]:
            raise MXValueError(
                f"bind: {name!r} is {array.dtype.__name__} {array.shape}, but its gradient is "
                f"{grad.dtype.__name__} {grad.shape}"
            )
    gradients = {name: (grads.get(name), req) for name, req in reqs.items()}
    return Executor._of(symbol, program, ctx, arrays, gradients)


def simple_bind(
    symbol: Any,
    ctx: Context,
    grad_req: Any,
    given: tuple[Mapping[str, Any], Mapping[str, Any], Mapping[str, Any]],
    groups: Any,
    shared: tuple[Sequence[str], Executor | None, dict[str, NDArray] | None],
) -> Executor:
    """`given` has shapes, dtypes and storage types, and `shared` what other executors lend."""
    program = Program(symbol._heads, groups, _context(ctx))
    reqs = _requests(grad_req, program.arguments)
    known = {
        name: _spec("simple_bind", program, name, *(own.get(name) for own in given))
        for name in program.variables
    }
    found = program.infer(known, Goal.WITH_DEFAULTS)
    if unknown := _open_shapes(found):
        raise MXValueError(f"simple_bind: nothing decides the shapes of {unknown}; give them")
    names, lender, buffer = shared
    lent = (lender.arg_dict | lender.aux_dict, lender.grad_dict) if lender else ({}, {})

    def array_for(name: str, spec: Spec, is_gradient: bool) -> NDArray:
        is_shared = name in names or name not in reqs
        if (array := lent[is_gradient].get(name) if is_shared else None) is not None:
            if Spec.of(array)[:2] != spec[:2]:
                raise MXValueError(
                    f"simple_bind: {name!r} has shape {spec.shape} here, but `shared_exec` has "
                    f"{array.dtype.__name__} {array.shape}"
                )
            return array
        kept, key = {} if buffer is None or is_shared else buffer, "grad of " * is_gradient + name
        if key not in kept or Spec.of(kept[key]) != spec:
            kept[key] = zeros_of(spec, program.context_of(name) or ctx)
        return kept[key]

    def gradient_for(name: str) -> NDArray | None:
        spec = found.variables[name]._replace(stype=int(name in found.sparse_gradients))
        return None if reqs[name] == "null" else array_for(name, spec, True)

    arrays = {name: array_for(name, spec, False) for name, spec in found.variables.items()}
    gradients = {name: (gradient_for(name), req) for name, req in reqs.items()}
    return Executor._of(symbol, program, ctx, arrays, gradients)
