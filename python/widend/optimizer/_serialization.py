"""The bytes of saved states. docs/training.md gives the format."""

import io
import pickle
import re
import zlib
from collections.abc import Collection
from typing import Any

from widend._arguments import Path, checked_path
from widend._errors import MXValueError, error_prefix, file_errors
from widend._formats.atomic_files import atomic_write
from widend.optimizer._base import Optimizer
from widend.optimizer._unpickler import unpickle

_FORMAT, _VERSION = "widend.optimizer", 2
_MARK = b"crc32:"  # It follows the pickle, where `pickle.loads` does not look.
# How `encode` starts: the protocol, a frame, and a dict whose first value is the format's name.
_START = re.compile(rb"\x80.{,32}format.{,8}widend\.optimizer", re.DOTALL)


def _trailer(contents: memoryview) -> bytes:
    return _MARK + zlib.crc32(contents).to_bytes(4, "little")


def encode(fields: dict[str, Any]) -> bytes:
    with error_prefix("get_states: their pickle"):
        pickle.dump({"format": _FORMAT, "version": _VERSION, **fields}, file := io.BytesIO(), 4)
        file.write(_trailer(file.getbuffer()))
        return file.getvalue()


def decode(states: bytes, modules: Collection[str] | None = None) -> dict[str, Any]:
    """MXNet's states come back with the version "mxnet". They can never run code.

    Nor can ours, if `modules` is given: they may then name its classes, beside the usual ones.
    """
    with error_prefix("set_states: `states`:"):
        contents = memoryview(states)
    end = max(len(contents) - len(_MARK) - 4, 0)
    if contents[end:-4] == _MARK and contents[end:] != _trailer(contents[:end]):
        raise MXValueError("set_states: these states are damaged: their checksum does not match")
    is_ours = _START.match(contents)
    try:
        if is_ours and modules is None:
            saved = pickle.loads(contents)
        else:
            saved = unpickle(bytes(states), (modules or ()) if is_ours else ())
    except Exception as error:
        raise MXValueError(
            f"set_states: `states` is not a result of get_states: {error}"
        ) from error
    if isinstance(saved, dict) and saved.get("format") == _FORMAT:
        if saved.get("version") not in (1, _VERSION):
            raise MXValueError(
                f"set_states: format version {saved.get('version')} needs a later widend"
            )
        return saved
    own, optimizer = saved if isinstance(saved, tuple) and len(saved) == 2 else (saved, None)
    if not isinstance(own, dict) or not isinstance(optimizer, Optimizer | None):
        raise MXValueError("set_states: `states` is not a result of get_states")
    return {"version": "mxnet", "states": own, "optimizer": optimizer}


def write(op: str, fname: Path, states: bytes) -> None:
    path = checked_path(fname, f"{op}: `fname`:")
    with file_errors(op, path), atomic_write(path, len(states)) as file:
        file.write(states)


def read(op: str, fname: Path) -> bytes:
    path = checked_path(fname, f"{op}: `fname`:")
    with file_errors(op, path), open(path, "rb") as file:
        return file.read()
