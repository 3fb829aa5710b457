"""Datasets whose samples are an image of uint8, as height x width x channels, and its label."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from widend import _arguments, _errors, image, nd, recordio
from widend._arguments import Path
from widend.context import cpu
from widend.gluon.data import _downloads
from widend.gluon.data.dataset import Dataset, RecordFileDataset, _DownloadedDataset
from widend.io import _files

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
]

_Transform = Callable[[Any, Any], Any] | None


class _Public(_DownloadedDataset):
    _namespace: str

    def __init__(
        self, root: Path | None = None, train: bool = True, transform: _Transform = None
    ) -> None:
        self._train = train
        super().__init__(_downloads.folder(root, self._namespace), transform)

    def _keep(self, images: Any, labels: Any) -> None:
        if len(images) != len(labels):
            raise _errors.MXValueError(
                f"{type(self).__name__}: there are {len(images)} images but {len(labels)} labels"
            )
        self._data, self._label = nd.array(images, cpu(), "uint8"), labels.astype("int32")


class MNIST(_Public):
    """Handwritten digits of 28 x 28 x 1 pixels: the training set if `train`, or else the test set.

    They are downloaded into the folder `root`, by default datasets/mnist in `MXNET_HOME`.
    `transform` makes a sample from an image and its label.
    """

    _namespace = "mnist"
    _train_data = ("train-images-idx3-ubyte.gz", "6c95f4b05d2bf285e1bfb0e7960c31bd3b3f8a7d")
    _train_label = ("train-labels-idx1-ubyte.gz", "2a80914081dc54586dbdf242f9805a6b8d2a15fc")
    _test_data = ("t10k-images-idx3-ubyte.gz", "c3a25af1f52dad7f726cce8cacb138654b760d48")
    _test_label = ("t10k-labels-idx1-ubyte.gz", "763e7fa3757d93b0cdec073cef058b2004252c17")

    def _get_data(self) -> None:
        train, test = (self._train_data, self._train_label), (self._test_data, self._test_label)
        images, labels = (
            _files.read_idx(
                type(self).__name__, _downloads.fetch(self._root, self._namespace, file), rank
            )
            for file, rank in zip(train if self._train else test, (3, 1), strict=True)
        )
        self._keep(images[..., None], labels)


class FashionMNIST(MNIST):
    """Pictures of clothes, with the shapes of `MNIST`, and its `root`, `train` and `transform`."""

    _namespace = "fashion-mnist"
    _train_data = ("train-images-idx3-ubyte.gz", "0cf37b0d40ed5169c6b3aba31069a9770ac9043d")
    _train_label = ("train-labels-idx1-ubyte.gz", "236021d52f1e40852b06a4c3008d8de8aef1e40b")
    _test_data = ("t10k-images-idx3-ubyte.gz", "626ed6a7c06dd17c0eec72fa3be1740f146a2863")
    _test_label = ("t10k-labels-idx1-ubyte.gz", "17f9ab60e7257a1620f4ad76bbbaf857c3920701")


class CIFAR10(_Public):
    """Photos of 32 x 32 x 3 pixels in 10 classes. `root`, `train` and `transform` are `MNIST`'s."""

    _namespace, _label_bytes, _fine_label = "cifar10", 1, False
    _archive_file = ("cifar-10-binary.tar.gz", "fab780a1e191a7eda0f345501ccd62d20f7ed891")
    _train_data: tuple[_downloads.File, ...] = (
        ("data_batch_1.bin", "aadd24acce27caa71bf4b10992e9e7b2d74c2540"),
        ("data_batch_2.bin", "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795"),
        ("data_batch_3.bin", "1dd00a74ab1d17a6e7d73e185b69dbf31242f295"),
        ("data_batch_4.bin", "aab85764eb3584312d3c7f65fd2fd016e36a258e"),
        ("data_batch_5.bin", "26e2849e66a845b7f1e4614ae70f4889ae604628"),
    )
    _test_data = (("test_batch.bin", "67eb016db431130d61cd03c7ad570b013799c88c"),)

    def _get_data(self) -> None:
        op, files = type(self).__name__, self._train_data if self._train else self._test_data
        paths = _downloads.extract(op, self._root, self._namespace, self._archive_file, files)
        row = np.dtype(
            [("labels", "uint8", (self._label_bytes,)), ("planes", "uint8", (3, 32, 32))]
        )
        rows = np.concatenate([np.fromfile(path, row) for path in paths])
        self._keep(rows["planes"].transpose(0, 2, 3, 1), rows["labels"][:, int(self._fine_label)])


class CIFAR100(CIFAR10):
    """As `CIFAR10` with `root`, `train` and `transform`: 100 classes if `fine_label`, else 20."""

    _namespace, _label_bytes = "cifar100", 2
    _archive_file = ("cifar-100-binary.tar.gz", "a0bb982c76b83111308126cc779a992fa506b90b")
    _train_data = (("train.bin", "e207cd2e05b73b1393c74c7f5e7bea451d63e08e"),)
    _test_data = (("test.bin", "8fb6623e830365ff53cf14adec797474f5478006"),)

    def __init__(
        self,
        root: Path | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: _Transform = None,
    ) -> None:
        self._fine_label = bool(fine_label)
        super().__init__(root, train, transform)


class ImageRecordDataset(RecordFileDataset):
    """The images and labels in the indexed RecordIO file `filename`.

    `flag` is 1 for colour and 0 for grey. `transform` makes a sample from an image and its label.
    """

    def __init__(self, filename: Path, flag: int = 1, transform: _Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        record = super().__getitem__(idx)
        with _errors.native_error_prefix(
            f"{type(self).__name__}: sample {idx} of {self.filename}:"
        ):
            header, data = recordio.unpack(record)
            sample = image.imdecode(data, self._flag), header.label
        return sample if self._transform is None else self._transform(*sample)


class ImageFolderDataset(Dataset):
    """The JPEG and PNG files in the folders within `root`, each of which is a class.

    `flag` is 1 for colour and 0 for grey. `transform` makes a sample from an image and its label.
    `synsets` lists the classes' names, and `items` each image's path and label.
    """

    def __init__(self, root: Path, flag: int = 1, transform: _Transform = None) -> None:
        op = type(self).__name__
        self._root = os.path.expanduser(_arguments.checked_path(root, f"{op}: `root`:"))
        self._flag, self._transform, self._exts = flag, transform, [".jpg", ".jpeg", ".png"]
        with _errors.file_errors(op, self._root):
            self._list_images(self._root)

    def _list_images(self, root: str) -> None:
        self.synsets = sorted(entry.name for entry in os.scandir(root) if entry.is_dir())
        self.items: list[tuple[str, int]] = []
        ignored = [os.path.join(root, name) for name in set(os.listdir(root)) - set(self.synsets)]
        for label, folder in enumerate(self.synsets):
            for name in sorted(os.listdir(os.path.join(root, folder))):
                path = os.path.join(root, folder, name)
                # macOS leaves a file of attributes, named with "._", beside each that it copies.
                if os.path.splitext(name)[1].lower() in self._exts and not name.startswith("._"):
                    self.items.append((path, label))
                else:
                    ignored.append(path)
        if ignored:
            _errors.warn(
                f"{type(self).__name__}: ignores {min(ignored)} and {len(ignored) - 1} more: it "
                f"reads only {', '.join(self._exts)} files in the folders directly within {root}",
                UserWarning,
            )

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx][:2]
        sample = image.imread(path, self._flag), label
        return sample if self._transform is None else self._transform(*sample)
