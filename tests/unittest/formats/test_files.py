""".safetensors, .npy and .npz files, and what holds for every format."""

import io
import json
import os
import signal
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from support import fuzzing
from support.helpers import DATA, DTYPES, array, linux_only, numpy_dtype, refused, run_python, same
from widend import _cli, nd
from widend._formats import blocks

SUFFIXES = [".params", ".safetensors", ".npy", ".npz"]
NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != "bfloat16"]


def examples(dtype):
    grid = (np.arange(24) % 7).astype(numpy_dtype(dtype)).reshape(2, 3, 4)
    return {"z/grid": grid, "é": grid[0, 0, :3], "": grid[:0], "0-d": np.array(grid[0, 0, 1])}


def same_dicts(got, want):
    assert got.keys() == want.keys()
    for name in want:
        same(got[name], want[name])


@pytest.mark.each_device
@pytest.mark.parametrize("dtype", DTYPES)
def test_safetensors_in_both_directions(dtype, tmp_path):
    path, values = tmp_path / "a.safetensors", {"byte": np.ones(1, "int8"), **examples(dtype)}
    nd.save(path, {name: array(x) for name, x in values.items()})
    same_dicts(safetensors.numpy.load_file(path), values)
    assert list(nd.load(path, "r+")) == list(values)
    safetensors.numpy.save_file(values, path, metadata={"note": "theirs"})
    theirs = safetensors.numpy.load_file(path)
    same_dicts(nd.load(path), theirs)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_in_both_directions(dtype, write, tmp_path):
    path, values = tmp_path / "a.npz", examples(dtype)
    nd.save(path, {name: array(x) for name, x in values.items()})
    with np.load(path) as archive:
        same_dicts(dict(archive), values)
    write(path, **values)
    same_dicts(nd.load(path), values)
    same_dicts(nd.load_frombuffer(path.read_bytes()), values)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_npy_in_both_directions(dtype, tmp_path):
    path = tmp_path / "a.npy"
    for values in examples(dtype).values():
        nd.save(path, array(values))
        same(np.load(path), values)
        for version in ((1, 0), (2, 0), (3, 0)):
            with open(path, "wb") as file:
                np.lib.format.write_array(file, values, version)
            same(*nd.load(path), values)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [">f8", ">f2", "<i4", "u1"])
@pytest.mark.parametrize("shape", [(5, 7), (3, 1, 4, 5), (90, 2), (2, 90), (1, 9), (0, 3)])
def test_either_order_of_axes_and_of_bytes(order, dtype, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "CHUNK_BYTES", 64)
    want = np.arange(np.prod(shape), dtype=dtype[-2:]).reshape(shape)
    np.save(tmp_path / "a.npy", want.astype(dtype, order))
    np.savez_compressed(tmp_path / "a.npz", a=want.astype(dtype, order))
    for mode in (None, "r", "c"):
        same(nd.load(tmp_path / "a.npy", mode)[0], want)
        same(nd.load(tmp_path / "a.npz", mode)["a"], want)
    for name in ("a.npy", "a.npz"):
        assert _cli.main(["convert", "-f", str(tmp_path / name), str(tmp_path / "b.npy")]) == 0
        same(np.load(tmp_path / "b.npy"), want)


