"""Builds with GCC's sanitizers, which stay in build/ for the next run."""

import os
import subprocess
import sys

from support.helpers import ROOT


def sanitized_python(sanitizers, runtime, **environment):
    """Returns a function that runs Python with such a build, in the folder of the tests."""
    folder = ROOT / "build" / f"sanitized-{sanitizers.partition(',')[0]}"
    options = ["--no-build-isolation", "--no-deps", "--no-index", "--upgrade", "--target"]
    build = {
        "CXX": "g++",
        "WIDEND_SANITIZE": sanitizers,
        "WIDEND_LOCAL_ISA": "ON",
        "WIDEND_WERROR": "OFF",
        "WIDEND_BUILD_DIR": str(folder / "cmake"),
    }
    install = [sys.executable, "-m", "pip", "install", *options, folder / "site", ROOT]
    subprocess.run(install, env={**os.environ, **build}, check=True)
    # Python was built without either, and the sanitizer must find C++'s library as it starts.
    first = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in (runtime, "libstdc++.so")
    ]
    own = {
        "PYTHONPATH": str(folder / "site"),
        "OMP_WAIT_POLICY": "passive",
        "LD_PRELOAD": " ".join(first),
        **environment,
    }
    return lambda *arguments, **more: subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT / "tests",
        env={**os.environ, **own, **more},
        capture_output=True,
        text=True,
    )
