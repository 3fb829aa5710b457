"""The package installs in each way that a user might try, and works outside the checkout.

Each case builds from source, so this is `make check-all` and not CI.
"""

import os
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest

from support.helpers import ROOT, TUTORIALS, UNIT_TEST_RUNS, promised, snippets

# Without .venv on the PATH, a build has only what it declares.
CLEAN = {
    **{name: value for name, value in os.environ.items() if not name.startswith("WIDEND_")},
    "PATH": os.pathsep.join(p for p in os.get_exec_path() if not p.startswith(str(ROOT))),
}

TEST_TOOLS = [need.split(";")[0] for need in requires("widend") if '"test"' in need]


def run(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env={**CLEAN, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in [
        shutil.which(f"python{version}"),
        *pyenv.glob(f"versions/{version}.*/bin/python"),
    ]:
        if python and subprocess.run([python, "-c", ""], capture_output=True).returncode == 0:
            return python
    pytest.skip(f"needs python{version}, on the PATH or in pyenv")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository that holds the working tree's files, with nothing built."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "Test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def sdist(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    build = f"from setuptools import build_meta; build_meta.build_sdist({str(folder)!r})"
    run(sys.executable, "-c", build, cwd=repository)
    return next(folder.glob("widend-*.tar.gz"))


@pytest.fixture
def workplace(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def check_first_steps(folder):
    """The demo and the tutorials, with no compiler on the PATH and none of the extras."""
    programs = folder / "env/bin"
    run(programs / "widend", "demo", cwd=folder, PATH=str(programs))
    for page in TUTORIALS:
        code = "\n".join(snippets(page))
        printed = run(programs / "python", "-c", code, cwd=folder, PATH=str(programs))
        assert printed.splitlines() == promised(code) != []


def check_installed(folder, repository, numpy_prefix):
    """Runs the command and the unit tests on the installed package."""
    info = run(folder / "env/bin/widend", "info", cwd=folder)
    assert str(folder / "env") in info and f"NumPy {numpy_prefix}" in info
    command = [folder / "env/bin/pytest", "-qx", "-p", "no:cacheprovider"]
    for options in UNIT_TEST_RUNS:
        run(
            *command, *options, repository / "tests/unittest", cwd=folder, OMP_WAIT_POLICY="passive"
        )


@pytest.mark.parametrize(
    "version, numpy, source",
    [
        ("3.10", "2.", "sdist"),
        ("3.11", "2.", "git"),
        pytest.param("3.11", "1.23.", "wheel", id="numpy1"),
        ("3.12", "2.", "wheel"),
        ("3.13", "2.", "sdist"),
        ("3.14", "2.", "wheel"),
    ],
)
def test_install(version, numpy, source, repository, sdist, workplace):
    run(find_python(version), "-m", "venv", "env", cwd=workplace)
    pip = workplace / "env/bin/pip"
    url = f"git+{repository.as_uri()}" if source == "git" else sdist.as_uri()
    tools = CLEAN["PATH"]
    if source == "wheel":
        build = [sys.executable, repository / "tools/build_dist.py", "--output", workplace]
        run(*build, find_python(version), cwd=workplace)
        url, tools = next(workplace.glob("widend-*-manylinux*.whl")).as_uri(), str(pip.parent)
    run(pip, "install", url, f"numpy=={numpy}*", cwd=workplace, PATH=tools)
    check_first_steps(workplace)
    # From version 26, pyarrow needs NumPy 2 and does not tell pip.
    limits = ["pyarrow<26"] if numpy.startswith("1.") else []
    run(pip, "install", *TEST_TOOLS, *limits, f"numpy=={numpy}*", cwd=workplace)
    check_installed(workplace, repository, numpy)


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_install_with_clang(repository, workplace):
    run(sys.executable, "-m", "venv", "env", cwd=workplace)
    install = [workplace / "env/bin/pip", "install", f"{repository}[test]"]
    run(*install, cwd=workplace, CXX="clang++", WIDEND_WERROR="ON")
    assert "Clang" in run(workplace / "env/bin/widend", "info", cwd=workplace)
    check_installed(workplace, repository, "")
