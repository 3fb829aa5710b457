"""The `widend` command."""

import argparse
import os
import re
import sys
from collections.abc import Sequence

import widend
from widend._cli import _compact, _convert, _demo, _info, _inspect, _opperf, _run

_COMMANDS = {
    "demo": _demo,
    "info": _info,
    "opperf": _opperf,
    "inspect": _inspect,
    "convert": _convert,
    "compact": _compact,
    "run": _run,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="widend", description=widend.__doc__)
    parser.add_argument("--version", action="version", version=widend.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    arguments = parser.parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
    try:
        arguments.run(arguments)
    except widend.MXNetError as error:
        print("widend:", re.sub(r"^\[Errno \d+\] ", "", str(error)), file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0
