"""Pickles, and memory that is shared with NumPy."""

import gc
import io
import pickle
import weakref
import zlib

import numpy as np
import pytest

import widend as mx
from support.helpers import DATA, DTYPES, array, numpy_dtype, refused, same
from widend import nd


@pytest.mark.each_device
@pytest.mark.parametrize("dtype", DTYPES)
def test_pickles_keep_values_storage_type_and_device(dtype):
    grid = array(np.eye(3), dtype)
    for x in (grid, grid[1:], grid[:0], array(1, dtype), *map(grid.tostype, ("csr", "row_sparse"))):
        for protocol in (2, pickle.HIGHEST_PROTOCOL):
            back = pickle.loads(pickle.dumps(x, protocol))
            assert (type(back), back.context) == (type(x), x.context)
            same(back, x.asnumpy())


def test_a_stored_pickle_loads_and_a_newer_one_says_so():
    stored = DATA / "arrays-v1.pickle"
    dense, csr = pickle.loads(stored.read_bytes())
    same(dense, np.array([[2**60 + 1, -2]]))
    assert (dense.context, csr.stype) == (mx.cpu(1), "csr")
    same(csr, np.eye(2, dtype="float32"))
    restore, (_, *fields) = dense.__reduce__()
    with refused(ValueError, "version 4"):
        restore(4, *fields)


@pytest.mark.parametrize("dtype", DTYPES)
def test_from_numpy_shares_and_keeps_its_source_alive(dtype):
    source = np.ones((2, 3), numpy_dtype(dtype))
    x, alive = nd.from_numpy(source), weakref.ref(source)
    x[0] = 0
    assert not source[0].any() and not source.flags.writeable and x.writable
    row = x[1]
    del source, x
    gc.collect()
    same(row, np.ones(3, numpy_dtype(dtype)))
    del row
    assert alive() is None


def test_a_read_only_source_gives_a_read_only_array():
    x = nd.from_numpy(np.frombuffer(bytes(48), "float32").reshape(3, 4))
    assert not x.writable
    for key in (np.s_[:], np.s_[:, 1], [0, 2]):
        for value in (0, 1):
            with refused(ValueError, "read-only"):
                x[key] = value
    for write in (lambda: x.__iadd__(1), x.to_dlpack_for_write, lambda: nd.sort(x + 1, out=x)):
        with refused(ValueError, "read-only"):
            write()
    other = nd.zeros((3, 4))
    with refused(ValueError, "read-only"):
        nd.split(nd.ones((3, 8)), 2, out=[other, x])
    with refused(ValueError, "read-only"):
        mx.autograd.mark_variables(other, x)
    same(x + other + 1, np.ones((3, 4), "float32"))


def test_from_numpy_copies_only_if_asked():
    source = np.arange(6).reshape(2, 3).T
    with refused(ValueError, "zero_copy=False"):
        nd.from_numpy(source)
    same(nd.from_numpy(source, zero_copy=False), source)
    assert source.flags.writeable
    with refused(TypeError, "must be one of"):
        nd.from_numpy(np.ones(1, "datetime64[s]"))


@pytest.mark.each_device
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_capsule_shares_memory_and_serves_once(dtype):
    x = nd.zeros((2, 3), dtype=dtype)
    capsule = nd.to_dlpack_for_write(x[1])
    y = nd.from_dlpack(capsule)
    y[:] = 1
    same(x, np.array([[0] * 3, [1] * 3], numpy_dtype(dtype)))
    assert y.context == x.context
    with refused(TypeError, "has not been used"):
        nd.from_dlpack(capsule)


class Exporter:
    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return 1, 0


def test_capsules_to_and_from_numpy():
    same(
        np.from_dlpack(Exporter(nd.arange(6).reshape(2, 3).to_dlpack_for_read())),
        [[0, 1, 2], [3, 4, 5]],
    )
    source = np.arange(6).reshape(2, 3)
    x, alive = nd.from_dlpack(source), weakref.ref(source)
    x += 1
    same(source, [[1, 2, 3], [4, 5, 6]])
    with refused(ValueError, "not contiguous"):
        nd.from_dlpack(source.T)
    owner = weakref.ref(source.base)
    del source, x
    gc.collect()
    assert alive() is None and owner() is None


def via_buffer(x):
    return np.asarray(memoryview(x))


