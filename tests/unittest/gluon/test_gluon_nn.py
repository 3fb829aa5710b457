"""gluon.nn and gluon.contrib's layers. tests/parity compares their names and values with MXNet."""

import pickle

import numpy as np
import pytest

import widend as mx
from support import gluon_layers
from support.helpers import refused, same
from widend import autograd, gluon, nd
from widend.gluon import contrib, nn


@pytest.mark.parametrize("code", gluon_layers.LAYERS)
def test_a_layers_graph_and_its_pickle_give_what_its_code_gives(code):
    x = nd.array(gluon_layers.draw(*gluon_layers.LAYERS[code]))
    block = gluon_layers.filled(mx, gluon_layers.make(mx, code), x)
    want = block(x).asnumpy()
    same(pickle.loads(pickle.dumps(block))(x), want)
    block.hybridize()
    for _ in range(3):
        same(block(x), want, 1e-6)
    assert all(entry.graph for entry in block._graphs.entries.values())


@pytest.mark.parametrize("kind", ["Conv{}D", "Conv{}DTranspose"])
@pytest.mark.parametrize("axes, layout", [(1, "NWC"), (2, "NHWC"), (3, "NDHWC")])
def test_channels_may_come_last(kind, axes, layout):
    make, x = getattr(nn, kind.format(axes)), nd.array(gluon_layers.draw(2, 6, *[4] * axes))
    first = gluon_layers.filled(mx, make(4, 3, groups=2, use_bias=False), x)
    last = make(4, 3, groups=2, use_bias=False, layout=layout, in_channels=6)
    last.initialize()
    last.weight.set_data(nd.moveaxis(first.weight.data(), 1, -1))
    same(last(nd.moveaxis(x, 1, -1)), nd.moveaxis(first(x), 1, -1).asnumpy(), 1e-5)


@pytest.mark.parametrize(
    "code, kind, match",
    [
        ("nn.Conv2D(4, (3, 3, 3))", AssertionError, "Conv2D: `kernel_size`.* or 2 of them"),
        ("nn.Conv2D(4, 3, padding=0.5)", TypeError, "Conv2D: `padding`"),
        ("nn.Conv1D(4, 3, layout='NCHW')", AssertionError, "`layout` must be one of NCW, NWC"),
        ("nn.Conv1D(4, 3, groups=2, in_channels=3)", AssertionError, "`groups` is 2"),
        ("nn.MaxPool2D(layout='NCW')", AssertionError, "MaxPool2D: `layout`"),
        ("nn.Dense(3, 4)", TypeError, "`activation` must be a name"),
        ("nn.LeakyReLU(-1)", AssertionError, "`alpha`"),
        ("nn.Lambda('nothing')", AssertionError, "'nothing'"),
        ("nn.HybridLambda(3)", ValueError, "`function`"),
        ("nn.Sequential()[0]", IndexError, "no block 0"),
        ("contrib.nn.PixelShuffle2D((1, 2, 3))", AssertionError, "`factor`"),
    ],
)
def test_bad_settings_are_refused(code, kind, match):
    with refused(kind, match):
        gluon_layers.make(mx, code)


def test_a_negative_rate_is_not_taken_for_no_dropout():
    with refused(ValueError, "`p`"):
        nn.Dropout(-0.5)(nd.ones(2))


@pytest.mark.parametrize("kind", [contrib.nn.Concurrent, contrib.nn.HybridConcurrent])
def test_a_slice_shares_the_blocks_and_keeps_the_axis(kind):
    net = kind(axis=0)
    net.add(nn.Dense(1), contrib.nn.Identity(), nn.HybridLambda("negative"))
    assert list(net[1:]) == [net[1], net[-1]]
    same(net[1:](nd.ones((1, 2))), [[1, 1], [-1, -1]])


def test_a_sequential_of_hybrid_blocks_says_what_is_faster():
    net = nn.Sequential()
    net.add(nn.Flatten())
    with pytest.warns(UserWarning, match="HybridSequential"):
        net.hybridize()
    assert net[0]._active


def test_batch_norm_keeps_float32_parameters_in_a_float16_network():
    net = nn.HybridSequential()
    net.add(nn.Dense(2), nn.BatchNorm())
    net.cast("float16")
    net.initialize()
    assert net(nd.ones((2, 3), dtype="float16")).dtype == np.float16
    assert net[1].running_var.data().dtype == np.float32
    net.cast("float64")
    assert net[1].running_var.data().dtype == np.float64


def test_a_graph_follows_the_private_settings_that_packages_change():
    net = nn.Conv1D(1, 1)
    net.initialize()
    net.hybridize()
    for _ in range(3):
        net(nd.ones((1, 1, 4)))
    net._kwargs["stride"] = (2,)
    assert net(nd.ones((1, 1, 4))).shape == (1, 1, 2)


def test_a_giant_embedding_has_exact_ids_and_a_sparse_gradient():
    net, row = nn.Embedding(2**32 + 8, 1), 2**32 + 3
    net.initialize()
    with autograd.record():
        out = net(nd.array([row], dtype="int64"))
    out.backward()
    same(net.weight.grad().indices, [row])
    with refused(IndexError, str(row + 5)):
        net(nd.array([row + 5], dtype="int64"))


@pytest.mark.parametrize(
    "num_devices, contexts, trains",
    [(None, 1, True), (4, 1, True), (1, 2, True), (None, 2, False), (2, 2, False)],
)
def test_sync_batch_norm_trains_unless_devices_must_wait(num_devices, contexts, trains):
    net, x = contrib.nn.SyncBatchNorm(1, num_devices), nd.array([[1], [3]])
    net.initialize(ctx=[*map(mx.cpu, range(contexts))])
    same(net(x), [[1], [3]], 1e-4)
    with autograd.record():
        if trains:
            same(net(x), [[-1], [1]], 1e-4)
        else:
            with refused(ValueError, "ndev"):
                net(x)


def test_a_sequence_takes_plain_functions():
    class Halve:
        def __call__(self, x):
            return x / 2

    steps = gluon.data.vision.transforms.Compose(
        [gluon.nn.Flatten(), nd.relu, Halve(), lambda x: x + 1]
    )
    assert steps(nd.array([[[-4, 4]]])).asnumpy().tolist() == [[1, 3]]
