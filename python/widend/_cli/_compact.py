"""Fold a checkpoint of embedding bags and its deltas into one checkpoint."""

import argparse
import os

from widend._errors import MXValueError
from widend.embedding._compact import compact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a file, or sharded bags' folder")
    parser.add_argument("deltas", metavar="DELTA", nargs="*", help="its deltas, in any order")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the new checkpoint")
    parser.add_argument("-f", "--force", action="store_true", help="replace FILE if it exists")


def run(arguments: argparse.Namespace) -> None:
    advice = None if arguments.force else "pass --force to replace it"
    if advice and os.path.lexists(arguments.output):
        raise MXValueError(f"compact: {arguments.output!r} exists already; {advice}")
    compact(arguments.checkpoint, arguments.deltas, arguments.output, advice)
