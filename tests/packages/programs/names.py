"""The packages' modules, the names of MXNet's that they use, and their model zoos."""

import ast
import contextlib
import functools
import importlib
import inspect
import pathlib
import pkgutil
import re

import d2lzh
import gluoncv
import gluonnlp
import mxnet as mx
from common import case, main

PACKAGES = gluoncv, gluonnlp, d2lzh
# Quantisation's calibration needs the C API, and `_slice` is also a method of gluoncv's own.
LEFT_OUT = "gluonnlp.calibration", "mxnet.base.NDArrayHandle", "_slice"


def succeeds(function, *args):
    try:
        function(*args)
    except Exception as error:
        print(*args, repr(error)[:200])
        return False
    return True


@case
def modules():
    for package in PACKAGES:
        for own in pkgutil.walk_packages(package.__path__, f"{package.__name__}.", print):
            if ".torch" not in own.name and not own.name.startswith(LEFT_OUT):
                yield own.name, succeeds(importlib.import_module, own.name)


def _dotted_names(tree):
    roots = {"F": ["mxnet.nd", "mxnet.sym"]}
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                if (start + alias.name).startswith("mxnet"):
                    roots.setdefault(alias.asname or alias.name, [start + alias.name])
                    yield start + alias.name
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            yield from (f"{root}.{rest}" for root in roots.get(first, ()) if "(" not in rest)


def _exists(name):
    try:
        functools.reduce(getattr, name.split(".")[1:], mx)
    except Exception:
        return False
    return True


@case
def names():
    files = [file for own in PACKAGES for file in pathlib.Path(own.__path__[0]).rglob("*.py")]
    trees = [ast.parse(file.read_bytes()) for file in files if "torch" not in file.parts[-4:]]
    for name in sorted({name for tree in trees for name in _dotted_names(tree)}):
        # gluoncv takes these only in NumPy mode, which widend does not offer.
        if not {"np", "npx", "numpy"} & set(name.split(".")) and name not in LEFT_OUT:
            yield name, _exists(name)
    used = {x.attr for tree in trees for x in ast.walk(tree) if isinstance(x, ast.Attribute)}
    used.difference_update(LEFT_OUT)
    for kind in (mx.nd.NDArray, mx.sym.Symbol, mx.gluon.HybridBlock, mx.gluon.Trainer):
        yield from ((f"{kind.__name__}.{name}", hasattr(kind, name)) for name in used)


def _described(parameter):
    shape = list(parameter.shape or ())
    if parameter.name.endswith("deformable_conv_weight"):
        del shape[1]  # MXNet leaves it to the first call, even where `in_channels` is given.
    return f"{parameter.name}{shape}{parameter.grad_req}"


def _parameters(build):
    with mx.name.NameManager():
        try:
            net = build()
        except Exception as error:
            print(build.args, repr(error)[:200])
            return False
    return " ".join(
        [_described(own) for own in net.collect_params().values()]
        + sorted(net._collect_params_with_prefix())
    )


def _vision_model(name):
    bare = {"pretrained_base": False}
    for options in (bare, bare | {"classes": ["cat", "dog"]}):
        with contextlib.suppress(TypeError, Warning):
            return gluoncv.model_zoo.get_model(name, **options)
    return gluoncv.model_zoo.get_model(name)


@case
def vision_zoo():
    for name in gluoncv.model_zoo.get_model_list():
        if not name.endswith("_int8"):  # widend has no quantised operators.
            yield name, _parameters(functools.partial(_vision_model, name))


def _text_model(name):
    kind = gluonnlp.vocab.BERTVocab if "bert" in name or "ernie" in name else gluonnlp.Vocab
    options = {} if "elmo" in name else {"vocab": kind({"a": 2, "b": 1})}
    if "transformer" in name:
        vocabs = {"src_vocab": options["vocab"], "tgt_vocab": options["vocab"]}
        return gluonnlp.model.get_model(name, dataset_name="WMT2014", **vocabs)[0]
    return gluonnlp.model.get_model(name, dataset_name=None, pretrained=False, **options)[0]


@case
def text_zoo():
    for name in re.findall(r"'(\w+)' *: *\w+", inspect.getsource(gluonnlp.model.get_model)):
        yield name, _parameters(functools.partial(_text_model, name))


if __name__ == "__main__":
    main()
