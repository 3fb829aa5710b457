"""The private names of MXNet's that gluoncv, gluonnlp and d2lzh rely on."""

import importlib

import pytest

import widend as mx
from support.blocks import has_graph
from widend import gluon, nd, sym
from widend.gluon import nn

IN_MODULES = {
    "contrib.amp.amp": "_amp_initialized",
    "gluon.data.dataloader": "_MultiWorkerIter _as_in_context ForkingPickler",
    "gluon.loss": "_apply_weighting _reshape_like",
    "gluon.model_zoo.model_store": "_model_sha1",
    "gluon.utils": "_get_repo_file_url _get_repo_url replace_file",
    "image.image": "_get_interp_method",
    "nd._internal": "_mul _plus",
    "registry": "get_create_func get_register_func get_registry",
    "symbol._internal": "_mul _plus",
}
ON_OBJECTS = [
    (
        nn.HybridSequential,
        "_children _reg_params _params _prefix _clear_cached_op _collect_params_with_prefix",
    ),
    (lambda: nn.Conv2D(1, 1), "_kwargs _channels"),
    (lambda: nn.Dense(1), "_in_units"),
    (nn.BatchNorm, "_kwargs"),
    (lambda: nn.Dropout(0.5), "_rate"),
    (lambda: gluon.contrib.rnn.LSTMPCell(2, 1), "_counter _hidden_size"),
    (gluon.loss.L2Loss, "_weight _batch_axis"),
    (
        lambda: gluon.Parameter("p"),
        "_allow_deferred_init _check_and_get _ctx_list _ctx_map _data _deferred_init "
        "_differentiable _grad _load_init _shape _trainer _var",
    ),
    (gluon.ParameterDict, "_params _shared"),
    (lambda: gluon.data.DataLoader([1], 1), "_batch_sampler _batchify_fn _dataset _pin_memory"),
    (mx.optimizer.Optimizer, "_get_lrs _get_wds _update_count"),
]


@pytest.mark.parametrize(("module", "names"), IN_MODULES.items())
def test_modules_have_them(module, names):
    assert set(names.split()) <= set(dir(importlib.import_module(f"widend.{module}")))


@pytest.mark.parametrize(("make", "names"), ON_OBJECTS)
def test_objects_have_them(make, names):
    assert set(names.split()) <= set(dir(make()))


@pytest.mark.parametrize("F", [nd, sym])
def test_contribs_dict_holds_the_operators(F):
    assert {"box_encode", "box_decode", "ROIAlign"} <= F.contrib.__dict__.keys()


def test_a_layer_heeds_its_kwargs():
    layer = nn.Conv2D(1, 1)
    layer.initialize()
    layer.hybridize()
    x = nd.ones((1, 1, 4, 4))
    assert [layer(x).shape for _ in range(3)] == [(1, 1, 4, 4)] * 3
    layer._kwargs["stride"] = (2, 2)
    assert layer(x).shape == (1, 1, 2, 2)


def test_an_operator_takes_attributes_that_are_not_strings():
    attr = {"__init__": mx.init.Xavier(), "__lr_mult__": 2}
    data = sym.var("data")
    block = gluon.SymbolBlock(sym.FullyConnected(data, num_hidden=2, name="fc", attr=attr), data)
    block.initialize(mx.init.One())
    assert block(nd.ones((1, 3))).asnumpy().tolist() == [[3, 3]]
    assert block.params["fc_weight"].lr_mult == 2


class Asking(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.offset = self.params.get_constant("offset", [1])

    def hybrid_forward(self, F, x, offset):
        return x + offset if "box_decode" in F.contrib.__dict__ else x


class Reading(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        key = "FACTOR".lower()
        return x * self.__dict__[key] if key in self.__dict__ else x


def test_asking_what_a_dict_holds_leaves_a_block_its_graph():
    block = Asking()
    block.initialize()
    block.hybridize()
    assert [block(nd.ones(1)).asscalar() for _ in range(3)] == [2] * 3
    assert has_graph(block)


def test_what_is_read_from_a_dict_is_still_watched():
    block = Reading()
    block.factor = 2
    block.hybridize()
    assert [block(nd.ones(1)).asscalar() for _ in range(3)] == [2] * 3
    block.factor = 3
    assert block(nd.ones(1)).asscalar() == 3
