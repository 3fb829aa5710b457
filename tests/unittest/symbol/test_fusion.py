"""Inference that fuses nodes gives what they give one by one, as they run under a monitor."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, run_python
from widend import nd, sym
from widend._native import _runtime

LARGE = (2, 16, 16, 16)  # Small layers are not fused.


def held_bytes():
    mx.cpu().empty_cache()
    return _runtime.storage_use()[1]


def bound(symbol, seed=0, **shapes):
    rng = np.random.default_rng(seed)
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **shapes)
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        if name.endswith(("var", "gamma")):
            array[:] = rng.uniform(0.5, 2, array.shape)
        else:
            fan = np.prod(array.shape[1:]) if name.endswith("weight") else 1
            array[:] = rng.normal(0, fan**-0.5, array.shape)
    return executor


def one_by_one(executor):
    copies = [
        {k: x.copy() for k, x in own.items()} for own in (executor.arg_dict, executor.aux_dict)
    ]
    other = executor._symbol.bind(mx.cpu(), copies[0], aux_states=copies[1])
    other.set_monitor_callback(lambda *_: None)
    return [y.asnumpy() for y in other.forward()]


def check(executor, tolerance=3e-5):
    expected = one_by_one(executor)
    for _ in range(2):
        for got, want in zip(executor.forward(), expected, strict=True):
            largest = abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got.asnumpy(), want, rtol=0, atol=tolerance * largest)


def convolution(x, filters, kernel=3, stride=1, **rest):
    steps = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (kernel // 2,) * 2}
    return sym.Convolution(x, num_filter=filters, **(steps | rest))


def layer(x, filters=8, **rest):
    return sym.relu(sym.BatchNorm(convolution(x, filters, name="conv", **rest), name="norm"))


def random_network(rng, channels):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def activated(x):
        return pick(
            lambda: x,
            lambda: sym.Activation(x, "relu"),
            lambda: sym.clip(x, -1, 0.5),
            lambda: sym.LeakyReLU(x, act_type=pick("leaky", "prelu")),
            lambda: x * sym.clip(x + 3, 0, 6) / 6,
        )()

    def convolved(x, filters, **rest):
        groups = pick(1, 1, 1, channels if filters == channels else 1, np.gcd(filters, channels))
        x = convolution(x, filters, pick(1, 3, 3, 5), num_group=groups, no_bias=pick(0, 1), **rest)
        return sym.BatchNorm(x, fix_gamma=pick(0, 1)) if pick(0, 1) else x

    x, heads = sym.var("data"), []
    for _ in range(6):
        kind, filters = rng.integers(7), pick(1, 5, 16, 24, 40, 72)
        if kind < 2:
            x, channels = activated(convolved(x, filters, stride=pick(1, 1, 2))), filters
        elif kind == 2:
            x = activated(pick(lambda y: y + x, lambda y: x + y)(convolved(x, channels)))  # noqa: B023
        elif kind == 3:
            x, channels = sym.concat(x, activated(convolved(x, filters))), channels + filters
        elif kind == 4:
            x = sym.Pooling(x, (3, 3), pick("max", "max", "avg"), stride=(2, 2), pad=(1, 1))
        elif kind == 5:
            x = activated(sym.BatchNorm(x))
        else:
            gate = sym.Pooling(x, global_pool=True, pool_type=pick("avg", "max"))
            x = sym.broadcast_mul(x, sym.sigmoid(convolution(gate, channels, 1)))
        heads += [x] * pick(0, 0, 0, 1)
    dense = activated(sym.FullyConnected(sym.Pooling(x, global_pool=True), num_hidden=pick(3, 40)))
    return sym.Group([*heads, x, dense])


@pytest.mark.parametrize("seed", range(80))
def test_random_networks(seed):
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([1, 3, 20, 32]))
    shape = (rng.choice([1, 3]), channels, *rng.choice([1, 7, 30, 45, 70], 2))
    check(bound(random_network(rng, channels), seed, data=shape))


@pytest.mark.parametrize("shape", [(3, 70), (600, 300), (5, 2, 90, 70)])
@pytest.mark.parametrize("units", [7, 100])
def test_dense_layers(shape, units):
    def dense(x):
        return sym.FullyConnected(x, num_hidden=units, flatten=False)

    first = sym.relu(sym.BatchNorm(dense(sym.var("data")), axis=-1))
    check(bound(sym.BatchNorm(dense(sym.clip(dense(first) + first, 0, 1))), data=shape))


def test_layers_take_one_array_between_them():
    executor = bound(layer(sym.var("data"), 64, kernel=1), data=(256, 32, 1, 1))
    executor.forward()
    with mx.profiler.Profile() as profile:
        executor.forward()
    calls = {call.node: call for call in profile._snapshot().calls if call.node}
    assert len(calls) == 3 and calls["conv"].peak >= 256 * 64 * 4
    assert [call.peak for name, call in calls.items() if name != "conv"] == [0, 0]


WRITES = {
    "in place": lambda x: x.__imul__(2),
    "a row": lambda x: x.__setitem__(1, 3),
    "a view": lambda x: x.reshape(-1)[:2].__iadd__(1),
    "an optimizer": lambda x: nd.sgd_update(x, nd.ones_like(x), lr=-1, out=x),
    "NumPy": lambda x: np.asarray(x).__imul__(2),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("name", ["conv_weight", "conv_bias", "norm_beta", "norm_moving_var"])
def test_a_weight_that_is_written_to_is_packed_again(write, name):
    executor = bound(layer(sym.var("data")), data=LARGE)
    before = executor.forward()[0].asnumpy()
    WRITES[write]((executor.arg_dict | executor.aux_dict)[name])
    check(executor)
    assert not np.allclose(executor.outputs[0].asnumpy(), before)


def test_writes_through_a_lasting_numpy_view_are_seen():
    executor = bound(layer(sym.var("data")), data=LARGE)
    view = np.asarray(executor.arg_dict["conv_weight"])
    for _ in range(3):
        view *= -2
        check(executor)


def test_training_moves_what_was_folded():
    executor = bound(layer(sym.var("data")), data=LARGE)
    for _ in range(2):
        check(executor)
        executor.forward(is_train=True)


def test_weights_that_another_thread_wrote_are_current_afterwards():
    net = mx.gluon.nn.Conv2D(512, 1, in_channels=512, use_bias=False)
    net.initialize(mx.init.Zero())
    net.hybridize()
    x, weight = nd.ones((1, 512, 1, 1)), net.weight.data()
    for _ in range(3):
        net(x)
    for value in range(1, 30):
        writer = threading.Thread(target=weight.__setitem__, args=(slice(None), value))
        writer.start()
        while writer.is_alive():
            net(x)
        assert (net(x).asnumpy() == 512 * value).all()


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e30])
def test_a_pixel_reaches_only_its_own_windows(odd):
    executor = bound(layer(sym.var("data"), 32), data=(2, 32, 24, 24))
    executor.arg_dict["data"][1, 3, 9, 10] = odd
    np.testing.assert_allclose(executor.forward()[0].asnumpy(), one_by_one(executor)[0], 1e-3, 1e-5)


def test_a_variance_of_zero_gives_what_the_operator_gives():
    x = sym.BatchNorm(convolution(sym.var("data"), 4), eps=0, name="norm")
    executor = bound(x, data=LARGE)
    executor.aux_dict["norm_moving_var"][1] = 0
    check(executor)


def test_a_residual_is_not_overwritten_while_it_is_needed():
    data = sym.var("data")
    first = convolution(data, 8, 1)
    symbol = sym.Group([first * (convolution(data, 8, 1) + first), convolution(data, 4, 1) + data])
    executor = bound(symbol, data=(2**14, 4, 1, 1))
    given = executor.arg_dict["data"].asnumpy()
    check(executor)
    assert np.array_equal(executor.arg_dict["data"].asnumpy(), given)


def test_an_error_names_its_own_node():
    symbol = sym.elemwise_add(convolution(sym.var("data"), 8), sym.var("other"), name="joined")
    shapes = dict(
        zip(symbol.list_arguments(), [(1, 4, 60, 60), (8, 4, 3, 3), 8, (1, 8, 5, 5)], strict=True)
    )
    with refused(ValueError, r"in node 'joined', whose inputs are \(1, 8, 60, 60\)"):
        symbol.eval(**{name: nd.ones(shape) for name, shape in shapes.items()})


def test_threads_share_packed_weights_for_several_shapes():
    net = mx.gluon.nn.Conv2D(32, 3, padding=1, activation="relu", in_channels=32)
    net.initialize()
    inputs = [nd.random.normal(shape=(1, 32, side, side)) for side in (1, 3, 8, 30)]
    expected = [net(x).asnumpy() for x in inputs]
    net.hybridize()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(net, inputs * 20))
    for got, want in zip(results, expected * 20, strict=True):
        np.testing.assert_allclose(got.asnumpy(), want, atol=1e-5)


@pytest.mark.parametrize("other", [(700, 300), (300,), (1,), (700, 1)])
def test_a_chain_gives_the_same_bits(other):
    x, y = sym.var("data"), sym.var("other")
    inner = sym.tanh(sym.broadcast_add(x * 0.5, y))
    last = sym.broadcast_mul(2 / (1 + sym.Activation(inner, "softrelu")), y) - sym.exp(inner) * x
    check(bound(sym.Group([inner, last]), data=(700, 300), other=other), 0)


def test_a_chain_makes_no_arrays_between_its_operators():
    x = sym.var("data")
    executor = bound(sym.exp(x) * sym.sin(x) + sym.cos(x) * sym.tanh(x), data=(2**22,))
    mx.storage.configure(memory_limit=held_bytes() + 24 * 2**20)
    try:
        out = executor.forward()[0]
    finally:
        mx.storage.configure()
    np.testing.assert_array_equal(out.asnumpy(), one_by_one(executor)[0])


def test_a_product_of_masks_stays_a_mask():
    x, values = sym.var("data"), nd.arange(2**18)
    [mask] = (sym.var("a") * x * x).eval(a=values > 3, data=values < 6)
    assert values[mask].asnumpy().tolist() == [4, 5]


def test_constants_are_made_once_and_never_overwritten():
    table = sym.sin(sym.arange(2**14).reshape((128, 128)).transpose() * 0.5)
    executor = bound(sym.Group([table + sym.var("data"), sym.ones(3) * 2]), data=(128, 128))
    for _ in range(2):
        check(executor, 0)
        executor.outputs[1][:] = 7
    with mx.profiler.Profile() as profile:
        executor.forward()
    assert {call.peak for call in profile._snapshot().calls if call.name == "transpose"} == {0}


def test_draws_are_no_constants():
    executor = bound(sym.random.uniform(shape=9) * 2 + sym.var("data"), data=(9,))
    assert not np.array_equal(executor.forward()[0].asnumpy(), executor.forward()[0].asnumpy())


@pytest.mark.parametrize("isa", _runtime.supported_isas())
def test_the_same_bits_on_any_threads(isa):
    code = """
        import hashlib
        mx.random.seed(1)
        net = mx.gluon.model_zoo.vision.mobilenet_v2_0_25().features
        net = [net, mx.gluon.model_zoo.vision.squeezenet1_1().features]
        x, digest = nd.random.normal(shape=(2, 3, 70, 61)), hashlib.sha256()
        for own in net:
            own.initialize(mx.init.MSRAPrelu())
            expected = own(x).asnumpy()
            own.hybridize()
            got = [own(x) for _ in range(3)][-1].asnumpy()
            assert abs(got - expected).max() < 1e-4 * abs(expected).max()
            digest.update(got)
        print(digest.hexdigest())
        """
    assert len({run_python(code, WIDEND_ISA=isa, OMP_NUM_THREADS=n) for n in "15"}) == 1


def test_graphs_of_the_same_weights_share_their_packed_copy():
    first = bound(layer(sym.var("data"), 512), data=(1, 256, 4, 4))
    first.forward()
    held = held_bytes()
    others = [
        first._symbol.bind(mx.cpu(), first.arg_dict, aux_states=first.aux_dict) for _ in "abc"
    ]
    for other in others:
        other.forward()
    assert held_bytes() - held < 2**20
    renamed = sym.BatchNorm(convolution(sym.var("data"), 512, name="conv"), eps=5, name="norm")
    check(renamed.bind(mx.cpu(), first.arg_dict, aux_states=first.aux_dict))
