"""Damaged symbol files: `python -m support.symbol_fuzzing ROUNDS` runs it by itself."""

import contextlib
import json
import math
import random
import sys

import widend as mx
from support import symbol_programs
from support.fuzzing import NUMBERS, damaged

SOURCES = ["constants", "uneven_splits", "foreach", "while_loop", "cond", "random-3", "random-8"]
TEXTS = [
    "",
    "None",
    "()",
    "(0,)",
    "[1, 0]",
    "(-1, -1)",
    "-1",
    "1e400",
    "nan",
    "True",
    "x",
    "Concat",
]
VALUES = [None, 0, 1, -1, 2**70, 1.5, [], {}, [[0, 0]], [0, 9], *TEXTS, *map(str, NUMBERS)]


def places(value):
    for key in range(len(value)) if type(value) is list else value if type(value) is dict else ():
        yield value, key
        yield from places(value[key])


def edited(text, rng):
    """Still JSON, so that it gets past the parser."""
    document = json.loads(text)
    for _ in range(rng.choice([1, 1, 2])):
        every = list(places(document))
        owner, key = rng.choice(every)
        alike = [own[name] for own, name in every if name == key]
        if rng.random() < 0.1:
            del owner[key]
        else:
            owner[key] = json.loads(json.dumps(rng.choice(rng.choice([VALUES, alike]))))
    return json.dumps(document)


def run(rounds):
    """Returns how many files were refused, and how many ran. Only an MXNetError may be raised."""
    built = [symbol_programs.build(mx, name) for name in SOURCES]
    files, loaded, ran = [(symbol.tojson(), shapes) for symbol, shapes in built], 0, 0
    for seed in range(rounds):
        rng = random.Random(seed)
        text, shapes = rng.choice(files)
        with contextlib.suppress(mx.MXNetError):
            symbol = mx.sym.load_json(
                edited(text, rng) if seed % 4 else damaged(text.encode(), rng)
            )
            loaded += 1
            symbol.infer_type_partial(), symbol.tojson()
            given = {name: x for name, x in shapes.items() if name in symbol.list_inputs()}
            sizes = symbol.get_internals().infer_shape_partial(**given)[1]
            if max(map(math.prod, sizes), default=0) < 10**6:
                executor = symbol.simple_bind(mx.cpu(), **given)
                executor.forward(True), executor.backward()
                ran += 1
    return rounds - loaded, ran


if __name__ == "__main__":
    print(*run(int(sys.argv[1])))
