"""Copy a file's arrays into another format, a few megabytes at a time."""

import argparse
import dataclasses
import sys

from widend import _formats
from widend._formats import npy, safetensors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FROM", help="a .params, .safetensors, .npy or .npz file")
    parser.add_argument("target", metavar="TO", help="the new file, whose suffix gives its format")
    parser.add_argument("-f", "--force", action="store_true", help="replace TO if it exists")


def run(arguments: argparse.Namespace) -> None:
    kind, dropped = _formats.kind_for_name(arguments.target), []
    with _formats.opened("convert", arguments.source) as source:
        catalog = _formats.scan(source)
        _formats.require_dtypes(source, catalog)
        if catalog.metadata and kind != safetensors.SUFFIX:
            dropped.append("the metadata")
        if kind == npy.SUFFIX and catalog.names and len(catalog.names) == 1:
            dropped.append(f"the name {catalog.names[0]!r}")
            catalog = dataclasses.replace(catalog, names=None)
        advice = None if arguments.force else "pass --force to replace it"
        _formats.write("convert", arguments.target, catalog, if_exists=advice)
    if dropped:
        print(f"widend: a {kind} file cannot hold {' or '.join(dropped)}", file=sys.stderr)
