import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import widend as mx
from support.data_programs import MAGIC
from support.helpers import refused
from support.images import photo
from widend import _opencv
from widend._formats import records
from widend.recordio import MXIndexedRecordIO, MXRecordIO, pack, pack_img, unpack, unpack_img


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(payloads, path="a.rec"):
    file = MXIndexedRecordIO(f"{path}.idx", path, "w")
    for key, payload in enumerate(payloads):
        file.write_idx(key, payload)


def read(path="a.rec"):
    return list(iter(MXRecordIO(path, "r").read, None))


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from([MAGIC, b"a", b"abcd"])).map(b"".join), max_size=4))
def test_payloads_come_back(tmp_path_factory, payloads):
    write(payloads, path := tmp_path_factory.getbasetemp() / "payloads.rec")
    indexed = MXIndexedRecordIO(f"{path}.idx", path, "r")
    assert read(path) == payloads == [indexed.read_idx(key) for key in indexed.keys]


def test_offsets_past_2_32(tmp_path):
    with open("a.rec", "wb") as file:
        for _ in range(9):
            file.write(MAGIC + (2**29 - 8).to_bytes(4, "little"))
            file.seek(2**29 - 8, os.SEEK_CUR)
        file.write(records.encode("", b"far"))
    (tmp_path / "a.idx").write_text(f"{2**63 + 1}\t{9 * 2**29}\n")
    reader = MXIndexedRecordIO("a.idx", "a.rec", "r")
    assert reader.read_idx(2**63 + 1) == b"far" and reader._reader.offsets()[-1] == 9 * 2**29
    with MXIndexedRecordIO("b.idx", "b.rec", "w") as writer:
        writer._files[0].size = 2**32 + 4
        writer.write_idx(0, b"far")
    assert MXIndexedRecordIO("b.idx", "b.rec", "r").read_idx(0) == b"far"


def test_every_cut_within_a_record_is_refused():
    write([b"first", b"abcd" + MAGIC + b"x"])
    for size in range(os.path.getsize("a.rec") - 1, 0, -1):
        os.truncate("a.rec", size)
        with refused(ValueError, "cut short"):
            MXIndexedRecordIO("a.rec.idx", "a.rec", "r")
        if size != 16:
            with refused(ValueError, "cut short"):
                read()


@pytest.mark.parametrize("offset, byte", [(0, 0), (4, 4), (7, 0x1F), (7, 0x40), (16, 0)])
def test_a_damaged_head_is_refused(offset, byte):
    write([b"12345678", b"next"])
    with open("a.rec", "r+b") as file:
        os.pwrite(file.fileno(), bytes([byte]), offset)
    with refused(ValueError, "damaged"):
        MXRecordIO("a.rec", "r").read()


@pytest.mark.parametrize(
    "text, cause",
    [
        (b"key\toffset\n0\t0\n", "line 1"),
        (b"0\t0\n1,12\n", "line 2 .* a tab"),
        (b"0\t-4\n", "line 1"),
        (b"0\t0\n0\t12\n", "two records"),
        (b"0\t4\n", "does not belong"),
        ("0\t0\n".encode("utf-16"), "UTF-8"),
        (b"", "empty"),
    ],
)
def test_bad_indexes(text, cause, tmp_path):
    write([b"a", b"b"])
    (tmp_path / "a.idx").write_bytes(text)
    with refused(ValueError, cause):
        MXIndexedRecordIO("a.idx", "a.rec", "r")


def test_an_index_as_windows_saves_it(tmp_path):
    write([b"a", b"b"])
    (tmp_path / "a.idx").write_bytes("\ufeffé\t12\r\n\r\ny\t0".encode())
    file = MXIndexedRecordIO("a.idx", "a.rec", "r", key_type=str)
    assert [file.read_idx(key) for key in ("é", "y")] == [b"b", b"a"]
    with refused(KeyError, "no key 'z'"):
        file.seek("z")


