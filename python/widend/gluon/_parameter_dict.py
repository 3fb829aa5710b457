"""Parameters by name."""

import inspect
from collections import OrderedDict
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from widend import _arguments, _parameter_files, nd
from widend._arguments import Path
from widend._errors import MXAssertionError, MXKeyError, MXValueError
from widend.context import Context
from widend.gluon import _loading
from widend.gluon._parameter import DEFAULT_INIT, Constant, Contexts, Parameter, context_list
from widend.nd import NDArray

_SETTINGS = frozenset(inspect.signature(Parameter).parameters)


def _agree(key: str, own: Any, given: Any) -> bool:
    if key == "dtype":
        return _arguments.dtype(own) == _arguments.dtype(given)
    if key == "init" and type(own) is type(given) and hasattr(own, "dumps"):
        return own is given or own.dumps() == given.dumps()
    return bool(own == given)


class ParameterDict:
    """Parameters by their whole names, in order. `get` puts `prefix` before a name.

    `get` looks for one in the ParameterDict `shared` before it makes a new one.
    """

    __module__ = "widend.gluon.parameter"

    def __init__(self, prefix: str = "", shared: "ParameterDict | None" = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: OrderedDict[str, Parameter] = OrderedDict()

    def __repr__(self) -> str:
        lines = "\n".join(f"  {parameter!r}" for parameter in self.values())
        return f"{self._prefix + ' ' * bool(self._prefix)}(\n{lines}\n)"

    def __getitem__(self, key: str) -> Parameter:
        return self._params[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, key: object) -> bool:
        return key in self._params

    def items(self) -> ItemsView[str, Parameter]:
        """Returns the names with their parameters."""
        return self._params.items()

    def keys(self) -> KeysView[str]:
        """Returns the names."""
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        """Returns the parameters."""
        return self._params.values()

    @property
    def prefix(self) -> str:
        """What `get` puts before each name."""
        return self._prefix

    def _find(self, name: str) -> Parameter | None:
        shared = self._shared._params if self._shared else {}
        return self._params.get(name) or shared.get(name)

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """Returns the parameter `name`, which it makes from `Parameter`'s keywords if need be.

        One that exists takes the settings that it lacks, and must agree with the others.
        """
        name = self._prefix + name
        found = self._find(name)
        if found is None:
            return self._params.setdefault(name, Parameter(name, **kwargs))
        shape = kwargs.pop("shape", None)
        missing = {}
        for key, given in kwargs.items():
            own = getattr(found, key, None)
            if own is None and (hasattr(found, key) or key not in _SETTINGS):
                missing[key] = given
            elif own is not None and given is not None and not _agree(key, own, given):
                raise MXAssertionError(f"get: Parameter {name!r} has {key} {own!r}, not {given!r}")
        found.shape = shape
        for key, given in missing.items():
            if given is not None:
                setattr(found, key, given)
        return self._params.setdefault(name, found)

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        """Returns the constant `name`, which it makes from `value` if need be."""
        name = self._prefix + name
        found = self._find(name)
        if found is None and value is None:
            raise MXKeyError(f"get_constant: there is no {name!r}; give its `value`")
        if found is None:
            found = Constant(name, value)
        elif value is not None and not (
            isinstance(found, Constant)
            and np.array_equal(
                found.value.asnumpy(), nd.array(value, dtype=found.value.dtype).asnumpy()
            )
        ):
            raise MXAssertionError(f"get_constant: {name!r} exists, and is not this constant")
        return self._params.setdefault(name, found)

    def update(self, other: "ParameterDict | Mapping[str, Parameter]") -> None:
        """Adds the parameters of `other`."""
        for name, parameter in other.items():
            if self._params.get(name, parameter) is not parameter:
                raise MXAssertionError(
                    f"two parameters are called {name!r}; give their blocks different prefixes"
                )
        self._params.update(other.items())

    def initialize(
        self,
        init: Any = DEFAULT_INIT,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Fills the parameters on the devices `ctx`, by their own initializers or else by `init`.

        Those that have values keep them, unless `force_reinit`. With `verbose`, each is logged.
        """
        if verbose:
            init = (DEFAULT_INIT.__class__() if init is DEFAULT_INIT else init).set_verbosity(True)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        """Sets all gradients to zero."""
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        """Moves all parameters to the devices `ctx`."""
        contexts = context_list(ctx)
        for name, parameter in self.items():
            if not (parameter._data or parameter._deferred_init):
                raise MXValueError(f"reset_ctx: Parameter {name!r} has not been initialized")
        for parameter in self.values():
            parameter.reset_ctx(contexts)

    def list_ctx(self) -> list[Context]:
        """Returns each device that a parameter is on."""
        return [*dict.fromkeys(ctx for own in self.values() for ctx in own.list_ctx())]

    def setattr(self, name: str, value: Any) -> None:
        """Sets each parameter's attribute `name`, such as 'grad_req' or 'lr_mult', to `value`."""
        for parameter in self.values():
            setattr(parameter, name, value)

    def _without(self, prefix: str) -> dict[str, Parameter]:
        for name in self:
            if not name.startswith(prefix):
                raise MXAssertionError(
                    f"the name of Parameter {name!r} does not start with {prefix!r}; make its "
                    "block inside `with self.name_scope()`, or use save_parameters"
                )
        return {name.removeprefix(prefix): parameter for name, parameter in self.items()}

    def save(self, filename: Path, strip_prefix: str = "") -> None:
        """Writes the parameters to `filename`, by their names less `strip_prefix`."""
        _loading.save(filename, self._without(strip_prefix))

    def load(
        self,
        filename: Path,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Loads the parameters by name from `filename`, which `save` or `export` wrote.

        `restore_prefix` goes before the file's names. `ctx`, `allow_missing`, `ignore_extra`,
        `cast_dtype` and `dtype_source` are those of `Block.load_parameters`.
        """
        options = _loading.Options(ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
        arrays = _loading.by_name(_parameter_files.load(filename), filename)
        _loading.load(self._without(restore_prefix), arrays, filename, options, takes=True)

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: Path | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Like `load`, from the arrays in `param_dict`. Errors say that they are from `filename`.

        `ctx`, `allow_missing`, `ignore_extra`, `restore_prefix`, `cast_dtype` and `dtype_source`
        are those of `load`.
        """
        options = _loading.Options(ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
        source = filename or "`param_dict`"
        arrays = _loading.by_name(param_dict, source)
        _loading.load(self._without(restore_prefix), arrays, source, options, takes=False)
