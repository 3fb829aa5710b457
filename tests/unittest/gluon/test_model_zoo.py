"""Pretrained models, from a server of the test's own. tests/parity compares the networks."""

import concurrent.futures
import functools
import hashlib
import http.server
import os
import threading
import zipfile
from pathlib import Path

import pytest

from support.helpers import refused, same
from widend import nd
from widend.gluon.model_zoo import model_store, vision


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """A function that puts a model on the server, and returns its archive and its future path."""
    (folder := tmp_path / "site/gluon/models").mkdir(parents=True)

    def put(name, body):
        monkeypatch.setitem(model_store._model_sha1, name, hashlib.sha1(body).hexdigest())
        stem = f"{name}-{model_store.short_hash(name)}"
        with zipfile.ZipFile(folder / f"{stem}.zip", "w") as archive:
            archive.writestr("other.txt", "unwanted")
            archive.writestr(f"{stem}.params", body)
        return folder / f"{stem}.zip", tmp_path / f"home/models/{stem}.params"

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MXNET_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield put
        server.shutdown()


def test_a_pretrained_model_is_fetched_once(publish, tmp_path):
    net, x = vision.mobilenet0_25(classes=3), nd.ones((1, 3, 8, 8))
    net.initialize("ones")
    want = net(x).asnumpy()
    net.save_params(tmp_path / "saved")
    archive, path = publish("mobilenet0.25", (tmp_path / "saved").read_bytes())
    same(vision.get_model("MobileNet0.25", pretrained=True, classes=3)(x), want)
    archive.unlink()
    assert model_store.get_model_file("mobilenet0.25") == str(path)
    assert os.listdir(path.parent) == [path.name]


def test_a_damaged_file_is_fetched_again(publish):
    _, path = publish("net", b"values")
    Path(model_store.get_model_file("net")).write_bytes(b"val")
    with pytest.warns(UserWarning, match="wrong SHA-1"):
        model_store.get_model_file("net")
    assert path.read_bytes() == b"values"


@pytest.mark.parametrize("fault", ["no archive", "no member", "other values"])
def test_a_wrong_archive_leaves_nothing(publish, fault):
    archive, path = publish("net", b"values")
    with zipfile.ZipFile(archive, "w") as wrong:
        wrong.writestr("other" if fault == "no member" else path.name, b"other")
    if fault == "no archive":
        archive.write_text("<html>")
    with refused(ValueError, "does not hold the parameters of net"):
        model_store.get_model_file("net")
    assert os.listdir(path.parent) == []


def test_many_may_fetch_at_once(publish):
    _, path = publish("net", body := bytes(2**20))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda _: Path(model_store.get_model_file("net")).read_bytes(), range(4))
        assert all(own == body for own in found)
    assert os.listdir(path.parent) == [path.name]


def test_purge_keeps_the_users_own_files(tmp_path):
    for name in "net-0123abcd.params", "mine-0001.params":
        (tmp_path / name).touch()
    model_store.purge(tmp_path)
    model_store.purge(tmp_path / "absent")
    assert os.listdir(tmp_path) == ["mine-0001.params"]


def test_unknown_models_are_refused():
    with refused(ValueError, "resnet18_v1.*not 'resnet18'"):
        vision.get_model("resnet18")
    with refused(ValueError, r"no pretrained parameters for 'mobilenet0\.1'"):
        vision.get_mobilenet(0.1, pretrained=True)
    assert vision._MODELS.keys() == model_store._model_sha1.keys()
