"""Arrays that stay in the user's files."""

import gc
import itertools
import os

import numpy as np
import pytest

import widend as mx
from support.helpers import MIB, linux_only, refused, run_python, same
from widend import autograd, nd
from widend._formats import loading

GRID = np.arange(12_000, dtype="float32").reshape(3000, 4)
SUFFIXES = [".params", ".safetensors", ".npy", ".npz"]


@pytest.fixture(params=SUFFIXES)
def path(request, tmp_path):
    path = tmp_path / f"table{request.param}"
    nd.save(path, nd.array(GRID))
    return path


def test_memmap(tmp_path):
    path = tmp_path / "a.npy"
    x = nd.memmap(path, (1000, 3), "int64")
    x[999] = 2**60 + 1
    x.flush()
    same(np.load(path)[998:, 0], np.array([0, 2**60 + 1]))
    assert path.stat().st_blocks * 512 >= 24_000
    for shape in [(), (0, 3), 5]:
        path.unlink()
        assert nd.memmap(path, shape, "bool").shape == np.load(path).shape
    for kind, message, shape, dtype in [
        (ValueError, "negative", (-1, 2), "int8"),
        (ValueError, "bfloat16", 2, "bfloat16"),
        (TypeError, "`shape`", None, "int8"),
        (OSError, "the disk has", 2**50, "int8"),
        (ValueError, "64 bits", (0, 2**40, 2**40), "int8"),
    ]:
        with refused(kind, message):
            nd.memmap(tmp_path / "b.npy", shape, dtype)
    assert np.load(path).shape == (5,) and os.listdir(tmp_path) == ["a.npy"]


def test_a_read_only_array_follows_its_file_and_refuses_every_write(path):
    (x,) = nd.load(path, mmap_mode="r")
    same(x, GRID)
    with open(path, "r+b") as file:
        file.seek(path.read_bytes().index(GRID[-1].tobytes()))
        file.write(bytes(4))
    assert x[-1, 0] == 0 and not x.writable and not np.asarray(x).flags.writeable
    rows = nd.ones(x.shape).tostype("row_sparse")
    for write in (
        lambda: x.__iadd__(1),
        lambda: x.__setitem__(slice(None), 0),
        lambda: x[5:].__setitem__([1, 2], 1),
        lambda: x.__setitem__((slice(None), 1), 1),
        lambda: nd.sgd_update(x, rows, lr=1, out=x),
        lambda: nd.random.uniform(shape=x.shape, out=x),
    ):
        with refused(ValueError, "read-only"):
            write()
    same(x[:-1], GRID[:-1])


def test_a_read_only_array_stays_so_through_an_old_capsule(path):
    (x,) = nd.load(path, mmap_mode="r")
    assert not nd.from_dlpack(x.to_dlpack_for_read()).writable


def test_two_mappings_of_one_file_overlap(tmp_path):
    table = nd.memmap(tmp_path / "a.npy", GRID.shape)
    table[:] = GRID
    (again,) = nd.load(tmp_path / "a.npy", mmap_mode="r")
    nd.reverse(again[1:], axis=0, out=table[:-1])
    same(again[:-1], GRID[:0:-1])


def test_changes_to_a_copy_stay_out_of_the_file(path):
    before, (x,) = path.read_bytes(), nd.load(path, mmap_mode="c")
    x[[1]] = 0
    x += 1
    x.flush()
    same(x[:3, 0], [1, 1, 9])
    assert path.read_bytes() == before


def test_a_copy_that_is_written_whole_spills(spilling):
    nd.save(spilling / "a.params", [nd.ones(3), nd.arange(MIB)])
    x = nd.load(spilling / "a.params", mmap_mode="c")[1]
    x[5] = 0
    x += 1
    assert mx._native._runtime.storage_use()[2] >= 4 * MIB
    same(x[[0, 4, 5, MIB - 1]], [1, 5, 1, MIB])
    assert nd.load(spilling / "a.params")[1][5] == 5


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_training_in_place(path, stype, optimizer):
    if path.suffix == ".npz":
        with refused(ValueError, "checksum"):
            nd.load(path, mmap_mode="r+")
        return
    tables = nd.load(path, mmap_mode="r+")[0], nd.array(GRID)
    for table in tables:
        update = mx.optimizer.get_updater(mx.optimizer.create(optimizer, learning_rate=0.5))
        table.attach_grad(stype=stype)
        with autograd.record():
            rows = nd.Embedding(nd.array([7, 2999, 7]), table, 3000, 4)
        rows.backward()
        update(0, table.grad, table)
        table.flush()
    assert tables[1][7, 0] < 28
    same(nd.load(path)[0], tables[1].asnumpy())


@pytest.mark.parametrize("mode", ["r", "c"])
def test_saving_over_a_mapped_file(path, mode):
    (x,) = nd.load(path, mmap_mode=mode)
    nd.save(path, x[:2])
    same(nd.load(path)[0], GRID[:2])
    row = x[2999]
    del x
    path.unlink()
    gc.collect()
    same(row, GRID[2999])


