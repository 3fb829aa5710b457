"""Saving and loading .params files."""

import itertools
import json
import os
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import widend as mx
from support.helpers import DATA, DTYPES, array, linux_only, refused, run_python, same, shared_file
from widend import nd

# Written by MXNet 1.9.1, with what it reads back from them.
OURS = ["all-kinds.params", "list.params"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.params"


def file_of(*records, names=()):
    packed = b"".join(struct.pack("<Q", len(name)) + name for name in names)
    counts = struct.pack("<QQQ", 0x112, 0, len(records)), struct.pack("<Q", len(names))
    return counts[0] + b"".join(records) + counts[1] + packed


def shape(*extents):
    return struct.pack(f"<i{len(extents)}q", len(extents), *extents)


def header(dtype=0, device=(1, 0)):
    return struct.pack("<iii", *device, dtype)


V1, V2, V3 = (struct.pack("<I", magic) for magic in (0xF993FAC8, 0xF993FAC9, 0xF993FACA))
DENSE, ROW_SPARSE, CSR, INT64 = (struct.pack("<i", number) for number in (0, 1, 2, 6))
SIX = np.arange(6, dtype="float32").tobytes()


def row_sparse(rows, stored_rows=3):
    shapes = shape(stored_rows, 2) + shape(9, 2)
    return V2 + ROW_SPARSE + shapes + header() + INT64 + shape(3) + SIX + struct.pack("<3q", *rows)


def csr(indptr, columns):
    start = V2 + CSR + shape(6) + shape(2, 4) + header() + INT64 + shape(3) + INT64 + shape(6)
    return start + SIX + struct.pack("<9q", *indptr, *columns)


@pytest.mark.parametrize("name", [*OURS, "legacy_ndarray.v0", "mtcnn-det1.params"])
def test_real_files_load_as_mxnet_reads_them(name):
    folder = DATA if name in OURS else shared_file("params")
    expected = json.loads((folder / "expected.json").read_text("utf-8"))[name]
    loaded = nd.load(folder / name)
    arrays = loaded if isinstance(loaded, dict) else {str(i): x for i, x in enumerate(loaded)}
    assert list(arrays) == list(expected)
    for key, want in expected.items():
        x = arrays[key]
        assert [list(x.shape), np.dtype(x.dtype).name, x.stype] == list(want.values())[:3]
        assert x.asnumpy().astype("float64").sum() == pytest.approx(want["sum"], rel=1e-12)


@pytest.mark.parametrize("name", OURS)
def test_saving_writes_mxnets_bytes(name, path):
    nd.save(path, nd.load(DATA / name))
    # MXNet left a stale 0 for the number of stored csr values, where we write the true 17.
    stale, true = (CSR + shape(count) + shape(6, 9) for count in (0, 17))
    assert path.read_bytes() == (DATA / name).read_bytes().replace(stale, true)


@pytest.mark.parametrize(
    "start",
    [
        struct.pack("<III", 2, 2, 3) + header(),
        V1 + shape(2, 3) + header(),
        V2 + DENSE + shape(2, 3) + header(),
        V3 + DENSE + shape(2, 3) + header(),
        V2 + DENSE + shape(2, 3) + header(device=(2, 3)),
    ],
    ids=["v0", "V1", "V2", "V3", "from a GPU"],
)
def test_every_version(start):
    (x,) = nd.load_frombuffer(file_of(start + SIX))
    same(x, np.arange(6, dtype="float32").reshape(2, 3))
    assert x.context == mx.cpu()


def test_records_that_mxnet_writes_oddly():
    absent, stale, unsorted = nd.load_frombuffer(
        file_of(V2 + DENSE + shape(), row_sparse([1, 2, 8], stored_rows=0), row_sparse([8, 1, 2]))
    )
    assert absent is None
    same(stale.data, [[0, 1], [2, 3], [4, 5]])
    same(unsorted.data, [[2, 3], [4, 5], [0, 1]])


def test_csr_values_stand_in_their_places():
    (x,) = nd.load_frombuffer(file_of(csr([0, 2, 6], [3, 1, 0, 1, 2, 3])))
    same(x, [[0, 1, 0, 0], [2, 3, 4, 5]])


@pytest.mark.parametrize("dtype", DTYPES)
def test_round_trip(dtype, path):
    shapes = [(), (0,), (0, 3), (2, 0), (2, 3), (600, 1000)]
    arrays = [nd.random.uniform(0, 9, extents).astype(dtype) for extents in shapes]
    arrays += [arrays[-1][5:7], arrays[-1].tostype("row_sparse")]
    arrays += [nd.zeros((3, 2), dtype=dtype, stype=stype) for stype in ("row_sparse", "csr")]
    nd.save(path, arrays)
    for back, original in zip(nd.load(path), arrays, strict=True):
        assert back.stype == original.stype
        same(back, original.asnumpy())


def test_a_lone_array_loads_as_a_list_and_np_shape_writes_v3(path):
    with mx.np_shape(True):
        nd.save(str(path), nd.arange(6).reshape(2, 3))
    assert path.read_bytes() == file_of(V3 + DENSE + shape(2, 3) + header() + SIX)
    assert len(nd.load(path)) == 1


def test_rows_past_2_32_keep_their_ids(path):
    ids = [3, 2**31 + 1, 2**33 + 5]
    nd.save(path, {"t": nd.sparse.row_sparse_array(([[1], [2], [3]], ids), (2**33 + 9, 1))})
    back = nd.load(path)["t"]
    assert back.shape == (2**33 + 9, 1)
    same(back.indices, ids)
    same(back.retain(array(ids[1:])).data, [[2], [3]])


def test_a_file_cut_at_any_length_is_refused():
    whole = (DATA / "all-kinds.params").read_bytes()
    for size in range(len(whole)):
        with refused(ValueError, "damaged"):
            nd.load_frombuffer(whole[:size])


@pytest.mark.parametrize(
    "data, message",
    [
        (b"GIF89a" + bytes(60), "it starts with"),
        (struct.pack("<QQQ", 0x112, 0, 2**60), "it ends where"),
        (file_of(V2 + DENSE + shape(2**40, 2**20) + header()), "it ends where"),
        (file_of(V2 + DENSE + shape(0, 2**40, 2**40) + header()), "claims the shape"),
        (file_of(V2 + DENSE + shape(-2, -3) + header() + SIX), "claims the shape"),
        (file_of(V2 + DENSE + struct.pack("<i", 2**30)), "axes"),
        (file_of(V2 + DENSE + shape(6) + header(dtype=19) + SIX), "unknown dtype 19"),
        (file_of(V2 + INT64 + shape(6) + header() + SIX), "unknown storage type"),
        (file_of(row_sparse([1, 2, 9])), "is 9"),
        (file_of(csr([0, 7, 6], [0] * 6)), "do not describe"),
        (file_of(csr([0, 2, 6], [4] * 6)), "do not describe"),
        (file_of(row_sparse([1, 2, 3]), names=[b"a", b"b"]), "1 arrays but 2 names"),
        (file_of(*[row_sparse([1, 2, 3])] * 2, names=[b"a", b"a"]), "same name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files(data, message):
    with refused(ValueError, message):
        nd.load_frombuffer(data)


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    nd.save(path, {"w": nd.ones(3)})
    with refused(FileNotFoundError, "save: No such file"):
        nd.save(path.parent / "missing" / "x", nd.zeros(3))
    with refused(TypeError, r"data\['note'\] must be an NDArray"):
        nd.save(path, {"w": nd.zeros(3), "note": "text"})
    with refused(TypeError, "names must be strings"):
        nd.save(path, {1: nd.zeros(3)})
    with monkeypatch.context() as patch, refused(OSError, "the disk has"):
        patch.setattr(os, "statvfs", lambda _: os.statvfs_result([1] * 10))
        nd.save(path, nd.ones(100))
    with refused(OSError, "not a regular file"):
        nd.save(path.parent, nd.zeros(3))

    def disk_fails(_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "fsync", disk_fails)
    with refused(OSError, "Input/output error"):
        nd.save(path, {"w": nd.zeros(3)})
    same(nd.load(path)["w"], [1, 1, 1])
    assert os.listdir(path.parent) == [path.name]


def test_saving_a_sparse_array_that_another_thread_replaces(path):
    versions = [
        nd.ones((n, 2)).tostype("row_sparse").retain(nd.arange(k)) for n, k in [(9, 1), (9, 8)]
    ]
    table, done = versions[0].copy(), threading.Event()

    def replace():
        for version in itertools.cycle(versions):
            version.copyto(table)
            if done.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        pool.submit(replace)
        try:
            for _ in range(100):
                nd.save(path, table)
                assert nd.load(path)[0].data.shape in [(1, 2), (8, 2)]
        finally:
            done.set()


def test_saving_keeps_a_link_and_the_permissions(path):
    nd.save(path, nd.zeros(1))
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    nd.save(link, nd.ones(1))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    same(nd.load(path)[0], [1])


def test_loading_a_missing_file(path):
    with refused(FileNotFoundError, "load: No such file.*model.params"):
        nd.load(path)


@linux_only
@pytest.mark.measures_memory
def test_files_stream_without_a_second_copy(path):
    run_python(f"""
        x = nd.ones(128 * MIB, dtype="int8")
        assert peak_during(lambda: nd.save({str(path)!r}, x)) < 8 * MIB
        assert peak_during(lambda: nd.load({str(path)!r})) < 136 * MIB
        nd.save({str(path)!r}, nd.ones((2**20, 100), dtype="int8").tostype("row_sparse"))
        assert peak_during(lambda: nd.load({str(path)!r})) < 116 * MIB
    """)
    path.unlink()
