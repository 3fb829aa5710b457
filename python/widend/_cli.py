"""The `widend` command."""

import argparse
import sys
from collections.abc import Sequence

import widend
from widend import _demo, _info
from widend.opperf import _command as _opperf


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="widend", description=widend.__doc__)
    parser.add_argument("--version", action="version", version=widend.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, module in (("demo", _demo), ("info", _info), ("opperf", _opperf)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        if module is _opperf:
            _opperf.add_arguments(command)
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except widend.MXNetError as error:
        print(f"widend: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
