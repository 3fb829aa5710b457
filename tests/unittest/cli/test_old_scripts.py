"""Names that scripts for MXNet and for an old NumPy use."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import engine, libinfo, log, misc, nd, util

SCRIPT = """
import numpy as np
assert (np.float, np.int, np.object, np.asscalar(np.ones(1))) == (float, int, object, 1)
import mxnet.kvstore.kvstore, mxnet.ndarray.ndarray, mxnet.init
from mxnet.io.io import DataIter
import mxnet as mx
assert DataIter is mx.io.DataIter and mx.kvstore.kvstore.KVStore is mx.kv.KVStore
print(mx.__version__)
"""


def test_only_run_restores_old_names(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "widend", "run", tmp_path / "script.py"]
    assert subprocess.check_output(command, text=True) == "1.9.1\n"
    assert mx.__version__ != "1.9.1" and "asscalar" not in vars(np)


def test_text_is_parsed_when_a_dtype_is_given():
    same(nd.array(["1", "12"], dtype="int32"), np.array([1, 12], "int32"))
    same(nd.array([str(2**53 + 1)], dtype="int64"), np.array([2**53 + 1]))
    same(nd.array([b"0.5"], dtype="float32"), [0.5])
    for text in ("x", "1.5", "300", str(2**64)):
        with refused(ValueError, "array"):
            nd.array([text], dtype="int8")


@pytest.mark.parametrize("kind", ["cpu_pinned", "cpu_shared"])
def test_other_cpu_contexts(kind):
    context = mx.Context(kind, 1)
    assert mx.Context.devtype2str[context.device_typeid] == context.device_type == kind
    assert nd.ones(1, context).context == nd.ones(1).as_in_context(context).context == context


def test_the_default_context_can_be_assigned():
    with mx.cpu(1):
        mx.Context.default_ctx = mx.cpu(2)
        assert mx.Context.default_ctx == nd.ones(1).context == mx.cpu(2)


def test_switches():
    @util.use_np_shape
    class Reader:
        active = property(lambda self: util.is_np_shape())

    assert Reader().active and not util.set_np_shape(True) and util.set_np_shape(False)
    with refused(AttributeError, "not offered"):
        util.set_np()
    with engine.bulk(7):
        assert engine.set_bulk_size(1) == 7


def test_small_tools(tmp_path):
    assert misc.FactorScheduler(2, 0.5)(5) == 0.0025 and libinfo.find_lib_path()
    for _ in range(2):
        logger = log.get_logger("old script", tmp_path / "log")
    logger.warning("once")
    logger.handlers.pop().close()
    assert (tmp_path / "log").read_text().count("] once") == 1


def test_an_optimizer_reads_a_symbols_multipliers():
    attributes = {"a_bias": {"__lr_mult__": "2", "__wd_mult__": "3"}}
    symbol = SimpleNamespace(attr_dict=lambda: attributes, list_arguments=lambda: ["a_bias"])
    sgd = mx.optimizer.SGD(learning_rate=1, wd=1, sym=symbol, param_idx2name={0: "a_bias"})
    assert (sgd._get_lr(0), sgd._get_wd(0)) == (2, 3)


def test_sgld_and_dcasgd():
    mx.random.seed(0)
    weight = nd.zeros(10000)
    mx.optimizer.Updater(mx.optimizer.SGLD(learning_rate=4))(0, nd.ones(10000), weight)
    same([weight.asnumpy().mean(), weight.asnumpy().std()], [-2, 2], rtol=0.03)
    update, weight = (
        mx.optimizer.Updater(mx.optimizer.DCASGD(0.5, 0.25, learning_rate=1)),
        nd.zeros(2),
    )
    for want in (-1, -2.25):
        update(0, nd.ones(2), weight)
        same(weight, [want] * 2)
