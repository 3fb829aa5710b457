"""The manual's API reference, as Markdown made from the installed package's docstrings."""

import contextlib
import functools
import importlib
import inspect
import io
import operator
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import widend
from widend import _cli

EXAMPLES = Path(__file__).resolve().parents[1] / "docs" / "reference" / "examples.md"


def _torch_module() -> ModuleType:
    """`widend.torch`, imported against a mock so that the manual builds without PyTorch."""
    torch = mock.MagicMock()
    bases = (
        "Tensor nn.Module autograd.Function optim.Optimizer "
        "distributed.checkpoint.DefaultLoadPlanner"
    )
    bases += " distributed.algorithms.join.Joinable distributed.algorithms.join.JoinHook"
    torch.configure_mock(**{name: type(name, (), {}) for name in bases.split()})
    torch._C._disabled_torch_function_impl = None
    torch.no_grad.return_value = lambda function: function
    parts = "nn nn.parallel utils.checkpoint utils.dlpack distributed distributed.algorithms.join"
    modules = {f"torch.{name}": operator.attrgetter(name)(torch) for name in parts.split()}
    with mock.patch.dict(sys.modules, modules, torch=torch), mock.patch.dict(vars(widend)):
        return importlib.import_module("widend.torch")


def _exports(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}


def _path(module_name: str) -> str:
    return module_name.replace("widend", "mx", 1)


@functools.cache
def _modules() -> dict[str, ModuleType]:
    found = [widend]
    for module in found:
        # A function may hide the submodule of its own name.
        parts = (sys.modules.get(f"{module.__name__}.{k}", v) for k, v in _exports(module).items())
        found += {part for part in parts if inspect.ismodule(part) and part not in found}
    found.append(_torch_module())
    return {_path(m.__name__): m for m in sorted(found, key=lambda m: m.__name__)}


def _anchor(path: str) -> str:
    """Markdown would read the underscores of `__call__` as bold text."""
    return path.replace("__", "-")


def _link(text: str, module: str, anchor: str = "") -> str:
    return f"[`{text}`]({module}.md{'#' * bool(anchor)}{_anchor(anchor)})"


@functools.cache
def _homes() -> dict[int, tuple[str, str]]:
    """By id, the module and name under which each function or class is described in full."""
    homes: dict[int, tuple[str, str]] = {}
    for path, module in _modules().items():
        for name, value in _exports(module).items():
            if callable(value):
                declared = _path(value.__module__), getattr(value, "__name__", name)
                home = homes.setdefault(id(value), (path, name))
                # Users write `mx.cpu` and `mx.gluon.nn.Dense`, without the inner module.
                is_short = home[0] == "mx" or (inspect.isclass(value) and f"{home[0]}." in path)
                if declared == (path, name) and not is_short:
                    homes[id(value)] = path, name
    return homes


def _original(value: Any) -> Any:
    """An operator of symbols is described by the same operator of arrays."""
    twin = getattr(getattr(value, "_definition", None), "op", None)
    return twin if id(twin) in _homes() else value


def _link_home(value: Any) -> str:
    module, name = _homes()[id(_original(value))]
    return _link(f"{module}.{name}", module, f"{module}.{name}")


def _prose(text: str) -> str:
    """Docstrings are plain text, with `code`, indented blocks and paths of the manual's pages."""

    def convert(found: re.Match[str]) -> str:
        if found["page"]:
            return f"[{found[0]}](../{found['page']})"
        return found["code"] or {"<": "&lt;"}.get(found[0], f"\\{found[0]}")

    pattern = r"(?P<code>`[^`]*`)|docs/(?P<page>[\w/-]+\.md)|[*_<\[\\{]"
    return "\n\n".join(
        block if block.startswith("    ") else re.sub(pattern, convert, block)
        for block in text.split("\n\n")
    )


def _description(value: Any) -> Iterator[str]:
    text, _, parameters = (inspect.getdoc(value) or "").partition("Parameters\n----------\n")
    yield _prose(text.strip())
    entries = re.findall(r"^(\S.*)\n((?: .*\n?)+)", parameters, re.M)
    yield "\n".join(f"- `{name}`: {_prose(' '.join(doc.split()))}" for name, doc in entries)


def _signature(function: Any) -> str:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return "(...)"
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    text = re.sub(r"<class '([\w.]+)'>", r"\1", str(inspect.Signature(bare)))
    return re.sub(r"<(?:function |[\w.]+\.)(\w+)(?: object)? at 0x\w+>", r"<\1>", text)


