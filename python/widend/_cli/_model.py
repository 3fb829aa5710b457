"""An exported model as the commands take it: its graph, its parameters, and its inputs' shapes."""

import argparse
import os
import re
from typing import Any

from widend import _dtypes, _formats
from widend._errors import MXValueError
from widend._formats import lazy_tables
from widend.symbol._functions import read_document
from widend.visualization._outline import INPUT, PARAMETER, STATE, Outline, Shape, printable


def _named_shape(text: str) -> tuple[str, Shape]:
    name, _, extents = text.rpartition("=")
    words = re.split("[,x]", extents.strip("(), ").replace(" ", ""))
    if not all(word.isdecimal() and int(word) for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form data=1,3,224,224")
    return name, tuple(map(int, words))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=SHAPE",
        help="the shape of one of a model's inputs, as data=1,3,224,224",
    )
    parser.add_argument(
        "--params",
        metavar="FILE",
        help="a model's parameters (default: the last -NNNN.params file beside it)",
    )


def refuse_options(op: str, options: argparse.Namespace) -> None:
    if options.shape or options.params:
        raise MXValueError(f"{op}: --shape and --params are for a model's -symbol.json file")


def _params_beside(path: str) -> str | None:
    folder, name = os.path.split(path)
    pattern = re.compile(
        re.escape(re.sub(r"(-symbol)?\.json$", "", name)) + r"(?:-(\d{4,}))?\.params"
    )
    matches = filter(None, map(pattern.fullmatch, os.listdir(folder or ".")))
    last = max(matches, key=lambda found: int(found[1] or -1), default=None)
    return os.path.join(folder, last[0]) if last else None


class Model:
    """Only the headers of the parameters are read."""

    def __init__(self, op: str, path: str, options: argparse.Namespace) -> None:
        self.op, self.path = op, path
        document, self.label = read_document(op, path)
        self.params: str | None = options.params or _params_beside(path)
        self.stored: dict[str, tuple[Shape, str]] = {}
        self.stored_bytes, roles = 0, {}
        if self.params:
            with _formats.opened(op, self.params) as source:
                catalog = lazy_tables.folded(source.label, _formats.scan(source))
            self.stored_bytes = catalog.nbytes
            for key, entry in catalog.keyed():
                if not isinstance(key, str):
                    raise MXValueError(f"{op}: the arrays in {self.params} have no names")
                if entry:
                    name = re.sub("^(arg|aux):", "", key)
                    self.stored[name] = entry.shape, entry.parts[0].dtype
                    roles[name] = STATE if key.startswith("aux:") else PARAMETER
        self.outline = Outline(document, roles)
        self.variables = set(self.outline.names(self.outline.roles))
        self._given = options.shape

    def _given_shapes(self) -> dict[str, Shape]:
        """A shape without a name is that of the first input."""
        first = [*self.outline.names(self.outline.having(INPUT)), ""][0]
        return {name or first: shape for name, shape in self._given}

    def infer(self) -> None:
        used = {name: own for name, own in self.stored.items() if name in self.variables}
        shapes = {name: shape for name, (shape, _) in used.items()} | self._given_shapes()
        dtypes: dict[str, Any] = {k: own for k, (_, own) in used.items() if own in _dtypes.CODES}
        self.outline.infer(self.label, shapes, dtypes)

    def advice(self) -> str:
        """How to give the shapes that are still unknown. Labels follow from the others."""
        names = self.outline.names(self.outline.unknown(INPUT))
        names = [name for name in names if not name.endswith("label")] or names
        return " ".join(f"--shape {printable(name)}=N,..." for name in names)
