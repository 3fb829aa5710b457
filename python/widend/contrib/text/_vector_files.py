"""Text files with a token and its numbers on each line."""

import array
import codecs
import csv
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from widend._errors import MXAssertionError, MXValueError, file_errors, warn

_Row = tuple[int, list[str]]  # A line's number and its fields.


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _rows(lines: Iterable[str], path: str, delimiter: str) -> Iterator[_Row]:
    # Python's own idea of a space would take in U+00A0 and others, which are parts of tokens.
    padding = f" \t\n{delimiter}"
    for number, line in enumerate(lines, 1):
        if not (line := line.rstrip(padding)):
            continue
        fields = line.split(delimiter)
        if delimiter == " " and "" in fields:
            fields[1:] = filter(None, fields[1:])
        elif delimiter in (",", ";") and line.startswith('"') and line.count('"') > 1:
            try:
                fields = next(csv.reader([line], delimiter=delimiter))
            except csv.Error as error:
                raise MXValueError(f"line {number} of {path} is not valid CSV: {error}") from None
        yield number, fields


def _are_counts(fields: list[str]) -> bool:
    return len(fields) == 2 and all(field.isdecimal() and len(field) < 20 for field in fields)


def _is_header(first: list[str], second: list[str]) -> bool:
    """Either the numbers of tokens and of columns, or the columns' names."""
    if _are_counts(first):
        return len(second) > 2 or first[1] == "1"
    numbered = first[1:] == [*map(str, range(len(first) - 1))] and (not first[0] or len(first) > 9)
    named = not any(map(_is_number, first[1:])) and _is_number(second[-1])
    return len(first) > 1 and (numbered or named)


def _token_length(fields: list[str]) -> int:
    """A token may hold the delimiter, as 'New York' does."""
    return next((i + 1 for i in range(len(fields) - 1, 0, -1) if not _is_number(fields[i])), 1)


def _parse(
    rows: Iterator[_Row], path: str, delimiter: str
) -> tuple[list[str], NDArray[np.float32]]:
    start, count, width = [*itertools.islice(rows, 2)], None, 0
    if len(start) == 2 and _is_header(start[0][1], start[1][1]):
        _, header = start.pop(0)
        if _are_counts(header):
            count, width = map(int, header)
        else:
            width = len(header) - 1
    if not start:
        raise MXAssertionError(f"{path} holds no vectors")
    width = width or len(start[0][1]) - _token_length(start[0][1])
    tokens, values = [], array.array("f")
    for number, fields in itertools.chain(start, rows):
        length = len(fields) - width
        try:
            if not width or (length != 1 and length != _token_length(fields)):
                raise ValueError
            values.extend(map(float, fields[length:]))
        except ValueError:
            raise MXAssertionError(
                f"line {number} of {path} is not a token and {width or 'its'} numbers, separated "
                f"by `elem_delim` {delimiter!r}: {delimiter.join(fields)[:80]!r}"
            ) from None
        token = delimiter.join(fields[:length])
        tokens.append(token.strip(" ") or token)
    if count not in (None, len(tokens)):
        warn(f"{path} has {len(tokens)} vectors, but its first line says {count}", UserWarning)
    return tokens, np.frombuffer(values, np.float32).reshape(-1, width)


def read(path: str, delimiter: str, encoding: str) -> tuple[list[str], NDArray[np.float32]]:
    """The tokens and their vectors, in the file's order."""
    if not isinstance(delimiter, str) or not delimiter:
        raise MXValueError(f"`elem_delim` must be one character or more, not {delimiter!r}")
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with file_errors("embedding", path), open(path, encoding=codec) as lines:
            return _parse(_rows(lines, path, delimiter), path, delimiter)
    except UnicodeError as error:
        raise MXValueError(f"{path} is no text in the `encoding` {encoding!r}: {error}") from None
