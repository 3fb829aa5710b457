"""The Python package's imports point one way, and have no cycle at run time.

Imports inside functions, in Cython modules and through importlib count. Those under
`if TYPE_CHECKING` do not.
"""

import ast
import functools
import graphlib
import importlib
import re

import pytest

from support.helpers import ROOT

# From the lowest up. Names on one line may use each other.
LAYERS = [
    "base _errors _dtypes _arguments _describe _launcher _markdown _np_shape _progress "
    "_nesting _scopes "
    "_signatures _temporaries _threadpool _tuple_assignment",
    "_native",
    "context autograd lr_scheduler runtime storage _fork_safety _function _registry _scipy "
    "_mxnet_names _deferred",
    "_formats _opencv",
    "recordio",
    "_download",
    "nd",
    "_parameter_files",
    "_model_files _vocabulary",
    "attribute name registry util log libinfo engine error misc",
    "embedding optimizer profiler random initializer io metric operator",
    "image",
    "_graph",
    "executor",
    "symbol",
    "callback monitor test_utils visualization",
    "dist",
    "kvstore",
    "model module executor_manager rnn",
    "gluon",
    "contrib",
    "torch",
    "opperf",
    "widend",
    "_cli __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
SOURCES = {
    ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(
        ".__init__"
    ): path
    for pattern in ("*.py", "*.pyx")
    for path in (ROOT / "python/widend").rglob(pattern)
}


def executed(node):
    yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from executed(child)


def computed_imports(name):
    if isinstance(name, ast.Constant):
        return [name.value]
    if found := re.match(r"f'(widend[\w.]*)\.{", ast.unparse(name)):
        return [f"{found[1]}.{lazy}" for lazy in importlib.import_module(found[1])._ON_FIRST_USE]
    return [] if ast.unparse(name).startswith("f'scipy.") else ["widend"]


def python_imports(text, package):
    for node in executed(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package.rsplit(".", node.level - 1)[0] if node.level else None
            yield from (".".join(filter(None, [start, node.module, a.name])) for a in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "__import__")
        ):
            yield from computed_imports(node.args[0])


def cython_imports(text):
    statement = r"^ *(?:from ([\w.]+) )?c?import (\([^)]*\)|.*)"
    for module, names in re.findall(statement, text, re.MULTILINE):
        for name in re.findall(r"(?:^|[(,])\s*([\w.]+)", names):
            yield f"{module}.{name}" if module else name


def modules_run_by(importer, name):
    """The module that has `name`, and the packages around it that are not around the importer."""
    parts = name.split(".")
    prefixes = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    found = [prefix for prefix in prefixes if prefix in SOURCES]
    entered = [package for package in found if not f"{importer}.".startswith(f"{package}.")]
    return {*entered, *found[-1:]} - {importer}


@functools.cache
def graph():
    def imports(module, path):
        if path.suffix == ".pyx":
            return cython_imports(path.read_text())
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        return python_imports(path.read_text(), package)

    return {
        module: {run for name in imports(module, path) for run in modules_run_by(module, name)}
        for module, path in SOURCES.items()
    }


def level_of(module):
    return LEVELS[module.split(".")[:2][-1]]


def test_there_is_no_cycle():
    graphlib.TopologicalSorter(graph()).prepare()


def test_no_module_imports_a_higher_layer():
    upward = [
        (module, imported)
        for module, imports in graph().items()
        for imported in imports
        if level_of(imported) > level_of(module)
        # A benchmark's worker loads the library that it times as a user's program would.
        and not (module.startswith("widend.opperf._workers.") and imported == "widend")
    ]
    assert upward == []


@pytest.mark.parametrize(
    "module, imported",
    [
        ("widend", "widend.dist"),
        ("widend.nd._ndarray", "widend.nd._pickling"),
        ("widend.optimizer._adaptive", "widend.nd"),
        ("widend.dist._box", "widend.nd._indexing"),
        ("widend._native._handle", "widend._temporaries"),
        ("widend._native._operator", "widend._native._handle"),
        ("widend.opperf._workers.server", "widend.opperf._workers.bags"),
        ("widend.opperf._workers.calls", "widend"),
    ],
)
def test_each_form_of_import_is_seen(module, imported):
    assert imported in graph()[module]