NUMPY_2 = np.lib.NumpyVersion(np.__version__) >= "2.1.0"  # Earlier ones know no versioned capsule.


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("share", [np.asarray, nd.NDArray.__array__, via_buffer, np.from_dlpack])
def test_numpy_shares_our_memory_and_keeps_it_alive(dtype, share):
    if (dtype == "bfloat16" and share in (via_buffer, np.from_dlpack)) or (
        dtype == "bool" and share is np.from_dlpack and not NUMPY_2
    ):
        pytest.skip("NumPy cannot take this dtype that way")
    source = np.zeros((4, 2, 3), numpy_dtype(dtype))
    x, alive = nd.from_numpy(source), weakref.ref(source)
    values = share(x[1:3])
    x[2] = 1
    del source, x
    gc.collect()
    assert alive() is not None
    same(values, np.array([np.zeros((2, 3)), np.ones((2, 3))]).astype(numpy_dtype(dtype)))
    del values
    assert alive() is None
    for shape in [(), (0, 2)]:
        assert share(array(np.zeros(shape), dtype)).shape == shape


def test_numpy_copies_when_asked_or_when_it_must():
    x = nd.ones((2, 2))
    np.asarray(x)[0, 0] = 2
    for copy in (np.array(x), np.asarray(x, "float64"), x.__array__(copy=True)):
        copy[0, 1] = 3
    same(x[0], [2, 1])
    same(np.asarray(x.tostype("csr")), x.asnumpy())
    for impossible in (
        lambda: x.__array__("int8", False),
        lambda: x.tostype("csr").__array__(None, False),
    ):
        with refused(ValueError, "needs no copy"):
            impossible()


def test_buffers():
    x = nd.zeros((2, 3), dtype="int32")
    view = memoryview(x)
    assert (view.format, view.shape, view.strides, view.readonly) == ("i", (2, 3), (12, 4), False)
    io.BytesIO(np.arange(6, dtype="int32").tobytes()).readinto(view)
    same(x, [[0, 1, 2], [3, 4, 5]])
    assert bytes(x[0, :1]) == bytes(4)
    with refused(BufferError, "without its dtype"):
        zlib.crc32(x)
    for other in (x.tostype("csr"), x.astype("bfloat16")):
        with refused(BufferError, "buffer"):
            memoryview(other)


def test_a_lazy_giant_is_shared_untouched():
    giant = nd.zeros((2**36, 4))
    giant[2**35] = 7
    for values in (np.asarray(giant), giant.__array__(), np.from_dlpack(giant)):
        assert values.shape == giant.shape and values[2**35, 3] == 7


def test_read_only_arrays_stay_so_on_the_other_side():
    x = nd.from_numpy(np.frombuffer(bytes(8), "float32"))
    assert memoryview(x).readonly and not x.__array__().flags.writeable
    with pytest.raises(TypeError):
        io.BytesIO(bytes(8)).readinto(x)
    with refused(BufferError, "read-only"):
        x.__dlpack__()
    assert not nd.from_dlpack(x).writable
    assert nd.from_dlpack(x.__dlpack__(copy=True)).writable
    if NUMPY_2:
        assert not np.from_dlpack(x).flags.writeable and np.from_dlpack(x + 1).flags.writeable
        assert not nd.from_dlpack(np.frombuffer(bytes(8), "float32")).writable


@pytest.mark.each_device
def test_the_arguments_of_dlpack(ctx):
    x = nd.ones(3)
    assert x.__dlpack_device__() == (ctx.device_typeid, 0)
    assert '"dltensor"' in repr(x.__dlpack__(max_version=(0, 8)))
    assert '"dltensor_versioned"' in repr(x.__dlpack__(max_version=(2, 0), stream=None))
    nd.from_dlpack(x.__dlpack__(copy=True))[:] = 2
    nd.from_dlpack(x)[0] = 3
    on_cpu = nd.from_dlpack(x.__dlpack__(dl_device=(1, 0)))
    same(on_cpu, [3, 1, 1])
    assert on_cpu.context == mx.cpu()
    with refused(BufferError, "cannot be shared on"):
        x.__dlpack__(dl_device=(2, 1), copy=False)
    with refused(BufferError, "made dense"):
        x.tostype("row_sparse").__dlpack__()


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_that_nobody_takes_lets_go(version):
    source = np.ones(3)
    capsule, alive = nd.from_numpy(source).__dlpack__(max_version=version), weakref.ref(source)
    del source
    assert alive() is not None
    del capsule
    assert alive() is None


@pytest.mark.each_device
def test_the_cuda_array_interface(ctx):
    x = nd.zeros((3, 2), dtype="int64")
    assert not hasattr(x.tostype("csr"), "__cuda_array_interface__")
    assert hasattr(x, "__cuda_array_interface__") == (ctx != mx.cpu())
    if ctx != mx.cpu():
        whole, rows = x.__cuda_array_interface__, x[1:].__cuda_array_interface__
        assert (rows["shape"], rows["typestr"], rows["version"]) == ((2, 2), "<i8", 3)
        assert rows["data"] == (whole["data"][0] + 16, False)
