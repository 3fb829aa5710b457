"""Moving a dense array's bytes to and from a file, a piece at a time."""

from collections.abc import Iterator
from typing import BinaryIO

from widend import _dtypes
from widend._handle import HostBytes
from widend._registry import OPS
from widend.context import cpu
from widend.nd._ndarray import NDArray

# Short enough that Ctrl-C is seen between reads, and that a GPU's arrays need little of the host.
_CHUNK_BYTES = 2**26


def chunks(array: NDArray) -> Iterator[memoryview]:
    step = _CHUNK_BYTES // _dtypes.item_size(array._dtype_code)
    for start in range(0, array.size, step):
        chunk = OPS["_getitem"](array, start, min(step, array.size - start), 1)
        on_cpu = chunk if chunk.context.device_type == "cpu" else chunk.copyto(cpu())
        yield memoryview(HostBytes(on_cpu, writable=False))


def fill(file: BinaryIO, target: memoryview) -> bool:
    """Returns False if the file ended first."""
    while target:
        count = file.readinto(target[:_CHUNK_BYTES])  # type: ignore[attr-defined]
        if not count:
            return False
        target = target[count:]
    return True
