"""Reading a Criteo-format file, for the examples beside this one.

Each row has a label, 13 counts and 26 categories, any but the label perhaps empty. The categories
are 32-bit hex numbers. The file may be Criteo's own tab-separated form or a CSV file, with or
without a header, or gzipped.
"""

import csv
import gzip
import io
import math
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, TextIO

from rich.progress import Progress

COUNTS, CATEGORIES = 13, 26
COLUMNS = [
    "label",
    *(f"i{n + 1}" for n in range(COUNTS)),
    *(f"c{n + 1}" for n in range(CATEGORIES)),
]
MISSING = -1  # The key of an empty field, which is learnt like any other.

Row = tuple[float, list[float], list[int]]


def as_text(raw: BinaryIO) -> TextIO:
    gzipped = raw.read(2) == b"\x1f\x8b"
    raw.seek(0)
    file: Any = gzip.open(raw) if gzipped else raw  # noqa: SIM115
    encoding = "utf-16" if file.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="replace", newline="")


def parse_row(fields: list[str]) -> Row:
    if fields[0] not in ("0", "1", "0.0", "1.0"):
        raise ValueError(f"the label is {fields[0]!r}, not 0 or 1")
    counts = [float(text or 0) for text in fields[1 : 1 + COUNTS]]
    if not all(map(math.isfinite, counts)):
        raise ValueError("a count is not finite; leave missing ones empty")
    ids = fields[1 + COUNTS :]
    for text in ids:
        if not re.fullmatch("[0-9a-fA-F]{0,8}", text):
            raise ValueError(f"{text!r} is not a 32-bit hex id")
    return float(fields[0]), counts, [int(text, 16) if text else MISSING for text in ids]


def read_rows(path: str, progress: Progress, title: str) -> Iterator[Row]:
    task = progress.add_task(title, total=os.path.getsize(path))
    with open(path, "rb") as raw, as_text(raw) as file:
        start = file.read(2**14)
        file.seek(0)
        reader = csv.reader(file, delimiter=max("\t,;|", key=start.count), skipinitialspace=True)
        order, expected = list(range(len(COLUMNS))), len(COLUMNS)
        for cells in reader:
            if reader.line_num % 100 == 0:
                progress.update(task, completed=raw.tell())
            fields = [cell.strip() for cell in cells]
            if not any(fields):
                continue
            try:
                if "label" in (names := [field.lower() for field in fields]):
                    if absent := [name for name in COLUMNS if name not in names]:
                        raise ValueError(f"the header has no column {absent[0].upper()}")
                    order, expected = [names.index(name) for name in COLUMNS], len(names)
                elif len(fields) < expected or any(fields[expected:]):
                    raise ValueError(f"expected {expected} fields, found {len(fields)}")
                else:
                    yield parse_row([fields[column] for column in order])
            except ValueError as error:
                raise ValueError(f"{path}, line {reader.line_num}: {error}") from None
