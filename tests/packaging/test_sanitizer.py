"""The unit tests, the file parsers and odd calls, under ASan and UBSan."""

import subprocess
from pathlib import Path

import pytest

from support.helpers import linux_only
from support.parser_fuzzing import PARSERS
from support.sanitizers import sanitized_python

pytestmark = linux_only
ROUNDS = 100_000
SANITIZERS = "address,undefined,float-cast-overflow"


@pytest.fixture(scope="module")
def python():
    return sanitized_python(
        SANITIZERS,
        "libasan.so",
        PYTHONMALLOC="malloc",
        ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1",
        UBSAN_OPTIONS="halt_on_error=1",
    )


def test_the_sanitizer_sees_a_read_past_an_array(python):
    lie = "from widend._native import _dlpack; _dlpack.from_buffer(bytes(99), (99,), 0).sum()"
    done = python("-c", f"from widend import nd; {lie}")
    assert done.returncode and "heap-buffer-overflow" in done.stderr and "libwidend" in done.stderr


def test_undefined_behaviour_is_checked_and_ends_the_process(python, tmp_path):
    folder = Path(python("-c", "import widend; print(widend.__path__[0])").stdout.strip())
    assert b"__ubsan_handle_add_overflow" in (folder / "libwidend.so").read_bytes()
    build = ["g++", f"-fsanitize={SANITIZERS}", "-shared", "-fPIC", "-xc++", "-", "-o", "sum.so"]
    source = b'extern "C" int sum(int a, int b) { return a + b; }'
    subprocess.run(build, input=source, cwd=tmp_path, check=True)
    done = python("-c", f"import ctypes; ctypes.CDLL('{tmp_path}/sum.so').sum(2**30, 2**30)")
    assert done.returncode and "signed integer overflow" in done.stderr


def test_fuzzing(python):
    done = python("-m", "support.fuzzing", str(ROUNDS))
    assert done.returncode == 0, done.stderr[-5000:]
    assert ROUNDS / 2 < int(done.stdout) < ROUNDS


def test_fuzzing_symbols(python):
    done = python("-m", "support.symbol_fuzzing", str(ROUNDS // 4))
    assert done.returncode == 0, done.stderr[-5000:]
    assert all(int(count) > ROUNDS / 40 for count in done.stdout.split()), done.stdout


@pytest.mark.parametrize("name", PARSERS)
def test_fuzzing_other_parsers(name, python):
    rounds = ROUNDS // 25
    done = python("-m", "support.parser_fuzzing", str(rounds), name)
    assert done.returncode == 0, done.stderr[-9000:]
    assert rounds / 5 < int(done.stdout.split()[1]) < rounds


def test_odd_calls(python):
    *faults, accepted = python("-m", "support.odd_calls", "0", str(ROUNDS)).stdout.splitlines()
    assert not faults and int(accepted.split()[0]) > ROUNDS / 5


def test_the_unit_tests(python):
    chosen = "not (measures_memory or exhaustive or mpi)"
    done = python("-m", "pytest", "-qx", "-n", "2", "--dist", "worksteal", "-m", chosen, "unittest")
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]


def test_the_sharded_tests_on_two_ranks(python):
    done = python(
        "-m", "pytest", "unittest/dist/test_dist.py::test_the_suite_on_each_number_of_ranks[2]"
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout[-5000:]
