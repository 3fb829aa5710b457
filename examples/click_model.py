"""Train a click model on a Criteo-format file, with no vocabulary and no hashing into buckets.

    python examples/click_model.py FILE [--epochs 10]

Each row of FILE has a label, 13 counts and 26 categories, any but the label perhaps empty. The
categories are 32-bit hex numbers, and each is used as it is, as a row of a table with 2^32 rows.
FILE may be Criteo's own tab-separated form or a CSV file, with or without a header, or gzipped.

The model is a factorisation machine: a weight and a short vector for each id, and a score made
of the weights and of the dot products between every two vectors in a row.
"""

import argparse
import csv
import gzip
import itertools
import math
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
import psutil

import widend as mx
from widend import autograd, nd

COUNTS, CATEGORIES, WIDTH = 13, 26, 8
COLUMNS = [
    "label",
    *(f"i{n + 1}" for n in range(COUNTS)),
    *(f"c{n + 1}" for n in range(CATEGORIES)),
]
# One row for every 32-bit id, and one more that stands for an empty field.
MISSING = 2**32
ROWS = MISSING + 1

Row = tuple[float, list[float], list[int]]


def open_text(path: str) -> TextIO:
    with open(path, "rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"
    opener: Any = gzip.open if gzipped else open
    with opener(path, "rb") as file:
        encoding = "utf-16" if file.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    text: TextIO = opener(path, "rt", encoding=encoding, errors="replace", newline="")
    return text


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


def read_rows(path: str) -> Iterator[Row]:
    with open_text(path) as file:
        start = file.read(2**14)
        file.seek(0)
        reader = csv.reader(file, delimiter=max("\t,;|", key=start.count), skipinitialspace=True)
        order, expected = list(range(len(COLUMNS))), len(COLUMNS)
        for cells in reader:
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


def batches(path: str, size: int) -> Iterator[tuple[nd.NDArray, nd.NDArray, nd.NDArray]]:
    """Labels, scaled counts and ids. The file is streamed, so it may be of any length."""
    rows = read_rows(path)
    while batch := list(itertools.islice(rows, size)):
        labels, counts, ids = zip(*batch, strict=True)
        scaled = np.log1p(np.maximum(counts, 0)) / 10
        yield nd.array(labels), nd.array(scaled), nd.array(ids, dtype="int64")


class ClickModel:
    def __init__(self) -> None:
        # 144 GiB on paper. Only the pages of rows that are trained take memory.
        self.table = nd.zeros((ROWS, 1 + WIDTH))
        self.table.attach_grad(stype="row_sparse")
        # Vectors of zeros would never move, so each field adds a random one of its own.
        self.fields = nd.random.normal(0, 0.02, (CATEGORIES, WIDTH))
        self.count_weights, self.bias = nd.zeros(COUNTS), nd.zeros(1)
        for weight in (self.fields, self.count_weights, self.bias):
            weight.attach_grad()

    def scores(self, counts: nd.NDArray, ids: nd.NDArray) -> nd.NDArray:
        rows = nd.Embedding(ids, self.table, ROWS, 1 + WIDTH, sparse_grad=True, padding_idx=MISSING)
        vectors = rows[:, :, 1:] + self.fields
        pairs = (vectors.sum(axis=1).square() - vectors.square().sum(axis=1)).sum(axis=1) / 2
        return self.bias + nd.dot(counts, self.count_weights) + rows[:, :, 0].sum(axis=1) + pairs

    def train(self, labels: nd.NDArray, counts: nd.NDArray, ids: nd.NDArray, rate: float) -> float:
        """Takes one step, and returns the batch's summed log loss from before it."""
        with autograd.record():
            scores = self.scores(counts, ids)
        scores.backward((scores.sigmoid() - labels) / len(labels))  # The log loss's gradient.
        for weight in (self.table, self.fields, self.count_weights, self.bias):
            nd.sgd_update(weight, weight.grad, lr=rate, clip_gradient=1, out=weight)
        return float((scores.relu() - scores * labels + (1 + (-scores.abs()).exp()).log()).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--learning-rate", type=float, default=0.1)
    options = parser.parse_args()
    if options.epochs < 1 or options.batch_size < 1:
        parser.error("--epochs and --batch-size must be at least 1")

    mx.random.seed(0)
    model = ClickModel()
    for epoch in range(1, options.epochs + 1):
        loss, seen = 0.0, 0
        for labels, counts, ids in batches(options.file, options.batch_size):
            loss += model.train(labels, counts, ids, options.learning_rate)
            seen += len(labels)
        if not seen:
            raise ValueError(f"{options.file} has no rows")
        print(f"epoch {epoch}: training log loss {loss / seen:.4f} on {seen} rows")
    resident = psutil.Process().memory_info().rss / 2**20
    print(f"table of {ROWS:,} rows; {resident:.0f} MiB resident", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (OSError, EOFError, ValueError, MemoryError, csv.Error) as error:
        sys.exit(f"click_model: {error}")
