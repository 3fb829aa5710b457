"""List a file's arrays, without reading them."""

import argparse

from rich.filesize import decimal

from widend import _formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .params, .safetensors, .npy or .npz file")


def _printable(text: str) -> str:
    """A file's text must not steer the terminal."""
    return text if text.isprintable() and text else ascii(text)


def run(arguments: argparse.Namespace) -> None:
    with _formats.opened("inspect", arguments.file) as source:
        catalog = _formats.scan(source)
    table = [["name", "dtype", "shape", "storage", "size"]]
    for key, entry in catalog.keyed():
        facts = ["-", "-", "no array", "-"]
        if entry:
            stype = "dense" if entry.stype == "default" else entry.stype
            size = decimal(sum(part.nbytes for part in entry.parts))
            facts = [entry.parts[0].dtype, str(entry.shape), stype, size]
        table.append([_printable(key) if isinstance(key, str) else f"[{key}]", *facts])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    count = f"{len(catalog.entries)} array{'s' * (len(catalog.entries) != 1)}"
    print(f"\n{count}, {decimal(catalog.nbytes)}, in the {source.kind} format")
    for name, value in catalog.metadata.items():
        print(f"{_printable(name)}: {_printable(value)}")
