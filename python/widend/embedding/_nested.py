"""A checkpoint of bags as one array of bytes, inside a model's file of parameters."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from typing import BinaryIO, cast

from widend._errors import MXValueError
from widend._formats import safetensors
from widend._formats.blocks import Source
from widend._formats.catalog import Catalog, Entry, Part
from widend._native import _bags
from widend._native._handle import HostBytes
from widend.context import Context, cpu
from widend.embedding import _checkpoint, _checksums, _copying
from widend.embedding._config import Config
from widend.embedding._embedding_bags import EmbeddingBags
from widend.embedding._reader import Reader, read_config
from widend.nd import NDArray

_OPTIMIZER_STATE = [_checkpoint.PARTS.index(name) for name in ("momentum", "squares")]


@contextlib.contextmanager
def as_bytes(bags: EmbeddingBags) -> Iterator[Part]:
    """Updates wait for the end of the block. Unlike `save`, it leaves a chain of deltas alone."""
    with bags._saving() as contents:
        heights = [rows for rows, _ in bags._config.tables]
        tensors = _checkpoint.tensors_of(contents, heights, with_index=False)
        metadata, parts, _ = _checksums.with_checksums(bags._metadata(contents), tensors)
        catalog = Catalog([*map(Entry.dense, parts.values())], list(parts), metadata)
        header, ordered = safetensors.layout(catalog)

        def chunks() -> Iterator[memoryview]:
            yield memoryview(header)
            for part in ordered:
                yield from part.chunks()

        yield _checksums.Streamed("uint8", 1, (len(header) + catalog.nbytes,), chunks)


class _InMemory(io.BytesIO):
    """Reads an array's bytes, of which its base class would take a copy."""

    def __init__(self, array: NDArray) -> None:
        self._bytes, self._position = memoryview(HostBytes(array, writable=False)), 0

    def seek(self, position: int, whence: int = 0, /) -> int:
        self._position = position
        return position

    def _take(self, count: int) -> memoryview:
        taken = self._bytes[self._position : self._position + count]
        self._position += len(taken)
        return taken

    def read(self, count: int | None = -1, /) -> bytes:
        return bytes(self._take(cast(int, count)))

    def readinto(self, target: memoryview, /) -> int:  # type: ignore[override]
        taken = self._take(len(target))
        target[: len(taken)] = taken
        return len(taken)


class Saved:
    """What `as_bytes` gave, for bags with the settings `own`. Those must have the same tables."""

    def __init__(self, label: str, array: NDArray, own: Config) -> None:
        if array.stype != "default" or array.dtype.__name__ != "uint8" or array.ndim != 1:
            raise MXValueError(f"{label} is an array of shape {array.shape}, and not saved bags")
        file = cast(BinaryIO, _InMemory(array.as_in_context(cpu())))
        self.reader = Reader(Source(file, array.size, label, safetensors.SUFFIX))
        self._stored, self._steps = read_config(self.reader)
        for name in ("tables", "dtype", "table_settings"):
            ours, theirs = (getattr(config, name) for config in (own, self._stored))
            if ours != theirs:
                raise MXValueError(f"{label} has the {name} {theirs}, but the block has {ours}")
        # These decide the first values of keys that a growing table has yet to see.
        self.config = dataclasses.replace(own, seed=self._stored.seed, init=self._stored.init)

    def load(self, ctx: Context) -> _bags.Bags:
        """With another optimizer than the saved one, its state starts from zero."""
        is_alike = self._stored.optimizer == self.config.optimizer
        config = self.config if is_alike else self._stored
        native = _checkpoint.create(self.reader, config, self._steps, ctx)
        _checkpoint.restore(self.reader, config, native)
        if is_alike:
            return native
        fresh = _checkpoint.create(self.reader, self.config, self._steps, ctx)
        with _copying.reading(config, native) as (_, pieces):
            _copying.fill(fresh, (piece for piece in pieces if piece[1] not in _OPTIMIZER_STATE))
        return fresh
