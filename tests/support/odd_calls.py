"""Calls of every operator with odd or wrong shapes, dtypes and parameters, made from the registry.

`python -m support.odd_calls FIRST LAST` makes the calls of those numbers, each from its own seed.
It prints one line for each that crashed, hung, or raised an error that is not ours.
"""

import faulthandler
import math
import mmap
import os
import random
import signal
import sys
import warnings

import numpy as np

import widend as mx
from support.helpers import DTYPES, numpy_dtype
from support.op_table import OPS as TABLE
from support.op_table.rows import listed
from widend import _registry, autograd, nd

SECONDS = 20
OPERATORS = sorted(
    {op for name, op in _registry.OPS.items() if name[0] != "_"},
    key=lambda op: op._declaration()[0],
)
ROWS = {_registry.OPS.get(row.name): row for row in TABLE}

INTEGERS = [0, 1, 2, 3, 4, -1, -2, -3, 5, 7, 33, -40, 2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e-45, 1e30, -1e300, math.inf, -math.inf, math.nan]
WRONG = [None, "", "x", "(1,", b"1", 1j, 2**64, [[1]], [None], {}, object(), (1.5,), [1] * 33, True]


def integers(rng):
    pool = INTEGERS[: rng.choice([5, 8, len(INTEGERS)])]
    return tuple(rng.choice(pool) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 3, 4, 8])))


def parameter(rng, kind, choices):
    """`kind` is a widend::ParamKind."""
    if rng.random() < 0.1:
        return rng.choice(WRONG)
    makers = [
        lambda: rng.random() < 0.5,
        lambda: rng.choice(INTEGERS),
        lambda: rng.choice(REALS),
        lambda: rng.choice(INTEGERS + REALS),
        lambda: integers(rng),
        lambda: tuple(None if rng.random() < 0.3 else n for n in integers(rng)),
        lambda: rng.choice([*DTYPES, "complex64", "int16"]),
        lambda: rng.choice([mx.cpu(), mx.cpu(3), mx.gpu(99)]),
        lambda: rng.choice(choices),
        lambda: [rng.choice(REALS) for _ in range(rng.randrange(4))],
        lambda: rng.choice(["", "key", "é\0", "\ud800"]),
    ]
    return makers[kind]()


def odd_shape(rng, shape):
    shape = list(shape)
    change, at = rng.randrange(6), rng.randrange(len(shape) + 1)
    if change == 0:
        shape.insert(at, rng.choice([0, 1, 2]))
    elif change == 1:
        del shape[at:]
    elif change == 2:
        shape = [rng.choice([0, 1, 1, 2, 3, 5]) for _ in range(rng.randrange(6))]
    elif change == 3 and rng.random() < 0.3:
        shape += [1] * (32 - len(shape))
    elif shape:
        shape[at - 1] = rng.choice([0, 0, 1, shape[at - 1] + 1, 17])
    return tuple(shape[: getattr(np, "MAXDIMS", None)])  # NumPy 1 stops at 32 axes.


def odd_values(rng, values, dtype):
    pool = REALS if rng.random() < 0.5 else INTEGERS
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        flat = flat.astype(numpy_dtype(dtype))
        for _ in range(3 * bool(flat.size)):
            flat[rng.randrange(flat.size)] = np.array(rng.choice(pool)).astype(flat.dtype)
    return flat.reshape(values.shape)


def drawn(number):
    """An operator, its NumPy inputs with their storage types, and its parameters."""
    rng, op = random.Random(number), OPERATORS[number % len(OPERATORS)]
    row = ROWS[op]
    sample, dtype = rng.choice(row.samples), rng.choice(row.dtypes)
    inputs, params = row.draw(sample, numpy_dtype(dtype)), dict(sample.params)
    stypes = [(row.stype or {}).get(i, "default") for i in range(len(inputs))]
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        change, at = rng.randrange(9), rng.randrange(len(inputs) or 1)
        if (change < 3 or not inputs) and op._params():
            at = rng.randrange(len(op._params()))
            kind, _, choices = op._param_types()[at]
            params[op._params()[at][0]] = parameter(rng, kind, choices)
        elif not inputs:
            continue
        elif change == 3:  # All arrays of one shape change alike, to get past the first checks.
            old, new = inputs[at].shape, odd_shape(rng, inputs[at].shape)
            inputs = [np.resize(x, new) if x.shape == old else x for x in inputs]
        elif change == 4:
            inputs[at] = np.resize(inputs[at], odd_shape(rng, inputs[at].shape))
        elif change == 5:
            inputs[at] = odd_values(rng, inputs[at], inputs[at].dtype.name)
        elif change == 6:
            old, new = inputs[at].dtype, rng.choice([*DTYPES, "complex64"])
            alike = rng.random() < 0.5
            inputs = [
                odd_values(rng, x.real, new) if i == at or (alike and x.dtype == old) else x
                for i, x in enumerate(inputs)
            ]
        elif change == 7:
            stypes[at] = rng.choice(["row_sparse", "csr"])
        else:
            inputs, stypes = (
                (inputs[:-1], stypes[:-1])
                if rng.random() < 0.5
                else ([*inputs, inputs[at]], [*stypes, stypes[at]])
            )
    return op, inputs, stypes, params


def described(number):
    op, inputs, stypes, params = drawn(number)
    arrays = [f"{stype} {x.dtype}{list(x.shape)}" for x, stype in zip(inputs, stypes, strict=True)]
    return f"{number}: {op._declaration()[0][0]}({', '.join(arrays)}, **{params})".replace(
        "default ", ""
    )


def make(number):
    """Returns whether the call was accepted."""
    op, inputs, stypes, params = drawn(number)
    rng, accepted = random.Random(-number), False
    try:
        arrays = [
            nd.array(x, dtype=x.dtype).tostype(stype)
            if stype != "default"
            else nd.array(x, dtype=x.dtype)
            for x, stype in zip(inputs, stypes, strict=True)
        ]
        records = rng.random() < 0.5
        for array in arrays * records:
            if "float" in array.dtype.__name__:
                array.attach_grad()
        if arrays and rng.random() < 0.1:
            params["out"] = rng.choice(arrays)
        with autograd.record() if records else autograd.pause():
            results = listed(op(*arrays, **params))
        accepted = True
        for result in results:
            repr(result)
        if records:
            autograd.backward(results)
    except mx.MXNetError:
        pass
    return accepted


def run(first, last):
    """Each crash costs a new process. Returns how many calls were accepted."""
    mx.storage.configure(memory_limit="64MiB", spill_dir="")
    warnings.simplefilter("ignore")
    for number in (0, 1):  # SciPy loads once, before the forks.
        nd.linalg.det(nd.contrib.fft(nd.ones((2, 1 + number)))[:, :2])
    progress = np.frombuffer(mmap.mmap(-1, 16), "int64")  # The current call, and those accepted.
    while first < last:
        if (child := os.fork()) == 0:
            faulthandler.enable()
            for progress[0] in range(first, last):
                signal.alarm(SECONDS)
                try:
                    progress[1] += make(int(progress[0]))
                except Exception as error:
                    print(f"{described(int(progress[0]))} raised {error!r}", flush=True)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status:
            fault = "hung" if status == -signal.SIGALRM else f"ended with status {status}"
            print(f"{described(int(progress[0]))} {fault}", flush=True)
        first = int(progress[0]) + 1
    return int(progress[1])


if __name__ == "__main__":
    print(run(*map(int, sys.argv[1:])), "accepted")