def test_refused_writes_change_nothing():
    with MXIndexedRecordIO("a.idx", "a.rec", "w") as file:
        file.write_idx(1, bytearray(b"a"))
        for key, data in [(1, b"b"), (2.5, b"b"), (2, "text"), (2, 7)]:
            with pytest.raises(mx.MXNetError, match="write"):
                file.write_idx(key, data)
        with refused(TypeError, "pickled"):
            pickle.dumps(file)
        with refused(AssertionError, "opened with 'w'"):
            file.read()
    with pytest.raises(KeyboardInterrupt), MXIndexedRecordIO("a.idx", "a.rec", "w") as failed:
        failed.write_idx(5, b"lost")
        raise KeyboardInterrupt
    assert read() == [b"a"] and file.keys == [1] and sorted(os.listdir()) == ["a.idx", "a.rec"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_copies_and_children_leave_the_original_alone():
    write([b"a", b"b"])
    reader, writer = MXIndexedRecordIO("a.rec.idx", "a.rec", "r"), MXRecordIO("b.rec", "w")
    writer.write(reader.read())
    assert pickle.loads(pickle.dumps(reader)).read() == b"a"
    if not (child := os.fork()):
        try:
            with pytest.raises(RuntimeError, match="another process"):
                writer.write(b"child")
            writer.close()
            os._exit(reader.read() != b"a")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    writer.write(reader.read())
    writer.close()
    assert read("b.rec") == [b"a", b"b"]


def test_a_file_is_read_before_its_writer_is_closed():
    write([b"old"])
    writer = MXIndexedRecordIO("a.idx", "a.rec", "w")
    writer.write_idx(0, b"a")
    assert MXIndexedRecordIO("a.idx", "a.rec", "r").read_idx(0) == b"a"
    writer.write(b"b")
    del writer
    assert read() == [b"a", b"b"]


def test_headers():
    header, data = unpack(pack((0, mx.nd.array([0.1, 2**24]), 2**64 - 1, 2**53 + 1), b"x"))
    assert header.label.tolist() == [np.float32(0.1), 2**24]
    assert (header.flag, header.id, header.id2, data) == (2, 2**64 - 1, 2**53 + 1, b"x")
    for label in (2**24 + 1, 2.0**24 + 1, [0.5, 2**60 + 1], np.array([2**40 + 1]), 1e39):
        with refused(ValueError, "float32"):
            pack((0, label, 0, 0), b"")
    for number in (-1, 2**64, 1.5):
        with pytest.raises(mx.MXNetError, match="ids"):
            pack((0, 0, number, 0), b"")
    with refused(ValueError, "header needs 32"):
        unpack(pack((0, [1, 2], 0, 0), b"")[:-1])


def test_images():
    assert (unpack_img(pack_img((0, 1, 2, 3), photo(), img_fmt=".PNG"))[1] == photo()).all()
    record = pack_img((0, 1, 2, 3), photo().astype("float32"))
    assert unpack_img(record, 0)[1].shape == (37, 53)
    assert len(pack_img((0, 1, 2, 3), photo(), 10)) < len(record)
    with refused(ValueError, "not an image"):
        unpack_img(record[:40])
    with refused(ValueError, "0 to 255"):
        pack_img((0, 1, 2, 3), photo() * 2.0)


def test_without_opencv(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.setattr(_opencv, "_load", _opencv._load.__wrapped__)
    with refused(ImportError, r"imdecode: .*widend\[image\]"):
        mx.image.imdecode(b"x")


@pytest.mark.parametrize(
    "start, scope",
    [
        (None, "global writer"),
        ("fork", "global writer"),
        ("fork", "pass"),
        ("spawn", "global writer"),
    ],
)
@pytest.mark.parametrize("ending", ["pass", "raise SystemExit", "raise KeyboardInterrupt", "1 / 0"])
def test_an_unclosed_file_is_kept_unless_its_program_fails(ending, start, scope, tmp_path_factory):
    script, path = tmp_path_factory.mktemp("a") / "a.py", tmp_path_factory.mktemp("b") / "data.rec"
    with mx.recordio.MXRecordIO(path, "w") as writer:
        writer.write(b"old")
    script.write_text(f"""import multiprocessing, widend as mx
def work():
    {scope}
    writer = mx.recordio.MXRecordIO({str(path)!r}, "w")
    writer.write(b"new")
    {ending}
if __name__ == "__main__":
    multiprocessing.get_context({start!r}).Process(target=work).start() if {start!r} else work()
""")
    subprocess.run([sys.executable, script], capture_output=True, timeout=60)
    kept = b"new" if ending in ("pass", "raise SystemExit") else b"old"
    assert mx.recordio.MXRecordIO(path, "r").read() == kept
    assert os.listdir(path.parent) == [path.name]
