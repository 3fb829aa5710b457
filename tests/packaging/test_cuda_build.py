"""The whole CUDA build compiles and links, and works on the CPU of a machine with no driver."""

import os
import shutil
import subprocess
import sys

import pytest

from support.helpers import ROOT, UNIT_TEST_RUNS


@pytest.mark.skipif(not (os.environ.get("CUDACXX") or shutil.which("nvcc")), reason="needs nvcc")
def test_the_full_nvcc_build(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, ROOT]
    build = {"WIDEND_CUDA": "1", "WIDEND_WERROR": "ON", "WIDEND_BUILD_DIR": ""}
    build["WIDEND_CUDA_ARCH"] = "80"  # `make cuda-check` compiles for 90.
    subprocess.run(install, env={**os.environ, **build}, check=True)

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path), "OMP_WAIT_POLICY": "passive"}
        command = [sys.executable, "-m", *arguments]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
        return done.stdout

    info = python("widend", "info")
    assert str(tmp_path) in info and "CUDA 13" in info
    if not shutil.which("nvidia-smi"):
        assert "no NVIDIA driver is installed" in info
    for options in UNIT_TEST_RUNS:
        python("pytest", "-qx", *options)
