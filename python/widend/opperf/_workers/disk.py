"""Arrays on disk, of `rows` x `width`. The files go to WIDEND_SPILL_DIR, or the temporary folder.

Beside an operator on spilled arrays, NumPy plainly reads and writes as many bytes, and computes
nothing. Beside a lookup it indexes a `numpy.memmap`. Its table is first dropped from the cache.
"""

import importlib
import os
import tempfile
import time
from typing import Any

import numpy as np

from .inputs import draw_ids, filled, item_bytes, sample_positions

OPS = ("spilled_fill", "spilled_add", "spilled_sum", "cold_lookup")
_PIECE_BYTES = 2**24


def _folder() -> str:
    return os.environ.get("WIDEND_SPILL_DIR") or tempfile.gettempdir()


class Plain:
    """Its files have no names, so nothing is left when the process is killed."""

    version = np.__version__

    def __init__(self, case: dict[str, Any]) -> None:
        if case["ctx"] != "cpu" or case["dtype"] == "bfloat16":
            raise ValueError("files are timed only on the CPU, and in NumPy's dtypes")
        self.shape, self.dtype = (case["rows"], case["width"]), case["dtype"]
        rows = max(1, _PIECE_BYTES // (case["width"] * np.dtype(self.dtype).itemsize))
        self.piece = filled(rows, case["width"], 0).astype(self.dtype)
        self.prepare(case["op"])

    def prepare(self, op: str) -> None:
        if op == "cold_lookup":
            self.file = tempfile.TemporaryFile(dir=_folder())  # noqa: SIM115
            fields = {"descr": self.piece.dtype.str, "fortran_order": False, "shape": self.shape}
            np.lib.format.write_array_header_1_0(self.file, fields)
            self.start = self.file.tell()
            self.file.writelines(self.pieces())
            self.file.flush()
            os.fsync(self.file.fileno())
        elif op != "spilled_fill":
            self.source = self.spilled_fill()

    def pieces(self) -> Any:
        return (self.piece[: self.shape[0] - at] for at in range(0, self.shape[0], len(self.piece)))

    def written(self, pieces: Any) -> Any:
        file = tempfile.TemporaryFile(dir=_folder())  # noqa: SIM115
        file.writelines(pieces)
        file.flush()
        return file

    def read(self) -> Any:
        self.source.seek(0)
        return (piece for piece in self.pieces() if self.source.readinto(piece))

    def spilled_fill(self) -> Any:
        return self.written(self.pieces())

    def spilled_add(self) -> Any:
        return self.written(self.read())

    def spilled_sum(self) -> Any:
        return sum(len(piece) for piece in self.read())

    def cold_lookup(self, ids: Any) -> Any:
        return np.memmap(self.file, self.dtype, "r", self.start, self.shape)[ids]


class Widend(Plain):
    def prepare(self, op: str) -> None:
        self.mx = mx = importlib.import_module("widend")
        self.version = mx.__version__
        if op != "cold_lookup":
            mx.storage.configure(memory_limit=0, spill_dir=_folder())
        super().prepare(op)

    def spilled_fill(self) -> Any:
        return self.mx.nd.ones(self.shape, dtype=self.dtype)

    def spilled_add(self) -> Any:
        return self.source + 1

    def spilled_sum(self) -> Any:
        return self.source.sum()

    def cold_lookup(self, ids: Any) -> Any:
        nd = self.mx.nd
        (table,) = nd.load(f"/proc/self/fd/{self.file.fileno()}", mmap_mode="r")
        return nd.Embedding(nd.array(ids, dtype=ids.dtype), table, *self.shape)


LIBRARIES: dict[str, Any] = {"widend": Widend, "numpy": Plain}


def start(name: str, case: dict[str, Any]) -> Any:
    return LIBRARIES[name](case)


def repeat(library: Any, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    lookup = case["op"] == "cold_lookup"
    inputs = [draw_ids(case, case["batch"], repetition)] if lookup else []
    if lookup:
        os.posix_fadvise(library.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    begun = time.perf_counter()
    result = getattr(library, case["op"])(*inputs)
    seconds = time.perf_counter() - begun
    if hasattr(result, "close"):
        result.close()
    flat = np.asarray(result).reshape(-1) if lookup else np.zeros(1)
    rows = case["batch"] if lookup else case["rows"] * (1 + (case["op"] == "spilled_add"))
    moved = rows * case["width"] * item_bytes(case["dtype"])
    return {
        "seconds": seconds,
        "sample": flat[sample_positions(flat.size)].tolist(),
        "bytes": moved,
    }
