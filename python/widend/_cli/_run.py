"""Run a script in which `import mxnet` gives widend."""

import argparse
import os
import sys

from widend._errors import MXValueError, file_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SCRIPT [ARGS ...]"
    parser.add_argument(
        "command",
        nargs=argparse.PARSER,
        metavar="SCRIPT",
        help="the Python script to run, followed by its arguments",
    )


def run(arguments: argparse.Namespace) -> None:
    """Becomes a plain `python SCRIPT`. Processes that it starts inherit the path."""
    with file_errors("run", arguments.command[0]):
        os.stat(arguments.command[0])
    # Python would run JSON as an expression, and say nothing.
    if (script := arguments.command[0]).lower().endswith((".json", ".ipynb", ".params")):
        raise MXValueError(
            f"run: {script!r} is not a Python script; for a model's files, use `widend inspect` "
            "or `widend opperf`, and export a notebook as a script first"
        )
    stand_in = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_as_mxnet")
    path = os.pathsep.join(filter(None, [stand_in, os.environ.get("PYTHONPATH")]))
    sys.stdout.flush()
    os.execve(
        sys.executable, [sys.executable, *arguments.command], os.environ | {"PYTHONPATH": path}
    )
