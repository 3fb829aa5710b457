"""What the package offers, against MXNet's list; and the stubs that are generated from it."""

import functools
import inspect
import json
import runpy

import pytest

import widend as mx
from support.helpers import ROOT, same
from widend import nd
from widend._native import _operator

# MXNet's signatures leave out these inputs, though its calls need them.
AUXILIARY = {
    "BatchNorm_v1": ("moving_mean", "moving_var"),
    "IdentityAttachKLSparseReg": ("moving_avg",),
}
OTHER_DEFAULTS = {
    "smooth_l1": {"scalar": 1},  # MXNet has this default, but does not declare it.
    # A dtype that is left out can widen, to keep positions exact.
    **{
        name: {"dtype": None}
        for name in (
            "arange",
            "full",
            "argsort",
            "topk",
            "sample_multinomial",
            "random.multinomial",
        )
    },
    "from_numpy": {"array_cls": None},
}


def recorded():
    path = ROOT.parent / "shared" / "mxnet-operators.json"
    if not path.exists():
        pytest.skip("MXNet's signatures are expected in ../shared")
    return {name.removeprefix("nd."): entry for name, entry in json.loads(path.read_text()).items()}


def find(name):
    return functools.reduce(lambda home, part: getattr(home, part, None), name.split("."), nd)


def test_no_operator_is_missing():
    assert [name for name in recorded() if find(name) is None] == []


def test_signatures_are_mxnets():
    for name, entry in recorded().items():
        function = find(name)
        variadic = isinstance(function, _operator.Operator) and function._is_variadic()
        ours = [
            p
            for p in inspect.signature(function).parameters.values()
            if (p.kind != p.KEYWORD_ONLY or variadic or name == "Custom")
            and p.name not in ("out", "name", "num_args", "kwargs", "mmap_mode")
            and p.name not in AUXILIARY.get(name, ())
            and not (variadic and p.name == "lazy_update")
        ]
        assert ["*" * (p.kind == p.VAR_POSITIONAL) + p.name for p in ours] == entry["params"], name
        theirs = {**entry["defaults"], **OTHER_DEFAULTS.get(name, {})}
        for p in ours:
            want = theirs.get(p.name, p.empty)
            want = {"": None, "[]": ()}.get(str(want), want)
            got = getattr(p.default, "__name__", p.default) if p.default is not p.empty else p.empty
            want = tuple(want) if isinstance(want, list) else want
            # MXNet marks "not given" with an object that the list leaves out.
            assert got == want or (got is None and want is p.empty), (name, p.name)


def test_methods_that_are_not_plain_operators():
    x = nd.zeros((1, 2, 1))
    views = [x.expand_dims(0, inplace=True), x.flatten(inplace=True), x.squeeze(inplace=True)]
    copies = [x.expand_dims(axis=0), x.flatten(), x.squeeze()]
    assert [y.shape for y in views] == [y.shape for y in copies] == [(1, 1, 2, 1), (1, 2), (2,)]
    assert x.slice_assign_scalar(3, (0, 1), (1, 2), (None, None)) is x.as_nd_ndarray()
    x.slice_assign(nd.array([5]), (0, 0), (1, 1), ())
    assert all(y.asnumpy().ravel().tolist() == [5, 3] for y in views)
    assert not any(y.asnumpy().any() for y in copies)
    assert x.broadcast_like(other=nd.ones((3, 2, 4))).shape == (3, 2, 4)
    assert [len(part) for part in nd.arange(50).split_v2(list(range(2, 42)))] == [2, *[1] * 39, 9]
    same(nd.split_v2(x, (1,), 1, squeeze_axis=True)[1], [[3]])
    same(nd.onehot_encode(nd.array([1]), nd.ones((1, 2), dtype="int8")), [[0, 1]])
    with pytest.raises(mx.MXNetError, match="not offered"):
        x.as_np_ndarray()


def test_the_stubs_are_current():
    for path, text in runpy.run_path(ROOT / "tools" / "reference.py")["files"]().items():
        assert path.read_text() == text, f"{path.name} is out of date; run `make reference`"
