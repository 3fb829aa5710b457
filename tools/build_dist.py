"""Builds the sdist, and from it a manylinux wheel for each of some Pythons."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*command: str | Path, **environment: str) -> None:
    # A development build's options, such as one instruction set, must not reach a release.
    clean = {name: value for name, value in os.environ.items() if not name.startswith("WIDEND_")}
    tools = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    subprocess.run(command, env={**clean, "PATH": tools, **environment}, check=True)


def build_sdist(work: Path, output: Path) -> Path:
    """Returns the folder that it is unpacked in."""
    run(sys.executable, "-m", "build", "--sdist", "--outdir", work, ROOT)
    (sdist,) = work.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(work, filter="data")
    (output / sdist.name).write_bytes(sdist.read_bytes())
    return work / sdist.name.removesuffix(".tar.gz")


def build_wheel(python: str, source: Path, output: Path) -> None:
    """The Pythons share one build folder, since only the bindings differ."""
    with tempfile.TemporaryDirectory() as folder:
        run(python, "-m", "venv", folder)
        pip = Path(folder, "bin", "pip")
        run(pip, "install", "--quiet", "--requirement", ROOT / "requirements" / "build.txt")
        options = ["--no-build-isolation", "--no-deps", "--wheel-dir", folder]
        run(pip, "wheel", *options, source, WIDEND_BUILD_DIR=str(source.with_name("cmake")))
        (wheel,) = Path(folder).glob("*.whl")
        run(sys.executable, "-m", "auditwheel", "repair", "--strip", "--wheel-dir", output, wheel)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", metavar="python", help="an interpreter")
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="the files' folder")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="widend-dist-") as work:
        source = build_sdist(Path(work), arguments.output)
        for python in arguments.pythons:
            build_wheel(python, source, arguments.output)


if __name__ == "__main__":
    main()
