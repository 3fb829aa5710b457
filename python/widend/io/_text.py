"""Reading numbers from CSV and LibSVM files. An error names the file, the line and the cause."""

import csv
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import nd
from widend._errors import MXValueError, file_errors
from widend.io._arrays import as_array, rounded_ids
from widend.nd import NDArray

_BLOCK = 2**22  # Characters that are parsed at a time.
_BLANK = " \t\n\r\f\v\xa0,;|\x1a"
_SEPARATORS = (",", ";", "\t", "|", None)
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*")
_FEATURE = re.compile(r"[0-9]{1,19}:[^\s:]+")
_FEATURES = re.compile(rf"(?:{_FEATURE.pattern}(?:\s+|$))*")
_QUERY = re.compile(r"^qid:\S+\s*")
_HEADER = "; if it is a header or a title, pass skip_rows={}"


class _Lines(NamedTuple):
    """Texts from a file, each with its line's number."""

    source: str
    numbers: NumpyArray[Any]
    texts: Sequence[str]

    def refuse(self, position: int, cause: str) -> NoReturn:
        raise MXValueError(f"{self.source}, line {self.numbers[position]}: {cause}")


def _blocks(op: str, path: str, skip_rows: int) -> Iterator[_Lines]:
    """The lines that are not blank, of a file or of each file in a folder."""
    with file_errors(op, path):
        names = sorted(os.listdir(path)) if os.path.isdir(path) else None
        paths = [path] if names is None else [os.path.join(path, n) for n in names if n[0] != "."]
    for own in paths:
        with (
            file_errors(op, own),
            open(own, encoding="utf-8-sig", errors="surrogateescape") as file,
        ):
            start = 1 + sum(1 for _ in itertools.islice(file, skip_rows))
            while texts := file.readlines(_BLOCK):
                kept = [i for i, text in enumerate(texts) if text.strip(_BLANK)]
                if kept:
                    yield _Lines(f"{op}: {own}", np.add(kept, start), [texts[i] for i in kept])
                start += len(texts)


def _load(texts: Sequence[str], separator: str | None, dtype: str = "float64") -> NumpyArray[Any]:
    return np.loadtxt(texts, dtype, comments=None, delimiter=separator, quotechar='"', ndmin=2)


