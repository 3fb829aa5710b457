"""Splitting a batch among devices, clipping gradients, and downloads."""

import hashlib
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from widend import _arguments, _errors, autograd, nd
from widend._arguments import Path
from widend.context import Context
from widend.gluon._hooks import HookHandle
from widend.gluon._parameter import shape_is_known
from widend.nd import NDArray

__all__ = [
    "HookHandle",
    "check_sha1",
    "clip_global_norm",
    "download",
    "replace_file",
    "shape_is_known",
    "split_and_load",
    "split_data",
]

_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"
_SMALLEST_FACTOR = 2.0**-100  # A smaller one would lose bits as a float32.


def split_data(
    data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True
) -> list[Any]:
    """Cuts `data` into `num_slice` parts along `batch_axis`. Those of axis 0 are views.

    With `even_split` they must be equally long. Without it, the first ones take the remainder.
    """
    shape = data.shape
    if num_slice < 1 or not -len(shape) <= batch_axis < len(shape):
        raise _errors.MXValueError(
            f"split_data: cannot cut shape {shape} into {num_slice} parts along axis {batch_axis}"
        )
    length, remainder = divmod(shape[batch_axis], num_slice)
    if even_split and remainder:
        raise _errors.MXValueError(
            f"split_data: axis {batch_axis} of shape {shape} is no multiple of {num_slice}; change "
            "the batch size, or pass even_split=False"
        )
    starts = [part * length + min(part, remainder) for part in range(num_slice + 1)]
    before = (slice(None),) * (batch_axis % len(shape))
    parts = itertools.starmap(slice, itertools.pairwise(starts))
    return [data[(*before, part) if before else part] for part in parts]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """Cuts `data` as `split_data` does, and puts one part on each device of `ctx_list`.

    `batch_axis` and `even_split` are those of `split_data`.
    """
    if isinstance(ctx_list, Context) or not ctx_list:
        raise _errors.MXValueError(
            f"split_and_load: `ctx_list` must list devices, not be {ctx_list!r}"
        )
    if not isinstance(data, NDArray):
        data = nd.array(data, ctx_list[0])
    parts = split_data(data, len(ctx_list), batch_axis, even_split) if ctx_list[1:] else [data]
    return [part.as_in_context(ctx) for part, ctx in zip(parts, ctx_list, strict=True)]


def _norm(array: NDArray) -> float:
    norm = float(nd.norm(array, out_dtype="float64").asscalar())
    if math.isinf(norm) and array.dtype == np.float64:  # Its squares may be all that overflows.
        return float(nd.norm(array * 2.0**-600).asscalar()) * 2.0**600
    return norm


def clip_global_norm(
    arrays: Iterable[NDArray], max_norm: float, check_isfinite: bool = True
) -> Any:
    """Scales `arrays` in place, so that their joint Euclidean norm is at most `max_norm`.

    It returns the norm that they had: a number with `check_isfinite`, or else an NDArray. If that
    is infinite or NaN, they stay as they are, and `check_isfinite` adds a warning.
    """
    distinct = list({id(array): array for array in arrays}.values())
    if not distinct or not max_norm >= 0:
        raise _errors.MXAssertionError(
            "clip_global_norm: needs an array and `max_norm` >= 0, not "
            f"{len(distinct)} arrays and {max_norm}"
        )
    for array in distinct:
        if not (isinstance(array, NDArray) and "float" in array.dtype.__name__ and array.writable):
            raise _errors.MXTypeError(
                f"clip_global_norm: `arrays` must be writable NDArrays of floats, not {array!r}"
            )
    with autograd.pause():
        norm = math.hypot(*map(_norm, distinct))
        scale = max_norm / (norm + 1e-8) if math.isfinite(norm) else 1
        factors = [math.sqrt(scale)] * 2 if scale < _SMALLEST_FACTOR else [scale]
        for array, factor in itertools.product(distinct if scale < 1 else (), factors):
            array *= factor
    is_wide = float(np.finfo("f4").max) < norm < math.inf
    dtype = np.float64 if is_wide or any(x.dtype == np.float64 for x in distinct) else np.float32
    if not check_isfinite:
        return nd.array([norm], distinct[0].context, dtype)
    if not math.isfinite(norm):
        _errors.warn(f"clip_global_norm: the norm is {norm}, so nothing was scaled", UserWarning)
    return dtype(norm)


def check_sha1(filename: Path, sha1_hash: str) -> bool:
    """Whether the file `filename` has the hexadecimal SHA-1 `sha1_hash`."""
    path = _arguments.checked_path(filename, "check_sha1: `filename`:")
    digest = hashlib.sha1(usedforsecurity=False)
    with _errors.file_errors("check_sha1", path), open(path, "rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest() == str(sha1_hash).lower()


def replace_file(src: Path, dst: Path) -> None:
    """Renames the file `src` to `dst`, which it replaces atomically."""
    with _errors.file_errors("replace_file", os.fspath(src)):
        os.replace(src, dst)


def download(
    url: str,
    path: Path | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetches a file, and returns its path. It appears whole and verified, or not at all.

    Parameters
    ----------
    url
        Its address. A server that is silent for a minute counts as a failure.
    path
        The file to write, or a folder for it. By default it has the URL's last part as its name.
    overwrite
        Whether to replace a file that exists. One with the wrong hash is always replaced.
    sha1_hash
        The hexadecimal SHA-1 that it must have.
    retries
        How many more tries follow a failure.
    verify_ssl
        Whether the server's certificate must be valid.
    """
    from widend import _download  # Training does without the time that urllib and ssl take.

    target = "" if path is None else os.path.expanduser(os.fsdecode(path))
    if not os.path.basename(target) or os.path.isdir(target):
        target = os.path.join(target, _download.last_part(url))
    _download.check_request(target, retries)
    if overwrite or not os.path.exists(target) or (sha1_hash and not check_sha1(target, sha1_hash)):
        if not verify_ssl:
            _errors.warn(f"download: the certificate of {url} is not checked", UserWarning)
        _download.fetch(url, target, retries, sha1_hash, verify_ssl)
    return target


def _get_repo_url() -> str:
    return (os.environ.get("MXNET_GLUON_REPO") or _REPOSITORY).removesuffix("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"


def _indent(s_: str, numSpaces: int) -> str:
    """All lines but the first."""
    return s_.replace("\n", "\n" + " " * numSpaces)


def _brief_print_list(lst: Iterable[Any], limit: int = 7) -> str:
    items = [f"'{item}'" for item in lst]
    if len(items) > limit:
        items[limit // 2 : len(items) + -limit // 2] = ["..."]
    return ", ".join(items)
