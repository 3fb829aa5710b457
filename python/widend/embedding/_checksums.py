"""The checksums of a file of bags. docs/tables.md gives the format."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from widend._formats.catalog import Part

# The header's own is in its metadata. The tensors' are not known until those have been streamed,
# so they follow as one more tensor, whose small elements put it at the end of the file.
FIELD, TENSOR = "checksum", "checksums"


def of_json(value: Any) -> str:
    """The CRC-32 of a value's JSON, which does not depend on key order or whitespace."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}"


def of_header(metadata: Mapping[str, str], tensors: Mapping[str, Part]) -> str:
    described = {name: [part.dtype, part.shape] for name, part in tensors.items()}
    return of_json([{key: text for key, text in metadata.items() if key != FIELD}, described])


def position_of(sums: Mapping[str, int]) -> str:
    """The name of the state that a file with these tensors' checksums leads to."""
    import hashlib  # It loads OpenSSL, which takes several MiB.

    data = b"".join(sums[name].to_bytes(4, "little") for name in sorted(sums))
    return hashlib.sha256(data).hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class Streamed(Part):
    produce: Callable[[], Iterable[memoryview]]

    def chunks(self) -> Iterator[memoryview]:
        return iter(self.produce())


def with_checksums(
    metadata: Mapping[str, str], tensors: Mapping[str, Part]
) -> tuple[dict[str, str], dict[str, Part], dict[str, int]]:
    """The metadata and the tensors, with checksums added; and those, once they are written.

    Each tensor's checksum starts from the header's, which ties the tensor to that header.
    """
    sums: dict[str, int] = {}

    def summing(name: str, part: Part) -> Part:
        def chunks() -> Iterator[memoryview]:
            total = int(header, 16)
            for chunk in part.chunks():
                total = zlib.crc32(chunk, total)
                yield chunk
            sums[name] = total

        return Streamed(part.dtype, part.item_size, part.shape, chunks)

    def listed() -> Iterator[memoryview]:
        yield memoryview(b"".join(sums[name].to_bytes(4, "little") for name in sorted(tensors)))

    parts = {name: summing(name, part) for name, part in tensors.items()}
    parts[TENSOR] = Streamed("uint8", 1, (len(tensors), 4), listed)
    header = of_header(metadata, parts)
    return {**metadata, FIELD: header}, parts, sums