def test_arrays_that_cannot_be_mapped_are_copied_or_refused(tmp_path, monkeypatch):
    path = tmp_path / "a.params"
    for why, second in (("not aligned", nd.ones((1, 2))), ("csr", nd.ones((1, 2)).tostype("csr"))):
        nd.save(path, {"odd": nd.ones(1, dtype="int8"), "w": second})
        for mode in "rc":
            same(nd.load(path, mode)["w"], [[1, 1]])
        with refused(ValueError, f"array 'w' is {why}"):
            nd.load(path, "r+")
    np.save(tmp_path / "a.npy", GRID.T)
    assert [nd.load(tmp_path / "a.npy", mode)[0].writable for mode in "rc"] == [False, True]
    with refused(ValueError, "`mmap_mode` must be one of"):
        nd.load(path, "w+")
    monkeypatch.setattr(loading, "_WARN_FROM_BYTES", 1000)
    with pytest.warns(RuntimeWarning, match="Fortran's order, and so is read whole"):
        nd.load(tmp_path / "a.npy", "r")


@linux_only
@pytest.mark.parametrize(
    "suffix, mode",
    [*itertools.product(SUFFIXES[:2], ["r", "r+", "c"]), (".npz", "r"), (".npz", "c")],
)
def test_small_arrays_share_a_mapping(suffix, mode, tmp_path):
    path = tmp_path / f"a{suffix}"
    nd.save(path, [*nd.array(GRID[:500]), nd.zeros(17 * MIB, dtype="int8"), nd.array(GRID[500])])
    arrays = nd.load(path, mode)
    with open("/proc/self/maps") as mappings:
        assert sum(str(path) in line for line in mappings) <= 3
    del arrays[500]
    same(nd.stack(*arrays), GRID[:501])
    if mode == "r":
        with refused(ValueError, "read-only"):
            arrays[7][0] = 1
        return
    # A write to one array is none to its neighbour, which autograd would refuse.
    arrays[8].attach_grad()
    with autograd.record():
        squares = arrays[8] * arrays[8]
    arrays[7][:] = -1
    squares.backward()
    same(arrays[8].grad, 2 * GRID[8])
    arrays[7].flush()
    same(nd.stack(*arrays[6:9])[:, 0], [24, -1, 32])
    assert nd.load(path)[7][0] == (-1 if mode == "r+" else 28)


@linux_only
@pytest.mark.measures_memory
def test_running_out_of_mappings_is_named(tmp_path):
    nd.save(path := tmp_path / "a", nd.ones(3))
    with open("/proc/sys/vm/max_map_count") as setting:
        if (allowed := int(setting.read())) > 2**20:
            pytest.skip("this system allows too many mappings to use up")
    printed = run_python(f"""
        import ctypes, mmap
        nd.load({str(path)!r}, "r")
        spare = [bytearray(400) for _ in range(20_000)][::100]  # Python keeps their memory.
        region, protect = mmap.mmap(-1, 2 * {allowed} * mmap.PAGESIZE), ctypes.CDLL(None).mprotect
        at = ctypes.addressof(ctypes.c_char.from_buffer(region))
        while protect(ctypes.c_void_p(at), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0:
            at += 2 * mmap.PAGESIZE
        errors = []
        for make in (lambda: nd.load({str(path)!r}, "r"), lambda: [nd.zeros(MIB), nd.ones(MIB)]):
            try:
                [make() for _ in range(9)]
            except MemoryError as error:
                errors.append(error)
        region.close()
        print(errors)
    """)
    assert printed.count("vm.max_map_count") == 2


def test_holes_are_filled_before_they_can_be_written(tmp_path):
    path = tmp_path / "a.npy"
    np.lib.format.open_memmap(path, "w+", "int8", (8 * MIB,))
    nd.load(path, "r")
    assert path.stat().st_blocks * 512 < MIB
    nd.load(path, "r+")
    assert path.stat().st_blocks * 512 >= 8 * MIB


@linux_only
def test_a_cold_lookup_reads_only_its_pages_and_waits_for_few(tmp_path):
    printed = run_python(f"""
        import os, resource
        path, rows = {str(tmp_path / "a.npy")!r}, 2**21
        nd.save(path, nd.arange(16 * rows, dtype="int32").reshape(rows, 16))
        def cold(ids):
            os.posix_fadvise(os.open(path, os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
            (table,), before = nd.load(path, "r"), resource.getrusage(resource.RUSAGE_SELF)
            out = nd.Embedding(nd.array(ids, dtype="int64"), table, rows, 16)
            after = resource.getrusage(resource.RUSAGE_SELF)
            assert np.array_equal(out.asnumpy(), 16 * ids[:, None] + np.arange(16))
            return (after.ru_inblock - before.ru_inblock) * 512, after.ru_majflt - before.ru_majflt
        cold(np.random.RandomState(0).randint(0, rows, 600_000))  # Several batches.
        print(*cold(np.arange(100) * 20_000))
        os.unlink(path)
    """)
    read, waits = map(int, printed.split())
    if read == 0:
        pytest.skip("this folder's files cannot be dropped from memory")
    assert read < 2 * MIB and waits < 50
