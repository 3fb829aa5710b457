"""The quick tier of the nightly suite notices an index of 32 bits in any device primitive."""

import os
import shutil
import subprocess
import sys

import pytest

from support.helpers import ROOT
from support.primitives import NARROWINGS

# One build holds every change, and a variable chooses the one in force.
SWITCH = """
#ifndef NARROWED
#include <cstdlib>
static const int narrowed = std::getenv("NARROWED") ? std::atoi(std::getenv("NARROWED")) : -1;
#define NARROWED(number, x) (narrowed == number ? (x) & 0xffffffff : (x))
#endif
"""


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrowed")
    built = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info")
    source = shutil.copytree(ROOT, folder / "source", ignore=built)
    for number, narrowing in enumerate(NARROWINGS.values()):
        path = source / "src" / narrowing.file
        path.write_text(
            SWITCH + path.read_text().replace(narrowing.before, narrowing.after(number))
        )
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", source]
    build = {"WIDEND_CUDA": "host", "WIDEND_WERROR": "OFF", "WIDEND_BUILD_DIR": ""}
    subprocess.run(install, cwd=folder, env={**os.environ, **build}, check=True)

    def run(case, number):
        options = [f"tests/nightly/{case}", "--tier=quick", f"--results={folder / 'results'}"]
        environment = {**os.environ, "PYTHONPATH": str(folder / "site"), "NARROWED": str(number)}
        subprocess.run([sys.executable, "-m", "pytest", *options], cwd=ROOT, env=environment)
        table = (folder / "results" / "results.md").read_text()
        shutil.rmtree(folder / "results")
        if "1 skipped" in table:
            pytest.skip("the machine is too small for the case")
        return table

    yield run
    shutil.rmtree(folder)


@pytest.mark.parametrize("primitive", ["pool", "upload"])
def test_the_build_is_sound_with_no_change_in_force(nightly, primitive):
    assert "1 passed" in nightly(NARROWINGS[primitive].case, -1)


@pytest.mark.parametrize("primitive", NARROWINGS)
def test_a_narrow_index_is_caught(nightly, primitive):
    table = nightly(NARROWINGS[primitive].case, list(NARROWINGS).index(primitive))
    assert any(f"failed: {fault}" in table for fault in ("AssertionError", "assert ", "Failed"))