@pytest.mark.parametrize(
    "name, start",
    [("a.NPY", b"\x93NUMPY"), ("a.npz", b"PK"), ("a.npy.old", b"\x12\x01"), ("a", b"\x12\x01")],
)
def test_the_suffix_chooses_on_save_and_the_contents_on_load(name, start, tmp_path):
    nd.save(tmp_path / name, nd.ones(2))
    assert (tmp_path / name).read_bytes().startswith(start)
    same(*nd.load((tmp_path / name).rename(tmp_path / "wrong.safetensors")), [1, 1])


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_a_list_comes_back_as_a_list(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    for count in (0, 1, 12):
        nd.save(path, [nd.full(1, i) for i in range(count)])
        assert [int(x) for x in nd.load(path)] == list(range(count))
    for names in ([], ["arr_0"]):
        nd.save(path, dict.fromkeys(names, nd.ones(1)))
        assert list(nd.load(path).keys()) == names
    first, second = nd.load(DATA / f"list-v1{suffix}")
    same(first, np.array([1, 2], "int8"))
    same(second, np.array([[2**60 + 1]]))


@pytest.mark.parametrize(
    "suffix, data, message",
    [
        (".npy", [nd.ones(1)] * 2, "not 2 arrays"),
        (".npy", {"w": nd.ones(1)}, "not its name"),
        (".npy", nd.ones(1, dtype="bfloat16"), "bfloat16"),
        (".npz", {"w": nd.ones(1, dtype="bfloat16")}, "bfloat16"),
        (".npz", {"a\0b": nd.ones(1)}, "cannot hold the name"),
        (".npz", {"\udcff": nd.ones(1)}, "not UTF-8"),
        (".safetensors", {"__metadata__": nd.ones(1)}, "named '__metadata__'"),
        *((s, nd.ones((1, 1)).tostype("csr"), "only dense.*is csr") for s in SUFFIXES[1:]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_format_cannot_hold(suffix, data, message, tmp_path):
    with refused(ValueError, f"save: .*{message}"):
        nd.save(tmp_path / f"a{suffix}", data)
    assert not os.listdir(tmp_path)


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_objects_and_dtypes_that_widend_lacks(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Tripwire()]))
    np.savez(tmp_path / "a.npz", w=np.array([Tripwire()]))
    for name in ("a.npy", "a.npz"):
        with refused(ValueError, "does not unpickle objects"):
            nd.load(tmp_path / name)
    for dtype in ("S2", "U3", "i4,f4", "datetime64[s]"):
        np.save(tmp_path / "a.npy", np.zeros(2, dtype))
        with refused(ValueError, "no such dtype"):
            nd.load(tmp_path / "a.npy")


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_a_file_cut_at_any_length_is_refused(suffix, tmp_path):
    nd.save(tmp_path / f"a{suffix}", nd.ones(3))
    whole = (tmp_path / f"a{suffix}").read_bytes()
    # An archive does not need all of its comment.
    for size in range(len(whole.removesuffix(b"widend.list 1"))):
        with refused(ValueError, "damaged"):
            nd.load_frombuffer(whole[:size])


def test_a_changed_value_fails_an_archives_checksum():
    np.savez(file := io.BytesIO(), a=np.full(9000, 77, "uint8"))
    with refused(ValueError, "damaged.*CRC"):
        nd.load_frombuffer(file.getvalue().replace(b"MMM", b"MMN", 1))


def safetensors_file(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


@pytest.mark.parametrize("space", [b" ", b"\n", b"\t\r  "])
def test_whitespace_before_a_safetensors_header(space):
    header = json.dumps({"x": {"dtype": "I8", "shape": [2], "data_offsets": [0, 2]}}).encode()
    data = safetensors_file(space + header, b"\1\xff")
    same_dicts(nd.load_frombuffer(data), safetensors.numpy.load(data))
    with refused(ValueError, "damaged"):
        nd.load_frombuffer(safetensors_file(space + b"[]"))


@pytest.mark.parametrize(
    "dtype, size, name", [("F4", 2, "'F4'"), ("F6_E2M3", 3, "'F6_E2M3'"), ("F8_E8M0", 4, "e8m0")]
)
def test_a_safetensors_dtype_that_widend_lacks_is_named(dtype, size, name, tmp_path, capsys):
    header = {
        "x": {"dtype": dtype, "shape": [4], "data_offsets": [0, size]},
        "y": {"dtype": "I8", "shape": [1], "data_offsets": [size, size + 1]},
    }
    (path := tmp_path / "a").write_bytes(safetensors_file(header, bytes(size + 1)))
    with refused(ValueError, f"holds array 'x' as .*{name}.*, but widend has no such dtype"):
        nd.load(path)
    assert _cli.main(["inspect", str(path)]) == 0 and name in capsys.readouterr().out


def absurd_files():
    def npy_file(shape):
        fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
        return file.getvalue()

    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", npy_file((2**29,)))
        archive.infolist()[0].file_size = 2**31 + 128
    tensor = {"dtype": "F32", "shape": [2**30], "data_offsets": [0, 2**32]}
    return [
        file.getvalue(),
        fuzzing.zipped(npy_file((2**30,))),
        *map(npy_file, [(2**30,), (2**70,), (-1,), (0, 2**40, 2**40), (1,) * 40]),
        b"\x93NUMPY\2\0\xff\xff\xff\xff{",
        struct.pack("<Q", 2**40) + b"{}",
        safetensors_file({"a": tensor}),
        safetensors_file({"a": {**tensor, "shape": [2**70, 0], "data_offsets": [0, 0]}}),
        safetensors_file(b'{"a":' + b"[" * 10**5),
        struct.pack("<QQQ", 0x112, 0, 2**22) + bytes(2**24),
    ]


@linux_only
def test_absurd_headers_under_a_memory_cap(tmp_path):
    for number, data in enumerate(absurd_files()):
        (tmp_path / str(number)).write_bytes(data)
    run_python(f"""
        import pathlib, pytest, resource, widend._formats.loading
        cap = psutil.Process().memory_info().vms + 32 * MIB
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for path in pathlib.Path({str(tmp_path)!r}).iterdir():
            for mode in (None, "r"):
                with pytest.raises(ValueError, match="is damaged(?!.*too large for memory)"):
                    nd.load(path, mode)
    """)


def test_random_damage_gives_arrays_or_our_error():
    assert 1500 < fuzzing.fuzz(3000) < 2950


@linux_only
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_kill_or_a_full_disk_leaves_the_old_file_whole(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    nd.save(path, nd.ones(3))
    # Past the limit on a file's size, a write fails; or, by default, kills the process.
    code = """if True:
        import resource, signal, sys, widend._formats
        from widend import nd
        signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        nd.save(sys.argv[1], nd.ones(2**20))
    """
    for action, status, text in (("SIG_DFL", -signal.SIGXFSZ, b""), ("SIG_IGN", 1, b"save: File")):
        done = subprocess.run([sys.executable, "-c", code, path, action], capture_output=True)
        assert done.returncode == status and text in done.stderr
        same(*nd.load(path), [1, 1, 1])
        assert os.listdir(tmp_path) == [path.name]


def test_saving_where_files_must_have_names(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    nd.save(tmp_path / "a", nd.ones(1))
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with refused(OSError, "save: "):
        nd.save(tmp_path / "a", nd.zeros(1))
    assert os.listdir(tmp_path) == ["a"] and nd.load(tmp_path / "a")[0] == 1


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with refused(OSError, "not a regular file"):
        nd.load(tmp_path / "pipe")
