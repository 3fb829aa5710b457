"""What writing a file does to the one that has its name."""

import errno
import os
import stat
import struct

import numpy as np
import pytest

import widend as mx
from support.helpers import linux_only, refused, run_python, same
from widend import _cli, nd
from widend._formats import atomic_files

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def converted(path):
    nd.save(source := path.with_name("source"), nd.ones(2))
    if _cli.main(["convert", "--force", str(source), str(path)]):
        raise mx._errors.FileError(errno.EBUSY, "it is mapped")


WRITERS = [
    lambda path: nd.save(path, nd.ones(2)),
    lambda path: mx.embedding.EmbeddingBags([(2, 2)]).save(path),
    converted,
]


@pytest.fixture(params=WRITERS, ids=["array", "bags", "convert"])
def write(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    np.save(path := tmp_path / "table.npy", np.full(4, 7, "float32"))
    return path


def test_a_new_mapped_array_and_a_conversion_replace_nothing(path, tmp_path, capsys):
    (link := tmp_path / "link.npy").symlink_to(path)
    nd.save(source := tmp_path / "source", nd.ones(2))
    for name in (path, link):
        with refused(OSError, "exists already.*mmap_mode='r\\+'"):
            nd.memmap(name, 4)
        assert _cli.main(["convert", str(source), str(name)]) == 1
        assert "--force" in capsys.readouterr().err
    same(np.load(path), [7] * 4)
    assert len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept(has_links, tmp_path, monkeypatch):
    def no_link(*_, **__):
        raise PermissionError(errno.EPERM, "no hard links")

    if not has_links:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
        monkeypatch.setattr(os, "link", no_link)
    with pytest.raises(FileExistsError), atomic_files.atomic_write(str(tmp_path / "a"), 0, "no"):
        (tmp_path / "a").write_text("theirs")
    assert nd.memmap(tmp_path / "b", 3).shape == np.load(tmp_path / "b").shape
    assert (tmp_path / "a").read_text() == "theirs" and sorted(os.listdir(tmp_path)) == ["a", "b"]


def test_no_name_of_a_file_that_is_mapped_for_writing_is_replaced(write, path, tmp_path):
    (soft := tmp_path / "soft.npy").symlink_to(path)
    os.link(path, hard := tmp_path / "hard.npy")
    view = nd.load(path, "r+")[0][2:]
    for name in (path, soft, hard):
        with refused(OSError, "is mapped"):
            write(name)
    view[:] = 9
    same(np.load(path), [7, 7, 9, 9])
    cycle = [view]
    cycle.append(cycle)
    del view, cycle
    write(path)
    assert not path.samefile(hard)


def test_a_mapping_is_known_where_there_are_no_locks(tmp_path, monkeypatch):
    monkeypatch.delattr(atomic_files.fcntl, "F_OFD_SETLK", raising=False)
    table = nd.memmap(tmp_path / "a.npy", 2)
    with refused(OSError, "save: .*is mapped.*flush"):
        nd.save(tmp_path / "a.npy", table)


@linux_only
def test_another_process_does_not_replace_a_mapped_file(path, tmp_path):
    tables = nd.load(path, "r+"), nd.memmap(tmp_path / "new.npy", 2)
    printed = run_python(f"""
        for path in {[str(path), str(tmp_path / "new.npy")]}:
            try:
                nd.save(path, nd.ones(1))
            except mx.MXNetError as error:
                print(error)
    """)
    assert printed.count("is mapped") == len(tables)


@as_root
def test_owner_group_and_mode_are_kept_through_a_link(write, path, tmp_path):
    (link := tmp_path / "link.npy").symlink_to(path)
    os.chown(path, 501, 502)
    path.chmod(0o2750)
    before = path.stat()
    write(link)
    after = path.stat()
    assert (after.st_uid, after.st_gid, stat.S_IMODE(after.st_mode)) == (501, 502, 0o2750)
    assert link.is_symlink() and after.st_ino != before.st_ino


@as_root
def test_a_file_that_cannot_keep_its_owner_is_kept(path, monkeypatch):
    def not_permitted(*_):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    os.chown(path, 501, 502)
    monkeypatch.setattr(os, "fchown", not_permitted)
    with refused(PermissionError, "belongs to 501:502"):
        nd.save(path, nd.ones(1))
    same(np.load(path), [7] * 4)


@linux_only
def test_access_lists_and_attributes_are_kept(path, tmp_path):
    # Version 2, and then: the owner, user 501, the group, the mask and others.
    entries = [(1, 6, -1), (2, 4, 501), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    nd.save(plain := tmp_path / "plain", nd.ones(1))
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
        os.setxattr(path, "user.origin", b"run 7")
    except OSError:
        pytest.skip("this file system has no access lists or attributes")
    nd.save(path, nd.ones(1))
    assert os.getxattr(path, "system.posix_acl_access") == acl
    assert os.getxattr(path, "user.origin") == b"run 7"
    os.setxattr(tmp_path, "system.posix_acl_default", acl)
    nd.save(plain, nd.ones(1))
    assert "system.posix_acl_access" not in os.listxattr(plain)


def test_a_folder_is_synced_if_its_file_system_can(path, monkeypatch):
    real, failures = os.fsync, [errno.EIO, errno.EINVAL]

    def fsync(file):
        if stat.S_ISDIR(os.fstat(file).st_mode):
            raise OSError(failures.pop(), "it failed")
        real(file)

    monkeypatch.setattr(os, "fsync", fsync)
    nd.save(path, nd.ones(1))
    same(np.load(path), [1])
    with refused(OSError, "save: it failed"):
        nd.save(path, nd.ones(1))
