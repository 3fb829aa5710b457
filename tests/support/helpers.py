"""Small things that many tests need."""

import contextlib
import functools
import gc
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import widend as mx
from widend import _registry, nd
from widend._native import _runtime

ROOT = Path(__file__).resolve().parents[2]
TUTORIALS = [f"docs/tutorials/{page.name}" for page in sorted(ROOT.glob("docs/tutorials/*.md"))]

# pytest's options for the two halves of `make test`, which want OMP_WAIT_POLICY=passive.
UNIT_TEST_RUNS = [
    ["-n", "2", "--dist", "worksteal", "-m", "not exhaustive and not mpi"],
    ["-m", "not exhaustive and mpi"],
]
DATA = ROOT / "tests" / "unittest" / "data"
MIB, GIB = 2**20, 2**30

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTS = ["int8", "uint8", "int32", "int64"]
DTYPES = [*FLOATS, *INTS, "bool"]
STORAGE_DTYPES = ["int16", "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2"]

EMULATED = "stand-in" in _runtime.gpu_build()

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")


def registered(name):
    """The operator of that name, or the private one behind a Python function such as histogram."""
    return _registry.OPS.get(name) or _registry.OPS[f"_{name}"]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name) if isinstance(name, str) else name)


def array(values, dtype=None):
    """An NDArray that keeps NumPy's dtype."""
    values = np.asarray(values, dtype and numpy_dtype(dtype))
    return nd.array(values, dtype=values.dtype)


def same(got, want, rtol=0.0):
    """Asserts the shape and then the values; and the dtype, if `want` is a NumPy array."""
    got = got.asnumpy() if isinstance(got, nd.NDArray) else np.asarray(got)
    if isinstance(want, np.ndarray):
        assert got.dtype == want.dtype
    want = np.asarray(want)
    assert got.shape == want.shape
    if got.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
    else:
        wide = "c16" if "c" in (got.dtype.kind, want.dtype.kind) else "f8"
        np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol=rtol, atol=rtol)


@contextlib.contextmanager
def refused(kind, match):
    """Asserts an error that is both MXNetError and the built-in `kind`."""
    with pytest.raises(mx.base.MXNetError, match=match) as caught:
        yield
    assert isinstance(caught.value, kind)


@functools.cache
def why_no_gpu():
    try:
        mx.context.gpu_memory_info()
    except mx.MXNetError as error:
        return str(error)
    return None


def needs_on_gpu(gib, context=None):
    """Skips unless the GPU has that much free. Zeros that are lazy on a CPU are not so there."""
    context = context or mx.current_context()
    if context.device_type != "gpu":
        return
    gc.collect()
    context.empty_cache()
    free = mx.context.gpu_memory_info(context.device_id)[0] / GIB
    if free < gib:
        pytest.skip(f"needs {gib} GiB on the GPU, and {free:.0f} GiB is free")


def shared_file(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is someone else's data, expected in ../shared/data")
    return path


def snippets(page):
    """The Python in a page of the docs."""
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def promised(code):
    """What the comments of the code's `print` calls say."""
    return re.findall(r"^ *print.*  # (.*)$", code, re.M)


def preloading(name, folder):
    """Builds the mock tests/unittest/data/NAME.cc. Returns the environment that preloads it."""
    compiler = shutil.which("c++") or pytest.skip("needs a C++ compiler")
    source, mock = ROOT / "tests" / "unittest" / "data" / f"{name}.cc", folder / f"{name}.so"
    subprocess.run([compiler, "-shared", "-fPIC", "-o", mock, source], check=True)
    return {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {mock}"}


def peer_python(variable, package):
    python = os.environ.get(variable)
    if not python:
        pytest.skip(f"{variable} must name an interpreter with {package}; `make parity` does")
    probe = subprocess.run([python, "-c", f"import {package}"], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"{package} does not import here: {probe.stderr.strip()[-200:]}")
    return python


def peer_results(variable, package, script, path):
    """Runs a module of this folder under a peer's interpreter, and loads the arrays it saves."""
    subprocess.run(
        [peer_python(variable, package), "-m", script, path], cwd=ROOT / "tests", check=True
    )
    with np.load(path) as saved:
        return dict(saved)


_PRELUDE = """
import numpy as np, psutil, widend as mx
from widend import autograd, nd
MIB, GIB = 2**20, 2**30
def resident():
    return psutil.Process().memory_info().rss
def peak_during(work):
    '''How far resident memory rose above its start while `work` ran.'''
    open("/proc/self/clear_refs", "w").write("5")
    before = resident()
    work()
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    return int(peak.split()[1]) * 1024 - before
"""


def run_python(code, timeout=120, **environment):
    """Runs code in a new interpreter, with widend imported, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **environment},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
