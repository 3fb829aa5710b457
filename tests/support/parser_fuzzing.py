"""Damaged checkpoints, deltas, states, records and text files.

`python -m support.parser_fuzzing ROUNDS [PARSER ...]` prints a line for each parser: its name, and
how many of its files it refused. Arrays' files and symbols have modules of their own.
"""

import contextlib
import faulthandler
import gzip
import io
import pickle
import random
import re
import shutil
import struct
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np

import widend as mx
from support.fuzzing import DATA, NUMBERS, WORDS, damaged
from widend import _cli, _deferred, _parameter_files, autograd, gluon, nd, recordio
from widend.contrib import text
from widend.embedding import EmbeddingBags, Table, _checksums
from widend.io._image_lists import read_image_list
from widend.opperf import _baseline
from widend.optimizer import _serialization

TOKEN = re.compile(rb"-?\d[\d.e]*|[A-Za-z_]\w*|\[[^][]*\]")
TOKENS = [*WORDS, b"NaN", b"1e999", b"0.5", b"9" * 5000, b"", *(b"%d" % n for n in NUMBERS)]
PARSERS = {}


def parser(function):
    """`function` writes whole files into a folder, and returns a function that uses them."""
    PARSERS[function.__name__] = function
    return function


def reworded(whole, rng):
    """With another number, word or list, so that the text around it may still parse."""
    found = list(TOKEN.finditer(whole))
    if not found:
        return whole
    old, new = rng.choice(found), rng.choice([rng.choice(TOKENS), rng.choice(found)[0]])
    return whole[: old.start()] + new + whole[old.end() :]


