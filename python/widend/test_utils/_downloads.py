"""Files and data sets from the web. What is there already is used, and files appear whole."""

import bz2
import gzip
import os
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from widend import _download, io
from widend._errors import FileError, MXValueError, file_errors
from widend._formats.atomic_files import atomic_write

_SITE = "https://data.mxnet.io"
_MNIST = {
    "train_data": "train-images-idx3-ubyte",
    "train_label": "train-labels-idx1-ubyte",
    "test_data": "t10k-images-idx3-ubyte",
    "test_label": "t10k-labels-idx1-ubyte",
}


def _store(source: Any, path: str) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with atomic_write(path, 0) as file:
        shutil.copyfileobj(source, file)


def download(
    url: str,
    fname: str | None = None,
    dirname: str | None = None,
    overwrite: bool = False,
    retries: int = 5,
) -> str:
    """Fetches `url` into the file `fname` in the folder `dirname`, and returns its path.

    The name is the URL's last part by default. A file that exists is kept, unless `overwrite`.
    After a failure there are up to `retries` more tries.
    """
    name = fname or _download.last_part(url)
    _download.check_request(name, retries)
    path = os.path.join(dirname or "", name)
    if overwrite or not os.path.exists(path):
        _download.fetch(url, path, retries)
    return path


def _unzip(archive: str, folder: str) -> None:
    try:
        with file_errors("unpacking", archive), zipfile.ZipFile(archive) as members:
            files = [member for member in members.infolist() if not member.is_dir()]
            for name in (member.filename for member in files):
                if os.path.isabs(name) or ".." in name.split("/"):
                    raise MXValueError(f"{archive} has {name!r}, which is outside its folder")
            for member in files:
                if not os.path.exists(path := os.path.join(folder, member.filename)):
                    with members.open(member) as source:
                        _store(source, path)
    except zipfile.BadZipFile as error:
        raise MXValueError(f"{archive} is not a whole zip file: {error}") from None


def get_zip_data(data_dir: str, url: str, data_origin_name: str) -> None:
    """Unpacks into `data_dir` its zip file `data_origin_name`, fetched from `url` if need be."""
    _unzip(download(url, data_origin_name, data_dir), data_dir)


def get_bz2_data(data_dir: str, data_name: str, url: str, data_origin_name: str) -> None:
    """Makes `data_name` in `data_dir` from the bzip2 file `data_origin_name`, or from `url`."""
    if not os.path.exists(path := os.path.join(data_dir, data_name)):
        archive = download(url, data_origin_name, data_dir)
        try:
            with bz2.open(archive) as source:
                _store(source, path)
        except (OSError, EOFError) as error:
            raise FileError(f"get_bz2_data: cannot unpack {archive}: {error}") from None


def _read_idx(path: str) -> Any:
    try:
        with gzip.open(path) as file:
            shape = np.frombuffer(file.read(4 * file.read(4)[3]), ">u4")
            return np.frombuffer(file.read(), np.uint8).reshape(shape.tolist())
    except (OSError, EOFError, IndexError, ValueError) as error:
        raise MXValueError(f"get_mnist: {path} is not a whole file of MNIST: {error}") from None


def get_mnist() -> dict[str, Any]:
    """Returns MNIST's `train_data`, `train_label`, `test_data` and `test_label` as NumPy arrays.

    Images are (N, 1, 28, 28), from 0 to 1. The four .gz files are kept in the current folder.
    """
    read = {k: _read_idx(download(f"{_SITE}/data/mnist/{name}.gz")) for k, name in _MNIST.items()}
    return {
        key: own[:, None].astype(np.float32) / 255 if key.endswith("data") else own.astype(np.int8)
        for key, own in read.items()
    }


def _get_archive(name: str, members: Sequence[str]) -> None:
    if not all(os.path.exists(os.path.join("data", member)) for member in members):
        get_zip_data("data", f"{_SITE}/mxnet/data/{name}", name)


def get_mnist_ubyte() -> None:
    """Puts MNIST's four files into the folder `data`."""
    _get_archive("mnist.zip", list(_MNIST.values()))


def get_mnist_pkl() -> None:
    """Puts `mnist.pkl.gz` into the folder `data`."""
    download(f"{_SITE}/mxnet/data/mnist.pkl.gz", dirname="data")


def get_cifar10() -> None:
    """Puts CIFAR-10's record files into the folder `data/cifar`."""
    _get_archive(
        "cifar10.zip", [f"cifar/{a}.{b}" for a in ("train", "test") for b in ("rec", "lst")]
    )


def get_mnist_iterator(
    batch_size: int, input_shape: Sequence[int], num_parts: int = 1, part_index: int = 0
) -> tuple[Any, Any]:
    """Returns iterators over MNIST's training and test sets, in batches of `batch_size`.

    Images are flat unless `input_shape` has three axes. Each is part `part_index` of `num_parts`.
    """
    get_mnist_ubyte()
    train, test = (
        io.MNISTIter(
            image=os.path.join("data", _MNIST[f"{part}_data"]),
            label=os.path.join("data", _MNIST[f"{part}_label"]),
            batch_size=batch_size,
            flat=len(input_shape) != 3,
            num_parts=num_parts,
            part_index=part_index,
        )
        for part in ("train", "test")
    )
    return train, test


def download_model(
    model_name: str, dst_dir: str = "./", meta_info: Mapping[str, Mapping[str, str]] | None = None
) -> tuple[str, int]:
    """Returns the prefix and epoch of the checkpoint `model_name` in `dst_dir`.

    Files that are missing come from the URLs `meta_info[model_name]['symbol']` and `['params']`.
    """
    prefix, urls = os.path.join(dst_dir, model_name), (meta_info or {}).get(model_name, {})
    for kind, path in {
        "symbol": f"{prefix}-symbol.json",
        "params": f"{prefix}-0000.params",
    }.items():
        if not os.path.exists(path):
            if kind not in urls:
                raise MXValueError(f"download_model: {path} is missing, and `meta_info` has no URL")
            download(urls[kind], path)
    return prefix, 0
