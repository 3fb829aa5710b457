"""Downloads, from a server of the test's own."""

import bz2
import gzip
import http.server
import io
import os
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support.helpers import refused, same
from widend import test_utils as tu
from widend.test_utils import _downloads


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.asked.append(name)
        body = self.server.files.get(name, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", len(body) + (name == "short"))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(_downloads, "_SITE", server.url)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return buffer.getvalue()


def test_a_file_is_fetched_once(site):
    site.files["a"] = b"old"
    path = Path(tu.download(f"{site.url}/a", dirname="new/folder"))
    site.files["a"] = b"new"
    assert Path(tu.download(f"{site.url}/a", str(path))).read_bytes() == b"old"
    assert Path(tu.download(f"{site.url}/a", str(path), overwrite=True)).read_bytes() == b"new"


@pytest.mark.parametrize("name, tries", [("short", 3), ("absent", 1)])
def test_a_failure_leaves_nothing(site, name, tries):
    site.files["short"] = b"abc"
    with refused(OSError, "cannot fetch"):
        tu.download(f"{site.url}/{name}", retries=2)
    assert (os.listdir(), len(site.asked)) == ([], tries)


def test_mnist(site):
    def idx(*shape):
        return (
            bytes([0, 0, 8, len(shape)])
            + np.array(shape, ">u4").tobytes()
            + b"\3" * np.prod(shape).item()
        )

    files = {
        name: idx(4, 28, 28) if "images" in name else idx(4) for name in _downloads._MNIST.values()
    }
    site.files = {f"{name}.gz": gzip.compress(body) for name, body in files.items()}
    site.files["mnist.zip"] = zipped(files)
    for _ in range(2):
        mnist = tu.get_mnist()
        train, _ = tu.get_mnist_iterator(2, (784,))
    same(mnist["test_data"], np.full((4, 1, 28, 28), 3 / 255, "f4"), 1e-6)
    same(mnist["train_label"], np.full(4, 3, "i1"))
    assert next(train).data[0].shape == (2, 784)
    assert len(site.asked) == 5


def test_archives_and_models(site):
    site.files = {"a.bz2": bz2.compress(b"text"), "b.zip": zipped({"../up": b"1"}), "s": b"{}"}
    tu.get_bz2_data("data", "a", f"{site.url}/a.bz2", "a.bz2")
    assert Path("data/a").read_bytes() == b"text"
    with refused(ValueError, "outside its folder"):
        tu.get_zip_data("data", f"{site.url}/b.zip", "b.zip")
    urls = {"m": dict.fromkeys(("symbol", "params"), f"{site.url}/s")}
    assert tu.download_model("m", "zoo", urls) == tu.download_model("m", "zoo") == ("zoo/m", 0)
    with refused(ValueError, "no URL"):
        tu.download_model("other")
