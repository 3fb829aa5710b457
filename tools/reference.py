"""Writes the type stubs of the operators, from the installed registry. `make reference`."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from widend import nd
from widend._native._operator import Operator

ROOT = Path(__file__).resolve().parents[1]
MODULES: dict[str, ModuleType] = {
    "": nd,
    "linalg": nd.linalg,
    "random": nd.random,
    "sparse": nd.sparse,
    "contrib": nd.contrib,
    "image": nd.image,
}
NOTICE = "Generated from the operators' declarations by `make reference`."

# In the order of widend::ParamKind. Every parameter may also be given as a string.
_KINDS = (
    "bool",
    "int",
    "float",
    "float",
    "_Integers",
    "_Limits",
    "Any",
    "Context",
    None,
    "_Reals",
    "Any",
)
_PRELUDE = f"""# {NOTICE}
from collections.abc import Sequence
from typing import Any, TypeAlias

from widend._native._operator import Indexable
from widend.context import Context
from widend.nd._ndarray import NDArray

_Integers: TypeAlias = int | Sequence[int]
_Reals: TypeAlias = float | Sequence[float]
_Limits: TypeAlias = int | Sequence[int | None] | None
"""


def _annotations(op: Operator) -> dict[str, str]:
    types = {name: "NDArray" for name, _ in op._inputs()}
    types.update(dict.fromkeys(op._optional_inputs(), "NDArray | None"))
    for (name, *_), (kind, nullable, _) in zip(op._params(), op._param_types(), strict=True):
        own = _KINDS[kind]
        options = [own] if own == "Any" else [own, "str", "None" if nullable else None]
        types[name] = " | ".join(filter(None, options))
    many = "Sequence[NDArray] | " if op._gives_list() else ""
    return {**types, "out": f"NDArray | {many}None", "name": "str | None"}


def _stub(name: str, op: Operator, method: bool = False) -> str:
    types, entries, starred = _annotations(op), [], False
    for p in inspect.signature(op).parameters.values():
        if p.kind == p.KEYWORD_ONLY and not starred:
            entries.append("*")
        starred |= p.kind != p.POSITIONAL_OR_KEYWORD
        star, default = "*" * (p.kind == p.VAR_POSITIONAL), " = ..." * (p.default is not p.empty)
        entries.append(f"{star}{p.name}: {types[p.name]}{default}")
    if method:
        entries[0] = "self"
    return f"def {name}({', '.join(entries)}) -> {'Any' if op._gives_list() else 'NDArray'}: ..."


def _functions(module: ModuleType) -> dict[str, Any]:
    found = {name: getattr(module, name) for name in sorted(sorted(module.__all__), key=str.lower)}
    return {name: f for name, f in found.items() if callable(f) and not isinstance(f, type)}


def _stubs() -> Iterator[tuple[str, list[str]]]:
    for folder, module in MODULES.items():
        ops = {name: f for name, f in _functions(module).items() if isinstance(f, Operator)}
        yield folder or "nd", [_stub(name, op) for name, op in ops.items()]
    methods = {name: f for name, f in vars(nd.NDArray).items() if isinstance(f, Operator)}
    lines = [
        f"    {_stub(name, methods[name], True)}" for name in sorted(methods) if name[0] != "_"
    ]
    yield "methods", ["class Methods(Indexable):", *lines]


def files() -> dict[Path, str]:
    stubs = ROOT / "python" / "widend" / "nd" / "_stubs"
    return {
        stubs / "__init__.pyi": f"# {NOTICE}\n",
        **{stubs / f"{name}.pyi": "\n".join([_PRELUDE, *lines, ""]) for name, lines in _stubs()},
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
