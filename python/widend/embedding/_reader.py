"""Reading a checkpoint, a delta, or one rank's part of either. docs/tables.md gives the format."""

import dataclasses
import json
import zlib
from collections.abc import Iterable, Iterator
from typing import cast

from widend import _dtypes, _formats
from widend._errors import MXValueError
from widend._formats import safetensors
from widend._formats.blocks import Block, Source
from widend._native._handle import HostBytes
from widend.embedding import _checksums
from widend.embedding._config import Config
from widend.nd import NDArray

FORMAT, VERSION = "widend.EmbeddingBags", 3
READABLE = (1, 2, VERSION)  # Version 1 has no checksums, and version 2 no index.
DELTA_FORMAT, DELTA_VERSION = f"{FORMAT}.delta", 1
INT64 = _dtypes.CODES["int64"]


class Reader:
    def __init__(self, source: Source) -> None:
        source = dataclasses.replace(source, kind=safetensors.SUFFIX)
        catalog = _formats.scan(source)
        self.source, self.damaged, self.metadata = source.label, source.damaged, catalog.metadata
        self.file = source.file
        self.blocks = {
            str(key): cast(Block, entry.parts[0]) for key, entry in catalog.keyed() if entry
        }
        self._checksums: dict[str, int] = {}

    def check_header(self) -> None:
        """Verifies the header's checksum. Call it once the format and the version are known."""
        has_checksums = _checksums.FIELD in self.metadata or _checksums.TENSOR in self.blocks
        is_delta = self.metadata["format"].startswith(DELTA_FORMAT)
        if self.metadata["version"] == "1" and not has_checksums and not is_delta:
            return
        if self.metadata.get(_checksums.FIELD) != _checksums.of_header(self.metadata, self.blocks):
            raise self.damaged("its header does not match its checksum")
        self.expect(_checksums.TENSOR, _dtypes.CODES["uint8"], (len(self.blocks) - 1, 4))
        sums = self.blocks.pop(_checksums.TENSOR).read().asnumpy().view("<u4")
        self._checksums = dict(zip(sorted(self.blocks), sums[:, 0].tolist(), strict=True))

    @property
    def fingerprint(self) -> str:
        """Tells files apart by their contents, if they have checksums."""
        return _checksums.of_json(self._checksums)

    @property
    def position(self) -> str:
        """The name of the state that the file leads to, or "" if it has no checksums."""
        derived = _checksums.position_of(self._checksums) if self._checksums else ""
        return self.metadata.get("position", derived)

    def verify(self, names: Iterable[str] | None = None) -> None:
        """Reads these tensors, or all, and compares them with their checksums."""
        for name in (self.blocks if names is None else names) if self._checksums else ():
            total = int(self.metadata[_checksums.FIELD], 16)
            for chunk in self.blocks[name].chunks():
                total = zlib.crc32(chunk, total)
            if total != self._checksums[name]:
                raise self.damaged(f"{name} does not match its checksum")

    def read_whole(self, name: str, shape: tuple[int | None, ...]) -> NDArray:
        """An int64 tensor."""
        self.expect(name, INT64, shape)
        ((_, values),) = self.read(name, [slice(0, self.blocks[name].shape[0])])
        return values

    def read(self, name: str, blocks: Iterable[slice]) -> Iterator[tuple[slice, NDArray]]:
        """Ranges of rows that cover a tensor in order. It is checked when the last is taken."""
        wanted = self._checksums.get(name)
        total = 0 if wanted is None else int(self.metadata[_checksums.FIELD], 16)
        for block in blocks:
            values = self.blocks[name].rows(block.start, block.stop).read()
            if wanted is not None:
                total = zlib.crc32(memoryview(HostBytes(values, writable=False)), total)
            yield block, values
        if wanted not in (None, total):
            raise self.damaged(f"{name} does not match its checksum")

    def expect(self, name: str, dtype: int, shape: tuple[int | None, ...]) -> None:
        """Raises unless there is such a tensor. None stands for any extent."""
        block = self.blocks.get(name)
        if block is None:
            raise self.damaged(f"{name} is missing")
        pairs = zip(shape, block.shape, strict=False)
        fits = len(shape) == len(block.shape) and all(a is None or a == b for a, b in pairs)
        if block.dtype != _dtypes.NAMES[dtype] or not fits:
            raise self.damaged(
                f"{name} is {block.dtype} of shape {block.shape}, but should be "
                f"{_dtypes.NAMES[dtype]} of shape {shape}"
            )


def check_kind(label: str, is_delta: bool, wants_delta: bool | None) -> None:
    if is_delta and wants_delta is False:
        raise MXValueError(f"{label} is a delta; load its checkpoint, and then use apply_delta")
    if wants_delta and not is_delta:
        raise MXValueError(f"{label} is a whole checkpoint, and not a delta; open it with load")


def read_config(reader: Reader, wants_delta: bool | None = False) -> tuple[Config, int]:
    """The settings and the step count. With None the file may be a checkpoint or a delta."""
    metadata = reader.metadata
    if metadata.get("format") not in (FORMAT, DELTA_FORMAT):
        raise MXValueError(f"{reader.source} is a .safetensors file, but not saved EmbeddingBags")
    is_delta = metadata["format"] == DELTA_FORMAT
    check_kind(reader.source, is_delta, wants_delta)
    readable = (DELTA_VERSION,) if is_delta else READABLE
    if metadata.get("version") not in [str(version) for version in readable]:
        raise MXValueError(
            f"{reader.source} has format version {metadata.get('version')}, but this widend reads "
            f"versions up to {readable[-1]}; upgrade widend"
        )
    reader.check_header()
    try:
        config, steps = Config(**json.loads(metadata["config"])).checked(), int(metadata["steps"])
        if not 0 <= steps < 2**63 - 1:
            raise ValueError(f"the step count is {steps}")
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise reader.damaged(f"its settings are unusable: {error}") from None
    return config, steps


def read_ids(reader: Reader, table: int, rows: int | None) -> NDArray | None:
    name = f"table.{table}.ids"
    if name not in reader.blocks and rows is not None:
        return None
    ids = reader.read_whole(name, (None,))
    if rows is not None and len(ids):
        ascending = not (ids[1:] <= ids[:-1]).sum()
        if not ascending or int(ids[0]) < 0 or int(ids[-1]) >= rows:
            raise reader.damaged(f"{name} must ascend within the table's {rows} rows")
    return ids


def read_counters(
    reader: Reader, table: int, names: Iterable[str] = ("waiting", "totals")
) -> dict[str, NDArray]:
    """A growing table's `waiting` and `totals`, if the file has them."""
    shapes: dict[str, tuple[int | None, ...]] = {"waiting": (None, 2), "totals": (5,)}
    return {
        name: reader.read_whole(f"table.{table}.{name}", shapes[name])
        for name in names
        if f"table.{table}.{name}" in reader.blocks
    }
