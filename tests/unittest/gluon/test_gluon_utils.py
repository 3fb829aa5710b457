"""Splitting, clipping, and downloads from a server of the test's own."""

import concurrent.futures
import hashlib
import http.server
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import _download, autograd, nd
from widend.gluon import utils

BODY = bytes(range(256)) * 64
SHA1 = hashlib.sha1(BODY).hexdigest()


@pytest.mark.parametrize("axis, parts", [(0, 4), (1, 2), (-1, 3), (1, 5)])
def test_uneven_parts_are_numpys(axis, parts):
    values = np.arange(30, dtype="f4").reshape(10, 3)
    got = utils.split_data(nd.array(values), parts, axis, even_split=False)
    for part, want in zip(got, np.array_split(values, parts, axis), strict=True):
        same(part, want)


def test_parts_reach_their_devices_with_exact_ids_and_gradients():
    devices, ids = [mx.cpu(0), mx.cpu(1)], np.array([2**53 + 1, 3])
    parts = utils.split_and_load(ids, devices)
    assert [(x.context, x.asscalar()) for x in parts] == list(zip(devices, ids, strict=True))
    (x := nd.ones(4)).attach_grad()
    assert utils.split_and_load(x, devices[:1])[0] is x
    with autograd.record():
        second = utils.split_and_load(x, devices)[1] * 2
    second.backward()
    same(x.grad, [0, 0, 2, 2])
    with refused(ValueError, "even_split=False"):
        utils.split_data(x, 3)
    with refused(ValueError, "along axis 1"):
        utils.split_data(x, 2, 1)


@pytest.mark.parametrize(
    "dtype, unit", [("float16", 1.5e4), ("float32", 8e37), ("float64", 1e300), ("float32", 1)]
)
def test_clipping_does_not_overflow(dtype, unit):
    arrays = [nd.array([n * unit], mx.cpu(n), dtype) for n in (3, 4)]
    assert utils.clip_global_norm(arrays + arrays[:1], 0.01) == pytest.approx(5 * unit, 1e-3)
    assert [x.asscalar() for x in arrays] == pytest.approx([0.006, 0.008], 2e-3)


def test_clipping_rows_past_2_32():
    rows = nd.sparse.row_sparse_array(([[3, 4]], [2**32]), (2**33, 2))
    same(utils.clip_global_norm([rows], 10, check_isfinite=False), [5])
    same(rows.data, [[3, 4]])
    utils.clip_global_norm([rows], 1)
    same(rows.data, [[0.6, 0.8]], 1e-6)


def test_clipping_leaves_what_it_cannot_scale():
    good = nd.array([5])
    with pytest.warns(UserWarning, match="the norm is inf"):
        utils.clip_global_norm([good, nd.array([np.inf])], 1)
    with refused(TypeError, "of floats"):
        utils.clip_global_norm([good, nd.ones(1, dtype="int32")], 1)
    same(good, [5])


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.server.asked.append(self.path)
        if fault == "silent":
            self.rfile.read(1)  # Until the client hangs up.
            return
        if fault == "together":
            self.server.barrier.wait(10)
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", len(BODY))
        self.end_headers()
        self.wfile.write({"short": BODY[:-1], "wrong": BODY[::-1]}.get(fault, BODY))


@pytest.fixture
def site(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.asked, server.barrier = [], [], threading.Barrier(2)
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(_download, "_FIRST_PAUSE_SECONDS", 0)
        monkeypatch.chdir(tmp_path)
        server.url = utils._get_repo_file_url("gluon/models", "a b")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_download_is_retried_and_then_kept(site):
    site.faults = [503, "short", "wrong"]
    for _ in range(2):
        assert utils.download(site.url, "new/", sha1_hash=SHA1.upper()) == "new/a b"
    assert site.asked == ["/gluon/models/a%20b"] * 4
    Path("new/a b").write_bytes(b"damaged")
    assert utils.check_sha1(utils.download(site.url, Path("new"), sha1_hash=SHA1), SHA1)


@pytest.mark.parametrize(
    "fault, kind, message",
    [
        ("wrong", UserWarning, "SHA-1"),
        ("short", OSError, "bytes came"),
        ("silent", OSError, "timed out"),
        (404, OSError, "404"),
    ],
)
def test_a_failed_download_keeps_the_old_file(site, monkeypatch, fault, kind, message):
    if fault == "silent":
        monkeypatch.setattr(_download, "_TIMEOUT_SECONDS", 0.05)
    site.faults = [fault] * 2
    Path("old").write_bytes(b"old")
    with refused(kind, message):
        utils.download(site.url, "old", overwrite=True, sha1_hash=SHA1, retries=1)
    assert (os.listdir(), Path("old").read_bytes()) == (["old"], b"old")


def test_two_downloads_at_once(site):
    site.faults = ["together"] * 2
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(utils.download, [site.url] * 2)) == ["a b"] * 2
    assert (os.listdir(), Path("a b").read_bytes()) == (["a b"], BODY)


def test_text_helpers():
    assert utils._indent("a\nb", 2) == "a\n  b"
    assert utils._brief_print_list(range(9), 3) == "'0', ..., '7', '8'"
