"""SciPy's BLAS, LAPACK and FFT, loaded on first use."""

import contextlib
import importlib
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from widend._errors import OutOfMemoryError
from widend._fork_safety import critical_section
from widend._native import _hooks, _runtime
from widend.base import MXNetError

_MIB = 2**20

# Python's own import can raise KeyError when two threads load parts of one package at once.
_importing = threading.RLock()

# The arguments that the library passes, all by address: characters, integers and real numbers.
_ARGUMENTS = {
    "gemm": "cciiirririrri",
    "trsm": "cccciirriri",
    "potrf": "cirii",
    "getrf": "iiriii",
    "getrs": "ciiriirii",
    "geqrf": "iirirrii",
    "orgqr": "iiirirrii",
    "syevd": "ccirirriiii",
}
_INT64 = ("int64_t", "npy_int64", "long", "long long", "PY_LONG_LONG", "Py_ssize_t")


def _openblas_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for name in ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"):
        if asked := re.match(r"\s*0*[1-9]\d*", os.environ.get(name, "")):
            return min(int(asked[0]), cores)
    return cores


def _check_room_for_openblas() -> None:
    """Raises unless OpenBLAS can have the buffers and threads that it takes as it loads.

    Without them it would spin for ever.
    """
    spec = importlib.util.find_spec("scipy")
    is_wheel = spec and spec.origin and os.path.isdir(os.path.dirname(spec.origin) + ".libs")
    threads = min(_openblas_threads(), 64) if is_wheel else _openblas_threads()
    stack = 8 * _MIB
    if sys.platform == "linux":
        import resource

        stack = max(stack, resource.getrlimit(resource.RLIMIT_STACK)[0])
    needed = 128 * _MIB + threads * ((33 if is_wheel else 129) * _MIB + stack)
    if not _hooks.has_address_space(needed) or _hooks.startable_threads(threads - 1) < threads - 1:
        raise OutOfMemoryError(
            f"out of memory: loading SciPy's BLAS takes {threads} threads and about "
            f"{needed // _MIB} MiB of address space, and the process has less left; lower "
            "OPENBLAS_NUM_THREADS, or raise `ulimit -v` and `ulimit -u`"
        )


@contextlib.contextmanager
def load(name: str) -> Iterator[Any]:
    """Imports and yields the module `scipy.<name>`. Use the module only within the block."""
    with critical_section():
        try:
            loaded = "scipy.linalg._fblas" in sys.modules or "scipy.special._ufuncs" in sys.modules
            if not loaded and name != "sparse":
                _check_room_for_openblas()
            try:
                with _importing:
                    module = importlib.import_module(f"scipy.{name}")
            except (ImportError, OSError, SystemError) as error:
                kind = MXNetError if _hooks.has_address_space(64 * _MIB) else OutOfMemoryError
                raise kind(f"scipy.{name} could not be loaded: {error}") from error
            yield module
        except MXNetError:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"out of memory in scipy.{name}") from error


def _is_ilp64(c_type: str) -> bool | None:
    """Whether a C type is a 64-bit BLAS integer. None if it is not an integer type."""
    if c_type in ("int", "int32_t"):
        return False
    if c_type in _INT64 or c_type.endswith("_int64_t"):
        return True
    if not c_type.endswith("blas_int"):
        return None
    with load("linalg.cython_lapack") as lapack:  # The name of that typedef hides its size.
        return _hooks.writes_64_bits(lapack.__pyx_capi__["ilaver"])


def routine(name: str) -> tuple[object, bool]:
    """The capsule of a routine such as "sgemm", and whether its integers have 64 bits."""
    with load("linalg.cython_blas") as blas, load("linalg.cython_lapack") as lapack:
        capsule = (blas.__pyx_capi__ | lapack.__pyx_capi__).get(name)
    signature = "missing" if capsule is None else _hooks.signature_of(capsule)
    arguments = re.fullmatch(r"void \((.*) \*\)", signature.replace("const ", ""))
    real = {"s": "float", "d": "double"}[name[0]]
    kinds, widths = "", set()
    for c_type in arguments[1].split(" *, ") if arguments else ():
        if c_type == "char":
            kinds += "c"
        elif c_type == real or c_type.endswith(f"_{name[0]}"):
            kinds += "r"
        else:
            kinds += "i"
            widths.add(_is_ilp64(c_type))
    if kinds != _ARGUMENTS[name[1:]] or widths not in ({False}, {True}):
        raise MXNetError(
            f"SciPy's `{name}` is {signature}, which is not a signature that widend can call; "
            "install SciPy from its wheel"
        )
    return capsule, True in widths


_fft_pool_process = 0  # The one in which SciPy's threads for transforms are known to run.


def fft_workers() -> int:
    """The `workers` argument for scipy.fft.

    SciPy's first threaded transform starts a thread for every CPU, and fails if it cannot.
    """
    global _fft_pool_process
    wanted, cpus = _runtime.thread_count(), os.cpu_count() or 1
    if wanted > 1 and _fft_pool_process != os.getpid():
        if _hooks.startable_threads(cpus) < cpus:
            return 1
        _fft_pool_process = os.getpid()
    return wanted


def transform_rows(data: memoryview, length: int, is_double: bool, inverse: bool) -> None:
    """Replaces each complex row of `data` by its FFT or its inverse FFT, without scaling."""
    rows = np.frombuffer(data, "complex128" if is_double else "complex64").reshape(-1, length)
    with load("fft") as fft:
        transform, norm = (fft.ifft, "forward") if inverse else (fft.fft, "backward")
        try:
            result = transform(rows, norm=norm, overwrite_x=True, workers=fft_workers())
        except RuntimeError as error:
            raise MXNetError(f"scipy.fft failed: {error}") from error
    if not np.may_share_memory(result, rows):
        rows[...] = result


_hooks.set_scipy_hooks(routine, transform_rows)
