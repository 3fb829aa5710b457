"""List a file's arrays, or describe a model, or a checkpoint or a delta of embedding bags."""

import argparse
import collections
import os

from rich.filesize import decimal

from widend import _formats, _parameter_files
from widend._cli import _model
from widend._cli._inspect_model import describe, print_table
from widend._formats import lazy_tables
from widend.embedding._checkpoint import INDEX, PARTS
from widend.embedding._manifest import NAME
from widend.embedding._reader import DELTA_FORMAT, FORMAT
from widend.embedding._sharded_load import Checkpoint
from widend.visualization._outline import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="a -symbol.json, .params, .safetensors, .npy or .npz file, or sharded bags' folder",
    )
    parser.add_argument(
        "--verify", action="store_true", help="read it all, and check its checksums"
    )
    _model.add_arguments(parser)


def _describe_bags(path: str, verifies: bool) -> None:
    saved = Checkpoint("inspect", path, wants_delta=None)
    manifest, config = saved.manifest, saved.manifest.config
    counts = [dict.fromkeys(("weights", "removed", "bytes"), 0) for _ in config.tables]
    for rank in range(manifest.ranks):
        with saved.part(rank) as reader:
            if verifies:
                reader.verify()
            has_checksums = bool(reader.position)
            for table, own in enumerate(counts):
                shard = manifest.placements[table].shard(config.tables[table], rank, manifest.ranks)
                for name in (*PARTS, *INDEX, "ids", "removed", "waiting", "totals"):
                    if block := reader.blocks.get(f"table.{table}.{name}"):
                        own["bytes"] += block.nbytes
                        if name in own and shard.columns.start == 0:
                            own[name] += sum(block.shape[:1])
    is_delta = manifest.follows is not None
    shards = f", in {manifest.ranks} parts" * saved.is_folder
    print(f"A {'delta' if is_delta else 'checkpoint'} of embedding bags{shards}")
    facts = {
        "version": manifest.version,
        "steps": manifest.steps,
        "follows": manifest.follows,
        "state": manifest.position or None,
        "dtype": config.quantization or config.dtype,
        "optimizer": config.optimizer,
    }
    for name, value in facts.items():
        if value is not None:
            print(f"{name}: {printable(str(value))}")
    rows = [["table", "name", "shape", "rows", *["removed"] * is_delta, "size", "settings"]]
    for table, own in enumerate(counts):
        settings = ", ".join(f"{k}={v!r}" for k, v in config.table_settings[table].items())
        name, removed = printable(config.names[table] or "-"), [str(own["removed"])] * is_delta
        known = [str(table), name, str(config.tables[table]), str(own["weights"])]
        rows.append([*known, *removed, decimal(own["bytes"]), settings])
    print()
    print_table(rows)
    if verifies:
        print("\nAll checksums match." if has_checksums else "\nThis version has no checksums.")


def run(arguments: argparse.Namespace) -> None:
    if arguments.file.lower().endswith(".json"):
        params = describe(arguments.file, arguments)
        if not (params and arguments.verify):
            return None
        print()
        arguments.file = params
    else:
        _model.refuse_options("inspect", arguments)
    if os.path.isfile(os.path.join(arguments.file, NAME)):
        return _describe_bags(arguments.file, arguments.verify)
    with _formats.opened("inspect", arguments.file) as source:
        catalog = _formats.scan(source)
        if catalog.metadata.get("format") in (FORMAT, DELTA_FORMAT):
            return _describe_bags(arguments.file, arguments.verify)
        for array in filter(None, catalog.entries) if arguments.verify else ():
            for part in array.parts:
                collections.deque(part.runs(), maxlen=0)
        catalog = lazy_tables.folded(source.label, catalog)
    has_tables = any(entry and entry.stype == "lazy" for entry in catalog.entries)
    if has_tables and arguments.verify:
        _parameter_files.load(arguments.file)
    table = [["name", "dtype", "shape", "storage", "size"]]
    for key, entry in catalog.keyed():
        facts = ["-", "-", "no array", "-"]
        if entry:
            stype = "dense" if entry.stype == "default" else entry.stype
            size = decimal(sum(part.nbytes for part in entry.parts))
            facts = [entry.parts[0].dtype, str(entry.shape), stype, size]
        table.append([printable(key) if isinstance(key, str) else f"[{key}]", *facts])
    print_table(table)
    count = f"{len(catalog.entries)} array{'s' * (len(catalog.entries) != 1)}"
    print(f"\n{count}, {decimal(catalog.nbytes)}, in the {source.kind} format")
    for name, value in catalog.metadata.items():
        print(f"{printable(name)}: {printable(value)}")
    if arguments.verify:
        has_checksums = has_tables or source.kind == ".npz"
        print(
            "\nAll checksums match." if has_checksums else "\nIt reads whole, and has no checksums."
        )
