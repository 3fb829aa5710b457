"""Damaged files of every format: `python -m support.fuzzing ROUNDS` runs it by itself."""

import io
import random
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import widend as mx
from widend import _formats, nd

DATA = Path(__file__).resolve().parents[1] / "unittest" / "data"
NUMBERS = [0, 1, 2, 33, 255, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, 2**63, 2**64 - 1]
WORDS = [
    b"-1",
    b"1e9",
    b"true",
    b"null",
    b"[]",
    b"{}",
    b"True",
    b"'O'",
    b"'>f4'",
    b"((((",
    b'"I16"',
]


def whole_files(folder):
    grid = np.arange(24, dtype="float32").reshape(2, 3, 4)
    arrays = {"a": nd.array(grid), "b": nd.ones(3, dtype="int8"), "c": nd.zeros((0, 2))}
    for suffix in ("safetensors", "npz"):
        nd.save(folder / f"ours.{suffix}", arrays)
    np.save(folder / "plain.npy", grid)
    np.save(folder / "odd.npy", np.asfortranarray(grid.astype(">f8")))
    np.savez_compressed(folder / "packed.npz", a=grid, b=grid.T)
    paths = [*sorted(folder.iterdir()), DATA / "all-kinds.params", DATA / "list.params"]
    return {path.name: path.read_bytes() for path in paths}


def damaged(whole, rng):
    data = bytearray(whole)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, way = rng.randrange(len(data) + 1), rng.randrange(6)
        if way == 0:
            piece = bytes([rng.randrange(256)])
        elif way == 1:
            piece = rng.choice(NUMBERS).to_bytes(8, "little")[: rng.choice([2, 4, 8])]
        elif way == 2:
            piece = rng.choice([*WORDS, *(str(number).encode() for number in NUMBERS)])
        elif way == 3:
            piece = data[(start := rng.randrange(len(data) + 1)) : start + rng.randrange(40)]
        else:
            piece = b""
        replaced = len(piece) if way < 4 and rng.random() < 0.8 else rng.choice([1, 8, len(data)])
        data[at : at + replaced] = piece
    return bytes(data)


def zipped(member):
    """With a right checksum, which would otherwise hide what is wrong inside."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.npy", member)
    return file.getvalue()


def use(path, mode):
    """Reads every element of what loads, so that a bad index or length would be followed."""
    if mode == "convert":
        with _formats.opened("convert", str(path)) as source:
            catalog = _formats.scan(source)
            _formats.require_dtypes(source, catalog)
            _formats.params.encode(catalog)[1](io.BytesIO())
        return
    loaded = nd.load(path, mode)
    for x in loaded.values() if isinstance(loaded, dict) else loaded:
        if x is not None and x.size < 10**6:
            x.asnumpy()
            x.sum()


def fuzz(rounds, seed=0):
    """Returns how many files were refused. Anything but our own error is a failure."""
    rng, refusals = random.Random(seed), 0
    with tempfile.TemporaryDirectory() as folder:
        files, path = whole_files(Path(folder)), Path(folder, "damaged")
        for _ in range(rounds):
            name = rng.choice(list(files))
            data = damaged(files[name], rng)
            path.write_bytes(zipped(data) if name.endswith(".npy") and rng.random() < 0.3 else data)
            try:
                use(path, rng.choice([None, "r", "c", "convert"]))
            except mx.MXNetError:
                refusals += 1
            except BaseException:
                print(f"The file was {path.read_bytes()!r}", file=sys.stderr)
                raise
            path.unlink()
    return refusals


if __name__ == "__main__":
    print(fuzz(int(sys.argv[1]), seed=1))