def damaged_safetensors(whole, rng):
    """Its header or its tensors, with their lengths still right."""
    end = 8 + int.from_bytes(whole[:8], "little")
    header, tensors = whole[8:end], bytearray(whole[end:])
    if rng.random() < 0.5:
        header = reworded(header, rng)
        header += b" " * (-len(header) % 8)
    for _ in range(rng.choice([1, 3, 30]) * (header == whole[8:end])):
        at = rng.randrange(len(tensors) // 8) * 8
        number = rng.choice([*NUMBERS, rng.randrange(64), rng.getrandbits(64)])
        tensors[at : at + 8] = number.to_bytes(8, "little")
    return struct.pack("<Q", len(header)) + header + tensors


def equal_if(kind, value, test):
    methods = {"__eq__": lambda _, x: bool(test(x)), "__ne__": lambda _, x: not test(x)}
    return type(kind.__name__, (kind,), {**methods, "__hash__": kind.__hash__})(value)


def pass_every_checksum():
    """They would otherwise hide what is wrong behind them."""
    number = equal_if(int, 0, lambda x: isinstance(x, int))
    digits = equal_if(str, "0" * 8, lambda x: re.fullmatch("[0-9a-f]{8}", str(x)))
    zlib.crc32, _checksums.of_json = (lambda *_: number), (lambda _: digits)


def trained(bags, first):
    ids = np.tile(np.arange(first, first + 6) % 8, len(bags.weights))
    with autograd.record():
        out = bags(ids, np.arange(len(ids) + 1))
    out.backward()
    return bags


def some_bags():
    tables = [
        Table(8, 2),
        Table(2**33, 2, init="zeros"),
        Table(None, 2),
        Table(None, 2, "recent", capacity=5, admit_after=2, ttl=9),
        Table(None, 2, "frequent", capacity=5, evict="lfu"),
    ]
    return trained(trained(EmbeddingBags(tables, optimizer="adam", seed=0), 0), 3)


def use_bags(bags, folder):
    config = bags._config
    for t in range(len(config.tables)):
        bags.rows(t, np.arange(4) % (config.tables[t][0] or 4)), bags.stats(t)
    features = config.feature_table_map or range(len(config.tables))
    ids = np.concatenate([np.arange(8) % (config.tables[t][0] or 8) for t in features])
    with autograd.record() if config.optimizer else autograd.pause():
        out = bags(ids, np.arange(len(ids) + 1))
    if config.optimizer:
        out.backward()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        bags.save(f"{scratch}/again")


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return _cli.main([*map(str, words)])


@parser
def checkpoints(folder):
    some_bags().save(folder / "bags.safetensors")

    def use(path):
        command("inspect", "--verify", path)
        use_bags(EmbeddingBags.load(path), folder)

    return use


@parser
def mapped_checkpoints(folder):
    some_bags().save(folder / "bags.safetensors")
    some_bags().quantize("int4").save(folder / "codes.safetensors")
    return lambda path: use_bags(EmbeddingBags.load(path, mmap_mode="r"), folder)


@parser
def deltas(folder):
    bags, base, compacted = some_bags(), folder.with_name("base"), folder.with_name("compacted")
    bags.save(base)
    trained(bags, 5).remove(2, [0, 1])
    bags.save_delta(folder / "delta.safetensors")

    def use(path):
        if command("compact", base, path, "--output", compacted) == 0:
            with contextlib.suppress(mx.MXNetError):
                use_bags(EmbeddingBags.load(compacted), folder)
            compacted.unlink()
        for mode in (None, "r"):
            follower = EmbeddingBags.load(base, mmap_mode=mode)
            follower.apply_delta(path)
            use_bags(follower, folder)

    return use


@parser
def sharded_checkpoints(folder):
    for name in ("sharded-bags-v1", "sharded-bags-v3", "sharded-delta-v3"):
        shutil.copytree(DATA / name, folder / name)

    def use(path):
        command("inspect", "--verify", path.parent)
        is_delta = "delta" in path.parent.name
        bags = EmbeddingBags.load(folder / "sharded-bags-v3" if is_delta else path.parent)
        if is_delta:
            bags.apply_delta(path.parent)
        use_bags(bags, folder)

    return use


def drawn_table():
    with _deferred.deferring():
        table = nd.random.uniform(-1, 1, shape=(2**34, 2)) * 2 + nd.array([1, 2])
    table[[3, 2**33]] = 5
    return table


@parser
def lazy_tables(folder):
    _parameter_files.save(folder / "table.params", {"table": drawn_table()})

    def use(path):
        command("inspect", path)
        loaded = _parameter_files.load(path)
        for x in loaded.values() if isinstance(loaded, dict) else loaded:
            x.reshape(-1)[:9].asnumpy(), x.reshape(-1)[-9:].asnumpy()

    return use


@parser
def optimizer_states(folder):
    for name in ("adam-half", "lars-factor", "sgd-rows"):
        shutil.copy(DATA / "mxnet-states" / f"{name}.states", folder)
    lazy = nd.zeros((2**33, 2))
    lazy[2**32] = 1
    states = {0: lazy, 1: drawn_table(), 2: nd.ones((2, 2)).tostype("csr")}
    (folder / "arrays.states").write_bytes(pickle.dumps(states, 4))
    return lambda path: _serialization.decode(path.read_bytes(), modules=())


@parser
def records(folder):
    paths = folder / "a.idx", folder / "a.rec"
    with recordio.MXIndexedRecordIO(*paths, "w") as file:
        for key, label in enumerate([1.5, [1, 2, 3], 0]):
            body = struct.pack("<I", 0xCED7230A) * key + b"pixels"
            file.write_idx(key, recordio.pack((0, label, key, 0), body))

    def use(_):
        with recordio.MXIndexedRecordIO(*paths, "r") as file:
            for key in file.keys:
                recordio.unpack(file.read_idx(key))
        with recordio.MXRecordIO(paths[1], "r") as file:
            while (record := file.read()) is not None:
                recordio.unpack(record)

    return use


@parser
def image_lists(folder):
    (folder / "a.lst").write_text("0\t1.000000\ta.jpg\n7\t2\t0.5\tb c.jpg\n")
    return lambda path: read_image_list("ImageIter", str(path))


@parser
def csv(folder):
    (folder / "plain").write_text('1,2.5,3\n4,"5",6e2\n\n7,8,9\n')
    (folder / "ids").write_text("9007199254740993;2;3\r\n4;5;6\r\n")

    def use(path):
        for dtype in (None, "int64" if path.name == "ids" else "float16"):
            list(mx.io.CSVIter(data_csv=path, data_shape=3, batch_size=2, dtype=dtype))

    return use


@parser
def libsvm(folder):
    (folder / "a").write_text("1 qid:3 0:1.5 4294967296:2 # a remark\n0\n-1 7:1e3 2:4\n")
    return lambda path: list(mx.io.LibSVMIter(data_libsvm=path, data_shape=2**33, batch_size=2))


@parser
def mnist(folder):
    images, labels = folder / "images", folder / "labels.gz"
    images.write_bytes(struct.pack(">4I", 0x803, 3, 2, 2) + bytes(range(12)))
    labels.write_bytes(gzip.compress(struct.pack(">2I", 0x801, 3) + bytes(range(3)), mtime=0))
    return lambda _: list(mx.io.MNISTIter(image=images, label=labels, batch_size=2, silent=True))


@parser
def word_vectors(folder):
    (folder / "spaces").write_text("3 2\nthe 0.5 1\nNew York -1 2e-3\n7 3 4\n")
    (folder / "commas").write_text('token,x,y\n"a,b",0.5,1\nc,2,3\n')
    return lambda path: text.embedding.CustomEmbedding(path, "," if "commas" in path.name else " ")


@parser
def block_structures(folder):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(1, in_units=1), gluon.nn.Dense(1, in_units=1))
    net.initialize()
    net.save(folder / "net")
    return lambda _: net.load(folder / "net")


@parser
def opperf_reports(folder):
    shutil.copy(DATA / "opperf-v1.json", folder)
    return lambda path: _baseline.read(str(path))


def fuzz(name, rounds, seed):
    """Returns how many files were refused. Anything but our own error is a failure."""
    rng, refusals = random.Random(seed), 0
    with tempfile.TemporaryDirectory() as outer:
        (folder := Path(outer, "files")).mkdir()
        use = PARSERS[name](folder)
        files = {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
        for path in files:
            use(path)
        for _ in range(rounds):
            path, whole = rng.choice(list(files.items()))
            gently = damaged_safetensors if path.suffix == ".safetensors" else reworded
            data = rng.choice([damaged, gently, gently])(whole, rng)
            replace(path, data)
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                use(path)
            except mx.MXNetError:
                refusals += 1
            except BaseException:
                print(f"{path.name} was {data[:4000]!r}", file=sys.stderr)
                raise
            replace(path, whole)
    faulthandler.cancel_dump_traceback_later()
    return refusals


def replace(path, data):
    path.unlink()  # It may still be mapped.
    path.write_bytes(data)


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore", UserWarning)
    mx.storage.configure(2**30)
    pass_every_checksum()
    for chosen in sys.argv[2:] or PARSERS:
        print(chosen, fuzz(chosen, int(sys.argv[1]), seed=1), flush=True)
