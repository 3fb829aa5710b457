"""Reading a Criteo-format file with pyarrow, for the examples beside this one.

Each row has a label, 13 counts and 26 categories, any but the label perhaps empty. The categories
are 32-bit hex numbers. The file may be Criteo's own tab-separated form or a CSV file, with or
without a header, or gzipped. Or it is Parquet, whose categories may also be integers.
"""

import csv
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray
from rich.progress import Progress

COUNTS, CATEGORIES = 13, 26
COLUMNS = [
    "label",
    *(f"i{n + 1}" for n in range(COUNTS)),
    *(f"c{n + 1}" for n in range(CATEGORIES)),
]
MISSING = -1  # The key of an empty field, which is learnt like any other.


class Rows(NamedTuple):
    labels: NDArray[np.float32]
    counts: NDArray[np.float32]
    categories: NDArray[np.int64]

    def cut(self, first: int, last: int | None) -> "Rows":
        return Rows(self.labels[first:last], self.counts[first:last], self.categories[first:last])

    def followed_by(self, more: "Rows") -> "Rows":
        pairs: Any = zip(self, more, strict=True)
        return Rows(*map(np.concatenate, pairs))


class CellError(ValueError):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def order_of(header: Sequence[str]) -> list[int]:
    names = [name.strip().lower() for name in header]
    if absent := [name for name in COLUMNS if name not in names]:
        raise ValueError(f"the header has no column {absent[0].upper()}")
    return [names.index(name) for name in COLUMNS]


def converted(cells: Any, convert: Callable[[Any], Any], wanted: str) -> NDArray[Any]:
    """`convert` raises ValueError if any cell is bad. Halving then finds the first."""
    try:
        return np.asarray(convert(cells))
    except ValueError:
        first, last = 0, len(cells)
    while last - first > 1:
        middle = (first + last) // 2
        try:
            convert(cells[first:middle])
            first = middle
        except ValueError:
            last = middle
    raise CellError(first, f"{cells[first].as_py()!r} is not {wanted}")


def labels_of(cells: Any) -> NDArray[Any]:
    labels: NDArray[Any] = cells.cast("float32").to_numpy(zero_copy_only=False)
    if not np.isin(labels, (0, 1)).all():
        raise ValueError
    return labels


def counts_of(cells: Any) -> NDArray[Any]:
    counts: NDArray[Any] = cells.cast("float32", safe=False).fill_null(0).to_numpy()
    if not np.isfinite(counts).all():
        raise ValueError
    return counts


def categories_of(cells: Any) -> NDArray[Any]:
    if not pa.types.is_string(cells.type):
        return np.asarray(cells.cast("int64").fill_null(MISSING))
    numbers = pc.binary_replace_slice(cells, 0, 0, "0x").cast("uint32")
    return np.asarray(numbers.cast("int64").fill_null(MISSING))


def cleaned(cells: Any) -> Any:
    """Text without the spaces around it, and null where that leaves nothing."""
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or cells.type == "bool":
        return cells
    text = pc.ascii_trim_whitespace(cells.cast("string"))
    lengths = pc.binary_length(text)
    return text if pc.min(lengths).as_py() else pc.if_else(pc.equal(lengths, 0), None, text)


def rows_of(columns: Sequence[Any]) -> Rows:
    """From the 40 columns in order. Rows with nothing in them are left out."""
    columns = [*map(cleaned, columns)]
    kept = np.arange(len(columns[0]))
    if columns[0].null_count:
        kept = np.flatnonzero(np.any([np.asarray(own.is_valid()) for own in columns], 0))
        columns = [own.take(kept) for own in columns]
    counts, categories = columns[1 : 1 + COUNTS], columns[1 + COUNTS :]
    try:
        return Rows(
            converted(columns[0], labels_of, "0 or 1, as a label must be"),
            np.stack([converted(own, counts_of, "a finite count") for own in counts]).T,
            np.stack([converted(own, categories_of, "a 32-bit hex id") for own in categories]).T,
        )
    except CellError as error:
        raise CellError(int(kept[error.row]), str(error)) from None