@functools.cache
def examples() -> dict[str, str]:
    """The body of each section of examples.md, by the name in its heading."""
    _, *parts = re.split(r"^## (.*)\n", EXAMPLES.read_text("utf-8"), flags=re.M)
    return {name: body.strip() for name, body in zip(parts[::2], parts[1::2], strict=True)}


def _entry(path: str, value: Any, level: int) -> Iterator[str]:
    name = path.rpartition(".")[2]
    yield f"{'#' * level} `{name}` {{#{_anchor(path)}}}"
    if callable(value):
        yield f"```python\n{'class ' * inspect.isclass(value)}{name}{_signature(value)}\n```"
    if callable(value) or inspect.isdatadescriptor(value):
        yield from _description(value)
    if not callable(value):
        yield "*Attribute.*"
    if path in examples():
        yield f"Example:\n\n{examples()[path]}"


def _aliases(path: str, aliases: dict[str, str], heading: str) -> Iterator[str]:
    if aliases:
        yield f"{heading}\n\n| Name | See |\n|---|---|\n" + "\n".join(
            f"| `{name}`{{#{_anchor(f'{path}.{name}')}}} | {link} |"
            for name, link in aliases.items()
        )


def _members(cls: type) -> set[str]:
    """Its own, and those of bases that are widend's but have no entry."""
    bases = [base for base in cls.__mro__[1:] if id(base) in _homes()]
    described = {ancestor for base in bases for ancestor in base.__mro__}
    return {
        name
        for owner in cls.__mro__
        if owner not in described and owner.__module__.startswith("widend")
        for name in (*vars(owner), *inspect.get_annotations(owner))
        if not name.startswith("_") or name == "__call__"
    }


def _class_body(path: str, cls: type) -> Iterator[str]:
    if base := next((base for base in cls.__mro__[1:] if id(base) in _homes()), None):
        yield f"It derives from {_link_home(base)}."
    aliases = {}
    for name in sorted(_members(cls), key=str.lower):
        value = getattr(cls, name, None)
        if id(_original(value)) in _homes():
            aliases[name] = _link_home(value)
        else:
            yield from _entry(f"{path}.{name}", value, level=3)
    yield from _aliases(path, aliases, "### Functions that are also methods")


def _module_page(path: str, module: ModuleType) -> Iterator[str]:
    # `mx.torch` exists only after its own import, so it goes by that name.
    yield f"# {module.__name__ if path in ('mx', 'mx.torch') else path}"
    yield from _description(module)
    aliases = {}
    for name, value in _exports(module).items():
        if inspect.ismodule(value):
            aliases[name] = _link(_path(value.__name__), _path(value.__name__))
        elif callable(value) and _homes()[id(_original(value))] != (path, name):
            aliases[name] = _link_home(value)
        else:
            yield from _entry(f"{path}.{name}", value, level=2)
            if inspect.isclass(value):
                yield from _class_body(f"{path}.{name}", value)
    yield from _aliases(path, aliases, "## Submodules and aliases")


def _help(*command: str) -> str:
    with (
        mock.patch.dict(os.environ, COLUMNS="100", PYTHON_COLORS="0"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        _cli.main([*command, "--help"])
    return printed.getvalue()


def _commands_page() -> Iterator[str]:
    overview = _help()
    yield f"# Commands\n\n`python -m widend` is the same as `widend`.\n\n```text\n{overview}```"
    for name in re.findall(r"^    (\w+)", overview, re.M):
        yield f"## widend {name}\n\n```text\n{_help(name)}```"


def pages() -> dict[str, str]:
    """The text of each page, by its file name."""
    blocks = {path: _module_page(path, module) for path, module in _modules().items()}
    blocks["commands"] = _commands_page()
    return {f"{name}.md": "\n\n".join(filter(None, page)) + "\n" for name, page in blocks.items()}


def contents() -> str:
    """A table of the pages."""
    rows = ["| Page | About |", "|---|---|"]
    for path, module in _modules().items():
        summary = (inspect.getdoc(module) or "").partition("\n\n")[0].replace("\n", " ")
        rows.append(f"| {_link(module.__name__, path)} | {_prose(summary)} |")
    return "\n".join([*rows, "| [Commands](commands.md) | The `widend` command. |"])