def _fields(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return [field.strip('"') for field in text.split()]
    try:
        return next(csv.reader([text], delimiter=separator))
    except csv.Error:
        return text.split(separator)


def _parsed(texts: Sequence[str], separator: str | None, width: int) -> NumpyArray[Any] | None:
    try:
        values = _load(texts, separator)
    except ValueError:
        return None
    return values if values.shape == (len(texts), width) else None


def _refuse_first_bad_line(lines: _Lines, separator: str | None, width: int) -> NoReturn:
    low, high = 0, len(lines.texts)
    while high - low > 1:
        middle = (low + high) // 2
        is_good = _parsed(lines.texts[low:middle], separator, width) is not None
        low, high = (middle, high) if is_good else (low, middle)
    text = lines.texts[low]
    if _NOT_UTF8.search(text):
        lines.refuse(low, "this is not UTF-8 text; save the file as UTF-8")
    fields = _fields(text, separator)
    for column, field in enumerate(fields, 1):
        if not field.strip():
            lines.refuse(low, f"value {column} is missing")
        if _parsed([field], "\0", 1) is None:
            is_header = low == 0 and all(_parsed([f or "-"], "\0", 1) is None for f in fields)
            advice = _HEADER.format(lines.numbers[low]) if is_header else ""
            if re.fullmatch(r"[-+\d. ]+,[\d,.]+", field.strip()):
                advice = "; write decimals with a point, and do not group digits"
            lines.refuse(low, f"{field.strip()[:40]!r} is not a number{advice}")
    lines.refuse(low, f"has {len(fields)} values, but the shape asks for {width}")


def _numbers(lines: _Lines, separator: str | None, width: int, dtype: Any) -> NumpyArray[Any]:
    """A row for each line: float64, or int64 if only that holds the integers that are written."""
    if not lines.texts:
        return np.zeros((0, width))
    values = _parsed(lines.texts, separator, width)
    if values is None:
        _refuse_first_bad_line(lines, separator, width)
    huge = abs(values) >= 2**53
    is_plain = huge.any() and not re.search("[.a-zA-Z]", "".join(lines.texts))
    if is_plain and (dtype is None or dtype == np.int64):
        try:
            return _load(lines.texts, separator, "int64")
        except (ValueError, OverflowError, DeprecationWarning):
            pass  # The loop below names the value.
    whole = dtype is not None and dtype.kind in "iu"
    for row in np.flatnonzero(huge.any(axis=1)).tolist():
        fields = _fields(lines.texts[row], separator)
        for field, value in zip(fields, values[row].tolist(), strict=False):
            overflows = np.isinf(value) and "inf" not in field.lower()
            is_exact_type = dtype is None or dtype == np.float64
            if overflows or (
                abs(value) >= 2**53
                and (
                    whole
                    or (_INTEGER.fullmatch(field) and (int(field) != value or not is_exact_type))
                )
            ):
                lines.refuse(
                    row,
                    f"{field.strip()[:40]} cannot be read exactly; integers beyond 2^53 need "
                    "int64, and a file of nothing but integers",
                )
    if dtype is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            cast = values.astype(dtype)
        lost = cast != values if whole else rounded_ids(values, dtype)
        for row, column in np.argwhere(lost | (np.isinf(cast) & np.isfinite(values)))[:1]:
            lines.refuse(row, f"{dtype} cannot hold {values[row, column]}; pass a wider `dtype`")
    return values


def _joined(source: str, blocks: list[NumpyArray[Any]], dtype: Any) -> NDArray:
    if not blocks:
        raise MXValueError(f"{source} has no samples")
    if any(block.dtype == np.int64 for block in blocks):
        floats = (block for block in blocks if block.dtype != np.int64)
        if any((np.floor(b) != b).any() or (abs(b) >= 2**53).any() for b in floats):
            raise MXValueError(f"{source} has integers beyond 2^53 and floats; no dtype holds both")
        return nd.array(np.concatenate([b.astype("int64") for b in blocks]), dtype="int64")
    values = np.concatenate(blocks)
    blocks.clear()
    if dtype is None and values.size:
        # Whole numbers beyond 2^53 are measurements, unless all are whole, as ids are.
        has_huge = 2**53 < max(values.max(), -values.min()) < 2**64
        dtype = "float64" if has_huge and (np.floor(values) == values).all() else None
    return as_array(values) if dtype is None else nd.array(values, dtype=dtype)


def read_csv(path: str, width: int, dtype: Any, skip_rows: int) -> NDArray:
    """A matrix with a row for each line. Its separator is the one that gives `width` values."""
    blocks = []
    for lines in _blocks("CSVIter", path, skip_rows):
        first = lines.texts[0].rstrip(" \t\n,;|")
        present = [s for s in _SEPARATORS if s is None or s in first]
        fitting = (s for s in present if len(_fields(first, s)) == width)
        separator = next(fitting, present[0])
        texts = [text.rstrip(f" \t\n{separator or ',;|'}") for text in lines.texts]
        blocks.append(_numbers(lines._replace(texts=texts), separator, width, dtype))
    return _joined(f"CSVIter: {path}", blocks, dtype)


def _features(lines: _Lines, width: int, dtype: Any) -> list[NumpyArray[Any]]:
    """From lines of index:value pairs, their counts, sorted indices and values."""
    for position, text in enumerate(lines.texts):
        if not _FEATURES.fullmatch(text):
            bad = next(pair for pair in text.split() if not _FEATURE.fullmatch(pair))
            lines.refuse(position, f"{bad[:40]!r} is not of the form index:value")
    counts = np.array([text.count(":") for text in lines.texts], "int64")
    tokens = " ".join(lines.texts).replace(":", " ").split()
    rows = np.repeat(lines.numbers, counts)
    pairs = _Lines(lines.source, rows, tokens[1::2])
    indices = _load(tokens[::2], None, "uint64")[:, 0] if tokens else np.zeros(0, "uint64")
    for position in np.flatnonzero(indices >= np.uint64(width))[:1]:
        pairs.refuse(
            position,
            f"index {indices[position]} is outside the shape ({width},); indices count from 0",
        )
    values = _numbers(pairs, None, 1, dtype)[:, 0]
    order = np.lexsort((indices, rows))
    indices = indices[order].astype("int64")
    for position in np.flatnonzero((np.diff(indices) == 0) & (np.diff(rows) == 0))[:1]:
        pairs.refuse(position, f"index {indices[position]} occurs twice")
    return [counts, indices, values[order]]


def read_libsvm(path: str, width: int, dtype: Any, skip_rows: int) -> tuple[NDArray, NDArray]:
    """The features as a csr matrix, and the labels."""
    labels, parts = [], []
    for lines in _blocks("LibSVMIter", path, skip_rows):
        split = [text.partition("#")[0].split(None, 1) for text in lines.texts]
        numbers = lines.numbers[[bool(words) for words in split]]
        heads = [words[0] for words in split if words]
        tails = [_QUERY.sub("", "".join(words[1:])) for words in split if words]
        if heads:
            labels.append(_numbers(_Lines(lines.source, numbers, heads), None, 1, None)[:, 0])
            parts.append(_features(_Lines(lines.source, numbers, tails), width, dtype))
    label = _joined(source := f"LibSVMIter: {path}", labels, None)
    counts, indices, values = zip(*parts, strict=True)
    data = _joined(source, list(values), dtype)
    csr = data, np.concatenate(indices), np.cumsum(np.concatenate([[0], *counts]))
    return nd.sparse.csr_matrix(csr, shape=(len(label), width), dtype=data.dtype), label
