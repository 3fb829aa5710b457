"""Builds the C++ library and its Cython modules with CMake. Metadata is in pyproject.toml."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
OPTIONS = {
    "WIDEND_WERROR": "OFF",
    "WIDEND_LOCAL_ISA": "OFF",
    "WIDEND_CUDA": "0",
    "WIDEND_CUDA_ARCH": "",
    "WIDEND_SANITIZE": "",
}


class BuildWithCMake(build_ext):
    def run(self) -> None:
        # An isolated build leaves the path of a temporary ninja in CMake's cache, so a build
        # folder is reused only when WIDEND_BUILD_DIR names one.
        with tempfile.TemporaryDirectory(prefix="widend-build-") as temporary:
            self.build_in(os.environ.get("WIDEND_BUILD_DIR") or temporary)

    def build_in(self, folder: str) -> None:
        package = Path(self.get_ext_fullpath(self.extensions[0].name)).resolve().parents[1]
        options = [
            "-U*Python_*",  # The folder may last have served another Python.
            f"-DPython_EXECUTABLE={sys.executable}",
            *(f"-D{name}={os.environ.get(name) or usual}" for name, usual in OPTIONS.items()),
        ]
        for library in package.glob("lib*.so"):  # An earlier build may have been of another kind.
            library.unlink()
        for arguments in (
            ["-S", str(ROOT), "-B", folder, "-G", "Ninja", *options],
            ["--build", folder],
            ["--install", folder, "--prefix", str(package)],
        ):
            subprocess.run(["cmake", *arguments], check=True)


setup(
    ext_modules=[
        Extension(f"widend._native.{source.stem}", sources=[])
        for source in sorted(ROOT.glob("python/widend/_native/*.pyx"))
    ],
    cmdclass={"build_ext": BuildWithCMake},
)
