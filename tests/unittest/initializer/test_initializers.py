"""Initializers, and the registry that creates them."""

import logging

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import initializer as init
from widend import nd


def filled(initializer, name="fc_weight", shape=(2, 2), stype="default", **attrs):
    array = nd.full(shape, 7).tostype(stype)
    initializer(init.InitDesc(name, attrs), array)
    assert array.stype == stype
    return array.asnumpy()


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize(
    "name, value",
    {"weight": 3, "bias": 0, "gamma": 1, "beta": 0, "moving_mean": 0, "moving_var": 1}.items(),
)
def test_the_name_picks_the_value(name, value, stype):
    same(filled(init.Constant(3), f"a_{name}", stype=stype), [[value] * 2] * 2)


def test_the_attribute_comes_before_the_name():
    own = init.Constant(np.array([1, 2])).dumps()
    same(filled(init.Zero(), "a_bias", __init__=own), [[1, 2], [1, 2]])
    with refused(ValueError, "how to initialize 'state'"):
        filled(init.Zero(), "state")


def test_a_subclass_overrides_methods(caplog):
    class Mine(init.Initializer):
        def _init_bias(self, name, arr):
            arr[:] = 5

    with caplog.at_level(logging.INFO):
        same(filled(Mine().set_verbosity(True), "a_bias", (1,)), [5])
    assert caplog.messages == ["Initialized a_bias as bias: 5.0"]


@pytest.mark.parametrize(
    "initializer, deviation",
    [
        (init.Uniform(3), 3**0.5),
        (init.Normal(2), 2),
        (init.Xavier(), (1 / 300) ** 0.5),
        (init.Xavier("gaussian", "out", 2), (2 / 400) ** 0.5),
        (init.MSRAPrelu("in", 0), (2 / 200) ** 0.5),
        (init.Orthogonal(2), 2 / 200**0.5),
    ],
)
def test_random_values_have_their_scale_and_follow_the_seed(initializer, deviation):
    draws = []
    for own in (initializer, init.create(initializer.dumps())):
        mx.random.seed(1)
        draws.append(filled(own, shape=(100, 50, 2, 2)))
    same(*draws)
    assert draws[0].std() == pytest.approx(deviation, rel=0.03)


def test_orthogonal():
    tall = filled(init.Orthogonal(2, "normal"), shape=(5, 3))
    same(tall.T @ tall, (4 * np.eye(3)).tolist(), rtol=1e-5)


def test_zero_keeps_a_giant_array_lazy():
    table = nd.zeros((2**32 + 8, 4))
    table[2**32] = 1
    init.Zero()("table_weight", table)
    assert table.tostype("row_sparse").indices.size == 0


def test_load_and_mixed(tmp_path):
    nd.save(tmp_path / "p", {"arg:a_weight": nd.full((2, 2), 4)})
    rest = init.Mixed(["b", "c"], [init.One(), init.Zero()])
    load = init.Load(tmp_path / "p", rest)
    assert [filled(load, f"{n}_weight")[0, 0] for n in "abc"] == [4, 1, 0]
    with refused(ValueError, "no pattern matches d"):
        filled(load, "d")
    with refused(ValueError, "was saved with shape"):
        filled(load, "a_weight", (2, 3))


@pytest.mark.parametrize(
    "text",
    ["__import__('os')", '["zero"]', '["zero", {', "[" * 10**5, '["xavier", {"rnd_type": 1}]'],
    ids=range(5),
)
def test_bad_text_is_refused(text):
    with refused(ValueError, "create|Xavier"):
        init.create(text)
