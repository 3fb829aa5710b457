"""The file that describes a checkpoint of sharded bags. docs/distributed.md gives the format."""

import dataclasses
import json
import os
import re
from collections.abc import Sequence

from widend._errors import MXValueError, file_errors
from widend.embedding import _checksums
from widend.embedding._config import Config
from widend.embedding._reader import READABLE, VERSION
from widend.embedding._shards import SPLITS, Placement

FORMAT = "widend.ShardedEmbeddingBags"
PART_FORMAT = f"{FORMAT}.part"
NAME = "manifest.json"
PART_NAME = re.compile(r"([0-9a-f]{16})-rank\d+\.safetensors")


@dataclasses.dataclass(frozen=True)
class Manifest:
    config: Config
    steps: int
    sharding: str
    placements: Sequence[Placement]
    ranks: int
    token: str  # It tells the parts of one checkpoint from those of another.
    version: int = VERSION
    position: str = ""  # The name of the state that it leads to, if that has one.
    follows: str | None = None  # For a delta, the name of the state before it.

    def part_path(self, folder: str, rank: int) -> str:
        return os.path.join(folder, f"{self.token}-rank{rank}.safetensors")

    def part_metadata(self, rank: int) -> dict[str, str]:
        return {
            "format": PART_FORMAT,
            "version": str(self.version),
            "token": self.token,
            "rank": str(rank),
        }

    def encode(self) -> bytes:
        fields = {"format": FORMAT, **dataclasses.asdict(self)}
        return json.dumps({**fields, _checksums.FIELD: _checksums.of_json(fields)}).encode()


def read(op: str, folder: str) -> Manifest:
    path = os.path.join(folder, NAME)
    with file_errors(op, path), open(path, "rb") as file:
        text = file.read()
    try:
        fields = dict(json.loads(text))
        if fields["format"] != FORMAT:
            raise ValueError("it is of another format")
        version, checksum = fields["version"], fields.pop(_checksums.FIELD, None)
        if version in READABLE:
            if (version > 1 or checksum is not None) and checksum != _checksums.of_json(fields):
                raise ValueError("it does not match its checksum")
            del fields["format"]
            fields["config"] = Config(**fields["config"]).checked()
            return _checked(Manifest(**fields))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise MXValueError(
            f"{op}: {path!r} is damaged or not the manifest of sharded bags: {error}"
        ) from None
    raise MXValueError(
        f"{op}: {path!r} has format version {version}, but this widend reads versions up to "
        f"{VERSION}; upgrade widend"
    )


def _checked(manifest: Manifest) -> Manifest:
    placed = [Placement(*pair) for pair in manifest.placements]
    numbers = [manifest.steps, manifest.ranks, *(own.first_rank for own in placed)]
    if not (
        all(type(number) is int and 0 <= number < 2**63 - 1 for number in numbers)
        and manifest.ranks < 2**31
        and len(placed) == len(manifest.config.tables)
        and all(own.split in SPLITS and own.first_rank < manifest.ranks for own in placed)
        and PART_NAME.fullmatch(f"{manifest.token}-rank0.safetensors")
        and not manifest.config.quantization
        and isinstance(manifest.position, str)
        and isinstance(manifest.follows, str | None)
    ):
        raise ValueError("its fields do not fit together")
    return dataclasses.replace(
        manifest, placements=placed, position=manifest.position or manifest.token
    )
