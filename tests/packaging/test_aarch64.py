"""widend cross-compiles for 64-bit Arm, and its NEON kernels pass their tests under QEMU.

It needs Debian's g++-aarch64-linux-gnu and qemu-user, and micromamba to fetch a Python for Arm.
"""

import os
import shutil
import subprocess
import sys
from importlib.metadata import requires

import pytest

from support.helpers import ROOT

COMPILER, VERSION = "aarch64-linux-gnu-g++", "3.11"
MISSING = [tool for tool in (COMPILER, "qemu-aarch64", "micromamba") if not shutil.which(tool)]
pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"needs {', '.join(MISSING)}")

NEEDS = [need for need in requires("widend") if "extra ==" not in need]
TOOLS = ["Cython", "pytest", "pytest-xdist", "hypothesis", "threadpoolctl"]
OPS = ["op_table", "math", "arithmetic", "reductions", "ordering", "random", "embedding"]
# QEMU takes memory of its own for each page of a mapping, even one that is never touched.
WITHIN_QEMU = "not (costs_memory or stays_lazy or need_little)"
TESTS = {
    "operators": [f"ops/test_{name}.py" for name in OPS],
    "bags": ["bags/test_bags_forward.py", "bags/test_bags_training.py"],
    "convolutions": ["device/test_convolution_kernels.py"],
    # Emulated products are slow, so only the first seeds run.
    "products": [f"device/test_products.py::test_products[{seed}]" for seed in range(50)],
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs an emulated Python that has widend installed."""
    prefix = tmp_path_factory.mktemp("aarch64") / "env"
    create = ["micromamba", "create", "--quiet", "--yes", "--platform", "linux-aarch64"]
    create += ["--prefix", prefix, "--channel", "conda-forge", f"python={VERSION}", "pip"]
    subprocess.run(create, check=True)
    fetch = [sys.executable, "-m", "pip", "install", "--only-binary", ":all:", "--upgrade"]
    fetch += [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 29)]
    fetch += [
        "--python-version",
        VERSION,
        "--target",
        prefix / f"lib/python{VERSION}/site-packages",
    ]
    subprocess.run([*fetch, *NEEDS, *TOOLS], check=True)

    # As sys.executable, the script also starts the child processes, with no help from the kernel.
    script, toolchain = prefix / "bin/emulated", prefix / "toolchain.cmake"
    script.write_text(
        '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0" "${0%/*}/python" "$@"\n'
    )
    script.chmod(0o755)
    settings = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": COMPILER,
        "CMAKE_CROSSCOMPILING_EMULATOR": "env",
        "Python_INCLUDE_DIR": prefix / f"include/python{VERSION}",
    }
    toolchain.write_text("".join(f'set({name} "{value}")\n' for name, value in settings.items()))
    environment = {name: value for name, value in os.environ.items() if "WIDEND" not in name}
    environment |= {"CMAKE_TOOLCHAIN_FILE": str(toolchain), "WIDEND_WERROR": "ON"}

    def run(*arguments):
        done = subprocess.run(
            [script, "-m", *arguments],
            cwd=ROOT / "tests/unittest",
            env=environment | {"OMP_WAIT_POLICY": "passive"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
        return done.stdout

    run("pip", "install", "--no-build-isolation", "--no-deps", "--no-index", ROOT)
    yield run
    shutil.rmtree(prefix)


def test_the_command(python):
    assert "aarch64" in python("widend", "info").split("build")[1].splitlines()[0]
    assert "Checked: every row" in python("widend", "demo")


@pytest.mark.parametrize("part", TESTS)
def test_the_unit_tests(python, part):
    chosen = "not (gpu or measures_memory or exhaustive or mpi)"
    options = ["-qx", "-p", "no:cacheprovider", "-n", "2", "-m", chosen, "-k", WITHIN_QEMU]
    python("pytest", *options, *TESTS[part])
