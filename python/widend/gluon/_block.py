"""The base class of all layers and networks."""

import contextlib
import os
import re
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from widend import _parameter_files
from widend._arguments import Path
from widend._errors import MXTypeError, MXValueError, warn
from widend._graph import tracing
from widend.gluon import _children, _hooks, _loading, _naming, _structure_file, _summary
from widend.gluon._parameter import DEFAULT_INIT, Constant, Contexts, Parameter
from widend.gluon._parameter_dict import ParameterDict
from widend.name import NameManager

if TYPE_CHECKING:
    from typing_extensions import Self


def listing(name: str, children: Mapping[str, Any]) -> str:
    """The repr of a block that is only its children."""
    lines = "\n".join(f"({key}): {child!r}" for key, child in children.items())
    return f"{name}(\n{textwrap.indent(lines, '  ', lambda _: True)}\n)"


class Block:
    """A layer or a network. A subclass makes its parts in `__init__`, and defines `forward`.

    Blocks and parameters that are assigned to its attributes become its own.

    Parameters
    ----------
    prefix
        The start of its parameters' names. By default it is the class's name and a number.
    params
        Another block's parameters, which this one shares.
    """

    __module__ = "widend.gluon.block"
    _is_container = False  # Whether it only chains its children, and `summary` leaves it out.

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        if not isinstance(prefix, str | None) or not isinstance(params, ParameterDict | None):
            raise MXTypeError(
                f"{type(self).__name__}: takes a string as `prefix` and a ParameterDict as "
                f"`params`, not {type(prefix).__name__} and {type(params).__name__}"
            )
        self._empty_prefix = prefix == ""
        self._prefix, self._params = _naming.prefix_and_params(prefix, params, self._alias())
        self._name = self._prefix.removesuffix("_")
        self._child_names = NameManager()
        self._children: OrderedDict[str, Any] = OrderedDict()
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: _hooks.Hooks = {}
        self._forward_pre_hooks: _hooks.Hooks = {}

    def _alias(self) -> str:
        return type(self).__name__.lower()

    def __repr__(self) -> str:
        blocks = {key: value for key, value in vars(self).items() if isinstance(value, Block)}
        return listing(type(self).__name__, blocks)

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        old = own.get(name)
        for kind in (Block, Parameter):
            if isinstance(old, kind) and not isinstance(value, kind):
                raise MXTypeError(
                    f"{self.name}: `{name}` is a {kind.__name__}, and cannot become "
                    f"{type(value).__name__}"
                )
        if isinstance(value, (Block, Parameter)) and "_children" not in own:
            raise MXTypeError(
                f"{type(self).__name__}: call super().__init__() before assigning `{name}`"
            )
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
            if old is not None and old not in self._reg_params.values():
                self._params._params.pop(old.name, None)
        super().__setattr__(name, value)

    # ---- Its parts ----

    @property
    def prefix(self) -> str:
        """The start of the names that are made in its scope."""
        return self._prefix

    @property
    def name(self) -> str:
        """Its prefix, less the last underscore."""
        return self._name

    @property
    def params(self) -> ParameterDict:
        """Its own parameters, without its children's."""
        return self._params

    def name_scope(self) -> contextlib.AbstractContextManager[None]:
        """Inside `with`, new blocks and symbols get names that start with its prefix."""
        return _naming.scope_of(self)

    def register_child(self, block: "Block", name: str | None = None) -> None:
        """Makes `block` its child, under the key `name` or else the next number."""
        if not isinstance(block, Block):
            raise MXTypeError(f"{self.name}: a child must be a Block, not {type(block).__name__}")
        if name is None:
            number = len(self._children)
            while str(number) in self._children:
                number += 1
            name = str(number)
        self._children[name] = block

    def _for_each_child(self, visit: Callable[[str, Any], object]) -> None:
        _children.for_each(self, Block, visit)

    def _own_parameters(self) -> dict[str, Parameter]:
        """With those that were made apart from `params`, and then assigned."""
        listed = set(self._params.values())
        assigned = {own.name: own for own in self._reg_params.values() if own not in listed}
        return dict(self._params.items()) | assigned

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Returns its and its descendants' parameters, or those whose names match `select`."""
        try:
            pattern = re.compile(select or "")
        except re.error as error:
            raise MXValueError(f"collect_params: `select` is no pattern: {error}") from None
        found = ParameterDict(self._params.prefix)
        found.update({k: own for k, own in self._own_parameters().items() if pattern.match(k)})

        def add(name: str, child: Block) -> None:
            own = child.collect_params(select=select)
            found.update(own)
            if name not in self._children and own.keys():
                warn(
                    f"{type(self).__name__}.{name} is in a plain container. It is trained and "
                    "saved with the rest, though MXNet would leave it out",
                    UserWarning,
                )

        self._for_each_child(add)
        return found

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """By their paths of attributes."""
        prefix += "." * bool(prefix)
        found = {prefix + key: own for key, own in self._reg_params.items()}
        assigned = set(found.values())
        for name, own in self._params.items():
            if own not in assigned and not isinstance(own, Constant):
                found.setdefault(prefix + name.removeprefix(self._params.prefix), own)
        self._for_each_child(
            lambda name, child: found.update(child._collect_params_with_prefix(prefix + name))
        )
        return found

    def apply(self, fn: Callable[[Any], object]) -> "Self":
        """Calls `fn` on each descendant, children first, and on itself. Returns itself."""
        self._for_each_child(lambda _, child: child.apply(fn))
        fn(self)
        return self

    def initialize(
        self,
        init: Any = DEFAULT_INIT,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Fills all parameters on the devices `ctx`, by their own initializers or else by `init`.

        Those that have values keep them, unless `force_reinit`. With `verbose`, each is logged.
        """
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Has its hybrid descendants run as graphs, or with `active` false no longer."""
        self._for_each_child(lambda _, child: child.hybridize(active, **kwargs))

    def cast(self, dtype: Any) -> None:
        """Converts all its parameters to `dtype`."""
        self._for_each_child(lambda _, child: child.cast(dtype))
        for parameter in self._own_parameters().values():
            parameter.cast(dtype)

    # ---- Files ----

    def save_parameters(self, filename: Path, deduplicate: bool = False) -> None:
        """Writes all parameters to `filename`, by their paths of attributes, such as `0.weight`.

        With `deduplicate`, a shared one is written once.
        """
        found = self._collect_params_with_prefix()
        if deduplicate:
            found = {path: own for own, path in {x: key for key, x in found.items()}.items()}
        _loading.save(filename, found)

    def load_parameters(
        self,
        filename: Path,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Loads all parameters. If it refuses the file, none has changed.

        Parameters
        ----------
        filename
            A file that `save_parameters`, `save_params` or `export` wrote.
        ctx
            The devices for parameters that have none yet. By default it is the CPU.
        allow_missing
            Whether the file may lack some.
        ignore_extra
            Whether it may have others.
        cast_dtype
            Whether their dtypes may differ from the file's.
        dtype_source
            Which dtype they then have: the 'current' one or the 'saved' one.
        """
        options = _loading.Options(ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
        arrays = _loading.by_name(_parameter_files.load(filename), filename)
        namings = [self._collect_params_with_prefix()]
        if not arrays.keys() <= namings[0].keys():
            named = dict(self.collect_params().items())
            namings += [{k.removeprefix(self.prefix): own for k, own in named.items()}, named]
        best = max(namings, key=lambda naming: len(naming.keys() & arrays.keys()))
        _loading.load(best, arrays, filename, options, takes=True)

    def save_params(self, filename: Path) -> None:
        """Writes all parameters to `filename` in the older way: by name, less the prefix."""
        self.collect_params().save(filename, self.prefix)

    def load_params(
        self,
        filename: Path,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> None:
        """`load_parameters` of `filename`, with `ctx`, `allow_missing` and `ignore_extra`."""
        self.load_parameters(filename, ctx, allow_missing, ignore_extra)

    def save(self, prefix: Path) -> None:
        """Writes its parameters to `prefix`-model.params, and its nesting to -model.json."""
        self.save_parameters(f"{os.fspath(prefix)!s}-model.params")
        _structure_file.write(f"{os.fspath(prefix)!s}-model.json", self)

    def load(self, prefix: Path) -> None:
        """Loads what `save` wrote at `prefix`. Children are matched by order, and not by key."""
        paths = _structure_file.read_paths(f"{os.fspath(prefix)!s}-model.json", self)
        filename, arrays = f"{os.fspath(prefix)!s}-model.params", {}
        for key, array in _loading.by_name(_parameter_files.load(filename), filename).items():
            start = key[: key.rfind(".") + 1]
            arrays[paths.get(start, start) + key[len(start) :]] = array
        options = _loading.Options(None, False, False, False, "current")
        _loading.load(self._collect_params_with_prefix(), arrays, filename, options, takes=True)

    # ---- Calls ----

    def register_forward_pre_hook(self, hook: Callable[[Any, Any], object]) -> _hooks.HookHandle:
        """Calls `hook(block, inputs)` before each call, until the returned handle's `detach`."""
        return _hooks.add(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[[Any, Any, Any], object]) -> _hooks.HookHandle:
        """Calls `hook(block, inputs, output)` after each call, until the handle's `detach`."""
        return _hooks.add(self._forward_hooks, hook)

    def register_op_hook(self, callback: Callable[..., object], monitor_all: bool = False) -> None:
        """Has hybridized blocks call `callback(name, operator, array)` on each operator's results.

        With `monitor_all`, it gets the inputs too. The names are bytes.
        """
        self._for_each_child(lambda _, child: child.register_op_hook(callback, monitor_all))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward`, between the hooks."""
        if not (self._forward_hooks or self._forward_pre_hooks):
            return self.forward(*args, **kwargs)
        if trace := tracing.current.trace:
            trace.doubt(f"{self.name} has hooks")
            return self.forward(*args, **kwargs)
        for hook in [*self._forward_pre_hooks.values()]:
            hook(self, args)
        output = self.forward(*args, **kwargs)
        for hook in [*self._forward_hooks.values()]:
            hook(self, args, output)
        return output

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *args: Any) -> Any:
            """Computes its output from arrays. A subclass defines it."""
            raise NotImplementedError(f"{type(self).__name__} must define `forward`")

    def summary(self, *inputs: Any) -> None:
        """Calls it on the inputs, and prints each layer's output shape and number of parameters."""
        print(_summary.table(self, inputs))
