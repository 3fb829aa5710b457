"""Iterators, which cut arrays and files into the batches that a Module takes."""

from widend._errors import UnsupportedError as _UnsupportedError
from widend.io._arrays import NDArrayIter
from widend.io._base import DataBatch, DataDesc, DataIter
from widend.io._files import CSVIter, LibSVMIter, MNISTIter, MXDataIter
from widend.io._wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "LibSVMIter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]


def __getattr__(name: str) -> object:
    if name.startswith(("ImageRecord", "ImageDetRecord")):
        raise _UnsupportedError(f"mx.io.{name} is not offered: widend does not read RecordIO files")
    raise AttributeError(f"module 'widend.io' has no attribute {name!r}")
