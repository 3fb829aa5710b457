"""Whether anything has changed that a block's code can read.

A graph stands for that code only while the answer is no. The search starts from the block, and
follows the attributes, globals and closures that the functions on its way name. Whatever it cannot
see into, such as a clock, a file or a random generator, makes the block volatile.
"""

import argparse
import collections
import dis
import enum
import functools
import itertools
import logging
import operator
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from widend import nd, symbol
from widend.context import Context
from widend.gluon._block import Block
from widend.gluon._parameter import Parameter
from widend.gluon._parameter_dict import ParameterDict
from widend.symbol import Symbol

# With more to compare, a guard would take longer than the block's own code.
MOST_VALUES = 200_000
MOST_ARRAY_BYTES = 2**16

_ABSENT = object()
_HEAP_TYPE = 1 << 9
_IMMUTABLE = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, slice),
    *(np.generic, np.dtype, enum.Enum, re.Pattern, logging.Logger, Context, Symbol),
    type(vars(collections.namedtuple("Named", "field"))["field"]),  # A named tuple's field.
)
_PLAIN_NEW: set[Any] = {
    x.__new__ for x in (object, types.SimpleNamespace, argparse.Namespace, dict, list)
}
# Their functions' results depend on the arguments alone, or on the modes that key a graph.
_PURE = re.compile(
    r"(builtins|c?math|_?operator|itertools|_?functools|collections|copy|re|_?warnings|logging"
    r"|typing|abc|enum|numbers|string|types|contextlib|numpy(?!\.random|\.lib\._?npyio)"
    r"|widend\.(autograd|base|_errors|util|_np_shape|context|initializer|name|attribute))(\.|$)"
)
_IMPURE_NAMES = {"open", "input", "eval", "exec", "globals", "__import__", "fromfile", "load"}
_KNOWS_ITS_INPUT = re.compile(r"widend\.(nd|symbol|_native)(\.|$)")
_BY_COMPUTED_NAME = {"getattr", "setattr", "hasattr", "vars", "__dict__", "attrgetter"}
_TELLING = {"__name__", "NDArray", "Symbol"}
_ONLY_IN_ND = set(nd.__all__).difference(symbol.__all__)
_NEVER_RUN = {
    *("__repr__", "__str__", "__doc__", "__dict__", "__weakref__"),
    *("__annotations__", "__annotate_func__"),  # Python 3.14's function sees all of its class.
}
_BLOCKS_OWN = {"_params", "_child_names", "_forward_hooks", "_forward_pre_hooks"}
_PARAMETERS_WATCHED = ("name", "_data", "_shape", "_dtype", "_grad_req")
_PARAMETERS_OWN = {*_PARAMETERS_WATCHED, "_var", "_trainer", "_grad", "_deferred_init", "init"}
_CORE = ("widend.gluon.block", "widend.gluon.parameter")


class _Code(NamedTuple):
    names: frozenset[str]  # With its strings, which `getattr` may be given.
    globals: frozenset[str]
    imports: frozenset[str]


