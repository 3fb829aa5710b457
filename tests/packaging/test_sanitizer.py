"""The file parsers, odd calls, and the code that maps and shares memory, under AddressSanitizer."""

import os
import subprocess
import sys

import pytest

from support.helpers import ROOT, linux_only

pytestmark = linux_only
ROUNDS = 100_000


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    site = tmp_path_factory.mktemp("sanitized")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, ROOT]
    build = {"CXX": "g++", "WIDEND_SANITIZE": "address", "WIDEND_BUILD_DIR": ""}
    subprocess.run(install, env={**os.environ, **build}, check=True)
    # Python was built without either, and the sanitizer must find C++'s library as it starts.
    first = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "PYTHONPATH": str(site),
        "PYTHONMALLOC": "malloc",
        "LD_PRELOAD": " ".join(first),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }
    return lambda *arguments: subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT / "tests",
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )


def test_the_sanitizer_sees_a_read_past_an_array(python):
    lie = "from widend import _dlpack; _dlpack.from_buffer(bytes(99), (99,), 0).sum()"
    done = python("-c", f"from widend import nd; {lie}")
    assert done.returncode and "heap-buffer-overflow" in done.stderr and "libwidend" in done.stderr


def test_fuzzing(python):
    done = python("-m", "support.fuzzing", str(ROUNDS))
    assert done.returncode == 0, done.stderr[-5000:]
    assert ROUNDS / 2 < int(done.stdout) < ROUNDS


def test_odd_calls(python):
    *faults, accepted = python("-m", "support.odd_calls", "0", str(ROUNDS)).stdout.splitlines()
    assert not faults and int(accepted.split()[0]) > ROUNDS / 5


def test_files_and_sharing(python):
    files = [f"unittest/test_{topic}.py" for topic in ("params", "files", "mapped", "sharing")]
    # The sanitizer's own memory upsets the tests that measure or cap it.
    done = python("-m", "pytest", "-qx", "-k", "not memory and not second_copy", *files)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