def read_parquet(path: str, advance: Callable[[float], None]) -> Iterator[Rows]:
    file, done = pyarrow.parquet.ParquetFile(path), 0
    names = [file.schema_arrow.names[column] for column in order_of(file.schema_arrow.names)]
    for block in file.iter_batches(columns=names):
        try:
            yield rows_of([block[name] for name in names])
        except CellError as error:
            raise ValueError(f"row {done + error.row + 1}: {error}") from None
        done += len(block)
        advance(done / file.metadata.num_rows)


def read_text(path: str, is_gzipped: bool, advance: Callable[[float], None]) -> Iterator[Rows]:
    compression = "gzip" if is_gzipped else None
    start = pa.input_stream(path, compression).read(2**16)
    encoding = "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8"
    sample = start.decode(encoding, "replace").removeprefix("\ufeff")
    delimiter = max("\t,;|", key=sample.count)
    lines = [*csv.reader(sample.splitlines(), delimiter=delimiter)]
    filled = [number for number, cells in enumerate(lines) if "".join(cells).strip()]
    if not filled:
        return
    # What stands above a header is a title.
    header = next((n for n in filled if "label" in (c.strip().lower() for c in lines[n])), None)
    line, width = (
        (filled[0], len(lines[filled[0]])) if header is None else (header + 1, len(lines[header]))
    )
    order = range(len(COLUMNS)) if header is None else order_of(lines[header])
    if header is None and (width < len(COLUMNS) or "".join(lines[line][len(COLUMNS) :]).strip()):
        raise ValueError(f"line {line + 1}: expected {len(COLUMNS)} fields, found {width}")
    names, blank, ragged = [*map(str, range(width))], [], []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f"{delimiter} \t"):
            blank.append(row.number)
            return "skip"
        ragged.append(f"line {row.number}: expected {width} fields, found {row.actual_columns}")
        return "error"

    with pa.OSFile(path) as raw:
        try:
            for block in pyarrow.csv.open_csv(
                pa.input_stream(raw, compression),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=2**22,
                    skip_rows=line,
                    column_names=names,
                    encoding=encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=on_ragged
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            ):
                for extra in block.columns[len(COLUMNS) :] if header is None else ():
                    if (row := pc.index(cleaned(extra).is_valid(), True).as_py()) >= 0:
                        raise CellError(row, f"expected {len(COLUMNS)} fields, found more")
                yield rows_of([block.column(number) for number in order])
                line += len(block)
                advance(raw.tell() / raw.size() if not raw.closed else 1)
        except CellError as error:
            line += error.row + 1
            for skipped in blank:
                line += skipped <= line
            raise ValueError(f"line {line}: {error}") from None
        except pa.ArrowInvalid as error:
            raise ValueError(ragged[0] if ragged else error) from None


def read_batches(path: str, size: int, progress: Progress, title: str) -> Iterator[Rows]:
    """The file is streamed, so it may be of any length. The last batch may be shorter."""
    task = progress.add_task(title, total=1)
    rest: Rows | None = None

    def advance(share: float) -> None:
        progress.update(task, completed=share)

    with open(path, "rb") as file:
        magic = file.read(4)
    is_gzipped = magic.startswith(b"\x1f\x8b")
    blocks = (
        read_parquet(path, advance) if magic == b"PAR1" else read_text(path, is_gzipped, advance)
    )
    try:
        for block in blocks:
            rows = rest.followed_by(block) if rest else block
            whole = len(rows.labels) // size * size
            for first in range(0, whole, size):
                yield rows.cut(first, first + size)
            rest = rows.cut(whole, None)
    except (ValueError, csv.Error, pa.ArrowException) as error:
        raise ValueError(f"{path}, {error}") from None
    if rest and len(rest.labels):
        yield rest