@functools.lru_cache(4096)
def _read(code: types.CodeType) -> _Code:
    inner = [_read(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    steps = list(dis.get_instructions(code))
    strings = {x for x in code.co_consts if isinstance(x, str) and x.isidentifier()}
    names = set(code.co_names)
    after_dict = {b.opname for a, b in itertools.pairwise(steps) if a.argval == "__dict__"}
    if after_dict == {"CONTAINS_OP"}:  # `name in x.__dict__` reads no value.
        names.discard("__dict__")
    own = (
        {*names, *strings},
        {x.argval for x in steps if x.opname.endswith(("_GLOBAL", "LOAD_NAME"))},
        {x.argval for x in steps if x.opname == "IMPORT_NAME"},
    )
    return _Code(*(frozenset(x).union(*(y[i] for y in inner)) for i, x in enumerate(own)))


def _origin(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):  # A decorator may have copied another's `__module__`.
        return str(value.__globals__.get("__name__"))
    if isinstance(value, type) and value.__module__ == "builtins" and value.__flags__ & _HEAP_TYPE:
        return "None"  # It was defined by `exec`.
    value = getattr(value, "__objclass__", value)  # A method that is written in C has no module.
    return str(getattr(value, "__module__", None) or type(value).__module__)


def _is_library(value: Any) -> bool:
    return _origin(value).startswith("widend.gluon")


def _loops_over_children(block: Block) -> bool:
    classes = [cls for cls in type(block).__mro__ if cls.__module__ not in _CORE]
    codes = (getattr(x, "__code__", None) for cls in classes for x in vars(cls).values())
    return any(code and "_children" in _read(code).names for code in codes)


class Guard:
    """A record of what a block's code can read. It does not keep the block itself alive."""

    def __init__(self) -> None:
        self.is_volatile = False
        self.tells_symbols = False  # Whether the code may see that it is given no arrays.
        self.tells_lists = False  # Whether it may see that several outputs are no list.
        self._dicts: list[Mapping[str, Any]] = []
        self._keys: list[str] = []
        self._sized: list[Collection[Any]] = []
        self._sequences: list[Collection[Any]] = []
        self._getters: list[Callable[[], Any]] = []
        self._arrays: list[Any] = []
        self._seen: tuple[list[int], list[Any], list[bytes]] = [], [], []

    def _values(self) -> Iterator[Any]:
        return itertools.chain(
            map(dict.get, self._dicts, self._keys, itertools.repeat(_ABSENT)),  # type: ignore[arg-type]
            itertools.chain.from_iterable(self._sequences),
            [get() for get in self._getters],
        )

    def _contents(self) -> list[bytes]:
        return [array.tobytes() for array in self._arrays]

    def holds(self) -> bool:
        sizes, values, contents = self._seen
        return (
            sizes == [*map(len, self._sized)]
            and all(map(operator.is_, self._values(), values))
            and (not contents or contents == self._contents())
        )


def _cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


class _Search:
    def __init__(self, root: Block) -> None:
        self.guard = Guard()
        self._names = {"forward", "hybrid_forward", "_reg_params"}
        self._follows_all = False
        self._visited: dict[int, Any] = {}
        self._waiting: list[Any] = [root]
        self._size = 0
        # Each namespace, with the names in it that no code has used so far.
        self._spaces: list[tuple[Mapping[str, Any], set[str]]] = []
        while self._waiting and not self.guard.is_volatile:
            while self._waiting:
                self._visit(self._waiting.pop())
            for space, unused in self._spaces:
                used = set(unused) if self._follows_all else unused & self._names
                unused -= used
                self._waiting += [self._watch(space, name) for name in used]

    def _watch(self, space: Mapping[str, Any], name: str) -> Any:
        if isinstance(space, dict):
            self.guard._dicts.append(space)
            self.guard._keys.append(name)
        else:
            self.guard._getters.append(functools.partial(space.get, name, _ABSENT))
        return space.get(name)

    def _watch_all(self, container: Any, follows: bool = True) -> None:
        self._size += len(container)
        if self._size > MOST_VALUES:
            self.guard.is_volatile = True
            return
        views: list[Collection[Any]] = (
            [container.keys(), container.values()] if isinstance(container, dict) else [container]
        )
        self.guard._sized.append(container)
        self.guard._sequences += views * bool(container)
        if follows:
            self._waiting += itertools.chain(*views)

    def _add_space(self, space: Mapping[str, Any], left_out: Collection[str] = ()) -> None:
        self.guard._sized.append(space)
        self._spaces.append((space, set(space).difference(left_out)))

    def _visit(self, value: Any) -> None:
        if isinstance(value, (tuple, enum.Enum, int, float, str)):
            self._waiting += [type(value)] * (not _PURE.match(_origin(type(value))))  # Its methods.
        if isinstance(value, _IMMUTABLE) or id(value) in self._visited:
            return
        self._visited[id(value)] = value
        if isinstance(value, (tuple, frozenset)):
            self._waiting += value
        elif isinstance(value, (list, dict, set, collections.deque)):
            self._watch_all(value)
            if not _PURE.match(_origin(type(value))):
                self._visit_instance(value)
        elif isinstance(value, Parameter):
            for name in _PARAMETERS_WATCHED:
                self._watch(vars(value), name)
            self._add_space(vars(value), _PARAMETERS_OWN)
            self._watch_all(value._data or [], follows=False)
        elif isinstance(value, ParameterDict):
            self._watch_all(value._params)
        elif isinstance(value, np.ndarray):
            self.guard.is_volatile |= value.nbytes > MOST_ARRAY_BYTES or value.dtype.hasobject
            self.guard._arrays += [value] * (value.nbytes <= MOST_ARRAY_BYTES)
        elif isinstance(value, types.ModuleType):
            self._visit_module(value, None)
        elif isinstance(value, (property, functools.cached_property, functools.partial)):
            self._waiting += [getattr(value, x, None) for x in ("fget", "func", "args", "keywords")]
        elif isinstance(value, (types.MethodType, staticmethod, classmethod)):
            self._waiting += [value.__func__, getattr(value, "__self__", None)]
        elif isinstance(value, Block) or not callable(value):
            self._visit_instance(value)
        else:
            self._visit_callable(value)

    def _visit_callable(self, value: Any) -> None:
        owner = getattr(value, "__self__", None)
        if owner is not None and not isinstance(owner, types.ModuleType):
            self._waiting.append(owner)
        elif _KNOWS_ITS_INPUT.match(_origin(value)):
            self.guard.tells_symbols = True
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif _PURE.match(_origin(value)):
            is_object = not isinstance(value, type) and type(value).__new__ in _PLAIN_NEW
            self.guard.is_volatile |= is_object and hasattr(value, "__dict__")
            self.guard.is_volatile |= getattr(value, "__name__", "") in _IMPURE_NAMES
        elif isinstance(value, type):
            self._visit_class(value)
        else:
            self._visit_instance(value)

    def _visit_instance(self, value: Any) -> None:
        if not hasattr(value, "__dict__") or type(value).__new__ not in _PLAIN_NEW:
            self.guard.is_volatile = True
            return
        self._waiting.append(type(value))
        if any(cls.__module__ == "collections" for cls in type(value).__mro__):
            self._watch_all(vars(value))  # The code of UserDict and its like is not searched.
            return
        if not isinstance(value, Block):
            self._add_space(vars(value))
            return
        self._add_space(vars(value), _BLOCKS_OWN)
        self.guard._sized += [value._forward_hooks, value._forward_pre_hooks]
        self._spaces.append(({"params": value._params}, {"params"}))
        if _loops_over_children(value):
            self._waiting.append(self._watch(vars(value), "_children"))

    def _visit_class(self, cls: type) -> None:
        if cls.__module__ in _CORE:
            return
        self._waiting += cls.__bases__
        # A block's `__init__` has run, and other dunder methods run without being named.
        left_out = _NEVER_RUN | ({"__init__"} if issubclass(cls, Block) else set())
        special = {name for name in vars(cls) if name.startswith("__")} - left_out
        functions = [name for name in special if callable(vars(cls)[name])]
        self._waiting += [self._watch(vars(cls), name) for name in functions]
        self._add_space(vars(cls), left_out | special)

    def _visit_function(self, function: types.FunctionType) -> None:
        code, space = _read(function.__code__), function.__globals__
        found = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            self.guard._getters.append(functools.partial(_cell_value, cell))
            found.append(_cell_value(cell))
        found = [x for x in found if x is not _ABSENT]
        if _PURE.match(_origin(function)):  # It may wrap a function of the user's.
            self.guard.is_volatile |= hasattr(function, "registry")  # Or dispatch to several.
            self._waiting += [x for x in found if isinstance(x, types.FunctionType)]
            return
        if _is_library(function):
            self._names |= code.names - {"_children"}
            helpers = [x for x in map(space.get, code.globals) if isinstance(x, types.FunctionType)]
            self._waiting += [*found, *filter(_is_library, helpers)]
            return
        self._names |= code.names
        if code.globals & {"isinstance", "type"}:
            self.guard.tells_lists |= bool(code.names & {"list", "tuple", "Sequence"})
        self._add_space(vars(function))
        if computes_names := not code.names.isdisjoint(_BY_COMPUTED_NAME):
            self._follows_all = True
        self.guard.tells_symbols |= bool(code.names & _TELLING)
        self.guard.tells_symbols |= "hasattr" in code.names and bool(code.names & _ONLY_IN_ND)
        self.guard.is_volatile |= bool(code.globals & _IMPURE_NAMES - space.keys())
        self.guard.is_volatile |= "collect_params" in code.names
        found += [self._watch(space, name) for name in code.globals]
        for name in code.imports:
            self.guard.is_volatile |= name not in sys.modules
            found += [sys.modules.get(name), sys.modules.get(name.partition(".")[0])]
        for value in found:
            if isinstance(value, types.ModuleType):
                is_known = value.__name__ == "widend" or _PURE.match(value.__name__)
                self._visit_module(value, None if computes_names and not is_known else code.names)
            else:
                self._waiting.append(value)

    def _visit_module(self, first: types.ModuleType, names: Collection[str] | None) -> None:
        """`names` are those of the function that refers to it."""
        modules = [first]
        for module in modules:
            origin, space = module.__name__, vars(module)
            if _KNOWS_ITS_INPUT.match(origin):
                self.guard.tells_symbols = True
            elif origin == "numpy" and (names is None or "random" in names):
                self.guard.is_volatile = True
            elif names is None:
                self.guard.is_volatile |= not _PURE.match(origin)
            else:
                is_lazy = "__getattr__" in space and not _PURE.match(origin)
                for name in names if is_lazy else space.keys() & names:
                    value = self._watch(space, name)
                    if not isinstance(value, types.ModuleType):
                        self._waiting.append(value)
                    elif value not in modules:
                        modules.append(value)


def guard_of(block: Block) -> Guard:
    guard = _Search(block).guard
    guard._seen = [*map(len, guard._sized)], [*guard._values()], guard._contents()
    return guard
