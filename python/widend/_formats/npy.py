"""NumPy's .npy format. NumPy reads and writes the header, and the elements are streamed."""

import io
import warnings
from typing import BinaryIO

import numpy as np

from widend._formats.blocks import Block, Source
from widend._formats.catalog import Catalog, Encoded, Entry

SUFFIX = ".npy"
MAGIC = b"\x93NUMPY"
_LARGEST_HEADER = 10_000  # NumPy's limit, which keeps its parser safe.


def header(dtype: str, shape: tuple[int, ...]) -> bytes:
    """The bytes that precede an array's elements. Their length is a multiple of 64."""
    if dtype == "bfloat16" or dtype.startswith("float8"):
        raise ValueError(f"NumPy's files cannot hold {dtype}; use .safetensors or .params")
    text = io.BytesIO()
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(text, fields)
    return text.getvalue()


def encode(catalog: Catalog) -> Encoded:
    if len(catalog.entries) != 1 or catalog.names is not None:
        lost = f"{len(catalog.entries)} arrays" if len(catalog.entries) != 1 else "its name"
        raise ValueError(f"a {SUFFIX} file holds one array alone, and not {lost}; use .npz")
    (part,) = catalog.dense_parts(SUFFIX).values()
    start = header(part.dtype, part.shape)

    def write(file: BinaryIO) -> None:
        file.write(start)
        part.write(file)

    return len(start) + part.stored_bytes, write


def scan_block(source: Source, file: BinaryIO, size: int) -> Block:
    """`file` is at the start of `size` bytes, from which the block's offset counts."""
    start = file.read(8)
    if start[:6] != MAGIC or start[6:] not in (b"\1\0", b"\2\0", b"\3\0"):
        raise source.damaged(f"an array starts with {start!r}, as no known version of .npy does")
    field = file.read(2 if start[6] == 1 else 4)
    length = int.from_bytes(field, "little")
    offset = len(start) + len(field) + length
    if length > _LARGEST_HEADER or offset > size:
        raise source.damaged(f"{size} bytes cannot hold a header of {length}")
    text = io.BytesIO(length.to_bytes(4, "little") + file.read(length))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns of files from Python 2.
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(text)
    except Exception as error:  # Python's own parser has many kinds.
        raise source.damaged(f"its header is unreadable: {error!s:.200}") from None
    # The size of pickled objects is unknown, and they are never read.
    item_size = 0 if dtype.hasobject else dtype.itemsize
    shape = source.check_shape(shape, item_size)
    transposed = fortran and 0 not in shape and sum(extent > 1 for extent in shape) > 1
    name = "object" if dtype.hasobject else dtype.name
    block = Block(name, item_size, shape, source, offset, dtype.byteorder == ">", transposed)
    if block.nbytes > size - offset:
        raise source.damaged(f"it has {size - offset} bytes for an array of {block.nbytes}")
    return block


def scan(source: Source) -> Catalog:
    source.file.seek(0)
    return Catalog([Entry.dense(scan_block(source, source.file, source.size))], None)
