"""Bags whose rows stay in their checkpoint."""

import dataclasses
import os
import threading
import weakref

from widend import autograd
from widend._formats import mappings
from widend._formats.blocks import Source
from widend._native import _bags
from widend.context import cpu
from widend.embedding import _checkpoint
from widend.embedding._config import Config
from widend.embedding._reader import INT64, Reader, read_counters
from widend.nd import NDArray


class Verifier:
    """Checks a mapped file once, before its rows go into a copy that would have new checksums."""

    def __init__(self, source: Source) -> None:
        file = os.fdopen(os.dup(source.file.fileno()), "rb")
        self._source, self._lock = dataclasses.replace(source, file=file), threading.Lock()
        self._close = weakref.finalize(self, file.close)

    def __call__(self) -> None:
        with self._lock:
            if self._close.alive:
                reader = Reader(self._source)
                reader.check_header()
                reader.verify()
                self._close()


def open_mapped(reader: Reader, config: Config, steps: int) -> tuple[_bags.Bags, frozenset[int]]:
    """Also returns the lazy tables, of which the file has only some rows."""
    native = _checkpoint.create(reader, config, steps, cpu())
    wanted: list[tuple[int, str]] = []
    counters, sparse = {}, set()
    for table, (rows, _) in enumerate(config.tables):
        prefix, count = f"table.{table}.", rows or 0
        if rows is None or f"{prefix}ids" in reader.blocks:
            reader.expect(f"{prefix}ids", INT64, (None,))
            (count,) = reader.blocks[f"{prefix}ids"].shape
            wanted.append((table, "ids"))
            if rows is None and f"{prefix}index" in reader.blocks:
                reader.expect(f"{prefix}index", INT64, (count, 2))
                reader.expect(f"{prefix}buckets", INT64, (count // 4 + 2,))
                wanted += [(table, name) for name in _checkpoint.INDEX]
            if rows is None:
                counters[table] = read_counters(reader, table, ["totals"])
            else:
                sparse.add(table)
        with _bags.Contents(native) as contents:
            for part in _checkpoint.parts_of(contents, table, count):
                reader.expect(part.name, part.dtype, part.shape)
                wanted.append((table, _checkpoint.PARTS[part.number]))
    blocks = [reader.blocks[f"table.{table}.{name}"] for table, name in wanted]
    if why := next(filter(None, (block.why_not_mapped("c") for block in blocks)), None):
        raise reader.damaged(f"a tensor is {why}")
    tables: list[dict[str, NDArray]] = [{} for _ in config.tables]
    with autograd.pause(), cpu():
        # A delta writes into a dense table's pages, which then become private.
        arrays = mappings.map_blocks(blocks[0].source, blocks, "c")
        for (table, name), array in zip(wanted, arrays, strict=True):
            tables[table][name] = array
        for table, own in enumerate(tables):
            # Files before version 3 have no index.
            if config.tables[table][0] is None and "index" not in own:
                own["buckets"] = buckets = _bags.index_buckets(own["ids"])
                own["index"] = _bags.index_entries(own["ids"], buckets, 0, len(buckets) - 1)
            native.map_rows(table, own)
    _checkpoint.load_counters(native, counters)
    return native, frozenset(sparse)
