"""The bytes of saved states. docs/training.md gives the format."""

import io
import pickle
import zlib
from typing import Any

from widend._errors import MXValueError, error_prefix

_FORMAT, _VERSION = "widend.optimizer", 2
_MARK = b"crc32:"  # It follows the pickle, where `pickle.loads` does not look.


def _trailer(contents: memoryview) -> bytes:
    return _MARK + zlib.crc32(contents).to_bytes(4, "little")


def encode(fields: dict[str, Any]) -> bytes:
    with error_prefix("get_states: their pickle"):
        pickle.dump({"format": _FORMAT, "version": _VERSION, **fields}, file := io.BytesIO(), 4)
        file.write(_trailer(file.getbuffer()))
        return file.getvalue()


def decode(states: bytes) -> dict[str, Any]:
    with error_prefix("set_states: `states`:"):
        contents = memoryview(states)
    end = max(len(contents) - len(_MARK) - 4, 0)
    if contents[end:-4] == _MARK and contents[end:] != _trailer(contents[:end]):
        raise MXValueError("set_states: these states are damaged: their checksum does not match")
    try:
        saved = pickle.loads(contents)
    except Exception as error:
        raise MXValueError(
            f"set_states: `states` is not a result of get_states: {error}"
        ) from error
    if not isinstance(saved, dict) or saved.get("format") != _FORMAT:
        raise MXValueError("set_states: `states` is not a result of get_states")
    if saved["version"] not in (1, _VERSION):
        raise MXValueError(f"set_states: format version {saved['version']} needs a later widend")
    return saved
