"""Everything public, a line for each name. `python -m support.public_api` prints it."""

import importlib
import inspect
import pkgutil
import re

import widend


def modules():
    """`widend.torch` needs PyTorch, so tests/parity has its signatures."""
    names = [
        found.name for found in pkgutil.walk_packages(widend.__path__, "widend.", lambda name: None)
    ]
    public = [
        name for name in names if "._" not in name and not name.endswith((".torch", ".libwidend"))
    ]
    return [widend, *map(importlib.import_module, sorted(public))]


def signature(function):
    """Without annotations, which may be reworded, or the addresses and paths of defaults."""
    try:
        found = inspect.signature(function)
    except (TypeError, ValueError):
        return "(...)"

    def bare(parameter):
        return parameter.replace(annotation=parameter.empty)

    text = str(
        found.replace(
            parameters=[*map(bare, found.parameters.values())], return_annotation=found.empty
        )
    )
    return re.sub(r" at 0x\w+| from '[^']*'(?=>)", "", text)


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("widend")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if name[0] != "_" or name == "__call__")


def lines():
    seen = {}
    public = {id(getattr(module, name)) for module in modules() for name in module.__all__}
    for module in modules():
        classes = {
            value.__name__
            for value in map(vars(module).get, module.__all__)
            if inspect.isclass(value)
        }
        for name in classes.intersection(module.__all__):  # Their aliases refer to these names.
            seen.setdefault(id(getattr(module, name)), f"{module.__name__}.{name}")
        for name in sorted(module.__all__):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if not callable(value):
                yield path
            elif seen.setdefault(id(value), path) != path:
                yield f"{path} = {seen[id(value)]}"
            elif not inspect.isclass(value):
                yield path + signature(value)
            else:
                own = value.__init__
                yield f"class {path}{signature(own) if inspect.isfunction(own) else ''}"
                inherited = {
                    m for base in value.__mro__[1:] if id(base) in public for m in members(base)
                }
                for member in (m for m in members(value) if m in vars(value) or m not in inherited):
                    found = getattr(value, member, None)
                    yield f"{path}.{member}{signature(found) if callable(found) else ''}"


if __name__ == "__main__":
    print(*lines(), sep="\n")
